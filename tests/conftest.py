import multiprocessing.forkserver
import os
import sys

os.environ["GLOO_SOCKET_IFNAME"] = "lo" if sys.platform == "linux" else "lo0"  # ranks stay local
os.environ["OMP_NUM_THREADS"] = "1"  # the tests run side by side, on tensors too small to share

import pytest
import torch
from filelock import FileLock
from hypothesis import HealthCheck, settings

from tests.support import cli, commands, toy_language, toy_text
from tests.support import stock as stock_files

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def warm_server():
    """The server finds its imports from the current folder, so it must start in the checkout."""
    multiprocessing.forkserver.ensure_running()


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(params=["intel", "amd"])
def either_cpu(request, monkeypatch):
    """Each gets kernels of its own, and a machine would choose only one of them."""
    has_onednn = hasattr(torch.ops.mkldnn, "_linear_pointwise")
    monkeypatch.setattr("mgnmt_fairseq.networks.kernels.matmul.HAS_ONEDNN", has_onednn)
    monkeypatch.setattr("mgnmt_fairseq.networks.kernels.cpu.IS_AMD", request.param == "amd")
    return request.param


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


@pytest.fixture(scope="session")
def text(made_once):
    """Plain text, as a user has it."""
    return made_once("text", toy_text.write)


@pytest.fixture(scope="session")
def stock(made_once, text):
    """A folder with codes, data-bin/, de-en.pt and en-de.pt, made by stock fairseq."""
    return made_once("stock", lambda folder: stock_files.make(folder, text, updates=300))


@pytest.fixture(scope="session")
def new_domain(made_once):
    """Its sentences end in a character that `text` never has."""
    return made_once("new_domain", lambda folder: toy_text.write(folder, stop="!"))


@pytest.fixture(scope="session")
def model(made_once, text):
    """A folder of `mgnmt train`, moved since, with what the command printed beside it."""

    def make(folder):
        flags = f"{cli.UNTIL_LEARNT} --tensorboard-logdir {folder}/board"
        (folder / "printed").write_text(cli.train(text, folder / "first", flags).stderr)
        (folder / "first").rename(folder / "modèle 1")

    return made_once("model", make) / "modèle 1"
