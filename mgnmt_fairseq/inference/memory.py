"""A translation memory: text that people have already translated gets their translation again."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import combinations
from pathlib import Path
from typing import TypeAlias

from mgnmt_fairseq.text.cleaning import clean

Corpus: TypeAlias = str | os.PathLike[str]

_LINE_BREAK = re.compile(r"\s*[\n\r\v\f\x85\u2028\u2029]\s*")


class Memory:
    """Source texts with their stored translations, in one direction.

    A text matches a source that differs from it at most in invisible characters, in the width of
    its spaces, in how its accents are encoded, or in the white space around it.
    """

    def __init__(self, pairs: Iterable[tuple[str, str]] = ()) -> None:
        """A source that has several translations gets the commonest, or the first of those."""
        self._exact: dict[str, str] = {}
        self._normalised: dict[str, str] = {}
        self._fallbacks: Sequence[Memory] = ()
        for (source, translation), _ in Counter(pairs).most_common():
            if clean(source) and clean(translation):
                translation = unicodedata.normalize("NFC", translation)
                if source == source.strip():  # then spaces around the translation are strays
                    translation = translation.strip(" \t")
                self._exact.setdefault(source, translation)
                self._normalised.setdefault(_normalised(source), translation)

    @classmethod
    def read(
        cls, corpora: Iterable[Corpus], direction: Sequence[str], encoding: str | None = None
    ) -> "Memory":
        """Reads any parallel text that `--train` takes. An earlier corpus overrules a later one.

        Columns without names are in the order of `direction`.
        """
        return cls.chain(cls(_stored_pairs(Path(each), direction, encoding)) for each in corpora)

    @classmethod
    def chain(cls, memories: Iterable["Memory"]) -> "Memory":
        """A memory that asks each of `memories` in turn."""
        chained = cls()
        chained._fallbacks = list(memories)
        return chained

    def __bool__(self) -> bool:
        return bool(self._exact) or any(self._fallbacks)

    def find(self, text: str) -> str | None:
        """The stored translation of `text`, which may have several lines."""
        if text in self._exact:
            return self._exact[text]
        if self._exact and (translation := self._normalised.get(_normalised(text))):
            before, _, after = text.partition(text.strip())
            return before + translation.strip() + after
        return next(filter(None, (memory.find(text) for memory in self._fallbacks)), None)

    def find_line(self, line: str) -> str | None:
        """Find a translation and make one line of it, so that output stays aligned with input."""
        translation = self.find(line)
        return translation and " ".join(filter(None, _LINE_BREAK.split(translation)))


# What the Python interface takes as a memory.
MemoryLike: TypeAlias = Memory | Mapping[str, str] | Corpus | Sequence[Corpus]


def as_memory(given: MemoryLike | None, direction: Sequence[str]) -> Memory:
    if isinstance(given, Memory):
        return given
    if isinstance(given, Mapping):
        return Memory(given.items())
    return Memory.read([given] if isinstance(given, str | os.PathLike) else given or (), direction)


def read_memories(
    corpora: Iterable[Corpus], directions: Sequence[tuple[str, str]], encoding: str | None = None
) -> dict[tuple[str, str], Memory]:
    """A memory for each direction. Each corpus serves both ways between the languages it has.

    Columns without names are in the order of the first direction.
    """
    language_pairs = [
        each for at, each in enumerate(directions) if each[::-1] not in directions[:at]
    ]
    memories: defaultdict[tuple[str, str], list[Memory]] = defaultdict(list)
    for corpus in corpora:
        for (first, second), pairs in _readings(Path(corpus), language_pairs, encoding).items():
            memories[first, second].append(Memory(pairs))
            if (second, first) in directions:
                memories[second, first].append(Memory((y, x) for x, y in pairs))
    return {direction: Memory.chain(memories[direction]) for direction in directions}


def _readings(
    corpus: Path, language_pairs: Sequence[tuple[str, str]], encoding: str | None
) -> dict[tuple[str, str], list[tuple[str, str]]]:
    """The corpus's text in each of the pairs of languages that it has, of which it needs one."""
    readings, errors = {}, []
    for languages in language_pairs:
        try:
            readings[languages] = list(_stored_pairs(corpus, languages, encoding))
        except (ValueError, FileNotFoundError) as error:
            errors.append(str(error))
    if not readings:
        raise ValueError("; ".join(dict.fromkeys(errors)))
    for (one, pairs), (other, rival) in combinations(readings.items(), 2):
        if [*map(set, pairs)] == [*map(set, rival)]:
            raise ValueError(
                f"{corpus} does not name its languages, so it may be {'-'.join(one)} or "
                f"{'-'.join(other)}: name them in its header"
            )
    return readings


def _stored_pairs(
    corpus: Path, direction: Sequence[str], encoding: str | None
) -> Iterator[tuple[str, str]]:
    from mgnmt_fairseq.text.corpora import ParallelCorpus, Tally  # its libraries are slow to import

    return ParallelCorpus.find(corpus, direction, encoding).pairs(Tally(), verbatim=True)


def _normalised(text: str) -> str:
    """Tabs and line breaks are kept, since a translation with another layout is not a match."""
    rows = (line.split("\t") for line in text.strip().split("\n"))
    return "\n".join("\t".join(map(clean, cells)) for cells in rows)
