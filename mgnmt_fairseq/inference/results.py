"""What a translator returns: candidates, faults, origins, and how far to trust a translation.

The confidence estimates a translation's chrF, from 0 to 1, without a reference. It is a logistic
regression on a few features of each sentence, fitted on valid and stored with the model.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from operator import mul
from statistics import fmean
from typing import Literal, TypeAlias

import numpy as np

from mgnmt_fairseq.inference.memory import Memory
from mgnmt_fairseq.text.checks import Fault
from mgnmt_fairseq.text.messages import Message, merged, written
from mgnmt_fairseq.text.segments import rejoin, split_message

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


@dataclass(frozen=True)
class Candidate:
    """A translation. Its `score` is the sum of its `parts`: weighted log-probabilities."""

    text: str
    score: float
    parts: Mapping[str, float]


@dataclass(frozen=True)
class Result:
    """The translation of a message, with what had to be mended in it.

    `candidates` and `alternatives` are empty unless several translations were asked for. Then
    the first candidate is this translation, and the alternatives are the others as messages.

    `confidence` estimates the chrF of what the model translated, from 0 to 1, if it was asked for.
    It `is_calibrated` if it was fitted on this model's valid set, and it comes from `features`.
    """

    message: Message
    faults: tuple[Fault, ...] = ()
    candidates: tuple[Candidate, ...] = ()
    alternatives: tuple[Message, ...] = ()
    origin: Literal["memory", "model"] = "model"
    confidence: float | None = None
    is_calibrated: bool = False
    features: Mapping[str, float] = field(default_factory=dict, repr=False)

    @property
    def text(self) -> str:
        return written(self.message)

    @property
    def review(self) -> dict[str, object]:
        """What a reviewer is told, as the fields of `--json` and of the server's answers."""
        return {
            "origin": self.origin,
            "confidence": self.confidence and round(self.confidence, 3),
            "calibrated": self.is_calibrated,
            "faults": [fault.name.lower() for fault in self.faults],
            "warnings": [fault.value for fault in self.faults],
        }


def combined(message: Message, parts: Sequence[Result]) -> Result:
    """The result for a `message` that was put together from the translations in `parts`.

    It is from the memory only if they all are. A longer part counts for more in its confidence.
    """
    faults = tuple(dict.fromkeys(fault for part in parts for fault in part.faults))
    is_recalled = {part.origin for part in parts} == {"memory"}
    result = Result(message, faults, origin="memory" if is_recalled else "model")
    if not (scored := [part for part in parts if part.confidence is not None]):
        return result
    lengths = [len(part.text) + 1 for part in scored]

    def mean(values: Iterable[float]) -> float:
        return sum(map(mul, values, lengths)) / sum(lengths)

    features = {name: mean(part.features[name] for part in scored) for name in scored[0].features}
    confidence = mean(part.confidence or 0 for part in scored)
    return replace(
        result, confidence=confidence, is_calibrated=scored[0].is_calibrated, features=features
    )


def recalled(translation: str, n: int | None = None) -> Result:
    """A translation from the memory. It is its own only candidate, if any were asked for."""
    candidates = (Candidate(translation, 0, {}),) if n else ()
    return Result((translation,), candidates=candidates, origin="memory")


class SplitMessages:
    """Messages as the distinct `sentences` that the model has to translate.

    The memory is asked first, for each whole message and then for each of its sentences.
    """

    def __init__(
        self,
        messages: Iterable[Message],
        language: str,
        fits: Callable[[Message], bool],
        memory: Memory,
        n: int | None = None,
    ) -> None:
        """A sentence is cut until it `fits`. `n` is the number of candidates that is asked for."""
        self._memory, self._n = memory, n
        self._recalled: dict[Message, Result] = {}
        self._layouts: list[tuple[list[Message], bool]] = [
            ([(), message, ()], False)
            if self._recall(message)
            else split_message(message, language, lambda part: self._recall(part) or fits(part))
            for message in map(merged, messages)
        ]
        distinct = dict.fromkeys(each for layout, _ in self._layouts for each in layout[1::2])
        self.sentences = [each for each in distinct if each not in self._recalled]

    def results(self, translations: Sequence[Result]) -> list[Result]:
        """The result of each message, given that of each of `sentences`."""
        found = self._recalled | dict(zip(self.sentences, translations, strict=True))
        results = []
        for layout, is_cut in self._layouts:
            result = joined(layout, [found[each] for each in layout[1::2]], self._n)
            faults = dict.fromkeys([*[Fault.TOO_LONG] * is_cut, *result.faults])
            results.append(replace(result, faults=tuple(faults)) if is_cut else result)
        return results

    def _recall(self, message: Message) -> bool:
        """Whether the memory has the message. It holds plain text, so none with inline parts."""
        match message:
            case [str(text)] if self._memory and (translation := self._memory.find_line(text)):
                self._recalled[message] = recalled(translation, self._n)
                return True
        return False


def joined(layout: Sequence[Message], sentences: Sequence[Result], n: int | None = None) -> Result:
    """The result for a message, from its `split_message` layout and its sentences' results.

    `n` is the number of candidates that was asked for. The k-th candidate joins the k-th of each
    sentence, or its last, and has the mean of their scores. A message without words scores 0.
    """
    if not sentences:
        text = written(layout[0])
        return Result(layout[0], candidates=(Candidate(text, 0, {}),) if n and text.strip() else ())
    ranked = [(each.message, *each.alternatives) for each in sentences]
    messages, candidates = [], []
    for rank in range(max(map(len, ranked))):
        messages.append(rejoin(layout, [each[: rank + 1][-1] for each in ranked]))
        if row := [each.candidates[: rank + 1][-1] for each in sentences if each.candidates]:
            names = dict.fromkeys(name for each in row for name in each.parts)
            parts = {name: fmean(each.parts.get(name, 0) for each in row) for name in names}
            score = fmean(each.score for each in row)
            candidates.append(Candidate(written(messages[-1]), score, parts))
    whole = combined(messages[0], sentences)
    return replace(whole, candidates=tuple(candidates), alternatives=tuple(messages[1:]))
