"""A document as the markup that stays and the entries that translations replace."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from operator import itemgetter
from typing import Any, Generic, Literal, TypeVar

import regex

from mgnmt_fairseq.text.messages import Inline, Message, Part, Role, merged
from mgnmt_fairseq.text.segments import has_words

T = TypeVar("T")
U = TypeVar("U")

LINE_END = regex.compile(r"\r\n?|\n")
OBJECT = "\ufffc"  # Unicode's character for something in a text that is not text


@dataclass(frozen=True)
class Job:
    """What a format must know to prepare a file's translation. An unknown language is empty."""

    source: str = ""
    target: str = ""
    recall: Callable[[str], str | None] = lambda _: None  # asks the translation memory
    reuses_entries: bool = True  # whether a bilingual file's finished entries are a memory too
    replaces_drafts: bool = False
    joins_lines: bool = False

    @property
    def target_tag(self) -> str:
        """The target language as the web and XML write it, such as pt-BR."""
        return self.target.replace("_", "-")


@dataclass(frozen=True)
class Ordered(Inline):
    """An inline part that must keep its place among the other ordered parts of its message."""


@dataclass(frozen=True)
class Passage(Generic[T]):
    """Messages for the translator, and a function that builds a value from their translations."""

    messages: Sequence[Message]  # each is a tuple, so that equal ones are translated once
    build: Callable[[Sequence[Message]], T]
    is_recalled: bool = False  # whether some of the value comes from a memory

    def then(self, finish: Callable[[T], U]) -> "Passage[U]":
        """The same passage, with `finish` applied to its value."""
        return Passage(self.messages, lambda done: finish(self.build(done)), self.is_recalled)


def fixed(value: T, *, is_recalled: bool = False) -> Passage[T]:
    """A passage that needs nothing from the translator."""
    return Passage((), lambda _: value, is_recalled)


def translation_of(message: Message) -> Passage[Message]:
    return Passage([merged(message)], itemgetter(0)) if is_translatable(message) else fixed(message)


def gathered(passages: Iterable[Passage[T]]) -> Passage[list[T]]:
    """One passage whose value is the list of the values of `passages`."""
    members = list(passages)

    def build(translations: Sequence[Message]) -> list[T]:
        rest = iter(translations)
        return [each.build(list(islice(rest, len(each.messages)))) for each in members]

    messages = [message for each in members for message in each.messages]
    return Passage(messages, build, any(each.is_recalled for each in members))


def concatenated(passages: Iterable[Passage[Message]]) -> Passage[Message]:
    return gathered(passages).then(lambda messages: merged(chain.from_iterable(messages)))


def with_nested(
    outer: Passage[Message], nested: Mapping[Inline, Passage[Message]]
) -> Passage[Message]:
    """Replaces the inline parts that have text of their own, such as an image with its `alt`."""

    def fill(messages: Sequence[Message]) -> Message:
        inner = dict[object, Message](zip(nested, messages[1:], strict=True))
        return merged(chain.from_iterable(inner.get(part, [part]) for part in messages[0]))

    return gathered([outer, *nested.values()]).then(fill) if nested else outer


@dataclass(frozen=True)
class Review:
    """What a reviewer is told about the translation of an entry."""

    origin: Literal["memory", "model", "source"] = "model"  # a source without words is copied
    confidence: float | None = None
    is_calibrated: bool = False
    warnings: Sequence[str] = ()

    @property
    def notes(self) -> list[str]:
        summary = "copied from the source" if self.origin == "source" else str(self.origin)
        if self.confidence is not None:
            summary += f", confidence {self.confidence:.2f}"
            summary += "" if self.is_calibrated else " (uncalibrated)"
        return [summary, *self.warnings]


@dataclass(frozen=True, eq=False)
class Entry(Generic[T]):
    """A unit that is reviewed and reported on as a whole, such as a PO entry or a paragraph."""

    passage: Passage[T]
    write: Callable[[T, Review], str] = lambda text, _: str(text)
    name: str = ""  # its key or id, if it has one
    objection: Callable[[T], str | None] = lambda _: None  # why a translation will not do
    times: tuple[float, float] | None = None  # when a subtitle appears and goes, in seconds


class Document:
    def __init__(self, pieces: Iterable[str | Entry[Any]]) -> None:
        self.pieces = list(pieces)
        self.entries = [piece for piece in self.pieces if isinstance(piece, Entry)]
        self._passage = gathered(entry.passage for entry in self.entries)
        self.messages = self._passage.messages

    def translated(self, translations: Sequence[Message]) -> str:
        """The whole text without notes for a reviewer, given a translation of each message."""
        values = iter(self._passage.build(translations))
        return "".join(
            piece if isinstance(piece, str) else piece.write(next(values), Review())
            for piece in self.pieces
        )


def spliced(text: str, entries: Iterable[tuple[int, int, str | Entry[Any]]]) -> Document:
    """The document in which each entry, in order, replaces `text` from its start to its end."""
    pieces: list[str | Entry[Any]] = []
    done = 0
    for start, end, entry in entries:
        pieces += [text[done:start], entry]
        done = end
    return Document([*pieces, text[done:]])


class FlatMessage:
    """A message as one string to search in. Each inline part is the one character `OBJECT`."""

    def __init__(self, message: Message) -> None:
        self._items = [item for p in message for item in (p if isinstance(p, str) else [p])]
        self.text = "".join(part if isinstance(part, str) else OBJECT for part in message)

    def slice(self, start: int, end: int | None = None) -> Message:
        return merged(self._items[start:end])

    def replaced(self, spans: Mapping[Part, range]) -> Message:
        """The message with each part in the place of its span."""
        items = list(self._items)
        for part, span in spans.items():
            items[span.start : span.stop] = [part, *[""] * (len(span) - 1)]
        return merged(items)


def is_translatable(message: Message) -> bool:
    return has_words(" ".join(part for part in message if isinstance(part, str)))


def readable(message: Message) -> str:
    """What a reader sees of a message: its text, with `OBJECT` for each placeholder."""
    return "".join(
        part if isinstance(part, str) else OBJECT * (part.role is Role.PLACEHOLDER)
        for part in message
    )


def marked_up(message: Message, escape: Callable[[str], str]) -> str:
    """A message in a file's format: its text is escaped, and its inline parts are as written."""
    return "".join(escape(part) if isinstance(part, str) else part.markup for part in message)


def commonest(pairs: Iterable[tuple[T, U]]) -> dict[T, U]:
    """The commonest translation of each source, or the first of those."""
    return dict(pair for pair, _ in reversed(Counter(pairs).most_common()))


def line_spans(text: str) -> Iterator[tuple[int, int]]:
    """Where each line starts and ends, without its line end, which is LF, CRLF or CR."""
    start = 0
    for end in LINE_END.finditer(text):
        yield start, end.start()
        start = end.end()
    yield start, len(text)


def first_line_end(text: str) -> str:
    found = LINE_END.search(text)
    return found[0] if found else "\n"
