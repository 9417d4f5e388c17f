"""EM decoding (Zheng et al. 2020, Algorithm 2)."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import torch
from torch import Tensor

from mgnmt_fairseq.decoding.ensemble import Ensemble, Latents, latents_of
from mgnmt_fairseq.decoding.reranking import Reranker
from mgnmt_fairseq.decoding.scorers import Constraints, constrained
from mgnmt_fairseq.decoding.search import Hypothesis, NBest, Search
from mgnmt_fairseq.networks.posterior import Gaussian
from mgnmt_fairseq.networks.predictor import keep
from mgnmt_fairseq.networks.tokens import trim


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
