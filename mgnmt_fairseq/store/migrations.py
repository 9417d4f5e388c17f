"""Bringing what an earlier release stored up to the present format. No other file knows the old.

Format 2 stores a run's stages and plan as typed fields where format 1 had lists of flags, keeps
valid sentences out of model.json, and gives each stage a progress file beside its log.
"""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from mgnmt_fairseq.atomic import replacing
from mgnmt_fairseq.store.progress import Event

FORMAT = 2

Record = dict[str, Any]  # JSON, not yet checked against its type

_LOGGED_FIGURES = re.compile(r"\| INFO \| (train_inner|valid) \| (\{.*\})")


def migrate(file_name: str, record: Record, stored_format: int) -> Record:
    for older in range(stored_format, FORMAT):
        if step := _STEPS[older].get(file_name):
            record = step(record)
    return record


def move_teacher(checkpoint: Record) -> None:
    """Until 0.2, a teacher's weights were among the model's. They belong to the run's state."""
    weights, prefix = checkpoint["model"], "teacher."
    keys = [key for key in weights if isinstance(key, str) and key.startswith(prefix)]
    teacher = {key.removeprefix(prefix): weights.pop(key) for key in keys}
    if teacher and (run := checkpoint.get("extra_state", {}).get("train_iterator")):
        run["teacher"] = teacher


def recover_progress(log: Path, progress: Path) -> None:
    """Write the progress file of a stage of format 1, whose figures are only in fairseq's log."""
    if progress.exists() or not log.exists():
        return
    with replacing(progress) as file:
        for tag, figures in _LOGGED_FIGURES.findall(log.read_text("utf-8", "replace")):
            try:
                values = {
                    k.removeprefix("valid_"): float(v) for k, v in json.loads(figures).items()
                }
            except (ValueError, TypeError):  # a line that a kill has cut
                continue
            event = Event("valid" if tag == "valid" else "train", values)
            file.write(f"{json.dumps(asdict(event))}\n".encode())


def _model_1_to_2(record: Record) -> Record:
    for decoding in record["decoding"].values():
        decoding.get("valid", {}).pop("samples", None)
    return record


def _run_1_to_2(record: Record) -> Record:
    plan, system = record["plan"], record["options"]["--system"]
    names = list(plan["shares"])
    steps = []
    for name in names:
        shape, hyperparameters = _parsed(plan["shapes"][name]), _parsed(plan["flags"][name])
        family, _, preset = shape.pop("arch").rpartition("_")
        stage = {"name": name, "family": family, **_stage_of_format_1(system, name, names)}
        if hyperparameters.pop("translators_only", False):
            stage["translators_only"] = True
        steps.append(
            {
                "stage": stage,
                "share": plan["shares"][name],
                "hyperparameters": {**hyperparameters, "lr": shape.pop("lr")},
                "shape": None if name == "adaptation" else {**shape, "preset": preset},
            }
        )
    return {**record, "plan": {"ranks": plan["ranks"], "steps": steps}}


def _stage_of_format_1(system: str, name: str, names: Sequence[str]) -> Record:
    """Format 1 stored only a stage's name. This is what its release meant by that."""
    frozen, averaged = {"refresh": "never", "search": "beam"}, {"refresh": "average"}
    if name == "adaptation":
        untagged = {**(frozen if system == "bt" else averaged), "tags_sources": False}
        teacher = None if system == "gnmt-m-ssl" else untagged
        return {"kind": "mixed", "start": "base", "teacher": teacher}
    mixed = {"kind": "mixed", "start": "parallel"}
    stages: dict[str, Record] = {
        "lms": {"kind": "lms"},
        "forward": {"kind": "parallel", "direction": "forward"},
        "backward": {"kind": "parallel", "direction": "backward"},
        "parallel": {
            "kind": "parallel",
            "translators_only": "joint" in names,
            "initial_lms": "lms" if system in ("lm-init", "gated-fusion") else None,
            "gated_fusion": system in ("gated-fusion", "gates-only"),
            "fusion_lms": "lms" if system == "gates-only" else None,
        },
        "joint": {**mixed, "teacher": None if system == "gnmt-m-ssl" else frozen},
        "bt": {**mixed, "teacher": frozen},
        "jbt": {**mixed, "teacher": averaged},
        "dual": {**mixed, "reward_lms": "lms"},
        "finetune": {"kind": "finetune", "start": names[names.index(name) - 1]},
    }
    return stages[name]


def _parsed(flags: Sequence[str]) -> Record:
    """["--lr", "0.1", "--bf16"] as {"lr": 0.1, "bf16": True}."""
    values: Record = {}
    for word, following in zip(flags, [*flags[1:], "--"], strict=True):
        if word.startswith("--"):
            value = json.loads(following) if following[0].isdigit() else following
            values[word[2:].replace("-", "_")] = following.startswith("--") or value
    return values


# By the format that they read, and then by the file.
_STEPS: Mapping[int, Mapping[str, Callable[[Record], Record]]] = {
    1: {"model.json": _model_1_to_2, "run.json": _run_1_to_2},
}
