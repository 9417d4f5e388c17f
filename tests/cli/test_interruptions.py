"""mgnmt train as a process of its own, which is killed."""

import subprocess
import time

import pytest
from torch.testing import assert_close

from mgnmt_fairseq.recipe.run.state import RunState
from tests.support import cli
from tests.support.checkpoints import weights

FLAGS = "--max-updates 60 --teacher-refresh pass"


@pytest.mark.slow
def test_the_same_command_finishes_a_killed_run_with_the_same_result(text, tmp_path):
    out, whole = tmp_path / "killed", tmp_path / "whole"
    command = cli.split(
        "mgnmt train", cli.sources(text), "--out", out, cli.SMALL, cli.ONE_LAYER, FLAGS
    )

    for moment in ("subwords/train.de", "stages/joint/checkpoint_last.pt", "model.pt"):
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            while not (out / moment).exists():
                assert process.poll() is None, process.stderr.read()
                time.sleep(0.005)
            process.kill()
            printed = process.stderr.read()  # ends once no process of the run is left
        assert not (out / "model.json").exists()
        assert "Traceback" not in printed and "deprecat" not in printed
    assert "Resuming stage 3 of 4" in printed

    for folder in (out, whole):
        cli.train(text, folder, FLAGS)
    assert_close(weights(out / "stages/joint"), weights(whole / "stages/joint"), atol=0, rtol=0)
    assert (out / "model.json").read_text() == (whole / "model.json").read_text()

    # As if killed between a stage's last checkpoint and the record of it.
    (out / "model.json").unlink()
    state = RunState.read(out)
    state.finished.remove("joint")
    state.write(out)
    cli.train(text, out, FLAGS)
    assert_close(weights(out / "stages/joint"), weights(whole / "stages/joint"), atol=0, rtol=0)


@pytest.mark.slow
def test_a_second_run_on_a_folder_is_refused_and_two_ranks_can_share_one(text, tmp_path):
    """Batches for two processes take more text than the toy language has."""
    for language in ("de", "en"):
        (tmp_path / f"more.{language}").write_text((text / f"train.{language}").read_text() * 40)
    out, flags = tmp_path / "out", f"--train {tmp_path}/more --max-updates 10 --threads 2"
    command = cli.split(
        "mgnmt train", cli.sources(text), "--out", out, cli.SMALL, cli.ONE_LAYER, flags
    )
    with subprocess.Popen(command) as process:
        while not (out / "text").exists():
            assert process.poll() is None
            time.sleep(0.005)
        assert "is in use by another" in cli.train(text, out, flags, fails=True).stderr
    assert process.returncode == 0
    assert (out / "commands.sh").read_text().count("--distributed-rank 1") == 4


def test_no_code_is_imported_from_the_current_folder(text, tmp_path):
    """As when a command is run from inside a model folder that someone has sent."""
    for module in ("torch.py", "mgnmt_fairseq/__init__.py"):
        (tmp_path / module).parent.mkdir(exist_ok=True)
        (tmp_path / module).write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    command = cli.split("mgnmt prepare", cli.sources(text, mono=False), "--out data")
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    assert (tmp_path / "data/prepared.json").exists() and not (tmp_path / "ran").exists()
