"""How much a word's spelling is that of a language's ordinary words, which a name's seldom is.

Both measures are in nats: the word's log-probability, less what a name of its length would get.
They are above 0 for most words, and below it for nine names in ten.
"""

import math
from collections import Counter
from collections.abc import Sequence
from operator import add

from mgnmt_fairseq.inference.token_translator import TokenTranslator
from mgnmt_fairseq.networks.tokens import stack

_ORDER = 5  # letters in the longest n-gram
_MOST_WORDS = 10_000  # so that the threshold suits a long list too
_SMOOTHING = 3  # counts that an n-gram borrows from the next shorter one
_UNIFORM = 1 / 40
# A name's log-probability, as nats for the word and for each of its letters.
_NAME_BY_LETTERS = (5.0, -3.2)
_NAME_BY_SUBWORDS = (0.3, -2.0)


class LetterModel:
    """Letter n-grams of a list of words, with Dirichlet smoothing."""

    def __init__(self, words: Sequence[str]) -> None:
        text = f" {' '.join(words[:: len(words) // _MOST_WORDS + 1]).lower()} "
        self.counts = Counter({"": len(text)})
        ngrams: Sequence[str] = text
        for size in range(1, _ORDER + 1):
            self.counts.update(ngrams)
            ngrams = list(map(add, ngrams, text[size:]))

    def familiarity(self, word: str) -> float:
        text = f" {word.lower()} "
        total = sum(math.log(self._chance(text[:end], text[end])) for end in range(1, len(text)))
        return total - _as_name(word, *_NAME_BY_LETTERS)

    def _chance(self, before: str, letter: str) -> float:
        chance = _UNIFORM
        for size in range(min(_ORDER, len(before) + 1)):
            context = before[len(before) - size :]
            seen = self.counts[context + letter] + _SMOOTHING * chance
            chance = seen / (self.counts[context] + _SMOOTHING)
        return chance


def familiarity_to(writer: TokenTranslator, word: str) -> float:
    """By how surely a translator, given no source, goes on from the word's first subword."""
    x = writer.source.encode(".").expand(2, -1)
    y = stack([writer.target.encode(form)[:-1] for form in (word.capitalize(), word.lower())])
    scores = writer.backend.log_probs(x.to(writer.device), y.to(writer.device))
    return float(scores[:, 1:].sum(1).max()) - _as_name(word, *_NAME_BY_SUBWORDS)


def _as_name(word: str, for_word: float, for_letter: float) -> float:
    return for_word + for_letter * len(word)
