"""`mgnmt train` and `mgnmt adapt`: from text and a budget to a model folder."""

import logging
import math
import shutil
import time
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from mgnmt_fairseq.networks.kernels.matmul import is_fast_in_bfloat16
from mgnmt_fairseq.networks.kernels.process import keep_freed_memory, usable_cores
from mgnmt_fairseq.plugin.launch import check_with_fairseq
from mgnmt_fairseq.prepare import prepared
from mgnmt_fairseq.prepare.prepared import Prepared
from mgnmt_fairseq.prepare.sources import Sources
from mgnmt_fairseq.recipe import advice
from mgnmt_fairseq.recipe.adapt.base_model import BaseModel
from mgnmt_fairseq.recipe.adapt.finishing import AdaptationFinisher
from mgnmt_fairseq.recipe.adapt.planning import (
    AdaptationArguments,
    Material,
    adaptation_scale,
    adaptation_stages,
    plan_adaptation,
)
from mgnmt_fairseq.recipe.finish.finishing import Finisher
from mgnmt_fairseq.recipe.finish.report import REPORT, publish
from mgnmt_fairseq.recipe.plan import machine_speed
from mgnmt_fairseq.recipe.plan.planning import plan
from mgnmt_fairseq.recipe.plan.schedule import is_too_short_for_a_teacher, scheduled
from mgnmt_fairseq.recipe.plan.sizing import GPU_DECODING_GAIN, Budget, Scale
from mgnmt_fairseq.recipe.plan.systems import SYSTEMS, Stage
from mgnmt_fairseq.recipe.run.arguments import TrainArguments
from mgnmt_fairseq.recipe.run.passed_flags import PassedFlags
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

_FINISHING_SHARE = 0.1  # of the budget, at most
_SECONDS_A_PASS = 0.0015  # for each token of valid, both ways, with a small model on two cores
_FINISHING_PASSES = 1  # to choose the weights, and then one for each setting that is tuned
_COMPARING_SECONDS = 60  # for an adapted model and its base, in the new domain and the old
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
    base: BaseModel | None = None


def train(request: Request, began: float) -> None:
    """`began` is when the command did, by `time.monotonic`."""
    out, base = request.out, request.base
    text = request.text if isinstance(request.text, Sources) else Prepared.read(request.text)
    if base and isinstance(text, Sources):
        stages: Sequence[Stage] = adaptation_stages(base, Material.expected(text))
    else:
        stages = _stages(request.system, text)
    passed = PassedFlags(request.fairseq_flags, stages)
    if base:
        base.refuse_reshaping(passed)
    budget = _budget(request, passed)
    arguments = TrainArguments(out, text.languages, request.seed, budget.gpus, passed)
    for stage in stages:
        check_with_fairseq(arguments.unplanned(stage))
    for language in text.languages:
        bleu_for(language, ())  # a missing tokeniser should not wait until after training

    identity = text.identity() if isinstance(text, Sources) else text.identity
    options = identity | _options(request) | (base.identity() if base else {})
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
            state = _planned(request, _prepared(request, identity), stages, budget, passed, options)
            state.seconds = time.monotonic() - began
            state.write(out)
        if not is_finished:
            budget = replace(budget, minutes=request.minutes or state.default_minutes)
            _complete(request, state, arguments, budget, stages)
    logger.info(f"The model is {out}, and its report {out / REPORT}")


def _planned(
    request: Request,
    data: Prepared,
    stages: Sequence[Stage],
    budget: Budget,
    passed: PassedFlags,
    options: dict[str, object],
) -> RunState:
    """Plan a new run, and tell the user what to expect of it."""
    base, minutes = request.base, None
    scale = adaptation_scale(base, data, budget) if base else Scale.largest(data, budget)
    if not (budget.minutes or budget.updates):
        minutes = advice.default_minutes(scale, any(stage.reads_monolingual for stage in stages))
        scale = scale.with_budget(replace(budget, minutes=minutes))
    if base:
        planned = plan_adaptation(base, scale, Material.found(data), passed)
    else:
        affordable = _affordable(stages, scale, passed)
        planned = plan(scheduled(affordable, scale, in_rounds=not passed.choose_the_teacher), scale)
        logger.info(" ".join(advice.before_training(planned, scale, _back_translates(stages))))
    return RunState(options, planned, 0, default_minutes=minutes)


def _complete(
    request: Request,
    state: RunState,
    arguments: TrainArguments,
    budget: Budget,
    stages: Sequence[Stage],
) -> None:
    """Run the stages that are left, and make a model folder of their weights."""
    out, data = request.out, Prepared.read(request.out)
    total = 60 * budget.minutes if budget.minutes else math.inf
    slowness = 1 / GPU_DECODING_GAIN if budget.gpus else budget.slowness
    passes = _FINISHING_PASSES + _tuned_settings(request.system, state.plan.stages)
    finishing = _SECONDS_A_PASS * passes * slowness * data.sizes["valid"].tokens
    finishing += _COMPARING_SECONDS * slowness if request.base else 0
    reserve = min(_FINISHING_SHARE * total, finishing) + _REPORT_SECONDS
    if request.base:
        request.base.write_starting_weights(out)
        arguments = _for_adapting(arguments, request.base, data)
    StageRunner(out, state, arguments, budget, reserve).run_unfinished()

    began, device = time.monotonic(), None if budget.gpus else "cpu"
    torch.set_num_threads(budget.threads)
    keep_freed_memory()
    seconds = total - state.seconds - _REPORT_SECONDS
    finisher = _finisher(request, data, device)
    outcome = finisher.finish(state.plan, seconds)
    state.findings, state.old_domain = outcome.findings, outcome.old_domain
    state.seconds += time.monotonic() - began
    if outlook := advice.after_training(out, state, data, _back_translates(stages)):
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


def _for_adapting(usual: TrainArguments, base: BaseModel, data: Prepared) -> TrainArguments:
    """With the model's own seed, every run would begin with the batches that it has seen most."""
    seed = zlib.crc32(base.identity()["MODEL"].encode(), usual.seed) // 2
    has_pairs = Material.found(data).has_pairs
    return AdaptationArguments(**{**vars(usual), "seed": seed}, base=base, has_pairs=has_pairs)


def _finisher(request: Request, data: Prepared, device: str | None) -> Finisher:
    if request.base and isinstance(request.text, Sources):
        has_new_valid = "valid" in request.text.parallel
        return AdaptationFinisher(request.out, data, device, request.base, has_new_valid)
    return Finisher(request.out, request.system, data, device)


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


def _back_translates(stages: Sequence[Stage]) -> bool:
    return any(stage.teacher for stage in stages)


def _affordable(stages: Sequence[Stage], scale: Scale, passed: PassedFlags) -> Sequence[Stage]:
    """Leave out back-translation if it would not pay, unless a flag of the user's asks for it."""
    is_too_short = _back_translates(stages) and is_too_short_for_a_teacher(scale)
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
        return replace(budget, gpu_speed=machine_speed.of_a_gpu(budget.has_bf16))
    return replace(budget, core_speed=machine_speed.of_a_core())


def _options(request: Request) -> dict[str, object]:
    return {
        "--system": request.system,
        "--minutes": request.minutes,
        "--max-updates": request.max_updates,
        "--seed": request.seed,
        "--fp32": request.fp32 or None,
        "flags for fairseq": list(request.fairseq_flags),
    }


def _prepared(request: Request, identity: dict[str, object]) -> Prepared:
    """Prepare the text in --out, which has no checkpoint yet and so may have other options."""
    out = request.out
    if (out / prepared.RECORD).exists():
        data = Prepared.read(out)
        if not (out / model_folder.RUN).exists():
            require_same(out, "data", data.identity, identity)
        shutil.rmtree(out / STAGES, ignore_errors=True)
        if data.identity == identity and not request.base:
            return data
    if isinstance(request.text, Path):
        return prepared.copy_prepared(request.text, out)
    data = prepared.write_prepared(request.text, out)
    for line in data.account:
        logger.info(f"  {line}")
    return data
