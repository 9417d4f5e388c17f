"""Telling the names that a model has not learnt from the ordinary words that it has not."""

from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter

import regex

from mgnmt_fairseq.inference.lexicon import capitalises_nouns, follows_article
from mgnmt_fairseq.inference.source_language import SourceLanguage
from mgnmt_fairseq.text.spans import SPACED_LETTER

# With a capital anywhere, as in iPhone, and with the O' of O'Brien.
_CAPITALISED = regex.compile(
    rf"(?<!{SPACED_LETTER})(?:O['\u2019]|\p{{Ll}}*)\p{{Lu}}[\p{{Cased_Letter}}\p{{M}}]+", regex.V1
)
_SENTENCE_START = regex.compile(r"(?<=(?:^|[:\"\p{Pi}\p{Ps}.!?])[^\p{L}\p{N}\p{Co}]*)")
_TITLE = regex.compile(
    r"(?<=\b(?:(?:Mr|Mrs|Ms|Dr|Prof|Mme|Mlle|Sr|Sra)\.?|M\.|Herrn?|namens|named"
    r"|(?<!(?i:der|einer) |\we )Frau) )"
)
_OFFICE = regex.compile("Pr[eé]sid|Chair|Speaker|Comm?is|Minist|Secr|Mayor|Prime|Vice|Dire|Rapp")
_JOINT = regex.compile(r"[ -]| (?:\p{Lu}\. )+| (?:von|van|van de[nr]?|da|di|bin|ibn|al-|el-) ?")
# Of German, where a capital does not tell a name from a noun.
_NOUN_ENDING = regex.compile(r"(?:(?:ung|heit|keit|schaft|tion|tät|ment)(?:en|s|e)?|chen)$")
_PLURAL = regex.compile(r"(?:.{6}(?:en|ern)(?<![sn]en)|eln|[äöü].*(?:e|en|ern))$")
_INFLECTIONS = ("s", "e", "n", "en", "er", "es", "ers", "ern", "ed", "ing", "in", "innen")
# Letters a subword, from which a word is made of the language's usual syllables.
_FAMILIAR = 2.6
_LONG_WORD = 8  # letters
_SHORTEST_STEM = 4  # letters of a known word, for another to count as made from it


class NameFinder:
    def __init__(self, language: SourceLanguage) -> None:
        self.language, self.lexicon = language, language.usual_form
        self.capital_nouns = capitalises_nouns(language.code)

    def find(self, sentence: str) -> Iterator[tuple[int, int]]:
        """Where each name starts and ends. A name of several words counts as one."""
        for run in self._runs(sentence):
            named = [
                self._is_name(sentence, word) and not self.language.can_spell(word[0])
                for word in run
            ]
            if not any(named):
                continue
            for order in (range(1, len(run)), range(len(run) - 2, -1, -1)):
                for place in order:
                    if named[place - order.step] and self._extends_name(sentence, run[place]):
                        named[place] = True
            for is_name, group in groupby(zip(named, run, strict=True), key=itemgetter(0)):
                if is_name:
                    words = [word for _, word in group]
                    yield words[0].start(), words[-1].end()

    def _runs(self, sentence: str) -> list[list[regex.Match[str]]]:
        """Capitalised words that stand together."""
        runs: list[list[regex.Match[str]]] = []
        for word in _CAPITALISED.finditer(sentence):
            if runs and _JOINT.fullmatch(sentence, runs[-1][-1].end(), word.start()):
                runs[-1].append(word)
            else:
                runs.append([word])
        return runs

    def _is_name(self, sentence: str, word: regex.Match[str]) -> bool:
        text, start = word[0], word.start()
        usual = self.lexicon(text)
        if not text.istitle():  # NASA and iPhone, which are not transliterated either
            return usual is None or (not text.isupper() and usual != text)
        if not self.language.shares_script:
            return False
        title = _TITLE.match(sentence, start)
        if usual is not None:  # Mr Brown
            return bool(title) and usual.islower() and not _OFFICE.match(text)
        if title:
            return True
        if self.capital_nouns:
            return not self._looks_like_noun(sentence, word)
        if len(text) > _SHORTEST_STEM + 1 and self.lexicon(text.removesuffix("s")):  # Fridays
            return False
        return not (_SENTENCE_START.match(sentence, start) and self.looks_ordinary(text.lower()))

    def _looks_like_noun(self, sentence: str, word: regex.Match[str]) -> bool:
        text, compound = word[0], sentence.rfind(" ", 0, word.start()) + 1
        return bool(
            follows_article(sentence, compound)
            or _NOUN_ENDING.search(text)
            or _PLURAL.search(text)
            or self.looks_ordinary(text)
            or self._ends_in_known_word(text)
        )

    def _extends_name(self, sentence: str, word: regex.Match[str]) -> bool:
        """Whether a word next to a name is part of it, though it would not pass for one alone."""
        if self.lexicon(word[0]) is not None:
            return False
        return not (self.capital_nouns and follows_article(sentence, word.start()))

    def looks_ordinary(self, word: str) -> bool:
        """Whether an unknown word is made from a known one, or of the usual syllables."""
        is_familiar = len(word) >= _FAMILIAR * len(self.language.tokens(word))
        return (is_familiar and len(word) >= _LONG_WORD) or self._is_derived(word)

    def _is_derived(self, word: str) -> bool:
        """Whether it is a known word with another ending."""
        stems = [word.removesuffix(ending) for ending in _INFLECTIONS]
        forms = [*stems, *(word + ending for ending in _INFLECTIONS[:4])]
        return len(word) > _SHORTEST_STEM and any(
            self.lexicon(form) for form in forms if len(form) > _SHORTEST_STEM
        )

    def _ends_in_known_word(self, word: str) -> bool:
        """Whether it is a compound, both of whose parts are known or whose last is long."""
        for cut in range(3, len(word) - _SHORTEST_STEM + 1):
            head, tail = word[:cut], word[cut:]
            if self.lexicon(tail) and (
                len(tail) > _SHORTEST_STEM + 1 or self.lexicon(head) or self.lexicon(head[:-1])
            ):
                return True
        return False
