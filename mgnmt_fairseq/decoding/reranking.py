"""Choosing among finished candidates (Zheng et al. 2020, Eq. 7)."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from mgnmt_fairseq.decoding.ensemble import Ensemble, Latents, latents_of
from mgnmt_fairseq.decoding.search import NBest, per_token
from mgnmt_fairseq.networks.tokens import lengths, trim

TERMS = ("forward", "target_lm", "backward", "source_lm", "kl")

# Candidates that are scored together: on a CPU, few enough to keep its caches warm.
_CPU_GROUP_SIZE, _GPU_GROUP_SIZE = 120, 500


def shortlist_size(share: float, beam: int) -> int:
    return math.ceil(share * beam)


@dataclass(frozen=True)
class Reranker:
    """Weights of the terms of a candidate's score.

        (forward * decoding score + target_lm * log p(y|z)) / |y| ** length_penalty
        + (backward * log p(x|y,z) + source_lm * log p(x|z) - kl * KL) / |x| ** length_penalty

    `forward` = 0 is Algorithm 2, line 6. The last two terms tell candidates apart only if each
    has its own z, so with either of them every candidate is scored at its own posterior mean.
    With `shortlist`, only so many of the search's best are scored, and the others are dropped.
    """

    forward: float = 1.0
    backward: float = 0.0
    source_lm: float = 0.0
    kl: float = 0.0
    target_lm: float = 0.0
    shortlist: int | None = None

    @property
    def is_idle(self) -> bool:
        return self == Reranker()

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
    ) -> NBest:
        """Rank what the decoding score `found` at `latents`."""
        if self.is_idle:
            return found
        if self.shortlist is not None:
            found = found.first(self.shortlist)
        real = found.scores.isfinite()
        terms = found.scores.new_zeros(*real.shape, len(TERMS))
        group_size = _CPU_GROUP_SIZE if source.is_cpu else _GPU_GROUP_SIZE
        # Like lengths make for little padding, and a sentence's candidates stay together.
        order = lengths(found.tokens).amax(1).argsort(stable=True)
        for group in real[order].nonzero().split(group_size):
            rows, ranks = order[group[:, 0]], group[:, 1]
            x, y = trim(source[rows]), trim(found.tokens[rows, ranks])
            terms[rows, ranks] = self._score_terms(
                ensemble, x, y, latents_of(latents, rows), length_penalty
            )

        scores = terms.sum(2)
        if not self.uses_own_latents:
            scores += self.forward * found.scores
        return replace(found, terms=terms).ranked_by(scores.where(real, -math.inf))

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
