"""Cutting a line that is too long for a model into parts that are not, and joining them."""

from collections.abc import Callable, Iterable

import regex

# After a sentence, after a clause, between words, and at last between characters.
_BOUNDARIES = [
    regex.compile(pattern)
    for pattern in (
        r"\p{Sentence_Terminal}[\p{Pe}\p{Pf}\"']*(?: |(?<=[^\p{ASCII}])(?=\w))",
        r"\p{Terminal_Punctuation}(?: |(?<=[^\p{ASCII}])(?=\w))",
        " ",
        r"\X",
        r"(?s).",
    )
]
_UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\u3000-\u303f\uff00-\uffef]{2}")


def cut_to_fit(line: str, size_of: Callable[[str], int], limit: int) -> list[str]:
    """Every sentence on its own, as a model has learnt them; long ones halved until they fit."""
    if size_of(line) <= limit:
        return [line]
    ends = [match.end() for match in _BOUNDARIES[0].finditer(line)]
    sentences = [line[start:end] for start, end in zip([0, *ends], [*ends, None], strict=True)]
    return [part for each in sentences if each for part in _halve(each.strip(), size_of, limit)]


def _halve(text: str, size_of: Callable[[str], int], limit: int) -> list[str]:
    if len(text) == 1 or size_of(text) <= limit:
        return [text]
    for boundary in _BOUNDARIES[1:]:
        ends = [match.end() for match in boundary.finditer(text)]
        if central := [end for end in ends if 0.1 * len(text) < end < 0.9 * len(text)]:
            break
    middle = min(central, key=lambda end: abs(2 * end - len(text)))
    halves = (text[:middle].strip(), text[middle:].strip())
    return [part for half in halves if half for part in _halve(half, size_of, limit)]


def rejoin(parts: Iterable[str]) -> str:
    """With spaces, except between characters of a script that has none."""
    line = ""
    for part in filter(None, parts):
        line += part if not line or _UNSPACED.match(line[-1] + part[0]) else " " + part
    return line
