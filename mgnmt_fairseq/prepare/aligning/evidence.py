"""What the lengths, the endings and the times of sentences say about which of them correspond.

Each kind of evidence scores a bead by a log-likelihood ratio: how much likelier the bead's
sentences are if they translate each other than if they are unrelated. Each starts from a guess
that suits any language, and learns better values from the sure beads of the previous pass.
"""

import math
import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import regex
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from mgnmt_fairseq.prepare.aligning.lattice import LONGEST, SHAPES, Bead, Places, Scores

_SOURCES, _TARGETS = (np.array(sizes) - 1 for sizes in zip(*SHAPES, strict=True))
_SIZES = np.arange(1, LONGEST + 1)[:, None]
_TRUST_IN_GUESS = 5  # a first guess counts as much as this many sentences

_SYLLABLE = regex.compile(r"[\p{Han}\p{Hangul}\p{Hiragana}\p{Katakana}\p{Ethiopic}\p{Yi}]")
_USUAL_LENGTH = 100  # lengths are scaled so that the mean sentence has this one
_FIRST_SPREAD = 0.9  # of the difference between the square roots of a bead's two lengths
_TAIL = 4  # degrees of freedom of Student's t distribution: translators add and omit freely
_RAREST_LENGTH = -6.0  # log-density

_FINAL_MARK = regex.compile(r"(?r)[^\w\s]?$")
_SMALL_START = regex.compile(r"\W*\p{Ll}")

_FIRST_TIME_SPREAD, _LEAST_TIME_SPREAD = 0.3, 0.1  # seconds
_WORST_TIMING = -2.0  # so that words can overrule times
_TIMED_NEIGHBOURS = 5  # beads on either side, which show how far two tracks are apart there


class Sentence(NamedTuple):
    text: str
    ends_paragraph: bool = False
    start: float = math.nan  # in seconds, for subtitles
    end: float = math.nan


Texts = tuple[Sequence[Sentence], Sequence[Sentence]]


class Evidence(Protocol):
    def learn(self, beads: Sequence[Bead]) -> None: ...

    def scores(self, rows: Places, columns: Places) -> Scores:
        """[shapes, rows, columns], for the beads that start there. Places may lie past the ends."""


def running_total(values: Sequence[float] | Scores) -> Scores:
    return np.concatenate([[0.0], np.cumsum(values)])


def span_sums(totals: Scores, starts: Places, sizes: Places | int = _SIZES) -> Scores:
    """[sizes, starts]: the sum over each span of sentences, given their `running_total`."""
    return totals.take(starts + sizes, mode="clip") - totals.take(starts, mode="clip")


def _by_shape(of_rows: NDArray[Any], of_columns: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Two arrays [sizes, starts] as ones that broadcast to [shapes, rows, columns]."""
    return of_rows[_SOURCES, :, None], of_columns[_TARGETS, None, :]


class Lengths:
    """A translation's length is about proportional to its source's (Gale and Church 1993)."""

    def __init__(self, texts: Texts) -> None:
        # A character that stands for a syllable counts as two letters.
        self._lengths = [
            np.array([len(each.text) + len(_SYLLABLE.findall(each.text)) + 1.0 for each in side])
            for side in texts
        ]
        # An omitted chapter spoils the ratio of the totals, and finer splitting that of the means.
        ours, theirs = self._lengths
        ratio = statistics.median([1, ours.sum() / theirs.sum(), ours.mean() / theirs.mean()])
        self._spread = _FIRST_SPREAD
        self._rescale(ratio)

    def learn(self, beads: Sequence[Bead]) -> None:
        ours, theirs = self._of_beads(beads).sum(1) + _TRUST_IN_GUESS * _USUAL_LENGTH
        self._rescale(ours / theirs)
        spread = np.median(np.abs(np.diff(np.sqrt(self._of_beads(beads)), axis=0))) / 0.74
        self._spread += (spread - self._spread) * len(beads) / (len(beads) + _TRUST_IN_GUESS)

    def scores(self, rows: Places, columns: Places) -> Scores:
        ours, theirs = (
            np.sqrt(span_sums(totals, starts).clip(min=1), dtype=np.float32)
            for totals, starts in zip(self._totals, (rows, columns), strict=True)
        )
        apart = np.subtract(*_by_shape(ours, theirs)) / np.float32(self._spread)
        peak = math.gamma((_TAIL + 1) / 2) / math.gamma(_TAIL / 2) / math.sqrt(_TAIL * math.pi)
        if_related = math.log(peak / self._spread) - (_TAIL + 1) / 2 * np.log1p(apart**2 / _TAIL)
        if_unrelated = np.add(*_by_shape(self._by_chance(0, ours), self._by_chance(1, theirs))) / 2
        scores: Scores = if_related - if_unrelated
        return scores

    def _rescale(self, ratio: float) -> None:
        """Stretch the target's lengths by `ratio`, and fit a gamma distribution to each side's."""
        ours, theirs = self._lengths[0], self._lengths[1] * ratio
        unit = math.sqrt(ours.mean() * theirs.mean()) / _USUAL_LENGTH
        self._lengths = [ours / unit, theirs / unit]
        self._totals = [running_total(lengths) for lengths in self._lengths]
        self._gammas = []
        for lengths in self._lengths:
            mean, trust = lengths.mean(), len(lengths) / (len(lengths) + _TRUST_IN_GUESS)
            variance = trust * lengths.var() + (1 - trust) * mean**2 / 3
            self._gammas.append((mean**2 / variance, variance / mean))

    def _of_beads(self, beads: Sequence[Bead]) -> Scores:
        return np.array(
            [
                [totals[bead.sides[side].stop] - totals[bead.sides[side].start] for bead in beads]
                for side, totals in enumerate(self._totals)
            ]
        )

    def _by_chance(self, side: int, roots: Scores) -> Scores:
        """The log-density of these square roots of lengths, in spans of unrelated sentences."""
        shapes, scale = self._gammas[side][0] * _SIZES, self._gammas[side][1]
        constants = np.vectorize(math.lgamma)(shapes) + shapes * math.log(scale) - math.log(2)
        density: Scores = (2 * shapes - 1) * np.log(roots) - roots**2 / scale - constants
        return density.clip(min=_RAREST_LENGTH).astype(np.float32)


class FinalMarks:
    """Some endings, such as a semicolon, tend to lie within a bead, and both sides end alike."""

    def __init__(self, texts: Texts) -> None:
        self._kinds = [_kinds_of_ending(side) for side in texts]
        self._within: list[Scores] = [np.zeros(len(side) + 1) for side in texts]  # running totals
        self._at_end: list[Scores] = [np.zeros(len(side)) for side in texts]
        self._together = np.zeros([kinds.max() + 1 for kinds in self._kinds])

    def learn(self, beads: Sequence[Bead]) -> None:
        last = []
        for side, kinds in enumerate(self._kinds):
            last.append(kinds[[bead.sides[side][-1] for bead in beads]])
            inner = kinds[[place for bead in beads for place in bead.sides[side][:-1]]]
            at_end, within = (np.bincount(k, minlength=kinds.max() + 1) for k in (last[-1], inner))
            usual = (len(inner) + 0.5) / (len(inner) + len(beads) + 1)
            share = (within + _TRUST_IN_GUESS * usual) / (within + at_end + _TRUST_IN_GUESS)
            self._within[side] = running_total(np.log(share / usual)[kinds])
            self._at_end[side] = np.log((1 - share) / (1 - usual))[kinds]
        seen = np.zeros_like(self._together)
        np.add.at(seen, (last[0], last[1]), 1)
        self._together = np.log((seen + 1) / (np.outer(seen.sum(1), seen.sum(0)) / len(beads) + 1))

    def scores(self, rows: Places, columns: Places) -> Scores:
        alone, last = [], []
        for side, starts in enumerate((rows, columns)):
            within = span_sums(self._within[side], starts, _SIZES - 1)
            alone.append(within + self._at_end[side].take(starts + _SIZES - 1, mode="clip"))
            last.append(self._kinds[side].take(starts + _SIZES - 1, mode="clip"))
        scores: Scores = np.add(*_by_shape(*alone)) + self._together[_by_shape(*last)]
        return scores


def _kinds_of_ending(sentences: Sequence[Sentence]) -> Places:
    """A number for each combination of a final mark, a paragraph's end and a small letter next."""
    following = [*(each.text for each in sentences[1:]), ""]
    endings = [
        (_FINAL_MARK.search(each.text)[0], each.ends_paragraph, bool(_SMALL_START.match(after)))
        for each, after in zip(sentences, following, strict=True)
    ]
    numbers = {ending: number for number, ending in enumerate(dict.fromkeys(endings))}
    return np.array([numbers[ending] for ending in endings])


class Times:
    """A subtitle is shown when its translation is, even if one track runs late or fast."""

    def __init__(self, texts: Texts, documents: Sequence[tuple[range, range]]) -> None:
        ours, self._theirs = (np.array([[s.start, s.end] for s in side]) for side in texts)
        self._ours, self._documents = ours, documents
        self._expected = np.full_like(ours, np.nan)  # the source's times on the target's clock
        self._spread = _FIRST_TIME_SPREAD
        # An unrelated sentence begins anywhere within about this time of where it is expected.
        self._interval = 2 * float(np.nanmedian(np.diff(self._theirs[:, 0], prepend=0).clip(1, 10)))
        for sources, targets in documents:
            self._expected[sources] = self._first_guess(ours[sources], self._theirs[targets])

    def _first_guess(self, ours: Scores, theirs: Scores) -> Scores:
        """Try the times as they are, shifted and stretched. If none fit, the words must lead."""
        shifted = ours + theirs[0, 0] - ours[0, 0]
        stretched = np.interp(ours, ours[[0, -1], [0, 1]], theirs[[0, -1], [0, 1]])
        for guess in (ours, shifted, stretched):
            after = theirs[:, 0].searchsorted(guess[:, 0])
            neighbours = theirs[:, 0].take([after - 1, after], mode="clip")
            nearest = np.abs(neighbours - guess[:, 0]).min(0)
            if np.median(nearest) < self._spread:
                return guess
        return np.full_like(ours, np.nan)

    def learn(self, beads: Sequence[Bead]) -> None:
        firsts = np.array([[bead.source.start, bead.target.start] for bead in beads])
        for sources, _ in self._documents:
            own = firsts[slice(*firsts[:, 0].searchsorted([sources.start, sources.stop]))]
            if len(own) > 2 * _TIMED_NEIGHBOURS:
                ours, theirs = self._ours[own[:, 0], 0], self._theirs[own[:, 1], 0]
                self._expected[sources] = _on_other_clock(self._ours[sources], ours, theirs)
        errors = np.abs(self._expected[firsts[:, 0], 0] - self._theirs[firsts[:, 1], 0])
        if np.isfinite(errors).sum() > _TRUST_IN_GUESS:
            self._spread = max(float(np.nanmedian(errors)), _LEAST_TIME_SPREAD)

    def scores(self, rows: Places, columns: Places) -> Scores:
        scores = np.zeros((len(SHAPES), len(rows), len(columns)))
        for edge, reach in enumerate((0 * _SIZES, _SIZES - 1)):  # a bead's start, and its end
            ours = self._expected[:, edge].take(rows + reach, mode="clip")
            theirs = self._theirs[:, edge].take(columns + reach, mode="clip")
            apart = np.subtract(*_by_shape(ours, theirs)) / self._spread
            cauchy = 1 / (math.pi * self._spread * (1 + apart**2))
            scores += np.nan_to_num(np.log(cauchy * self._interval).clip(min=_WORST_TIMING))
        return scores


def _on_other_clock(times: Scores, ours: Scores, theirs: Scores) -> Scores:
    """Convert `times`, given some moments on both clocks, of which a few may be wrong.

    The rate is that of the whole film. The lag may change, as it does at a break for advertising.
    """
    step = _TIMED_NEIGHBOURS
    rate = np.median((theirs[step:] - theirs[:-step]) / (ours[step:] - ours[:-step]).clip(min=0.1))
    lags = np.pad(theirs - rate * ours, step, mode="reflect")
    usual = np.median(sliding_window_view(lags, 2 * step + 1), axis=1)
    converted: Scores = rate * times + np.interp(times, ours, usual)
    return converted
