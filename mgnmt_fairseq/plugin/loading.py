"""What fairseq's loader gets of a checkpoint: plain data, and for our task only our models."""

from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from fairseq.dataclass.configs import FairseqConfig
from omegaconf import OmegaConf
from torch import Tensor

from mgnmt_fairseq.networks.keyed import Direction
from mgnmt_fairseq.store.checkpoints import CRITERION, TASK, Checkpoint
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


def _require_our_settings(checkpoint: Checkpoint) -> None:
    """Some of fairseq's commands build the task, model and criterion that a checkpoint names."""
    names = [checkpoint.section(part).get("_name") for part in ("task", "criterion")]
    if checkpoint.config and (checkpoint.state.get("args") or names != [TASK, CRITERION]):
        raise ValueError(f"{checkpoint.path} has a damaged configuration: it names {names}")
