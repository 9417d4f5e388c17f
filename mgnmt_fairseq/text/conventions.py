"""How a corpus writes a language: its letters, its style, and the checks that do not suit it."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import regex

from mgnmt_fairseq.text.casing import Style, style_of
from mgnmt_fairseq.text.checks import Checker, Fault, quotations
from mgnmt_fairseq.text.cleaning import single_spaced
from mgnmt_fairseq.text.literals import without_literals
from mgnmt_fairseq.text.scripts import SPACED_LETTER
from mgnmt_fairseq.text.subwords import PLACEHOLDER_SYMBOLS, is_byte
from mgnmt_fairseq.text.words import Alphabet, Lexicon

_Pairs = Sequence[tuple[str, str]]

# What could serve as a letter: anything but dashes, brackets, double quotation marks and stops.
_SIGN = regex.compile(
    r"[^\p{L}\p{M}\p{Z}\p{C}\p{Pd}\p{Ps}\p{Pe}.,\"\u201c-\u201f\u00ab\u00bb\u2026]"
)
_SIGN_IN_WORD = regex.compile(
    rf"(?<={SPACED_LETTER}{_SIGN.pattern}?)(?!\p{{Terminal_Punctuation}}){_SIGN.pattern}"
    rf"|{_SIGN.pattern}(?={_SIGN.pattern}?{SPACED_LETTER})",
    regex.V1,
)
_LEAST_LINES = 0.005  # of the corpus, in which a sign must be used as a letter
_COMMON_LETTERS = 22  # In a dictionary, a sign is a letter if it ranks among so many.
_AFTER_NUMBER = regex.compile(r"(?<=\d ?)\p{L}(?:\.\p{L}|\p{L}{0,3})\b(?![/'\u2019])")
_LEAST_EXAMPLES = 5
_MOST_PAIRS, _MOST_CHECKED = 20_000, 2000
# A check is waived if more than this share of the references fail it. A noisy corpus fails the
# check of numbers more often than the others, and needs it the most.
_MOST_FAILURES = {Fault.NUMBERS: 0.15} | dict.fromkeys(
    (Fault.LOOP, Fault.RUNAWAY, Fault.SIGNS, Fault.BRACKETS, Fault.QUOTES), 0.05
)


@dataclass(frozen=True)
class Conventions:
    letters: str = ""  # The signs and digits that the language writes as letters.
    quotes: tuple[str, str] | None = None  # The usual pair, with any spaces inside it.
    title_case: bool = False
    # Short words after a number that are translated, although they may look like units.
    not_units: Sequence[str] = field(default_factory=list)
    # The checks that the reference translations into this language often fail.
    waived: Sequence[Literal["NUMBERS", "LOOP", "RUNAWAY", "SIGNS", "BRACKETS", "QUOTES"]] = field(
        default_factory=list
    )


def learn_letters(pairs: _Pairs) -> str:
    """The signs of the first side that mostly stand in words, which the other side translates."""
    lines, uses, total = Counter[str](), Counter[str](), Counter[str]()
    pairs = _sample(pairs, _MOST_PAIRS)
    for line, translation in pairs:
        total.update(signs := _SIGN.findall(line))
        tokens = without_literals(line).split() if signs else []
        translated = [each for each in tokens if each.strip('.,;!?"()') not in translation]
        found = [(sign, token) for token in translated for sign in _SIGN_IN_WORD.findall(token)]
        # A sign that both sides have is more likely markup, unless it stands in several words.
        words = Counter(sign for sign, _ in set(found))
        letters = [sign for sign, _ in found if sign not in translation or words[sign] > 1]
        uses.update(letters)
        lines.update(set(letters))
    least = max(_LEAST_EXAMPLES, _LEAST_LINES * len(pairs))
    frequent = (sign for sign, count in lines.most_common() if count >= least)
    return "".join(sign for sign in frequent if 2 * uses[sign] > total[sign])


def letters_of_dictionary(counts: Mapping[str, int]) -> str:
    """For a model that has no conventions: the signs that are as frequent as common letters."""
    counts = {s: n for s, n in counts.items() if not is_byte(s) and s not in PLACEHOLDER_SYMBOLS}
    symbols = [symbol.removesuffix("@@") for symbol in counts]
    weights: Iterable[tuple[str, float]] = zip(symbols, counts.values(), strict=True)
    if len(set(counts.values())) == 1:  # Only the order tells, and sentencepiece sorts characters.
        ranked = [each for each in symbols if len(each) == 1] if "▁" in counts else symbols
        weights = ((symbol, 1 / rank) for rank, symbol in enumerate(ranked, start=1))
    frequency: dict[str, float] = {}
    for symbol, weight in weights:
        for char in symbol.lstrip("▁"):
            frequency[char] = frequency.get(char, 0) + weight
    letters = sorted(
        (n for c, n in frequency.items() if c.isalpha() and not c.isupper()), reverse=True
    )
    least = letters[:_COMMON_LETTERS][-1] if letters else 0
    # Digits that count, and signs that start placeholders, form subwords of their own.
    apart = "".join(
        s for s in symbols[: len(symbols) // 8] if not any(map(str.isalpha, s)) and s[1:]
    )
    signs = (char for char, count in frequency.items() if count > least and char not in apart)
    return "".join(c for c in signs if _SIGN.match(c) and c not in "':;!?<>&%" and c.isascii())


def learn_conventions(
    pairs: _Pairs, alphabets: Sequence[Alphabet], lexicons: Sequence[Lexicon]
) -> Conventions:
    """Learns those of the first side. The other arguments have an item for each side."""
    first, second = alphabets
    prose = [
        (first.encode(without_literals(ours)), second.encode(without_literals(theirs)))
        for ours, theirs in _sample(pairs, _MOST_PAIRS)
    ]
    checked = [[*map(single_spaced, pair)] for pair in _sample(prose, _MOST_CHECKED)]
    failures = Counter(f for ours, theirs in checked for f in Checker(theirs).faults(ours))
    ours, theirs = (
        sum(style_of(pair[side], lexicon) in (Style.TITLE, Style.EVERY_WORD) for pair in prose)
        for side, lexicon in enumerate(lexicons)
    )
    return Conventions(
        first.signs,
        _usual_quotes(line for line, _ in _sample(pairs, _MOST_PAIRS)),
        title_case=ours >= max(_LEAST_EXAMPLES, _LEAST_LINES * len(prose), theirs / 2),
        not_units=_translated_after_numbers(prose),
        waived=[
            fault.name  # type: ignore[misc]
            for fault, share in _MOST_FAILURES.items()
            if failures[fault] > max(_LEAST_EXAMPLES, share * len(checked))
        ],
    )


def _usual_quotes(lines: Iterable[str]) -> tuple[str, str]:
    pairs = Counter(
        (line[start] + " " * (line[start + 1] == " "), " " * (line[end - 1] == " ") + line[end])
        for line in lines
        for start, end in quotations(line)
    )
    return max(pairs, key=pairs.__getitem__, default=('"', '"'))


def _translated_after_numbers(pairs: _Pairs) -> list[str]:
    translated, copied = Counter[str](), Counter[str]()
    for line, translation in pairs:
        for word in _AFTER_NUMBER.findall(line):
            (copied if word in _AFTER_NUMBER.findall(translation) else translated)[word] += 1
    return sorted(w for w, count in translated.items() if count >= _LEAST_EXAMPLES + 4 * copied[w])


def _sample(pairs: _Pairs, most: int) -> _Pairs:
    return pairs[:: len(pairs) // most + 1]
