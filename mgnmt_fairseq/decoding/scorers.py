"""Everything that scores the next token, behind one interface.

Fusion, ensembles and the mean over latents are compositions, so the search knows of none of them.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from mgnmt_fairseq.networks.embedding import FrozenOutputLayer
from mgnmt_fairseq.networks.predictor import Cursor, Predictor, follow_beams
from mgnmt_fairseq.networks.tokens import EOS, PAD, decoder_input

# The cost in nats of a banned token. Finite, so that a search at its length limit can still end.
FORBIDDEN = 1000.0


class Scorer(ABC):
    """Scores translations of one batch, in float32. The caller may overwrite what it returns."""

    @abstractmethod
    def step(self, tokens: Tensor) -> Tensor:
        """Read the last tokens [sentences, beams], and score the next [sentences, beams,
        symbols].
        """

    @abstractmethod
    def select(self, sentences: Tensor | None, beams: Tensor) -> None:
        """Keep `sentences` (None: all), and continue `beams` [kept sentences, new beams]."""

    @abstractmethod
    def score(self, target: Tensor) -> Tensor:
        """What `step` would give each token of `target` [sentences, length]; 0 at padding."""


class PredictorScorer(Scorer):
    """The log-probabilities of a translator or language model."""

    def __init__(
        self,
        predictor: Predictor,
        source: Tensor | None = None,
        z: Tensor | None = None,
        temperature: float = 1.0,
    ) -> None:
        self.predictor = predictor
        self.output_layer = FrozenOutputLayer(predictor.output_layer)
        self.source = source
        self.z = z
        self.temperature = temperature

    @cached_property
    def cursor(self) -> Cursor:
        return self.predictor.start(self.source, self.z)

    def step(self, tokens: Tensor) -> Tensor:
        return self.output_layer.log_probs(self.cursor.step(tokens) / self.temperature)

    def select(self, sentences: Tensor | None, beams: Tensor) -> None:
        self.cursor.select(sentences, beams)

    def score(self, target: Tensor) -> Tensor:
        states = self.predictor(decoder_input(target), self.source, self.z)
        return self.output_layer.log_probs_of(target, states / self.temperature)


class _Combination(Scorer):
    def __init__(self, parts: Sequence[Scorer]) -> None:
        self.parts = parts

    @abstractmethod
    def combine(self, scores: list[Tensor]) -> Tensor: ...

    def step(self, tokens: Tensor) -> Tensor:
        return self.combine([part.step(tokens) for part in self.parts])

    def select(self, sentences: Tensor | None, beams: Tensor) -> None:
        for part in self.parts:
            part.select(sentences, beams)

    def score(self, target: Tensor) -> Tensor:
        return self.combine([part.score(target) for part in self.parts])


class Fusion(_Combination):
    """Shallow fusion: the translator's score plus a weight times the language model's."""

    def __init__(self, translator: Scorer, language_model: Scorer, weight: float) -> None:
        super().__init__([translator, language_model])
        self.weight = weight

    def combine(self, scores: list[Tensor]) -> Tensor:
        return scores[0].add_(scores[1], alpha=self.weight)


class _MeanScore(_Combination):
    def combine(self, scores: list[Tensor]) -> Tensor:
        return torch.stack(scores).mean(0)


class _MeanProbability(_Combination):
    def combine(self, scores: list[Tensor]) -> Tensor:
        return torch.stack(scores).logsumexp(0) - math.log(len(scores))


def expectation(samples: Sequence[Scorer]) -> Scorer:
    """The mean score over samples of z (Zheng et al. 2020, Algorithm 2, line 5)."""
    return samples[0] if len(samples) == 1 else _MeanScore(samples)


def mean_probability(members: Sequence[Scorer]) -> Scorer:
    """The log of the members' mean probability, as in fairseq."""
    return members[0] if len(members) == 1 else _MeanProbability(members)


@dataclass(frozen=True)
class Constraints:
    """A batch's constraints. A hypothesis owes `reward` nats for each required token that it lacks.

    So those that have placed a token stay in the beam, and a finished one has its plain score.
    """

    required: Tensor  # [sentences, tokens], distinct in each row and padded
    penalties: Tensor  # [sentences, vocabulary], which spare the required tokens
    reward: float
    penalties_after: Tensor | None = None  # [vocabulary], directly after a required token

    def keep(self, sentences: Tensor | list[int]) -> "Constraints":
        return replace(self, required=self.required[sentences], penalties=self.penalties[sentences])


def constrained(scorer: Scorer, constraints: Constraints | None) -> Scorer:
    return scorer if constraints is None else _ConstrainedScorer(scorer, constraints)


class _ConstrainedScorer(Scorer):
    def __init__(self, scorer: Scorer, constraints: Constraints) -> None:
        # Few tokens have a penalty, so a step need not pass over the whole vocabulary.
        self.penalised = constraints.penalties.any(0).nonzero().squeeze(1)
        self.constraints = replace(constraints, penalties=constraints.penalties[:, self.penalised])
        self.scorer = scorer
        self.pending = constraints.required.ne(PAD).unsqueeze(1)  # [sentences, beams, tokens]
        self.started = False

    def step(self, tokens: Tensor) -> Tensor:
        scores, rules = self.scorer.step(tokens), self.constraints
        required = rules.required.unsqueeze(1).expand_as(self.pending)
        placed = required.eq(tokens.unsqueeze(2))
        self.pending = self.pending & ~placed
        rewarded = (scores.gather(2, required) + rules.reward).where(self.pending, -math.inf)
        penalised = self.penalised.expand(*tokens.shape, -1)
        scores.scatter_add_(2, penalised, -rules.penalties.unsqueeze(1).expand_as(penalised))
        if rules.penalties_after is not None:
            scores.addcmul_(placed.any(2, keepdim=True).float(), rules.penalties_after, value=-1)
        scores.scatter_(2, required, rewarded)
        scores[:, :, EOS] -= FORBIDDEN * self.pending.any(2)
        if not self.started:
            scores -= rules.reward * self.pending.sum(2, keepdim=True, dtype=torch.float32)
            self.started = True
        return scores

    def select(self, sentences: Tensor | None, beams: Tensor) -> None:
        self.scorer.select(sentences, beams)
        self.pending = follow_beams(self.pending, sentences, beams)
        if sentences is not None:
            self.constraints = self.constraints.keep(sentences)

    def score(self, target: Tensor) -> Tensor:
        return self.scorer.score(target)
