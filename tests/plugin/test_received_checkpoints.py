"""A checkpoint from someone else is data, however it is opened."""

import shutil
from pathlib import Path

import pytest
import torch
from fairseq import checkpoint_utils

import mgnmt_fairseq
from mgnmt_fairseq.atomic import replacing
from mgnmt_fairseq.store.checkpoints import Checkpoint
from tests.support.checkpoints import MakesAFolder, edited

STORED = Path(__file__).parent.parent / "formats/1"


def from_pretrained(folder):
    return mgnmt_fairseq.MirrorModel.from_pretrained(str(folder), "model.pt", "./data-bin")


def with_fairseqs_loader(folder):
    return checkpoint_utils.load_checkpoint_to_cpu(str(folder / "model.pt"))


every_door = pytest.mark.parametrize(
    "open_", [mgnmt_fairseq.load, from_pretrained, with_fairseqs_loader]
)


@pytest.fixture
def received(tmp_path):
    import mgnmt_fairseq.plugin  # noqa: F401

    folder = shutil.copytree(STORED, tmp_path / "received")

    def with_edit(edit):
        edited(folder / "model.pt", folder / "model.pt", edit)
        return folder

    return with_edit


@every_door
def test_nothing_is_unpickled_whatever_the_environment(received, open_, tmp_path, monkeypatch):
    folder = received(lambda state: state.update(payload=MakesAFolder(tmp_path / "ran")))
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    with pytest.raises(ValueError, match="holds more than plain data"):
        open_(folder)
    assert not (tmp_path / "ran").exists()


@every_door
@pytest.mark.parametrize("value", ["${oc.env:HOME}", "${${common.log_format}:HOME}"])
def test_no_resolver_is_called(received, open_, value):
    folder = received(lambda state: state["cfg"]["task"].update(source_lang=value))
    with pytest.raises(ValueError, match="fairseq would evaluate its setting"):
        open_(folder)


@every_door
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("encoder_normalize_before", "--user-dir=some/folder"),
        ("encoder_layers", "1 --user-dir x"),
        ("positions", "--user-dir=x"),
        ("_name", "transformer_lm"),
        ("model_languages", "de,../../en"),
    ],
)
def test_a_stored_setting_must_be_of_its_type(received, open_, name, value):
    folder = received(lambda state: state["cfg"]["model"].update({name: value}))
    with pytest.raises(ValueError, match=r"model\.pt has a damaged configuration"):
        open_(folder)


def test_fairseq_builds_no_other_task_or_model_for_us(received):
    def to_stock_lm(state):
        del state["model"]["version.format"]
        state["cfg"]["model"]["_name"] = "transformer_lm"

    with pytest.raises(ValueError, match="damaged configuration"):
        from_pretrained(received(lambda state: state["cfg"]["task"].update(_name="translation")))
    with pytest.raises(ValueError, match="does not hold a mgnmt_fairseq model"):
        from_pretrained(received(to_stock_lm))


def test_reading_leaves_the_programs_allowed_classes_as_they_were():
    before = set(torch.serialization.get_safe_globals())
    Checkpoint.read(STORED / "model.pt")
    assert set(torch.serialization.get_safe_globals()) == before


def test_a_link_in_the_way_of_a_write_is_not_followed(tmp_path):
    (tmp_path / "outside").write_text("kept")
    for name in ("record", "record.tmp"):
        (tmp_path / name).symlink_to(tmp_path / "outside")
    with replacing(tmp_path / "record") as file:
        file.write(b"new")
    assert [(tmp_path / name).read_text() for name in ("outside", "record")] == ["kept", "new"]
