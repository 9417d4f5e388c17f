"""What translators and language models have in common."""

from abc import ABC, abstractmethod
from typing import Protocol

from torch import Tensor, nn

from mgnmt_fairseq.networks.embedding import OutputLayer


class Cursor(Protocol):
    """A decoder part of the way through a batch, with several beams for each sentence."""

    def step(self, tokens: Tensor) -> Tensor:
        """Read the last tokens [sentences, beams]; give states [sentences, beams, width].

        The first step has one beam.
        """

    def select(self, sentences: Tensor | None, beams: Tensor) -> None:
        """Keep `sentences` (None: all), and continue `beams` [kept sentences, new beams]."""


class Predictor(nn.Module, ABC):
    """Predicts a sentence from left to right. A language model is one that takes no source."""

    @property
    @abstractmethod
    def output_layer(self) -> OutputLayer:
        """What turns this predictor's states into probabilities."""

    @abstractmethod
    def forward(self, previous: Tensor, source: Tensor | None, z: Tensor | None) -> Tensor:
        """The states [sentences, length, width] that follow the tokens in `previous`."""

    @abstractmethod
    def start(self, source: Tensor | None, z: Tensor | None) -> Cursor:
        """Begin computing the same states one position at a time."""


def keep(tensor: Tensor | None, sentences: Tensor | None) -> Tensor | None:
    return tensor if tensor is None or sentences is None else tensor.index_select(0, sentences)


def follow_beams(state: Tensor, sentences: Tensor | None, beams: Tensor) -> Tensor:
    """Apply `Cursor.select` to a state [sentences, beams, features]."""
    if sentences is not None:
        state = state.index_select(0, sentences)
    return state.gather(1, beams.unsqueeze(2).expand(-1, -1, state.size(2)))
