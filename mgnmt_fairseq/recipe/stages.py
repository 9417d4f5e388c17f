"""Running the stages of a system as fairseq-train commands."""

import json
import logging
import tempfile
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from mgnmt_fairseq.prepare import fairseq_commands
from mgnmt_fairseq.prepare.prepared import DATA_BIN, note_command
from mgnmt_fairseq.recipe.averaging import AVERAGED, updates_in
from mgnmt_fairseq.recipe.passed_flags import PassedFlags
from mgnmt_fairseq.recipe.planning import Plan, learning_rate
from mgnmt_fairseq.recipe.progress import StageProgress
from mgnmt_fairseq.recipe.run_state import BASE, RunState, last_checkpoint, stage_folder
from mgnmt_fairseq.recipe.sizing import Budget
from mgnmt_fairseq.recipe.stage_log import StageLog
from mgnmt_fairseq.recipe.systems import Stage
from mgnmt_fairseq.store.architectures import ARCHITECTURES

logger = logging.getLogger(__name__)

QUICK_DECODING = {"beam": 1, "em_iterations": 0, "max_len_a": 2, "max_len_b": 10}

_NEVER = 1_000_000  # epochs: checkpoints and validation go by updates
_COMMON = (
    f"{fairseq_commands.PLUGIN} --criterion mirror_elbo "
    "--optimizer mirror_muon --lr-scheduler mirror_budget --clip-norm 1 --num-workers 0 "
    f"--no-epoch-checkpoints --save-interval {_NEVER} --validate-interval {_NEVER} "
    f"--keep-interval-updates {AVERAGED} --log-format json"
)
_BY_BLEU = "--eval-bleu --best-checkpoint-metric bleu --maximize-best-checkpoint-metric"
_OVERHEAD_SECONDS = 5  # of a stage: its start, and its last validation


@dataclass(frozen=True)
class StageRunner:
    out: Path
    stages: Sequence[Stage]
    languages: Sequence[str]
    budget: Budget
    seed: int
    passed: PassedFlags

    def arguments(self, stage: Stage, plan: Plan | None) -> list[str]:
        """Without a plan, enough for fairseq's parser to judge the user's flags."""
        source, target = self.languages[::-1] if stage.backwards else self.languages
        names = [BASE, *(each.name for each in self.stages)]
        checkpoints = {name: last_checkpoint(self.out, name) for name in names}
        shape = plan.shapes[stage.name] if plan else ["--arch", f"{stage.architecture}_tiny"]
        width = ARCHITECTURES.get(self.passed.architecture or "", {}).get("encoder_embed_dim", 128)
        own_size = ["--lr", str(learning_rate(stage, width))]
        by_bleu = [*_BY_BLEU.split(), "--eval-bleu-args", json.dumps(QUICK_DECODING)]
        return [
            *(str(self.out / DATA_BIN), "-s", source, "-t", target, *_COMMON.split()),
            *("--save-dir", str(stage_folder(self.out, stage.name)), "--seed", str(self.seed)),
            *(own_size if self.passed.architecture else self.passed.applicable(shape)),
            *self.passed.applicable(plan.flags[stage.name] if plan else []),
            *(flag.format(**checkpoints) for flag in self.passed.applicable(stage.flags.split())),
            *(by_bleu if stage.text != "monolingual" else []),
            *([] if self.budget.gpus else ["--cpu"]),
            *self.passed.for_stage(stage),
        ]

    def run_unfinished(self, state: RunState, reserve: float) -> None:
        """`reserve` seconds of the budget are left for what follows the stages."""
        shares = [state.plan.shares[stage.name] for stage in self.stages]
        for place, stage in enumerate(self.stages):
            if stage.name in state.finished:
                continue
            began, resumed = time.monotonic(), stage.name in state.allotted
            if self.budget.minutes and not resumed:
                share = shares[place] / sum(shares[place:])
                seconds = share * (60 * self.budget.minutes - state.seconds - reserve)
                state.allotted[stage.name] = round(max(seconds - _OVERHEAD_SECONDS, 1) / 60, 3)
                state.write(self.out)
            self._run(place, state, reserve)
            before_the_stop = 60 * state.allotted[stage.name] if resumed else 0
            state.seconds += max(time.monotonic() - began, before_the_stop)
            state.finished.append(stage.name)
            state.write(self.out)

    def _run(self, place: int, state: RunState, reserve: float) -> None:
        stage, shares = self.stages[place], state.plan.shares
        folder = stage_folder(self.out, stage.name)
        folder.mkdir(parents=True, exist_ok=True)
        arguments = self.arguments(stage, state.plan)
        last = last_checkpoint(self.out, stage.name)
        limit = arguments[arguments.index("--max-update") + 1]
        if last.exists() and updates_in(last) >= int(limit):
            return  # killed just as it ended, and fairseq would add one more update
        verb = "Resuming" if last.exists() else "Training"
        log = StageLog(folder / "log", only_new=True)
        logger.info(f"{verb} stage {place + 1} of {len(self.stages)}; its log is {log.path}")

        if stage.name in state.allotted:
            arguments += ["--budget-minutes", str(state.allotted[stage.name])]
        start = sum(shares[each.name] for each in self.stages[:place])
        progress = StageProgress(stage.name, log, start, start + shares[stage.name], reserve)
        with tempfile.TemporaryDirectory() as scratch, closing(progress):
            launches = self._launch(state.plan.ranks, Path(scratch) / "meeting")
            ranks = [[*arguments, *flags] for flags in launches]
            note_command(self.out, fairseq_commands.shell_line("train", ranks))
            threads = max(self.budget.threads // len(ranks), 1)
            fairseq_commands.run("train", ranks, log.path, threads, progress.update)

    def _launch(self, ranks: int, meeting: Path) -> list[list[str]]:
        """The flags of each process."""
        if ranks == 1 or 0 < self.budget.gpus < ranks:  # fewer GPUs than the run began with
            return [["--distributed-world-size", "1", *["--update-freq", str(ranks)] * (ranks > 1)]]
        shared = (
            f"--distributed-world-size {ranks} --distributed-no-spawn --distributed-init-method"
        )
        return [
            [*shared.split(), f"file://{meeting}", "--distributed-rank", str(rank)]
            + ["--device-id", str(rank)] * bool(self.budget.gpus)
            for rank in range(ranks)
        ]
