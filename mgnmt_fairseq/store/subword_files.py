"""The files of a data-bin that turn a language's text into subwords."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from mgnmt_fairseq.atomic import copy_file
from mgnmt_fairseq.networks.tokens import EOS, UNK
from mgnmt_fairseq.store.folders import load_record
from mgnmt_fairseq.store.model_folder import subword_model
from mgnmt_fairseq.store.vocabulary import SPECIAL_SYMBOLS, Vocabulary
from mgnmt_fairseq.text.preprocessing import Preprocessed, Preprocessing
from mgnmt_fairseq.text.subwords import SCHEMES, SLOT_SYMBOLS, Subwords


def preprocessing_file(data_bin: Path, language: str) -> Path:
    """Only an imported model has one, and only if its text was not plain."""
    return data_bin / f"preprocessing.{language}.json"


def open_subwords(data_bin: Path, scheme: str, language: str, symbols: Iterable[str]) -> Subwords:
    subwords = SCHEMES[scheme](subword_model(data_bin, scheme, language), symbols)
    if (path := preprocessing_file(data_bin, language)).is_file():
        return Preprocessed(subwords, load_record(path, Preprocessing), language)
    return subwords


def copy_subword_files(data_bin: Path, out: Path, scheme: str, language: str) -> None:
    optional = filter(Path.is_file, [preprocessing_file(data_bin, language)])
    for path in (subword_model(data_bin, scheme, language), *optional):
        copy_file(path, out / path.name)


class Tokenizer:
    """Turns the clean text of a language into its tokens, and back."""

    def __init__(self, data_bin: Path, scheme: str, language: str) -> None:
        self.data_bin, self.language = data_bin, language
        self.vocabulary = Vocabulary.load(data_bin / f"dict.{language}.txt")
        self.subwords = open_subwords(data_bin, scheme, language, self.vocabulary.symbols)

    @cached_property
    def symbols(self) -> Sequence[str]:
        """The subwords without fairseq's special symbols, and what is rewritten into them."""
        symbols = self.vocabulary.symbols[len(SPECIAL_SYMBOLS) :]
        if isinstance(self.subwords, Preprocessed):
            return [*self.subwords.hidden_characters(symbols), *symbols]
        return symbols

    def indices(self, line: str) -> list[int]:
        return [*map(self.vocabulary.index, self.subwords.split(line))]

    def size(self, line: str) -> int:
        return len(self.subwords.split(line))

    def encode(self, line: str) -> Tensor:
        return torch.tensor([*self.indices(line), EOS])

    def decode(self, tokens: Tensor) -> str:
        symbols = (self.vocabulary.symbols[token] for token in tokens.tolist() if token > UNK)
        return self.subwords.join(symbol for symbol in symbols if symbol not in SLOT_SYMBOLS)
