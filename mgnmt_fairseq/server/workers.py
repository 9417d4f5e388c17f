"""The processes that hold the models.

A small model spends much of its time in Python, so threads alone would leave cores idle.
"""

import logging
import multiprocessing
import signal
import traceback
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, cast

from mgnmt_fairseq import load
from mgnmt_fairseq.inference.results import Result
from mgnmt_fairseq.text.messages import Message

if TYPE_CHECKING:
    from mgnmt_fairseq import Translator

_MOST_BY_DEFAULT = 4  # each has its own copy of PyTorch and of the models


class Order(NamedTuple):
    """How a sentence is to be translated. Sentences with equal orders can share a batch."""

    source: str
    target: str
    alternatives: int = 0
    confidence: bool = False


class Models:
    """The translators of a server, as one set of directions."""

    def __init__(self, translators: Iterable[tuple[str, "Translator"]], fast: bool = False) -> None:
        """Takes each translator with the name that messages call it by."""
        self._fast = fast
        self._translators: dict[tuple[str, str], Translator] = {}
        names: dict[tuple[str, str], str] = {}
        for name, translator in translators:
            for direction in translator.directions:
                if direction in names:
                    raise ValueError(
                        f"{names[direction]} and {name} both translate from "
                        f"{' to '.join(direction)}: serve them on two ports"
                    )
                self._translators[direction], names[direction] = translator, name

    @property
    def directions(self) -> list[tuple[str, str]]:
        return list(self._translators)

    def translate(self, order: Order, sentences: Sequence[Message]) -> list[Result]:
        return self._translators[order.source, order.target].translate_messages(
            sentences,
            order.source,
            order.target,
            n=order.alternatives + 1 if order.alternatives else None,
            fast=self._fast,
            confidence=order.confidence,
        )


class Failure(OSError):
    """An error in a worker. Its message is free of users' text, so it may be logged."""


def without_message(error: BaseException) -> str:
    """Names the error's class and where it was raised. Its own message may quote a user's text."""
    frames = traceback.extract_tb(error.__traceback__)
    places = (f"{Path(frame.filename).name}:{frame.lineno}" for frame in reversed(frames))
    return f"{type(error).__name__} at {', from '.join(places)}"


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
    words: dict[str, list[str]]  # each language's word list, which is empty if no model has one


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

    def translate(self, order: Order, sentences: list[Message], busy_workers: int) -> list[Result]:
        """If the process has died, say for want of memory, a new one takes its place first."""
        if not self._process.is_alive():
            self.close()
            self._start()
            self.wait_until_ready()
        self._pipe.send((order, sentences, busy_workers))
        return cast(list[Result], self._receive())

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
    """Runs until the pipe closes. It ignores signals, so that a stopping server can finish."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    import torch

    from mgnmt_fairseq.networks.kernels.cpu import set_up_for_decoding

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
        pipe.send(Ready(models.directions, count, _word_lists(config.folders, models.directions)))
        while True:
            order, sentences, busy_workers = pipe.recv()
            threads = max(cores // busy_workers, 1)  # a lone request gets every core
            if threads != torch.get_num_threads():
                torch.set_num_threads(threads)
            try:
                pipe.send(models.translate(order, sentences))
            except Exception as error:
                pipe.send(Failure(without_message(error)))


def _open_models(config: WorkerConfig) -> Models:
    translators = ((str(each), load(each, device=config.device)) for each in config.folders)
    models = Models(translators, config.fast)
    logging.disable()  # a library's warning may quote a user's text
    for direction in models.directions:  # the first translation is slow, as it sets up the masking
        models.translate(Order(*direction), [["a {b}"]])
    return models


def _word_lists(
    folders: Sequence[Path], directions: Sequence[tuple[str, str]]
) -> dict[str, list[str]]:
    from mgnmt_fairseq.store.model_folder import DATA_BIN
    from mgnmt_fairseq.store.subword_files import read_words

    return {
        language: [word for each in folders for word in read_words(each / DATA_BIN, language) or ()]
        for language in sorted({language for direction in directions for language in direction})
    }
