"""An endless shuffled sequence of batches, of which any one can be looked up."""

import logging
import math
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from mgnmt_fairseq.plugin.data.corpus import BinarisedCorpus
from mgnmt_fairseq.plugin.patches import split_into_batches

logger = logging.getLogger(__name__)

_POOL_SENTENCES = 1 << 16

Batch = tuple[BinarisedCorpus, np.ndarray]


class _Pool(NamedTuple):
    batches: list[Batch]  # by length
    order: np.ndarray  # in which they are trained on


@dataclass(frozen=True)
class BatchLimits:
    max_tokens: int | None
    max_sentences: int | None
    size_multiple: int
    max_lengths: Mapping[str, int]

    def shared_by(self, parts: int) -> "BatchLimits":
        """The limits of each of `parts` equal parts of a batch."""
        if self.max_sentences is not None and self.max_sentences < parts:
            raise ValueError(f"--batch-size must be at least {parts}: one for each language")
        tokens = self.max_tokens and self.max_tokens // parts
        lengths = {name: min(limit, tokens or limit) for name, limit in self.max_lengths.items()}
        sentences = self.max_sentences and self.max_sentences // parts
        return BatchLimits(tokens, sentences, self.size_multiple, lengths)


class BatchStream:
    """Passes over some corpora, each a function of the seed and the number of the pass.

    The lines are dealt round into pools, and only one pool at a time is sorted by length and cut
    into batches, so memory does not grow with the text. A pool has the same lines in every pass.
    `pool_tokens` sets the size of the pools.
    """

    def __init__(
        self,
        name: str,
        corpora: Sequence[BinarisedCorpus],
        limits: BatchLimits,
        seed: int,
        pool_tokens: int | None = None,
    ) -> None:
        self.corpora = corpora
        self.limits = limits
        self.seed = [seed, zlib.crc32(name.encode())]
        lines = sum(map(len, corpora))
        self.pools = math.ceil(lines / _POOL_SENTENCES)
        if pool_tokens:
            self.pools = min(math.ceil(sum(text.tokens for text in corpora) / pool_tokens), lines)

        # Shuffling only breaks ties in length, so every pass cuts a pool into as many batches.
        counts, kept = [], 0
        for pool in range(self.pools):
            batches = self._cut(0, pool).batches
            counts.append(len(batches))
            kept += sum(len(indices) for _, indices in batches)
        if kept == 0:
            raise ValueError(f"the {name} text has no line that fits a batch: raise --max-tokens")
        if kept < lines:
            logger.warning(f"skipping {lines - kept:,} over-long lines of the {name} text")
        self.counts = np.array(counts)
        self.batches_per_pass = sum(counts)
        logger.info(f"{name} text: {kept:,} lines in {self.batches_per_pass:,} batches")
        self._current: tuple[tuple[int, int], _Pool] | None = None

    def __getitem__(self, position: int) -> Batch:
        _, batches, place = self._find(position)
        return batches[place]

    def locate(self, position: int) -> tuple[int, int]:
        """The pool of the batch at `position`, and its place among that pool's `batches_of`."""
        pool, _, place = self._find(position)
        return pool, place

    def batches_of(self, pool: int) -> list[Batch]:
        """All the lines of a pool, in batches from short to long."""
        return self._cut(0, pool).batches

    def pools_between(self, start: int, stop: int) -> set[int]:
        """The pools of the batches from position `start` to just before `stop`."""
        pools = set()
        while start < stop:
            _, pool, batches_left = self._pool_at(start)
            pools.add(pool)
            start += batches_left
        return pools

    def _pool_at(self, position: int) -> tuple[int, int, int]:
        """The pass and the pool of a position, and the batches from there to that pool's end."""
        pass_number, offset = divmod(position, self.batches_per_pass)
        order = np.random.default_rng([*self.seed, pass_number]).permutation(self.pools)
        ends = self.counts[order].cumsum()
        slot = int(ends.searchsorted(offset, side="right"))
        return pass_number, int(order[slot]), int(ends[slot]) - offset

    def _find(self, position: int) -> tuple[int, list[Batch], int]:
        pass_number, number, batches_left = self._pool_at(position)
        key = (pass_number, number)
        current = self._current  # read once: a loader thread may be here too
        if current is None or current[0] != key:
            current = self._current = (key, self._cut(*key))
        _, pool = current
        return number, pool.batches, int(pool.order[-batches_left])

    def _cut(self, pass_number: int, pool: int) -> _Pool:
        random = np.random.default_rng([*self.seed, pass_number, pool + 1])
        limits, batches = self.limits, []
        for corpus in self.corpora:
            indices = random.permutation(np.arange(pool, len(corpus), self.pools))
            indices = indices[corpus.fits(indices, limits.max_lengths)]
            indices = indices[corpus.sizes(indices).argsort(kind="stable")]
            cuts = split_into_batches(
                indices,
                corpus.sizes(indices),
                limits.max_tokens,
                limits.max_sentences,
                limits.size_multiple,
            )
            batches += [(corpus, cut) for cut in cuts]
        return _Pool(batches, random.permutation(len(batches)))


class WeightedStream:
    """Evenly spaced batches that make up `share` come from `favoured`, the rest from `usual`."""

    def __init__(self, usual: BatchStream, favoured: BatchStream, share: Fraction) -> None:
        self.usual, self.favoured, self.share = usual, favoured, share
        self.batches_per_pass = math.ceil(usual.batches_per_pass / (1 - share))

    def __getitem__(self, position: int) -> Batch:
        before, after = (math.ceil(count * self.share) for count in (position, position + 1))
        return self.favoured[before] if after > before else self.usual[position - before]
