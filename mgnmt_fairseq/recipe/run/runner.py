"""Running the stages of a plan with fairseq-train within the budget, and showing their progress."""

import logging
import tempfile
import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from tqdm import tqdm

from mgnmt_fairseq.prepare import fairseq_commands
from mgnmt_fairseq.prepare.prepared import note_command
from mgnmt_fairseq.recipe.plan.sizing import Budget
from mgnmt_fairseq.recipe.run.arguments import TrainArguments
from mgnmt_fairseq.recipe.run.state import (
    RunState,
    best_stage,
    last_checkpoint,
    log_file,
    progress_file,
)
from mgnmt_fairseq.store.checkpoints import updates_in
from mgnmt_fairseq.store.progress import Event, EventReader

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 60  # where there is no terminal to draw a bar in

_OVERHEAD_SECONDS = 5  # that a stage takes to start, and to validate at its end
_GPU_WARM_UP_SECONDS = 3  # of a stage's own clock, in which kernels load and graphs are captured


class StageProgress:
    """Follows a stage that spans `start` to `end` of the whole run, both as shares of it.

    The time left is what the later steps are allowed, `seconds_after`, plus the rest of this
    stage's `seconds`. If no clock governs the stage, `seconds` is None, and the time of all the
    stages is judged from this one's pace.
    """

    def __init__(
        self,
        name: str,
        events: EventReader,
        start: float,
        end: float,
        seconds: float | None,
        seconds_after: float,
    ) -> None:
        self.name, self.events = name, events
        self.start, self.end = start, end
        self.seconds, self.seconds_after = seconds, seconds_after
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
        if self.seconds is not None:
            seconds = (1 - progress) * self.seconds
        elif self.done > done_then and now - began > 2:
            seconds = (now - began) * (1 - self.done) / (self.done - done_then)
        else:
            return
        self.time_left = f", {tqdm.format_interval(seconds + self.seconds_after)} left"


def _figures(event: Event) -> str:
    values = event.values
    if bleu := [key for key in values if key.startswith("bleu_")]:
        scores = (f"{key.removeprefix('bleu_')} {values[key]:.1f}" for key in bleu)
        return f"valid BLEU {', '.join(scores)}"
    figures = ", ".join(f"{key} {values[key]:.2f}" for key in ("loss", "kl") if key in values)
    return f"valid {figures}" if event.kind == "valid" else figures


@dataclass(frozen=True)
class StageRunner:
    out: Path
    state: RunState
    arguments: TrainArguments
    budget: Budget
    reserve: float  # seconds of the budget that are left for what follows the stages

    def run_unfinished(self) -> None:
        state = self.state
        for place, stage in enumerate(state.plan.stages):
            if stage.name in state.finished:
                continue
            began, resumed = time.monotonic(), stage.name in state.allotted
            if self.budget.minutes and not resumed:
                state.allotted[stage.name] = self._minutes_for(place, self.budget.minutes)
                state.write(self.out)
            self._run(place)
            before_the_stop = 60 * state.allotted[stage.name] if resumed else 0
            state.seconds += max(time.monotonic() - began, before_the_stop)
            state.finished.append(stage.name)
            state.write(self.out)

    def _minutes_for(self, place: int, total_minutes: float) -> float:
        """The stage's share of the time that is left, so that later stages absorb any delay."""
        step, *later = self.state.plan.steps[place:]
        warm_up = _GPU_WARM_UP_SECONDS if self.budget.gpus else 0
        overheads = (1 + len(later)) * (_OVERHEAD_SECONDS + warm_up)
        left = 60 * total_minutes - self.state.seconds - self.reserve - overheads
        seconds = left * step.share / sum(each.share for each in (step, *later))
        return round((max(seconds, 1) + warm_up) / 60, 3)

    def _time_of(self, name: str) -> tuple[float | None, float]:
        """The seconds that the clock alone allows a stage, and those that are to follow."""
        if self.budget.updates or not self.budget.minutes:
            return None, self.reserve
        seconds = 60 * self.state.allotted[name]
        after = 60 * self.budget.minutes - self.state.seconds - seconds - _OVERHEAD_SECONDS
        return seconds, max(after, self.reserve)

    def _better_teacher(self, place: int, widens: bool) -> str | None:
        """The best stage so far, if this is a round that does not start as its network anyway."""
        stages = self.state.plan.stages
        if not stages[place].round:
            return None
        best = best_stage(self.out, stages[:place])
        return best.name if best and (widens or best.name != stages[place].start) else None

    def _run(self, place: int) -> None:
        plan = self.state.plan
        step, name = plan.steps[place], plan.stages[place].name
        last, log = last_checkpoint(self.out, name), log_file(self.out, name)
        if last.exists() and updates_in(last) >= step.hyperparameters.max_update:
            return  # killed just as it ended, and fairseq would add one more update
        log.parent.mkdir(parents=True, exist_ok=True)
        verb = "Resuming" if last.exists() else "Training"
        logger.info(f"{verb} stage {place + 1} of {len(plan.steps)}; its log is {log}")

        events = EventReader(progress_file(self.out, name), skip_existing=True)
        start = sum(earlier.share for earlier in plan.steps[:place])
        progress = StageProgress(name, events, start, start + step.share, *self._time_of(name))
        with tempfile.TemporaryDirectory() as scratch, closing(progress):
            minutes, rendezvous = self.state.allotted.get(name), Path(scratch) / "rendezvous"
            widens = plan.widens(step.stage)
            teacher = self._better_teacher(place, widens)
            ranks = self.arguments.for_ranks(step, minutes, plan.ranks, rendezvous, teacher, widens)
            note_command(self.out, fairseq_commands.shell_line("train", ranks))
            threads = max(self.budget.threads // len(ranks), 1)
            fairseq_commands.run("train", ranks, log, threads, progress.update)
