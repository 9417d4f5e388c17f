"""Running the stages of a plan as fairseq-train commands, within the budget."""

import logging
import tempfile
import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from mgnmt_fairseq.prepare import fairseq_commands
from mgnmt_fairseq.prepare.prepared import note_command
from mgnmt_fairseq.recipe.finish.averaging import updates_in
from mgnmt_fairseq.recipe.plan.sizing import Budget
from mgnmt_fairseq.recipe.run.arguments import TrainArguments
from mgnmt_fairseq.recipe.run.progress import StageProgress
from mgnmt_fairseq.recipe.run.state import (
    RunState,
    best_stage,
    last_checkpoint,
    log_file,
    progress_file,
)
from mgnmt_fairseq.store.progress import EventReader

logger = logging.getLogger(__name__)

_OVERHEAD_SECONDS = 5  # that a stage takes to start, and to validate at its end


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
        shares = [step.share for step in self.state.plan.steps[place:]]
        left = 60 * total_minutes - self.state.seconds - self.reserve
        return round(max(left * shares[0] / sum(shares) - _OVERHEAD_SECONDS, 1) / 60, 3)

    def _better_teacher(self, place: int) -> str | None:
        """For a round, the best stage so far, unless the round starts from its weights anyway."""
        stages = self.state.plan.stages
        if not stages[place].round:
            return None
        best = best_stage(self.out, [each for each in stages[:place] if each.kind != "mixed"])
        return best.name if best and best.name != stages[place].start else None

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
        progress = StageProgress(name, events, start, start + step.share, self.reserve)
        with tempfile.TemporaryDirectory() as scratch, closing(progress):
            minutes, rendezvous = self.state.allotted.get(name), Path(scratch) / "rendezvous"
            teacher = self._better_teacher(place)
            ranks = self.arguments.for_ranks(step, minutes, plan.ranks, rendezvous, teacher)
            note_command(self.out, fairseq_commands.shell_line("train", ranks))
            threads = max(self.budget.threads // len(ranks), 1)
            fairseq_commands.run("train", ranks, log, threads, progress.update)
