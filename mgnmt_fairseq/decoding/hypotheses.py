"""What a search returns."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from mgnmt_fairseq.networks.tokens import lengths, trim


class Hypothesis(NamedTuple):
    tokens: Tensor  # ends in EOS
    token_scores: Tensor
    score: float


@dataclass(frozen=True)
class NBest:
    """Candidates for a batch. A slot that the search could not fill has the score -inf."""

    tokens: Tensor  # [sentences, candidates, length]
    token_scores: Tensor  # the same shape, 0 at padding
    scores: Tensor  # [sentences, candidates]
    terms: Tensor | None = None  # [sentences, candidates, terms] that reranking added, if it did

    def ranked_by(self, scores: Tensor) -> "NBest":
        scores, order = scores.sort(dim=1, descending=True, stable=True)
        places = torch.arange(len(order), device=order.device).unsqueeze(1), order
        terms = None if self.terms is None else self.terms[places]
        return NBest(self.tokens[places], self.token_scores[places], scores, terms)

    def best(self) -> Tensor:
        """The first candidates, as a batch of sentences."""
        return trim(self.tokens[:, 0])

    def unbind(self) -> list[list[Hypothesis]]:
        """Each sentence's candidates, without padding or empty slots, on the CPU."""
        tokens, token_scores = self.tokens.cpu(), self.token_scores.cpu()
        sizes = lengths(tokens).tolist()
        return [
            [
                Hypothesis(tokens[row, rank, :size], token_scores[row, rank, :size], score)
                for rank, (size, score) in enumerate(zip(sizes[row], scores, strict=True))
                if score > -float("inf")
            ]
            for row, scores in enumerate(self.scores.tolist())
        ]


def per_token(total: Tensor, length: Tensor | int, length_penalty: float) -> Tensor:
    """A sentence's score under fairseq's length penalty; 0 leaves it as it is."""
    return total / length**length_penalty
