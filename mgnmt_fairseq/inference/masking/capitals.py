"""What a capital means: a style that is undone for the model, or a name that is copied."""

import math
from collections.abc import Iterator
from itertools import groupby, pairwise
from operator import itemgetter

import regex

from mgnmt_fairseq.inference.masking.draft import HIDDEN, Draft, Markup, Tag
from mgnmt_fairseq.inference.masking.language import Language
from mgnmt_fairseq.text.messages import Role
from mgnmt_fairseq.text.scripts import SPACED_LETTER
from mgnmt_fairseq.text.words import (
    CASED_WORD,
    SPARE_LETTERS,
    Style,
    capitalises_nouns,
    fewest_subwords,
    follows_article,
    is_in_capitals,
    lowered,
    style_of,
)

EMPHASIS = "capitals"  # The name of the tags around words that were in capitals.

_CAPITALS = regex.compile(rf"\b\p{{Lu}}[\p{{Lu}}ß{SPARE_LETTERS}]+(?:[ -]\p{{Lu}}[\p{{Lu}}ß]*)*\b")
_SHOUTED_WORD = 4  # A word of fewer letters in capitals may be an acronym, as WHO is.
_CLITIC = regex.compile(r"(?<=\w\w['\u2019])\w{1,2}\b")  # the S of MAN'S
_LETTER_AS_LABEL = regex.compile(r"\p{Lu}(?![\w'\u2019]| \w)")  # the A of "Plan A"
_FIRST_WORD = regex.compile(rf"(?<=^(?:(?!{HIDDEN})\W)*)")

# With a capital anywhere, as in iPhone or pH, and with the O' of O'Brien.
_CAPITALISED = regex.compile(
    rf"(?<!{SPACED_LETTER})(?:O['\u2019]|\p{{Ll}}*)\p{{Lu}}[\p{{Cased_Letter}}\p{{M}}]+"
    rf"|(?<!{SPACED_LETTER})\p{{Ll}}+\p{{Lu}}",
    regex.V1,
)
_LATIN = regex.compile(r"\p{Latin}")
_SENTENCE_START = regex.compile(r"(?<=(?:^|[:\"\p{Pi}\p{Ps}.!?])[^\p{L}\p{N}\p{Co}]*)")
_JOINT = regex.compile(r"[ -]| & | (?:\p{Lu}\. )+| (?:von|van|van de[nr]?|da|di|bin|ibn|al-|el-) ?")
_INITIAL = r"(?<!\b\p{Ll}\. ?)\b\p{Lu}\. ?"  # but not the B. of z. B.
_AFTER_INITIAL = regex.compile(f"(?<={_INITIAL})")
# What is copied with the name that it stands before.
_PREFIX = regex.compile(rf"(?r)(?:\b(?:Dr|Prof)\.? |(?!M\.){_INITIAL})*")
# An abbreviated title has no vowel, or only a last one. After an article, Herr and Frau are nouns.
_TITLE = regex.compile(
    r"(?<=\b(?:[DMS][lmrs]{1,2}(?:(?<=\w{3})e|(?<=r)a)?\.?|Prof\.?|M\.|namens"
    r"|(?<!(?i:\bein(?:e[mnr])?|\bde[mnr]|\wer) )Herrn?|(?<!(?i:der|einer) |\we )Frau) )"
)
_LONG_OFFICE = 7  # After a title, a noun of so many letters is an office, as in Mr President.
# Of German nouns and their plurals. Such a word is a name only beside another.
_NOUN_ENDING = regex.compile(
    r"(?:(?:ung|heit|keit|schaft|tion|tät|ment)(?:en|s|e)?|chen|eln"
    r"|.{6}(?:en|ern)(?<![sn]en)|[äöü].*(?:e|en|ern))$"
)
_SHORT_NAME = 5  # Words of so few letters, such as Mars and Wales, are not taken for plurals.
# Two capitalised words with fewer nats of familiarity between them are a name, as Frank Weber is.
_LEEWAY = 6.0


def undo_capitals(draft: Draft, language: Language) -> Style:
    """Gives words their usual case, and returns the style. Words that were stressed get tags."""

    def usual_case(found: regex.Match[str]) -> str:
        word, small = found[0], lowered(found[0], language.code)
        if _CLITIC.match(found.string, found.start()):
            return small
        usual = language.usual_form(small) or language.usual_form(small.replace("ss", "ß"))
        if usual is None:  # It is a name, unless it looks like a word.
            likely = fewest_subwords(small, language.tokens)
            is_word = likely.islower() and language.familiarity(small) > 0
            usual = small if is_word else word[0] + small[1:]
        return word[0] + usual[1:] if _FIRST_WORD.match(found.string, found.start()) else usual

    def from_capitals(word: regex.Match[str]) -> str:
        return usual_case(word) if is_in_capitals(word[0]) else word[0]

    def from_title(word: regex.Match[str]) -> str:
        if not word[0].istitle() or _LETTER_AS_LABEL.match(word.string, word.start()):
            return word[0]
        return word[0] if (usual := usual_case(word)).isupper() else usual

    if (style := style_of(draft.text, language.usual_form)) is not Style.ORDINARY:
        draft.sub(CASED_WORD, from_capitals if style is Style.CAPITALS else from_title)
        return style
    for run in reversed(list(_CAPITALS.finditer(draft.text))):
        (start, end), words = run.span(), list(CASED_WORD.finditer(draft.text, *run.span()))
        forms = (language.usual_form(word[0]) for word in words)
        shouted = [form for form in forms if form and not is_in_capitals(form)]
        if len(shouted) > 1 or (shouted and len(shouted[0]) >= _SHOUTED_WORD):
            if not any(start < tag.offset < end for tag in draft.tags):  # Pairs must not cross.
                at = sum(tag.offset <= start for tag in draft.tags)
                halves = (Role.OPENS, start), (Role.CLOSES, end)
                draft.tags[at:at] = [Tag(Markup("", role, EMPHASIS), to) for role, to in halves]
            draft.edit((word.start(), word.end(), from_capitals(word)) for word in words)
    return style


def find_names(sentence: str, language: Language, same_script: bool) -> Iterator[tuple[int, int]]:
    """Where each name that the model has not learnt starts and ends. It may have several words."""
    for run in _runs(sentence):
        doubts = [_doubt(word, language, same_script) for word in run]
        named = [doubt < 0 for doubt in doubts]
        for index, (first, second) in enumerate(pairwise(doubts)):
            if max(first, 0) + max(second, 0) < _LEEWAY:
                named[index] = named[index + 1] = True
        for is_name, group in groupby(zip(named, run, strict=True), key=itemgetter(0)):
            if is_name:
                words = [word for _, word in group]
                prefix = _PREFIX.match(sentence, 0, words[0].start())
                yield (prefix or words[0]).start(), words[-1].end()


def _doubt(word: regex.Match[str], language: Language, same_script: bool) -> float:
    """The nats against a word being a name. They are infinite where its case or place decides."""
    text, start, sentence = word[0], word.start(), word.string
    if not text.istitle():  # NASA and iPhone, which are not transliterated either
        usual = language.usual_form(text)
        return _certainty(usual is None or (not is_in_capitals(text) and usual != text))
    # A small model garbles what it should transliterate, and Latin letters are read everywhere.
    if not (same_script or _LATIN.match(text)) or text in ("Dr", "Prof"):
        return math.inf
    if _TITLE.match(sentence, start):
        return _certainty(len(text) < _LONG_OFFICE or not language.knows(text))
    if language.knows(text):
        return math.inf
    if _AFTER_INITIAL.match(sentence, start):
        return language.familiarity(text) - _LEEWAY
    if capitalises_nouns(language.code):
        if follows_article(sentence, sentence.rfind(" ", 0, start) + 1):
            return math.inf
        return max(language.familiarity(text), 0 if _NOUN_ENDING.search(text) else -math.inf)
    if language.words is not None and not _SENTENCE_START.match(sentence, start):
        is_plural = len(text) > _SHORT_NAME and language.knows(text.removesuffix("s"))
        return _certainty(not is_plural)
    return language.familiarity(text)


def _runs(sentence: str) -> list[list[regex.Match[str]]]:
    """Capitalised words that stand together."""
    runs: list[list[regex.Match[str]]] = []
    for word in _CAPITALISED.finditer(sentence):
        if runs and _JOINT.fullmatch(sentence, runs[-1][-1].end(), word.start()):
            runs[-1].append(word)
        else:
            runs.append([word])
    return runs


def _certainty(is_name: bool) -> float:
    return -math.inf if is_name else math.inf
