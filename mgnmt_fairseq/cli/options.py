"""The options that several commands share."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

PATH = click.Path(path_type=Path)
FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
CORPUS_HELP = "the PREFIX of PREFIX.LANG, or one TSV, CSV, TMX or JSONL file."


def _check_encoding(_ctx: click.Context, _param: click.Parameter, name: str | None) -> str | None:
    try:
        "a".encode(name or "utf-8")
    except LookupError:
        raise click.BadParameter(f"there is no encoding called {name}") from None
    return name


def _split_mono(
    _ctx: click.Context, _param: click.Parameter, values: Sequence[str]
) -> list[tuple[str, Path]]:
    found = []
    for value in values:
        language, _, path = value.partition("=")
        if not (language and path):
            raise click.BadParameter(f"expected LANG=FILE, as de=news.de.gz, not {value}")
        found.append((language, Path(path).expanduser()))
    return found


def _together(*options: Decorator) -> Decorator:
    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _corpus(name: str, purpose: str) -> Decorator:
    return click.option(name, type=PATH, multiple=True, metavar="CORPUS", help=purpose)


encoding = click.option(
    "--encoding", metavar="NAME", callback=_check_encoding, help="Of text that is not Unicode."
)
fast = click.option("--fast", is_flag=True, help="One plain pass, without LMs or reranking.")
cpu = click.option(
    "--cpu", "device", flag_value="cpu", default=None, help="Use no GPU, even if there is one."
)

_mono = click.option(
    "--mono",
    multiple=True,
    metavar="LANG=FILE",
    callback=_split_mono,
    help="Monolingual text, a sentence a line. May be repeated.",
)
_test = _corpus("--test", "Parallel text to binarise, and to keep out of training.")

text = _together(
    click.option("--langs", metavar="A,B", help="The two languages, as de,en."),
    _corpus("--train", f"Parallel text: {CORPUS_HELP} May be repeated."),
    _corpus("--valid", "Parallel text to tune on.  [default: some of --train]"),
    _test,
    _mono,
    encoding,
    click.option(
        "--subwords",
        type=click.Choice(["sentencepiece", "subword-nmt"]),
        help="[default: sentencepiece]",
    ),
    click.option("--vocabulary", type=click.Choice(["joint", "separate"]), help="[default: joint]"),
    click.option(
        "--vocab-size",
        type=click.IntRange(1),
        metavar="N",
        help="Subwords in a vocabulary.  [default: fitted to the text]",
    ),
)

new_domain = _together(
    _mono,
    _corpus("--valid", f"Parallel text to tune on: {CORPUS_HELP}  [default: that of MODEL]"),
    _corpus("--train", "Parallel text to mix in.  [default: that of MODEL]"),
    _test,
    encoding,
)

run = _together(
    click.option("--out", required=True, type=PATH, help="Folder of the new model."),
    click.option(
        "--minutes",
        type=click.FloatRange(0, 1e7, min_open=True),
        metavar="M",
        help="Time for everything.",
    ),
    click.option(
        "--max-updates", type=click.IntRange(1), metavar="N", help="Updates, over all stages."
    ),
    click.option(
        "--seed", type=click.IntRange(0, 2**31), default=1, metavar="N", show_default=True
    ),
    click.option("--threads", type=click.IntRange(1), metavar="N", help="[default: all cores]"),
    click.option("--fp32", is_flag=True, help="Never train in bfloat16, even where it is faster."),
    click.argument("fairseq_flags", nargs=-1, type=click.UNPROCESSED),
)
