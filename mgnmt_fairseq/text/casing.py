"""Capitals and Title Case: a model reads ordinary text, and its output gets the style back."""

from enum import Enum, auto

import regex

from mgnmt_fairseq.text.words import CASED_WORD, SPARE_LETTERS, Lexicon

_LONG_WORD = 4  # Titles may leave words of fewer letters small, and acronyms are seldom longer.
_WITHOUT_CAPITAL = dict.fromkeys(map(ord, "ß" + SPARE_LETTERS))
_PLAINLY_ORDINARY = regex.compile(rf"\b\p{{Ll}}{{{_LONG_WORD + 1},}}\b")
_WORD_START = regex.compile(r"(?<![\w'\u2019])\p{Ll}[\p{L}\p{M}]*")
_AFTER_APOSTROPHE = regex.compile(r"(?<=\w['\u2019])\p{Ll}{1,2}\b")
_INNER_CAPITAL = regex.compile(r"(?<=[\w,\p{Co}] )\p{Lu}\p{Ll}+\b")  # that no punctuation explains
_UNCASED_LETTER = regex.compile(r"\p{Lo}")
_STARTS_SENTENCE = regex.compile(r"\p{Lu}|\p{Lo}.*\p{Sentence_Terminal}$")
_DOTTED_I = ("tr", "az")  # languages in which the capital of i is İ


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
