"""A document as the text that stays and the passages that a translation replaces."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TypeAlias

import regex

LINE_END = regex.compile(r"\r\n?|\n")


@dataclass(frozen=True)
class Passage:
    """Lines for the translator, and the function that writes their translations in the format."""

    lines: Sequence[str]
    write: Callable[[Sequence[str]], str]
    line_number: int  # in the file, for warnings

    def then(self, finish: Callable[[str], str]) -> "Passage":
        """The same passage, with `finish` applied to what it writes."""
        return Passage(self.lines, lambda lines: finish(self.write(lines)), self.line_number)


Part: TypeAlias = str | Passage


class Document:
    def __init__(self, parts: Iterable[Part]) -> None:
        self.parts = list(parts)
        self.passages = [part for part in self.parts if isinstance(part, Passage)]
        self.lines = [line for passage in self.passages for line in passage.lines]

    def translated(self, translations: Sequence[str]) -> str:
        """The whole text, given a translation for each of `lines`."""
        rest = iter(translations)
        return "".join(
            part if isinstance(part, str) else part.write(list(islice(rest, len(part.lines))))
            for part in self.parts
        )


def as_one_passage(parts: Iterable[Part], line_number: int) -> Passage:
    document = Document(parts)
    return Passage(document.lines, document.translated, line_number)


def lines_with_ends(text: str) -> list[tuple[str, str]]:
    """Unlike `str.splitlines`, it knows only LF, CRLF and CR. The last line's end is empty."""
    return list(zip(LINE_END.split(text), [*LINE_END.findall(text), ""], strict=True))


def first_line_end(text: str) -> str:
    found = LINE_END.search(text)
    return found[0] if found else "\n"


def plain_text(text: str) -> Document:
    """A line for a line."""
    parts: list[Part] = []
    for number, (line, end) in enumerate(lines_with_ends(text), 1):
        parts += [Passage([line], "".join, number) if line.strip() else line, end]
    return Document(parts)
