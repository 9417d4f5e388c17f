"""Running `mgnmt` in this process, where fairseq is imported already."""

import multiprocessing.forkserver
import shlex
from pathlib import Path

from click.testing import CliRunner

from mgnmt_fairseq.cli.main import main

SMALL = "--encoder-embed-dim 32 --max-tokens 400"
ONE_LAYER = "--encoder-layers 1 --decoder-layers 1"
UNTIL_LEARNT = "--max-updates 250 --lr 0.02 --dropout 0 --word-dropout 0 --free-bits 0.3"


def split(*parts):
    """Paths stay whole, and strings are split as a shell would."""
    return [
        word
        for part in parts
        for word in ([str(part)] if isinstance(part, Path) else shlex.split(part))
    ]


def mgnmt(*parts, stdin=None, fails=False):
    multiprocessing.forkserver.ensure_running()  # with the imports that `commands` asks for
    result = CliRunner().invoke(main, split(*parts), input=stdin, catch_exceptions=False)
    assert (result.exit_code != 0) == fails, result.output
    return result


def error_of(*parts, stdin=None):
    result = mgnmt(*parts, stdin=stdin, fails=True)
    assert not result.stdout
    return result.stderr.strip().splitlines()[-1]


def sources(text, mono=True):
    monolingual = f"--mono de={text}/mono.de --mono en={text}/mono.en"
    return f"--langs de,en --train {text}/train --valid {text}/valid {monolingual * mono}"


def train(text, out, *flags, **kwargs):
    layers = "" if "rnmt" in str(flags) else ONE_LAYER
    return mgnmt("train", sources(text), "--out", out, SMALL, layers, *flags, **kwargs)


def translate(model, lines, *flags):
    stdin = "".join(f"{line}\n" for line in lines)
    result = mgnmt("translate", model, "--from de --to en", *flags, stdin=stdin)
    return result.stdout.split("\n")[:-1]


def lines_of(path):
    return path.read_text().splitlines()
