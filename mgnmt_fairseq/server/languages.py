"""The languages of a server: their names, and telling which of them a text is in."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import langcodes
import regex
from py3langid.langid import MODEL_FILE, LanguageIdentifier

from mgnmt_fairseq.text.languages import primary_code
from mgnmt_fairseq.text.literals import without_literals

_SAMPLE_LENGTH = 2_000  # characters; more would not change the answer
# A text is foreign if another language is this many times as likely as any of the server's.
# Lower odds would refuse short texts in the server's own languages.
_FOREIGN_ODDS = 20
_SURE = 90  # percent; an item of a list that is less sure than this follows the other items
_LEAST_KNOWN_SHARE = 0.4  # of a text's letters that must be in words of a language's word list
_WORD = regex.compile(r"[\p{L}\p{M}]+")


class Detection(NamedTuple):
    language: str
    confidence: float  # in percent


def english_name(language: str) -> str:
    """A code of the user's own making is its own name."""
    return langcodes.get(language).display_name() if langcodes.tag_is_valid(language) else language


def load_identifier() -> LanguageIdentifier:
    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


class Detector:
    """Detects languages with py3langid, and with a model's words where py3langid lacks one."""

    def __init__(
        self, identifier: LanguageIdentifier, words: Mapping[str, Collection[str]]
    ) -> None:
        """`words` has each language of the server, with its word list if its model has one."""
        self._identifier = identifier
        self._codes = {language: primary_code(language) for language in words}
        self._labels = {label: primary_code(label) for label in identifier.labels}
        self._words = {
            language: {word.lower() for word in words[language]}
            for language, code in self._codes.items()
            if code not in self._labels.values()
        }

    def rank(self, text: str, foreign_odds: float = _FOREIGN_ODDS) -> list[Detection]:
        """The languages that `text` may be in, the likeliest first, or none if it has no words.

        A language that the server does not have is among them only if it is clearly the text's.
        """
        sample = without_literals(text[:_SAMPLE_LENGTH])
        if not _WORD.search(sample):
            return []
        found: dict[str, float] = {}
        for label, chance in self._identifier.rank(sample):
            found.setdefault(self._labels[label], chance)
        other = next(code for code in found if code not in self._codes.values())  # the likeliest
        chances = {
            language: found[code] if code in found else found[other] * self._fit(sample, language)
            for language, code in self._codes.items()
        }
        if found[other] > foreign_odds * max(chances.values()):
            chances[other] = found[other]
        total = sum(chances.values())
        shares = (Detection(name, round(100 * each / total, 1)) for name, each in chances.items())
        return sorted(shares, key=lambda share: -share.confidence)

    def sources(self, texts: Sequence[str], target: str) -> list[Detection]:
        """The language of each text. One without words is taken to be in `target` already."""
        distinct = dict.fromkeys(texts)
        # Each further text is a further chance to refuse the whole request by mistake.
        rankings = {text: self.rank(text, _FOREIGN_ODDS * len(distinct)) for text in distinct}
        firsts = (ranking[0] for ranking in rankings.values() if ranking)
        usual = Counter(each.language for each in firsts if each.confidence >= _SURE)

        def source(number: int, text: str) -> Detection:
            name = f"item {number} of q" if len(texts) > 1 else "the text"
            best, *others = rankings[text] or [Detection(target, 0.0)]
            if best.language not in self._codes:
                raise ValueError(
                    f"{name} seems to be in {english_name(best.language)}, which is not supported: "
                    f"there are {', '.join(self._codes)}. If it is one of these, give it as source"
                )
            if best.confidence < _SURE:
                plausible = (each for each in [best, *others] if each.confidence > 100 - _SURE)
                best = max(plausible, key=lambda each: usual[each.language], default=best)
            tied = [each for each in rankings[text] if each.confidence == best.confidence]
            tied = [each for each in tied if each.language != target]
            if len(tied) > 1 and not usual[best.language]:
                rivals = " or ".join(each.language for each in tied)
                raise ValueError(f"{name} may be in {rivals}: give the source language")
            return tied[0] if len(tied) == 1 else best

        return [source(number, text) for number, text in enumerate(texts, start=1)]

    def _fit(self, text: str, language: str) -> float:
        """How well the word list of a language that py3langid lacks fits `text`, from 0 to 1.

        py3langid takes such a language for some other, whose probability this is a factor of.
        """
        if not (known := self._words[language]):
            return 1.0
        words = _WORD.findall(text.lower())
        share = sum(len(word) for word in words if word in known) / sum(map(len, words))
        return share if share >= _LEAST_KNOWN_SHARE else 0.0
