"""A sentence while parts of it are being replaced, and the masked sentence that it ends as."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from enum import IntEnum, auto

import regex

from mgnmt_fairseq.inference.masking.casing import Style
from mgnmt_fairseq.inference.masking.markup import Mark
from mgnmt_fairseq.text.numerals import NUMBER
from mgnmt_fairseq.text.subwords import SLOTS

FIRST_HELD = 0x100000
HELD = r"[\U00100000-\U0010ffff]"
HELD_CHAR = regex.compile(HELD)


class Kind(IntEnum):
    """Slots that are joined into one have the last of their kinds."""

    NAME = auto()  # which follows the sentence into capitals
    VERBATIM = auto()
    NUMBER = auto()
    ADDRESS = auto()  # which whatever touches it would become part of


@dataclass(frozen=True)
class Fill:
    """What a slot stands for, as it is to come out."""

    text: str
    kind: Kind


@dataclass(frozen=True)
class Masked:
    """`text` has the n-th of `SLOTS` for the n-th of `fills`, as far as there are slots."""

    text: str
    fills: tuple[Fill, ...]
    marks: tuple[Mark, ...]
    style: Style

    @property
    def has_numbers(self) -> bool:
        numbers = (fill.text for fill in self.fills if fill.kind is Kind.NUMBER)
        return any(map(NUMBER.search, (self.text, *numbers)))


_Edit = tuple[int, int, str]  # a start, an end, and what takes the place of the text between


class Draft:
    """`text` has a character for private use in the place of each thing that is `held`."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.held: list[Fill | Mark] = []
        self.marks: list[Mark] = []

    def hold(self, what: Fill | Mark) -> str:
        self.held.append(what)
        return chr(FIRST_HELD + len(self.held) - 1)

    def slot(self, text: str, kind: Kind = Kind.VERBATIM) -> str:
        """Slots within `text` become part of the new one."""
        whole = HELD_CHAR.sub(lambda inner: self.behind(inner[0]).text, text)
        return self.hold(Fill(whole, kind))

    def behind(self, char: str) -> Fill | Mark:
        return self.held[ord(char) - FIRST_HELD]

    def fills(self, text: str) -> list[Fill]:
        held = map(self.behind, HELD_CHAR.findall(text))
        return [each for each in held if isinstance(each, Fill)]

    def sub(self, pattern: regex.Pattern[str], change: Callable[[regex.Match[str]], str]) -> None:
        self.edit((each.start(), each.end(), change(each)) for each in pattern.finditer(self.text))

    def edit(self, edits: Iterable[_Edit]) -> None:
        """The edits come in order. A mark inside one moves to its edge."""
        for start, end, new in reversed(list(edits)):
            if new != self.text[start:end]:
                self.text = self.text[:start] + new + self.text[end:]
                self.marks = [_moved(mark, start, end, len(new)) for mark in self.marks]

    def slot_places(self, places: Iterable[tuple[int, int]], kind: Kind) -> None:
        self.edit((start, end, self.slot(self.text[start:end], kind)) for start, end in places)

    def joined(self, run: regex.Match[str]) -> str:
        """One slot for those of `run` and what is between them, unless that is a mark."""
        fills = self.fills(run[0])
        if not fills or any(run.start() < mark.offset < run.end() for mark in self.marks):
            return run[0]
        return self.slot(run[0], max(fill.kind for fill in fills))

    def finished(self, style: Style) -> Masked:
        slots = iter(SLOTS)
        text = HELD_CHAR.sub(lambda _: next(slots, SLOTS[-1]), self.text)
        return Masked(text, tuple(self.fills(self.text)), tuple(self.marks), style)

    def take_out_marks(self) -> None:
        """Leaving single spaces, and none before a full stop or a comma that had none."""
        source, plain, done = self.text, "", 0
        for held in HELD_CHAR.finditer(source):
            if not isinstance(mark := self.behind(held[0]), Mark):
                continue
            plain = _appended(plain, source[done : held.start()])
            before, after = source[: held.start()][-1:], source[held.end() :][:2]
            is_tag = mark.text.startswith("<") and not mark.text.startswith("<br")
            parts_words = not (is_tag or mark.pair) and (plain[-1:] + after[:1]).isalnum()
            parts_words = parts_words or mark.text.startswith(("<br", "&nbsp;"))
            if before == " " and after in (".", ",", ". ", ", "):
                plain = plain.rstrip()
            self.marks.append(
                replace(
                    mark,
                    offset=len(plain),
                    space_before=before == " ",
                    space_after=after[:1] == " ",
                    parts_words=parts_words,
                )
            )
            plain, done = _appended(plain, " " * parts_words), held.end()
        self.text = _appended(plain, source[done:]).rstrip()


def _appended(text: str, more: str) -> str:
    return text + (more.lstrip(" ") if text[-1:] in ("", " ") else more)


def _moved(mark: Mark, start: int, end: int, length: int) -> Mark:
    if mark.offset <= start:
        return mark
    if mark.offset >= end:
        return replace(mark, offset=mark.offset + length - (end - start))
    return replace(mark, offset=start + length * (mark.closes or not mark.pair))
