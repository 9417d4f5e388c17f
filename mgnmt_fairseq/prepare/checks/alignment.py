"""Finding the stretches of a corpus whose sides do not correspond.

Each pair is compared with the one before it. In aligned text, the longer of two sentences has the
longer translation, and a sentence shares more numbers and names with its own translation than
with its neighbour's. In misaligned text both are a toss of a coin. Page's CUSUM test finds where
the second explanation is the better one.
"""

import math
from dataclasses import dataclass

from mgnmt_fairseq.prepare.checks.language import Words
from mgnmt_fairseq.text.corpora import Pair, Place
from mgnmt_fairseq.text.numerals import normal_form

_LENGTH_SLACK = 10  # characters added to each length, since that of one word says little
_CLEAR_DIFFERENCE = 0.2  # between the logarithms of two lengths
# How often each comparison agrees in aligned text, at the least. Lists of terms come close.
_LENGTHS_AGREE, _ANCHORS_AGREE = 0.85, 0.9
_THRESHOLD = 14.0  # log-likelihood ratio, in nats
_STEM = 4  # letters: so much of a name or a loanword survives translation


@dataclass(frozen=True)
class Stretch:
    pairs: range  # counted from 0
    start: Place
    end: Place


@dataclass(frozen=True)
class _Features:
    log_lengths: tuple[float, float]
    anchors: tuple[Words, Words]


class AlignmentMonitor:
    """Is shown the pairs of a corpus in order, each with its number and its place."""

    def __init__(self) -> None:
        self._found: list[Stretch] = []
        self._previous: _Features | None = None
        self._evidence = self._peak = 0.0
        self._start = self._end = (0, Place(0))  # of the current stretch

    def add(self, number: int, place: Place, pair: Pair, words: tuple[Words, Words]) -> None:
        lengths = math.log(len(pair[0]) + _LENGTH_SLACK), math.log(len(pair[1]) + _LENGTH_SLACK)
        features = _Features(lengths, (_anchors(words[0]), _anchors(words[1])))
        if not self._evidence:
            self._start = number, place
        if self._previous:
            self._evidence += _evidence_of_misalignment(self._previous, features)
        self._previous = features
        if self._evidence > self._peak:
            self._peak, self._end = self._evidence, (number + 1, place)
        elif self._evidence <= max(self._peak - _THRESHOLD, 0):
            self._close()

    def stretches(self) -> list[Stretch]:
        self._close()
        return self._found

    def _close(self) -> None:
        if self._peak > _THRESHOLD:
            pairs = range(self._start[0], self._end[0])
            self._found.append(Stretch(pairs, self._start[1], self._end[1]))
        self._evidence = self._peak = 0.0


def _anchors(words: Words) -> Words:
    stems = {word[:_STEM] for word in words if len(word) >= _STEM and not word[0].isdigit()}
    return stems | {normal_form(word) for word in words if word[0].isdigit()}


def _evidence_of_misalignment(one: _Features, other: _Features) -> float:
    growth = [a - b for a, b in zip(one.log_lengths, other.log_lengths, strict=True)]
    smaller, larger = sorted(map(abs, growth))
    is_clear = smaller > _CLEAR_DIFFERENCE / 2 and larger > _CLEAR_DIFFERENCE
    by_length = _log_ratio(growth[0] * growth[1], _LENGTHS_AGREE) if is_clear else 0
    (x1, y1), (x2, y2) = one.anchors, other.anchors
    surplus = len(x1 & y1) + len(x2 & y2) - len(x1 & y2) - len(x2 & y1)
    return by_length + _log_ratio(surplus, _ANCHORS_AGREE)


def _log_ratio(agreement: float, chance_if_aligned: float) -> float:
    if not agreement:
        return 0.0
    return math.log(0.5 / (chance_if_aligned if agreement > 0 else 1 - chance_if_aligned))
