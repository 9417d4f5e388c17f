"""EM decoding (Zheng et al. 2020, Algorithm 2)."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import torch
from torch import Tensor

from mgnmt_fairseq.decoding.committee import Committee, Latents, latents_of
from mgnmt_fairseq.decoding.hypotheses import Hypothesis, NBest
from mgnmt_fairseq.decoding.reranking import Reranker, Verdicts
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
            first, _ = self._search_and_rerank(source, latents, prefix, None)
        else:
            draft = replace(self.search, width=self.draft_width)
            first = draft(self.committee.translator(source, latents), source, prefix)
        results = _translations(first, latents, [[]] * len(source))

        changing, verdicts = list(range(len(source))), None
        for round_number in range(1, self.rounds + 1):
            rows = torch.tensor(changing, device=source.device)
            histories = [results[row].history for row in changing]
            x, y = trim(source[rows]), stack([past[-1].tokens for past in histories])
            latents = self._draw(self.committee.posteriors(x, y.to(x.device)), round_number)
            refined, verdicts = self._search_and_rerank(x, latents, keep(prefix, rows), verdicts)
            for row, result in zip(
                changing, _translations(refined, latents, histories), strict=True
            ):
                results[row] = result

            places = [at for at, row in enumerate(changing) if not _repeats(results[row].history)]
            if not places:
                break
            changing = [changing[at] for at in places]
            verdicts = None if verdicts is None else verdicts.keep(places)
        return results

    @torch.no_grad()
    def score(self, source: Tensor, target: Tensor) -> Tensor:
        """The decoding score of each token of `target`, at the z that a next round would use."""
        committee = self.committee
        gaussians = (
            committee.posteriors(source, target) if self.rounds else committee.priors(source)
        )
        return committee.fused(source, self._draw(gaussians, round_number=0)).score(target)

    def _search_and_rerank(
        self, source: Tensor, latents: Latents, prefix: Tensor | None, earlier: Verdicts | None
    ) -> tuple[NBest, Verdicts | None]:
        found = self.search(self.committee.fused(source, latents), source, prefix)
        penalty = self.search.length_penalty
        return self.reranker(self.committee, source, found, latents, penalty, earlier)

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
        Translation(candidates, [*past, candidates[0]], latents_of(latents, slice(row, row + 1)))
        for row, (candidates, past) in enumerate(zip(found.unbind(), histories, strict=True))
    ]


def _repeats(history: list[Hypothesis]) -> bool:
    """Whether the latest translation has been seen before: a fixed point, or a cycle."""
    return any(torch.equal(earlier.tokens, history[-1].tokens) for earlier in history[:-1])
