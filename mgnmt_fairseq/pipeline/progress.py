"""Showing how far training has come, and how long it has to go."""

import logging
import time
from types import TracebackType

from tqdm import tqdm

from mgnmt_fairseq.pipeline.stage_log import Entry, StageLog

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 60  # where there is no terminal to draw a bar in


class StageProgress:
    """Follows a stage that spans `start` to `end` of the whole run."""

    def __init__(
        self, name: str, log: StageLog, start: float, end: float, seconds_after: float
    ) -> None:
        self.name, self.log = name, log
        self.start, self.end, self.seconds_after = start, end, seconds_after
        self.bar = tqdm(
            total=1.0, bar_format="{percentage:3.0f}% {bar:20} {desc}", disable=None, leave=False
        )
        self.first: tuple[float, float] | None = None  # a time, and how much was done by then
        self.done, self.left = start, ""
        self.last_line = time.monotonic()
        self.warned: set[str] = set()

    def __enter__(self) -> "StageProgress":
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.bar.close()

    def update(self) -> None:
        for news in self.log.news():
            if isinstance(news, Entry):
                self._show(news)
            elif news not in self.warned:
                self.warned.add(news)
                logger.warning(news)

    def _show(self, entry: Entry) -> None:
        values, now = entry.values, time.monotonic()
        if entry.is_valid:
            bleu = [f"{key[5:]} {values[key]:.1f}" for key in values if key.startswith("bleu_")]
            figures = (
                f"valid BLEU {', '.join(bleu)}" if bleu else f"valid loss {values['loss']:.2f}"
            )
        else:
            self.done = self.start + values["progress"] * (self.end - self.start)
            began, done_then = self.first = self.first or (now, self.done)
            if self.done > done_then and now - began > 2:
                pace = (now - began) / (self.done - done_then)
                self.left = (
                    f", {tqdm.format_interval(pace * (1 - self.done) + self.seconds_after)} left"
                )
            figures = ", ".join(
                f"{key} {values[key]:.2f}" for key in ("loss", "kl") if key in values
            )
        line = f"{self.name}, update {values['num_updates']:,.0f}: {figures}{self.left}"
        self.bar.n = self.done
        self.bar.set_description_str(line)
        if entry.is_valid or (self.bar.disable and now - self.last_line > _SECONDS_BETWEEN_LINES):
            self.last_line = now
            logger.info(f"{self.done:4.0%} {line}")
