"""The text that a user has named, and how it is to be prepared."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from mgnmt_fairseq.text.corpora import ParallelCorpus
from mgnmt_fairseq.text.files import TextFile
from mgnmt_fairseq.text.languages import check_languages, find_language


@dataclass(frozen=True)
class Sources:
    languages: Sequence[str]
    parallel: Mapping[str, Sequence[ParallelCorpus]]  # by split: train, and perhaps valid and test
    monolingual: Mapping[str, Sequence[TextFile]]  # by language
    subwords: str
    joint: bool
    vocab_size: int | None
    known_subwords: Path | None = None  # a data-bin whose subwords are used instead of new ones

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
    ) -> "Sources":
        languages = [language.strip() for language in langs.split(",")]
        check_languages(languages)
        parallel = {
            split: [ParallelCorpus.find(path, languages, encoding) for path in paths]
            for split, paths in (("train", train), ("valid", valid), ("test", test))
            if paths
        }
        monolingual: dict[str, list[TextFile]] = {}
        for label, path in mono:
            place = find_language(label, languages)
            if place is None:
                raise ValueError(
                    f"--mono {label}={path}: --langs has only {' and '.join(languages)}"
                )
            monolingual.setdefault(languages[place], []).append(TextFile(path, encoding))
            TextFile(path, encoding).head()  # a missing file should not wait for its turn
        return cls(languages, parallel, monolingual, subwords, vocabulary == "joint", vocab_size)

    def files(self) -> dict[str, list[TextFile]]:
        """By the option that names them."""
        return {
            **{
                f"--{split}": [file for corpus in corpora for file in corpus.files]
                for split, corpora in self.parallel.items()
            },
            **{f"--mono {language}": list(text) for language, text in self.monolingual.items()},
        }

    def identity(self) -> dict[str, Any]:
        """By option, all that the result depends on. Files count by content, so they may move."""
        files = self.files()
        return {
            "--langs": self.languages,
            "--encoding": files["--train"][0].encoding,
            "--subwords": self.subwords,
            "--vocabulary": "joint" if self.joint else "separate",
            "--vocab-size": self.vocab_size,
            **{option: [digest(file.path) for file in files[option]] for option in files},
        }


def digest(path: Path) -> str:
    hashed = hashlib.sha256()
    with path.open("rb") as file:
        for chunk in iter(partial(file.read, 1 << 20), b""):
            hashed.update(chunk)
    return hashed.hexdigest()
