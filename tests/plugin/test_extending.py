"""Another --user-dir that builds on the plugin."""

from pathlib import Path

import pytest
import torch

from mgnmt_fairseq.store.checkpoints import Checkpoint
from tests.support import cli
from tests.support.checkpoints import edited
from tests.support.commands import SMALL, error_of, fairseq, generate, logs, texts, train

EXAMPLE = Path(__file__).parents[2] / "examples/extension"
FLAGS = f"{SMALL} --arch mgnmt_wide_z --criterion agreement_elbo --mono-start-update 2"
OTHERS = """
from dataclasses import dataclass

from fairseq.models import register_model_architecture
from fairseq.tasks import register_task

from mgnmt_fairseq.plugin.task import MirrorTranslationTask
from mgnmt_fairseq.plugin.task_config import MirrorTaskConfig


@dataclass
class GreetingConfig(MirrorTaskConfig):
    greeting: str = "none"


@register_task("greeting", dataclass=GreetingConfig)
class Greeting(MirrorTranslationTask):
    def begin_epoch(self, epoch, model):
        print(self.cfg.greeting, flush=True)


@register_model_architecture("mirror", "from_nothing")
def from_nothing(args):
    args.latent_dim = 4
"""


@pytest.fixture(scope="module")
def extended(model, tmp_path_factory):
    """A run of the manual's example, on the data of a model folder."""
    folder = tmp_path_factory.mktemp("extended")
    data = folder / "data"
    data.symlink_to(model / "data-bin")
    flags = f"--user-dir {EXAMPLE} {FLAGS} --max-update 4"
    return data, folder / "checkpoint_last.pt", train(data, folder, flags)


def test_the_examples_term_is_trained_on(extended, tmp_path):
    data, checkpoint, printed = extended
    assert Checkpoint.read(checkpoint).config.latent_dim == 64
    flags = f"--user-dir {EXAMPLE} {FLAGS} --max-update 4 --agreement-weight 1000"
    heavier = train(data, tmp_path, flags)
    assert logs(heavier, "valid")[-1]["distance"] < logs(printed, "valid")[-1]["distance"]


def test_its_checkpoint_decodes_with_its_code_or_once_imported(extended, tmp_path):
    data, checkpoint, _ = extended
    search = "--beam 1 --max-len-b 4"
    expected = texts(generate(data, checkpoint, search, f"--user-dir {EXAMPLE}"))
    assert "Give the --user-dir" in error_of(generate(data, checkpoint, fails=True))

    cli.mgnmt("import", checkpoint, "--data", data, "--out", tmp_path / "imported")
    assert texts(generate(data, tmp_path / "imported/model.pt", search)) == expected != []
    assert len(cli.translate(tmp_path / "imported", ["hund katze."])) == 1

    def add_a_weight(state):
        state["model"]["adapter.weight"] = torch.ones(1)

    larger = edited(checkpoint, tmp_path / "larger.pt", add_a_weight)
    error = cli.error_of("import", larger, "--data", data, "--out", tmp_path / "refused")
    assert "only its own code can use, such as adapter.weight" in error


def test_a_subclass_of_the_task_trains_and_decodes(data, tmp_path):
    (tmp_path / "others").mkdir()
    (tmp_path / "others/__init__.py").write_text(OTHERS)
    plugin, checkpoint = (
        f"--user-dir {tmp_path}/others --task greeting",
        tmp_path / "checkpoint_last.pt",
    )
    flags = f"{plugin} {SMALL} --greeting Ahoy --mono-start-update 1 --max-update 3 --arch"
    assert "Ahoy\n" in train(data, tmp_path, flags, "mgnmt_tiny")
    assert texts(generate(data, checkpoint, plugin, "--beam 1 --max-len-b 4"))
    assert "nll_de" in fairseq(
        "validate", data, plugin, "--cpu --max-tokens 400 --path", checkpoint
    )
    printed = train(data, tmp_path / "other", flags, "from_nothing", fails=True)
    assert "must end by calling that of one of ours" in error_of(printed)
