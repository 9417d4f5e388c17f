"""Choosing among finished candidates (Zheng et al. 2020, Eq. 7)."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from mgnmt_fairseq.decoding.committee import Committee, Latents
from mgnmt_fairseq.decoding.hypotheses import NBest, per_token
from mgnmt_fairseq.networks.tokens import lengths


@dataclass(frozen=True)
class Reranker:
    """Weights of the terms of a candidate's score.

        (forward * decoding score + target_lm * log p(y|z)) / |y| ** length_penalty
        + (backward * log p(x|y,z) + source_lm * log p(x|z) - kl * KL) / |x| ** length_penalty

    `forward` = 0 is Algorithm 2, line 6. The last two terms tell candidates apart only if each
    has its own z, so with either of them every candidate is scored at its own posterior mean.
    """

    forward: float = 1.0
    backward: float = 0.0
    source_lm: float = 0.0
    kl: float = 0.0
    target_lm: float = 0.0

    def __call__(
        self,
        committee: Committee,
        source: Tensor,
        candidates: NBest,
        latents: Latents,
        length_penalty: float,
    ) -> NBest:
        """Rank `candidates`, which the decoding score found at `latents`."""
        if self == Reranker():
            return candidates
        count = candidates.tokens.size(1)
        x, y = source.repeat_interleave(count, dim=0), candidates.tokens.flatten(0, 1)
        of_target = candidates.token_scores.flatten(0, 1).sum(1)
        of_source = torch.zeros_like(of_target)

        if self.source_lm or self.kl:
            posteriors = committee.posteriors(x, y)
            latents = [None if q is None else q.mean.unsqueeze(0) for q in posteriors]
            of_target = committee.fused(x, latents).score(y).sum(1)
            kl = torch.stack([q.kl_from_prior() for q in posteriors if q is not None]).mean(0)
            of_source -= self.kl * kl
        else:
            latents = [None if z is None else z.repeat_interleave(count, dim=1) for z in latents]
        if self.backward:
            of_source += self.backward * committee.backward(y, latents).score(x).sum(1)
        if self.source_lm:
            language_model = committee.language_model(committee.direction.source, latents)
            of_source += self.source_lm * language_model.score(x).sum(1)
        of_target *= self.forward
        if self.target_lm:
            language_model = committee.language_model(committee.direction.target, latents)
            of_target += self.target_lm * language_model.score(y).sum(1)

        scores = per_token(of_target, lengths(y), length_penalty)
        scores += per_token(of_source, lengths(x), length_penalty)
        empty = candidates.scores.isinf()
        return candidates.ranked_by(scores.view_as(empty).masked_fill(empty, -math.inf))
