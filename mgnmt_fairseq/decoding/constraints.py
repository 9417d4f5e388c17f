"""Making a search put given tokens in its output, each exactly once."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from mgnmt_fairseq.decoding.scorers import Scorer
from mgnmt_fairseq.networks.predictor import follow_beams
from mgnmt_fairseq.networks.tokens import EOS, PAD

# The cost in nats of a banned token. Finite, so that a search at its length limit can still end.
FORBIDDEN = 1000.0


@dataclass(frozen=True)
class Constraints:
    """A batch's constraints. A hypothesis owes `reward` nats for each required token that it lacks.

    So those that have placed a token stay in the beam, and a finished one has its plain score.
    """

    required: Tensor  # [sentences, tokens], distinct in each row and padded
    penalties: Tensor  # [sentences, vocabulary], which spare the required tokens
    reward: float
    penalties_after: Tensor | None = None  # [vocabulary], directly after a required token

    def keep(self, sentences: Tensor | list[int]) -> "Constraints":
        return replace(self, required=self.required[sentences], penalties=self.penalties[sentences])


def constrained(scorer: Scorer, constraints: Constraints | None) -> Scorer:
    return scorer if constraints is None else _ConstrainedScorer(scorer, constraints)


class _ConstrainedScorer(Scorer):
    def __init__(self, scorer: Scorer, constraints: Constraints) -> None:
        # Few tokens have a penalty, so a step need not pass over the whole vocabulary.
        self.penalised = constraints.penalties.any(0).nonzero().squeeze(1)
        self.constraints = replace(constraints, penalties=constraints.penalties[:, self.penalised])
        self.scorer = scorer
        self.pending = constraints.required.ne(PAD).unsqueeze(1)  # [sentences, beams, tokens]
        self.started = False

    def step(self, tokens: Tensor) -> Tensor:
        scores, rules = self.scorer.step(tokens), self.constraints
        required = rules.required.unsqueeze(1).expand_as(self.pending)
        placed = required.eq(tokens.unsqueeze(2))
        self.pending = self.pending & ~placed
        rewarded = (scores.gather(2, required) + rules.reward).where(self.pending, -math.inf)
        penalised = self.penalised.expand(*tokens.shape, -1)
        scores.scatter_add_(2, penalised, -rules.penalties.unsqueeze(1).expand_as(penalised))
        if rules.penalties_after is not None:
            scores.addcmul_(placed.any(2, keepdim=True).float(), rules.penalties_after, value=-1)
        scores.scatter_(2, required, rewarded)
        scores[:, :, EOS] -= FORBIDDEN * self.pending.any(2)
        if not self.started:
            scores -= rules.reward * self.pending.sum(2, keepdim=True, dtype=torch.float32)
            self.started = True
        return scores

    def select(self, sentences: Tensor | None, beams: Tensor) -> None:
        self.scorer.select(sentences, beams)
        self.pending = follow_beams(self.pending, sentences, beams)
        if sentences is not None:
            self.constraints = self.constraints.keep(sentences)

    def score(self, target: Tensor) -> Tensor:
        return self.scorer.score(target)
