"""Which batch each update sees, and the iterator that carries a run's state through a resume.

Batch number n is a function of n, the seed and the flags, so ranks and loader workers agree without
talking. fairseq restores an iterator's state only when a run resumes, so the states of early
stopping and of the teacher are kept there too.
"""

import logging
import math
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from typing import Any

from fairseq.data import FairseqDataset
from fairseq.data.iterators import EpochBatchIterator
from fairseq.dataclass.configs import FairseqConfig
from torch import Tensor

from mgnmt_fairseq.plugin.data.batch_stream import Batch, BatchLimits, BatchStream, WeightedStream
from mgnmt_fairseq.plugin.data.corpus import BinarisedCorpus
from mgnmt_fairseq.plugin.patches import early_stopping_state
from mgnmt_fairseq.training.teacher import Teacher

logger = logging.getLogger(__name__)

# A pool that is translated in bulk must fill several searches with lines of like length. It must
# also be small, since training may end with most of a pool unused.
_LEAST_CPU_POOL_TOKENS, _LEAST_GPU_POOL_TOKENS = 32_000, 256_000
_POOL_BATCHES = 32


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

    pairs: Sequence[BinarisedCorpus]
    share: Fraction


class TrainingData(FairseqDataset):
    """Indexed by batch number. A batch's `parts` each map languages to their real sentences.

    A monolingual update holds an equal share of each language (Zheng et al. 2020, Algorithm 1,
    line 2). If it has a batch for each, they take turns, since one large part is translated faster
    than two small ones. If not, each of its batches has a part for each language.

    With `in_bulk`, the monolingual text comes in small pools, which a frozen teacher translates
    whole.
    """

    def __init__(
        self,
        parallel: Sequence[BinarisedCorpus],
        monolingual: Mapping[str, Sequence[BinarisedCorpus]],
        mixture: Mixture,
        length_multiple: int = 1,
        in_bulk: bool = False,
        favoured: Favoured | None = None,
        mono_max_tokens: int | None = None,
        on_gpu: bool = False,
    ) -> None:
        self.parallel, self.favoured = parallel, favoured
        self.monolingual = monolingual
        self.mixture = mixture
        self.length_multiple = length_multiple
        self.in_bulk, self.mono_max_tokens = in_bulk, mono_max_tokens
        self.least_pool_tokens = _LEAST_GPU_POOL_TOKENS if on_gpu else _LEAST_CPU_POOL_TOKENS
        self._plan: tuple[BatchLimits, int, int] | None = None

    def plan(self, limits: BatchLimits, seed: int, batches_per_update: int) -> None:
        if self._plan == (limits, seed, batches_per_update):
            return
        self._plan = (limits, seed, batches_per_update)
        self.batches_per_update = batches_per_update
        self.parallel_streams = [self._parallel_stream(limits, seed)] if self.parallel else []
        languages = max(len(self.monolingual), 1)
        self.turns = 1 if batches_per_update % languages else languages
        mono_limits = replace(limits, max_tokens=self.mono_max_tokens or limits.max_tokens)
        share = mono_limits.shared_by(languages // self.turns)
        pool_tokens = max(_POOL_BATCHES * (share.max_tokens or 0), self.least_pool_tokens)
        self.monolingual_streams = {
            name: BatchStream(
                f"monolingual {name}", text, share, seed, pool_tokens if self.in_bulk else None
            )
            for name, text in sorted(self.monolingual.items())
        }
        sizes = (each.batches_per_pass / each.pools for each in self.monolingual_streams.values())
        self.updates_per_pool = math.ceil(min(sizes, default=1))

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
        update, offset = divmod(number, self.batches_per_update)
        if self.mixture.is_monolingual(update):
            positions = self._monolingual_positions(number).items()
            batches = [self.monolingual_streams[name][position] for name, position in positions]
            begun_pass = self._pass_begun_by(self.mixture.monolingual_before(update))
        else:
            position = self.mixture.parallel_before(update) * self.batches_per_update + offset
            batches, begun_pass = [stream[position] for stream in self.parallel_streams], None
        parts = [self._sentences(batch) for batch in batches]
        return {"number": number, "parts": parts, "begun_pass": begun_pass}

    def locate(self, number: int) -> Iterator[tuple[str, int, int]]:
        """For each part of a monolingual batch: its language, its pool, and its place there."""
        for language, position in self._monolingual_positions(number).items():
            yield language, *self.monolingual_streams[language].locate(position)

    def pools_ahead(self, number: int) -> list[tuple[str, int]]:
        """The languages and pools that the reader of a monolingual batch will soon need.

        They are given only at updates that are about a pool apart, and the same for all readers.
        """
        streams, interval = self.monolingual_streams, self.updates_per_pool
        if self.mixture.monolingual_before(number // self.batches_per_update) % interval:
            return []
        return sorted(
            (language, pool)
            for language, position in self._monolingual_positions(number).items()
            for pool in streams[language].pools_between(position, position + interval)
        )

    def pool(self, language: str, number: int) -> list[Tensor]:
        """The batches of a pool of monolingual text, from short to long."""
        batches = self.monolingual_streams[language].batches_of(number)
        return [self._sentences(batch)[language] for batch in batches]

    def _monolingual_positions(self, number: int) -> dict[str, int]:
        """The languages of a monolingual batch, each with the position in its stream."""
        update, offset = divmod(number, self.batches_per_update)
        before = self.mixture.monolingual_before(update)
        readers = self.batches_per_update // self.turns  # of each language, in one update
        reader, turn = divmod(offset, self.turns)
        streams = list(self.monolingual_streams.items())[turn :: self.turns]
        if not self.in_bulk:
            return {name: before * readers + reader for name, _ in streams}
        # Ranks that read neighbouring batches would all translate the same pools.
        return {name: before + reader * each.batches_per_pass // readers for name, each in streams}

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
        streams = self.monolingual_streams.values()
        return self.turns * max(stream.batches_per_pass for stream in streams)

    def __len__(self) -> int:
        texts = [self.parallel, *self.monolingual.values()]
        return sum(len(corpus) for text in texts for corpus in text)


class Patience:
    """Saves and restores the count towards --patience, which fairseq would begin anew."""

    def __init__(self, run: FairseqConfig) -> None:
        self.run = run
        self.updates = 0
        self.before_validation: dict[str, Any] = {}

    def note_update(self, updates: int) -> None:
        self.updates, self.before_validation = updates, dict(early_stopping_state())

    def state(self, epoch: int, end_of_epoch: bool) -> dict[str, Any]:
        """The count to save. It leaves out a validation that only stopping has caused."""
        dataset, checkpoint = self.run.dataset, self.run.checkpoint
        intervals = [dataset.validate_interval_updates]
        if not end_of_epoch:
            intervals.append(checkpoint.save_interval_updates)
        due = any(interval > 0 and self.updates % interval == 0 for interval in intervals)
        due |= end_of_epoch and epoch % dataset.validate_interval == 0
        return dict(early_stopping_state() if due else self.before_validation)

    def restore(self, state: dict[str, Any]) -> None:
        early_stopping_state().update(state)


class TrainingIterator(EpochBatchIterator):
    def __init__(
        self, data: TrainingData, patience: Patience, teacher: Teacher, **batching: Any
    ) -> None:
        numbers = data.epoch(batching["epoch"])
        super().__init__(
            data,
            partial(_collate, numbers[-1]),
            [[number] for number in numbers],
            num_shards=batching["num_shards"],
            shard_id=batching["shard_id"],
            num_workers=batching["num_workers"],
            epoch=batching["epoch"],
            buffer_size=batching["data_buffer_size"],
            disable_shuffling=True,
        )
        self.patience, self.teacher = patience, teacher

    def state_dict(self) -> dict[str, Any]:
        patience = self.patience.state(self.epoch, self.end_of_epoch())
        own = {"patience": patience, "teacher": self.teacher.state_dict(), "ranks": self.num_shards}
        return super().state_dict() | own

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        ranks = state_dict.get("ranks", self.num_shards)
        if ranks != self.num_shards:
            logger.warning(f"the run had {ranks} ranks, so it will not go on exactly as it would")
            done = state_dict["iterations_in_epoch"] * ranks // self.dataset.batches_per_update
            each = self.dataset.batches_per_update // self.num_shards
            place = min(done * each, len(self) - each)
            state_dict = {**state_dict, "iterations_in_epoch": place}
        super().load_state_dict(state_dict)
        self.patience.restore(state_dict.get("patience", {}))
        self.teacher.load_state_dict(state_dict.get("teacher", {}))


def _collate(last_number: int, samples: list[dict[str, Any]]) -> dict[str, Any]:
    (batch,) = samples
    return {**batch, "ends_epoch": batch["number"] == last_number}
