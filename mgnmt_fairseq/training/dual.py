"""Dual learning (He et al. 2016): a round trip through the other language."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from mgnmt_fairseq.decoding.scorers import PredictorScorer
from mgnmt_fairseq.decoding.search import Search
from mgnmt_fairseq.networks.keyed import Direction
from mgnmt_fairseq.networks.mirror import MirrorNetwork, as_teacher
from mgnmt_fairseq.networks.predictor import Predictor
from mgnmt_fairseq.training.elbo import Elbo, Loss
from mgnmt_fairseq.training.terms import Term


@dataclass(frozen=True)
class RoundTrip:
    """The negative expected reward of translating x into y and back.

        reward(y) = alpha * log p_lm(y) + (1 - alpha) * log p(x | y)

    The expectation is over the K candidates of `search`, under p(y | x) renormalised on them. Its
    gradient is the policy gradient with the mean reward as baseline for the forward translator,
    and the weighted likelihood of x for the backward one.
    """

    search: Search
    alpha: float

    def __call__(
        self,
        network: MirrorNetwork,
        direction: Direction,
        source: Tensor,
        language_model: Predictor,
        noise: Elbo,
    ) -> Loss:
        """`noise` supplies the word dropout and label smoothing of the way back."""
        with as_teacher(network):
            found = self.search(PredictorScorer(network.translator(direction), source), source)
            y = found.tokens.flatten(0, 1)
            fluency = PredictorScorer(language_model).score(y).sum(1)
        x = source.repeat_interleave(found.tokens.size(1), dim=0)

        there = Term(direction.target, direction.source, 1.0)
        back = Term(direction.source, direction.target, 1.0)
        _, forward, _ = replace(noise, word_dropout=0.0).likelihood(network, there, y, x)
        reconstruction, unsmoothed, _ = noise.likelihood(network, back, x, y)

        empty = found.scores.isinf()
        policy = forward.view_as(empty).masked_fill(empty, -math.inf).softmax(1).flatten()
        reward = torch.lerp(reconstruction, fluency, self.alpha)
        return Loss(-(policy * reward).sum(), {back: -(policy * unsmoothed).detach().sum()})
