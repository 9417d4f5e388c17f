import os
import sys

os.environ["GLOO_SOCKET_IFNAME"] = "lo" if sys.platform == "linux" else "lo0"  # ranks stay local
os.environ["OMP_NUM_THREADS"] = "1"  # the tests run side by side, on tensors too small to share

import pytest
import torch
from filelock import FileLock

from tests.support import commands, toy_language


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def made_once(tmp_path_factory, worker_id):
    """Fill a folder by calling `make` on it, once for all the test processes."""
    base = tmp_path_factory.getbasetemp()
    shared = base if worker_id == "master" else base.parent

    def folder_for(name, make):
        folder = shared / f"shared-{name}"
        with FileLock(f"{folder}.lock"):
            if not (folder / "made").exists():
                folder.mkdir(exist_ok=True)
                make(folder)
                (folder / "made").touch()
        return folder

    return folder_for


@pytest.fixture(scope="session")
def data(made_once):
    return made_once("toy", toy_language.prepare) / "data"


@pytest.fixture(scope="session")
def trained(made_once, data):
    """The checkpoint of a training run on the toy language, with its log beside it."""

    def checkpoint(name, *flags):
        def make(folder):
            (folder / "log").write_text(commands.train(data, folder, *flags))

        return made_once(name, make) / "checkpoint_last.pt"

    return checkpoint


@pytest.fixture(scope="session")
def mgnmt(trained):
    return trained(
        "mgnmt",
        commands.SMALL_MGNMT,
        "--max-update 500 --mono-start-update 300 --kl-anneal-updates 100 --word-dropout 0.02",
        "--free-bits 0.5 --label-smoothing 0.05 --save-interval-updates 250",
        "--eval-bleu --best-checkpoint-metric bleu --maximize-best-checkpoint-metric",
    )


@pytest.fixture(scope="session")
def transformer(trained):
    return trained("transformer", commands.PLAIN, "--max-update 300")


@pytest.fixture(scope="session")
def transformers(trained):
    """Both directions, half trained."""
    return trained("transformers", commands.PLAIN, "--translators all --max-update 90")


@pytest.fixture(scope="session")
def lms(trained):
    return trained("lms", commands.SMALL_LM, "--share-all-embeddings --max-update 100")
