"""Tags, emoji and the like, which a model never sees: they are put back by word alignment."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, takewhile

import numpy as np
import regex

from mgnmt_fairseq.text.numerals import NUMBER
from mgnmt_fairseq.text.spans import SPACED_LETTER

# No mark parts an apostrophe from its word, as in l'eau and man's.
WORD = regex.compile(
    rf"{NUMBER.pattern}|{SPACED_LETTER}+(?:['\u2019](?:\p{{L}}{{1,2}}\b|(?=\S)))?|\.+|\S\p{{M}}*",
    regex.V1,
)

_TAG_NAME = regex.compile(r"<(/?)([\w:.-]+)(?:[^>]*[^/])?>")
_PUNCTUATION = regex.compile(r"\p{P}")
_DEEPEST = 50  # pairs within pairs that are placed one by one
_OWN_SHARE = 0.4  # of what a target word owes to the source, from which it is within a pair


@dataclass(frozen=True)
class Mark:
    """Text that stood at `offset` of a sentence, and whether there was a space on either side."""

    text: str
    offset: int
    space_before: bool = False
    space_after: bool = False
    pair: str | None = None  # the name that an opening and a closing mark share
    closes: bool = False
    parts_words: bool = False  # as a line break or a dash does, in the place of a space


@dataclass
class _Element:
    """A pair of marks with what it holds, or else a mark alone."""

    opening: Mark
    closing: Mark | None = None
    inner: Sequence[Mark] = ()

    def marks(self) -> list[Mark]:
        return [self.opening, *self.inner, *filter(None, [self.closing])]


def pairing_of(text: str) -> tuple[str | None, bool]:
    """A mark's `pair` and `closes`, for tags and for Markdown's links."""
    if tag := _TAG_NAME.fullmatch(text):
        return tag[2].lower(), bool(tag[1])
    if text in ("[", "![") or text.startswith(("](", "][")):
        return "[", text.startswith("]")
    return None, False


def with_marks(
    source: str,
    output: str,
    marks: Sequence[Mark],
    align: Callable[[], np.ndarray],
    write: Callable[[Mark], str],
) -> str:
    """`output` with the `marks` of `source`, pairs still nested.

    `align` gives what each `WORD` of the output owes to each of the source, as [source, target].
    It is called only if some mark stands inside the sentence.
    """
    words = list(WORD.finditer(output))
    placer = _Placer(source, [word[0] for word in words], align)
    by_gap: list[list[Mark]] = [[] for _ in range(len(words) + 1)]
    for gap, mark in placer.place(_elements(marks), range(len(words))):
        by_gap[gap].append(mark)
    text, done = "", 0
    for word, here in zip([*words, None], by_gap, strict=True):
        start, end = word.span() if word else (len(output), len(output))
        if here:
            first, *spaces = _spaces(
                here, output[:done][-1:], output[done:start], output[start:][:1]
            )
            text += first + "".join(map(str.__add__, map(write, here), spaces))
        text, done = text + output[start if here else done : end], end
    return text.strip(" ")


def _spaces(marks: Sequence[Mark], left: str, space: str, right: str) -> list[str]:
    """Before, between and after the marks of a gap, which has `space` between two characters.

    Pairs hug their words, and other marks keep the spaces that they had.
    """
    wanted = [marks[0].space_before, *(mark.space_after for mark in marks)]
    if left and right:
        after_closing = next((at for at, mark in enumerate(marks) if not mark.closes), len(marks))
        if all(mark.pair for mark in marks) and not (wanted[0] and wanted[-1]):
            wanted = [bool(space) and at == after_closing for at in range(len(wanted))]
        elif not space and not (left + right).isalnum():
            wanted[-1] = False
        elif space and not any(wanted) and not any(mark.parts_words for mark in marks):
            wanted[after_closing] = True
    return [" " * each for each in wanted]


def _elements(marks: Iterable[Mark]) -> list[_Element]:
    elements: list[_Element] = []
    for mark in marks:
        waiting = [
            place
            for place, each in enumerate(elements)
            if mark.closes and each.opening.pair == mark.pair
            if not each.closing and not each.opening.closes
        ]
        if waiting:
            opened, *inner = elements[waiting[-1] :]
            elements[waiting[-1] :] = [
                _Element(opened.opening, mark, [m for e in inner for m in e.marks()])
            ]
        else:
            elements.append(_Element(mark))
    return elements


class _Placer:
    """Gives each mark a gap: the number of the output's words before it."""

    def __init__(self, source: str, words: Sequence[str], align: Callable[[], np.ndarray]) -> None:
        self.text, self.source = source, [word.span() for word in WORD.finditer(source)]
        self.words, self.length, self.align = words, len(words), align

    def place(
        self, elements: Sequence[_Element], within: range, depth: int = 0
    ) -> list[tuple[int, Mark]]:
        """In the order of the output. Pairs may change places, as their words do."""
        free = set(within)  # words that no pair of this level holds yet
        taken: dict[int, range] = {}
        for place, element in enumerate(elements):
            if depth < _DEEPEST and (words := self._words_within(element, free)):
                taken[place] = words
                free -= set(words)
        inner_gaps = {gap for words in taken.values() for gap in words[1:]}
        gaps = [gap for gap in range(within.start, within.stop + 1) if gap not in inner_gaps]
        placed = []
        for place, element in enumerate(elements):
            if place in taken and element.closing:
                words = taken[place]
                inner = self.place(_elements(element.inner), words, depth + 1)
                marks = [(words.start, element.opening), *inner, (words.stop, element.closing)]
                placed.append(((words.start, 1), marks))
            else:
                gap = self._best_gap(element.opening, gaps)
                gaps = gaps[gaps.index(gap) :]  # the halves of other sentences' pairs keep order
                placed.append(((gap, 0), [(gap, mark) for mark in element.marks()]))
        return [each for _, marks in sorted(placed, key=lambda each: each[0]) for each in marks]

    def _words_within(self, element: _Element, free: set[int]) -> range:
        """The run of free words that owes most to the source words within the pair."""
        if element.closing is None or not free:
            return range(0)
        start, end = element.opening.offset, element.closing.offset
        inside = [at for at, word in enumerate(self.source) if word[1] > start and word[0] < end]
        if not inside:
            return range(0)
        if len(inside) == len(self.source) and len(free) == self.length:
            return range(self.length)
        owed = self.align()
        gains = owed[inside].sum(0) - _OWN_SHARE * owed.sum(0)
        # A pair starts or ends in punctuation only if it held the same in the source.
        is_word = np.array([not _PUNCTUATION.match(word) for word in self.words])
        is_held = np.array([word in self.text[start:end] for word in self.words])
        totals = [0.0, *accumulate(np.where(is_word, gains, 0.01 * is_held).tolist())]
        edges = [at for at in sorted(free) if is_word[at] or is_held[at]]
        runs = [
            range(first, last + 1)
            for first in edges
            for last in takewhile(free.__contains__, range(first, self.length))
            if is_word[last] or is_held[last]
        ]
        return max(
            runs,
            key=lambda run: (totals[run.stop] - totals[run.start], -len(run)),
            default=range(0),
        )

    def _best_gap(self, mark: Mark, gaps: Sequence[int]) -> int:
        """The one that fewest links of the alignment cross."""
        before = sum(end <= mark.offset for _, end in self.source)
        if before in (0, len(self.source)) or len(gaps) == 1:
            return gaps[-1] if before else gaps[0]
        owed = self.align()
        # The neighbours count most: a far word may have moved without taking the mark along.
        distances = np.abs(np.arange(len(self.source)) - (before - 0.5)) + 0.5
        sides = np.where(np.arange(len(self.source)) < before, 1.0, -1.0)
        totals = [0.0, *accumulate((sides / distances @ owed).tolist())]
        return max(gaps, key=totals.__getitem__)
