"""The text of the model that is being adapted, and how a user's new text joins it.

New pairs go to the top of train.LANG. New monolingual, valid or test text takes the place of the
model's, which moves to the top of earlier-mono.LANG and so on, and is never trained on.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from mgnmt_fairseq.text.corpora import ParallelCorpus
from mgnmt_fairseq.text.files import TextFile, read_lines, write_lines
from mgnmt_fairseq.text.formats.locating import Located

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
        for partial, file in zip(longer, files, strict=True):
            if count:
                partial.replace(file)
            else:
                partial.unlink()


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
