"""What a model knows of the language that it reads: its characters, words and script."""

import unicodedata
from collections import Counter
from collections.abc import Iterator
from functools import cached_property, lru_cache

import regex

from mgnmt_fairseq.inference.lexicon import CASED_WORD, guessed_lexicon, lexicon_file, read_lexicon
from mgnmt_fairseq.inference.token_translator import TokenTranslator
from mgnmt_fairseq.networks.tokens import stack
from mgnmt_fairseq.store.model_folder import DATA_BIN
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
_SPELT = -11.5  # nats: few names that were not in training get more, and few words that were less
_ONE_SCRIPT = 0.85  # of the subwords of both languages, if the two share it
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
        self._translator = translator
        self._symbols = [each for each in translator.source.symbols if not is_byte(each)]
        # As they are escaped in the dictionary, not every known character is found there.
        characters = set(" ".join(self._symbols))
        self._seen = characters | {c for c in "\u202f▁" if self._is_one_known_subword(c)}
        path = lexicon_file(translator.folder / DATA_BIN, self.name)
        self._speller = None if path.is_file() else reverse
        self.can_spell = lru_cache(maxsize=1 << 16)(self._can_spell)
        lexicon = read_lexicon(path) if path.is_file() else guessed_lexicon(self.tokens)
        self.usual_form = lru_cache(maxsize=1 << 16)(lexicon)
        self._plain = {
            ord(char): plain
            for char, plain in _PLAIN.items()
            if char not in self._seen and self._seen.issuperset(plain.strip())
        }

    def tokens(self, word: str) -> list[int]:
        return self._translator.source.indices(word)

    def normalise(self, text: str) -> str:
        """With the apostrophes and quotation marks that the model knows best."""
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
    def _apostrophe(self) -> str:
        """A dictionary has the more frequent subwords first."""
        found = (char for symbol in self._symbols for char in symbol if char in _APOSTROPHES)
        return next(found, "'")

    def _can_spell(self, word: str) -> bool:
        """Whether the model, given no source, goes on from a word's first subword to the rest."""
        if self._speller is None:
            return False
        x = self._speller.source.encode(".").expand(2, -1)
        y = stack([self._speller.target.encode(form)[:-1] for form in (word, word.lower())])
        scores = self._speller.plain_decoder.score(*(t.to(self._speller.device) for t in (x, y)))
        return float(scores[:, 1:].sum(1).max()) > _SPELT

    def _unseen(self, text: str) -> list[int]:
        """The places of such characters, outside numbers. Those for private use are slots."""
        unseen = {char for char in set(text) - self._seen if char < "\U00100000"}
        prose = NUMBER.sub(lambda number: " " * len(number[0]), text) if unseen else ""
        return [at for at, char in enumerate(prose) if char in unseen]

    def _foreign_letters(self, text: str) -> Iterator[int]:
        """Only beside letters of the usual script, since some languages have a second one."""
        script = self._script if _NOT_LATIN.search(text) else None
        if script and regex.search(f"[{script}]", text):
            foreign = regex.compile(rf"[\p{{L}}--[{script}\p{{Common}}]]", regex.V1)
            yield from (letter.start() for letter in foreign.finditer(text))

    @cached_property
    def _script(self) -> str | None:
        """The language's usual one according to CLDR, as the inside of a character class."""
        import langcodes

        try:
            language = langcodes.Language.get(self.name)
            code = language.maximize().script if language.is_valid() else None
            script = "".join(rf"\p{{{name}}}" for name in _SCRIPTS.get(code or "", [code]))
            regex.compile(script)
        except (ValueError, regex.error):
            return None
        return script

    def _is_one_known_subword(self, char: str) -> bool:
        pieces = self._translator.source.subwords.split(f"{char}{char}")
        return all(piece in self._symbols or piece == "▁" for piece in pieces)
