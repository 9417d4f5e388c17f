"""What a decoding costs, and whether valid shows that it is worth that."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mgnmt_fairseq.store.model_folder import Settings
from mgnmt_fairseq.text.scoring import Metric, approximate_randomisation

# What each setting adds to a search unless it is 0, in plain passes, at the recipe's sizes.
_SURCHARGES = {
    "fusion_weight": 0.8,
    "lm_weight": 0.8,
    "rerank_backward_weight": 0.9,
    "rerank_lm_weight": 0.5,
}
_DRAFT = 0.5
_NEGLIGIBLE = 0.1  # BLEU or chrF that is not worth paying for, however sure
_ONE_STANDARD_ERROR = 0.32  # as a two-sided p-value
_RANDOMISATION_TRIALS = 300


def cost(settings: Settings) -> float:
    """Roughly the time that decoding takes, where one plain pass takes 1."""
    search = 1 + sum(extra for name, extra in _SURCHARGES.items() if settings.get(name))
    rounds = settings.get("em_iterations", 1)
    # Each round leaves about half of its sentences to the next.
    return _DRAFT + search * (2 - 0.5 ** (int(rounds) - 1)) if rounds else search


@dataclass(frozen=True)
class Trial:
    """Settings, and how they did on valid."""

    settings: Settings
    score: float
    counts: np.ndarray  # [sentences, counts], by `Metric.counts`


def cheapest_of_the_best(trials: Sequence[Trial], metric: Metric) -> Trial:
    """The cheapest trial that is within one standard error of the best."""
    best = max(trials, key=lambda trial: trial.score)

    def is_as_good(trial: Trial) -> bool:
        theirs, ours = (metric.from_counts(each.counts.sum(0)) for each in (best, trial))
        if theirs - ours <= _NEGLIGIBLE:
            return True
        chance = approximate_randomisation(metric, trial.counts, best.counts, _RANDOMISATION_TRIALS)
        return chance > _ONE_STANDARD_ERROR

    by_cost = sorted(trials, key=lambda trial: (cost(trial.settings), -trial.score))
    return next(filter(is_as_good, by_cost))
