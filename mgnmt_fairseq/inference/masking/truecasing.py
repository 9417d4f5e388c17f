"""Giving words in capitals or Title Case the case that a model knows them in."""

import regex

from mgnmt_fairseq.inference.lexicon import CASED_WORD, fewest_subwords
from mgnmt_fairseq.inference.masking.casing import Style, is_in_capitals, lowered, style_of
from mgnmt_fairseq.inference.masking.draft import HELD, Draft
from mgnmt_fairseq.inference.masking.markup import Mark
from mgnmt_fairseq.inference.source_language import SourceLanguage

EMPHASIS = "capitals"  # the pair of marks around words that were in capitals

_CAPITALS = regex.compile(r"\b\p{Lu}[\p{Lu}ß]+(?:[ -]\p{Lu}[\p{Lu}ß]*)*\b")
_SHOUTED_WORD = 4  # letters: a shorter word in capitals may be an acronym, as WHO is
_CLITIC = regex.compile(r"(?<=\w\w['\u2019])\w{1,2}\b")  # the S of MAN'S
_LETTER_AS_LABEL = regex.compile(r"\p{Lu}(?![\w'\u2019]| \w)")  # the A of "Plan A"
_FIRST_WORD = regex.compile(rf"(?<=^(?:(?!{HELD})\W)*)")


class Truecaser:
    def __init__(self, source: SourceLanguage) -> None:
        self.source = source

    def undo_capitals(self, draft: Draft) -> Style:
        """The style that the sentence had. Single words that were emphasised get marks."""
        style = style_of(draft.text, self.source.usual_form)
        if style is not Style.ORDINARY:
            recase = self._from_capitals if style is Style.CAPITALS else self._from_title
            draft.sub(CASED_WORD, recase)
            return style
        for run in reversed(list(_CAPITALS.finditer(draft.text))):
            words = list(CASED_WORD.finditer(draft.text, *run.span()))
            shouted = [word[0] for word in words if self._is_shouted(word[0])]
            if len(shouted) > 1 or (shouted and len(shouted[0]) >= _SHOUTED_WORD):
                _add_emphasis(draft, *run.span())
                draft.edit((word.start(), word.end(), self._from_capitals(word)) for word in words)
        return style

    def _is_shouted(self, word: str) -> bool:
        usual = self.source.usual_form(word)
        return usual is not None and not usual.isupper()

    def _from_capitals(self, word: regex.Match[str]) -> str:
        return self._usual_case(word) if is_in_capitals(word[0]) else word[0]

    def _from_title(self, word: regex.Match[str]) -> str:
        if not word[0].istitle() or _LETTER_AS_LABEL.match(word.string, word.start()):
            return word[0]
        usual = self._usual_case(word)
        return word[0] if usual.isupper() else usual

    def _usual_case(self, found: regex.Match[str]) -> str:
        word, small = found[0], lowered(found[0], self.source.code)
        if _CLITIC.match(found.string, found.start()):
            return small
        usual = self.source.usual_form(small) or self.source.usual_form(small.replace("ss", "ß"))
        if usual is None:  # a name, unless it looks like a word
            likely = fewest_subwords(small, self.source.tokens)
            is_word = likely.islower() and self.source.familiarity(small) > 0
            usual = small if is_word else word[0] + small[1:]
        return word[0] + usual[1:] if _FIRST_WORD.match(found.string, found.start()) else usual


def _add_emphasis(draft: Draft, start: int, end: int) -> None:
    """Innermost among the marks, and only if it then crosses none of them."""
    if not any(start < mark.offset < end for mark in draft.marks):
        place = sum(mark.offset <= start for mark in draft.marks)
        pair = [Mark("", start, pair=EMPHASIS), Mark("", end, pair=EMPHASIS, closes=True)]
        draft.marks[place:place] = pair
