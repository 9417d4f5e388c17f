"""Telling languages apart by the words of a corpus's own two sides."""

import math
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence, Set

import regex

from mgnmt_fairseq.text.corpora import Pair
from mgnmt_fairseq.text.scripts import usual_script
from mgnmt_fairseq.text.words import WORD

Words = Set[str]

_ORIENTING_ROUNDS = 4
_MARKER_RATIO = 15  # a marker is this many times more common on its own side

_FEWEST_WORDS = 4  # of a sentence: terms and names say little about their language
_FEWEST_SENTENCES = 40
_COMMON_WORDS = 30
# Texts of one language stay above one of these, even if their subjects are far apart.
_LEAST_SHARED_WORDS = 0.25
_LEAST_SHARED_SPELLING = 0.87


def words(text: str) -> set[str]:
    return set(WORD.findall(text.lower()))


def is_sentence(text: str) -> bool:
    """Whether a text is more than a name, a term or a code, which any language may share."""
    found = [word for word in WORD.findall(text) if not word[0].isdigit()]
    return len(found) >= _FEWEST_WORDS and sum(word == word.lower() for word in found) >= 2


class Markers:
    """The words that occur on one side of a corpus and hardly ever on the other."""

    def __init__(self, sample: Sequence[Pair]) -> None:
        pairs = [(words(first), words(second)) for first, second in sample if first != second]
        oriented = _oriented(pairs)
        counts = [Counter(word for pair in oriented for word in pair[side]) for side in (0, 1)]
        self._markers = [
            {word for word, n in own.items() if n >= _MARKER_RATIO * (other[word] + 0.3)}
            for own, other in (counts, counts[::-1])
        ]
        marked = sum(counts[side][word] for side in (0, 1) for word in self._markers[side])
        self.share = marked / max(counts[0].total() + counts[1].total(), 1)

    def side_of(self, sentence: Words, fewest: int = 2) -> int | None:
        """The side whose language a sentence is in, if it has `fewest` markers that agree."""
        first, second = len(sentence & self._markers[0]), len(sentence & self._markers[1])
        if max(first, second) < max(fewest, 4 * min(first, second)):
            return None
        return int(second > first)


def _oriented(pairs: Sequence[tuple[Words, Words]]) -> Sequence[tuple[Words, Words]]:
    """The pairs, with those turned round whose sides are the other way from the majority's."""
    for _ in range(_ORIENTING_ROUNDS):
        lead = Counter(word for first, _ in pairs for word in first)
        lead.subtract(word for _, second in pairs for word in second)

        def leaning(side: Words, lead: Mapping[str, int] = lead) -> int:
            return sum((lead[word] > 1) - (lead[word] < -1) for word in side)

        turned = [(y, x) if leaning(y) > leaning(x) else (x, y) for x, y in pairs]
        if turned == pairs:
            break
        pairs = turned
    return pairs


class Profile:
    """How often a text uses each word and each pair of letters."""

    def __init__(self, sample: Sequence[str]) -> None:
        sentences = {text.lower() for text in sample if is_sentence(text)}
        found = Counter(w for text in sentences for w in WORD.findall(text) if not w[0].isdigit())
        bigrams: Counter[str] = Counter()
        for word, count in found.items():
            letters = f" {unicodedata.normalize('NFD', word)} "
            for start in range(len(letters) - 1):
                bigrams[letters[start : start + 2]] += count
        self._is_telling = len(sentences) >= max(_FEWEST_SENTENCES, len(set(sample)) / 4)
        self._words, self._bigrams = _shares(found), _shares(bigrams)

    def differs_from(self, other: "Profile") -> bool:
        """Whether the two are surely of different languages."""
        return (
            self._is_telling
            and other._is_telling
            and self.shared_words(other) + other.shared_words(self) < 2 * _LEAST_SHARED_WORDS
            and self.shared_spelling(other) < _LEAST_SHARED_SPELLING
        )

    def shared_words(self, other: "Profile") -> float:
        """The share of this text's commonest words that are not rare in the other."""
        common = sorted(self._words, key=lambda word: (-self._words[word], word))[:_COMMON_WORDS]
        return sum(20 * other._words.get(w, 0) > self._words[w] for w in common) / len(common)

    def shared_spelling(self, other: "Profile") -> float:
        """The Bhattacharyya coefficient of the two distributions of letter pairs."""
        return sum(math.sqrt(p * other._bigrams.get(key, 0)) for key, p in self._bigrams.items())


def _shares(counts: Counter[str]) -> dict[str, float]:
    total = counts.total()
    return {key: count / total for key, count in counts.items()}


def has_swapped_scripts(sample: Sequence[Pair], languages: Sequence[str]) -> bool:
    """Whether each side is written in the other language's script, and not in its own."""
    scripts = [usual_script(language) or r"\p{Latin}" for language in languages]
    letters = [regex.compile(f"[{script}]") for script in scripts]
    has = [[sum(bool(s.search(p[side])) for p in sample) for s in letters] for side in (0, 1)]
    are_crossed = 2 * min(has[0][1], has[1][0]) > len(sample)
    # Latin letters turn up in any language, so it is enough that one side lacks its own script.
    return are_crossed and 4 * min(has[0][0], has[1][1]) < len(sample)
