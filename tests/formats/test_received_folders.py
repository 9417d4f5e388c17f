"""A folder from someone else is data: it names no file outside itself, and no flag."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from mgnmt_fairseq.recipe.run.state import RunState
from tests.support.cli import error_of

FINISHED = Path(__file__).parent / "1"
KILLED = Path(__file__).parent / "unfinished" / "1"
TRANSLATE = "translate --from de --to en"


@pytest.fixture
def received(tmp_path):
    return shutil.copytree(FINISHED, tmp_path / "received")


@pytest.fixture
def adapt(text, tmp_path):
    """The command but for its model, whose own valid set it would use."""
    corpus = f"--train {text}/train --mono de={text}/mono.de"
    return f"adapt {corpus} --max-updates 1 --out {tmp_path}/out"


def edit(path, keys, value):
    record = inner = json.loads(path.read_text())
    *parents, last = keys
    for key in parents:
        inner = inner[key]
    inner[last] = value
    path.write_text(json.dumps(record))


def resume(folder):
    flags = json.loads((KILLED / "run.json").read_text())["options"]["flags for fairseq"]
    return error_of("train --max-updates 12 --data", KILLED, "--out", folder, *flags)


@pytest.mark.parametrize(
    ("keys", "value"),
    [
        (["decoding", "de", "checkpoint"], "../other/model.pt"),
        (["decoding", "de", "checkpoint"], str(FINISHED / "model.pt")),
        (["decoding", "de", "checkpoint"], "..\\other\\model.pt"),
        (["decoding", "de", "settings", "lm_path"], "../lms.pt"),
        (["decoding", "en", "fast_settings", "backward_path"], "../model.pt"),
        (["decoding", "de", "settings", "user_dir"], "plugin"),
        (["decoding", "de", "settings", "beam"], "--user-dir=plugin"),
        (["languages"], ["de", "../en"]),
        (["languages"], ["de", "fr"]),
        (["subwords"], "../sentencepiece"),
        (["system"], "--user-dir=plugin"),
        (["longest"], "48"),
    ],
)
def test_a_manifest_with_a_wrong_value_is_refused(received, adapt, keys, value):
    edit(received / "model.json", keys, value)
    for command in (TRANSLATE, "tune", adapt):
        assert "model.json is damaged" in error_of(command, received)


@pytest.mark.parametrize(
    ("keys", "value"),
    [
        (["languages"], ["de", "--user-dir=plugin"]),
        (["languages"], ["de", "../../en"]),
        (["subwords"], "../sentencepiece"),
        (["sizes", "train", "tokens"], "many"),
    ],
)
def test_prepared_data_with_a_wrong_value_is_refused(received, tmp_path, keys, value):
    edit(received / "prepared.json", keys, value)
    command = f"train --max-updates 1 --out {tmp_path}/out --data"
    assert "prepared.json is damaged" in error_of(command, received)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("keys", "value"),
    [
        (["stage", "name"], "../../elsewhere"),
        (["stage", "start"], "../elsewhere"),
        (["stage", "family"], "--user-dir=plugin"),
        (["stage", "teacher", "refresh"], "--user-dir=plugin"),
        (["shape", "preset"], "tiny --user-dir=plugin"),
        (["hyperparameters", "dropout"], "--user-dir=plugin"),
    ],
)
def test_a_plan_with_a_wrong_value_is_refused(tmp_path, keys, value):
    folder = shutil.copytree(KILLED, tmp_path / "received")
    RunState.read(folder).write(folder)
    edit(folder / "run.json", ["plan", "steps", 1, *keys], value)
    assert "run.json is damaged" in resume(folder)


def test_a_flag_added_to_a_plan_of_format_1_is_not_passed_on(tmp_path):
    folder = shutil.copytree(KILLED, tmp_path / "received")
    expected = RunState.read(folder)
    flags = json.loads((folder / "run.json").read_text())["plan"]["flags"]["joint"]
    edit(folder / "run.json", ["plan", "flags", "joint"], [*flags, "--user-dir", "plugin"])
    assert RunState.read(folder) == expected


def test_a_switch_that_is_stored_as_a_flag_is_refused(received, adapt, text):
    state = torch.load(received / "model.pt", weights_only=False)
    settings = state["cfg"]["model"]
    settings = settings if isinstance(settings, dict) else vars(settings)
    settings["encoder_normalize_before"] = "--user-dir=plugin"
    torch.save(state, received / "model.pt")
    assert "damaged configuration" in error_of(adapt, received, "--valid", text / "valid")


@pytest.mark.parametrize(
    ("name", "commands"),
    [
        *((name, ["tune"]) for name in ("model.json.tmp", "commands.sh", "report.html", "stages")),
        (".mgnmt/lock", ["tune"]),
        ("text/valid.de", ["tune", "adapt", "train"]),
        ("data-bin/dict.de.txt", ["translate", "tune", "adapt", "train"]),
        ("model.pt", ["translate", "tune", "adapt"]),
        ("model.json", ["translate", "tune", "adapt"]),
    ],
)
def test_no_link_is_followed(received, adapt, tmp_path, name, commands):
    outside, link = tmp_path / "private", received / name
    outside.write_text("private")
    link.parent.mkdir(exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(outside)
    train = f"train --max-updates 1 --out {tmp_path}/out --data"
    for command in commands:
        words = {"translate": TRANSLATE, "adapt": adapt, "train": train}.get(command, command)
        assert f"{link} is a symbolic link" in error_of(words, received)
    assert outside.read_text() == "private" and not (tmp_path / "out").exists()


def test_a_run_does_not_resume_through_a_link(tmp_path):
    folder = shutil.copytree(KILLED, tmp_path / "received")
    (folder / "stages/parallel/progress.jsonl").symlink_to(tmp_path / "private")
    assert "is a symbolic link" in resume(folder)
    assert not (tmp_path / "private").exists()
