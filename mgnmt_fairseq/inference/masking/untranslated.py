"""Passing over an output that copies an ordinary word, for a near rival that translates it."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

import regex

from mgnmt_fairseq.inference.source_language import SourceLanguage

_MARGIN = 0.1  # of score. A rival further behind has more often a wrong word than the right one.
_LONG_WORD = regex.compile(r"\p{Cased_Letter}{4,}")


class Output(NamedTuple):
    rank: int
    text: str
    score: float


def most_translated(
    outputs: Iterator[Output], source: str, language: SourceLanguage
) -> Iterable[Output]:
    """`outputs` come best first, and are given from the first one on that should be preferred."""
    if (best := next(outputs, None)) is None:
        return []
    if not _leaves_a_word(best.text, source.lower(), language):
        return chain([best], outputs)
    ranked = [best, *outputs]
    rivals = [each for each in ranked if each.score >= best.score - _MARGIN]
    preferred = min(rivals, key=lambda each: len(_strangers(each.text, language)))
    return ranked[ranked.index(preferred) :]


def _leaves_a_word(output: str, source: str, language: SourceLanguage) -> bool:
    """One that is known to be no name, or a letter of the source's script."""
    copies = (each for each in _strangers(output, language) if each.lower() in source)
    return any(len(each) == 1 or language.knows(each) for each in copies)


def _strangers(output: str, language: SourceLanguage) -> list[str]:
    """The words that the target language's list lacks, and the letters of another script."""
    words = _LONG_WORD.findall(output) if language.has_word_list else []
    unlisted = [word for word in words if not language.target_form(word)]
    return unlisted + language.foreign_to_target(output)
