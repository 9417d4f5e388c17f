"""What a model knows of one of its languages: its characters, words, spelling and conventions."""

import math
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache, cached_property, lru_cache
from operator import add

import regex

from mgnmt_fairseq.inference.token_translator import TokenTranslator
from mgnmt_fairseq.store.subword_files import Tokenizer, read_conventions, read_words
from mgnmt_fairseq.text.checks import QUOTE
from mgnmt_fairseq.text.languages import primary_code
from mgnmt_fairseq.text.scripts import SPACED_LETTER, usual_script
from mgnmt_fairseq.text.subwords import is_byte
from mgnmt_fairseq.text.words import CASED_WORD, Alphabet, Lexicon, guessed_lexicon, listed_lexicon

_APOSTROPHES = "'\u2019\u02bc"
# Plain forms, for the typographic ones that a model has not seen.
_PLAIN = {
    **dict.fromkeys("\u2018\u2019\u201a\u2039\u203a", "'"),
    **dict.fromkeys("\u2010\u2011", "-"),
    **dict.fromkeys("\u200b\u200c\u200d\u200e\u200f\u061c\u180e\u0640", ""),
    "\u202f": " ",
}
_QUOTATIONS = (
    *('"{}"', "\u201c{}\u201d", "\u201e{}\u201c", "\u201e{}\u201d", "\u201d{}\u201d"),
    *("\u00ab{}\u00bb", "\u00ab {} \u00bb", "\u00bb{}\u00ab", "\u300c{}\u300d"),
)
_VARIANT = regex.compile(
    rf"(?P<apostrophe>(?<=\p{{L}})(?:[{_APOSTROPHES}]|[\u2018\u00b4](?=\p{{L}})))|[{''.join(_PLAIN)}]"
    rf"|(?P<quote>{QUOTE.pattern})"
    # Most text in these scripts leaves out its stress marks or vowel points.
    r"|(?P<letter>[\p{Cyrillic}\p{Arabic}\p{Hebrew}])\p{Mn}+"
)
# Punctuation that is no hyphen within a word, and does not stand for a word as % does.
_PUNCTUATION = regex.compile(r"(?!(?<=\w)-\w|[%\u2030\u00a7#&@/])[\p{P}\p{Cf}]")
_NOT_LATIN = regex.compile(r"[\p{L}--[\p{Latin}\p{Common}]]", regex.V1)
# A Korean particle is no part of the Latin name that it follows.
_SPACED_WORD = regex.compile(
    rf"{CASED_WORD.pattern}|[{SPACED_LETTER}--\p{{Cased_Letter}}]+", regex.V1
)
_CACHED_WORDS = 1 << 16
# With so many letters a subword, a word counts as familiar by so many nats, and no model is asked.
_LONG_SUBWORDS, _FAMILIAR = 3.3, 4.0
# The log-probability of a typical name under each model of spelling: for the word, and a letter.
_NAME_BY_LETTERS, _NAME_BY_SUBWORDS = (5.0, -3.2), (0.3, -2.0)


class Language:
    """One language of a model. Its methods take text that is encoded by its `alphabet`."""

    def __init__(self, tokenizer: Tokenizer, writer: TokenTranslator | None = None) -> None:
        """`writer` translates into the language. It is asked what an older model did not store."""
        self.tokenizer, self._writer = tokenizer, writer
        self.name, self.code = tokenizer.language, primary_code(tokenizer.language)
        self.conventions = read_conventions(tokenizer)
        self.alphabet = Alphabet(self.conventions.letters)
        self.symbols = [each for each in tokenizer.symbols if not is_byte(each)]
        self.seen = {*" ".join(self.symbols), *self.alphabet.letters}
        self.seen |= set(filter(self._is_known_when_escaped, "\u202f▁"))
        self.tokens = lru_cache(_CACHED_WORDS)(self._tokens)
        self.familiarity = lru_cache(_CACHED_WORDS)(self._familiarity)
        self.shares_script = cache(self._shares_script)
        self._plain = {
            char: plain
            for char, plain in _PLAIN.items()
            if char not in self.seen and self.seen.issuperset(plain.strip())
        }

    @cached_property
    def words(self) -> list[str] | None:
        """The ordinary words of the training text, if the model has a list of them."""
        words = read_words(self.tokenizer.data_bin, self.name)
        return words and self.alphabet.encode(" ".join(words)).split()

    @cached_property
    def usual_form(self) -> Lexicon:
        if self.words is not None:
            return listed_lexicon(self.words)
        return lru_cache(_CACHED_WORDS)(guessed_lexicon(self.tokens))

    @cached_property
    def quotes(self) -> Sequence[str]:
        """The usual opening and closing quotation marks, with any spaces inside them."""
        if self.conventions.quotes or not (writer := self._writer):
            return self.conventions.quotes or ('"', '"')
        forms = [each for each in _QUOTATIONS if self.seen.issuperset(each.format(""))] or ['"{}"']
        scores = writer.log_probs(
            [writer.source.encode('"A".')] * len(forms),
            [writer.target.encode(form.format("A")) for form in forms],
        )
        return max(zip((each[:-1].sum() for each in scores), forms, strict=True))[1].split("{}")

    def knows(self, word: str) -> bool:
        """Whether it is surely a word of the training text, in any case."""
        form = self.usual_form(word)
        return form is not None and (self.words is not None or len(self.tokens(form)) == 1)

    def plain_forms(self, text: str) -> Iterator[tuple[int, int, str]]:
        """Edits that give a text the apostrophes, quotation marks and accents of the corpus."""
        has_unseen_quote = '"' in self.seen and not self.seen.issuperset(QUOTE.findall(text))
        for found in _VARIANT.finditer(text):
            plain = (
                '"' if found["quote"] and has_unseen_quote else self._plain.get(found[0], found[0])
            )
            if found["apostrophe"]:
                plain = self._apostrophe
            elif found["letter"] in self.seen:
                plain = "".join(filter(self.seen.__contains__, found[0]))
            yield found.start(), found.end(), plain

    def unseen_punctuation(self, text: str) -> list[int]:
        return [at for at in self._unseen(text) if _PUNCTUATION.match(text, at)]

    def unknown_runs(self, text: str) -> list[tuple[int, int]]:
        """The spans of words that have an unseen character, or are in a foreign script."""
        if not (places := {*self._unseen(text), *self._foreign_letters(text)}):
            return []
        for word in _SPACED_WORD.finditer(text):
            span = range(*word.span())
            if not places.isdisjoint(span):
                is_ordinary = word[0].lower() != word[0].upper() and self.usual_form(word[0])
                (places.difference_update if is_ordinary else places.update)(span)
        marked = "".join("\0" if at in places else char for at, char in enumerate(text))
        return [run.span() for run in regex.finditer(r"\x00+(?: \x00+)*", marked)]

    def foreign_letters(self, text: str) -> list[regex.Match[str]]:
        """The letters that are not of the language's usual script."""
        may_have_any = self.conventions.usual_script and _NOT_LATIN.search(text)
        script = usual_script(self.name) if may_have_any else None
        foreign = rf"[\p{{L}}--[{script}\p{{Common}}]]"
        return list(regex.finditer(foreign, text, regex.V1)) if script else []

    def _shares_script(self, other: "Language") -> bool:
        """Whether nearly all the subwords of both languages are in one script."""
        symbols = (each for each in {*self.symbols, *other.symbols} if each[0] != "<")
        letters = Counter(symbol[1] for symbol in symbols if symbol[1:2].isalpha())
        scripts = Counter[str]()
        for letter, count in letters.items():
            scripts[unicodedata.name(letter, "?").split()[0]] += count
        return max(scripts.values(), default=0) >= 0.85 * scripts.total()

    @cached_property
    def _apostrophe(self) -> str:
        """The commonest one. A dictionary has the more frequent subwords first."""
        return next((char for each in self.symbols for char in each if char in _APOSTROPHES), "'")

    @cached_property
    def _letter_model(self) -> "_LetterModel":
        return _LetterModel(self.words or [])

    def _tokens(self, word: str) -> list[int]:
        return self.tokenizer.indices(self.alphabet.decode(word))

    def _familiarity(self, word: str) -> float:
        """The nats by which a word is spelt more like an ordinary word than like a name.

        They are above 0 for most words, and below it for nine names in ten.
        """
        if self.words is not None:
            log_prob, typical = self._letter_model.log_prob(word), _NAME_BY_LETTERS
        elif len(word) >= _LONG_SUBWORDS * min(map(len, map(self.tokens, (word, word.lower())))):
            return _FAMILIAR
        elif (writer := self._writer) is None:
            return _FAMILIAR if self.usual_form(word) else -_FAMILIAR
        else:  # How surely does a translator without a source go on from the first subword?
            forms = map(self.alphabet.decode, (word.capitalize(), word.lower()))
            targets = [writer.target.encode(form) for form in forms]
            scores = writer.log_probs([writer.source.encode(".")] * 2, targets)
            log_prob, typical = max(float(each[1:-1].sum()) for each in scores), _NAME_BY_SUBWORDS
        return log_prob - typical[0] - typical[1] * len(word)

    def _unseen(self, text: str) -> list[int]:
        """Digits are left to the rules for numbers, and characters for private use are hidden."""
        unseen = {c for c in set(text) - self.seen if c < "\U00100000" and not c.isdecimal()}
        return [at for at, char in enumerate(text) if char in unseen] if unseen else []

    def _foreign_letters(self, text: str) -> Iterator[int]:
        """They count only beside letters of the usual script, as some languages have two."""
        foreign = self.foreign_letters(text)
        if foreign and regex.search(f"[{usual_script(self.name)}]", text):
            yield from (letter.start() for letter in foreign)

    def _is_known_when_escaped(self, char: str) -> bool:
        pieces = self.tokenizer.subwords.split(char + char)
        return all(piece in self.symbols or piece == "▁" for piece in pieces)


class _LetterModel:
    """Letter 5-grams with Dirichlet smoothing, from at most 10,000 words of a list."""

    _ORDER, _SMOOTHING, _UNIFORM = 5, 3, 1 / 40

    def __init__(self, words: Sequence[str]) -> None:
        text = f" {' '.join(words[:: len(words) // 10_000 + 1]).lower()} "
        self.counts = Counter({"": len(text)})
        ngrams: Sequence[str] = text
        for size in range(1, self._ORDER + 1):
            self.counts.update(ngrams)
            ngrams = list(map(add, ngrams, text[size:]))

    def log_prob(self, word: str) -> float:
        text, total = f" {word.lower()} ", 0.0
        for end in range(1, len(text)):
            chance = self._UNIFORM
            for start in range(end, max(end - self._ORDER, -1), -1):
                seen = self.counts[text[start : end + 1]] + self._SMOOTHING * chance
                chance = seen / (self.counts[text[start:end]] + self._SMOOTHING)
            total += math.log(chance)
        return total
