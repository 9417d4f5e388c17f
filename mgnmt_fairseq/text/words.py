"""What a word is: the letters of a language, its ordinary words, and their case.

A model reads ordinary text. Capitals and Title Case are undone for it, and put back in its output.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from enum import Enum, auto
from typing import TypeAlias

import regex

from mgnmt_fairseq.text.languages import primary_code
from mgnmt_fairseq.text.literals import without_literals
from mgnmt_fairseq.text.numerals import NUMBER
from mgnmt_fairseq.text.scripts import SPACED_LETTER, UNSPACED, WIDE_PUNCTUATION

# Gives the usual form of a word in any case, or None if it is no ordinary word of the corpus.
Lexicon: TypeAlias = Callable[[str], str | None]

# A number, a run of letters, or one character of a script without spaces.
WORD = regex.compile(rf"{NUMBER.pattern}|{SPACED_LETTER}+|[{UNSPACED}]\p{{M}}*", regex.V1)
CASED_WORD = regex.compile(r"\p{Cased_Letter}[\p{Cased_Letter}\p{M}]*")

# A token runs from space to space. Characters for private use, which stand for what is already
# hidden, are part of it. A script without case writes its particles against foreign words and
# numbers, so its letters end a token too, unless they follow a sign as in a hashtag or a path.
_APART = rf"\s\u2014\u2026\u200b-\u200f{UNSPACED}{WIDE_PUNCTUATION}"
_UNCASED = r"(?![\u00aa\u00ba])\p{Lo}[\p{Lo}\p{Lm}\p{M}\u200c\u200d]*"
_PARTICLE = rf"(?![{UNSPACED}])\p{{Lo}}[\p{{M}}\u0640]*"
_TOKEN = regex.compile(
    rf"(?<![^\s(])(?:[#@]\w*\p{{Lo}}\w*|[\p{{S}}%&*:_/\\]+{_PARTICLE}\S*)"
    rf"|(?:{_UNCASED}|\.{{3,}})(*SKIP)(*FAIL)"
    rf"|(?:(?<=[!-~][/\\_=]){_UNCASED}|(?!\.{{3}})[^{_APART}\p{{Lo}}]|[\u00aa\u00ba\u200c\u200d])+"
)
# The ordinary punctuation at the edges of a token.
_QUOTES = r"\"'\p{Pi}\p{Pf}\u201a\u201e"
_OPENING, _CLOSING = rf"[{_QUOTES}(\[\u00a1\u00bf]", rf"[{_QUOTES})\]\p{{Terminal_Punctuation}}]"
_CLOSERS = {"(": ")", "[": "]", '"': '"', "'": "'"}
_LEADING = regex.compile(
    rf"(?:(?<=\p{{Lo}}\p{{M}}*){_CLOSING}+|(?<={_PARTICLE})[-\u05be])?(?:({_OPENING})(?!\1))*"
)
_TRAILING = regex.compile(rf"(?r)(?:(?<=[\w\p{{Co}}])-)?{_CLOSING}*")
# An emoticon, an option such as -? and a quoted sign only look like punctuation.
_SIGNS = regex.compile(
    rf"(?:[:;]-?[()DP]|[\p{{S}}#%@&*-][?!]|(?<=[{_QUOTES}])[!-~](?<!\w)(?=[{_QUOTES}]))"
    rf"(?={_CLOSING}*$)"
)
TOKEN_START = (
    rf"(?<=(?:^|[{_APART}]|\p{{Lo}}[\p{{M}}\u0640]*[-\u05be:,]?){_OPENING}*)(?!(?<={_PARTICLE})-)"
)
TOKEN_END = rf"(?={_CLOSING}*(?:$|[{_APART}]|\p{{Lo}})|-\p{{L}}{{3,}}\b)"
# A token that is a word in any language: it may have hyphens or elisions, or be an abbreviation.
_PIECE = rf"(?:\p{{Lu}}?\p{{L}}(?:\.\p{{L}}(?!\p{{L}}))+\.?|{SPACED_LETTER}++|\p{{Co}})"
_JOINER = r"[-'\u2010\u2011\u2013\u2018\u2019\u00b4\u00b7]|--"
WORD_TOKEN = regex.compile(rf"{_PIECE}(?:(?:{_JOINER}){_PIECE})*|\d+|.", regex.V1)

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

_LONG_WORD = 4  # Titles may leave words of fewer letters small, and acronyms are seldom longer.
_WITHOUT_CAPITAL = dict.fromkeys(map(ord, "ß" + SPARE_LETTERS))
_PLAINLY_ORDINARY = regex.compile(rf"\b\p{{Ll}}{{{_LONG_WORD + 1},}}\b")
_WORD_START = regex.compile(r"(?<![\w'\u2019])\p{Ll}[\p{L}\p{M}]*")
_AFTER_APOSTROPHE = regex.compile(r"(?<=\w['\u2019])\p{Ll}{1,2}\b")
_INNER_CAPITAL = regex.compile(r"(?<=[\w,\p{Co}] )\p{Lu}\p{Ll}+\b")  # that no punctuation explains
_UNCASED_LETTER = regex.compile(r"\p{Lo}")
_STARTS_SENTENCE = regex.compile(r"\p{Lu}|\p{Lo}.*\p{Sentence_Terminal}$")
_DOTTED_I = ("tr", "az")  # languages in which the capital of i is İ


def token_cores(text: str) -> Iterator[tuple[int, int, tuple[int, int]]]:
    """The start and the end of each token without its punctuation, and the span to copy.

    If the token is no word, the marks that pair with its own belong to it, as in :a: or f(x).
    A token that is surely no word has an empty core.
    """
    for token in _TOKEN.finditer(text):
        low, high = token.span()
        if token[0].isalpha():
            yield low, high, (low, high)
            continue
        start = leading.end() if (leading := _LEADING.match(text, low, high)) else low
        end = trailing.start() if (trailing := _TRAILING.match(text, start, high)) else high
        if signs := _SIGNS.match(text, start, high):
            yield start, start, signs.span()
        elif start < end:
            yield start, end, _balanced(text, start, end, low, high)


def _balanced(text: str, start: int, end: int, low: int, high: int) -> tuple[int, int]:
    def surplus(mark: str, partner: str) -> int:
        count = text.count(mark, start, end)
        return count % 2 if mark == partner else count - text.count(partner, start, end)

    while end < high:
        opening = next((each for each, closing in _CLOSERS.items() if closing == text[end]), "")
        if (opening and surplus(opening, text[end]) > 0) or text[start] == text[end] != ".":
            end += 1
        elif opening == "[" and start > low and text[start - 1] == "[":
            start, end = start - 1, end + 1
        else:
            break
    while start > low and surplus(_CLOSERS.get(text[start - 1], "\0"), text[start - 1]) > 0:
        start -= 1
    return start, end


def shape_of(core: str) -> str:
    """A token's signs, with 0 for its digits, a for one or two letters, and w for more."""
    letters = regex.sub(r"[\p{L}\p{M}\p{Co}]+", lambda run: "aw"[len(run[0]) > 2], core)
    return regex.sub(r"\d+", "0", letters)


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


class Style(Enum):
    ORDINARY = auto()
    CAPITALS = auto()
    TITLE = auto()  # Dogs Run in the Park
    EVERY_WORD = auto()  # Dogs Run In The Park


def style_of(sentence: str, lexicon: Lexicon) -> Style:
    if _PLAINLY_ORDINARY.search(sentence):
        return Style.ORDINARY
    words = CASED_WORD.findall(_AFTER_APOSTROPHE.sub("", sentence))
    if len(_UNCASED_LETTER.findall(sentence)) >= len(words):  # a few foreign words have no style
        return Style.ORDINARY
    if words and all(map(is_in_capitals, words)):
        usual = [form for form in map(lexicon, words) if form]
        is_raised = not all(map(is_in_capitals, usual))
        is_acronym = len(words) == 1 and len(words[0]) <= _LONG_WORD
        is_acronym = (is_acronym or len(usual) == len(words)) and not is_raised
        return Style.ORDINARY if is_acronym or max(map(len, words)) < 2 else Style.CAPITALS
    small = [word for word in words if word.islower()]
    if len(words) < 2 or words[0].islower():
        return Style.ORDINARY
    raised = sum((lexicon(word) or "").islower() for word in _INNER_CAPITAL.findall(sentence))
    if not small:
        return Style.EVERY_WORD if raised else Style.ORDINARY
    least = max(2 * sum(len(word) >= _LONG_WORD for word in small), len(small) / 2)
    if sentence.endswith("."):  # as few titles do, while a sentence may have a name or two
        least = max(least, len(small) + 1)
    return Style.TITLE if raised >= least else Style.ORDINARY


def is_in_capitals(word: str) -> bool:
    return word.translate(_WITHOUT_CAPITAL).isupper()


def lowered(word: str, language: str) -> str:
    if language in _DOTTED_I:
        word = word.replace("İ", "i").replace("I", "\u0131")
    return word.lower()


def in_capitals(text: str, language: str) -> str:
    return (text.replace("i", "İ") if language in _DOTTED_I else text).upper()


def with_source_initial(output: str, source: str, language: str, lexicon: Lexicon) -> str:
    """A label keeps its capital, and a clause from the middle of a sentence gets none."""
    word = CASED_WORD.match(output)
    if word and word[0].islower() and _STARTS_SENTENCE.match(source):
        return in_capitals(output[0], language) + output[1:]
    if word and source[:1].islower() and word[0].istitle():
        small = lowered(word[0], language)
        return small + output[word.end() :] if lexicon(small) == small else output
    return output


def in_style(text: str, style: Style, language: str) -> str:
    if style is Style.ORDINARY:
        return text
    if style is Style.CAPITALS:
        return in_capitals(text, language)

    def raised(word: regex.Match[str]) -> str:
        stays_small = style is Style.TITLE and len(word[0]) < _LONG_WORD
        if stays_small and word.start() > 0 and CASED_WORD.search(text, word.end()):
            return word[0]
        return in_capitals(word[0][0], language) + word[0][1:]

    return _WORD_START.sub(raised, text)
