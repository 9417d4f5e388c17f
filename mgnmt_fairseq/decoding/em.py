"""EM decoding (Zheng et al. 2020, Algorithm 2)."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import torch
from torch import Tensor

from mgnmt_fairseq.decoding.committee import Committee, Latents
from mgnmt_fairseq.decoding.hypotheses import Hypothesis, NBest
from mgnmt_fairseq.decoding.reranking import Reranker
from mgnmt_fairseq.decoding.search import Search
from mgnmt_fairseq.networks.posterior import Gaussian
from mgnmt_fairseq.networks.predictor import keep
from mgnmt_fairseq.networks.tokens import stack, trim


class Translation(NamedTuple):
    candidates: list[Hypothesis]  # of the last round, best first
    history: list[Hypothesis]  # the draft, then the winner of each round
    latents: Latents = ()  # of the last round, for this sentence alone


@dataclass(frozen=True)
class EmDecoder:
    """Drafts a translation, then infers z from it and translates again until it repeats.

    With no rounds this is one search at the prior. With no `latent_samples`, z is the mean of the
    prior or posterior.
    """

    committee: Committee
    search: Search = field(default_factory=Search)
    reranker: Reranker = field(default_factory=Reranker)
    rounds: int = 0
    draft_width: int = 1
    latent_samples: int = 0
    seed: int = 1

    @torch.no_grad()
    def __call__(self, source: Tensor, prefix: Tensor | None = None) -> list[Translation]:
        latents = self._draw(self.committee.priors(source), round_number=0)
        if self.rounds == 0:
            first = self._search_and_rerank(source, latents, prefix)
        else:
            draft = replace(self.search, width=self.draft_width)
            first = draft(self.committee.translator(source, latents), source, prefix)
        results = [
            Translation(candidates, candidates[:1], _of_sentence(latents, row))
            for row, candidates in enumerate(first.unbind())
        ]

        changing = list(range(len(source)))
        for round_number in range(1, self.rounds + 1):
            rows = torch.tensor(changing, device=source.device)
            x = trim(source[rows])
            y = stack([results[row].history[-1].tokens for row in changing]).to(source.device)
            latents = self._draw(self.committee.posteriors(x, y), round_number)
            refined = self._search_and_rerank(x, latents, keep(prefix, rows))
            for place, (row, candidates) in enumerate(zip(changing, refined.unbind(), strict=True)):
                history = [*results[row].history, candidates[0]]
                results[row] = Translation(candidates, history, _of_sentence(latents, place))
            changing = [row for row in changing if not _repeats(results[row].history)]
            if not changing:
                break
        return results

    @torch.no_grad()
    def score(self, source: Tensor, target: Tensor) -> Tensor:
        """The decoding score of each token of `target`, at the z that a next round would use."""
        committee = self.committee
        gaussians = (
            committee.posteriors(source, target) if self.rounds else committee.priors(source)
        )
        return committee.fused(source, self._draw(gaussians, round_number=0)).score(target)

    def _search_and_rerank(self, source: Tensor, latents: Latents, prefix: Tensor | None) -> NBest:
        found = self.search(self.committee.fused(source, latents), source, prefix)
        return self.reranker(self.committee, source, found, latents, self.search.length_penalty)

    def _draw(self, gaussians: Sequence[Gaussian | None], round_number: int) -> Latents:
        if not self.latent_samples:
            return [None if q is None else q.mean.unsqueeze(0) for q in gaussians]
        generator = torch.Generator().manual_seed(hash((self.seed, round_number)))

        def sample(q: Gaussian) -> Tensor:
            # The same noise for every sentence, so that none depends on its place in a batch.
            noise = torch.randn(self.latent_samples, 1, q.mean.size(1), generator=generator)
            return q.at(noise.to(q.mean.device))

        return [None if q is None else sample(q) for q in gaussians]


def _of_sentence(latents: Latents, row: int) -> Latents:
    return [None if z is None else z[:, row : row + 1] for z in latents]


def _repeats(history: list[Hypothesis]) -> bool:
    """Whether the latest translation has been seen before: a fixed point, or a cycle."""
    return any(torch.equal(earlier.tokens, history[-1].tokens) for earlier in history[:-1])
