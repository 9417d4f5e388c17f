"""Showing how far training has come, and how long it has to go."""

import logging
import time

from tqdm import tqdm

from mgnmt_fairseq.recipe.stage_log import Entry, StageLog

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

    def close(self) -> None:
        self.bar.close()

    def update(self) -> None:
        for news in self.log.news():
            if isinstance(news, Entry):
                self._show(news)
            elif news not in self.warned:
                self.warned.add(news)
                logger.warning(news)

    def _show(self, entry: Entry) -> None:
        now = time.monotonic()
        if not entry.is_valid:
            self._advance(entry.values["progress"], now)
        line = (
            f"{self.name}, update {entry.values['num_updates']:,.0f}: {_figures(entry)}{self.left}"
        )
        self.bar.n = self.done
        self.bar.set_description_str(line)
        if entry.is_valid or (self.bar.disable and now - self.last_line > _SECONDS_BETWEEN_LINES):
            self.last_line = now
            logger.info(f"{self.done:4.0%} {line}")

    def _advance(self, progress: float, now: float) -> None:
        self.done = self.start + progress * (self.end - self.start)
        began, done_then = self.first = self.first or (now, self.done)
        if self.done > done_then and now - began > 2:
            seconds = (now - began) * (1 - self.done) / (self.done - done_then)
            self.left = f", {tqdm.format_interval(seconds + self.seconds_after)} left"


def _figures(entry: Entry) -> str:
    values = entry.values
    if bleu := [key for key in values if key.startswith("bleu_")]:
        scores = (f"{key.removeprefix('bleu_')} {values[key]:.1f}" for key in bleu)
        return f"valid BLEU {', '.join(scores)}"
    figures = ", ".join(f"{key} {values[key]:.2f}" for key in ("loss", "kl") if key in values)
    return f"valid {figures}" if entry.is_valid else figures
