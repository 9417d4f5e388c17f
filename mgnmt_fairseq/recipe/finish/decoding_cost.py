"""What a decoding costs, and whether valid shows that it is worth that."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mgnmt_fairseq.decoding.config import DEFAULT_ROUNDS
from mgnmt_fairseq.flags import or_default
from mgnmt_fairseq.store.model_folder import Settings
from mgnmt_fairseq.text.scoring import Metric, approximate_randomisation

# What each setting adds to a search unless it is 0, in plain passes, at the recipe's sizes.
_FUSION = {"fusion_weight": 0.8, "lm_weight": 0.8}
_RERANKING = {"rerank_backward_weight": 0.9, "rerank_lm_weight": 0.5}  # of the whole beam
_DRAFT = 0.5
_PRICE = 0.2  # the BLEU or chrF that the time of one more plain pass must earn
_ONE_STANDARD_ERROR = 0.32  # as a two-sided p-value
_RANDOMISATION_TRIALS = 300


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
