"""EM decoding (Zheng et al. 2020, Algorithm 2), and the reranking in each of its rounds (Eq. 7)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import torch
from torch import Tensor

from mgnmt_fairseq.decoding.ensemble import Ensemble, Latents, latents_of
from mgnmt_fairseq.decoding.scorers import Constraints, constrained
from mgnmt_fairseq.decoding.search import Hypothesis, NBest, Search, per_token
from mgnmt_fairseq.networks.posterior import Gaussian
from mgnmt_fairseq.networks.predictor import keep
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
        """Compute the `TERMS` that the search has not. The others are 0."""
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


class Translation(NamedTuple):
    candidates: list[Hypothesis]  # of the last round, best first
    history: list[Hypothesis]  # the draft, then the winner of each round
    latents: Latents = ()  # of the last round, for this sentence alone
    terms: Tensor | None = None  # [candidates, TERMS] that reranking added, if it did


@dataclass(frozen=True)
class EmDecoder:
    """Drafts a translation, then infers z from it and translates again until it has converged.

    A sentence has converged when its output repeats, or moves its posterior by no more than
    `tolerance` nats. With no rounds this is one search at the prior. With no `latent_samples`,
    z is the mean of the prior or posterior.
    """

    ensemble: Ensemble
    search: Search = field(default_factory=Search)
    reranker: Reranker = field(default_factory=Reranker)
    rounds: int = 0
    draft_width: int = 1
    latent_samples: int = 0
    seed: int = 1
    tolerance: float = 0.0

    @torch.no_grad()
    def __call__(
        self, source: Tensor, prefix: Tensor | None = None, constraints: Constraints | None = None
    ) -> list[Translation]:
        """A batch that does not fit the GPU's memory is translated in halves."""
        try:
            return self._translate(source, prefix, constraints)
        except torch.OutOfMemoryError:
            if len(source) == 1:
                raise
        # Only out here are the failed attempt's tensors freed, which its traceback held.
        return [
            translation
            for rows in torch.arange(len(source), device=source.device).tensor_split(2)
            for translation in self(
                trim(source[rows]), keep(prefix, rows), constraints and constraints.keep(rows)
            )
        ]

    def _translate(
        self, source: Tensor, prefix: Tensor | None, constraints: Constraints | None
    ) -> list[Translation]:
        latents = self._from_priors(source)
        no_history: list[list[Hypothesis]] = [[] for _ in range(len(source))]
        if self.rounds == 0:
            found = self._search_and_rerank(source, latents, prefix, constraints)
            return _translations(found, latents, no_history)
        draft = replace(self.search, width=self.draft_width)
        scorer = constrained(self.ensemble.translator(source, latents), constraints)
        found = draft(scorer, source, prefix)
        results = _translations(found, latents, no_history)

        rows = list(range(len(source)))  # of the sentences still changing
        posteriors = self.ensemble.posteriors(source, found.best())
        for round_number in range(1, self.rounds + 1):
            latents = self._draw(posteriors, round_number)
            found = self._search_and_rerank(source, latents, prefix, constraints)
            latest = _translations(found, latents, [results[row].history for row in rows])
            for row, translation in zip(rows, latest, strict=True):
                results[row] = translation
            if round_number == self.rounds:
                break

            earlier, posteriors = posteriors, self.ensemble.posteriors(source, found.best())
            changing = self._not_converged(latest, earlier, posteriors)
            if not changing:
                break
            rows, source = [rows[place] for place in changing], trim(source[changing])
            posteriors = [None if q is None else q.keep(changing) for q in posteriors]
            prefix = None if prefix is None else prefix[changing]
            constraints = None if constraints is None else constraints.keep(changing)
        return results

    @torch.no_grad()
    def score(self, source: Tensor, target: Tensor) -> Tensor:
        """The decoding score of each token of `target`, at the z that a next round would use."""
        ensemble = self.ensemble
        if self.rounds:
            latents = self._draw(ensemble.posteriors(source, target), round_number=0)
        else:
            latents = self._from_priors(source)
        return ensemble.fused(source, latents).score(target)

    def _search_and_rerank(
        self,
        source: Tensor,
        latents: Latents,
        prefix: Tensor | None,
        constraints: Constraints | None,
    ) -> NBest:
        scorer = constrained(self.ensemble.fused(source, latents), constraints)
        found = self.search(scorer, source, prefix)
        return self.reranker(self.ensemble, source, found, latents, self.search.length_penalty)

    def _not_converged(
        self,
        translations: Sequence[Translation],
        before: Sequence[Gaussian | None],
        after: Sequence[Gaussian | None],
    ) -> list[int]:
        shifts = [new.kl_from(old) for old, new in zip(before, after, strict=True) if old and new]
        moved = torch.stack(shifts).amax(0).gt(self.tolerance).tolist()
        return [
            at for at, each in enumerate(translations) if moved[at] and not _repeats(each.history)
        ]

    def _from_priors(self, source: Tensor) -> Latents:
        if not self.latent_samples:
            return [None] * len(self.ensemble.networks)  # their mean, which costs nothing to add
        return self._draw(self.ensemble.priors(source), round_number=0)

    def _draw(self, gaussians: Sequence[Gaussian | None], round_number: int) -> Latents:
        if not self.latent_samples:
            return [None if q is None else q.mean.unsqueeze(0) for q in gaussians]
        generator = torch.Generator().manual_seed(hash((self.seed, round_number)))

        def sample(q: Gaussian) -> Tensor:
            # The same noise for every sentence, so that none depends on its place in a batch.
            noise = torch.randn(self.latent_samples, 1, q.mean.size(1), generator=generator)
            return q.at(noise.to(q.mean.device))

        return [None if q is None else sample(q) for q in gaussians]


def _translations(
    found: NBest, latents: Latents, histories: Sequence[list[Hypothesis]]
) -> list[Translation]:
    return [
        Translation(
            candidates,
            [*past, candidates[0]],
            latents_of(latents, slice(row, row + 1)),
            None if found.terms is None else found.terms[row, : len(candidates)],
        )
        for row, (candidates, past) in enumerate(zip(found.unbind(), histories, strict=True))
    ]


def _repeats(history: list[Hypothesis]) -> bool:
    """Whether the latest translation has been seen before: a fixed point, or a cycle."""
    return any(torch.equal(earlier.tokens, history[-1].tokens) for earlier in history[:-1])
