"""What fairseq's loader gets of a checkpoint: plain data, and for our task only our models."""

from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from fairseq.criterions import CRITERION_REGISTRY
from fairseq.dataclass.configs import FairseqConfig
from fairseq.models import ARCH_MODEL_REGISTRY, MODEL_REGISTRY
from fairseq.tasks import TASK_REGISTRY
from omegaconf import OmegaConf
from torch import Tensor

from mgnmt_fairseq.networks.keyed import Direction
from mgnmt_fairseq.store.checkpoints import CRITERION, MODEL, TASK, Checkpoint
from mgnmt_fairseq.store.config import ModelConfig
from mgnmt_fairseq.store.metadata import is_ours
from mgnmt_fairseq.store.stock_checkpoints import as_ours
from mgnmt_fairseq.store.vocabulary import Vocabulary


class LoadedWeights(OrderedDict[str, Tensor]):
    """With what a model's own checks need, since fairseq passes it nothing else of the file."""

    origin = "the checkpoint"
    stock_config: ModelConfig | None = None


@dataclass(frozen=True)
class Recipient:
    """The task for which fairseq is loading. `only` is the one file that may be a stock one."""

    direction: Direction | None
    vocabulary: Callable[[str], Vocabulary]
    only: str | None = None


_recipient: ContextVar[Recipient | None] = ContextVar("recipient", default=None)


@contextmanager
def loading_for(recipient: Recipient | None) -> Iterator[None]:
    """Outside this, a stock checkpoint stays as it is, for the other tasks of the process."""
    token = _recipient.set(recipient)
    try:
        yield
    finally:
        _recipient.reset(token)


def state_for_fairseq(path: str) -> dict[str, Any]:
    stored = checkpoint = Checkpoint.read(path)
    recipient = _recipient.get()
    if recipient and recipient.only in (None, path):
        checkpoint = as_ours(stored, recipient.vocabulary, recipient.direction)
    if not is_ours(checkpoint.weights):
        return checkpoint.state
    _require_our_settings(checkpoint)
    weights = LoadedWeights(checkpoint.weights)
    weights.origin = path
    weights.stock_config = None if checkpoint is stored else checkpoint.config
    settings = checkpoint.state["cfg"]
    if "common" not in settings:  # converted, and so without the sections of a run
        defaults = OmegaConf.to_container(OmegaConf.structured(FairseqConfig), enum_to_str=True)
        assert isinstance(defaults, dict)
        settings = defaults | settings
    return {**checkpoint.state, "model": weights, "cfg": settings}


def is_our_task(name: object) -> bool:
    return _extends(TASK_REGISTRY, name, TASK_REGISTRY[TASK])


def is_our_criterion(name: object) -> bool:
    return _extends(CRITERION_REGISTRY, name, CRITERION_REGISTRY[CRITERION])


def is_our_architecture(name: object) -> bool:
    return _extends(ARCH_MODEL_REGISTRY, name, MODEL_REGISTRY[MODEL])


def _extends(registry: Mapping[str, type], name: object, ours: type) -> bool:
    """Whether `name` is registered for our class, or for an extension's subclass of it."""
    return isinstance(name, str) and name in registry and issubclass(registry[name], ours)


def _require_our_settings(checkpoint: Checkpoint) -> None:
    """Some of fairseq's commands build the task, model and criterion that a checkpoint names."""
    if checkpoint.config and checkpoint.state.get("args"):
        raise ValueError(f"{checkpoint.path} has a damaged configuration: it has old-style args")
    tests = {"task": is_our_task, "criterion": is_our_criterion, "model": is_our_architecture}
    for part, is_known in tests.items():
        if not is_known(name := checkpoint.section(part).get("_name")):
            raise ValueError(
                f"{checkpoint.path} has a damaged configuration, or is an extension's: it names "
                f"the {part} {name}. Give the --user-dir that defines that, or use `mgnmt import`"
            )
