"""Choosing reranking weights on stored candidates, and judging whether they are worth the time."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass
from functools import cache
from itertools import product

import numpy as np

from mgnmt_fairseq.decoding.config import DEFAULT_ROUNDS
from mgnmt_fairseq.decoding.em import TERMS, shortlist_size
from mgnmt_fairseq.flags import or_default
from mgnmt_fairseq.inference.sentence_translator import Attempt
from mgnmt_fairseq.inference.translator import Translator
from mgnmt_fairseq.store.model_folder import Settings
from mgnmt_fairseq.text.corpora import Pair
from mgnmt_fairseq.text.messages import Message, written
from mgnmt_fairseq.text.scoring import Metric, approximate_randomisation
from mgnmt_fairseq.text.segments import rejoin, split_message

Point = tuple[float, ...]  # a value on each axis of a grid

_BEAM = 5
_WEIGHTS = (0.0, 0.1, 0.2, 0.3, 0.5, 0.75, 1.0, 1.5, 2.0, 3.0)
# Each begins with the value that leaves the ranking alone, which wins any tie.
GRIDS = {
    "lenpen": (1.0, 0.8, 1.2, 0.6, 1.4, 0.4, 1.6, 0.2, 1.8, 0.0, 2.0),
    "rerank_backward_weight": _WEIGHTS,
    "rerank_lm_weight": _WEIGHTS,
}
_GROWTH = 1.3  # of an axis whose largest value is the best
_MOST_GROWTHS = 10  # by then, the search's own score has no say in the ranking

# What each setting adds to a search unless it is 0, in plain passes, at the recipe's sizes.
_FUSION = {"fusion_weight": 0.8, "lm_weight": 0.8}
_RERANKING = {"rerank_backward_weight": 0.9, "rerank_lm_weight": 0.5}  # of the whole beam
_DRAFT = 0.5
_PRICE = 0.2  # the BLEU or chrF that the time of one more plain pass must earn
_ONE_STANDARD_ERROR = 0.32  # as a two-sided p-value
_RANDOMISATION_TRIALS = 300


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

    def winners(self, weights: Mapping[str, float]) -> np.ndarray:
        """The counts [sentences, counts] of the candidates that `Reranker` would put first."""
        penalty = weights.get("lenpen", 1.0)
        of_target = self.search + weights.get("rerank_lm_weight", 0) * self.language_model
        of_source = weights.get("rerank_backward_weight", 0) * self.backward
        scores = of_target / self.lengths**penalty + of_source / self.source_lengths**penalty
        if share := weights.get("rerank_share"):
            order = np.argsort(-self.search / self.lengths**penalty, axis=1, kind="stable")
            dropped = order[:, shortlist_size(share, order.shape[1]) :]
            np.put_along_axis(scores, dropped, -np.inf, axis=1)
        return self.counts[np.arange(len(scores)), scores.argmax(1)]

    def score(self, weights: Mapping[str, float], metric: Metric) -> float:
        return metric.from_counts(self.winners(weights).sum(0))


class Tabulator:
    """Translates valid pairs under some settings, and stores the candidates in a table."""

    def __init__(self, translator: Translator, source: str, metric: Metric) -> None:
        self.translator, self.source = translator, source
        self._counts = cache(lambda output, reference: metric.counts([output], [reference])[0])

    def __call__(self, pairs: Sequence[Pair], settings: Settings) -> CandidateTable:
        """The sound candidates as users would get them, with scores before any length penalty."""
        tokens = self.translator.token_translator(self.source)
        sources, targets = (
            sum(side.size(line) + 1 for line in lines)
            for side, lines in zip(
                (tokens.source, tokens.target), zip(*pairs, strict=True), strict=True
            )
        )
        # A runaway candidate is as bad when it is cut short, and far cheaper.
        limit: Settings = {"max_len_a": 2 * targets / sources, "max_len_b": 10}
        search = {**settings, **limit, "lenpen": 0.0, "beam": _BEAM}
        worker = self.translator.sentence_translator(self.source, search)
        code = worker.masker.source.code
        layouts = [split_message([line], code, worker.fits)[0] for line, _ in pairs]
        sentences = [sentence for layout in layouts for sentence in layout[1::2]]
        found = worker.search(sentences, None)
        attempts, messages = iter(found), iter(worker.messages(found))
        rows: list[CandidateTable] = []
        for layout, (_, reference) in zip(layouts, pairs, strict=True):
            own = [next(attempts) for _ in layout[1::2]]
            counts = self._sentence_counts(layout, [next(messages) for _ in own], reference)
            rows += map(_row, own, counts) if own else [_row(None, *counts)]
        return CandidateTable.joined(rows)

    def _sentence_counts(
        self, layout: Sequence[Message], outputs: Sequence[Sequence[Message]], reference: str
    ) -> Iterator[list[np.ndarray]]:
        """The metric's counts for each candidate of each sentence, which add up over the line.

        The first sentence has the line's counts, and each later one what its choice changes.
        """

        def counts(choice: Sequence[Message]) -> np.ndarray:
            return self._counts(written(rejoin(layout, choice)), reference)

        firsts = [each[0] for each in outputs]
        if not outputs:
            yield [counts([])]
        for at, candidates in enumerate(outputs):
            lines = ([*firsts[:at], each, *firsts[at + 1 :]] for each in candidates)
            yield [counts(line) - (counts(firsts) if at else 0) for line in lines]


def _row(attempt: Attempt | None, counts: Sequence[np.ndarray]) -> CandidateTable:
    """A table of one sentence. A line without words has no attempt, and one candidate."""
    scores, sizes = np.full((1, _BEAM), -np.inf if attempt else 0.0), np.ones((1, _BEAM))
    terms = np.zeros((1, _BEAM, len(TERMS)))
    if attempt:
        for column, rank in enumerate(attempt.outputs):
            tokens, token_scores, _ = attempt.found.candidates[rank]
            scores[0, column], sizes[0, column] = token_scores.sum(), len(tokens)
            if attempt.found.terms is not None:
                terms[0, column] = attempt.found.terms[rank].cpu().numpy()
    lm, backward = (terms[:, :, TERMS.index(name)] for name in ("target_lm", "backward"))
    source_size = np.array([[len(attempt.job.source) if attempt else 1]])
    padded = np.array([[*counts, *[counts[0]] * (_BEAM - len(counts))]])
    return CandidateTable(scores, lm, backward, sizes, source_size, padded)


def best_weights(
    table: CandidateTable, names: Sequence[str], metric: Metric, **fixed: float
) -> tuple[dict[str, float], float]:
    """The best weights with their score. The grid grows until they lie inside it."""

    @cache
    def score(point: Point) -> float:
        return table.score(dict(zip(names, point, strict=True)) | fixed, metric)

    axes = [list(GRIDS[name]) for name in names]
    for _ in range(_MOST_GROWTHS):
        best, best_score = _best_neighbourhood(axes, score)
        at_edge = [axis for axis, value in zip(axes, best, strict=True) if value == max(axis)]
        if not at_edge:
            break
        for axis in at_edge:
            axis.append(round(_GROWTH * max(axis), 1))
    return dict(zip(names, best, strict=True)) | fixed, best_score


def _best_neighbourhood(
    axes: Sequence[Sequence[float]], score: Callable[[Point], float]
) -> tuple[Point, float]:
    """The point that scores best together with its neighbours: a lone peak is mostly chance."""
    points = list(product(*map(sorted, axes)))
    scores = np.array([*map(score, points)]).reshape([*map(len, axes)])
    for axis, size in enumerate(scores.shape):
        before, after = (scores.take(np.arange(size) + step, axis, mode="clip") for step in (-1, 1))
        scores = (before + 2 * scores + after) / 4
    smoothed = dict(zip(points, scores.ravel().tolist(), strict=True))
    best = max(product(*axes), key=smoothed.__getitem__)
    return best, smoothed[best]


def cost(settings: Settings) -> float:
    """Roughly the time that decoding takes, where one plain pass takes 1."""
    fusion, reranking = (
        sum(extra for name, extra in extras.items() if settings.get(name))
        for extras in (_FUSION, _RERANKING)
    )
    search = 1 + fusion + reranking * float(or_default(settings.get("rerank_share"), 1))
    rounds = int(or_default(settings.get("em_iterations"), DEFAULT_ROUNDS))
    # Each round leaves about half of its sentences to the next.
    return _DRAFT + search * (2 - 0.5 ** (rounds - 1)) if rounds else search


@dataclass(frozen=True)
class Trial:
    """Settings, and how they did on valid."""

    settings: Settings
    score: float
    counts: np.ndarray  # [sentences, counts], by `Metric.counts`


def cheapest_of_the_best(trials: Sequence[Trial], metric: Metric) -> Trial:
    """The cheapest trial within one standard error of the one that is best for its price."""
    best = max(trials, key=lambda trial: trial.score - _PRICE * cost(trial.settings))

    def is_as_good(trial: Trial) -> bool:
        if metric.from_counts(trial.counts.sum(0)) >= metric.from_counts(best.counts.sum(0)):
            return True
        chance = approximate_randomisation(metric, trial.counts, best.counts, _RANDOMISATION_TRIALS)
        return chance > _ONE_STANDARD_ERROR

    by_cost = sorted(trials, key=lambda trial: (cost(trial.settings), -trial.score))
    return next(filter(is_as_good, by_cost))
