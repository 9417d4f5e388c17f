"""Translating the lines of concurrent requests together, on one thread."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Generic, TypeVar

Kind = TypeVar("Kind", bound=Hashable)  # lines can share a batch if theirs is equal
Result = TypeVar("Result")

_BATCH_LENGTH = 8_000  # characters: a short request waits for about so much of a long one
# Clients that were just answered send more at once. A batch waits for them, for at most this
# share of the time that the last one took, and at most so many seconds.
_PATIENCE, _LONGEST_WAIT = 0.2, 0.02


class Overloaded(Exception):
    """Too much is waiting already."""


@dataclass(eq=False)
class _Job(Generic[Kind, Result]):
    kind: Kind
    lines: Sequence[str]
    answer: asyncio.Future[list[Result]]
    results: list[Result] = field(default_factory=list)  # of its first lines


class Batcher(Generic[Kind, Result]):
    """`run` must be going on while anything is submitted."""

    def __init__(self, work: Callable[[Kind, list[str]], list[Result]], capacity: int) -> None:
        """`work` gives a result for each line. `capacity` characters may be waiting for it."""
        self._work, self._room = work, capacity
        self._jobs = deque[_Job[Kind, Result]]()
        self._arrival = asyncio.Event()
        self._thread = ThreadPoolExecutor(1)

    async def submit(self, kind: Kind, lines: Sequence[str]) -> list[Result]:
        """If it is cancelled, the lines that are not in a batch yet are dropped."""
        if not lines:
            return []
        size = sum(map(len, lines)) + len(lines)
        if size > self._room:
            raise Overloaded
        job = _Job(kind, lines, asyncio.get_running_loop().create_future())
        self._room -= size
        self._jobs.append(job)
        self._arrival.set()
        try:
            return await job.answer
        finally:
            self._room += size
            self._jobs.remove(job)

    async def run(self) -> None:
        with self._thread:
            while True:
                await self._wait_for_jobs(1)
                start = time.monotonic()
                await self._translate(self._next_batch())
                patience = min(_PATIENCE * (time.monotonic() - start), _LONGEST_WAIT)
                with suppress(asyncio.TimeoutError):  # those just answered are still counted
                    await asyncio.wait_for(self._wait_for_jobs(len(self._jobs)), patience)

    def _unanswered(self) -> list[_Job[Kind, Result]]:
        return [job for job in self._jobs if not job.answer.done()]

    async def _wait_for_jobs(self, count: int) -> None:
        while len(self._unanswered()) < count:
            self._arrival.clear()
            await self._arrival.wait()

    def _next_batch(self) -> dict[_Job[Kind, Result], list[str]]:
        """A line from each job of the first one's kind in turn. They then go to the back."""
        waiting = self._unanswered()
        turns = deque(job for job in waiting if job.kind == waiting[0].kind)
        batch: dict[_Job[Kind, Result], list[str]] = {}
        length = 0
        while turns and length < _BATCH_LENGTH:
            job = turns.popleft()
            taken = batch.setdefault(job, [])
            taken.append(job.lines[len(job.results) + len(taken)])
            length += len(taken[-1]) + 1
            if len(job.results) + len(taken) < len(job.lines):
                turns.append(job)
        self._jobs = deque(sorted(self._jobs, key=batch.__contains__))
        return batch

    async def _translate(self, batch: dict[_Job[Kind, Result], list[str]]) -> None:
        """If the batch fails, each job is tried alone, so that only the cause gets the error."""
        first, *others = batch
        lines = [line for taken in batch.values() for line in taken]
        loop = asyncio.get_running_loop()
        try:
            results = iter(await loop.run_in_executor(self._thread, self._work, first.kind, lines))
        except Exception as error:
            if others:
                for job, taken in batch.items():
                    await self._translate({job: taken})
            elif not first.answer.done():
                first.answer.set_exception(error)
            return
        for job, taken in batch.items():
            job.results += islice(results, len(taken))
            if len(job.results) == len(job.lines) and not job.answer.done():
                job.answer.set_result(job.results)
