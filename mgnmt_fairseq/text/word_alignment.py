"""Which words translate each other, learnt from sentence pairs alone.

The model is IBM Model 1 with a preference for the diagonal. Both directions are trained at once,
and a link counts as far as the two agree on it.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Tokens: TypeAlias = NDArray[np.int64]
Weights: TypeAlias = NDArray[np.float32]

LONGEST_LINE = 1024  # tokens: aligning a pair takes the square of that in memory
BATCH_CELLS = 200_000  # lines times the square of their length, in one batch

_MOST_TOKENS = 6000  # of each language that get translations, which bounds the table's memory
_PASSES = 3
_PULL_OF_DIAGONAL = 2.0  # half that of Dyer et al. 2013, so that any word order can be learnt
_PADDING, _RARE = 0, 1  # the first two token numbers of a `WordTable`


class WordTable:
    """How often the words of some sentence pairs are linked to each other."""

    def __init__(self, pairs: Sequence[Sequence[Sequence[str]]]) -> None:
        """Each of `pairs` holds the words of a sentence and those of its translation."""
        pairs = [pair for pair in pairs if all(0 < len(words) <= LONGEST_LINE for words in pair)]
        self.counts = [Counter(word for pair in pairs for word in pair[side]) for side in (0, 1)]
        # One occurrence cannot show what a word means, so all such words count as one.
        repeated = [[word for word, n in counts.items() if n > 1] for counts in self.counts]
        self._places: list[dict[str, int]] = [{}, {}]
        self._links = np.zeros((0, 0), np.float32)
        if pairs:
            frequent, self._links = count_links(list(_batches(pairs, repeated)), _PADDING)
            self._places = [
                {words[n - _RARE - 1]: place for place, n in enumerate(tokens) if n > _RARE}
                for words, tokens in zip(repeated, frequent, strict=True)
            ]

    def dice(self, first: str, second: str) -> float:
        """The share of the two words' occurrences in which they are linked to each other."""
        row, column = self._places[0].get(first), self._places[1].get(second)
        if row is None or column is None:
            return 0.0
        return (
            2 * float(self._links[row, column]) / (self.counts[0][first] + self.counts[1][second])
        )

    def linked(self, least: float) -> Iterator[tuple[str, str, float]]:
        """Each two words that are linked at least so often, with the expected number of links."""
        firsts, seconds = ({place: word for word, place in each.items()} for each in self._places)
        for row, column in np.argwhere(self._links >= least).tolist():
            if row in firsts and column in seconds:
                yield firsts[row], seconds[column], float(self._links[row, column])


def count_links(
    batches: Sequence[tuple[Tokens, Tokens]], padding: int
) -> tuple[list[Tokens], Weights]:
    """The frequent tokens of each side, and a table of how often each two translate each other.

    A batch holds a padded array [sentences, length] for each side.
    """
    frequent, ranks = [], []
    for side in (0, 1):
        tokens = np.concatenate([batch[side].ravel() for batch in batches])
        counts = np.bincount(tokens, minlength=padding + 1)
        counts[padding] = 0
        most = min(int(np.count_nonzero(counts)), _MOST_TOKENS)
        order = np.argsort(-counts, kind="stable")
        frequent.append(order[:most])
        ranks.append(order.argsort().clip(max=most))  # all other tokens share the last rank

    affinity = np.ones((len(frequent[0]) + 1, len(frequent[1]) + 1), np.float32)
    for done in range(1, _PASSES + 1):
        links = np.zeros_like(affinity)
        for x, y in batches:
            cells = ranks[0][x][:, :, None] * links.shape[1] + ranks[1][y][:, None, :]
            weights = _closeness(x != padding, y != padding)
            weights *= affinity.take(cells)
            weights /= np.sqrt(_totals(weights, 1) * _totals(weights, 2))
            np.add.at(links.ravel(), cells.ravel(), weights.ravel())
        if done < _PASSES:
            by_row, by_column = np.sqrt(_totals(links, 1)), np.sqrt(_totals(links, 0))
            links /= by_row
            links /= by_column
            affinity = links
    return frequent, links[:-1, :-1]


def _batches(
    pairs: Sequence[Sequence[Sequence[str]]], vocabularies: Sequence[Sequence[str]]
) -> Iterator[tuple[Tokens, Tokens]]:
    """The pairs as token numbers, in batches of like length."""
    numbers = [{word: n for n, word in enumerate(words, _RARE + 1)} for words in vocabularies]

    def padded(batch: Sequence[Sequence[Sequence[str]]], side: int) -> Tokens:
        tokens = np.full((len(batch), max(len(pair[side]) for pair in batch)), _PADDING)
        for row, pair in zip(tokens, batch, strict=True):
            row[: len(pair[side])] = [numbers[side].get(word, _RARE) for word in pair[side]]
        return tokens

    waiting = sorted(pairs, key=lambda pair: max(map(len, pair)))
    while waiting:
        count = math.ceil(BATCH_CELLS / max(map(len, waiting[-1])) ** 2)
        yield padded(waiting[-count:], 0), padded(waiting[-count:], 1)
        del waiting[-count:]


def _closeness(in_x: NDArray[np.bool_], in_y: NDArray[np.bool_]) -> Weights:
    """[sentences, x's length, y's length]: 1 at the same share of both sentences, 0 at padding."""
    of_x, of_y = (
        each.cumsum(1, dtype=np.float32) / each.sum(1, dtype=np.float32, keepdims=True)
        for each in (in_x, in_y)
    )
    closeness: Weights = np.exp(-_PULL_OF_DIAGONAL * np.abs(of_x[:, :, None] - of_y[:, None, :]))
    closeness *= in_x[:, :, None] & in_y[:, None, :]
    return closeness


def _totals(weights: Weights, axis: int) -> Weights:
    totals: Weights = weights.sum(axis, keepdims=True).clip(min=1e-15)
    return totals
