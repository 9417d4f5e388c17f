"""How far a translation can be trusted: an estimate of its chrF, from 0 to 1, without a reference.

The estimate is a logistic regression on a few features of each sentence. Its weights are fitted
on a model's valid set and stored with the model.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import TypeAlias

import numpy as np

Features: TypeAlias = Mapping[str, float]
Weights: TypeAlias = dict[str, float]  # keyed by the features' names

# The weights of a model that has none of its own, with and without a backward translator. They
# were fitted on the valid sets of four small models together; see docs/reviewing.md.
DEFAULT_WEIGHTS: Sequence[Weights] = (
    {
        "constant": -2.25,
        "forward_probability": 2.81,
        "backward": 0.21,
        "subword_length": 0.32,
        "copied_share": 1.7,
        "is_unchanged": -0.51,
        "log_length": -0.01,
        "log_length_ratio": 0.16,
    },
    {
        "constant": -3.08,
        "forward_probability": 3.86,
        "subword_length": 0.33,
        "copied_share": 1.75,
        "is_unchanged": -0.46,
        "log_length": -0.06,
        "log_length_ratio": 0.31,
    },
)
_DEFAULTS_WORTH = 30  # sentences; a valid set much smaller than this hardly moves the weights
_LEAST_VARIANCE = 0.1  # or one sentence alone would set the weight of a feature that is rare
_STEPS = 25


@dataclass(frozen=True)
class ScoredSentence:
    """A sentence and its translation, as the user has them and as the model saw them."""

    source: str
    translation: str
    source_read: str  # without the parts that were copied around the model
    translation_written: str  # likewise
    forward: Sequence[float]  # the log-probability of each token of the translation
    backward: Sequence[float] | None  # of each token of the source, given the translation

    @property
    def features(self) -> Features:
        source_length, length = max(len(self.source), 1), max(len(self.translation), 1)
        features = {
            "constant": 1.0,
            "forward": fmean(self.forward),  # the usual score, kept only to compare with
            # Unlike the mean logarithm, this is not ruled by one very unlikely token.
            "forward_probability": fmean(map(math.exp, self.forward)),
            # Long subwords are frequent words, which the model has had the chance to learn.
            "subword_length": len(self.translation_written) / len(self.forward),
            "copied_share": max(1 - len(self.source_read) / source_length, 0),
            "is_unchanged": float(self.translation == self.source),
            "log_length": math.log(source_length),
            "log_length_ratio": math.log(length / source_length),
        }
        return features if self.backward is None else {**features, "backward": fmean(self.backward)}


def estimate(features: Features, fitted: Sequence[Weights]) -> tuple[float, bool]:
    """The confidence, and whether it comes from a model's `fitted` weights or from the defaults.

    It takes the first weights for which all the features are at hand.
    """
    weights = next(each for each in (*fitted, *DEFAULT_WEIGHTS) if each.keys() <= features.keys())
    total = sum(weight * features[name] for name, weight in weights.items())
    return float(_logistic(np.array(total))), weights in fitted


def fit(features: Sequence[Features], qualities: Sequence[float]) -> list[Weights]:
    """The weights that predict `qualities`, which are from 0 to 1, for use in `estimate`.

    Weights without the backward score are among them, since an exported model has one direction.
    """
    possible = (each for each in DEFAULT_WEIGHTS if features and each.keys() <= features[0].keys())
    return [_regression(features, np.array(qualities), default) for default in possible]


def _regression(features: Sequence[Features], qualities: np.ndarray, prior: Weights) -> Weights:
    """Minimises the cross-entropy, with a ridge penalty that pulls the weights towards `prior`."""
    x = np.array([[each[name] for name in prior] for each in features])
    start = weights = np.array(list(prior.values()))
    curvature = 0.25 * x.T @ x  # an upper bound, with which no step can overshoot
    variances = np.maximum(x.var(axis=0), _LEAST_VARIANCE)
    is_free = [name == "constant" for name in prior]  # the level is the model's own
    penalty = np.diag(np.where(is_free, 1e-3, 0.25 * _DEFAULTS_WORTH * variances))
    for _ in range(_STEPS):
        gradient = x.T @ (_logistic(x @ weights) - qualities) + penalty @ (weights - start)
        weights = weights - np.linalg.solve(curvature + penalty, gradient)
    return dict(zip(prior, weights.round(4).tolist(), strict=True))


def _logistic(x: np.ndarray) -> np.ndarray:
    return (1 + np.tanh(x / 2)) / 2  # this form cannot overflow
