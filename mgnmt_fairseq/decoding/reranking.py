"""Choosing among finished candidates (Zheng et al. 2020, Eq. 7)."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from mgnmt_fairseq.decoding.committee import Committee, Latents, latents_of
from mgnmt_fairseq.decoding.hypotheses import NBest, per_token
from mgnmt_fairseq.networks.tokens import PAD, lengths, trim

_CPU_GROUP_SIZE = 96  # candidates of like length scored together: little padding, warm caches


class Verdicts(NamedTuple):
    """What reranking added to each candidate's score, so that a later round need not ask again."""

    tokens: Tensor  # [sentences, candidates, length]
    values: Tensor  # [sentences, candidates]

    def keep(self, sentences: list[int]) -> "Verdicts":
        return Verdicts(self.tokens[sentences], self.values[sentences])

    def on(self, tokens: Tensor) -> Tensor:
        """The values of other candidates for the same sentences; NaN for those that are new."""
        known = F.pad(self.tokens, (0, tokens.size(2) - self.tokens.size(2)), value=PAD)
        seen, place = tokens.unsqueeze(2).eq(known.unsqueeze(1)).all(3).max(2)
        return self.values.gather(1, place).where(seen, math.nan)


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

    @property
    def uses_own_latents(self) -> bool:
        return bool(self.source_lm or self.kl)

    def __call__(
        self,
        committee: Committee,
        source: Tensor,
        found: NBest,
        latents: Latents,
        length_penalty: float,
        earlier: Verdicts | None = None,
    ) -> tuple[NBest, Verdicts | None]:
        """Rank what the decoding score `found` at `latents`."""
        if self == Reranker():
            return found, None
        real = found.scores.isfinite()
        values = earlier.on(found.tokens) if earlier else torch.full_like(found.scores, math.nan)
        new = (values.isnan() & real).nonzero()
        new = new[lengths(found.tokens)[new[:, 0], new[:, 1]].argsort(stable=True)]
        group_size = _CPU_GROUP_SIZE if source.is_cpu else values.numel()
        for start in range(0, len(new), group_size):
            rows, ranks = new[start : start + group_size].unbind(1)
            x, y = trim(source[rows]), trim(found.tokens[rows, ranks])
            values[rows, ranks] = self._judge(
                committee, x, y, latents_of(latents, rows), length_penalty
            )

        scores = values if self.uses_own_latents else values + self.forward * found.scores
        return found.ranked_by(scores.where(real, -math.inf)), Verdicts(found.tokens, values)

    def _judge(
        self, committee: Committee, x: Tensor, y: Tensor, latents: Latents, length_penalty: float
    ) -> Tensor:
        """The terms that the search has not computed."""
        of_source, of_target = torch.zeros(2, len(x), device=x.device)
        if self.uses_own_latents:
            posteriors = committee.posteriors(x, y)
            latents = [None if q is None else q.mean.unsqueeze(0) for q in posteriors]
            of_target += self.forward * committee.fused(x, latents).score(y).sum(1)
            kl = torch.stack([q.kl_from_prior() for q in posteriors if q is not None]).mean(0)
            of_source -= self.kl * kl
        source, target = committee.direction
        if self.backward:
            of_source += self.backward * committee.backward(y, latents).score(x).sum(1)
        if self.source_lm:
            of_source += self.source_lm * committee.language_model(source, latents).score(x).sum(1)
        if self.target_lm:
            of_target += self.target_lm * committee.language_model(target, latents).score(y).sum(1)
        of_source = per_token(of_source, lengths(x), length_penalty)
        return of_source + per_token(of_target, lengths(y), length_penalty)
