"""Showing how far training has come, and how long it has to go."""

import logging
import time

from tqdm import tqdm

from mgnmt_fairseq.store.progress import Event, EventReader

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 60  # where there is no terminal to draw a bar in


class StageProgress:
    """Follows a stage that spans `start` to `end` of the whole run, both as shares of it."""

    def __init__(
        self, name: str, events: EventReader, start: float, end: float, seconds_after: float
    ) -> None:
        self.name, self.events = name, events
        self.start, self.end, self.seconds_after = start, end, seconds_after
        self.bar = tqdm(
            total=1.0, bar_format="{percentage:3.0f}% {bar:20} {desc}", disable=None, leave=False
        )
        self.first_report: tuple[float, float] | None = None  # its time, and the share done
        self.done, self.time_left = start, ""
        self.last_line = time.monotonic()
        self.warned: set[str] = set()

    def close(self) -> None:
        self.bar.close()

    def update(self) -> None:
        for event in self.events.new_events():
            if event.kind != "warning":
                self._show(event)
            elif event.message not in self.warned:
                self.warned.add(event.message)
                logger.warning(event.message)

    def _show(self, event: Event) -> None:
        now = time.monotonic()
        if event.kind == "train":
            self._advance(event.values["progress"], now)
        updates = event.values["num_updates"]
        line = f"{self.name}, update {updates:,.0f}: {_figures(event)}{self.time_left}"
        self.bar.n = self.done
        self.bar.set_description_str(line)
        if event.kind == "valid" or (
            self.bar.disable and now - self.last_line > _SECONDS_BETWEEN_LINES
        ):
            self.last_line = now
            logger.info(f"{self.done:4.0%} {line}")

    def _advance(self, progress: float, now: float) -> None:
        self.done = self.start + progress * (self.end - self.start)
        began, done_then = self.first_report = self.first_report or (now, self.done)
        if self.done > done_then and now - began > 2:
            seconds = (now - began) * (1 - self.done) / (self.done - done_then)
            self.time_left = f", {tqdm.format_interval(seconds + self.seconds_after)} left"


def _figures(event: Event) -> str:
    values = event.values
    if bleu := [key for key in values if key.startswith("bleu_")]:
        scores = (f"{key.removeprefix('bleu_')} {values[key]:.1f}" for key in bleu)
        return f"valid BLEU {', '.join(scores)}"
    figures = ", ".join(f"{key} {values[key]:.2f}" for key in ("loss", "kl") if key in values)
    return f"valid {figures}" if event.kind == "valid" else figures
