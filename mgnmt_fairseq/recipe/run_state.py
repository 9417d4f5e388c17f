"""run.json: what `mgnmt train` was asked for, and how far it has come."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mgnmt_fairseq.recipe.planning import Plan
from mgnmt_fairseq.store.folders import read_record, write_record
from mgnmt_fairseq.store.model_folder import RUN

STAGES = "stages"
BASE = "base"  # among the stages of `mgnmt adapt`: the weights that it began from


@dataclass
class RunState:
    options: dict[str, Any]
    plan: Plan
    seconds: float  # spent on the steps that are finished
    allotted: dict[str, float] = field(default_factory=dict)  # minutes, by stage, once it has begun
    finished: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, folder: Path) -> "RunState":
        record = read_record(folder / RUN)
        return cls(plan=Plan(**record.pop("plan")), **record)

    def write(self, folder: Path) -> None:
        write_record(folder / RUN, self)


def stage_folder(folder: Path, stage: str) -> Path:
    return folder / STAGES / stage


def last_checkpoint(folder: Path, stage: str) -> Path:
    return stage_folder(folder, stage) / "checkpoint_last.pt"
