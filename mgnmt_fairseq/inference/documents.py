"""Running a translator over a document or a stream, with progress and a review of each entry."""

import logging
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple, Protocol, TypeVar

from tqdm import tqdm

from mgnmt_fairseq.documents.document import LINE_END, Document, Entry, Ordered, Review
from mgnmt_fairseq.inference.results import Result, combined
from mgnmt_fairseq.text.messages import Inline, Message, Role

logger = logging.getLogger(__name__)

T = TypeVar("T")

_GROUP_LENGTH = 50_000  # characters: enough for batches of sentences that are alike in length
_SECONDS_BEFORE_BAR = 2
_SECONDS_BETWEEN_LINES = 20  # where there is no terminal to draw a bar in
_CANDIDATES = 8  # for a message whose best translation cannot be used
_IN_PARTS = "the placeholders must keep their order, so the text between them was translated apart"


class Translate(Protocol):
    def __call__(self, messages: Sequence[Message], *, n: int | None = None) -> Sequence[Result]:
        """A result for each message, with up to `n` candidates."""


class Progress:
    """Counts the messages that pass through `translate`. A short input shows nothing."""

    def __init__(self, translate: Translate, total: int | None, *, shown: bool = True) -> None:
        self._translate, self._total, self._shown = translate, total, shown
        self._unit = "lines" if total is None else "messages"
        self._busy = 0.0  # seconds of translating since progress was last logged
        self.done = 0
        self._bar = tqdm(
            total=total,
            unit=f" {self._unit}",
            disable=None if shown else True,
            leave=False,
            delay=_SECONDS_BEFORE_BAR,
        )

    def close(self) -> None:
        self._bar.close()

    def translated(self, messages: Sequence[Message]) -> Iterator[Sequence[Result]]:
        """Yields the results a group at a time."""
        for group in _groups(messages):
            start = time.monotonic()
            results = self._translate(group)
            self._advance(len(group), time.monotonic() - start)
            yield results

    def _advance(self, count: int, seconds: float) -> None:
        self.done, self._busy = self.done + count, self._busy + seconds
        self._bar.update(count)
        if self._shown and self._bar.disable and self._busy > _SECONDS_BETWEEN_LINES:
            self._busy = 0
            of_total = f" of {self._total:,}" if self._total else ""
            logger.info(f"translated {self.done:,}{of_total} {self._unit}")


def _groups(messages: Sequence[Message]) -> Iterator[Sequence[Message]]:
    start, length = 0, 0
    for end, message in enumerate(messages, 1):
        length += sum(len(part) for part in message if isinstance(part, str))
        if length >= _GROUP_LENGTH or end == len(messages):
            yield messages[start:end]
            start, length = end, 0


class Reviewed(NamedTuple):
    """The review of an entry, with the entry's name and its line in the output."""

    review: Review
    name: str
    line: int


def translate_document(document: Document, translate: Translate) -> tuple[str, list[Reviewed]]:
    """The translated text, and the review of each entry."""
    messages = list(dict.fromkeys(document.messages))
    with closing(Progress(translate, len(messages))) as progress:
        found = [result for group in progress.translated(messages) for result in group]
    results = dict(zip(messages, found, strict=True))
    values = {entry: _value(entry, results) for entry in document.entries}

    # A second search finds other candidates for the few translations that cannot be used.
    rejected = [entry for entry, value in values.items() if entry.objection(value)]
    again = [message for entry in rejected for message in entry.passage.messages]
    again += [m for m, result in results.items() if not _keeps_order(m, result.message)]
    split: Collection[Message] = ()
    if again:
        results |= _candidates_in_order(list(dict.fromkeys(again)), translate)
        stuck = [m for m, result in results.items() if not _keeps_order(m, result.message)]
        results |= (split := _translated_in_parts(stuck, translate))
        values = {entry: _value(entry, results) for entry in document.entries}

    texts, reviews, line = [], [], 1
    for piece in document.pieces:
        if isinstance(piece, Entry):
            is_split = any(message in split for message in piece.passage.messages)
            warnings = [_IN_PARTS if is_split else None, piece.objection(values[piece])]
            review = _review(piece, results, filter(None, warnings))
            reviews.append(Reviewed(review, piece.name, line))
            piece = piece.write(values[piece], review)
        texts.append(piece)
        line += len(LINE_END.findall(piece))
    return "".join(texts), reviews


def _keeps_order(source: Message, translation: Message) -> bool:
    first, second = ([p for p in each if isinstance(p, Ordered)] for each in (source, translation))
    return first == second


def _candidates_in_order(
    messages: Sequence[Message], translate: Translate
) -> dict[Message, Result]:
    """Several translations of each message: those that keep its ordered parts in order, if any."""
    results = {}
    for message, result in zip(messages, translate(messages, n=_CANDIDATES), strict=True):
        usable = [m for m in (result.message, *result.alternatives) if _keeps_order(message, m)]
        best, *others = usable or [result.message]
        results[message] = replace(result, message=best, alternatives=tuple(others))
    return results


def _translated_in_parts(
    messages: Sequence[Message], translate: Translate
) -> dict[Message, Result]:
    """Translations in which the ordered parts were breaks, across which no word can move."""
    gap = Inline("", Role.BREAK, "ordered")
    broken = [[gap if isinstance(p, Ordered) else p for p in message] for message in messages]
    results = {}
    for message, result in zip(messages, translate(broken), strict=True):
        ordered = (part for part in message if isinstance(part, Ordered))
        parts = tuple(next(ordered) if part == gap else part for part in result.message)
        results[message] = replace(result, message=parts)
    return results


def _value(entry: Entry[T], results: Mapping[Message, Result]) -> T:
    """The entry's value from the best candidates that it has no objection to, or else the best."""
    ranked = [(results[m].message, *results[m].alternatives) for m in entry.passage.messages]
    values = [
        entry.passage.build([each[: rank + 1][-1] for each in ranked])
        for rank in range(max(map(len, ranked), default=1))
    ]
    return next((value for value in values if not entry.objection(value)), values[0])


def _review(entry: Entry[T], results: Mapping[Message, Result], warnings: Iterable[str]) -> Review:
    parts = [results[message] for message in entry.passage.messages]
    if not parts:
        return Review("memory" if entry.passage.is_recalled else "source", warnings=[*warnings])
    whole = combined((), parts)
    faults = [fault.value for fault in whole.faults]
    return Review(whole.origin, whole.confidence, whole.is_calibrated, [*faults, *warnings])
