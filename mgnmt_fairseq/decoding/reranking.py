"""Choosing among finished candidates (Zheng et al. 2020, Eq. 7)."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from mgnmt_fairseq.decoding.ensemble import Ensemble, Latents, latents_of
from mgnmt_fairseq.decoding.hypotheses import NBest, per_token
from mgnmt_fairseq.networks.tokens import PAD, lengths, trim

TERMS = ("forward", "target_lm", "backward", "source_lm", "kl")

_CPU_GROUP_SIZE = 96  # candidates of like length scored together: little padding, warm caches


class RerankingScores(NamedTuple):
    """What reranking added to each candidate's score, so that a later round need not ask again."""

    tokens: Tensor  # [sentences, candidates, length]
    values: Tensor  # [sentences, candidates, TERMS], weighted and normalised

    def keep(self, sentences: list[int]) -> "RerankingScores":
        return RerankingScores(self.tokens[sentences], self.values[sentences])

    def on(self, tokens: Tensor) -> Tensor:
        """The values of other candidates for the same sentences; NaN for those that are new."""
        known = F.pad(self.tokens, (0, tokens.size(2) - self.tokens.size(2)), value=PAD)
        seen, place = tokens.unsqueeze(2).eq(known.unsqueeze(1)).all(3).max(2)
        return self.values.take_along_dim(place.unsqueeze(2), 1).where(seen.unsqueeze(2), math.nan)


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
        ensemble: Ensemble,
        source: Tensor,
        found: NBest,
        latents: Latents,
        length_penalty: float,
        earlier: RerankingScores | None = None,
    ) -> tuple[NBest, RerankingScores | None]:
        """Rank what the decoding score `found` at `latents`."""
        if self == Reranker():
            return found, None
        real = found.scores.isfinite()
        unknown = found.scores.new_full((*real.shape, len(TERMS)), math.nan)
        values = earlier.on(found.tokens) if earlier else unknown
        new = (values[:, :, 0].isnan() & real).nonzero()
        new = new[lengths(found.tokens)[new[:, 0], new[:, 1]].argsort(stable=True)]
        group_size = _CPU_GROUP_SIZE if source.is_cpu else real.numel()
        for start in range(0, len(new), group_size):
            rows, ranks = new[start : start + group_size].unbind(1)
            x, y = trim(source[rows]), trim(found.tokens[rows, ranks])
            values[rows, ranks] = self._score_terms(
                ensemble, x, y, latents_of(latents, rows), length_penalty
            )

        scores = values.sum(2)
        if not self.uses_own_latents:
            scores += self.forward * found.scores
        return found.ranked_by(scores.where(real, -math.inf)), RerankingScores(found.tokens, values)

    def _score_terms(
        self, ensemble: Ensemble, x: Tensor, y: Tensor, latents: Latents, length_penalty: float
    ) -> Tensor:
        """Those of the `TERMS` that the search has not computed; the others are 0."""
        terms = torch.zeros(len(TERMS), len(x), device=x.device)
        forward, target_lm, backward, source_lm, kl = terms
        if self.uses_own_latents:
            posteriors = ensemble.posteriors(x, y)
            latents = [None if q is None else q.mean.unsqueeze(0) for q in posteriors]
            forward += self.forward * ensemble.fused(x, latents).score(y).sum(1)
            kls = [q.kl_from_prior() for q in posteriors if q is not None]
            kl -= self.kl * torch.stack(kls).mean(0)
        source, target = ensemble.direction
        if self.backward:
            backward += self.backward * ensemble.backward(y, latents).score(x).sum(1)
        if self.source_lm:
            source_lm += self.source_lm * ensemble.language_model(source, latents).score(x).sum(1)
        if self.target_lm:
            target_lm += self.target_lm * ensemble.language_model(target, latents).score(y).sum(1)
        of_target, of_source = terms[:2], terms[2:]
        return torch.cat(
            [
                per_token(of_target, lengths(y), length_penalty),
                per_token(of_source, lengths(x), length_penalty),
            ]
        ).t()
