"""How a corpus writes a language: its letters, its style, and the checks that do not suit it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import regex

from mgnmt_fairseq.text.checks import SIGN, SINGLY_QUOTED, Checker, Fault, quotations
from mgnmt_fairseq.text.literals import LITERAL, literals_in, may_have_literals
from mgnmt_fairseq.text.scripts import SPACED_LETTER, usual_script
from mgnmt_fairseq.text.words import Alphabet, Lexicon, Style, shape_of, style_of, token_cores

_Pairs = Sequence[tuple[str, str]]

# Anything could serve as a letter but dashes, brackets, quotation marks, apostrophes, stops and %.
_SIGN = r"[^\p{L}\p{M}\p{Z}\p{C}\p{Pd}\p{Ps}\p{Pe}\p{Pi}\p{Pf}.,<>%\"'\u05f3\u05f4\u2026]"
_SIGN_IN_WORD = regex.compile(
    rf"{_SIGN}(?:(?={_SIGN}{{0,3}}{SPACED_LETTER})|(?<={SPACED_LETTER}{_SIGN}{{0,3}}\P{{Terminal_Punctuation}}))",
    regex.V1,
)
_COMMON_LETTERS = 22  # In a dictionary, a sign is a letter if it ranks among so many letters.
# Digits that count, and signs that start tags or variables, form frequent subwords such as these.
_NO_LETTERS = regex.compile(r"▁?(?:00+|(\d)(?!\1)\d+)|▁[#@$*_/`]+")
_EDGE_APOSTROPHE = regex.compile(r"(?<!\w)['\u2018\u2019](?=\p{L})|(?<=\p{L})['\u2019](?!\w)")
# The shapes of words that have an affix, such as EU:n, 1er, and the -name of "size and -name".
_AFFIXED = regex.compile(r"[aw0]:[aw]|0[aw]|-w")
_MAY_HAVE_AFFIX = regex.compile(r"[:\d]\p{L}| -\p{L}")
_AFTER_NUMBER = regex.compile(r"(?<=\d) ?\p{L}(?:\.\p{L}|\p{L}{0,3})\b(?![/'\u2019])")
_MOST_PAIRS, _MOST_CHECKED = 10_000, 2000
_LEAST_EXAMPLES, _LEAST_SHARE = 5, 0.005  # A habit must show in so many lines, and in this share.
# A check is waived if more than this share of the references fail it. A noisy corpus fails the
# check of numbers more often than the others, and needs it the most.
_MOST_FAILURES = {Fault.NUMBERS: 0.15} | dict.fromkeys(
    (Fault.LOOP, Fault.RUNAWAY, Fault.SIGNS, Fault.UNPAIRED, Fault.PAIRS), 0.05
)


@dataclass(frozen=True)
class Conventions:
    letters: str = ""  # The signs and digits that the language writes as letters.
    word_shapes: Sequence[str] = ()  # The `shape_of` other tokens that are words, such as EU:n.
    not_units: Sequence[str] = ()  # What the corpus translates after a number, with its space.
    quotes: tuple[str, str] | None = None  # The usual pair, with any spaces inside it.
    single_quotes: bool = True  # Whether a mark at the edge of a word is no apostrophe.
    title_case: bool = False
    usual_script: bool = True  # Whether it is in the script that CLDR gives the language.
    waived: Sequence[str] = ()  # The faults that translations into the language may have.

    def __post_init__(self) -> None:
        if unknown := set(self.waived) - {fault.name for fault in _MOST_FAILURES}:
            raise ValueError(f"{min(unknown)!r} is not a check that can be waived")


def learn_letters(pairs: _Pairs) -> str:
    """The signs of the first side that mostly stand in words, which the other side translates."""
    lines, uses, total = Counter[str](), Counter[str](), Counter[str]()
    for line, translation in (pairs := _sample(pairs, _MOST_PAIRS)):
        total.update(signs := regex.findall(_SIGN, line))
        copied = [each for each in literals_in(line) if each in translation] if signs else []
        tokens = reduce(lambda text, each: text.replace(each, " "), copied, line).split()
        translated = [each for each in tokens if each.strip('.,;!?"()') not in translation]
        found = [(sign, token) for token in translated for sign in _SIGN_IN_WORD.findall(token)]
        # A sign that both sides have is more likely markup, unless it stands in several words.
        words = Counter(sign for sign, _ in set(found))
        letters = [sign for sign, _ in found if sign not in translation or words[sign] > 1]
        uses.update(letters)
        lines.update(set(letters))
    frequent = (sign for sign, count in lines.most_common() if count >= _least(pairs))
    return "".join(sign for sign in frequent if 2 * uses[sign] > total[sign])


def letters_of_dictionary(counts: Mapping[str, int]) -> str:
    """Guess a language's unusual letters as the signs that are as frequent as common letters."""
    weights: dict[str, float] = {s: n for s, n in counts.items() if s[0] != "<"}
    symbols = [symbol.removesuffix("@@") for symbol in weights]
    if len(set(weights.values())) == 1:  # Only the order tells. Sentencepiece sorts its characters.
        ranked = [each for each in symbols if len(each) == 1] if "▁" in weights else symbols
        weights = {symbol: 1 / rank for rank, symbol in enumerate(ranked, start=1)}
    frequency = defaultdict[str, float](float)
    for symbol, weight in weights.items():
        for char in symbol.removesuffix("@@"):
            frequency[char] += weight
    letters = sorted(n for char, n in frequency.items() if char.isalpha() and not char.isupper())
    least = min(letters[-_COMMON_LETTERS:], default=0)
    apart = "".join(filter(_NO_LETTERS.fullmatch, symbols[: len(symbols) // 8]))
    signs = (char for char, n in frequency.items() if n > least and char not in apart + "▁:;!?&")
    return "".join(char for char in signs if char.isascii() and regex.match(_SIGN, char))


def learn_conventions(
    language: str, pairs: _Pairs, alphabets: Sequence[Alphabet], lexicons: Sequence[Lexicon]
) -> Conventions:
    """Learns those of the first side. The other arguments have an item for each side."""
    first, second = alphabets
    pairs = [
        (_with_variables(first.encode(line)), _with_variables(second.encode(translation)))
        for line, translation in _sample(pairs, _MOST_PAIRS)
        if line != translation
    ]
    ours, theirs = (
        sum(style_of(pair[side], lexicon) in (Style.TITLE, Style.EVERY_WORD) for pair in pairs)
        for side, lexicon in enumerate(lexicons)
    )
    edges = Counter(len(_EDGE_APOSTROPHE.findall(line)) % 2 for line, _ in pairs)
    quotes = Counter(
        (line[start] + " " * (line[start + 1] == " "), " " * (line[end - 1] == " ") + line[end])
        for line, _ in pairs
        for start, end in quotations(line)
    )
    units = (
        (word, word in _AFTER_NUMBER.findall(translation))
        for line, translation in pairs
        for word in _AFTER_NUMBER.findall(line)
    )
    script, text = (
        usual_script(language),
        "".join(line for line, _ in _sample(pairs, _MOST_CHECKED)),
    )
    return Conventions(
        first.signs,
        word_shapes=_mostly_translated(_shapes(pairs)),
        not_units=_mostly_translated(units),
        quotes=max(quotes, key=quotes.__getitem__, default=('"', '"')),
        single_quotes=edges[1] < 10 * _least(pairs),
        title_case=ours >= max(_least(pairs), theirs / 2),
        usual_script=not script or len(regex.findall(f"[{script}]", text)) > len(text) / 10,
        waived=_often_failed(_sample(pairs, _MOST_CHECKED)),
    )


def _shapes(pairs: _Pairs) -> Iterable[tuple[str, bool]]:
    """The shape of each token that may have an affix, and whether the token was copied."""
    for line, translation in pairs:
        for start, end, _ in token_cores(line) if _MAY_HAVE_AFFIX.search(line) else ():
            if _AFFIXED.fullmatch(shape := shape_of(line[start:end])):
                yield shape, line[start:end] in translation


def _mostly_translated(examples: Iterable[tuple[str, bool]]) -> list[str]:
    counts = Counter(examples)
    translated = (each for each, is_copied in counts if not is_copied)
    return sorted(
        s for s in translated if counts[s, False] >= _LEAST_EXAMPLES + 4 * counts[s, True]
    )


def _often_failed(pairs: _Pairs) -> list[str]:
    """Judges the first sides as translations. The masker would hide a token that has a sign."""
    texts = ([SINGLY_QUOTED.sub(r'"\1"', line) for line in pair] for pair in pairs)
    plain = [pair for pair in texts if not any(t[1:] and SIGN.search(t) for t in pair[1].split())]
    failures = Counter(
        fault for output, source in plain for fault in Checker(source).faults(output)
    )
    limits = ((fault, share * len(plain)) for fault, share in _MOST_FAILURES.items())
    return [fault.name for fault, limit in limits if failures[fault] > max(_LEAST_EXAMPLES, limit)]


def _with_variables(line: str) -> str:
    """Puts a character for private use in the place of each literal, as the masker does."""
    return LITERAL.sub("\ue000", line) if may_have_literals(line) else line


def _least(pairs: _Pairs) -> float:
    return max(_LEAST_EXAMPLES, _LEAST_SHARE * len(pairs))


def _sample(pairs: _Pairs, most: int) -> _Pairs:
    return pairs[:: len(pairs) // most + 1]
