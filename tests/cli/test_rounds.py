"""mgnmt train with several rounds of back-translation, and without a budget."""

import shutil
from dataclasses import replace

import pytest
from torch.testing import assert_close

from mgnmt_fairseq.recipe import advice
from mgnmt_fairseq.recipe.plan import planning, sizing
from mgnmt_fairseq.recipe.plan.systems import SYSTEMS, TeacherSettings, finetuning_of
from mgnmt_fairseq.recipe.run import runner
from mgnmt_fairseq.recipe.run.state import RunState, progress_file
from mgnmt_fairseq.store.checkpoints import Checkpoint, updates_in
from mgnmt_fairseq.store.progress import Event, append_event
from tests.support import cli
from tests.support.checkpoints import weights

FLAGS = "--max-updates 60 --save-interval-updates 3 --validate-interval-updates 100"


@pytest.fixture
def two_rounds(monkeypatch):
    """The planner gives a second round only to thousands of updates."""
    *first, mixed, last = SYSTEMS["mgnmt"].stages
    early = replace(mixed, name="round-1", round=1, translators_only=True)
    late = replace(mixed, start="round-1-finetune", round=2, teacher=TeacherSettings("never"))
    stages = [*first, early, finetuning_of(early), late, last]
    monkeypatch.setitem(SYSTEMS, "mgnmt", replace(SYSTEMS["mgnmt"], stages=stages))


@pytest.fixture
def widening(monkeypatch):
    """Small sizes, of which any run with rounds widens the first into the second."""
    narrow, wide = (sizing.ModelSize("tiny", n, 3 * n, 1, 1, 0, 1e9) for n in (16, 32))
    for name, value in {"_NARROW": narrow, "_WIDE": wide, "_SIZES": (narrow, wide)}.items():
        monkeypatch.setattr(sizing, name, value)
    monkeypatch.setattr(sizing, "_MONOLINGUAL_TOKENS_A_WEIGHT", 0)
    monkeypatch.setattr(planning, "_TOKENS_TO_WIDEN", 0)


@pytest.mark.parametrize("round_name", ["round-1", "joint"])
def test_a_run_that_stops_in_the_middle_of_a_round_resumes_exactly(
    text, tmp_path, monkeypatch, widening, round_name
):
    def train(out):
        return cli.mgnmt("train", cli.sources(text), "--out", out, "--max-tokens 400", FLAGS)

    whole, stopped = tmp_path / "whole", tmp_path / "stopped"
    with monkeypatch.context() as patched:  # this keeps the numbered checkpoints
        patched.setattr("mgnmt_fairseq.recipe.train.publish", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            train(whole)
    assert RunState.read(whole).finished[2:] == ["round-1", "round-1-finetune", "joint", "finetune"]
    ages = [weights(whole / "stages" / name)["version.updates"] for name in ("round-1", "joint")]
    assert ages[0] == 0 < ages[1]  # z learns in the last round alone

    shutil.copytree(whole, stopped)
    state, folder = RunState.read(stopped), stopped / "stages" / round_name
    place = state.finished.index(round_name)
    for name in state.finished[place + 1 :]:
        shutil.rmtree(stopped / "stages" / name)
    midway = min(folder.glob("checkpoint_*_*.pt"), key=updates_in)
    assert updates_in(midway) < updates_in(folder / "checkpoint_last.pt")
    midway.replace(folder / "checkpoint_last.pt")
    del state.finished[place:]
    state.write(stopped)
    assert f"Resuming stage {place + 1} of 6" in train(stopped).stderr
    assert_close(*(weights(run / "stages/finetune") for run in (stopped, whole)), atol=0, rtol=0)


def test_the_narrow_model_teaches_its_widened_copy(text, tmp_path, widening):
    def train(out, *flags):
        printed = cli.mgnmt("train", cli.sources(text), "--out", out, "--max-updates 6", *flags)
        last = Checkpoint.read(out / "stages/finetune/checkpoint_last.pt")
        return printed.stderr, last.config.encoder_embed_dim

    printed, width = train(tmp_path / "free")
    assert "The model is widened for round 2." in printed and width == 32
    *_, joint, finetune = cli.lines_of(tmp_path / "free/commands.sh")
    assert "--widen" in joint and "--teacher-path" in joint and "--widen" not in finetune
    cli.mgnmt("adapt", tmp_path / "free", "--max-updates 2 --out", tmp_path / "longer")
    assert Checkpoint.read(tmp_path / "longer/model.pt").config.encoder_embed_dim == 32
    printed, width = train(tmp_path / "given", "--encoder-ffn-embed-dim 24")
    assert "widened" not in printed and width == 16


@pytest.mark.slow
@pytest.mark.parametrize("best", ["parallel-finetune", "round-1"])
def test_a_stage_that_did_harm_does_not_teach_the_next(
    text, tmp_path, monkeypatch, two_rounds, best
):
    run = runner.fairseq_commands.run

    def with_scores(command, ranks, log, *others):
        run(command, ranks, log, *others)
        if command == "train":
            bleu = 50 if log.parent.name == best else 10
            event = Event("valid", {"num_updates": 99, "bleu": bleu})
            append_event(progress_file(tmp_path, log.parent.name), event)

    monkeypatch.setattr(runner.fairseq_commands, "run", with_scores)
    printed = cli.train(text, tmp_path, "--max-updates 6").stderr
    *_, first, _, second, _ = cli.lines_of(tmp_path / "commands.sh")
    assert "--teacher-refresh never" in first and "--teacher-path" not in first
    assert f"--teacher-path {tmp_path}/stages/{best}/" in second
    assert "changed greedy valid BLEU by -40.0, so more text is likely to help more" in printed


def test_a_run_without_a_budget_chooses_one_and_keeps_it(text, tmp_path, monkeypatch):
    monkeypatch.setattr(advice, "default_minutes", lambda *_: 0.001)
    flags = "--system transformer"
    assert "this run takes --minutes 0.001" in cli.train(text, tmp_path, flags).stderr
    assert "--budget-minutes" in cli.lines_of(tmp_path / "commands.sh")[-1]
    assert RunState.read(tmp_path).default_minutes == 0.001
    assert "Training" not in cli.train(text, tmp_path, flags).stderr
