"""Contestants take turns, so that a slow spell of the machine falls on all of them.

Each lives in a process of its own, with its own allocator settings and peak memory.
"""

import logging
import multiprocessing
import resource
import statistics
import time
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import Any

import torch

_SELF_AND_CHILDREN = (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)


@dataclass(frozen=True)
class Turn:
    prepare: Callable[[int], Callable[[], Any]]  # from the round's number to the work that is timed
    describe: Callable[[Any], str] = lambda _result: ""


@dataclass
class Record:
    warm_up: float = 0.0
    seconds: list[float] = field(default_factory=list)
    peak_megabytes: float = 0.0
    remark: str = ""

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)


def compete(contestants: Mapping[str, Callable[[], Turn]], rounds: int) -> dict[str, Record]:
    """Set each contestant up, then time a warm-up and `rounds` turns of each."""
    context = multiprocessing.get_context("spawn")
    pipes, processes = {}, []
    for name, prepare in contestants.items():
        pipes[name], theirs = context.Pipe()
        processes.append(context.Process(target=_serve, args=(prepare, theirs), daemon=True))
        processes[-1].start()
        theirs.close()
    for pipe in pipes.values():
        pipe.recv()

    records = {name: Record() for name in contestants}

    def take_turn(name: str, number: int) -> float:
        pipes[name].send(number)
        seconds, records[name].peak_megabytes, records[name].remark = pipes[name].recv()
        return float(seconds)

    for name, record in records.items():
        record.warm_up = take_turn(name, 0)
    for number in range(1, rounds + 1):
        for name, record in records.items():
            record.seconds.append(take_turn(name, number))
    for process in processes:
        process.terminate()
    return records


def silence() -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)


def _serve(prepare: Callable[[], Turn], pipe: Connection) -> None:
    silence()
    turn = prepare()
    pipe.send(None)
    while True:
        work = turn.prepare(pipe.recv())
        start = time.perf_counter()
        result = work()
        wait_for_device()
        seconds = time.perf_counter() - start
        peak = max(resource.getrusage(whose).ru_maxrss for whose in _SELF_AND_CHILDREN) / 1024
        pipe.send((seconds, peak, turn.describe(result)))


def wait_for_device() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def report(records: Mapping[str, Record], ratios: Mapping[str, tuple[str, str]]) -> None:
    """`ratios` maps a label to the contestants whose times are its numerator and denominator."""
    print(f"\n{'':28}{'median s':>10}{'warm-up s':>11}{'peak MB':>9}")
    for name, record in records.items():
        figures = f"{record.median:10.2f}{record.warm_up:11.2f}{record.peak_megabytes:9.0f}"
        print(f"{name:28}{figures}  {record.remark}")
    for label, (above, below) in ratios.items():
        each = [a / b for a, b in zip(records[above].seconds, records[below].seconds, strict=True)]
        print(f"{label}: {statistics.median(each):.2f} (from {min(each):.2f} to {max(each):.2f})")
