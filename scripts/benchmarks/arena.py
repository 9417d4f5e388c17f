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

# Called with the round's number. It works, and returns a function that describes the work.
Turn = Callable[[int], Callable[[], str]]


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
    for number in range(rounds + 1):
        for name, record in records.items():
            pipes[name].send(number)
            seconds, record.peak_megabytes, record.remark = pipes[name].recv()
            if number == 0:
                record.warm_up = seconds
            else:
                record.seconds.append(seconds)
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
        number = pipe.recv()
        start = time.perf_counter()
        describe = turn(number)
        seconds = time.perf_counter() - start
        pipe.send((seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, describe()))


def report(records: Mapping[str, Record], ratios: Mapping[str, tuple[str, str]]) -> None:
    """`ratios` maps a label to the contestants whose times are its numerator and denominator."""
    print(f"\n{'':28}{'median s':>10}{'warm-up s':>11}{'peak MB':>9}")
    for name, record in records.items():
        figures = f"{record.median:10.2f}{record.warm_up:11.2f}{record.peak_megabytes:9.0f}"
        print(f"{name:28}{figures}  {record.remark}")
    for label, (above, below) in ratios.items():
        each = [a / b for a, b in zip(records[above].seconds, records[below].seconds, strict=True)]
        print(f"{label}: {statistics.median(each):.2f} (from {min(each):.2f} to {max(each):.2f})")
