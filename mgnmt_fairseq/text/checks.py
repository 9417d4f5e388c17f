"""Checking a translation against its source, and mending what a check finds.

The texts may have placeholders, and their words are encoded by their language's `Alphabet`.
A translation loops when it repeats itself more than its source does. The functions that find
loops in sequences serve words and subword indices alike.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum

import regex

from mgnmt_fairseq.text.cleaning import single_spaced
from mgnmt_fairseq.text.literals import LITERAL, literals_in, without_literals
from mgnmt_fairseq.text.numerals import NUMBER, numbers_in
from mgnmt_fairseq.text.scripts import SPACED_LETTER
from mgnmt_fairseq.text.subwords import PLACEHOLDER, PLACEHOLDERS
from mgnmt_fairseq.text.words import WORD

# A double quotation mark. Between two letters it is part of a Hebrew abbreviation.
QUOTE = regex.compile(
    r"[\u201c-\u201e\u00ab\u00bb\u300c-\u300f]|(?<!\p{Hebrew})\"|\"(?!\p{Hebrew})"
)
OPENING_BRACKETS, CLOSING_BRACKETS = "([\uff08\u3010", ")]\uff09\u3011"
BRACKET = regex.compile(f"[{regex.escape(OPENING_BRACKETS + CLOSING_BRACKETS)}]")
# A sign that is a `unit` may be written for a word, as % is for "per cent".
SIGN = regex.compile(r"(?P<unit>[%\uff05\u2030\u00a7\p{Sc}])|[&@#=+|~^\\*<>{}`_]+")

SINGLY_QUOTED = regex.compile(
    r"(?<![^\s(])['`\u2018\u201a\u2039](?=\S)([^'`\u2018]{2,500}?|\W)(?<=\S)['\u2018\u2019\u203a](?!\w)"
)

_SIGN_WITH_LETTERS = regex.compile(SIGN.pattern + "[A-Za-z]*")  # so that &amp is not &
# A model that has left a placeholder out, and may not end without it, goes on after its full stop.
_AFTER_END = regex.compile(
    rf"(?<=\w{{4}}|[{PLACEHOLDERS}]|\p{{Lo}}) ?\p{{Sentence_Terminal}}(?=.*[{PLACEHOLDERS}])"
)
# No translation has more than 3 characters for each byte of its source, and 9 more.
_LONGEST = (3, 9)

_LONGEST_UNIT = 40  # words in a stretch that is repeated
_DOUBLED_PHRASE = 3  # words from which even one repeat is a loop; "nous nous" is French
_SWOLLEN = 2.5  # times its source's length, from which an output loops if any word comes twice
_SCATTERED = (4, 3)  # so many words, found so many times anywhere in a sentence, are a loop

_REPEATS = re.compile(rf"(.{{1,{_LONGEST_UNIT}}}?)\1+", re.DOTALL)
_WORD = regex.compile(f"{WORD.pattern}|[{PLACEHOLDERS}]", regex.V1)
_SPACED = regex.compile(SPACED_LETTER, regex.V1)
# Within a word or a row of punctuation: "lalalala", ", , , ,".
_STUTTER = re.compile(r"(?!\.{3,5}(?!\.))([^\d\s]{1,12}?|[^\w\s] )\1{3,}")


class Fault(Enum):
    """What can go wrong in a translation. The value tells the user what was done about it."""

    LOOP = "the translation repeated itself, and the repeats were removed"
    EMPTY = "the model gave no translation, so the source is kept"
    RUNAWAY = "the model wrote far more than the source says, so the source is kept"
    NUMBERS = "the model made up a number, which was removed"
    INVENTED = "the model made up a link, tag or placeholder, which was removed"
    SIGNS = "the model made up a sign, which was removed"
    UNPAIRED = "the model left a bracket or a quotation mark unpaired, which was removed"
    PAIRS = "the model left out a pair of brackets or quotation marks"
    MISSING = "the model left out a name, number or placeholder, which may be misplaced"
    LATE = "a name, number or placeholder may be misplaced"
    TOO_LONG = "a sentence is too long for the model, so it was translated in parts"


@dataclass(frozen=True)
class Checker:
    """Judges translations of `source`, whose placeholders stand for the texts in `hidden`."""

    source: str
    hidden: Sequence[str] = ()
    waived: Collection[Fault] = ()

    @property
    def counts_numbers(self) -> bool:
        """Without digits in the source, those of a translation may stand for its words."""
        texts = (self.source, *map(without_literals, self.hidden))
        return Fault.NUMBERS not in self.waived and any(map(NUMBER.search, texts))

    def faults(self, output: str) -> list[Fault]:
        source, placeholders = self.source, Counter(PLACEHOLDER.findall(output))
        wanted = Counter(PLACEHOLDERS[: len(self.hidden)])
        pairs = list(zip(_halves(output), _halves(source), strict=True))
        found = {
            Fault.LOOP: loops(output, source),
            Fault.EMPTY: not any(map(str.isalnum, output)) and not placeholders,
            Fault.RUNAWAY: len(output) > _LONGEST[0] * len(source.encode()) + _LONGEST[1],
            Fault.NUMBERS: self.counts_numbers
            and sorted(numbers_in(output)) != sorted(numbers_in(source)),
            Fault.INVENTED: placeholders - wanted or literals_in(output),
            Fault.SIGNS: not self._keeps_signs(output),
            Fault.UNPAIRED: any(a - b != c - d for (a, b), (c, d) in pairs),
            Fault.PAIRS: any(ours[1] < theirs[1] for ours, theirs in pairs),
            Fault.MISSING: wanted - placeholders,
            Fault.LATE: placeholders
            and _AFTER_END.search(output)
            and not _AFTER_END.search(source),
        }
        return [fault for fault, is_found in found.items() if is_found and fault not in self.waived]

    def mended(self, output: str) -> str | None:
        """Removes loops and what was made up. Gives None if no word is left, or far too many.

        It expects a source whose own numbers, signs, brackets and quotation marks are hidden.
        """
        unused = set(PLACEHOLDERS[: len(self.hidden)])

        def once(placeholder: str) -> str:
            kept = placeholder if placeholder in unused else ""
            unused.discard(placeholder)
            return kept

        output, before = PLACEHOLDER.sub(lambda found: once(found[0]), output), None
        while output != before:  # A cut may bring together what makes a new literal or loop.
            before = output
            output = single_spaced(self._without(faults := self.faults(output), output))
        if Fault.LATE in faults:
            stop = _AFTER_END.findall(output)[-1] if output[-1] in PLACEHOLDERS else ""
            output = _AFTER_END.sub("", output) + stop
        return None if {Fault.EMPTY, Fault.RUNAWAY} & {*faults} else output

    def _without(self, faults: Sequence[Fault], output: str) -> str:
        if Fault.INVENTED in faults:
            output = LITERAL.sub(lambda found: " ".join(PLACEHOLDER.findall(found[0])), output)
        if Fault.LOOP in faults:
            output = text_without_loops(output, self.source)
        made_up = [(Fault.NUMBERS, NUMBER), (Fault.SIGNS, _SIGN_WITH_LETTERS)]
        for fault, pattern in (*made_up, (Fault.UNPAIRED, BRACKET), (Fault.UNPAIRED, QUOTE)):
            if fault in faults and not pattern.search(self.source):
                output = pattern.sub("", output)
        return output

    def _keeps_signs(self, output: str) -> bool:
        wanted, found = _signs(self.source), _signs(output)
        if wanted == found:
            return True
        everything = _signs(" ".join([self.source, *map(without_literals, self.hidden)]))
        has_unit = any(is_unit for _, is_unit in everything)
        return not (wanted - found or any(has_unit or not is_unit for _, is_unit in found - wanted))


def quotations(text: str) -> Iterator[tuple[int, int]]:
    """The indices of the opening and the closing mark of each outermost quotation."""
    opened: list[int] = []
    marks = [mark.start() for mark in QUOTE.finditer(text)]
    for number, at in enumerate(marks):
        starts_word = text[at - 1 : at] == " " and text[at + 1 : at + 2].isalnum()
        can_nest = len(opened) == 1 and len(marks) - number > 2 and text[at] != text[opened[0]]
        if not opened or (can_nest and starts_word):
            opened.append(at)
        elif len(opened) > 1:
            opened.pop()
        else:
            yield opened.pop(), at


def _signs(text: str) -> Counter[tuple[str, bool]]:
    signs = _SIGN_WITH_LETTERS.finditer(text)
    return Counter((unicodedata.normalize("NFKC", sign[0]), bool(sign["unit"])) for sign in signs)


def _halves(text: str) -> list[tuple[int, int]]:
    """How many brackets open and close, and how many quotations."""
    quotes = len(QUOTE.findall(text))
    brackets = sum(map(text.count, OPENING_BRACKETS)), sum(map(text.count, CLOSING_BRACKETS))
    return [brackets, (quotes - quotes // 2, quotes // 2)]


def loop_in(output: Sequence[Hashable], source: Sequence[Hashable]) -> range | None:
    """The places of the first repeats in `output` that `source` gives no reason for."""
    if len(set(output)) == len(output):
        return None
    for match in _REPEATS.finditer(_as_string(output)):
        unit, length = len(match[1]), len(match[0])
        if length > 2 * unit or unit >= _DOUBLED_PHRASE or length > len(source):
            allowed = _most_copies(source)
            if unit >= _DOUBLED_PHRASE:  # "two men in red and two men in blue"
                allowed = max(allowed, _most_occurrences(source, 2))
            if length > allowed * unit:
                # In "a man and a man and a man", the last "and" goes with the repeats.
                joint = unit > 2 and match.string.startswith(match[1][:-1], match.end())
                start = match.start() + allowed * unit
                return range(start - joint, match.end() + joint * (unit - 1))
    return _scattered_loop(output, source)


def without_loops(output: Sequence[int], source: Sequence[int]) -> list[int]:
    kept = list(output)
    while loop := loop_in(kept, source):
        del kept[loop.start : loop.stop]
    return kept


def loops(output: str, source: str) -> bool:
    return _loop_in_text(output, source) is not None


def longest_repeat(sequence: Sequence[Hashable]) -> int:
    """The length of the longest stretch that stands in it twice."""
    size = 0
    while size < _LONGEST_UNIT and len(set(ngrams := _ngrams(sequence, size + 1))) < len(ngrams):
        size += 1
    return size


def text_without_loops(output: str, source: str) -> str:
    while loop := _loop_in_text(output, source):
        output = output[: loop.start] + output[loop.stop :]
    return output


def _loop_in_text(output: str, source: str) -> range | None:
    """The characters to remove."""
    matches, source_words = list(_WORD.finditer(output)), _WORD.findall(source.lower())
    words = [match[0].lower() for match in matches]
    loop = loop_in(words, source_words)
    if not loop and len(output) > _SWOLLEN * len(source.encode()):
        loop = None if longest_repeat(source_words) else _from_first_repeat(words)
    if loop:
        return range(matches[loop.start - 1].end(), matches[loop.stop - 1].end())
    for stutter in _STUTTER.finditer(output):
        copies = (len(match[0]) // len(match[1]) for match in _STUTTER.finditer(source))
        if len(stutter[0]) > max(copies, default=0) * len(stutter[1]):
            return range(stutter.end(1), stutter.end())
    return None


def _from_first_repeat(words: Sequence[str]) -> range | None:
    """In a script without spaces, a character that comes twice says nothing."""
    repeats = (at for at, word in enumerate(words) if _SPACED.match(word) and word in words[:at])
    return next((range(start, len(words)) for start in repeats), None)


def _scattered_loop(output: Sequence[Hashable], source: Sequence[Hashable]) -> range | None:
    """A loop that varies as it goes: from a phrase's last occurrence but one to its last."""
    size, times = _SCATTERED
    ngrams = _ngrams(output, size)
    if len(set(ngrams)) > len(ngrams) - (times - 1):
        return None
    ((phrase, count),) = Counter(ngrams).most_common(1)
    if count < times or count <= _most_occurrences(source, 2):
        return None
    *_, before, last = (place for place, ngram in enumerate(ngrams) if ngram == phrase)
    return range(before, last)


def _most_copies(sequence: Sequence[Hashable]) -> int:
    """The most times in a row that any stretch stands."""
    matches = _REPEATS.finditer(_as_string(sequence))
    return max((len(match[0]) // len(match[1]) for match in matches), default=1)


def _most_occurrences(sequence: Sequence[Hashable], size: int) -> int:
    return max(Counter(_ngrams(sequence, size)).values(), default=1)


def _ngrams(sequence: Sequence[Hashable], size: int) -> list[tuple[Hashable, ...]]:
    return list(zip(*(sequence[start:] for start in range(size)), strict=False))


def _as_string(sequence: Sequence[Hashable]) -> str:
    """A character for each distinct item, so that a regular expression can find the repeats."""
    codes: dict[Hashable, int] = {}
    return "".join([chr(codes.setdefault(item, len(codes))) for item in sequence])
