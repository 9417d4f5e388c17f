"""What a search returns."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from mgnmt_fairseq.networks.tokens import PAD, lengths, trim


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

    def first(self, count: int) -> "NBest":
        """The best of a search, before reranking has added any terms."""
        return NBest(self.tokens[:, :count], self.token_scores[:, :count], self.scores[:, :count])

    def best(self) -> Tensor:
        """The first candidates, as a batch of sentences."""
        return trim(self.tokens[:, 0])

    def unbind(self) -> list[list[Hypothesis]]:
        """Each sentence's candidates, without padding or empty slots, on the CPU."""
        tokens, token_scores = self.tokens.cpu(), self.token_scores.cpu()
        is_real, sizes = tokens.ne(PAD), lengths(tokens).flatten().tolist()
        columns = tokens[is_real].split(sizes), token_scores[is_real].split(sizes)
        slots = [*map(Hypothesis, *columns, self.scores.flatten().tolist())]
        width = tokens.size(1)
        return [
            [each for each in slots[start : start + width] if each.score > -math.inf]
            for start in range(0, len(slots), width)
        ]


def per_token(total: Tensor, length: Tensor | int, length_penalty: float) -> Tensor:
    """A sentence's score under fairseq's length penalty; 0 leaves it as it is."""
    return total / length**length_penalty
