"""The processes that hold the models.

A small model spends much of its time in Python, so threads alone would leave cores idle.
"""

import logging
import multiprocessing
import signal
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple, cast

from mgnmt_fairseq import load
from mgnmt_fairseq.server.errors import Failure, without_message
from mgnmt_fairseq.server.models import Models, Order

_MOST_BY_DEFAULT = 4  # each has its own copy of PyTorch and of the models


@dataclass(frozen=True)
class WorkerConfig:
    folders: Sequence[Path]
    device: str | None
    fast: bool
    count: int | None  # of workers; if None, one for a GPU, or else one a core


class Ready(NamedTuple):
    """A worker's first message. The server's own process never imports PyTorch to find out."""

    directions: list[tuple[str, str]]
    worker_count: int


class Worker:
    def __init__(self, config: WorkerConfig) -> None:
        self._config = config
        self._start()

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")  # neither CUDA nor OpenMP survives a fork
        self._pipe, theirs = context.Pipe()
        with theirs:
            self._process = context.Process(target=_serve, args=(theirs, self._config))
            self._process.start()

    def wait_until_ready(self) -> Ready:
        return cast(Ready, self._receive())

    def translate(self, order: Order, lines: list[str], busy_workers: int) -> list[list[str]]:
        """As `Models.translate`. A process that has died, say for want of memory, is replaced."""
        if not self._process.is_alive():
            self.close()
            self._start()
            self.wait_until_ready()
        self._pipe.send((order, lines, busy_workers))
        return cast(list[list[str]], self._receive())

    def _receive(self) -> object:
        try:
            message = self._pipe.recv()
        except (EOFError, ConnectionError):
            self._process.join()
            raise Failure(f"a worker ended with the status {self._process.exitcode}") from None
        if isinstance(message, Exception):
            raise message
        return message

    def close(self) -> None:
        self._process.kill()
        self._process.join()
        self._pipe.close()


@contextmanager
def started_workers(config: WorkerConfig) -> Iterator[tuple[list[Worker], Ready]]:
    with ExitStack() as stack:
        first = stack.enter_context(closing(Worker(config)))
        ready = first.wait_until_ready()
        others = [
            stack.enter_context(closing(Worker(config))) for _ in range(1, ready.worker_count)
        ]
        for worker in others:
            worker.wait_until_ready()
        yield [first, *others], ready


def _serve(pipe: Connection, config: WorkerConfig) -> None:
    """A worker's life. It ends with its pipe, so that a stopping server can finish its requests."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    import torch

    from mgnmt_fairseq.networks.kernels.process import set_up_for_decoding

    set_up_for_decoding()
    cores, on_gpu = torch.get_num_threads(), config.device is None and torch.cuda.is_available()
    count = config.count or (1 if on_gpu else min(cores, _MOST_BY_DEFAULT))
    torch.set_num_threads(max(cores // count, 1))  # which an exported model takes as it opens
    with suppress(EOFError, ConnectionError):
        try:
            models = _open_models(config)
        except Exception as error:
            pipe.send(error)
            return
        pipe.send(Ready(models.directions, count))
        while True:
            order, lines, busy_workers = pipe.recv()
            threads = max(cores // busy_workers, 1)  # a lone request gets every core
            if threads != torch.get_num_threads():
                torch.set_num_threads(threads)
            try:
                pipe.send(models.translate(order, lines))
            except Exception as error:
                pipe.send(Failure(without_message(error)))


def _open_models(config: WorkerConfig) -> Models:
    translators = ((str(each), load(each, device=config.device)) for each in config.folders)
    models = Models(translators, config.fast)
    logging.disable()  # a translator's warnings are about users' lines
    models.warm_up()
    return models
