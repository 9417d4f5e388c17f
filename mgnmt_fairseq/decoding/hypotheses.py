"""What a search returns."""

from dataclasses import dataclass
from typing import NamedTuple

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

    def ranked_by(self, scores: Tensor) -> "NBest":
        scores, order = scores.sort(dim=1, descending=True, stable=True)
        order = order.unsqueeze(2).expand_as(self.tokens)
        return NBest(self.tokens.gather(1, order), self.token_scores.gather(1, order), scores)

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
