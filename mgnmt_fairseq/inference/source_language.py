"""What a model knows of the language that it reads: its characters, words and script."""

import unicodedata
from collections import Counter
from collections.abc import Iterator
from functools import cache, cached_property, lru_cache

import regex

from mgnmt_fairseq.inference.lexicon import (
    CASED_WORD,
    Lexicon,
    guessed_lexicon,
    listed_lexicon,
    read_words,
)
from mgnmt_fairseq.inference.spelling import LetterModel, familiarity_to
from mgnmt_fairseq.inference.token_translator import TokenTranslator
from mgnmt_fairseq.store.subword_files import Tokenizer
from mgnmt_fairseq.text.languages import primary_code
from mgnmt_fairseq.text.numerals import NUMBER
from mgnmt_fairseq.text.spans import SPACED_LETTER
from mgnmt_fairseq.text.subwords import is_byte

_APOSTROPHES = "'\u2019\u02bc"
_APOSTROPHE = regex.compile(rf"(?<=\p{{L}})[{_APOSTROPHES}]|[\u2018\u00b4](?<=\p{{L}}.)(?=\p{{L}})")
# Plain forms, for the typographic ones that a model has not seen.
_PLAIN = {
    **dict.fromkeys("\u201c\u201d\u201e\u00ab\u00bb", '"'),
    **dict.fromkeys("\u2018\u2019\u201a\u2039\u203a", "'"),
    **dict.fromkeys("\u2010\u2011", "-"),
    **dict.fromkeys("\u200b\u200c\u200d\u200e\u200f\u061c\u180e\u0640", ""),
    "\u202f": " ",
}
_SCRIPTS = {
    "Hans": ["Han"],
    "Hant": ["Han"],
    "Jpan": ["Han", "Hiragana", "Katakana"],
    "Kore": ["Han", "Hangul"],
}
_PUNCTUATION = {"Pc", "Pd", "Ps", "Pe", "Pi", "Pf", "Po", "Cf"}  # Unicode's categories
# From so many letters a subword, a word is familiar by so many nats, and no model is asked.
_LONG_SUBWORDS, _FAMILIAR = 3.3, 4.0
_CACHED_WORDS = 1 << 16
_ONE_SCRIPT = 0.85  # of the subwords of both languages, if the two share it
# A letter with the stress marks or vowel points that most text in its script leaves out.
_READING_AIDS = regex.compile(r"[\p{Cyrillic}\p{Arabic}\p{Hebrew}]\p{Mn}+")
_NUMBER_OR_RANGE = regex.compile(rf"{NUMBER.pattern}|(?<=\d)\u2013(?=\d)")
_NOT_LATIN = regex.compile(r"[\p{L}--[\p{Latin}\p{Common}]]", regex.V1)
_WORDLIKE = regex.compile(r"(?<=\w)-\w|[%\u2030\u00a7#&@/]")
# A Korean particle is no part of the Latin name that it follows.
_SPACED_WORD = regex.compile(
    rf"{CASED_WORD.pattern}|[{SPACED_LETTER}--\p{{Cased_Letter}}]+", regex.V1
)


class SourceLanguage:
    def __init__(self, translator: TokenTranslator, reverse: TokenTranslator | None = None) -> None:
        """`reverse` writes the language. It is asked about words if there is no list of them."""
        self.name = translator.direction.source
        self.code = primary_code(self.name)
        self._translator, self._reverse = translator, reverse
        self._symbols = [each for each in translator.source.symbols if not is_byte(each)]
        # As they are escaped in the dictionary, not every known character is found there.
        characters = set(" ".join(self._symbols))
        self._seen = characters | {c for c in "\u202f▁" if self._is_one_known_subword(c)}
        self._indices = lru_cache(_CACHED_WORDS)(translator.source.indices)
        self._words = read_words(translator.source.data_bin, self.name)
        self.has_word_list = self._words is not None
        self.usual_form = _lexicon(self._words, translator.source)
        self.familiarity = lru_cache(_CACHED_WORDS)(self._familiarity)
        self._plain = {
            ord(char): plain
            for char, plain in _PLAIN.items()
            if char not in self._seen and self._seen.issuperset(plain.strip())
        }

    def knows(self, word: str) -> bool:
        """Whether it is surely a word of the training text, in any case."""
        form = self.usual_form(word)
        return form is not None and (self.has_word_list or len(self.tokens(form)) == 1)

    def tokens(self, word: str) -> list[int]:
        return self._indices(word)

    def normalise(self, text: str) -> str:
        """With the apostrophes, quotation marks and reading aids that the model knows best."""
        text = _READING_AIDS.sub(self._without_unseen_marks, text)
        return _APOSTROPHE.sub(self._apostrophe, text).translate(self._plain)

    def unseen_punctuation(self, text: str) -> list[int]:
        """Its places, but for hyphens within words, and signs such as % that stand for one."""
        places = (at for at in self._unseen(text) if unicodedata.category(text[at]) in _PUNCTUATION)
        return [at for at in places if not _WORDLIKE.match(text, at)]

    def unknown_runs(self, text: str) -> list[tuple[int, int]]:
        """Unseen characters with the words that hold them, and words in a foreign script."""
        places = set(self._unseen(text))
        places.update(self._foreign_letters(text))
        if not places:
            return []
        for word in _SPACED_WORD.finditer(text):
            span = range(*word.span())
            if not places.isdisjoint(span):
                is_ordinary = word[0].lower() != word[0].upper() and self.usual_form(word[0])
                (places.difference_update if is_ordinary else places.update)(span)
        marked = "".join("\0" if at in places else char for at, char in enumerate(text))
        return [run.span() for run in regex.finditer(r"\x00+(?: \x00+)*", marked)]

    def foreign_to_target(self, output: str) -> list[str]:
        """The letters of an output that are neither Latin nor of the target language's script."""
        if self.shares_script or not (script := _script_of(self._translator.direction.target)):
            return []
        return regex.findall(rf"[\p{{L}}--[{script}\p{{Latin}}\p{{Common}}]]", output, regex.V1)

    @cached_property
    def shares_script(self) -> bool:
        """With the target language, judged by the subwords of both."""
        symbols = {*self._symbols, *self._translator.target.symbols}
        letters = Counter(symbol[1] for symbol in symbols if len(symbol) > 1 and symbol[0] != "<")
        scripts = Counter[str]()
        for letter, count in letters.items():
            if letter.isalpha():
                scripts[unicodedata.name(letter, "?").split()[0]] += count
        return max(scripts.values(), default=0) >= _ONE_SCRIPT * scripts.total()

    @cached_property
    def target_form(self) -> Lexicon:
        """As `usual_form`, for a word of the target language."""
        translator = self._translator
        words = read_words(translator.source.data_bin, translator.direction.target)
        return _lexicon(words, translator.target)

    @cached_property
    def _apostrophe(self) -> str:
        """A dictionary has the more frequent subwords first."""
        found = (char for symbol in self._symbols for char in symbol if char in _APOSTROPHES)
        return next(found, "'")

    def _familiarity(self, word: str) -> float:
        """Nats by which its spelling is that of an ordinary word and not of a name."""
        if self._words is not None:
            return self._letter_model.familiarity(word)
        size = min(len(self.tokens(form)) for form in (word, word.lower()))
        if len(word) >= _LONG_SUBWORDS * size:
            return _FAMILIAR
        if self._reverse is None:
            return _FAMILIAR if self.usual_form(word) else -_FAMILIAR
        return familiarity_to(self._reverse, word)

    @cached_property
    def _letter_model(self) -> LetterModel:
        return LetterModel(self._words or [])

    def _without_unseen_marks(self, letter: regex.Match[str]) -> str:
        if letter[0][0] not in self._seen:  # the word is copied as it is
            return letter[0]
        return "".join(char for char in letter[0] if char in self._seen)

    def _unseen(self, text: str) -> list[int]:
        """The places of such characters, outside numbers. Those for private use are slots."""
        unseen = {char for char in set(text) - self._seen if char < "\U00100000"}
        prose = _NUMBER_OR_RANGE.sub(lambda number: " " * len(number[0]), text) if unseen else ""
        return [at for at, char in enumerate(prose) if char in unseen]

    def _foreign_letters(self, text: str) -> Iterator[int]:
        """Only beside letters of the usual script, since some languages have a second one."""
        script = _script_of(self.name) if _NOT_LATIN.search(text) else None
        if script and regex.search(f"[{script}]", text):
            foreign = regex.compile(rf"[\p{{L}}--[{script}\p{{Common}}]]", regex.V1)
            yield from (letter.start() for letter in foreign.finditer(text))

    def _is_one_known_subword(self, char: str) -> bool:
        pieces = self._translator.source.subwords.split(f"{char}{char}")
        return all(piece in self._symbols or piece == "▁" for piece in pieces)


def _lexicon(words: list[str] | None, tokenizer: Tokenizer) -> Lexicon:
    if words is not None:
        return listed_lexicon(words)
    return lru_cache(_CACHED_WORDS)(guessed_lexicon(tokenizer.indices))


@cache
def _script_of(name: str) -> str | None:
    """A language's usual one according to CLDR, as the inside of a character class."""
    import langcodes

    try:
        language = langcodes.Language.get(name)
        code = language.maximize().script if language.is_valid() else None
        script = "".join(rf"\p{{{each}}}" for each in _SCRIPTS.get(code or "", [code]))
        regex.compile(script)
    except (ValueError, regex.error):
        return None
    return script
