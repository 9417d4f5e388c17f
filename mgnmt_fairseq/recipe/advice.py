"""Choosing a budget, and telling the user what it is good for and whether more time would help."""

import logging
import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from mgnmt_fairseq.recipe.plan.planning import PASSES_FOR_A_TEACHER, Plan, last_width
from mgnmt_fairseq.recipe.plan.sizing import Scale, within
from mgnmt_fairseq.recipe.plan.systems import Stage, back_translates
from mgnmt_fairseq.recipe.run.state import RunState, bleu_gain

logger = logging.getLogger(__name__)

_USUAL_MINUTES = (1, 2, 3, 5, 10, 15, 20, 30, 45, 60, 90, 120, 180, 240)
_LONG_MINUTES = (360, 480, 720, 1440, 2880)  # a run takes these only if the user asks for them
_LEAST_GPU_MINUTES = 10  # of a default budget: fewer would leave too little time for tuning
_PASSES_TO_CONVERGE = 40  # on the pairs alone
_PASSES_FOR_A_CLEAR_GAIN = 60  # from back-translation, over the pairs alone in the same time
# A plan counts the passes that full batches would make in all of the time. A run makes fewer.
_FILLED = 0.9  # of a batch: the rest is padding
_TRAINING = 0.8  # of the time: the rest goes to preparing, starting stages, validating and tuning
_CHANCE = 0.3  # BLEU: a smaller gain on valid says nothing


def default_minutes(scale: Scale, reads_monolingual: bool) -> float:
    """Choose a budget that is enough to learn the text well, but at most four hours."""
    passes = _PASSES_FOR_A_CLEAR_GAIN if reads_monolingual else _PASSES_TO_CONVERGE
    least, most = _LEAST_GPU_MINUTES if scale.budget.gpus else 0, _USUAL_MINUTES[-1]
    return within(_minutes_for(passes, scale) or most, least, most)


def before_training(plan: Plan, scale: Scale, could_back_translate: bool) -> Iterator[str]:
    """Sentences on what the budget is good for, and on when monolingual text would pay."""
    rounds = sum(bool(a.teacher) and b.kind == "finetune" for a, b in pairwise(plan.stages))
    use = f", and includes {rounds} round{'s' * (rounds > 1)} of back-translation" if rounds else ""
    # A GPU's idle time is already left out of its plan.
    training = 1 if scale.budget.updates or scale.budget.gpus else _TRAINING
    passes = _rough(scale.passes * _FILLED * training)
    yield f"The budget is good for about {passes} passes over the pairs{use}."
    if widening := next(filter(plan.widens, plan.stages), None):
        yield f"The model is widened for round {widening.round}."
    if not (could_back_translate and scale.budget.minutes):
        return
    begins, pays = (
        _minutes_for(n, scale) for n in (PASSES_FOR_A_TEACHER, _PASSES_FOR_A_CLEAR_GAIN)
    )
    if not rounds:
        yield (
            "That is too few to repay back-translation, so the monolingual text gives only the "
            f"subwords and their first embeddings. Back-translation begins at {_budget(begins)}."
        )
    if scale.passes < _PASSES_FOR_A_CLEAR_GAIN:
        yield f"On this machine, the monolingual text should pay clearly from {_budget(pays)}."


def after_training(out: Path, state: RunState, scale: Scale, possible: Sequence[Stage]) -> str:
    """A sentence on whether more time would still help, if the run gives a sign of that.

    `possible` are the stages that the text allows, whatever the budget.
    """
    stages = state.plan.stages
    if any(stage.kind == "mixed" for stage in stages):
        if sum(stage.kind == "finetune" for stage in stages) < 2:
            return ""
        gain = bleu_gain(out, stages[:-2], stages[-2:])  # the last round and its fine-tuning
        helps, reason = gain > _CHANCE, f"The last round changed greedy valid BLEU by {gain:+.1f}"
    elif back_translates(possible):
        helps, reason = True, "There was no time for back-translation"
    else:
        passes = state.parallel_tokens(out) / scale.data.sizes["train"].tokens
        helps = passes < _PASSES_TO_CONVERGE / 2
        reason = f"This run made about {_rough(_FILLED * passes)} passes over the pairs"
    if not helps and (wider := _minutes_for_a_wider_model(state.plan, scale, possible)):
        return (
            f"{reason}, so more time is unlikely to help a model of this size. A new run of "
            f"{_budget(wider)} would train a wider one, which may do better."
        )
    if not helps:
        return f"{reason}, so more text is likely to help more than more time."
    longer = shlex.quote(f"{out}-longer") if out.name else "../longer"
    minutes = next((n for n in _USUAL_MINUTES if n >= 0.9 * state.seconds / 60), None)
    command = (
        f"mgnmt adapt {shlex.quote(str(out))} --minutes {minutes or round(state.seconds / 60)}"
    )
    return f"{reason}, so more time should help: {command} --out {longer}"


def _minutes_for(passes: float, scale: Scale) -> int | None:
    return _least_minutes(scale, lambda longer: longer.passes >= passes)


def _minutes_for_a_wider_model(plan: Plan, scale: Scale, stages: Sequence[Stage]) -> int | None:
    shape = plan.steps[-1].shape
    if not (shape and scale.budget.minutes):
        return None
    width = shape.encoder_embed_dim
    return _least_minutes(scale, lambda longer: last_width(stages, longer) > width)


def _least_minutes(scale: Scale, is_enough: Callable[[Scale], bool]) -> int | None:
    """The least round budget that is enough, up to two days."""
    enough = (
        minutes
        for minutes in (*_USUAL_MINUTES, *_LONG_MINUTES)
        if is_enough(scale.with_budget(replace(scale.budget, minutes=minutes)))
    )
    return next(enough, None)


def _budget(minutes: int | None) -> str:
    return f"about --minutes {minutes}" if minutes else "a budget of more than two days"


def _rough(number: float) -> str:
    """Round to two significant digits, since the machine's speed is known no better."""
    return f"{float(f'{number:.2g}'):,g}"
