"""A language's dictionary, and how to tell it from another."""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from mgnmt_fairseq.networks.tokens import UNK

SPECIAL_SYMBOLS = ("<s>", "<pad>", "</s>", "<unk>")  # implied at the top of every dictionary file
_MAY_REPEAT = " #fairseq:overwrite"


@dataclass(frozen=True)
class Vocabulary:
    """The symbols of a fairseq dictionary file, whose lines are "SYMBOL COUNT"."""

    path: Path
    symbols: Sequence[str]

    @classmethod
    def load(cls, path: Path) -> "Vocabulary":
        if not path.is_file():
            raise FileNotFoundError(f"{path} is missing: fairseq-preprocess writes it")
        return cls(path, [*SPECIAL_SYMBOLS, *(symbol for symbol, _ in _entries(path))])

    @property
    def counts(self) -> dict[str, int]:
        """How often each symbol was in the text, if fairseq-preprocess made the dictionary."""
        return dict(_entries(self.path))

    @cached_property
    def fingerprint(self) -> Tensor:
        """A checksum of each symbol, in the 24 bits that survive an average taken in float32."""
        return torch.tensor([zlib.crc32(symbol.encode()) & 0xFFFFFF for symbol in self.symbols])

    @cached_property
    def _indices(self) -> Mapping[str, int]:
        return {symbol: index for index, symbol in enumerate(self.symbols)}

    def index(self, symbol: str) -> int:
        return self._indices.get(symbol, UNK)

    def __len__(self) -> int:
        return len(self.symbols)

    def difference_from(self, fingerprint: Tensor) -> str | None:
        """How this dictionary differs from the one with `fingerprint`, if it does."""
        if len(fingerprint) != len(self):
            return f"{self.path} has {len(self):,} symbols, not {len(fingerprint):,}"
        differing = self.fingerprint.ne(fingerprint.cpu()).nonzero().flatten().tolist()
        if not differing:
            return None
        first = differing[0]
        line = first - len(SPECIAL_SYMBOLS) + 1
        return (
            f"{self.path} has other symbols on {len(differing):,} lines, "
            f"first {self.symbols[first]!r} on line {line}"
        )


def _entries(path: Path) -> Iterator[tuple[str, int]]:
    with path.open(encoding="utf-8") as file:
        for number, line in enumerate(file, start=1):
            symbol, space, count = line.rstrip().removesuffix(_MAY_REPEAT).rpartition(" ")
            if not (space and count.removeprefix("-").isdecimal()):
                raise ValueError(f"{path} is not a fairseq dictionary: see line {number}")
            yield symbol, int(count)


def require_one_dictionary(vocabularies: Mapping[str, Vocabulary], needed_by: str) -> None:
    first, *others = vocabularies.values()
    for other in others:
        if difference := other.difference_from(first.fingerprint):
            raise ValueError(
                f"{needed_by} needs one dictionary (--joined-dictionary), "
                f"but unlike {first.path}, {difference}"
            )
