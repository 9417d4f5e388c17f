"""Splitting clean text into subwords and joining them again, by either of two libraries."""

import contextlib
import io
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import groupby
from pathlib import Path
from typing import Protocol

import sentencepiece
from subword_nmt.apply_bpe import BPE
from subword_nmt.learn_bpe import learn_bpe

from mgnmt_fairseq.text.cleaning import clean

_SPECIAL_SYMBOLS = 4  # fairseq's, at the top of every dictionary
_BYTES = 256
_BYTE_PIECE = re.compile(r"<0x([0-9A-F]{2})>")


class Subwords(Protocol):
    SUFFIX: str

    def __init__(self, model: Path, symbols: Iterable[str]) -> None: ...

    @staticmethod
    def learn(lines: Sequence[str], size: int, model: Path) -> list[str]:
        """Write a model of about `size` subwords, and return them."""

    def split(self, line: str) -> list[str]: ...

    def join(self, pieces: Iterable[str]) -> str: ...


def fitted_size(parallel_bytes: int) -> int:
    """4,000 subwords for 10,000 short pairs, and 32,000 for some millions."""
    return min(100 * round(40 * (parallel_bytes / 1.3e6) ** 0.35), 32_000)


class SentencePiece:
    """BPE that spells unseen characters in bytes."""

    SUFFIX = "model"
    _ESCAPED_MARK = "\ufdd0"  # a literal ▁, in a noncharacter that clean text never has

    def __init__(self, model: Path, symbols: Iterable[str] = ()) -> None:
        try:
            self.model = sentencepiece.SentencePieceProcessor(model_proto=model.read_bytes())
        except RuntimeError:
            raise ValueError(f"{model} is not a sentencepiece model, or is cut short") from None

    @staticmethod
    def learn(lines: Sequence[str], size: int, model: Path) -> list[str]:
        alphabet = _alphabet(lines)
        # A script of thousands of characters leaves the rarest to the bytes.
        coverage = 1.0 if len(alphabet) < size / 4 else 0.9995
        written = io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=(line.replace("▁", SentencePiece._ESCAPED_MARK) for line in lines),
            model_writer=written,
            model_type="bpe",
            vocab_size=size,
            hard_vocab_limit=False,
            character_coverage=coverage,
            byte_fallback=True,
            normalization_rule_name="identity",
            max_sentence_length=1 << 14,
            bos_id=0,
            pad_id=1,
            eos_id=2,
            unk_id=3,
            num_threads=1,
            minloglevel=2,
        )
        model.write_bytes(written.getvalue())
        learnt = SentencePiece(model).model
        return [learnt.id_to_piece(index) for index in range(_SPECIAL_SYMBOLS, len(learnt))]

    def split(self, line: str) -> list[str]:
        return self.model.encode(line.replace("▁", self._ESCAPED_MARK), out_type=str)

    def join(self, pieces: Iterable[str]) -> str:
        text = ""
        for are_bytes, run in groupby(pieces, key=is_byte):
            if are_bytes:  # a model may stop in the middle of a character
                text += bytes(int(piece[3:5], 16) for piece in run).decode(errors="ignore")
            else:
                text += "".join(run).replace("▁", " ")
        return clean(text.replace(self._ESCAPED_MARK, "▁"))


class SubwordNmt:
    """BPE of Sennrich et al. 2016. An unseen character stays a subword that no dictionary has."""

    SUFFIX = "codes"
    _MARK = "@@"
    # What would be mistaken for the mark, for the library's </w> or for fairseq's </s> and <pad>.
    _ESCAPES = tuple(
        zip(("@@", "</", "<s>", "<pad>", "<unk>"), "\ufdd1\ufdd2\ufdd3\ufdd4\ufdd5", strict=True)
    )

    def __init__(self, model: Path, symbols: Iterable[str] = ()) -> None:
        with model.open(encoding="utf-8", newline="\n") as codes:
            self.model = BPE(codes, vocab=set(symbols) or None)

    @staticmethod
    def learn(lines: Sequence[str], size: int, model: Path) -> list[str]:
        lines = [SubwordNmt._escape(line) for line in lines]
        letters = sorted(_alphabet(lines))
        singles = [letter + mark for letter in letters for mark in ("", SubwordNmt._MARK)]
        merges, codes = max(size - len(singles) - _SPECIAL_SYMBOLS, 1), io.StringIO()
        with contextlib.redirect_stderr(io.StringIO()):  # its progress bar
            # The extra word gives the library the one merge that it cannot do without.
            learn_bpe([*lines, "\ufdef\ufdef \ufdef\ufdef"], codes, merges)
        model.write_text(codes.getvalue(), encoding="utf-8", newline="\n")
        bpe = SubwordNmt(model).model
        counts = Counter(piece for line in lines for piece in bpe.segment_tokens(line.split()))
        return list(dict.fromkeys([*(piece for piece, _ in counts.most_common()), *singles]))

    def split(self, line: str) -> list[str]:
        return self.model.segment_tokens(self._escape(line).split())

    def join(self, pieces: Iterable[str]) -> str:
        text = "".join((piece + " ").removesuffix(self._MARK + " ") for piece in pieces)
        for literal, escaped in self._ESCAPES:
            text = text.replace(escaped, literal)
        return clean(text)

    @classmethod
    def _escape(cls, line: str) -> str:
        for literal, escaped in cls._ESCAPES:
            line = line.replace(literal, escaped)
        return line


SCHEMES: dict[str, type[Subwords]] = {"sentencepiece": SentencePiece, "subword-nmt": SubwordNmt}


def smallest_size(scheme: type[Subwords], lines: Iterable[str]) -> int:
    """The size of a vocabulary of single characters."""
    letters = len(_alphabet(lines))
    return _SPECIAL_SYMBOLS + (letters + 1 + _BYTES if scheme is SentencePiece else 2 * letters)


def is_byte(piece: str) -> bool:
    return _BYTE_PIECE.fullmatch(piece) is not None


def _alphabet(lines: Iterable[str]) -> set[str]:
    return set().union(*lines) - {" "}
