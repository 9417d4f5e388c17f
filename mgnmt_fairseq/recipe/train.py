"""`mgnmt train` and `mgnmt adapt`: from text and a budget to a model folder."""

import logging
import math
import shutil
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from mgnmt_fairseq.networks.kernels.matmul import is_fast_in_bfloat16
from mgnmt_fairseq.plugin.parser import check_with_fairseq
from mgnmt_fairseq.prepare import prepared
from mgnmt_fairseq.prepare.prepared import Prepared
from mgnmt_fairseq.prepare.sources import Sources
from mgnmt_fairseq.recipe import core_speed
from mgnmt_fairseq.recipe.adaptation import BaseModel
from mgnmt_fairseq.recipe.finishing import finish
from mgnmt_fairseq.recipe.passed_flags import PassedFlags
from mgnmt_fairseq.recipe.planning import plan, plan_adaptation
from mgnmt_fairseq.recipe.report import REPORT, write_report
from mgnmt_fairseq.recipe.run_state import BASE, STAGES, RunState, last_checkpoint, stage_folder
from mgnmt_fairseq.recipe.sizing import Budget
from mgnmt_fairseq.recipe.stages import StageRunner
from mgnmt_fairseq.recipe.systems import SYSTEMS, Stage
from mgnmt_fairseq.store import model_folder
from mgnmt_fairseq.store.folders import claim, require_same
from mgnmt_fairseq.text.scoring import bleu_for

logger = logging.getLogger(__name__)

_FINISHING_SHARE = 0.1  # of the budget, at most
_FINISHING_SECONDS = 0.011  # for each token of valid, with a small model on two cores
_REPORT_SECONDS = 3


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
    text = request.text if isinstance(request.text, Sources) else Prepared.read(request.text)
    base = request.base
    stages = base.stages if base else _stages(request.system, text)
    if base:
        base.refuse_reshaping(request.fairseq_flags)
    passed = PassedFlags(request.fairseq_flags, stages)
    threads = request.threads or torch.get_num_threads()
    gpus = 0 if passed.has("--cpu") else torch.cuda.device_count()
    budget = Budget(request.minutes, request.max_updates, threads, gpus, _has_bf16(request, passed))
    runner = StageRunner(request.out, stages, text.languages, budget, request.seed, passed)
    for stage in stages:
        check_with_fairseq(runner.arguments(stage, None))
    for language in text.languages:
        bleu_for(language, ())

    identity = text.identity() if isinstance(text, Sources) else text.identity
    out, options = request.out, identity | _options(request) | (base.identity() if base else {})
    with claim(out):
        is_finished = (out / model_folder.RECORD).exists()
        if request.minutes and not (gpus or is_finished):
            budget = replace(budget, core_speed=core_speed.measure())
        if is_finished or any(out.glob(f"{STAGES}/*/checkpoint*.pt")):
            if not (out / model_folder.RUN).exists():
                raise FileExistsError(f"{out} holds a model: choose another --out")
            state = RunState.read(out)
            require_same(out, "a model", state.options, options)
        else:
            data = _prepared(request, identity)
            planned = plan_adaptation(base, data, budget) if base else plan(stages, data, budget)
            state = RunState(options, planned, time.monotonic() - began)
            state.write(out)
            if base:
                base.copy_weights(last_checkpoint(out, BASE))
        if not is_finished:
            _complete(request, replace(runner, budget=budget), state)
    logger.info(f"The model is {out}, and its report {out / REPORT}")


def _complete(request: Request, runner: StageRunner, state: RunState) -> None:
    out, data = request.out, Prepared.read(request.out)
    # The plan of an earlier release may have fewer stages.
    runner = replace(runner, stages=[s for s in runner.stages if s.name in state.plan.shares])
    total = 60 * request.minutes if request.minutes else math.inf
    finishing = _FINISHING_SECONDS * runner.budget.slowness * data.sizes["valid"].tokens
    reserve = min(_FINISHING_SHARE * total, finishing)
    runner.run_unfinished(state, reserve + _REPORT_SECONDS)

    began, device = time.monotonic(), None if runner.budget.gpus else "cpu"
    torch.set_num_threads(runner.budget.threads)
    seconds = total - state.seconds - _REPORT_SECONDS
    manifest = finish(out, request.system, runner.stages, data, device, seconds)
    state.seconds += time.monotonic() - began
    state.write(out)
    write_report(out, manifest)
    manifest.write(out)
    for stage in runner.stages:
        for checkpoint in stage_folder(out, stage.name).glob("checkpoint_*_*.pt*"):
            checkpoint.unlink()


def _stages(name: str, text: Sources | Prepared) -> Sequence[Stage]:
    system = SYSTEMS[name]
    if name == "gnmt-m-ssl" and not text.joint:
        raise ValueError("--system gnmt-m-ssl has one network, so it needs --vocabulary joint")
    if text.monolingual:
        if not system.uses_monolingual:
            logger.warning(f"--system {name} learns only its subwords from the monolingual text")
        return system.stages
    if system.needs_monolingual:
        raise ValueError(f"--system {name} needs monolingual text: give --mono LANG=FILE")
    return system.stages_without_monolingual


def _has_bf16(request: Request, passed: PassedFlags) -> bool:
    chosen = [name for name in ("--fp16", "--bf16", "--amp") if passed.has(name)]
    if request.fp32 and chosen:
        raise ValueError(f"{chosen[0]} cannot be honoured: --fp32 is given")
    return not (request.fp32 or chosen) and is_fast_in_bfloat16(torch.device("cpu"))


def _options(request: Request) -> dict[str, Any]:
    return {
        "--system": request.system,
        "--minutes": request.minutes,
        "--max-updates": request.max_updates,
        "--seed": request.seed,
        "--fp32": request.fp32 or None,
        "flags for fairseq": list(request.fairseq_flags),
    }


def _prepared(request: Request, identity: dict[str, Any]) -> Prepared:
    """The folder has no checkpoint yet, so a run that failed may begin again with other options."""
    out = request.out
    if (out / prepared.RECORD).exists():
        data = Prepared.read(out)
        if not (out / model_folder.RUN).exists():
            require_same(out, "data", data.identity, identity)
        shutil.rmtree(out / STAGES, ignore_errors=True)
        if data.identity == identity:
            return data
    if isinstance(request.text, Path):
        return prepared.copy_prepared(request.text, out)
    data = prepared.write_prepared(request.text, out)
    for line in data.account:
        logger.info(f"  {line}")
    return data
