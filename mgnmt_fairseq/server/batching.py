"""Translating the sentences of concurrent requests together, and sharing them out among workers."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Generic, TypeAlias, TypeVar

from mgnmt_fairseq.text.messages import Message, written

Kind = TypeVar("Kind", bound=Hashable)  # only sentences of the same kind can share a batch
Result = TypeVar("Result")
# A worker blocks until it has a result for each sentence. It is also told how many are busy.
Work: TypeAlias = Callable[[Kind, list[Message], int], list[Result]]

# Clients that were just answered send more at once. A worker waits for them, for at most this
# share of the time that its last batch took, and at most so many seconds.
_PATIENCE, _LONGEST_WAIT = 0.2, 0.02


class Overloaded(Exception):
    """Too much is waiting already."""


@dataclass(eq=False)
class _Request(Generic[Kind, Result]):
    kind: Kind
    sentences: Sequence[Message]
    answer: asyncio.Future[list[Result]]
    results: list[Result] = field(default_factory=list)  # of its first sentences
    taken: list[Message] = field(default_factory=list)  # the next ones, while they are in a batch


class Batcher(Generic[Kind, Result]):
    """A queue for the workers. Its `run` must be going on while anything is submitted."""

    def __init__(
        self, workers: Sequence[Work[Kind, Result]], capacity: int, batch_length: int = 4_000
    ) -> None:
        """`capacity` is how many characters may be waiting, and `batch_length` fill one batch.

        A short request waits for about one batch of a long one.
        """
        self._workers, self._room, self._batch_length = workers, capacity, batch_length
        self._jobs: list[_Request[Kind, Result]] = []
        self._arrival = asyncio.Event()
        self._threads = ThreadPoolExecutor(len(workers))

    async def submit(self, kind: Kind, sentences: Sequence[Message]) -> list[Result]:
        """If the caller is cancelled, its sentences that are not in a batch yet are dropped."""
        if not sentences:
            return []
        sizes = [*map(_size, sentences)]
        size = sum(sizes)
        if size > self._room:
            raise Overloaded
        # Sentences of similar length need little padding, and their searches end together.
        order = sorted(range(len(sizes)), key=sizes.__getitem__)
        answer: asyncio.Future[list[Result]] = asyncio.get_running_loop().create_future()
        job = _Request(kind, [sentences[at] for at in order], answer)
        self._room -= size
        self._jobs.append(job)
        self._arrival.set()
        try:
            results = dict(zip(order, await answer, strict=True))
            return [results[at] for at in range(len(order))]
        finally:
            self._room += size
            self._jobs.remove(job)

    async def run(self) -> None:
        await asyncio.gather(*map(self._keep_busy, self._workers))

    async def _keep_busy(self, work: Work[Kind, Result]) -> None:
        while True:
            await self._wait_for_jobs(1)
            start = time.monotonic()
            await self._translate(work, self._next_batch())
            patience = min(_PATIENCE * (time.monotonic() - start), _LONGEST_WAIT)
            with suppress(asyncio.TimeoutError):  # the share still counts those just answered
                await asyncio.wait_for(self._wait_for_jobs(self._share()), patience)

    def _share(self) -> int:
        """The most jobs for one worker, so that the others have some too."""
        return math.ceil(len(self._jobs) / len(self._workers))

    def _waiting(self) -> list[_Request[Kind, Result]]:
        return [job for job in self._jobs if not job.taken and not job.answer.done()]

    async def _wait_for_jobs(self, count: int) -> None:
        while len(self._waiting()) < count:
            self._arrival.clear()
            await self._arrival.wait()

    def _next_batch(self) -> list[_Request[Kind, Result]]:
        """Takes a sentence from each job of one kind in turn. These jobs then queue up again."""
        waiting = self._waiting()
        jobs = [job for job in waiting if job.kind == waiting[0].kind][: self._share()]
        turns, length = deque(jobs), 0
        while turns and length < self._batch_length:
            job = turns.popleft()
            job.taken.append(job.sentences[len(job.results) + len(job.taken)])
            length += _size(job.taken[-1])
            if len(job.results) + len(job.taken) < len(job.sentences):
                turns.append(job)
        self._jobs.sort(key=lambda job: bool(job.taken))
        return [job for job in jobs if job.taken]

    async def _translate(
        self, work: Work[Kind, Result], batch: list[_Request[Kind, Result]]
    ) -> None:
        """If the batch fails, each job is tried alone, so that only the cause gets the error."""
        sentences = [sentence for job in batch for sentence in job.taken]
        busy_workers = max(min(len(self._workers), len(self._jobs)), 1)
        call = partial(work, batch[0].kind, sentences, busy_workers)
        try:
            results = iter(await asyncio.get_running_loop().run_in_executor(self._threads, call))
        except Exception as error:
            if len(batch) > 1:
                for job in batch:
                    await self._translate(work, [job])
            elif not batch[0].answer.done():
                batch[0].answer.set_exception(error)
            return
        for job in batch:
            job.results += islice(results, len(job.taken))
            job.taken = []
            if len(job.results) == len(job.sentences) and not job.answer.done():
                job.answer.set_result(job.results)


def _size(sentence: Message) -> int:
    return len(written(sentence)) + 1
