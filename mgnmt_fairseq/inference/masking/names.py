"""Telling the names that a model has not learnt from the ordinary words that it has not."""

import math
from collections.abc import Iterator
from itertools import groupby, pairwise
from operator import itemgetter

import regex

from mgnmt_fairseq.inference.lexicon import capitalises_nouns, follows_article
from mgnmt_fairseq.inference.source_language import SourceLanguage
from mgnmt_fairseq.text.spans import SPACED_LETTER

# With a capital anywhere, as in iPhone, and with the O' of O'Brien.
_CAPITALISED = regex.compile(
    rf"(?<!{SPACED_LETTER})(?:O['\u2019]|\p{{Ll}}*)\p{{Lu}}[\p{{Cased_Letter}}\p{{M}}]+", regex.V1
)
_LATIN = regex.compile(r"\p{Latin}")
_SENTENCE_START = regex.compile(r"(?<=(?:^|[:\"\p{Pi}\p{Ps}.!?])[^\p{L}\p{N}\p{Co}]*)")
_JOINT = regex.compile(r"[ -]| & | (?:\p{Lu}\. )+| (?:von|van|van de[nr]?|da|di|bin|ibn|al-|el-) ?")
_INITIAL = r"(?<!\b\p{Ll}\. ?)\b\p{Lu}\. ?"  # but not the B. of z. B.
_AFTER_INITIAL = regex.compile(f"(?<={_INITIAL})")
# What is copied with the name that it stands before.
_PREFIX = regex.compile(rf"(?r)(?:\b(?:Dr|Prof)\.? |(?!M\.){_INITIAL})*")
# After an article or an adjective, Herr and Frau are common nouns.
_TITLE = regex.compile(
    r"(?<=\b(?:(?:Mr|Mrs|Ms|Dr|Prof|Mme|Mlle|Sr|Sra)\.?|M\.|namens|named"
    r"|(?<!(?i:\bein(?:e[mnr])?|\bde[mnr]|\wer) )Herrn?|(?<!(?i:der|einer) |\we )Frau) )"
)
_OFFICE = regex.compile(
    "(?:Vi[cz]e|Rats)?-?(?:[Pp]r[eéä]sid|Chair|Speaker|[CK]omm?is|Minist|Se[ck]r|Mayor|Prime|Vice"
    "|Dire|Rapp|Kolleg|Abgeord|Vorsitz|Bericht|Bundes|Doktor|Prof|Dr$)"
)
# Of German nouns and their plurals. Such a word is a name only beside another.
_NOUN_ENDING = regex.compile(
    r"(?:(?:ung|heit|keit|schaft|tion|tät|ment)(?:en|s|e)?|chen|eln"
    r"|.{6}(?:en|ern)(?<![sn]en)|[äöü].*(?:e|en|ern))$"
)
_SHORT_NAME = 5  # letters: Mars and Wales are no plurals, as Fridays is
# Nats of familiarity that two capitalised words may have in all and be a name, as Frank Weber is.
_LEEWAY = 6.0


class NameFinder:
    def __init__(self, language: SourceLanguage) -> None:
        self.language = language
        self.capital_nouns = capitalises_nouns(language.code)

    def find(self, sentence: str) -> Iterator[tuple[int, int]]:
        """Where each name starts and ends. A name of several words counts as one."""
        for run in _runs(sentence):
            doubts = [self._doubt(sentence, word) for word in run]
            named = [doubt < 0 for doubt in doubts]
            for place, (first, second) in enumerate(pairwise(doubts)):
                if max(first, 0) + max(second, 0) < _LEEWAY:
                    named[place] = named[place + 1] = True
            for is_name, group in groupby(zip(named, run, strict=True), key=itemgetter(0)):
                if is_name:
                    words = [word for _, word in group]
                    yield _with_prefix(sentence, words[0].start()), words[-1].end()

    def _doubt(self, sentence: str, word: regex.Match[str]) -> float:
        """Nats against the word being a name. They are infinite where its case or place decides."""
        text, start, language = word[0], word.start(), self.language
        if not text.istitle():  # NASA and iPhone, which are not transliterated either
            usual = language.usual_form(text)
            return _certainty(usual is None or (not text.isupper() and usual != text))
        # A small model garbles what it should transliterate, and Latin letters are read everywhere.
        if not (language.shares_script or _LATIN.match(text)) or text in ("Dr", "Prof"):
            return math.inf
        if _TITLE.match(sentence, start):
            return _certainty(not _OFFICE.match(text))
        if language.knows(text):
            return math.inf
        if _AFTER_INITIAL.match(sentence, start):
            return language.familiarity(text) - _LEEWAY
        if self.capital_nouns:
            if follows_article(sentence, sentence.rfind(" ", 0, start) + 1):
                return math.inf
            return max(language.familiarity(text), 0 if _NOUN_ENDING.search(text) else -math.inf)
        if language.has_word_list and not _SENTENCE_START.match(sentence, start):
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


def _with_prefix(sentence: str, start: int) -> int:
    prefix = _PREFIX.match(sentence, 0, start)
    return prefix.start() if prefix else start


def _certainty(is_name: bool) -> float:
    return -math.inf if is_name else math.inf
