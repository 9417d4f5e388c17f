"""Finding a corpus from what the user typed, and reading it as clean text."""

import glob
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import zip_longest
from pathlib import Path

from mgnmt_fairseq.text.cleaning import clean
from mgnmt_fairseq.text.files import TextFile
from mgnmt_fairseq.text.jsonl import read_jsonl
from mgnmt_fairseq.text.languages import find_language
from mgnmt_fairseq.text.tables import read_table
from mgnmt_fairseq.text.tmx import read_tmx

Pair = tuple[str, str]

_XML = re.compile(r"\s*<(\?xml|!DOCTYPE|!--|tmx\b)")
_JSON = re.compile(r'[\s[]*\{\s*"')
_ENDINGS = re.compile(r"(\.txt)?(\.gz|\.bz2|\.xz)?$")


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

    @classmethod
    def find(cls, path: Path, languages: Sequence[str], encoding: str | None) -> "ParallelCorpus":
        paths = [path] if path.is_file() else [_with_suffix(path, name) for name in languages]
        if len(set(paths)) < len(paths):
            raise ValueError(f"{paths[0]} cannot be both {' and '.join(languages)}")
        return cls([TextFile(each, encoding) for each in paths], languages)

    def __str__(self) -> str:
        return " + ".join(map(str, self.files))

    def pairs(self, tally: Tally) -> Iterator[Pair]:
        for first, second in self._raw_pairs():
            tally.read += 1
            if (first := clean(first)) and (second := clean(second)):
                yield first, second
            else:
                tally.skipped["with an empty side"] += 1
        if not tally.kept and tally.read == tally.skipped["with an empty side"]:
            raise ValueError(f"{self} is empty: no line has text in both languages")

    def _raw_pairs(self) -> Iterable[Pair]:
        if len(self.files) == 2:
            return _aligned(*self.files)
        (file,) = self.files
        start = replace(file, encoding=file.encoding or "latin-1").head()
        if _XML.match(start):
            return _select(read_tmx(file), self.languages, file)
        if _JSON.match(start):
            return _select(read_jsonl(file), self.languages, file)
        return read_table(file, self.languages) if start.strip() else []


def monolingual_lines(file: TextFile, tally: Tally) -> Iterator[str]:
    if _XML.match(file.head()) or _JSON.match(file.head()):
        raise ValueError(f"{file}, line 1: this is XML or JSON, not a sentence a line")
    found = False
    for line in map(clean, file.lines()):
        tally.read += 1
        if line:
            found = True
            yield line
        else:
            tally.skipped["empty"] += 1
    if not found:
        raise ValueError(f"{file} is empty")


def _with_suffix(prefix: Path, language: str) -> Path:
    """The file PREFIX.LANG, which may be compressed."""
    stem = prefix.name.removesuffix(".") + "."
    paths = sorted(path for path in prefix.parent.glob(glob.escape(stem) + "*") if path.is_file())
    labels = [_ENDINGS.sub("", path.name.removeprefix(stem), count=1) for path in paths]
    place = find_language(language, ["" if "." in label else label for label in labels])
    if place is None:
        others = f"; there is {', '.join(path.name for path in paths[:6])}" if paths else ""
        raise FileNotFoundError(
            f"{prefix} is not a file, and there is no {prefix.parent / stem}{language}{others}"
        )
    same = [path for path, label in zip(paths, labels, strict=True) if label == labels[place]]
    return same[0]  # sorted, so the plain file before its compressed copy


def _aligned(first: TextFile, second: TextFile) -> Iterator[Pair]:
    """Blank lines at the end of one file do not make the two unequal."""
    rows = enumerate(zip_longest(first.lines(), second.lines()), 1)
    common = 0
    for number, (one, other) in rows:
        if one is not None and other is not None:
            common = number
            yield one, other
        elif clean(one or other or ""):
            longest = number + sum(1 for _ in rows)
            longer, shorter = (second, first) if one is None else (first, second)
            raise ValueError(
                f"{longer}, line {number}: nothing to pair it with. "
                f"It has {longest:,} lines, but {shorter} has {common:,}"
            )


def _select(
    records: Iterable[Mapping[str, str]], languages: Sequence[str], file: TextFile
) -> Iterator[Pair]:
    @lru_cache(maxsize=256)
    def keys_among(labels: tuple[str, ...]) -> list[str | None]:
        places = [find_language(language, labels) for language in languages]
        if places[0] == places[1]:
            return [None, None]
        return [None if place is None else labels[place] for place in places]

    missing: list[str] | None = None
    seen: set[str] = set()
    for record in records:
        keys = keys_among(tuple(record))
        absent = [name for name, key in zip(languages, keys, strict=True) if key is None]
        missing = absent if missing is None else [name for name in missing if name in absent]
        if len(seen) < 20:
            seen.update(record)
        first, second = ("" if key is None else record[key] for key in keys)
        yield first, second
    if missing:
        raise ValueError(f"{file} has no {missing[0]} text; it has {', '.join(sorted(seen)[:20])}")
