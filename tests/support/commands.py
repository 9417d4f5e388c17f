"""Running fairseq's real commands, each in a fresh process forked from one that has imported it."""

import importlib
import json
import multiprocessing
import os
import re
import shlex
import sys
import tempfile
import traceback
from pathlib import Path
from types import SimpleNamespace

import numpy as np

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["tests.support.warm_server"])

PLUGIN = "--user-dir mgnmt_fairseq --task mirror_translation"
SMALL = (
    "--encoder-embed-dim 32 --dropout 0 --encoder-layers 1 --decoder-layers 1 "
    "--encoder-ffn-embed-dim 64 --decoder-ffn-embed-dim 64"
)
SMALL_MGNMT = (
    f"--arch mgnmt_tiny {SMALL} --latent-dim 4 --lm-hidden-dim 32 --posterior-hidden-dim 8"
)
PLAIN = f"--arch mirror_transformer_tiny {SMALL}"
SMALL_LM = f"--arch mirror_lm_tiny {SMALL}"
_ON_ANY_DEVICE = (
    "--optimizer adam --adam-betas (0.9,0.98) --lr 0.01 --lr-scheduler inverse_sqrt "
    "--warmup-updates 50 --clip-norm 1 --max-tokens 400 --num-workers 0 "
    "--no-epoch-checkpoints --validate-interval 1000 --log-format json --log-interval 20"
)
OPTIMISATION = f"{_ON_ANY_DEVICE} --cpu"


def _run(command, arguments, output, cwd, before):
    os.chdir(cwd)
    multiprocessing.set_start_method("fork", force=True)  # for loader workers, as in a real run
    # Stock fairseq's language_modeling task still uses this name, which NumPy 2 has dropped.
    np.compat = SimpleNamespace(long=int)
    descriptor = os.open(output, os.O_WRONLY | os.O_APPEND)
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)
    sys.argv = [f"fairseq-{command}", *arguments]
    try:
        # This sets up the format of the log, which a hook that imports fairseq would do otherwise.
        importlib.import_module("fairseq_cli.train")
        if before:
            before()
        importlib.import_module(f"fairseq_cli.{command.replace('-', '_')}").cli_main()
    except Exception:
        traceback.print_exc()
        sys.exit(1)


def run(command, arguments, output, cwd, before=None):
    """Return the exit status, and leave all that was printed in the file `output`.

    `before` is called first in the new process, and must be one of `hooks`.
    """
    output.write_text("")
    process = _CONTEXT.Process(target=_run, args=(command, arguments, output, cwd, before))
    process.start()
    process.join()
    return process.exitcode


def fairseq(command, *flags, fails=False, before=None):
    """Run `fairseq-<command>` outside the checkout and return all that it printed."""
    arguments = shlex.split(" ".join(map(str, flags)))
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder) / "output"
        status = run(command, arguments, output, folder, before)
        printed = output.read_text(encoding="utf-8")
    assert (status != 0) == fails, printed[-4000:]
    return printed


def train(data, save_dir, *flags, device="--cpu", **kwargs):
    common = f"{PLUGIN} -s de -t en --criterion mirror_elbo {_ON_ANY_DEVICE} {device}"
    return fairseq("train", data, common, "--save-dir", save_dir, *flags, **kwargs)


def generate(data, checkpoint, *flags, device="--cpu", **kwargs):
    common = f"{PLUGIN} -s de -t en --gen-subset valid --num-workers 0 {device}"
    return fairseq("generate", data, common, "--path", checkpoint, *flags, **kwargs)


def error_of(printed):
    return printed.strip().splitlines()[-1]


def lines(printed, kind):
    """The fields of fairseq-generate's lines of one kind, such as "H", in the input's order."""
    found = re.findall(rf"^{kind}-(\d+)\S*\t(.*)$", printed, flags=re.MULTILINE)
    return [rest.split("\t") for _, rest in sorted(found, key=lambda pair: int(pair[0]))]


def texts(printed, kind="H"):
    return [fields[-1] for fields in lines(printed, kind)]


def scores(printed):
    return [float(fields[0]) for fields in lines(printed, "H")]


def accuracy(printed):
    pairs = list(zip(texts(printed), texts(printed, "T"), strict=True))
    return sum(output == reference for output, reference in pairs) / len(pairs)


def logs(printed, tag):
    """The JSON log entries under a tag such as "valid", with numbers as floats."""
    entries = [json.loads(entry) for entry in re.findall(rf"\| {tag} \| (\{{.*\}})", printed)]
    return [
        {key.removeprefix(f"{tag}_"): float(v) for key, v in entry.items() if v is not None}
        for entry in entries
    ]
