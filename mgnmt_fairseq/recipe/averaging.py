"""From the checkpoints of a stage to the one that a model folder keeps."""

import logging
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from mgnmt_fairseq.atomic import replacing
from mgnmt_fairseq.store.checkpoints import TEACHER_PREFIX, Checkpoint

logger = logging.getLogger(__name__)

AVERAGED = 4  # checkpoints, the last one among them


def keep_best(
    stage: Path,
    destination: Path,
    quality: Callable[[], float] | None,
    finetuned: Path | None = None,
) -> None:
    """Save the best of: the mean of the last checkpoints, the last, and the best of training.

    `quality` judges what is at `destination`. Without it, the best of training is kept.
    A checkpoint `finetuned` from the last has to beat them, as it may have unlearnt a domain.
    """
    numbered = sorted(stage.glob("checkpoint_*_*.pt"), key=_updates)
    last, best = stage / "checkpoint_last.pt", stage / "checkpoint_best.pt"
    final = updates_in(last)
    earlier = [path for path in numbered if _updates(path) < final][1 - AVERAGED :]
    choices = {}
    if best.exists() and updates_in(best) < final:
        choices["the best checkpoint"] = [best]
    if quality and earlier:
        choices[f"the mean of the last {len(earlier) + 1} checkpoints"] = [*earlier, last]
    choices["the last checkpoint"] = [last]
    if finetuned:
        choices["its mean with the fine-tuned one"] = [last, finetuned]
        choices["the fine-tuned checkpoint"] = [finetuned]

    chosen = next(iter(choices))
    if quality and len(choices) > 1:
        judged = {}
        for name, paths in choices.items():
            _save_mean(paths, destination)
            judged[name] = quality()
        chosen = max(judged, key=judged.__getitem__)
        logger.info(f"Greedy BLEU of {'; '.join(f'{k}: {v:.1f}' for k, v in judged.items())}")
    _save_mean(choices[chosen], destination)
    logger.info(f"{destination.name} is {chosen}")


def mean_weights(models: Sequence[Mapping[str, Tensor]]) -> dict[str, Tensor]:
    """Counters come from the last model, and weights that are tied there stay tied."""
    means: dict[int, Tensor] = {}
    for key, weight in models[-1].items():
        if weight.is_floating_point() and weight.data_ptr() not in means:
            means[weight.data_ptr()] = torch.stack([each[key].float() for each in models]).mean(0)
    return {key: means.get(weight.data_ptr(), weight) for key, weight in models[-1].items()}


def _save_mean(paths: Sequence[Path], destination: Path) -> None:
    """Without what only resuming needs, and with paths that hold wherever the folder moves."""
    models = []
    for path in paths:
        state = _read(path)
        models.append({k: v for k, v in state["model"].items() if not k.startswith(TEACHER_PREFIX)})
    state.pop("last_optimizer_state", None)
    state["model"] = mean_weights(models)
    state["extra_state"] = {"train_iterator": {"epoch": 1, "iterations_in_epoch": 0}}
    state["cfg"].get("common", {})["bf16"] = False  # the mean is in float32
    _make_relative(state["cfg"], f"{destination.parent}/")
    with replacing(destination) as file:
        torch.save(state, file)


def _make_relative(settings: dict[str, Any], prefix: str) -> None:
    for name, value in settings.items():
        if isinstance(value, str):
            settings[name] = (
                None if name == "distributed_init_method" else value.removeprefix(prefix)
            )
        elif isinstance(value, dict) or hasattr(value, "__dict__"):
            _make_relative(value if isinstance(value, dict) else vars(value), prefix)


def _read(path: Path) -> dict[str, Any]:
    return Checkpoint.read(path).state


def _updates(path: Path) -> int:
    return int(re.findall(r"\d+", path.stem)[-1])


def updates_in(path: Path) -> int:
    return int(_read(path)["optimizer_history"][-1]["num_updates"])
