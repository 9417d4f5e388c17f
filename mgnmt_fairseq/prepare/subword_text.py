"""Learning subwords from the clean text, and splitting all of it with them."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path

from mgnmt_fairseq.atomic import copy_file
from mgnmt_fairseq.prepare.new_subwords import SubwordSamples, extend_subwords
from mgnmt_fairseq.prepare.placeholder_pairs import (
    LEAST_PAIRS,
    MOST_PAIRS,
    PlaceholderPairs,
    placeholder_pairs,
)
from mgnmt_fairseq.prepare.sources import HELD_OUT, Sources, TextFolder
from mgnmt_fairseq.store.model_folder import subword_model
from mgnmt_fairseq.store.subword_files import copy_subword_files, open_subwords, write_word_files
from mgnmt_fairseq.store.vocabulary import Vocabulary
from mgnmt_fairseq.text.files import read_lines, write_lines
from mgnmt_fairseq.text.subwords import (
    PLACEHOLDER_SYMBOLS,
    SCHEMES,
    Preprocessed,
    Subwords,
    fitted_size,
    is_byte,
    smallest_size,
)

MAX_SUBWORDS = 500  # in a sentence that is trained or validated on

_SAMPLE_LINES = (10_000, 200_000)  # of each file, to learn subwords from: at least and at most
_USUAL_ALPHABET = 400  # symbols; those of a larger script come on top of the fitted size
_CACHED_WORDS = 100_000
_SEPARATE_SHARE = 0.7  # of a joint vocabulary, for each of two


@dataclass
class Size:
    """The size of a binarised text without added phrases. A pair counts as its longer side."""

    lines: int = 0
    tokens: int = 0
    longest: int = 0

    def add(self, length: int) -> None:
        self.lines, self.tokens = self.lines + 1, self.tokens + length + 1
        self.longest = max(self.longest, length)


def learn_subwords(sources: Sources, text: Path, models: Path) -> dict[str, list[str]]:
    """Writes each language's model, and returns its symbols with any placeholders."""
    scheme, languages = SCHEMES[sources.subwords], sources.languages
    fitted = fitted_size(sum((text / f"train.{name}").stat().st_size for name in languages))
    fitted = fitted if sources.joint else round(fitted * _SEPARATE_SHARE)
    pairs = sum(1 for _ in read_lines(text / f"train.{languages[0]}"))
    quota = min(max(pairs, _SAMPLE_LINES[0]), _SAMPLE_LINES[1])
    placeholders, splits = PLACEHOLDER_SYMBOLS if pairs >= LEAST_PAIRS else (), ["train", "mono"]
    if sources.exact_pairs:
        placeholders, splits, quota = (), ["train"], pairs

    symbols: dict[str, list[str]] = {}
    for group in _sharing_subwords(sources):
        paths = [text / f"{split}.{name}" for name in group for split in splits]
        lines = [line for path in paths for line in _spread(path, quota)]
        least = smallest_size(scheme, lines) + len(placeholders)
        size = sources.vocab_size or max(fitted + max(least - _USUAL_ALPHABET, 0), least)
        if size < least:
            raise ValueError(
                f"--vocab-size must be at least {least} for the characters of this text"
            )
        first, *others = (subword_model(models, sources.subwords, language) for language in group)
        learnt = scheme.learn(lines, size - len(placeholders), first)
        symbols |= {language: [*learnt, *placeholders] for language in group}
        for other in others:
            copy_file(first, other)
    return symbols


def extend_inherited_subwords(
    sources: Sources, new: TextFolder, models: Path
) -> dict[str, dict[str, list[str]]]:
    """Write the models, and return each language's new symbols with the old ones in them."""
    assert sources.inheritance is not None
    old, data_bin = sources.inheritance.text, sources.inheritance.data_bin
    added: dict[str, dict[str, list[str]]] = {}
    for group in _sharing_subwords(sources):
        for name in group:
            copy_subword_files(data_bin, models, sources.subwords, name)
        first, *others = (subword_model(models, sources.subwords, language) for language in group)
        if any(other.read_bytes() != first.read_bytes() for other in others):
            added |= {name: {} for name in group}  # two imported models fill one dictionary
            continue
        symbols = Vocabulary.load(data_bin / f"dict.{group[0]}.txt").symbols
        subwords = {name: open_subwords(models, sources.subwords, name, symbols) for name in group}
        texts = _texts(new, old, subwords)
        added |= dict.fromkeys(group, extend_subwords(sources.subwords, first, symbols, texts))
        for other in others:
            copy_file(first, other)
    return added


def _sharing_subwords(sources: Sources) -> list[Sequence[str]]:
    return [sources.languages] if sources.joint else [[name] for name in sources.languages]


def _texts(new: TextFolder, old: TextFolder, subwords: Mapping[str, Subwords]) -> SubwordSamples:
    """Sample the texts as the subword model reads them, which may be in Moses' tokens."""
    alphabet, new_sample, old_sample = set[str](), list[str](), list[str]()
    for name, each in subwords.items():
        rewritten: Callable[[str], str] = each.rewritten if isinstance(each, Preprocessed) else str
        for path in filter(Path.exists, (new.path / f"{s}.{name}" for s in ("train", "mono"))):
            alphabet.update(*map(rewritten, set(chain.from_iterable(read_lines(path)))))
            new_sample += map(rewritten, _spread(path, _SAMPLE_LINES[1]))
        if new.has("train") or new.monolingual_languages:
            old_sample += map(rewritten, _spread(old.path / f"train.{name}", _SAMPLE_LINES[1]))
    return SubwordSamples(alphabet, new_sample, old_sample)


def learn_words(sources: Sources, text: Path, data_bin: Path) -> None:
    """Writes each language's list of ordinary words and its conventions."""
    train, mono = (
        [_spread(text / f"{stem}.{name}", _SAMPLE_LINES[1]) for name in sources.languages]
        for stem in ("train", "mono")
    )
    base = sources.inheritance.data_bin if sources.inheritance else None
    pairs = list(zip(train[0], train[1], strict=True))
    write_word_files(data_bin, sources.languages, pairs, mono, base)


class Splitter:
    """Splits the files of `text` into subwords in `out`, and keeps an account of them."""

    def __init__(
        self,
        subwords: Mapping[str, Subwords],
        symbols: Mapping[str, Sequence[str]],
        text: Path,
        out: Path,
        new_pairs: int = 0,
        are_learnt_here: bool = False,
        exact_pairs: bool = False,
    ) -> None:
        """`new_pairs` are the first lines of train, whose size is wanted too."""
        self.subwords = subwords
        self.splitters = {
            name: _word_by_word(each) if are_learnt_here else each.split
            for name, each in subwords.items()
        }
        self.known = {name: {s for s in symbols[name] if not is_byte(s)} for name in symbols}
        self.text, self.out = text, out
        self.never_barred = {*HELD_OUT, *["train"] * exact_pairs}
        self.account: list[str] = []
        self.new_pairs, self.size_of_new_pairs = new_pairs, Size()
        # An adapted model keeps all its old text, so some of that may be in a newer valid set.
        folder = TextFolder(text, list(subwords))
        self.barred = {
            name: {line for stem in HELD_OUT for (line,) in folder.side(name).rows(stem)}
            for name in subwords
        }

    def split(self, stem: str, languages: Sequence[str]) -> Size:
        size, counts = Size(), Counter[str]()
        limit = math.inf if stem == "test" else MAX_SUBWORDS
        variants, fragments = self._placeholder_pairs(languages) if stem == "train" else ({}, [])
        taught = f"; {len(variants):,} teach copying, and {len(fragments):,} phrases were added"

        def rows() -> Iterator[list[str]]:
            files = [read_lines(self.text / f"{stem}.{language}") for language in languages]
            for place, row in enumerate(zip(*files, strict=True)):
                if stem not in self.never_barred and self._is_barred(row, languages):
                    counts["barred"] += 1
                    continue
                sides = self._pieces(variants.pop(row, row), languages)
                length = max(map(len, sides))
                if length > limit:
                    counts["too long"] += 1
                    continue
                size.add(length)
                if stem == "train" and place < self.new_pairs:
                    self.size_of_new_pairs.add(length)
                for name, pieces in zip(languages, sides, strict=True):
                    counts["subwords"] += len(pieces)
                    counts["unknown"] += len(pieces) - sum(
                        map(self.known[name].__contains__, pieces)
                    )
                yield [" ".join(pieces) for pieces in sides]

        added = [[*map(" ".join, self._pieces(pair, languages))] for pair in fragments]
        paths = [self.out / f"{stem}.{name}" for name in languages]
        write_lines(paths, chain(rows(), added))
        name = f"{stem} {'-'.join(languages)}"
        if not (size.lines or counts["too long"]):
            raise ValueError(f"every line of {name} is also in valid or test")
        if not size.lines:
            raise ValueError(
                f"every line of {name} has over {limit} subwords: give one sentence a line"
            )
        unknown = counts["unknown"] / counts["subwords"]
        line = (
            f"{name}: {size.lines:,} lines, {counts['subwords']:,} subwords, {unknown:.2%} unknown"
        )
        if counts["too long"]:
            line += f"; skipped {counts['too long']:,} of over {limit} subwords"
        if counts["barred"]:
            line += f"; skipped {counts['barred']:,} also in valid or test"
        if added:
            line += taught
        self.account.append(line)
        return size

    def _is_barred(self, row: Sequence[str], languages: Sequence[str]) -> bool:
        return any(line in self.barred[name] for name, line in zip(languages, row, strict=True))

    def _placeholder_pairs(self, languages: Sequence[str]) -> PlaceholderPairs:
        """There are none unless both dictionaries have the placeholders."""
        if not all(self.known[name].issuperset(PLACEHOLDER_SYMBOLS) for name in languages):
            return PlaceholderPairs({}, [])
        first, second = (_spread(self.text / f"train.{name}", MOST_PAIRS) for name in languages)
        total = sum(1 for _ in read_lines(self.text / f"train.{languages[0]}"))
        subwords = [self.subwords[name] for name in languages]
        return placeholder_pairs(list(zip(first, second, strict=True)), total, subwords)

    def _pieces(self, row: Sequence[str], languages: Sequence[str]) -> list[list[str]]:
        return [self.splitters[name](line) for name, line in zip(languages, row, strict=True)]


def _word_by_word(subwords: Subwords) -> Callable[[str], list[str]]:
    """`subwords.split`, twice as fast. Our subwords never cross a space, but imported ones may."""
    split_word = lru_cache(_CACHED_WORDS)(subwords.split)
    return lambda line: list(chain.from_iterable(map(split_word, line.split(" "))))


def _spread(path: Path, quota: int) -> Iterator[str]:
    """At most `quota` lines from all over a file, and of each no more than a sentence can hold."""
    if not path.exists():
        return iter(())
    step = math.ceil(sum(1 for _ in read_lines(path)) / quota)
    return (line[: 8 * MAX_SUBWORDS] for line in islice(read_lines(path), 0, None, step))
