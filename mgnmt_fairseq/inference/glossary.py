"""Terms that must be translated as the user says."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import regex

from mgnmt_fairseq.text.cleaning import clean
from mgnmt_fairseq.text.scripts import SPACED_LETTER
from mgnmt_fairseq.text.words import capitalises_nouns

# Source terms with their translations, or a file of them in any format of parallel text.
Terms = Mapping[str, str] | str | os.PathLike[str]

# A term starts and ends between words. Korean puts its particles straight after a noun.
_IN_WORD = rf"[{SPACED_LETTER}\d]"
_BOUNDARY = regex.compile(rf"(?<!{_IN_WORD})|(?!{_IN_WORD})|(?<=\p{{Hangul}})", regex.V1)


def read_glossary(
    path: Path, direction: Sequence[str], encoding: str | None = None
) -> dict[str, str]:
    """The terms of one direction. Of two entries for a term, the first counts.

    Columns without names are in the order of `direction`.
    """
    from mgnmt_fairseq.text.corpora import ParallelCorpus, Tally

    terms: dict[str, str] = {}
    for term, translation in ParallelCorpus.find(path, direction, encoding).pairs(Tally()):
        terms.setdefault(term, translation)
    return terms


class Glossary:
    """Finds whole terms in any case, except where case tells words apart, as in US and us."""

    def __init__(self, terms: Iterable[tuple[str, str]], language: str) -> None:
        self.capital_nouns = capitalises_nouns(language)
        self.entries: dict[str, dict[str, str]] = {}
        for term, translation in terms:
            if not clean(term) or not clean(translation):
                raise ValueError(f"the glossary has an empty side in {term!r}: {translation!r}")
            self.entries.setdefault(_key(clean(term)), {})[clean(term)] = clean(translation)
        self.longest = max(map(len, self.entries), default=0)

    def find(self, sentence: str) -> Iterator[tuple[int, int, str]]:
        """The start, end and translation of each term: the leftmost first, then the longest."""
        bounds = [bound.start() for bound in _BOUNDARY.finditer(sentence)] if self.entries else []
        done = 0
        for place, start in enumerate(bounds):
            if start < done:
                continue
            for end in reversed(bounds[place + 1 : place + 1 + self.longest]):
                if translation := self._translation(sentence[start:end]):
                    yield start, end, translation
                    done = end
                    break

    def _translation(self, text: str) -> str | None:
        entries = self.entries.get(_key(text), {})
        if text in entries:
            return entries[text]
        for term, translation in entries.items():
            needs_capital = self.capital_nouns and not term.islower()
            if not ((term.isupper() and not text.isupper()) or (needs_capital and text.islower())):
                return translation
        return None


def _key(term: str) -> str:
    return term.casefold().replace("\u2019", "'")
