"""Counting repeated pairs, and holding out a valid set that costs training no other pair."""

import random
from array import array
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from mgnmt_fairseq.text.corpora import Pair, twin_key

_MOST_COPIES = 20  # of a pair, for each that the median pair has
# Interface strings repeat a good deal by nature, so copies go only above one of these shares.
_TOLERATED_EXCESS, _TOLERATED_FOR_ONE_PAIR = 0.4, 0.1

_MOST_HELD_OUT = 1000
_HELD_OUT_SHARE = 0.05


class Repeats:
    """Counts the copies of each pair. It keeps only hashes, and refers to pairs by their places."""

    def __init__(self, pairs: Iterable[Pair]) -> None:
        hashes = array("q")
        for first, second in pairs:
            hashes.extend((hash(twin_key(first)), hash(twin_key(second)), hash((first, second))))
        sides = np.array(hashes, dtype=np.int64).reshape(-1, 3).T
        self._copies, self._earlier_copies = _occurrences(sides[2])
        self._is_first = self._earlier_copies == 0
        # Holding out a pair bars from training every pair that shares a sentence with it.
        self._barred = _occurrences(sides[0])[0] + _occurrences(sides[1])[0] - self._copies
        self.total, self.distinct = len(self._copies), int(self._is_first.sum())
        self._usual = int(np.median(self._copies[self._is_first])) if self.total else 1

    @property
    def are_heavy(self) -> bool:
        return self._usual > 1 or bool(self.excess().any())

    def excess(self) -> NDArray[np.bool_]:
        """For each pair, whether it is one copy too many of those that swamp the corpus."""
        excess = self._earlier_copies >= _MOST_COPIES * self._usual
        is_swamped = (
            excess.sum() > _TOLERATED_EXCESS * self.total
            or self._copies.max(initial=0) > _TOLERATED_FOR_ONE_PAIR * self.total
        )
        return excess & is_swamped

    def held_out(self, least: int = 1) -> list[int]:
        """The places of a sample of distinct pairs, which depends on the text alone."""
        places = np.flatnonzero(self._is_first)
        share = _HELD_OUT_SHARE * (self.total - int(self.excess().sum())) / self._usual
        size = min(round(share), round(2 * _HELD_OUT_SHARE * self.distinct), _MOST_HELD_OUT)
        draw = random.Random(0).random
        lots = np.fromiter((draw() for _ in places), float)
        other_pairs_lost = (self._barred - self._copies)[places]
        order = np.lexsort((lots, self._copies[places] > self._usual, other_pairs_lost))
        return places[order[: max(size, least)]].tolist()


def _occurrences(keys: NDArray[np.int64]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """For each key, how often it occurs in all, and how often before this place."""
    order = np.argsort(keys, kind="stable")
    start = np.searchsorted(keys[order], keys)
    rank = np.argsort(order)
    return np.searchsorted(keys[order], keys, side="right") - start, rank - start
