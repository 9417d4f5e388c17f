"""Translating many lines in groups, with progress and warnings that fit the user's file."""

import logging
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager

from tqdm import tqdm

from mgnmt_fairseq.documents.document import Document

logger = logging.getLogger(__name__)

# Takes lines and the number of the first, as `Translator.translate` does.
Translate = Callable[[Sequence[str], int], list[str]]

_GROUP_LENGTH = 50_000  # characters: enough for batches of sentences that are alike in length
_SECONDS_BEFORE_BAR = 2
_SECONDS_BETWEEN_LINES = 20  # where there is no terminal to draw a bar in


class Progress:
    """Counts the lines that pass through `translate`. A short input shows nothing."""

    def __init__(self, translate: Translate, total: int | None, *, shown: bool = True) -> None:
        self._translate, self._total, self._done = translate, total, 0
        self._busy = 0.0  # seconds of translating since progress was last logged
        self._shown = shown
        self._bar = tqdm(
            total=total,
            unit=" lines",
            disable=None if shown else True,
            leave=False,
            delay=_SECONDS_BEFORE_BAR,
        )

    def close(self) -> None:
        self._bar.close()

    def translated(self, lines: Sequence[str]) -> Iterator[list[str]]:
        """A group at a time."""
        for group in _groups(lines):
            start = time.monotonic()
            translations = self._translate(group, self._done + 1)
            self._advance(len(group), time.monotonic() - start)
            yield translations

    def _advance(self, count: int, seconds: float) -> None:
        self._done, self._busy = self._done + count, self._busy + seconds
        self._bar.update(count)
        if self._shown and self._bar.disable and self._busy > _SECONDS_BETWEEN_LINES:
            self._busy = 0
            of_total = f" of {self._total:,}" if self._total else ""
            logger.info(f"translated {self._done:,}{of_total} lines")


def _groups(lines: Sequence[str]) -> Iterator[Sequence[str]]:
    start, length = 0, 0
    for end, line in enumerate(lines, 1):
        length += len(line)
        if length >= _GROUP_LENGTH or end == len(lines):
            yield lines[start:end]
            start, length = end, 0


def translate_document(document: Document, translate: Translate) -> str:
    progress = Progress(translate, len(document.lines))
    numbers = [passage.line_number for passage in document.passages for _ in passage.lines]
    with closing(progress), _renumbered_warnings(numbers):
        translations = [line for group in progress.translated(document.lines) for line in group]
    return document.translated(translations)


@contextmanager
def _renumbered_warnings(numbers: Sequence[int]) -> Iterator[None]:
    """The translator counts the lines that it is given, and the user needs those of the file."""

    def renumber(record: logging.LogRecord) -> bool:
        if found := re.match(r"line ([\d,]+)(?=: )", str(record.msg)):
            number = numbers[int(found[1].replace(",", "")) - 1]
            record.msg = f"line {number:,}{record.msg[found.end() :]}"
        return True

    translators_logger = logging.getLogger("mgnmt_fairseq.inference.translator")
    translators_logger.addFilter(renumber)
    try:
        yield
    finally:
        translators_logger.removeFilter(renumber)
