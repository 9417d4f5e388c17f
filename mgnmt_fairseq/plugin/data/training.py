"""Which batch each update sees.

Batch number n is a function of n, the seed and the flags. Resuming therefore needs no state
beyond fairseq's position in the epoch, and ranks and loader workers agree without talking.
"""

import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from fairseq.data import FairseqDataset
from torch import Tensor

from mgnmt_fairseq.plugin.data.batch_stream import Batch, BatchLimits, BatchStream, WeightedStream
from mgnmt_fairseq.plugin.data.corpus import Corpus


@dataclass(frozen=True)
class Mixture:
    """From update `start` on, evenly spaced updates that make up `share` are monolingual."""

    share: Fraction = Fraction(0)
    start: int = 0

    def monolingual_before(self, update: int) -> int:
        return math.floor(max(update - self.start, 0) * self.share)

    def parallel_before(self, update: int) -> int:
        return update - self.monolingual_before(update)

    def is_monolingual(self, update: int) -> bool:
        return self.monolingual_before(update + 1) > self.monolingual_before(update)


@dataclass(frozen=True)
class Favoured:
    """Pairs that get a `share` of the parallel batches, besides their place among all the pairs."""

    pairs: Sequence[Corpus]
    share: Fraction


class TrainingData(FairseqDataset):
    """Indexed by batch number. A batch's `parts` each map languages to their real sentences.

    A monolingual update holds an equal share of each language (Zheng et al. 2020, Algorithm 1,
    line 2). If it has a batch for each, they take turns, since one large part is translated faster
    than two small ones. If not, each of its batches has a part for each language.
    """

    def __init__(
        self,
        parallel: Sequence[Corpus],
        monolingual: Mapping[str, Sequence[Corpus]],
        mixture: Mixture,
        length_multiple: int = 1,
        same_mono_batches: bool = False,  # in every pass, so that their translations can be kept
        favoured: Favoured | None = None,
    ) -> None:
        self.parallel, self.favoured = parallel, favoured
        self.monolingual = monolingual
        self.mixture = mixture
        self.length_multiple = length_multiple
        self.same_mono_batches = same_mono_batches
        self._plan: tuple[BatchLimits, int, int] | None = None

    def plan(self, limits: BatchLimits, seed: int, batches_per_update: int) -> None:
        if self._plan == (limits, seed, batches_per_update):
            return
        self._plan = (limits, seed, batches_per_update)
        self.batches_per_update = batches_per_update
        self.parallel_streams = [self._parallel_stream(limits, seed)] if self.parallel else []
        languages = max(len(self.monolingual), 1)
        self.turns = 1 if batches_per_update % languages else languages
        share = limits.shared_by(languages // self.turns)
        self.monolingual_streams = [
            BatchStream(f"monolingual {name}", text, share, seed, self.same_mono_batches)
            for name, text in sorted(self.monolingual.items())
        ]

    def _parallel_stream(self, limits: BatchLimits, seed: int) -> BatchStream | WeightedStream:
        usual = BatchStream("parallel", self.parallel, limits, seed)
        if self.favoured is None:
            return usual
        favoured = BatchStream("favoured parallel", self.favoured.pairs, limits, seed)
        return WeightedStream(usual, favoured, self.favoured.share)

    def epoch(self, number: int) -> range:
        """The batches of one pass over the parallel text, or else over the longest text.

        An epoch ends with a whole update, so that no rank is ever left without a batch.
        """
        a_pass = self.parallel_streams[0].batches_per_pass if self.parallel else self._longest_pass
        batches, mixture = max(self.batches_per_update, a_pass), self.mixture
        progress = mixture.parallel_before if self.parallel else mixture.monolingual_before

        def end_of(epoch: int) -> int:
            updates = -(-epoch * batches // self.batches_per_update)
            return bisect_left(range(1 << 60), updates, key=progress) * self.batches_per_update

        return range(end_of(number - 1), end_of(number))

    def __getitem__(self, number: int) -> dict[str, Any]:
        streams, position, begun_pass = self._find(number)
        parts = [self._sentences(stream[position]) for stream in streams]
        return {"number": number, "parts": parts, "begun_pass": begun_pass}

    def neighbours(self, number: int, part: int, count: int) -> list[Tensor]:
        """A part of a monolingual batch, among others of its language and of like length."""
        streams, position, _ = self._find(number)
        batches = map(self._sentences, streams[part].neighbours(position, count))
        return [tokens for batch in batches for tokens in batch.values()]

    def _find(self, number: int) -> tuple[Sequence[BatchStream | WeightedStream], int, int | None]:
        """The streams of a batch's parts, its position in them, and any pass that it begins."""
        update, offset = divmod(number, self.batches_per_update)
        if not self.mixture.is_monolingual(update):
            before = self.mixture.parallel_before(update)
            return self.parallel_streams, before * self.batches_per_update + offset, None
        before = self.mixture.monolingual_before(update)
        position, turn = divmod(before * self.batches_per_update + offset, self.turns)
        return self.monolingual_streams[turn :: self.turns], position, self._pass_begun_by(before)

    def _sentences(self, batch: Batch) -> dict[str, Tensor]:
        corpus, rows = batch
        return corpus.batch(rows.tolist(), self.length_multiple)

    def _pass_begun_by(self, monolingual_update: int) -> int | None:
        """The number of the pass over the longest monolingual text, in its first update only."""
        last, this = (
            update * self.batches_per_update // self._longest_pass
            for update in (monolingual_update - 1, monolingual_update)
        )
        return this if this > last else None

    @property
    def _longest_pass(self) -> int:
        """The monolingual batches in one pass over the longest monolingual text."""
        return self.turns * max(stream.batches_per_pass for stream in self.monolingual_streams)

    def __len__(self) -> int:
        texts = [self.parallel, *self.monolingual.values()]
        return sum(len(corpus) for text in texts for corpus in text)
