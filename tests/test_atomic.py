"""Writing files and folders without loss."""

import os
import subprocess
import sys

import pytest

from mgnmt_fairseq.atomic import new_folder, remember_output, replacing, require_replaceable


def test_a_users_own_temporary_file_is_left_alone(tmp_path):
    (tmp_path / "out.tmp").write_text("mine")
    with replacing(tmp_path / "out") as file:
        file.write(b"new")
    assert {p.name: p.read_text() for p in tmp_path.iterdir()} == {"out": "new", "out.tmp": "mine"}


def test_a_link_under_the_name_of_the_unfinished_file_is_not_followed(tmp_path):
    (tmp_path / "outside").write_text("kept")
    (tmp_path / ".out.mgnmt.tmp").symlink_to(tmp_path / "outside")
    with replacing(tmp_path / "out") as file:
        file.write(b"new")
    assert {p.name: p.read_text() for p in tmp_path.iterdir()} == {"out": "new", "outside": "kept"}


def test_the_folder_of_a_killed_command_is_removed_but_not_that_of_a_running_one(tmp_path):
    killed = (
        "import os, pathlib; from mgnmt_fairseq.atomic import new_folder\n"
        f"with new_folder(pathlib.Path({str(tmp_path / 'killed')!r})): os._exit(9)"
    )
    subprocess.run([sys.executable, "-c", killed])
    assert len(os.listdir(tmp_path)) == 1
    with new_folder(tmp_path / "slow") as slow, new_folder(tmp_path / "quick"):
        (slow / "weights").write_text("1")
    assert sorted(os.listdir(tmp_path)) == ["quick", "slow"]
    assert (tmp_path / "slow/weights").read_text() == "1"


def test_only_an_unchanged_output_may_be_replaced(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    (path := tmp_path / "out").touch()
    require_replaceable(path)
    path.write_text("draft")
    with pytest.raises(FileExistsError, match="--overwrite"):
        require_replaceable(path)
    remember_output(path)
    require_replaceable(path)
    path.write_text("final")
    with pytest.raises(FileExistsError, match="edited since"):
        require_replaceable(path)
