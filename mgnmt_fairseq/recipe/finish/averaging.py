"""From the checkpoints of training to one that a model folder keeps."""

from argparse import Namespace
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor

from mgnmt_fairseq.atomic import replacing
from mgnmt_fairseq.store.checkpoints import Checkpoint

AVERAGED = 4  # the number of a stage's last checkpoints whose mean is tried


def save_mean(paths: Sequence[Path], destination: Path) -> None:
    """Without what only resuming needs, and without the paths of the machine that trained it."""
    models = []
    for path in paths:
        state = Checkpoint.read(path).state
        models.append(state["model"])
    state.pop("last_optimizer_state", None)
    state["model"] = mean_weights(models)
    state["extra_state"] = {"train_iterator": {"epoch": 1, "iterations_in_epoch": 0}}
    state["cfg"].get("common", {})["bf16"] = False  # the mean is in float32
    _shorten_paths(state["cfg"], destination.parent)
    with replacing(destination) as file:
        torch.save(state, file)


def mean_weights(models: Sequence[Mapping[str, Tensor]]) -> dict[str, Tensor]:
    """Counters come from the last model, and weights that are tied there stay tied."""
    means: dict[int, Tensor] = {}
    for key, weight in models[-1].items():
        if weight.is_floating_point() and weight.data_ptr() not in means:
            means[weight.data_ptr()] = torch.stack([each[key].float() for each in models]).mean(0)
    return {key: means.get(weight.data_ptr(), weight) for key, weight in models[-1].items()}


def updates_in(path: Path) -> int:
    """How many updates its stage had made when the checkpoint was saved."""
    return int(Checkpoint.read(path).state["optimizer_history"][-1]["num_updates"])


def _shorten_paths(settings: dict[str, object], folder: Path) -> None:
    """A path inside `folder` becomes relative to it, and any other absolute one a bare name."""
    for name, value in settings.items():
        if isinstance(value, dict | Namespace):
            _shorten_paths(value if isinstance(value, dict) else vars(value), folder)
        elif name == "distributed_init_method":
            settings[name] = None
        elif isinstance(value, str) and folder in Path(value).parents and folder != Path():
            settings[name] = Path(value).relative_to(folder).as_posix()
        elif isinstance(value, str) and Path(value).is_absolute():
            settings[name] = Path(value).name
