"""A message: text with typed inline parts, as a file's format hands it to the translator."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import groupby
from typing import TypeAlias


class Role(Enum):
    """What an inline part is to the words around it."""

    PLACEHOLDER = auto()  # It is read as a word, like a variable or a piece of code.
    OPENS = auto()
    CLOSES = auto()
    STANDALONE = auto()  # It stands between words and is not read, like a comment or an anchor.
    BREAK = auto()  # No sentence runs across it.


@dataclass(frozen=True)
class Inline:
    """A part of a message that is not text. The translator never reads or changes its `markup`.

    A part that closes belongs to the last open part of the same `name`.
    """

    markup: str
    role: Role
    name: str = ""


Part: TypeAlias = str | Inline  # A string is text, with no escapes.
Message: TypeAlias = Sequence[Part]


def written(message: Message) -> str:
    """The message as one string, with the markup of each inline part in its place."""
    return "".join(part if isinstance(part, str) else part.markup for part in message)


def merged(parts: Iterable[Part]) -> tuple[Part, ...]:
    """The same message with no empty text, and with neighbouring texts joined."""
    message: list[Part] = []
    for is_text, run in groupby(filter(None, parts), key=lambda part: isinstance(part, str)):
        neighbours = list(run)
        message += [written(neighbours)] if is_text else neighbours
    return tuple(message)


def partners(message: Message) -> dict[int, int]:
    """The index of the other half of each pair, for both halves. Pairs that cross are left out."""
    found: dict[int, int] = {}
    unclosed: dict[str, list[int]] = {}
    stack: list[tuple[str, int]] = []
    for index, part in enumerate(message):
        if isinstance(part, Inline) and part.role is Role.OPENS:
            unclosed.setdefault(part.name, []).append(len(stack))
            stack.append((part.name, index))
        elif isinstance(part, Inline) and part.role is Role.CLOSES and unclosed.get(part.name):
            depth = unclosed[part.name][-1]
            found[index], found[stack[depth][1]] = stack[depth][1], index
            while len(stack) > depth:
                unclosed[stack.pop()[0]].pop()
    return found
