"""run.json and stages/: what `mgnmt train` was asked for, and how far it has come."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from mgnmt_fairseq.recipe.plan.planning import Plan
from mgnmt_fairseq.recipe.plan.systems import Stage
from mgnmt_fairseq.store.folders import load_record, write_record
from mgnmt_fairseq.store.migrations import recover_progress
from mgnmt_fairseq.store.model_folder import RUN, Figures
from mgnmt_fairseq.store.progress import Event, EventReader

STAGES = "stages"


@dataclass(frozen=True)
class Change:
    """One direction's figures on the same sentences, before and after adapting."""

    before: Figures
    after: Figures


@dataclass
class RunState:
    options: dict[str, object]  # only ever compared with those of a command that would resume
    plan: Plan
    seconds: float  # spent on the steps that are finished
    allotted: dict[str, float] = field(default_factory=dict)  # minutes, by stage, once it has begun
    finished: list[str] = field(default_factory=list)
    findings: list[str] = field(default_factory=list)  # what training gained, for the report
    old_domain: dict[str, Change] = field(default_factory=dict)  # by source language
    default_minutes: float | None = None  # the budget, if the user gave none

    @classmethod
    def read(cls, folder: Path) -> "RunState":
        return load_record(folder / RUN, cls)

    @classmethod
    def reopen(cls, folder: Path) -> "RunState":
        """Read the state and update older files. Only the command that holds the lock may do so."""
        state = cls.read(folder)
        for stage in state.plan.stages:
            recover_progress(log_file(folder, stage.name), progress_file(folder, stage.name))
        return state

    def write(self, folder: Path) -> None:
        write_record(folder / RUN, self)

    def parallel_tokens(self, folder: Path) -> float:
        """About how many tokens its parallel stages have trained on, in each direction."""
        tokens = [
            _last_figure(folder, step.stage.name, "num_updates") * step.hyperparameters.max_tokens
            for step in self.plan.steps
            if step.stage.kind == "parallel"
        ]
        return self.plan.ranks * max(tokens, default=0)


def stage_folder(folder: Path, stage: str) -> Path:
    return folder / STAGES / stage


def last_checkpoint(folder: Path, stage: str) -> Path:
    return stage_folder(folder, stage) / "checkpoint_last.pt"


def log_file(folder: Path, stage: str) -> Path:
    return stage_folder(folder, stage) / "log"


def progress_file(folder: Path, stage: str) -> Path:
    return stage_folder(folder, stage) / "progress.jsonl"


def stage_history(folder: Path, stage: str) -> list[Event]:
    """A stage's figures in order. Updates that were lost to a kill, and done again, appear once."""
    events = EventReader(progress_file(folder, stage)).new_events()
    latest = {(e.values["num_updates"], e.kind): e for e in events if "num_updates" in e.values}
    return [latest[key] for key in sorted(latest)]


def final_bleu(folder: Path, stage: str) -> float:
    """The greedy valid BLEU of a stage's last weights, as the mean over its directions."""
    return _last_figure(folder, stage, "bleu")


def best_stage(folder: Path, stages: Sequence[Stage]) -> Stage | None:
    """The stage with the highest `final_bleu`, and of equal ones the latest."""
    return max(reversed(stages), key=lambda stage: final_bleu(folder, stage.name), default=None)


def bleu_gain(folder: Path, earlier: Sequence[Stage], later: Sequence[Stage]) -> float:
    """Compare the best of each group of stages, since the last of a group may have done harm."""
    before, after = (max(final_bleu(folder, s.name) for s in group) for group in (earlier, later))
    return after - before


def _last_figure(folder: Path, stage: str, key: str) -> float:
    history = reversed(stage_history(folder, stage))
    return next((event.values[key] for event in history if key in event.values), 0)
