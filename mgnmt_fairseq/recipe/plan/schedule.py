"""Which stages a budget pays for, and the part of the budget that each of them gets.

Amounts of training are counted in passes, each of which is one reading of the parallel text.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from mgnmt_fairseq.recipe.plan.sizing import Scale, within
from mgnmt_fairseq.recipe.plan.systems import Stage, finetuning_of

PASSES_FOR_A_TEACHER = 20  # that the whole budget must be good for before back-translation pays
MOST_PASSES = 100  # over its text, after which a stage ends early

_PASSES_BEFORE_MIXING = 14  # until then, real pairs teach more for their time than pseudo pairs
_MOST_PASSES_BEFORE_MIXING = 30  # a long run can spare these for a better first teacher
_PASSES_BEFORE_FINETUNING = 20  # fewer are trained with so little dropout that it gains nothing
_PASSES_OF_FINETUNING = 2.5
_PASSES_OF_A_SINGLE_ROUND = 5  # four times as many make two rounds, nine times three, and so on
# With fewer updates than these, starting further stages would take much of what they gain.
_UPDATES_FOR_FINETUNING, _UPDATES_FOR_A_ROUND = 500, 1500


def is_too_short_for_a_teacher(scale: Scale, earlier_passes: float = 0) -> bool:
    """Whether more passes over the pairs would gain more than back-translation.

    A budget in updates never is, since it is promised to every stage.
    """
    return not scale.budget.updates and earlier_passes + scale.passes < PASSES_FOR_A_TEACHER


def scheduled(
    stages: Sequence[Stage], scale: Scale, earlier_passes: float = 0, in_rounds: bool = True
) -> list[Stage]:
    """A system's stages, with the further rounds or the fine-tuning that the budget allows."""
    if any(stage.kind == "mixed" for stage in stages):
        return _in_rounds(stages, scale) if in_rounds else list(stages)
    return _with_finetuning(stages, scale, earlier_passes)


def _with_finetuning(stages: Sequence[Stage], scale: Scale, earlier_passes: float) -> list[Stage]:
    """Let a long run on the pairs alone end with fine-tuning, which takes its dropout away."""
    parallel = [stage for stage in stages if stage.kind == "parallel"]
    if not parallel:
        return list(stages)
    passes = earlier_passes + scale.passes * shares(stages, scale)[parallel[-1].name]
    is_long = scale.updates() >= _UPDATES_FOR_FINETUNING
    if not is_long or passes * scale.memorable < _PASSES_BEFORE_FINETUNING:
        return list(stages)
    if len(parallel) == 1:
        return [*stages, finetuning_of(parallel[0], "finetune")]
    return [*stages, *map(finetuning_of, parallel)]


def _in_rounds(stages: Sequence[Stage], scale: Scale) -> list[Stage]:
    """Repeat a closing round of back-translation as often as the budget allows.

    A round is a mixed stage and its fine-tuning. z and the LMs sit out all but the last round,
    since they slow an update by a third and do not improve the teacher of the next round.
    """
    if len(stages) < 2 or not ((teacher := stages[-2].teacher) and teacher.is_renewed):
        return list(stages)
    *earlier, mixed, finetuning = stages
    count, start = _rounds(scale, shares(stages, scale)[mixed.name]), mixed.start
    for number in range(1, count):
        stage = replace(
            mixed,
            name=f"round-{number}",
            start=start,
            round=number,
            translators_only=mixed.has_latent,
        )
        earlier += [stage, finetuning_of(stage)]
        start = earlier[-1].name
    return [*earlier, replace(mixed, start=start, round=count), finetuning]


def _rounds(scale: Scale, share: float) -> int:
    """Both the number and the length of the rounds grow with the square root of their time."""
    by_passes = math.sqrt(share * scale.passes / _PASSES_OF_A_SINGLE_ROUND)
    return max(int(min(by_passes, share * scale.updates() / _UPDATES_FOR_A_ROUND)), 1)


def shares(stages: Sequence[Stage], scale: Scale) -> dict[str, float]:
    """Each stage's part of the budget, by name. Mixed stages get what the others cannot use."""
    supervised, mixed, finetuning = (
        [stage for stage in stages if stage.kind in kinds]
        for kinds in (("lms", "parallel"), ("mixed",), ("finetune",))
    )
    if not (supervised or mixed):
        return _by_weight(finetuning, 1)
    one_pass = 1 / scale.passes
    after = within(len(finetuning) * _PASSES_OF_FINETUNING * one_pass, 0.01, 0.12)
    after = after if finetuning else 0
    before = 1 - after if supervised else 0
    if supervised and mixed:
        # A model that is too small to memorise its pairs goes on learning from them for longer.
        each = len(supervised) * one_pass / scale.memorable
        least = within(_MOST_PASSES_BEFORE_MIXING * each, 0.1, 0.2)
        before = within(_PASSES_BEFORE_MIXING * each, least, 0.6)
    rest = 1 - before - after
    return _by_weight(supervised, before) | _by_weight(mixed, rest) | _by_weight(finetuning, after)


def _by_weight(stages: Sequence[Stage], share: float) -> dict[str, float]:
    total = sum(stage.weight for stage in stages)
    return {stage.name: share * stage.weight / total for stage in stages}
