"""The text that a user has named, any text of the model to adapt, and how to prepare them."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path

from mgnmt_fairseq.text.corpora import Corpus, MonolingualCorpus, ParallelCorpus
from mgnmt_fairseq.text.files import TextFile, read_lines, write_lines
from mgnmt_fairseq.text.formats.locating import Located
from mgnmt_fairseq.text.languages import check_languages, find_language

EARLIER_VALID = "earlier-valid"
HELD_OUT = ("valid", "test", EARLIER_VALID, "earlier-test")  # stems of what is never trained on

Row = tuple[str, ...]  # a sentence in each of some languages


@dataclass(frozen=True)
class Domain:
    """Which of a folder's text is of the domain that it was last adapted to."""

    pairs: int = 0  # the first so many of train
    monolingual: bool = False
    valid: bool = True


@dataclass(frozen=True)
class TextFolder:
    """Clean text in files STEM.LANG. A text that is not there reads as empty."""

    path: Path
    languages: Sequence[str]

    def files(self, stem: str) -> list[Path]:
        return [self.path / f"{stem}.{language}" for language in self.languages]

    def has(self, stem: str) -> bool:
        return all(file.is_file() for file in self.files(stem))

    def side(self, language: str) -> "TextFolder":
        return TextFolder(self.path, [language])

    @property
    def monolingual_languages(self) -> list[str]:
        return [language for language in self.languages if self.side(language).has("mono")]

    def corpus(self, stem: str) -> ParallelCorpus:
        files = [TextFile(file) for file in self.files(stem)]
        return ParallelCorpus(Located([files]), self.languages, is_prepared=True)

    def rows(self, stem: str) -> Iterator[Row]:
        files = self.files(stem)
        if not any(file.is_file() for file in files):
            return
        try:
            yield from zip(*map(read_lines, files), strict=True)
        except (ValueError, FileNotFoundError):
            names = " and ".join(map(str, files))
            raise ValueError(f"{names} have been changed or cut short: copy them again") from None

    def append(self, stem: str, rows: Iterable[Row]) -> None:
        files, longer = self.files(stem), self.files(f"{stem}.tmp")
        count = write_lines(longer, chain(self.rows(stem), rows))
        for new, file in zip(longer, files, strict=True):
            if count:
                new.replace(file)
            else:
                new.unlink()


@dataclass(frozen=True)
class Inheritance:
    """What a model hands down to its adapted copy. An imported model has subwords but no text."""

    text: TextFolder
    data_bin: Path
    domain: Domain

    def join(self, new: TextFolder) -> Domain:
        """Add the model's text to `new`, which holds the user's."""
        pairs, has_mono = sum(1 for _ in new.rows("train")), bool(new.monolingual_languages)
        domain = Domain(
            pairs or self.domain.pairs * self.text.has("train"),
            has_mono or self.domain.monolingual,
            new.has("valid") or (self.domain.valid and not (pairs or has_mono)),
        )
        new.append("train", self.text.rows("train"))
        for stem in ("valid", "test"):
            _hand_down(stem, self.text, new, is_replaced=new.has(stem))
        for language in new.languages:
            _hand_down("mono", self.text.side(language), new.side(language), has_mono)
        return domain


def _hand_down(stem: str, old: TextFolder, new: TextFolder, is_replaced: bool) -> None:
    if not is_replaced:
        new.append(stem, old.rows(stem))
    earlier = f"earlier-{stem}"
    rows = chain(old.rows(stem) if is_replaced else (), old.rows(earlier))
    given_again = {hash(row) for row in new.rows(stem)}  # hashes, as the text may be large
    new.append(earlier, (row for row in rows if hash(row) not in given_again))


@dataclass(frozen=True)
class Sources:
    languages: Sequence[str]
    parallel: Mapping[str, Sequence[ParallelCorpus]]  # by split: train, valid and test, where given
    monolingual: Mapping[str, Sequence[MonolingualCorpus]]  # by language
    subwords: str
    joint: bool
    vocab_size: int | None
    inheritance: Inheritance | None = None  # of the model that is to be adapted
    encoding: str | None = None
    insist: bool = False  # go on with text that fails the checks
    keep_all_pairs: bool = False  # and not only those that pass them
    exact_pairs: bool = False  # none is mended, left out or given placeholders

    @classmethod
    def find(
        cls,
        langs: str,
        train: Sequence[Path],
        valid: Sequence[Path] = (),
        test: Sequence[Path] = (),
        mono: Sequence[tuple[str, Path]] = (),
        encoding: str | None = None,
        subwords: str = "sentencepiece",
        vocabulary: str = "joint",
        vocab_size: int | None = None,
        insist: bool = False,
        keep_all_pairs: bool = False,
        exact_pairs: bool = False,
    ) -> "Sources":
        languages = [language.strip() for language in langs.split(",")]
        check_languages(languages)
        parallel = {
            split: [ParallelCorpus.find(path, languages, encoding) for path in paths]
            for split, paths in (("train", train), ("valid", valid), ("test", test))
            if paths
        }
        if exact_pairs:
            if encoding or not valid:
                raise ValueError("--exact-pairs needs --valid, and text in UTF-8")
            parallel = {split: [*map(_taken_as_it_is, each)] for split, each in parallel.items()}
        monolingual: dict[str, list[MonolingualCorpus]] = {}
        for label, path in mono:
            place = find_language(label, languages)
            if place is None:
                raise ValueError(
                    f"--mono {label}={path}: --langs has only {' and '.join(languages)}"
                )
            corpus = MonolingualCorpus.find(path, [languages[place]], encoding)
            monolingual.setdefault(languages[place], []).append(corpus)
        joint = vocabulary == "joint"
        return cls(
            languages,
            parallel,
            monolingual,
            subwords,
            joint,
            vocab_size,
            encoding=encoding,
            insist=insist,
            keep_all_pairs=keep_all_pairs,
            exact_pairs=exact_pairs,
        )

    def corpora(self) -> dict[str, Sequence[Corpus]]:
        """The corpora that the user has named, by their option."""
        return {
            **{f"--{split}": corpora for split, corpora in self.parallel.items()},
            **{f"--mono {language}": corpora for language, corpora in self.monolingual.items()},
        }

    def files(self) -> dict[str, list[TextFile]]:
        """The files to read, by their option. A model's own pairs stand in for any not given."""
        own = self.inheritance.text if self.inheritance else None
        inherited = {f"--{s}": [own.corpus(s)] for s in ("train", "valid") if own and own.has(s)}
        return {
            option: [file for corpus in corpora for file in _on_disk(corpus)]
            for option, corpora in {**inherited, **self.corpora()}.items()
        }

    def identity(self) -> dict[str, object]:
        """All that the result depends on, by option. Files count by content, so they may move."""
        files = self.files()
        unless_unset = {
            "--insist": self.insist,
            "--keep-all-pairs": self.keep_all_pairs,
            "--exact-pairs": self.exact_pairs,
            "columns or encodings after #": self._file_settings(),
        }
        return {
            "--langs": self.languages,
            "--encoding": self.encoding,
            "--subwords": self.subwords,
            "--vocabulary": "joint" if self.joint else "separate",
            "--vocab-size": self.vocab_size,
            **{option: [digest(file.path) for file in files[option]] for option in files},
            **{option: value for option, value in unless_unset.items() if value},
        }

    def _file_settings(self) -> dict[str, object]:
        corpora = (corpus for each in self.corpora().values() for corpus in each)
        found = [(corpus.located.columns, corpus.files[0].encoding) for corpus in corpora]
        return {str(place): each for place, each in enumerate(found) if each != ({}, self.encoding)}


def _on_disk(corpus: Corpus) -> list[TextFile]:
    """The corpus's files, in which one part of a zip stands for all of that zip's parts."""
    parts = sorted(corpus.located.parts, key=len)  # run records name a zip once for each side
    distinct = {tuple({file.path: 0 for file in part}): part for part in parts}
    return [file for part in distinct.values() for file in part]


def _taken_as_it_is(corpus: ParallelCorpus) -> ParallelCorpus:
    if corpus.located.collection or len(corpus.files) != 2:
        raise ValueError(f"--exact-pairs needs PREFIX.LANG files of plain text, not {corpus}")
    return replace(corpus, is_prepared=True)


def digest(path: Path) -> str:
    hashed = hashlib.sha256()
    with path.open("rb") as file:
        for chunk in iter(partial(file.read, 1 << 20), b""):
            hashed.update(chunk)
    return hashed.hexdigest()
