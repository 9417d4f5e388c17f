"""Text with inline elements, as in HTML and XLIFF.

The translator gets the text unescaped, with a plain tag or placeholder in the place of each
element. Whatever it returns, every element is written exactly once, and nested as it was.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from itertools import count
from typing import TypeAlias

import regex

from mgnmt_fairseq.documents.document import LINE_END, Passage
from mgnmt_fairseq.text.segments import has_words


class Role(Enum):
    OPENS = auto()
    CLOSES = auto()
    WORD = auto()  # stands for something that is read, such as a variable
    MARK = auto()  # stands between words and means nothing, such as a comment
    BREAK = auto()  # no sentence runs across it


@dataclass(frozen=True)
class Code:
    """Markup as it is written in the file. One that opens and one that closes share a `name`."""

    markup: str
    role: Role
    name: str = ""


Piece: TypeAlias = str | Code  # a string is text, unescaped


def inline_passage(
    pieces: Sequence[Piece],
    escape: Callable[[str], str],
    line_number: int,
    *,
    ordered: bool = False,
) -> Passage:
    """With `ordered`, the codes may not change places as the words do."""
    masked = _MaskedText(pieces, escape, ordered)
    return Passage(LINE_END.split(masked.text), masked.restore, line_number)


def is_translatable(pieces: Sequence[Piece]) -> bool:
    return has_words(" ".join(piece for piece in pieces if isinstance(piece, str)))


class _MaskedText:
    def __init__(
        self, pieces: Sequence[Piece], escape: Callable[[str], str], ordered: bool
    ) -> None:
        self.escape, self.ordered = escape, ordered
        words = "".join(piece for piece in pieces if isinstance(piece, str))
        prefix = next(name for n in count() if (name := f"c{n}x") not in words)
        self.pattern = regex.compile(rf"(\n<{prefix}\d+/>\n|</?{prefix}\d+/?>|\{{{prefix}\d+\}})")
        self.codes: dict[str, Code] = {}  # by their stand-ins, in the source's order
        self.text = ""
        for place, piece in enumerate(_paired(pieces)):
            if isinstance(piece, Code):
                stand_in = _STAND_INS[piece.role].format(f"{prefix}{piece.name or place}")
                self.codes[stand_in], piece = piece, stand_in
            self.text += piece

    def restore(self, translations: Sequence[str]) -> str:
        parts = self.pattern.split("\n".join(translations))
        texts, found = parts[::2], parts[1::2]
        if not self._is_sound(found):  # then the codes take the same places in the source's order
            found = [*self.codes]
            texts += [""] * (len(found) + 1 - len(texts))
            texts[len(found) :] = ["".join(texts[len(found) :])]
        markup = [*(self.codes[stand_in].markup for stand_in in found), ""]
        return "".join(map(str.__add__, map(self.escape, texts), markup))

    def _is_sound(self, found: Sequence[str]) -> bool:
        if self.ordered or sorted(found) != sorted(self.codes):
            return found == [*self.codes]
        return self._structure(found) == self._structure([*self.codes])

    def _structure(self, stand_ins: Sequence[str]) -> tuple[dict[str, list[str]], list[str]]:
        """What must hold however the words move: the pair around each tag, and the marks' order."""
        parents, stack = {}, list[str]()
        for stand_in in stand_ins:
            code = self.codes[stand_in]
            if code.role is not Role.WORD:
                parents[stand_in] = stack[-1:]
            if code.role is Role.OPENS:
                stack.append(code.name)
            elif code.role is Role.CLOSES:
                del stack[-1:]
        return parents, [each for each in parents if not self.codes[each].name]


_STAND_INS = {
    Role.OPENS: "<{}>",
    Role.CLOSES: "</{}>",
    Role.WORD: "{{{}}}",
    Role.MARK: "<{}/>",
    Role.BREAK: "\n<{}/>\n",
}


def _paired(pieces: Sequence[Piece]) -> Iterator[Piece]:
    """With each pair named by the place where it opens. A half of a pair becomes a mark."""
    openings: dict[int, int] = {}  # by the place of either half
    unclosed: list[tuple[str, int]] = []
    for place, piece in enumerate(pieces):
        if isinstance(piece, Code) and piece.role is Role.OPENS:
            unclosed.append((piece.name, place))
        elif isinstance(piece, Code) and piece.role is Role.CLOSES:
            depths = (at for at in reversed(range(len(unclosed))) if unclosed[at][0] == piece.name)
            if (depth := next(depths, None)) is not None:
                openings[place] = openings[unclosed[depth][1]] = unclosed[depth][1]
                del unclosed[depth:]
    for place, piece in enumerate(pieces):
        if isinstance(piece, str):
            yield piece
        elif place in openings:
            yield replace(piece, name=str(openings[place]))
        else:
            is_half = piece.role in (Role.OPENS, Role.CLOSES)
            yield Code(piece.markup, Role.MARK if is_half else piece.role)
