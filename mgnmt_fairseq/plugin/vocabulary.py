"""A language's dictionary, and how to tell it from another."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import torch
from fairseq.data import Dictionary
from torch import Tensor


@dataclass(frozen=True)
class Vocabulary:
    path: Path
    dictionary: Dictionary
    # A checksum of each symbol as loaded: fairseq-generate adds words to a dictionary as it scores.
    fingerprint: Tensor

    @classmethod
    def load(cls, path: Path) -> "Vocabulary":
        if not path.is_file():
            raise FileNotFoundError(f"{path} is missing: fairseq-preprocess writes it")
        dictionary = Dictionary.load(str(path))
        # 24 bits survive the trip through float32 that checkpoint averaging can make them take.
        checksums = [zlib.crc32(symbol.encode()) & 0xFFFFFF for symbol in dictionary.symbols]
        return cls(path, dictionary, torch.tensor(checksums))

    def __len__(self) -> int:
        return len(self.fingerprint)

    def difference_from(self, fingerprint: Tensor) -> str | None:
        """How this dictionary differs from the one with `fingerprint`, if it does."""
        if len(fingerprint) != len(self):
            return f"{self.path} has {len(self):,} symbols, not {len(fingerprint):,}"
        differing = self.fingerprint.ne(fingerprint.cpu()).nonzero().flatten().tolist()
        if not differing:
            return None
        first = differing[0]
        line = first - self.dictionary.nspecial + 1
        return (
            f"{self.path} has other symbols on {len(differing):,} lines, "
            f"first {self.dictionary[first]!r} on line {line}"
        )


def require_one_dictionary(vocabularies: Mapping[str, Vocabulary], needed_by: str) -> None:
    first, *others = vocabularies.values()
    for other in others:
        if difference := other.difference_from(first.fingerprint):
            raise ValueError(
                f"{needed_by} needs one dictionary (--joined-dictionary), "
                f"but unlike {first.path}, {difference}"
            )
