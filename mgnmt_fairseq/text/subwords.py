"""Splitting clean text into subwords and joining them again.

Either of two libraries does the splitting. An imported model may also need the steps that its
text went through before that, such as Moses' tokeniser or truecasing.
"""

import contextlib
import io
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Literal, Protocol

import regex
import sentencepiece

from mgnmt_fairseq.atomic import replacing
from mgnmt_fairseq.text.cleaning import single_spaced, visible
from mgnmt_fairseq.text.languages import primary_code

# A placeholder stands in a sentence for something that is copied and not translated. In text it
# is a noncharacter, which clean text never has. Stored dictionaries know it by its symbol.
PLACEHOLDERS = "".join(map(chr, range(0xFDE0, 0xFDE8)))
PLACEHOLDER_SYMBOLS = tuple(f"<slot{number}>" for number in range(len(PLACEHOLDERS)))
PLACEHOLDER = re.compile(f"[{PLACEHOLDERS}]")
_SYMBOLS_OF_PLACEHOLDERS = dict(zip(PLACEHOLDERS, PLACEHOLDER_SYMBOLS, strict=True))
_SPACED_PLACEHOLDERS = {
    symbol: f" {placeholder}" for placeholder, symbol in _SYMBOLS_OF_PLACEHOLDERS.items()
}

_SPECIAL_SYMBOLS = 4  # fairseq's, at the top of every dictionary
_BYTES = 256
_BYTE_PIECE = re.compile(r"<0x([0-9A-F]{2})>")
_NARROW_SPACE = ("\u202f", "\ufdd6")  # escaped, since fairseq would split a subword at it

_ESCAPED = "'\"&<>[]|"  # by Moses, as &apos; and so on
# Moses takes a placeholder for punctuation, so it sees a word of disused letters instead.
_PLACEHOLDER_AS_WORD = "\u01f7\u01f6"
_WORD_AS_PLACEHOLDER = re.compile(rf"{_PLACEHOLDER_AS_WORD}([a-h])")
_FIRST_WORD = regex.compile(r"(?<=^\W*)\p{Lu}\p{Ll}*\b(?=.* )")
_FIRST_LETTER = regex.compile(rf"(?<=^[^\w{PLACEHOLDERS}]*)\p{{Ll}}")
_LETTER_AND_MARK = r"\p{L}[,.]$"
_ENOUGH_MARKS = 20
_STRAYS = 0.1  # of the marks, which tokenised text leaves on abbreviations


class Subwords(Protocol):
    def split(self, line: str) -> list[str]:
        """Split a line into subwords. A placeholder becomes its symbol, whatever its spaces."""

    def join(self, pieces: Iterable[str]) -> str:
        """Join subwords into a line, in which each placeholder starts a word."""

    def word_of(self, piece: str) -> str | None:
        """The word that `piece` makes on its own, unless it is part of a longer one."""

    def is_suffix(self, piece: str) -> bool:
        """Whether `piece` adds letters to a whole word, in a script that has case."""


class SubwordModel(Subwords, Protocol):
    """The subword model of one library."""

    SUFFIX: str

    def __init__(self, model: Path, symbols: Iterable[str]) -> None: ...

    @staticmethod
    def learn(lines: Sequence[str], size: int, model: Path) -> list[str]:
        """Write a model of about `size` subwords, and return them."""


def fitted_size(parallel_bytes: int) -> int:
    """4,000 subwords for 10,000 short pairs, and 32,000 for some millions."""
    return min(100 * round(40 * (parallel_bytes / 1.3e6) ** 0.35), 32_000)


class SentencePiece:
    """BPE that spells unseen characters in bytes."""

    SUFFIX = "model"
    _ESCAPES = (("▁", "\ufdd0"), _NARROW_SPACE)  # in noncharacters, which clean text never has
    # An imported model may have no bytes, and then gives an unseen character as it is.
    _SPELT_PLACEHOLDER = re.compile(
        rf"(?:(?<!\S)▁ )?(?:<0xEF> <0xB7> <0xA([0-7])>|([{PLACEHOLDERS}]))"
    )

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
            sentence_iterator=(_escape(line, SentencePiece._ESCAPES) for line in lines),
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
        with replacing(model) as file:
            file.write(written.getvalue())
        learnt = SentencePiece(model).model
        return [learnt.id_to_piece(index) for index in range(_SPECIAL_SYMBOLS, len(learnt))]

    def split(self, line: str) -> list[str]:
        pieces = self.model.encode(_escape(line, self._ESCAPES), out_type=str)
        if PLACEHOLDER.search(line):
            return self._SPELT_PLACEHOLDER.sub(
                self._symbol_of_placeholder, " ".join(pieces)
            ).split()
        return pieces

    @staticmethod
    def _symbol_of_placeholder(spelt: re.Match[str]) -> str:
        return (
            f" {PLACEHOLDER_SYMBOLS[int(spelt[1]) if spelt[1] else PLACEHOLDERS.index(spelt[2])]} "
        )

    def join(self, pieces: Iterable[str]) -> str:
        text = ""
        for are_bytes, run in groupby(pieces, key=is_byte):
            if are_bytes:  # a model may stop in the middle of a character
                spelt = bytes(int(piece[3:5], 16) for piece in run).decode(errors="ignore")
                text += PLACEHOLDER.sub("", spelt)
            else:
                text += "".join(_SPACED_PLACEHOLDERS.get(piece, piece) for piece in run).replace(
                    "▁", " "
                )
        return _unescape(text, self._ESCAPES)

    def word_of(self, piece: str) -> str | None:
        return piece[1:] if piece.startswith("▁") else None

    def is_suffix(self, piece: str) -> bool:
        return piece[0].islower() or piece[0].isupper()


class SubwordNmt:
    """BPE of Sennrich et al. 2016. An unseen character stays a subword that no dictionary has."""

    SUFFIX = "codes"
    _MARK = "@@"
    # What would be mistaken for the mark, for the library's </w> or for fairseq's </s> and <pad>.
    _ESCAPES = (
        *zip(("@@", "</", "<s>", "<pad>", "<unk>"), "\ufdd1\ufdd2\ufdd3\ufdd4\ufdd5", strict=True),
        ("<slot", "\ufdd7"),
        _NARROW_SPACE,
    )

    def __init__(self, model: Path, symbols: Iterable[str] = ()) -> None:
        from subword_nmt.apply_bpe import BPE

        with model.open(encoding="utf-8", newline="\n") as codes:
            self.model = BPE(codes, vocab=set(symbols) or None)

    @staticmethod
    def learn(lines: Sequence[str], size: int, model: Path) -> list[str]:
        from subword_nmt.learn_bpe import learn_bpe

        lines = [_escape(line, SubwordNmt._ESCAPES) for line in lines]
        letters = sorted(_alphabet(lines))
        singles = [letter + mark for letter in letters for mark in ("", SubwordNmt._MARK)]
        merges, codes = max(size - len(singles) - _SPECIAL_SYMBOLS, 1), io.StringIO()
        with contextlib.redirect_stderr(io.StringIO()):  # its progress bar
            # The extra word gives the library the one merge that it cannot do without.
            learn_bpe([*lines, "\ufdef\ufdef \ufdef\ufdef"], codes, merges)
        with replacing(model) as file:
            file.write(codes.getvalue().encode())
        bpe = SubwordNmt(model).model
        counts = Counter(piece for line in lines for piece in bpe.segment_tokens(line.split()))
        return list(dict.fromkeys([*(piece for piece, _ in counts.most_common()), *singles]))

    def split(self, line: str) -> list[str]:
        words = PLACEHOLDER.sub(r" \g<0> ", _escape(line, self._ESCAPES)).split()
        return [
            _SYMBOLS_OF_PLACEHOLDERS.get(piece, piece) for piece in self.model.segment_tokens(words)
        ]

    def join(self, pieces: Iterable[str]) -> str:
        spaced = (_SPACED_PLACEHOLDERS.get(piece, piece) + " " for piece in pieces)
        text = "".join(piece.removesuffix(self._MARK + " ") for piece in spaced)
        return _unescape(text, self._ESCAPES)

    def word_of(self, piece: str) -> str | None:
        return None if piece.endswith(self._MARK) else piece

    def is_suffix(self, piece: str) -> bool:
        return False  # the piece before says whether a word goes on


SCHEMES: dict[str, type[SubwordModel]] = {"sentencepiece": SentencePiece, "subword-nmt": SubwordNmt}


def smallest_size(scheme: type[SubwordModel], lines: Iterable[str]) -> int:
    """The size of a vocabulary of single characters."""
    letters = len(_alphabet(lines))
    return _SPECIAL_SYMBOLS + (letters + 1 + _BYTES if scheme is SentencePiece else 2 * letters)


def is_byte(piece: str) -> bool:
    return _BYTE_PIECE.fullmatch(piece) is not None


def _alphabet(lines: Iterable[str]) -> set[str]:
    return set().union(*lines) - {" "}


def _escape(line: str, escapes: Iterable[tuple[str, str]]) -> str:
    for literal, escaped in escapes:
        line = line.replace(literal, escaped)
    return line


def _unescape(text: str, escapes: Iterable[tuple[str, str]]) -> str:
    """Clean text, but for its placeholders."""
    for literal, escaped in escapes:
        text = text.replace(escaped, literal)
    return single_spaced(re.sub(f"[^{PLACEHOLDERS}]+", lambda between: visible(between[0]), text))


@dataclass(frozen=True)
class Preprocessing:
    moses: bool = False
    escapes: bool = False  # tokenizer.perl without -no-escape
    splits_hyphens: bool = False  # tokenizer.perl -a
    case: Literal["kept", "lower", "true"] = "kept"

    @classmethod
    def evident_from(cls, counts: Mapping[str, int], moses: bool) -> "Preprocessing":
        """Infer the steps from the symbols of a dictionary and their counts."""
        symbols = [symbol for symbol in counts if not is_byte(symbol)]
        text = " ".join(symbols)
        case: Literal["kept", "lower"] = "lower" if text.islower() else "kept"
        if not moses:
            return cls(case=case)
        escapes = "&" in text and not set("'\"") & set(text)
        # Sentencepiece may take @-@ apart, and subword-nmt ends a subword in @@.
        splits_hyphens = "@-@" in text or _count_with("^▁?@$", counts) > _count_with("-", counts)
        return cls(True, escapes, splits_hyphens, case)

    def __str__(self) -> str:
        steps = {
            "Moses' tokens": self.moses,
            "with entities such as &apos;": self.escapes,
            "with hyphens as @-@": self.splits_hyphens,
            "in lower case": self.case == "lower",
            "truecased": self.case == "true",
        }
        return ", ".join(step for step, is_done in steps.items() if is_done) or "plain text"


def is_tokenised(counts: Mapping[str, int]) -> bool | None:
    """Whether commas and full stops stood apart from their words. None if `counts` cannot tell."""
    bare, spaced = (sum(counts.get(start + mark, 0) for mark in ",.") for start in ("", "▁"))
    if bare + spaced < _ENOUGH_MARKS or len(set(counts.values())) == 1:  # or made-up counts
        return None
    if not any(symbol.startswith("▁") for symbol in counts):
        return _count_with(_LETTER_AND_MARK, counts) <= _STRAYS * bare
    if spaced > bare:
        return True
    # A unigram model may keep the space before a mark as a subword of its own.
    if counts.get("▁", 0) < (1 - _STRAYS) * bare:
        return False
    return None


def _count_with(pattern: str, counts: Mapping[str, int]) -> int:
    return sum(count for symbol, count in counts.items() if regex.search(pattern, symbol))


class Preprocessed:
    """Subwords that take and give plain text, though their model was learnt from other."""

    def __init__(self, subwords: Subwords, steps: Preprocessing, language: str) -> None:
        self.subwords, self.steps = subwords, steps
        self.word_of, self.is_suffix = subwords.word_of, subwords.is_suffix
        if steps.moses:
            from sacremoses import MosesDetokenizer, MosesTokenizer

            self.tokenizer = MosesTokenizer(primary_code(language))
            self.detokenizer = MosesDetokenizer(primary_code(language))

    def rewritten(self, line: str) -> str:
        """Rewrite a line as the subword model expects it."""
        if self.steps.case == "lower":
            line = line.lower()
        elif self.steps.case == "true":
            line = _FIRST_WORD.sub(lambda word: self._usual_form(word[0]), line)
        if not self.steps.moses:
            return line
        tokens = self.tokenizer.tokenize(
            _placeholders_as_words(line), self.steps.splits_hyphens, escape=self.steps.escapes
        )
        return _words_as_placeholders(" ".join(tokens))

    def split(self, line: str) -> list[str]:
        return self.subwords.split(self.rewritten(line))

    def join(self, pieces: Iterable[str]) -> str:
        text = self.subwords.join(pieces)
        if self.steps.moses:
            tokens = _placeholders_as_words(text).split()
            text = _words_as_placeholders(
                self.detokenizer.detokenize(tokens, unescape=self.steps.escapes)
            )
        if self.steps.case == "true":
            return _FIRST_LETTER.sub(lambda letter: letter[0].title(), text)
        return text

    def hidden_characters(self, symbols: Iterable[str]) -> list[str]:
        """The characters that the model reads, although its dictionary has them only rewritten."""
        known = set("".join(symbols))
        capitals = sorted("".join(known).upper()) if self.steps.case == "lower" else []
        candidates = [*(_ESCAPED if self.steps.escapes else ""), *capitals]
        return [char for char in candidates if known.issuperset(self.rewritten(char))]

    def _usual_form(self, word: str) -> str:
        """Stand in for a truecasing model. The form that was frequent takes fewer subwords."""
        return min(word.lower(), word, key=lambda form: len(self.subwords.split(form)))


def _placeholders_as_words(text: str) -> str:
    return PLACEHOLDER.sub(
        lambda placeholder: _PLACEHOLDER_AS_WORD + "abcdefgh"[PLACEHOLDERS.index(placeholder[0])],
        text,
    )


def _words_as_placeholders(text: str) -> str:
    return _WORD_AS_PLACEHOLDER.sub(lambda word: PLACEHOLDERS["abcdefgh".index(word[1])], text)
