"""What was done to an imported model's text before it was split: Moses' tokens, and case."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

import regex

from mgnmt_fairseq.text.languages import primary_code
from mgnmt_fairseq.text.subwords import PLACEHOLDER, PLACEHOLDERS, Subwords, is_byte

_ESCAPED = "'\"&<>[]|"  # by Moses, as &apos; and so on
# Moses takes a placeholder for punctuation, so it sees a word of disused letters instead.
_PLACEHOLDER_AS_WORD = "\u01f7\u01f6"
_WORD_AS_PLACEHOLDER = re.compile(rf"{_PLACEHOLDER_AS_WORD}([a-h])")
_FIRST_WORD = regex.compile(r"(?<=^\W*)\p{Lu}\p{Ll}*\b(?=.* )")
_FIRST_LETTER = regex.compile(rf"(?<=^[^\w{PLACEHOLDERS}]*)\p{{Ll}}")
_LETTER_AND_MARK = r"\p{L}[,.]$"
_ENOUGH_MARKS = 20
_STRAYS = 0.1  # of the marks, which tokenised text leaves on abbreviations


@dataclass(frozen=True)
class Preprocessing:
    moses: bool = False
    escapes: bool = False  # tokenizer.perl without -no-escape
    splits_hyphens: bool = False  # tokenizer.perl -a
    case: Literal["kept", "lower", "true"] = "kept"

    @classmethod
    def evident_from(cls, counts: Mapping[str, int], moses: bool) -> "Preprocessing":
        """By the symbols of a dictionary and their counts."""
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
        """As the subword model expects it."""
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
        """Those that the model reads, although its dictionary has them only rewritten."""
        known = set("".join(symbols))
        capitals = sorted("".join(known).upper()) if self.steps.case == "lower" else []
        candidates = [*(_ESCAPED if self.steps.escapes else ""), *capitals]
        return [char for char in candidates if known.issuperset(self.rewritten(char))]

    def _usual_form(self, word: str) -> str:
        """In place of a truecasing model: the form that was frequent takes fewer subwords."""
        return min(word.lower(), word, key=lambda form: len(self.subwords.split(form)))


def _placeholders_as_words(text: str) -> str:
    return PLACEHOLDER.sub(
        lambda placeholder: _PLACEHOLDER_AS_WORD + "abcdefgh"[PLACEHOLDERS.index(placeholder[0])],
        text,
    )


def _words_as_placeholders(text: str) -> str:
    return _WORD_AS_PLACEHOLDER.sub(lambda word: PLACEHOLDERS["abcdefgh".index(word[1])], text)
