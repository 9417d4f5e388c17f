"""The small interface behind which PyTorch or CTranslate2 runs one direction of a model."""

from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor

from mgnmt_fairseq.decoding.config import DecodingConfig
from mgnmt_fairseq.decoding.em import Translation
from mgnmt_fairseq.decoding.scorers import Constraints
from mgnmt_fairseq.decoding.search import Rules, Search


class Decoder(Protocol):
    """A search with its settings."""

    @property
    def search(self) -> Search:
        """The beam and the rules that the settings describe."""

    def __call__(
        self, source: Tensor, rules: Rules, constraints: Constraints | None
    ) -> list[Translation]:
        """Translates a padded batch of sentences."""

    def score_parts(
        self, source: Tensor, found: Translation, ranks: Sequence[int]
    ) -> list[dict[str, float]]:
        """The named terms that add up to the score, for some candidates of one sentence."""


class Backend(Protocol):
    @property
    def device(self) -> torch.device:
        """The device on which it expects its tensors."""

    def decoder(self, config: DecodingConfig) -> Decoder:
        """Refuses a setting that it cannot honour."""

    def log_probs(self, source: Tensor, target: Tensor) -> Tensor:
        """Scores each token of `target` with the translator alone, at z = 0. Padding scores 0."""
