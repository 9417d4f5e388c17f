"""Parallel and monolingual corpora, read as clean text."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice, zip_longest
from pathlib import Path

from mgnmt_fairseq.text.cleaning import clean
from mgnmt_fairseq.text.files import TextFile
from mgnmt_fairseq.text.formats.reading import read_rows
from mgnmt_fairseq.text.formats.tables import TOO_WIDE
from mgnmt_fairseq.text.formats.units import Row, Selection
from mgnmt_fairseq.text.locating import locate
from mgnmt_fairseq.text.restoring import SAMPLE_LINES, as_sentences, restorer

logger = logging.getLogger(__name__)

Pair = tuple[str, str]

_SAMPLE_CHARACTERS = 2_000_000


@dataclass
class Tally:
    """How many pairs or lines were read, and how many of them were skipped for each reason."""

    read: int = 0
    skipped: Counter[str] = field(default_factory=Counter)

    @property
    def kept(self) -> int:
        return self.read - self.skipped.total()

    def __str__(self) -> str:
        reasons = "".join(f"; skipped {n:,} {reason}" for reason, n in self.skipped.items() if n)
        return f"read {self.read:,}, kept {self.kept:,}{reasons}"


@dataclass(frozen=True)
class ParallelCorpus:
    """One file for each of two languages, or one for both."""

    files: Sequence[TextFile]
    languages: Sequence[str]
    columns: Mapping[str, str] = field(default_factory=dict)  # by language, if the user named them
    is_prepared: bool = False  # written by `mgnmt prepare`, and so to be taken as it is

    @classmethod
    def find(cls, path: Path, languages: Sequence[str], encoding: str | None) -> "ParallelCorpus":
        files, selection = locate(path, languages, encoding)
        return cls(files, languages, selection.columns)

    def __str__(self) -> str:
        return " + ".join(map(str, self.files))

    def pairs(self, tally: Tally, verbatim: bool = False) -> Iterator[Pair]:
        """`verbatim` gives the text as it is stored, with its line breaks, spaces and escapes."""
        return (pair for _, pair in self.numbered_pairs(tally, verbatim))

    def numbered_pairs(self, tally: Tally, verbatim: bool = False) -> Iterator[tuple[int, Pair]]:
        """Each pair with the line or row that it begins on."""
        sample, rows = _peek(self._rows())
        restore_first, restore_second = (
            str if self.is_prepared else restorer([row.texts[side] for row in sample], name)
            for side, name in enumerate(self.side_names)
        )
        found = False
        for line, (first, second), flaw in rows:
            tally.read += 1
            pair = clean(restore_first(first)), clean(restore_second(second))
            if flaw or not all(pair):
                _skip(tally, flaw or "with an empty side", f"{self}, line {line}")
            else:
                found = True
                yield line, (first, second) if verbatim else pair
        if not found:
            raise ValueError(f"{self} is empty: no line has text in both languages ({tally})")

    @property
    def side_names(self) -> list[str]:
        if len(self.files) == 2:
            return [*map(str, self.files)]
        return [f"the {language} side of {self}" for language in self.languages]

    def _rows(self) -> Iterator[Row]:
        if len(self.files) == 1:
            return read_rows(self.files[0], Selection(self.languages, self.columns))
        first, second = map(self._side, self.files, self.languages)
        return _aligned(first, second, self.files)

    def _side(self, file: TextFile, language: str) -> Iterator[Row]:
        if self.is_prepared:
            lines = replace(file, encoding="utf-8").lines()
            return (Row(number, [line]) for number, line in enumerate(lines, 1))
        return read_rows(file, Selection([language], self.columns))


@dataclass(frozen=True)
class MonolingualCorpus:
    file: TextFile
    language: str
    columns: Mapping[str, str] = field(default_factory=dict)  # by language, if the user named one

    @classmethod
    def find(cls, path: Path, language: str, encoding: str | None) -> "MonolingualCorpus":
        (file,), selection = locate(path, [language], encoding)
        return cls(file, language, selection.columns)

    def __str__(self) -> str:
        return str(self.file)

    def sentences(self, tally: Tally) -> Iterator[str]:
        sample, rows = _peek(read_rows(self.file, Selection([self.language], self.columns)))
        restore = restorer([row.texts[0] for row in sample], str(self))

        def texts() -> Iterator[str]:
            for line, (text,), flaw in rows:
                if flaw:
                    tally.read += 1
                    _skip(tally, flaw, f"{self}, line {line}")
                else:
                    yield restore(text)

        found, first_texts = False, [restore(row.texts[0]) for row in sample]
        for sentence in map(clean, as_sentences(texts(), first_texts, self.language, str(self))):
            tally.read += 1
            if sentence:
                found = True
                yield sentence
            else:
                tally.skipped["empty"] += 1
        if not found:
            raise ValueError(f"{self} is empty")


def _skip(tally: Tally, reason: str, where: str) -> None:
    if reason == TOO_WIDE and not tally.skipped[reason]:
        logger.warning(f"{where}: leaving out this row and any other {reason}")
    tally.skipped[reason] += 1


def _peek(rows: Iterator[Row]) -> tuple[list[Row], Iterator[Row]]:
    """The first rows, and all rows."""
    sample, size = [], 0
    for row in islice(rows, SAMPLE_LINES):
        sample.append(row)
        size += sum(map(len, row.texts))
        if size > _SAMPLE_CHARACTERS:
            break
    return sample, chain(sample, rows)


def _aligned(
    first: Iterator[Row], second: Iterator[Row], files: Sequence[TextFile]
) -> Iterator[Row]:
    """Blank lines at the end of one file do not make the two unequal."""
    rows = enumerate(zip_longest(first, second), 1)
    common = 0
    for number, (one, other) in rows:
        if one and other:
            common = number
            yield Row(one.line, [*one.texts, *other.texts], one.flaw or other.flaw)
        elif (extra := one or other) and clean(extra.texts[0]):
            longest = number + sum(1 for _ in rows)
            longer, shorter = files if one else reversed(files)
            raise ValueError(
                f"{longer}, line {extra.line}: nothing to pair it with. "
                f"It has {longest:,} lines, but {shorter} has {common:,}"
            )
