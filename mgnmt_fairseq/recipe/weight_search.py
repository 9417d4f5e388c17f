"""Choosing reranking weights by the score of the candidates that they would put first."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass
from itertools import product

import numpy as np

from mgnmt_fairseq.text.scoring import Metric

# Each begins with the value that leaves the ranking alone, which wins any tie.
GRIDS = {
    "lenpen": (1.0, 0.2, 0.4, 0.6, 0.8, 1.2, 1.4, 1.6, 1.8, 2.0, 2.3, 2.6),
    "rerank_backward_weight": (0.0, 0.15, 0.3, 0.5, 0.75, 1.0, 1.5, 2.0, 3.0),
    "rerank_lm_weight": (0.0, 0.1, 0.2, 0.3, 0.5, 0.75, 1.0, 1.5, 2.0),
}


@dataclass(frozen=True)
class CandidateTable:
    """Arrays [sentences, candidates] of log-probabilities. An empty slot has `search` -inf."""

    search: np.ndarray
    language_model: np.ndarray
    backward: np.ndarray
    lengths: np.ndarray
    source_lengths: np.ndarray  # [sentences, 1]
    counts: np.ndarray  # [sentences, candidates, counts], by `Metric.counts`

    @classmethod
    def joined(cls, tables: Sequence["CandidateTable"]) -> "CandidateTable":
        return cls(*map(np.concatenate, zip(*map(astuple, tables), strict=True)))

    def __len__(self) -> int:
        return len(self.search)

    def score(self, weights: Mapping[str, float], metric: Metric) -> float:
        """The corpus score of the candidates that `Reranker` would put first."""
        penalty = weights.get("lenpen", 1.0)
        of_target = self.search + weights.get("rerank_lm_weight", 0) * self.language_model
        of_source = weights.get("rerank_backward_weight", 0) * self.backward
        scores = of_target / self.lengths**penalty + of_source / self.source_lengths**penalty
        winners = self.counts[np.arange(len(scores)), scores.argmax(1)]
        return metric.from_counts(winners.sum(0))


def best_weights(
    table: CandidateTable, names: Sequence[str], metric: Metric
) -> tuple[dict[str, float], float]:
    """The weights whose neighbourhood scores best, since a lone peak is mostly chance."""
    axes = [sorted(GRIDS[name]) for name in names]
    scores = np.array(
        [table.score(dict(zip(names, point, strict=True)), metric) for point in product(*axes)]
    )
    scores = scores.reshape([len(axis) for axis in axes])
    for axis in range(scores.ndim):
        places = np.arange(scores.shape[axis])
        before, after = (scores.take(places + step, axis, mode="clip") for step in (-1, 1))
        scores = (before + 2 * scores + after) / 4

    def score_at(point: Sequence[float]) -> float:
        return float(scores[tuple(axis.index(v) for axis, v in zip(axes, point, strict=True))])

    best = max(product(*(GRIDS[name] for name in names)), key=score_at)
    return dict(zip(names, best, strict=True)), score_at(best)
