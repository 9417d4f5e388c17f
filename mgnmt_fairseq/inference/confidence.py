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
        "constant": -1.77,
        "forward": 0.35,
        "forward_probability": 2.26,
        "subword_length": 0.25,
        "copied_share": 1.5,
        "log_length": 0.07,
        "log_length_ratio": 0.31,
        "backward": 0.19,
    },
    {
        "constant": -1.72,
        "forward": 0.74,
        "forward_probability": 2.36,
        "subword_length": 0.25,
        "copied_share": 1.56,
        "log_length": 0.02,
        "log_length_ratio": 0.43,
    },
)
_DEFAULTS_WORTH = 30  # sentences; a valid set much smaller than this hardly moves the weights
_NEWTON_STEPS = 25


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
            "forward": fmean(self.forward),
            # Unlike the mean logarithm, this is not ruled by one very unlikely token.
            "forward_probability": fmean(map(math.exp, self.forward)),
            # Long subwords are frequent words, which the model has had the chance to learn.
            "subword_length": len(self.translation_written) / len(self.forward),
            "copied_share": max(1 - len(self.source_read) / source_length, 0),
            "log_length": math.log(source_length),
            "log_length_ratio": math.log(length / source_length),
        }
        return features if self.backward is None else {**features, "backward": fmean(self.backward)}


def estimate(features: Features, fitted: Sequence[Weights]) -> float:
    """Uses the first of a model's `fitted` weights, or of the defaults, that has its features."""
    weights = next(each for each in (*fitted, *DEFAULT_WEIGHTS) if each.keys() <= features.keys())
    return float(_logistic(np.array(sum(weights[name] * features[name] for name in weights))))


def fit(features: Sequence[Features], qualities: Sequence[float]) -> list[Weights]:
    """The weights that predict `qualities`, which are from 0 to 1, for use in `estimate`.

    Weights without the backward score are among them, since an exported model has one direction.
    """
    possible = (each for each in DEFAULT_WEIGHTS if each.keys() <= features[0].keys())
    return [_regression(features, np.array(qualities), default) for default in possible]


def _regression(features: Sequence[Features], qualities: np.ndarray, prior: Weights) -> Weights:
    """Minimises the cross-entropy, with a ridge penalty that pulls the weights towards `prior`."""
    x = np.array([[each[name] for name in prior] for each in features])
    start = weights = np.array(list(prior.values()))
    curvature = 0.25 * x.T @ x  # an upper bound, with which no step can overshoot
    penalty = np.diag(0.25 * _DEFAULTS_WORTH * x.var(axis=0) + 1e-3)
    for _ in range(_NEWTON_STEPS):
        gradient = x.T @ (_logistic(x @ weights) - qualities) + penalty @ (weights - start)
        weights = weights - np.linalg.solve(curvature + penalty, gradient)
    return dict(zip(prior, weights.round(4).tolist(), strict=True))


def _logistic(x: np.ndarray) -> np.ndarray:
    return (1 + np.tanh(x / 2)) / 2  # this form cannot overflow
