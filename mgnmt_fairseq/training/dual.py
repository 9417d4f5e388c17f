"""Dual learning (He et al. 2016): a round trip through the other language."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from mgnmt_fairseq.decoding.scorers import PredictorScorer
from mgnmt_fairseq.decoding.search import Search
from mgnmt_fairseq.networks.keyed import Direction
from mgnmt_fairseq.networks.mirror import MirrorNetwork, as_teacher
from mgnmt_fairseq.networks.predictor import Predictor
from mgnmt_fairseq.training.elbo import Elbo, Loss, Term


@dataclass(frozen=True)
class RoundTrips:
    """Sentences x, each with K candidate translations y from which to come back.

    reward(y) = alpha * log p_lm(y) + (1 - alpha) * log p(x | y)
    """

    direction: Direction
    source: Tensor
    candidates: Tensor  # [sentences * K, length]
    is_empty: Tensor  # [sentences, K]: the slots that the search could not fill
    fluency: Tensor  # log p_lm(y), [sentences * K]
    alpha: float

    @property
    def sentences(self) -> Mapping[str, Tensor]:
        return {self.direction.source: self.source}

    def loss(self, network: MirrorNetwork, elbo: Elbo) -> Loss:
        """The negative expected reward, under p(y | x) renormalised on the candidates.

        Its gradient is the policy gradient with the mean reward as baseline for the forward
        translator, and the weighted likelihood of x for the backward one. `elbo` supplies the word
        dropout and label smoothing of the way back.
        """
        x, y = self.source.repeat_interleave(self.is_empty.size(1), dim=0), self.candidates
        there = Term(self.direction.target, self.direction.source, 1.0)
        back = Term(self.direction.source, self.direction.target, 1.0)
        _, forward, _ = replace(elbo, word_dropout=0.0).likelihood(network, there, y, x)
        reconstruction, unsmoothed, _ = elbo.likelihood(network, back, x, y)

        forward = forward.view_as(self.is_empty).masked_fill(self.is_empty, -math.inf)
        policy = forward.softmax(1).flatten()
        reward = torch.lerp(reconstruction, self.fluency, self.alpha)
        return Loss(-(policy * reward).sum(), {back: -(policy * unsmoothed).detach().sum()})


@dataclass(frozen=True)
class DualLearning:
    language_models: Mapping[str, Predictor]  # frozen
    search: Search
    alpha: float  # the LM's share of the reward

    def set_out(self, network: MirrorNetwork, real: Mapping[str, Tensor]) -> RoundTrips:
        """Translate text of one language, and have the other's LM score the candidates."""
        ((language, source),) = real.items()
        (direction,) = (each for each in network.translators if each.source == language)
        with as_teacher(network):
            found = self.search(PredictorScorer(network.translator(direction), source), source)
            y = found.tokens.flatten(0, 1)
            fluency = PredictorScorer(self.language_models[direction.target]).score(y).sum(1)
        return RoundTrips(direction, source, y, found.scores.isinf(), fluency, self.alpha)
