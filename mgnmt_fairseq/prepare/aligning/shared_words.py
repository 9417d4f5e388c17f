"""What the words of sentences say about which of them correspond.

A sentence predicts words of its translation: its numbers, its marks and the words that begin as
its own do; the translations of its words, once a word table has been learnt; and the words of a
model's draft, if there is one. A word that the other side of a bead predicts speaks for the bead,
the more so the rarer it is. A word that is usually predicted, but not here, speaks against it.

If a true counterpart predicts a word with the reliability r, and chance does with the probability
q, the likelihood ratio is 1 + r(1 - q)/q for a hit and 1 - r for a miss.
"""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import pairwise

import numpy as np
import regex

from mgnmt_fairseq.prepare.aligning.evidence import Texts, running_total, span_sums
from mgnmt_fairseq.prepare.aligning.lattice import LONGEST, SHAPES, Bead, Places, Point, Scores
from mgnmt_fairseq.text.numerals import NUMBER, normal_form
from mgnmt_fairseq.text.scripts import SPACED_LETTER, UNSPACED
from mgnmt_fairseq.text.word_alignment import WordTable

_TOKEN = regex.compile(rf"{SPACED_LETTER}+|{NUMBER.pattern}|[{UNSPACED}]+|[^\s.]", regex.V1)
_UNSPACED = regex.compile(f"[{UNSPACED}]")
_HAN = regex.compile(r"\p{Han}")
_STEM = regex.compile(r"(?:\p{L}\p{M}*){1,5}")  # so that the forms of a word count together
_ACCENT = regex.compile("[\u0300-\u036f]")
_COGNATE_LETTERS = 4  # as in Simard, Foster and Isabelle 1992
# Marks have a form in each script, and their Unicode names tell which are alike.
_KIND_OF_MARK = regex.compile("COMMA|QUESTION|EXCLAMATION|SEMICOLON|COLON|QUOTATION|PARENTHESIS")
_PARAGRAPH_END = "¶"

_LEAST_LINKS, _LEAST_SHARE = 1.3, 0.2  # of two words' occurrences, to count as translations
_FIRST_RELIABILITY, _MOST_RELIABILITY = 0.55, 0.95
_TRUST_IN_GUESS = 3  # occurrences
_NEIGHBOURHOOD = 25  # sentences on either side: a name that is common there says little
_FEWEST_WORDS = 5  # added to a sentence's length, since even a short one has some chance of a match
# A number or a long word is rarer than a short text makes it look, so that text counts as longer.
_UNSEEN_WORDS = 500
_HINTING_OCCURRENCES = 3  # a word that is no more common than this on both sides shows the way


class SharedWords:
    """Each side's words are evidence, and the two directions are averaged."""

    def __init__(self, texts: Texts, drafts: Sequence[Sequence[str]] = ((), ())) -> None:
        """`drafts` may hold a model's translation of each sentence of each side."""
        self._stems = [
            [[*_stems(each.text), *_PARAGRAPH_END * each.ends_paragraph] for each in side]
            for side in texts
        ]
        self._sides = [_Side(stems) for stems in self._stems]
        self._drafted = [
            own.occurrences_in(map(_stems, drafted))
            for own, drafted in zip(self._sides, reversed(drafts), strict=True)
        ]
        alike = defaultdict(list)
        for stem in self._sides[1].numbers:
            alike[_spelling(stem)].append(stem)
        self._cognates = [(x, y) for x in self._sides[0].numbers for y in alike[_spelling(x)]]
        self._predict(self._cognates, [])

    def learn(self, beads: Sequence[Bead]) -> None:
        table = WordTable(
            [
                [
                    [stem for place in places for stem in stems[place]]
                    for places, stems in zip(bead.sides, self._stems, strict=True)
                ]
                for bead in beads
            ]
        )
        translations = [
            (x, y)
            for x, y, links in table.linked(_LEAST_LINKS)
            if links >= _LEAST_SHARE * max(table.counts[0][x], table.counts[1][y])
        ]
        self._predict([*self._cognates, *translations], beads)

    def scores(self, rows: Places, columns: Places) -> Scores:
        ours, theirs = self._sides[0].scores(rows, columns), self._sides[1].scores(columns, rows)
        return np.stack([ours(a, b) + theirs(b, a).T for a, b in SHAPES]) / 2

    def hints(self, sources: range, targets: range) -> list[Point]:
        """The points of one pair of documents at which a rare word meets its prediction."""
        side = self._sides[0]
        ours = side.present[:, _between(side.present, sources.start, sources.stop)]
        theirs = side.predicted[:, _between(side.predicted, targets.start, targets.stop)]
        counts = [np.bincount(words, minlength=len(side.numbers)) for _, words in (ours, theirs)]
        is_rare = (counts[0] == counts[1]) & (counts[0] <= _HINTING_OCCURRENCES)
        rare = [each[:, is_rare[each[1]]] for each in (ours, theirs)]
        rows, columns = (places[words.argsort(kind="stable")].tolist() for places, words in rare)
        return list(zip(rows, columns, strict=True))

    def _predict(self, related: Sequence[tuple[str, str]], beads: Sequence[Bead]) -> None:
        numbers = [[self._sides[n].numbers[pair[n]] for pair in related] for n in (0, 1)]
        links = np.array(numbers, dtype=np.int64)
        for own, other in ((0, 1), (1, 0)):
            predicted = _followed(self._sides[other].present, links[other], links[own])
            self._sides[own].expect(
                _distinct(np.hstack([predicted, self._drafted[own]])),
                self._sides[other].sizes,
                [(bead.sides[own], bead.sides[other]) for bead in beads],
            )


class _Side:
    """The words of one text, and the sentences of the other text that predict each.

    Occurrences are arrays [2, count] of places of sentences and numbers of words, in that order.
    """

    def __init__(self, sentences: Sequence[Sequence[str]]) -> None:
        stems = dict.fromkeys(stem for sentence in sentences for stem in sentence)
        self.numbers = {stem: number for number, stem in enumerate(stems)}
        self.present = self.occurrences_in(sentences)
        self.sizes = running_total([len(sentence) + _FEWEST_WORDS for sentence in sentences])
        self._is_number = np.array([stem[0].isdecimal() for stem in stems], dtype=bool)
        is_long = [len(stem) >= _COGNATE_LETTERS and stem.islower() for stem in stems]
        self._is_specific = self._is_number | np.array(is_long, dtype=bool)

        places, words = self.present
        keys = words * (len(sentences) + _NEIGHBOURHOOD) + places
        first, last = np.sort(keys).searchsorted([keys - _NEIGHBOURHOOD, keys + _NEIGHBOURHOOD + 1])
        around = span_sums(self.sizes, places - _NEIGHBOURHOOD, 2 * _NEIGHBOURHOOD + 1)
        self._counts = np.bincount(words, minlength=len(stems))
        # For each occurrence, how much more common than elsewhere the word is around it.
        self._bursts = ((last - first - 1) / around * self.sizes[-1] / self._counts[words]).clip(1)

    def occurrences_in(self, sentences: Iterable[Sequence[str]]) -> Places:
        found = [[self.numbers[s] for s in each if s in self.numbers] for each in sentences]
        places = np.repeat(np.arange(len(found)), [len(words) for words in found])
        words = np.array([word for words in found for word in words], dtype=np.int64)
        return _distinct(np.stack([places, words]))

    def expect(
        self, predicted: Places, other_sizes: Scores, beads: Sequence[tuple[range, range]]
    ) -> None:
        """Estimate how often a true counterpart predicts each word, and how often chance does."""
        self.predicted, self._other_sizes = predicted, other_sizes
        predictions = np.bincount(predicted[1], minlength=len(self.numbers))
        # The chance of a prediction, for each word of an unrelated sentence.
        rates = (predictions + 0.01) / (other_sizes[-1] + _UNSEEN_WORDS * self._is_specific)
        # A number speaks against a bead that lacks it, even if the other text has it nowhere.
        coverage = np.where(self._is_number, 1, (predictions / self._counts).clip(max=1))
        hits, trials = self._record_in(beads, rates)
        guess = _TRUST_IN_GUESS * _FIRST_RELIABILITY * coverage
        reliabilities = ((hits + guess) / (trials + _TRUST_IN_GUESS)).clip(0, _MOST_RELIABILITY)
        is_telling = reliabilities[self.present[1]] > 0
        self._telling = self.present[:, is_telling]
        self._reliabilities = reliabilities[self._telling[1]]
        self._rates = rates[self._telling[1]] * self._bursts[is_telling]

    def _record_in(self, beads: Sequence[tuple[range, range]], rates: Scores) -> list[Scores]:
        """How often `beads` predict each word, and how often they have it, both net of luck."""
        ours, theirs = np.full(len(self.sizes), -1), np.full(len(self._other_sizes), -1)
        sizes = np.zeros(len(beads))
        for number, (own, other) in enumerate(beads):
            ours[own.start : own.stop] = theirs[other.start : other.stop] = number
            sizes[number] = self._other_sizes[other.stop] - self._other_sizes[other.start]
        places, words = self.present[:, ours[self.present[0]] >= 0]
        predictions = theirs[self.predicted[0]] * len(rates) + self.predicted[1]
        is_hit = np.isin(ours[places] * len(rates) + words, predictions)
        luck = -np.expm1(-rates[words] * sizes[ours[places]])
        return [np.bincount(words, each - luck, len(rates)).astype(float) for each in (is_hit, 1)]

    def scores(self, own: Places, other: Places) -> Callable[[int, int], Scores]:
        """A function from a bead's sizes to this side's scores at each start, [own, other]."""
        height, width = len(own) + LONGEST, len(other)
        near = _between(self._telling, own[0], own[0] + height)
        places, words = self._telling[:, near]
        reliabilities, rates = self._reliabilities[near], self._rates[near]
        is_predicted = self._predictions_of(words, other[0], width + LONGEST)

        misses = np.log1p(-reliabilities)
        if_all_miss = np.bincount(places - own[0], misses, height)[:, None]
        totals = np.zeros((LONGEST, height + 1, width))
        is_hit = np.zeros((len(words), width), dtype=bool)
        for extra, sizes in enumerate(span_sums(self._other_sizes, other).clip(min=1)):
            is_hit |= is_predicted[:, extra : extra + width]
            hit, column = np.divmod(np.flatnonzero(is_hit), width)
            odds_of_chance = np.expm1(rates[hit] * sizes[column])
            gains = np.log1p(reliabilities[hit] / odds_of_chance) - misses[hit]
            cells = (places[hit] - own[0]) * width + column
            by_sentence = np.bincount(cells, gains, height * width)
            totals[extra, 1:] = (by_sentence.reshape(height, width) + if_all_miss).cumsum(0)
        return lambda a, b: totals[b - 1, a : a + len(own)] - totals[b - 1, : len(own)]

    def _predictions_of(self, words: Places, start: int, count: int) -> Places:
        """[words, count]: whether each of the other text's sentences from `start` predicts each."""
        distinct, rows = np.unique(words, return_inverse=True)
        places, predicted = self.predicted[:, _between(self.predicted, start, start + count)]
        is_wanted = np.isin(predicted, distinct)
        table = np.zeros((len(distinct), count), dtype=bool)
        table[distinct.searchsorted(predicted[is_wanted]), places[is_wanted] - start] = True
        return table[rows]


def _between(occurrences: Places, start: int, stop: int) -> slice:
    return slice(*occurrences[0].searchsorted([start, stop]))


def _distinct(occurrences: Places) -> Places:
    """The occurrences in their order, with each word at most once in a sentence."""
    base = occurrences[1].max(initial=0) + 1
    keys = np.sort(occurrences[0] * base + occurrences[1])  # np.unique is ten times as slow
    return np.stack(np.divmod(keys[np.diff(keys, prepend=-1) > 0], base))


def _followed(occurrences: Places, origins: Places, ends: Places) -> Places:
    """The occurrences, with each word replaced by all that it is linked to."""
    order = origins.argsort()
    first, last = origins[order].searchsorted([occurrences[1], occurrences[1] + 1])
    counts = last - first
    links = np.arange(counts.sum()) + np.repeat(last - counts.cumsum(), counts)
    return np.stack([np.repeat(occurrences[0], counts), ends[order][links]])


def _stems(text: str) -> list[str]:
    return [stem for token in _TOKEN.findall(text) for stem in _stems_of_token(token)]


@lru_cache(maxsize=100_000)
def _stems_of_token(token: str) -> list[str]:
    if token[0].isdecimal():
        return [normal_form(token)]
    if _UNSPACED.match(token):  # a Han character means something alone, and others do in twos
        letters = pairwise([*regex.findall(r"\X", token), ""])
        return [x if _HAN.match(x) else x + y for x, y in letters if y or _HAN.match(x)]
    if stem := _STEM.match(unicodedata.normalize("NFKD", token.casefold())):
        return [stem[0]]
    kind = _KIND_OF_MARK.search(unicodedata.name(token[0], ""))
    return [kind[0] if kind else token]


def _spelling(stem: str) -> str:
    return _ACCENT.sub("", stem)[:_COGNATE_LETTERS] if stem[0].isalpha() else stem
