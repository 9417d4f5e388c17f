"""What a word is: the letters of a language, and its ordinary words in their usual case."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias

import regex

from mgnmt_fairseq.text.languages import primary_code
from mgnmt_fairseq.text.literals import without_literals
from mgnmt_fairseq.text.numerals import NUMBER
from mgnmt_fairseq.text.scripts import SPACED_LETTER, UNSPACED

# Gives the usual form of a word in any case, or None if it is no ordinary word of the corpus.
Lexicon: TypeAlias = Callable[[str], str | None]

# A number, a run of letters, or one character of a script without spaces.
WORD = regex.compile(rf"{NUMBER.pattern}|{SPACED_LETTER}+|[{UNSPACED}]\p{{M}}*", regex.V1)
CASED_WORD = regex.compile(r"\p{Cased_Letter}[\p{Cased_Letter}\p{M}]*")

# Small letters that belong to no script and have no capitals: a mathematical Greek alphabet.
SPARE_LETTERS = "".join(map(chr, range(0x1D7AA, 0x1D7C3)))
_SPARE_LETTER = regex.compile(f"[{SPARE_LETTERS}]")
# A token with a digit or a sign in it, such as max_size, whose pieces are not words.
_NO_WORD = regex.compile(r"(?<!\S)(?=\S*?(?:[\p{S}_@#\\]|\w[.:]\w\w|\d\.\p{L})|-)[^\s\p{Lo}]+")

_MOST_WORDS = 200_000
_LEARNT_NAME = 30  # A model copies a name unaided if the parallel text has it so many times.
_LETTERS_A_SUBWORD = 2.6  # The subwords of a word that was frequent in training are this long.
_CAPITALISE_NOUNS = {"de", "lb", "gsw", "nds", "bar", "ksh", "frr", "stq", "pdc"}
_ARTICLE = (
    r"(?i:d(?:er|ie|as|en|em|es)|(?:k?ein|[msd]ein|ihr|unser|eur|dies|jed|jen|all|viel|einig|"
    r"mehrer|beid|ander|welch|solch|manch)(?:e[mnrs]?)?|dessen|deren|[aiu]ns|[ai]m|beim|vom|zu[mr]|"
    r"etwas|\d+\.?|zwei|drei|vier|fünf|sechs|sieben|acht|neun|zehn)"
)
_ADJECTIVE = (
    r"\p{Ll}[\w-]+e[mnrs]?(?<!\b(?:neben|hinter|unter|über|gegen|ohne|oder|aber|wegen|zwischen|"
    r"wie|sowie|nachdem|indem|seitdem|außerdem|trotzdem))"
)
# What comes next is a common noun. An adjective looks like a verb, except after a preposition.
_BEFORE_NOUN = regex.compile(
    rf"(?<=\b(?:{_ARTICLE}|(?:mit|in|aus|von|auf|an|vor|für) {_ADJECTIVE}|(?=\w+em\b){_ADJECTIVE})"
    rf"(?:,? {_ADJECTIVE}){{0,3}} [\"„»]?)"
)


class Alphabet:
    """The signs and digits that a language writes as letters, as Wixarika does with +.

    `encode` turns them into real letters wherever they are part of a word. Every pattern for
    words, numbers and signs can then be the same for all languages.
    """

    def __init__(self, signs: str = "") -> None:
        self.signs = signs = signs[: len(SPARE_LETTERS)]
        self.letters = SPARE_LETTERS[: len(signs)]
        self._encoding = str.maketrans(signs, self.letters)
        self._decoding = str.maketrans(self.letters, signs)
        sign = "[" + "".join(rf"\U{ord(char):08x}" for char in signs or " ") + "]"
        # Punctuation that may be a letter is still punctuation at the end of a word.
        self._word = regex.compile(
            rf"(?<![\w/\\]|\w[.:=])(?={sign}*+\p{{L}})(?:[\p{{L}}\p{{M}}]|{sign})+"
            rf"(?<!\p{{Terminal_Punctuation}})(?![\w\\]|(?!{sign})[.:=]\w)"
        )

    def encode(self, text: str) -> str:
        if not self.signs:
            return text
        return self._word.sub(lambda word: word[0].translate(self._encoding), text)

    def decode(self, text: str) -> str:
        return text.translate(self._decoding) if self.signs else text


def listed_lexicon(words: Iterable[str]) -> Lexicon:
    """Takes encoded words. A list from before alphabets were learnt has only their pieces."""
    forms = {word.lower(): word for word in words}

    def usual_form(word: str) -> str | None:
        small = word.lower()
        if small in forms or small.isascii():
            return forms.get(small)
        return small if all(each in forms for each in _SPARE_LETTER.split(small) if each) else None

    return usual_form


def guessed_lexicon(encode: Callable[[str], list[int]]) -> Lexicon:
    """Guesses for a model without a list of words: the subwords of a frequent word are long."""

    def usual_form(word: str) -> str | None:
        form = fewest_subwords(word, encode)
        size = len(encode(form))
        if size > 1 and word.istitle() and len(encode(word)) == size:
            form = word  # no sign that its capital is unusual
        return form if size == 1 or len(form) >= _LETTERS_A_SUBWORD * size else None

    return usual_form


def fewest_subwords(word: str, encode: Callable[[str], list[int]]) -> str:
    """The word in the case that takes the fewest subwords, or else the more frequent ones."""
    forms = (word.lower(), word.capitalize(), word.upper())
    return min(forms, key=lambda form: (len(tokens := encode(form)), tokens[0]))


def capitalises_nouns(language: str) -> bool:
    return primary_code(language) in _CAPITALISE_NOUNS


def follows_article(text: str, start: int) -> bool:
    """Whether the German word at `start` stands where a common noun would, and a name not."""
    return _BEFORE_NOUN.match(text, start) is not None


def ordinary_words(
    pairs: Iterable[tuple[str, str]], monolingual: Iterable[str], language: str
) -> list[str]:
    """The words of the pairs' first sides and of `monolingual`, without the rarer names."""
    counts, copied, first = Counter[str](), Counter[str](), Counter[str]()
    for line, translation in pairs:
        words = CASED_WORD.findall(_NO_WORD.sub("", without_literals(line)))
        leading = int(bool(words) and line.find(words[0]) <= 1)
        first.update(words[:leading])
        counts.update(words[leading:])
        copied.update(word for word in words if word[0].isupper() and word in translation)
    for word, count in copied.items():
        if 2 * count > counts[word] + first[word] and count < _LEARNT_NAME:
            del counts[word], first[word]
            if counts[word.lower()] < count:  # or NATO would pass for "nato" in capitals
                del counts[word.lower()]
    nouns = capitalises_nouns(language)
    counts.update(_surely_ordinary(monolingual, nouns, counts))
    forms: dict[str, str] = {}
    for word, _ in counts.most_common(_MOST_WORDS):
        forms.setdefault(word.lower(), word)
    for word in first:  # whose usual case is unknown if they only ever began a sentence
        forms.setdefault(word.lower(), word.lower() if word.istitle() and not nouns else word)
    return sorted(forms.values())  # In the order counted, rare words would spell out sentences.


def _surely_ordinary(lines: Iterable[str], nouns: bool, known: Counter[str]) -> Iterator[str]:
    """Without a translation, only its case or its place shows that a word is no name."""
    for line in lines:
        for match in CASED_WORD.finditer(line):
            word, start = match[0], match.start()
            if (
                word.islower()
                or (start and word in known)
                or (nouns and follows_article(line, start))
            ):
                yield word
