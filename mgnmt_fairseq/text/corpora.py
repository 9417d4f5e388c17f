"""Parallel and monolingual corpora, read as clean text."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple, TypeVar

import regex

from mgnmt_fairseq.text.cleaning import clean
from mgnmt_fairseq.text.files import TextFile
from mgnmt_fairseq.text.formats import restoring
from mgnmt_fairseq.text.formats.locating import Located, Part, account_of_passed, locate
from mgnmt_fairseq.text.formats.reading import KEY_AS_SOURCE, are_keys, paired_by_line, read_rows
from mgnmt_fairseq.text.formats.restoring import is_metadata, is_tag, stands_for_nothing
from mgnmt_fairseq.text.formats.tables import TOO_WIDE
from mgnmt_fairseq.text.formats.units import Row, Selection

logger = logging.getLogger(__name__)

Pair = tuple[str, str]
AnyCorpus = TypeVar("AnyCorpus", bound="Corpus")

_SAMPLE_CHARACTERS = 2_000_000
_EMPTY_SIDE, _METADATA = "with an empty side", "of metadata"
_RANGE = "<range>"  # in a Bible corpus, the verse is part of the one before it
_PUNCTUATION = regex.compile(r"\p{P}+")


def twin_key(sentence: str) -> str:
    """A key that sentences share if they differ only in case, punctuation or spaces.

    A model that was trained on one of them has as good as seen the others.
    """
    return _PUNCTUATION.sub("", sentence.casefold()).replace(" ", "") or sentence


class Place(NamedTuple):
    """Where a pair begins."""

    line: int
    part: str = ""  # its file or files, if the corpus has several

    def __str__(self) -> str:
        return f"line {self.line} of {self.part}" if self.part else f"line {self.line}"


@dataclass
class Tally:
    """How many pairs or lines were read, and how many of them were skipped for each reason."""

    read: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    is_quiet: bool = False  # notes are only kept, and not shown
    notes: list[str] = field(default_factory=list)  # on how the text was read
    parts: dict[str, "Tally"] = field(default_factory=dict)  # of a corpus that has several

    @property
    def kept(self) -> int:
        return self.read - self.skipped.total()

    def of_part(self, name: str) -> "Tally":
        """The tally of the part with this name, as a `Place` gives it."""
        return self.parts.setdefault(name, Tally(is_quiet=True)) if name else self

    def note(self, text: str) -> None:
        self.notes.append(text)
        if not self.is_quiet:
            logger.info(text)

    def with_parts(self) -> "Tally":
        """One tally of all that this one and its parts have counted."""
        parts = [self, *self.parts.values()]
        return Tally(sum(each.read for each in parts), sum((x.skipped for x in parts), Counter()))

    def __str__(self) -> str:
        whole = self.with_parts()
        reasons = "".join(f"; skipped {n:,} {reason}" for reason, n in whole.skipped.items())
        return f"read {whole.read:,}, kept {whole.kept:,}{reasons}"


@dataclass(frozen=True)
class Corpus:
    """The text that one argument names. A folder, a pattern or a zip may have many parts."""

    located: Located
    languages: Sequence[str]

    @classmethod
    def find(
        cls: type[AnyCorpus], path: Path, languages: Sequence[str], encoding: str | None
    ) -> AnyCorpus:
        return cls(locate(path, languages, encoding), languages)

    @property
    def files(self) -> list[TextFile]:
        return [file for part in self.located.parts for file in part]

    def named_parts(self) -> list[tuple[str, Part]]:
        """Each part with its name for a `Place`, which is empty if it is the only one."""
        parts = self.located.parts
        return [(_name_of(part) if len(parts) > 1 else "", part) for part in parts]

    def account(self, tally: Tally) -> str:
        """A line that says what was read, skipped and passed over."""
        count, passed = len(self.files), self.located.passed_over
        files = f" ({count:,} files)" if len(self.located.parts) > 1 else ""
        return f"{self}{files}: {tally}" + (f"; {account_of_passed(passed)}" if passed else "")

    def __str__(self) -> str:
        parts = self.located.parts
        return str(self.located.collection) if len(parts) > 1 else _name_of(parts[0])

    def _rows(self, part: Part, tally: Tally) -> Iterator[Row]:
        return read_rows(part, Selection(self.languages, self.located.columns, note=tally.note))


@dataclass(frozen=True)
class ParallelCorpus(Corpus):
    is_prepared: bool = False  # it is to be taken as it is, like text that `mgnmt prepare` wrote

    def pairs(self, tally: Tally, verbatim: bool = False) -> Iterator[Pair]:
        """`verbatim` gives the text as it is stored, with its line breaks, spaces and escapes."""
        return (pair for _, pair in self.placed_pairs(tally, verbatim))

    def placed_pairs(self, tally: Tally, verbatim: bool = False) -> Iterator[tuple[Place, Pair]]:
        found = False
        for name, part in self.named_parts():
            own = tally.of_part(name)
            read = (
                self._prepared_pairs(part, own)
                if self.is_prepared
                else self._pairs(part, own, verbatim)
            )
            for line, pair in read:
                found = True
                yield Place(line, name), pair
        if not found and tally.with_parts().skipped[KEY_AS_SOURCE]:
            raise ValueError(
                f"{self}: the sources are keys, and not text. If each language has a file with "
                "these keys, name the folder of both files or a quoted pattern, to pair them by key"
            )
        if not found:
            raise ValueError(f"{self} is empty: no line has text in both languages ({tally})")

    def side_names(self, part: str = "") -> list[str]:
        """What to call each side of the corpus in a message, or of one of its parts."""
        if len(self.located.parts) == 1 and len(self.files) == 2:
            return [*map(str, self.files)]
        return [f"the {language} side of {part or self}" for language in self.languages]

    def _pairs(self, part: Part, tally: Tally, verbatim: bool) -> Iterator[tuple[int, Pair]]:
        sample, rows = _peek(_with_ranges_joined(self._rows(part, tally)))
        sides = [[row.texts[side] for row in sample] for side in (0, 1)]
        restore_first, restore_second = (
            restoring.restorer(texts, name, tally.note)
            for texts, name in zip(sides, self.side_names(_name_of(part)), strict=True)
        )
        filled = [[text for text in texts if text.strip()] for texts in sides]
        has_keys = all(filled) and are_keys(filled[0]) != are_keys(filled[1])
        for line, (first, second), flaw in rows:
            tally.read += 1
            x, y = clean(restore_first(first)), clean(restore_second(second))
            if has_keys:
                flaw = KEY_AS_SOURCE
            elif not flaw and (stands_for_nothing(x, y) or stands_for_nothing(y, x)):
                flaw = _EMPTY_SIDE
            elif not (flaw or verbatim) and (is_metadata(x) or is_metadata(y)):
                flaw = _METADATA
            if flaw:
                _skip(tally, flaw, part, line)
            else:
                yield line, (first, second) if verbatim else (x, y)

    def _prepared_pairs(self, part: Part, tally: Tally) -> Iterator[tuple[int, Pair]]:
        first, second = (
            (Row(n, [clean(line)]) for n, line in enumerate(lines, 1))
            for lines in [replace(file, encoding="utf-8").lines() for file in part]
        )
        for line, (x, y), _ in paired_by_line(first, second, part):
            tally.read += 1
            if x and y:
                yield line, (x, y)
            else:
                tally.skipped[_EMPTY_SIDE] += 1


@dataclass(frozen=True)
class MonolingualCorpus(Corpus):
    def parts(self, tally: Tally) -> Iterator[tuple[str, Iterator[str]]]:
        """The name of each part, and its sentences, which are counted as they are read."""
        for name, part in self.named_parts():
            yield name, self._sentences(part, tally.of_part(name))

    def _sentences(self, part: Part, tally: Tally) -> Iterator[str]:
        sample, rows = _peek(self._rows(part, tally))
        name, note = _name_of(part), tally.note
        restore = restoring.restorer([row.texts[0] for row in sample], name, note)

        def texts() -> Iterator[str]:
            for line, (text,), flaw in rows:
                if is_tag(text.strip()) or is_metadata(text.strip()):
                    flaw = "markup alone"
                if flaw:
                    tally.read += 1
                    _skip(tally, flaw, part, line)
                else:
                    yield restore(text)

        first = [restore(row.texts[0]) for row in sample]
        for text in map(
            clean, restoring.as_sentences(texts(), first, self.languages[0], name, note)
        ):
            tally.read += 1
            if stands_for_nothing(text):
                tally.skipped["empty"] += 1
            else:
                yield text


def _name_of(part: Part) -> str:
    return " + ".join(map(str, part))


def _skip(tally: Tally, reason: str, part: Part, line: int) -> None:
    if reason == TOO_WIDE and not tally.skipped[reason]:
        logger.warning(
            f"{_name_of(part)}, line {line}: leaving out this row and any other {reason}"
        )
    tally.skipped[reason] += 1


def _peek(rows: Iterator[Row]) -> tuple[list[Row], Iterator[Row]]:
    """The first rows, and all rows."""
    sample, size = [], 0
    for row in islice(rows, restoring.SAMPLE_LINES):
        sample.append(row)
        size += sum(map(len, row.texts))
        if size > _SAMPLE_CHARACTERS:
            break
    return sample, chain(sample, rows)


def _with_ranges_joined(rows: Iterable[Row]) -> Iterator[Row]:
    """Where one side has merged some verses, merge those of the other side too."""
    merged: list[Row] = []
    for row in chain(rows, [None]):
        if merged and not (row and _RANGE in map(str.strip, row.texts)):
            yield from _joined(merged) if len(merged) > 1 else merged
            merged = []
        if row:
            merged.append(row)


def _joined(rows: Sequence[Row]) -> Iterator[Row]:
    """One row with the text of all, and the others as skipped. A missing verse spoils them all."""
    sides = [[text for row in rows if (text := row.texts[n].strip()) != _RANGE] for n in (0, 1)]
    texts = [" ".join(verses) if all(verses) else "" for verses in sides]
    yield Row(rows[0].line, texts, next(filter(None, (row.flaw for row in rows)), None))
    yield from (row._replace(flaw="joined to the verse before") for row in rows[1:])
