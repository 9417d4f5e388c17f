"""Telling when a translation is caught in a loop, and cutting the loop out.

A translation loops when it repeats itself more than its source does. The functions for
sequences serve words and subword indices alike.
"""

import re
from collections import Counter
from collections.abc import Hashable, Sequence

import regex

from mgnmt_fairseq.text.scripts import SPACED_LETTER
from mgnmt_fairseq.text.subwords import PLACEHOLDERS
from mgnmt_fairseq.text.words import WORD

_LONGEST_UNIT = 40  # words in a stretch that is repeated
_DOUBLED_PHRASE = 3  # words from which even one repeat is a loop; "nous nous" is French
_SWOLLEN = 2.5  # times its source's length, from which an output loops if any word comes twice
_SCATTERED = (4, 3)  # so many words, found so many times anywhere in a sentence, are a loop

_REPEATS = re.compile(rf"(.{{1,{_LONGEST_UNIT}}}?)\1+", re.DOTALL)
_WORD = regex.compile(f"{WORD.pattern}|[{PLACEHOLDERS}]", regex.V1)
_SPACED = regex.compile(SPACED_LETTER, regex.V1)
# Within a word or a row of punctuation: "lalalala", ", , , ,".
_STUTTER = re.compile(r"(?!\.{3,5}(?!\.))([^\d\s]{1,12}?|[^\w\s] )\1{3,}")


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
