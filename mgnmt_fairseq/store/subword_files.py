"""The files of a data-bin that describe a language: its subwords, words and conventions."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from mgnmt_fairseq.atomic import copy_file
from mgnmt_fairseq.networks.tokens import EOS, UNK
from mgnmt_fairseq.store.folders import load_record, write_record
from mgnmt_fairseq.store.model_folder import subword_model
from mgnmt_fairseq.store.vocabulary import SPECIAL_SYMBOLS, Vocabulary
from mgnmt_fairseq.text.conventions import (
    Conventions,
    learn_conventions,
    learn_letters,
    letters_of_dictionary,
)
from mgnmt_fairseq.text.files import write_lines
from mgnmt_fairseq.text.subwords import (
    PLACEHOLDER_SYMBOLS,
    SCHEMES,
    Preprocessed,
    Preprocessing,
    Subwords,
)
from mgnmt_fairseq.text.words import Alphabet, listed_lexicon, ordinary_words


def preprocessing_file(data_bin: Path, language: str) -> Path:
    """The record of a model's tokeniser and casing. Only an imported model may have one."""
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
        return self.subwords.join(symbol for symbol in symbols if symbol not in PLACEHOLDER_SYMBOLS)


def word_files(data_bin: Path, language: str) -> tuple[Path, Path]:
    """The list of a language's ordinary words, and its conventions. Older models lack them."""
    return data_bin / f"words.{language}.txt", data_bin / f"conventions.{language}.json"


def read_words(data_bin: Path, language: str) -> list[str] | None:
    path, _ = word_files(data_bin, language)
    return path.read_text(encoding="utf-8").split() if path.is_file() else None


def read_conventions(tokenizer: Tokenizer) -> Conventions:
    """A model that has stored none gets its letters from its dictionary."""
    _, path = word_files(tokenizer.data_bin, tokenizer.language)
    if path.is_file():
        return load_record(path, Conventions)
    return Conventions(letters_of_dictionary(tokenizer.vocabulary.counts))


def copy_word_files(data_bin: Path, language: str, out: Path, new_name: str | None = None) -> None:
    """Makes `out` have the same ones as `data_bin`, and no others."""
    copies = word_files(out, new_name or language)
    for path, copy in zip(word_files(data_bin, language), copies, strict=True):
        if path.is_file():
            copy_file(path, copy)
        else:
            copy.unlink(missing_ok=True)


def copy_language_files(data_bin: Path, out: Path, scheme: str, languages: Iterable[str]) -> None:
    """Make a new folder with all that translating needs of a data-bin, and none of its text."""
    out.mkdir()
    for language in languages:
        copy_subword_files(data_bin, out, scheme, language)
        copy_word_files(data_bin, language, out)
        copy_file(data_bin / f"dict.{language}.txt", out / f"dict.{language}.txt")


def write_word_files(
    data_bin: Path,
    languages: Sequence[str],
    pairs: Sequence[tuple[str, str]],
    monolingual: Sequence[Iterable[str]] = ((), ()),
    base: Path | None = None,
) -> None:
    """Learns both languages' files. `base` is the data-bin of a model that is being adapted.

    Its words are kept. If it had no list, none is written, since a new domain's are too few.
    """
    sides = pairs, [(second, first) for first, second in pairs]
    alphabets = [Alphabet(learn_letters(side)) for side in sides]
    lexicons = []
    for side, language in enumerate(languages):
        encode, old = alphabets[side].encode, read_words(base, language) if base else []
        encoded = ((encode(line), alphabets[1 - side].encode(other)) for line, other in sides[side])
        words = ordinary_words(encoded, map(encode, monolingual[side]), language)
        lexicons.append(listed_lexicon(words))
        if old is not None:
            unique = {w.lower(): w for w in (*old, *map(alphabets[side].decode, words))}
            write_lines(word_files(data_bin, language)[:1], ([word] for word in unique.values()))
    for step, language, side_pairs in zip((1, -1), languages, sides, strict=True):
        conventions = learn_conventions(language, side_pairs, alphabets[::step], lexicons[::step])
        write_record(word_files(data_bin, language)[1], conventions)
