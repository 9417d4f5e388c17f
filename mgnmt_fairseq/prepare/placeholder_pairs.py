"""Variants of training pairs that teach a model to carry placeholders and to translate fragments.

A placeholder replaces an aligned word or phrase on both sides. When translating, placeholders take
the place of whatever must be copied, and of the terms of a glossary.
"""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import regex

from mgnmt_fairseq.text.corpora import Pair
from mgnmt_fairseq.text.literals import LITERAL
from mgnmt_fairseq.text.numerals import NUMBER
from mgnmt_fairseq.text.scripts import UNSPACED
from mgnmt_fairseq.text.subwords import PLACEHOLDERS, Subwords
from mgnmt_fairseq.text.word_alignment import WordTable
from mgnmt_fairseq.text.words import WORD

LEAST_PAIRS = 1000  # from fewer, words cannot be aligned
MOST_PAIRS = 20_000  # that are aligned

# Of the pairs, that give way to a variant. Added variants would take updates from the other pairs.
_SHARE = 0.04
_ENOUGH, _LARGEST_SHARE = 400, 0.2  # a small corpus gives so many, if that is within this share
_FRAGMENT_CHANCE = 0.25  # that such a pair also gives an aligned phrase on its own
_PHRASE_CHANCE = 0.5  # that a placeholder also takes the word before, such as an article
_ALIGNED_WORDS = (1, 1, 1, 2, 2, 3, 5)  # in a variant, to draw from
_LEAST_DICE, _LEAST_DICE_BEFORE = 0.3, 0.1
_LEAST_PAIRS_OF_WORD = (
    10  # for it to give way to a placeholder: a rarer word needs all its examples
)
_LONGEST = 80  # words in a sentence that is aligned
_SHORTEST_WORD = 4  # letters: shorter words are mostly grammar

_WORD = regex.compile(
    rf"{LITERAL.pattern}|(?P<number>{NUMBER.pattern})|(?P<unspaced>[{UNSPACED}]+)"
    rf"|{WORD.pattern}",
    regex.V1,
)


class _Word(NamedTuple):
    text: str
    start: int
    end: int
    kind: str | None  # a group of `_WORD`, or None for an ordinary word


_Link = tuple[range, range]  # words of either side that translate each other


class PlaceholderPairs(NamedTuple):
    variants: dict[
        tuple[str, ...], Pair
    ]  # with placeholders, by the pair whose place each is to take
    fragments: list[Pair]


def placeholder_pairs(
    sample: Sequence[Pair], total: int, subwords: Sequence[Subwords]
) -> PlaceholderPairs:
    """Make pairs that teach placeholders from `sample`, which is drawn from `total` pairs."""
    chance, made = random.Random(0), PlaceholderPairs({}, [])
    split = [[list(_words(pair[side], subwords[side])) for side in (0, 1)] for pair in sample]
    aligner = _Aligner(split)
    order = [place for place, sides in enumerate(split) if max(map(len, sides)) <= _LONGEST]
    # Pairs with numbers or placeholders of their own are the likest to what will be translated.
    order.sort(key=lambda place: chance.random() * (0.3 if _has_literal(split[place][0]) else 1))
    wanted = max(_SHARE * total, min(_ENOUGH, _LARGEST_SHARE * total))
    for place in order[: round(wanted)]:
        pair, sides = sample[place], split[place]
        copies, translations = aligner.links(*sides)
        count = min(chance.choice(_ALIGNED_WORDS) - bool(copies), len(translations))
        phrases = [
            aligner.extended(link, *sides) if chance.random() < _PHRASE_CHANCE else link
            for link in chance.sample(translations, count)
        ]
        if links := _disjoint([*copies, *phrases])[: len(PLACEHOLDERS)]:
            placeholders = chance.sample(PLACEHOLDERS, len(links))
            first, second = (
                _replaced(pair[side], sides[side], [link[side] for link in links], placeholders)
                for side in (0, 1)
            )
            made.variants[pair] = first, second
        if phrases and chance.random() < _FRAGMENT_CHANCE:
            made.fragments.append(_fragment(pair, sides, phrases[0], chance.random() < 0.5))
    return made


class _Aligner:
    """Finds the words of a pair that translate each other, by the word table of all pairs."""

    def __init__(self, pairs: Sequence[Sequence[Sequence[_Word]]]) -> None:
        self.table = WordTable(
            [[[word.text.lower() for word in words] for words in sides] for sides in pairs]
        )

    def dice(self, first: _Word, second: _Word) -> float:
        return self.table.dice(first.text.lower(), second.text.lower())

    def links(
        self, first: Sequence[_Word], second: Sequence[_Word]
    ) -> tuple[list[_Link], list[_Link]]:
        """The words that are copied, and those that are each other's best translation."""
        ones, others = _content_words(first), _content_words(second)
        same = {(i, j) for i in ones for j in others if _is_copy(first[i], second[j])}
        dice = {(i, j): self.dice(first[i], second[j]) for i in ones for j in others}
        strong = {link: value for link, value in dice.items() if value >= _LEAST_DICE}
        best = [
            (i, j)
            for (i, j), value in strong.items()
            if self.table.counts[0][first[i].text.lower()] >= _LEAST_PAIRS_OF_WORD
            if sum(rival >= value for (k, m), rival in strong.items() if k == i or m == j) == 1
        ]
        copies, translations = (
            [(range(i, i + 1), range(j, j + 1)) for i, j in links] for links in (sorted(same), best)
        )
        return copies, translations

    def extended(self, link: _Link, first: Sequence[_Word], second: Sequence[_Word]) -> _Link:
        """Add the word before on each side, if those words translate each other as well."""
        i, j = link[0].start, link[1].start
        if not (_follows_directly(first, i) and _follows_directly(second, j)):
            return link
        if self.dice(first[i - 1], second[j - 1]) < _LEAST_DICE_BEFORE:
            return link
        return range(i - 1, i + 1), range(j - 1, j + 1)


def _words(line: str, subwords: Subwords) -> Iterator[_Word]:
    """Split a line into words. In a script without spaces, subwords serve as words."""
    for match in _WORD.finditer(line):
        if match.lastgroup != "unspaced":
            yield _Word(match[0], match.start(), match.end(), match.lastgroup)
            continue
        end = match.start()
        for text in filter(None, (subwords.join([piece]) for piece in subwords.split(match[0]))):
            if (start := line.find(text, end, match.end())) >= 0:
                end = start + len(text)
                yield _Word(text, start, end, "unspaced")


def _has_literal(words: Sequence[_Word]) -> bool:
    return any(word.kind not in (None, "unspaced") for word in words)


def _content_words(words: Sequence[_Word]) -> list[int]:
    """The places of those that stand only once, so that their links are not in doubt."""
    counts = Counter(word.text.lower() for word in words)
    return [
        place
        for place, word in enumerate(words)
        if counts[word.text.lower()] == 1 and (word.kind or len(word.text) >= _SHORTEST_WORD)
    ]


def _is_copy(first: _Word, second: _Word) -> bool:
    is_literal = first.kind not in (None, "unspaced") or first.text[0].isupper()
    return is_literal and first.text == second.text


def _follows_directly(words: Sequence[_Word], place: int) -> bool:
    return place > 0 and words[place].start - words[place - 1].end <= 1


def _disjoint(links: Sequence[_Link]) -> list[_Link]:
    kept: list[_Link] = []
    for link in links:
        if all(set(link[side]).isdisjoint(other[side]) for other in kept for side in (0, 1)):
            kept.append(link)
    return kept


def _replaced(
    line: str, words: Sequence[_Word], phrases: Sequence[range], placeholders: Sequence[str]
) -> str:
    for phrase, placeholder in sorted(
        zip(phrases, placeholders, strict=True), key=lambda each: -each[0].start
    ):
        line = line[: words[phrase[0]].start] + placeholder + line[words[phrase[-1]].end :]
    return line


def _fragment(pair: Pair, sides: Sequence[Sequence[_Word]], link: _Link, capital: bool) -> Pair:
    """Cut out a phrase pair. Without any, a model makes a sentence of a heading or a label."""
    first, second = (
        line[words[phrase[0]].start : words[phrase[-1]].end]
        for line, words, phrase in zip(pair, sides, link, strict=True)
    )
    if capital:
        return first[0].upper() + first[1:], second[0].upper() + second[1:]
    return first, second
