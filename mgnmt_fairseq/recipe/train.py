"""`mgnmt train`: from text and a budget to a model folder."""

import logging
import math
import shutil
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from mgnmt_fairseq.networks.kernels.cpu import keep_freed_memory, usable_cores
from mgnmt_fairseq.networks.kernels.matmul import is_fast_in_bfloat16
from mgnmt_fairseq.plugin.launch import check_with_fairseq
from mgnmt_fairseq.prepare import prepared
from mgnmt_fairseq.prepare.prepared import Prepared
from mgnmt_fairseq.prepare.sources import Sources
from mgnmt_fairseq.recipe import advice
from mgnmt_fairseq.recipe.finish.finishing import Finisher
from mgnmt_fairseq.recipe.finish.report import REPORT, publish
from mgnmt_fairseq.recipe.finish.validation import CONFIDENCE_SENTENCES
from mgnmt_fairseq.recipe.plan import sizing
from mgnmt_fairseq.recipe.plan.planning import (
    Plan,
    is_too_short_for_a_teacher,
    plan,
    scale_of,
    scheduled,
)
from mgnmt_fairseq.recipe.plan.sizing import Budget, Scale, within
from mgnmt_fairseq.recipe.plan.systems import SYSTEMS, Stage, back_translates
from mgnmt_fairseq.recipe.run.arguments import PassedFlags, TrainArguments
from mgnmt_fairseq.recipe.run.runner import StageRunner
from mgnmt_fairseq.recipe.run.state import (
    STAGES,
    RunState,
    stage_folder,
)
from mgnmt_fairseq.store import model_folder
from mgnmt_fairseq.store.folders import claim, require_same
from mgnmt_fairseq.text.scoring import bleu_for

logger = logging.getLogger(__name__)

_SPARE_SHARE = 0.03  # of the budget, which training would hardly miss
_FINISHING_SHARE = 0.1  # of the budget, at most
_SECONDS_A_PASS = 0.0015  # for each token of valid, both ways, with a small model on two cores
_FINISHING_PASSES = 1  # to choose the weights, and then one for each setting that is tuned
_REPORT_SECONDS = 3
_GPU_PRECISIONS = ("--fp16", "--memory-efficient-fp16", "--amp")


@dataclass(frozen=True)
class Request:
    text: Sources | Path  # or a folder of `mgnmt prepare`
    out: Path
    system: str
    minutes: float | None
    max_updates: int | None
    seed: int
    threads: int | None
    fairseq_flags: Sequence[str]
    fp32: bool = False


class Run:
    """Trains a new model. `mgnmt adapt` replaces the steps in which an existing one differs."""

    further_finishing_seconds = 0  # on a usual core, besides choosing the weights and tuning

    def __init__(self, request: Request) -> None:
        self.request, self.out = request, request.out
        given = request.text
        self.text = given if isinstance(given, Sources) else Prepared.read(given)
        self.stages = self.possible_stages()
        self.passed = PassedFlags(request.fairseq_flags, self.stages)

    def train(self, began: float) -> None:
        """`began` is when the command did, by `time.monotonic`."""
        request, out, languages = self.request, self.out, self.text.languages
        budget = _budget(request, self.passed)
        arguments = TrainArguments(out, languages, request.seed, budget.gpus, self.passed)
        for stage in self.stages:
            check_with_fairseq(arguments.unplanned(stage))
        for language in languages:
            bleu_for(language, ())  # a missing tokeniser should not wait until after training

        identity = self.text.identity() if isinstance(self.text, Sources) else self.text.identity
        options = identity | self.options()
        with claim(out):
            is_finished = (out / model_folder.RECORD).exists()
            if (request.minutes or not request.max_updates) and not is_finished:
                budget = _with_measured_speed(budget)
            if is_finished or any(out.glob(f"{STAGES}/*/checkpoint*.pt")):
                if not (out / model_folder.RUN).exists():
                    raise FileExistsError(f"{out} holds a model: choose another --out")
                state = RunState.reopen(out)
                require_same(out, "a model", state.options, options)
            else:
                state = self._new_state(self._prepared(identity), budget, options)
                state.seconds = time.monotonic() - began
                state.write(out)
            if not is_finished:
                budget = replace(budget, minutes=request.minutes or state.default_minutes)
                self._complete(state, arguments, budget)
        logger.info(f"The model is {out}, and its report {out / REPORT}")

    def possible_stages(self) -> Sequence[Stage]:
        """The stages that the text allows, before the budget has had its say."""
        return _stages(self.request.system, self.text)

    def options(self) -> dict[str, object]:
        """What must be the same for a run to resume, besides its text."""
        request = self.request
        return {
            "--system": request.system,
            "--minutes": request.minutes,
            "--max-updates": request.max_updates,
            "--seed": request.seed,
            "--fp32": request.fp32 or None,
            "flags for fairseq": list(request.fairseq_flags),
        }

    def can_reuse(self, data: Prepared, identity: dict[str, object]) -> bool:
        return data.identity == identity

    def scale(self, data: Prepared, budget: Budget) -> Scale:
        suits = any(s.teacher and s.teacher.is_renewed and not s.is_recurrent for s in self.stages)
        is_free = not (self.passed.fix_the_size or self.passed.choose_the_teacher)
        return Scale.largest(data, budget, may_widen=suits and is_free)

    def plan(self, data: Prepared, scale: Scale) -> Plan:
        """Plan the stages, and tell the user what to expect of them."""
        affordable = _affordable(self.stages, scale, self.passed)
        in_rounds = not self.passed.choose_the_teacher
        planned = plan(scheduled(affordable, scale, in_rounds=in_rounds), scale)
        logger.info(" ".join(advice.before_training(planned, scale, back_translates(self.stages))))
        return planned

    def begin(self, arguments: TrainArguments, data: Prepared) -> TrainArguments:
        """Write whatever the first stage needs, and return the maker of the stages' commands."""
        return arguments

    def finisher(self, data: Prepared, device: str | None) -> Finisher:
        return Finisher(self.out, self.request.system, data, device)

    def _prepared(self, identity: dict[str, object]) -> Prepared:
        """Prepare the text in --out, which has no checkpoint yet and so may have other options."""
        out, text = self.out, self.request.text
        if (out / prepared.RECORD).exists():
            data = Prepared.read(out)
            if not (out / model_folder.RUN).exists():
                require_same(out, "data", data.identity, identity)
            shutil.rmtree(out / STAGES, ignore_errors=True)
            if self.can_reuse(data, identity):
                return data
        if isinstance(text, Path):
            return prepared.copy_prepared(text, out)
        data = prepared.write_prepared(text, out)
        for line in data.account:
            logger.info(f"  {line}")
        return data

    def _new_state(self, data: Prepared, budget: Budget, options: dict[str, object]) -> RunState:
        scale, minutes = self.scale(data, budget), None
        if not (budget.minutes or budget.updates):
            minutes = advice.default_minutes(scale, any(s.reads_monolingual for s in self.stages))
            logger.info(f"No budget was given, so this run takes --minutes {minutes}.")
            scale = scale.with_budget(replace(budget, minutes=minutes))
        return RunState(options, self.plan(data, scale), 0, default_minutes=minutes)

    def _complete(self, state: RunState, arguments: TrainArguments, budget: Budget) -> None:
        """Run the stages that are left, and make a model folder of their weights."""
        out, data = self.out, Prepared.read(self.out)
        total = 60 * budget.minutes if budget.minutes else math.inf
        scale = self.scale(data, budget)
        slowness = scale_of(state.plan.stages[-1], scale).slowness
        passes = _FINISHING_PASSES + _tuned_settings(self.request.system, state.plan.stages)
        finishing = _SECONDS_A_PASS * passes * data.sizes["valid"].tokens
        finishing += self.further_finishing_seconds
        valid = data.sizes["valid"]
        fitted_tokens = valid.tokens * min(CONFIDENCE_SENTENCES / valid.lines, 1)
        publishing = _REPORT_SECONDS + slowness * _SECONDS_A_PASS * fitted_tokens
        # The estimate is tight, so a long run allows up to twice as much for tuning.
        wanted = within(_SPARE_SHARE * total, slowness * finishing, 2 * slowness * finishing)
        reserve = min(_FINISHING_SHARE * total, wanted) + publishing
        StageRunner(out, state, self.begin(arguments, data), budget, reserve).run_unfinished()

        began = time.monotonic()
        torch.set_num_threads(budget.threads)
        keep_freed_memory()
        finisher = self.finisher(data, None if budget.gpus else "cpu")
        outcome = finisher.finish(state.plan, total - state.seconds - publishing)
        state.findings, state.old_domain = outcome.findings, outcome.old_domain
        state.seconds += time.monotonic() - began
        if self.passed.fix_the_size:
            scale = replace(scale, is_fixed=True)
        if outlook := advice.after_training(out, state, scale, self.stages):
            state.findings.append(outlook)
        state.write(out)
        publish(outcome.model, finisher.valid, state.findings)
        for stage in state.plan.stages:
            for checkpoint in stage_folder(out, stage.name).glob("checkpoint_*_*.pt*"):
                checkpoint.unlink()


def _tuned_settings(system: str, stages: Sequence[Stage]) -> int:
    """Untrained LMs are not tuned."""
    has_untrained_lms = all(stage.translators_only for stage in stages)
    return len(SYSTEMS["jbt" if has_untrained_lms else system].tuned)


def _stages(name: str, text: Sources | Prepared) -> Sequence[Stage]:
    system = SYSTEMS[name]
    if system.needs_joint_vocabulary and not text.joint:
        raise ValueError(f"--system {name} has one network, so it needs --vocabulary joint")
    if text.monolingual:
        if not any(stage.reads_monolingual for stage in system.stages):
            logger.warning(f"--system {name} learns only its subwords from the monolingual text")
        return system.stages
    if system.needs_monolingual:
        raise ValueError(f"--system {name} needs monolingual text: give --mono LANG=FILE")
    return system.stages_without_monolingual


def _affordable(stages: Sequence[Stage], scale: Scale, passed: PassedFlags) -> Sequence[Stage]:
    """Leave out back-translation if it would not pay, unless a flag of the user's asks for it."""
    is_too_short = back_translates(stages) and is_too_short_for_a_teacher(scale)
    return stages[:1] if is_too_short and passed.all_suit(stages[0]) else stages


def _budget(request: Request, passed: PassedFlags) -> Budget:
    gpus = 0 if passed.first_of("--cpu") else _usable_gpus()
    precision = passed.first_of("--bf16", "--memory-efficient-bf16", *_GPU_PRECISIONS)
    if request.fp32 and precision:
        raise ValueError(f"{precision} cannot be honoured: --fp32 is given")
    if not gpus and (float16 := passed.first_of(*_GPU_PRECISIONS)):
        raise ValueError(f"{float16} cannot be honoured: it needs a GPU. On a CPU, give --bf16")
    device = torch.device("cuda" if gpus else "cpu")
    has_bf16 = not (request.fp32 or precision) and is_fast_in_bfloat16(device)
    threads = request.threads or usable_cores()
    return Budget(request.minutes, request.max_updates, threads, gpus, has_bf16)


def _usable_gpus() -> int:
    count = torch.cuda.device_count()
    if count and not torch.cuda.is_available():
        logger.warning(
            f"torch {torch.__version__} cannot use this machine's GPU, probably because its driver "
            "is too old. Training goes on on the CPU; to use the GPU, update the driver or install "
            "a torch that is built for it"
        )
        return 0
    return count


def _with_measured_speed(budget: Budget) -> Budget:
    if budget.gpus:
        return replace(budget, gpu_speed=sizing.of_a_gpu(budget.has_bf16))
    return replace(budget, core_speed=sizing.of_a_core())
