"""The stages of `mgnmt adapt`, the weight of new pairs in them, and their command lines."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, cast

from mgnmt_fairseq.prepare.prepared import NEW_PAIRS, Prepared
from mgnmt_fairseq.prepare.sources import Domain, Sources
from mgnmt_fairseq.prepare.subword_text import Size
from mgnmt_fairseq.recipe.adapt.base_model import BaseModel, fixed_shape
from mgnmt_fairseq.recipe.plan.planning import (
    Plan,
    PlannedStage,
    is_too_short_for_a_teacher,
    learning_rate,
    plan,
    scheduled,
)
from mgnmt_fairseq.recipe.plan.sizing import Budget, Scale
from mgnmt_fairseq.recipe.plan.systems import BASE, SYSTEMS, Family, Stage, TeacherSettings
from mgnmt_fairseq.recipe.run.arguments import Options, PassedFlags, TrainArguments
from mgnmt_fairseq.recipe.run.state import last_checkpoint
from mgnmt_fairseq.store.architectures import system_of
from mgnmt_fairseq.store.checkpoints import Checkpoint

logger = logging.getLogger(__name__)

_PASSES_OVER_NEW_PAIRS = 30  # in a stage: more would only learn them by heart
_LARGEST_WEIGHT = 0.75  # of the parallel batches; the rest keep the old domain from being lost
_MONO_RATIOS = (1, 6)  # with new monolingual text: at least, and at most
_REHEARSAL_RATIO = 0.5  # for the model's own monolingual text, beside new pairs
_LEAST_RATE_SHARE = 0.2  # of the usual learning rate, for a run much shorter than the last one
_MOST_DROPOUT_FOR_NEW_PAIRS = 0.2  # their weight limits the passes over them
_LMS_SHARE = 0.2  # of the budget, for LMs that are separate from the translators
_FROZEN = TeacherSettings("never", tags_sources=False)


@dataclass(frozen=True)
class AvailableText:
    """The kinds of text that there are to learn from, the user's and the model's together."""

    has_pairs: bool
    has_new_pairs: bool
    monolingual: Sequence[str]  # its languages
    is_monolingual_new: bool

    @classmethod
    def expected(cls, sources: Sources) -> "AvailableText":
        """Guess before the text is read. Reading may show that the model has all the pairs
        already.
        """
        assert sources.inheritance is not None
        text, domain = sources.inheritance.text, sources.inheritance.domain
        given = "train" in sources.parallel
        return cls(
            given or text.has("train"),
            given or bool(domain.pairs),
            list(sources.monolingual) or text.monolingual_languages,
            bool(sources.monolingual) or domain.monolingual,
        )

    @classmethod
    def found(cls, data: Prepared) -> "AvailableText":
        is_new = (data.domain or Domain()).monolingual
        return cls(
            bool(data.sizes["train"].lines), NEW_PAIRS in data.sizes, [*data.monolingual], is_new
        )


def adaptation_stages(base: BaseModel, available: AvailableText) -> list[Stage]:
    if not (available.has_pairs or available.monolingual):
        raise ValueError(
            f"{base.folder} has no text of its own to go on with: give --train or --mono"
        )
    is_one_way = base.checkpoints[BASE].config.translators == "forward"
    translating = _one_way(base, available) if is_one_way else _both_ways(base, available)
    return [*_separate_lms(base, available), *translating]


def _both_ways(base: BaseModel, available: AvailableText) -> list[Stage]:
    system, family = SYSTEMS[base.manifest.system], _family(base, BASE)
    # Dual learning's reward LMs are no part of a finished model, so it back-translates too.
    teaching = system if system.adaptation else SYSTEMS["jbt"]
    if available.monolingual and (available.is_monolingual_new or not available.has_pairs):
        stages = [replace(stage, family=family) for stage in teaching.adaptation]
        # Without real pairs, nothing would hold a teacher that learns to the right language.
        return stages if available.has_pairs else [replace(stages[0], teacher=_FROZEN)]
    if available.monolingual and any(stage.kind == "mixed" for stage in system.stages):
        start = next(n for n, stage in enumerate(teaching.stages) if stage.kind == "mixed")
        mixed, *later = (replace(stage, family=family) for stage in teaching.stages[start:])
        ratio = _REHEARSAL_RATIO if available.has_new_pairs else mixed.mono_ratio
        return [replace(mixed, start=BASE, mono_ratio=ratio), *later]
    return [Stage("parallel", family, "parallel", start=BASE)]


def _one_way(base: BaseModel, available: AvailableText) -> list[Stage]:
    """A stage for each network. The other one, frozen, back-translates for it."""
    manifest, stages = base.manifest, []
    if available.is_monolingual_new and len(manifest.decoding) == 1:
        (source,) = manifest.decoding
        raise ValueError(
            f"{base.folder} translates only {manifest.direction(source)}, and learning from "
            "monolingual text needs both directions: import both, or give only --train"
        )
    directions: Sequence[Literal["forward", "backward"]] = ("forward", "backward")
    for source, direction in zip(manifest.languages, directions, strict=True):
        if source not in manifest.decoding:
            continue
        start = base.stage_of(source)
        stage = Stage(direction, _family(base, start), "parallel", direction, start)
        if available.is_monolingual_new and manifest.target_of(source) in available.monolingual:
            stages.append(replace(stage, kind="mixed", teacher=_FROZEN))
        elif available.has_pairs:
            stages.append(stage)
    return stages


def _separate_lms(base: BaseModel, available: AvailableText) -> list[Stage]:
    """The LMs that take part in decoding. They learn from the pairs too."""
    name, start = SYSTEMS[base.manifest.system].decoding_lms, starting_lms(base)
    if not (name and start and available.monolingual and available.has_pairs):
        return []
    return [Stage(name, "mirror_lm", "lms", start=start)]


def starting_lms(base: BaseModel) -> str | None:
    """The stage that holds the model's separate LMs, if it has any."""
    names = [decoding.settings.get("lm_path") for decoding in base.manifest.decoding.values()]
    return min((base.stage_names[str(name)] for name in names if name), default=None)


def _family(base: BaseModel, stage: str) -> Family:
    return cast(Family, system_of(base.checkpoints[stage].config.architecture))


def adaptation_scale(base: BaseModel, data: Prepared, budget: Budget) -> Scale:
    if not AvailableText.found(
        data
    ).has_pairs:  # batches and passes then follow the monolingual text
        data = _with_train(data, Size(1, data.monolingual_tokens))
    return Scale(base.size, data, budget, is_fixed=True)


def plan_adaptation(
    base: BaseModel, scale: Scale, available: AvailableText, passed: PassedFlags
) -> Plan:
    stages = _affordable(base, available, scale, passed)
    if not available.has_new_pairs:
        earlier_passes, in_rounds = base.passes_without_mixing, not passed.choose_the_teacher
        stages = scheduled(stages, scale, earlier_passes, in_rounds)
    steps, ranks = [], 1
    parts: list[tuple[list[Stage], float]] = [(stages, 1)]
    if stages[0].kind == "lms":  # `plan` would give them the share that new LMs need
        parts = [(stages[:1], _LMS_SHARE), (stages[1:], 1 - _LMS_SHARE)]
    for part, share in parts:
        planner = _Planner(base, available, scale.with_budget(scale.budget.part(share)), passed)
        usual = plan([*map(planner.with_mono_ratio, part)], planner.scale)
        steps += [replace(planner.adjusted(step), share=share * step.share) for step in usual.steps]
        ranks = max(ranks, usual.ranks)
    return Plan(ranks, steps)


def _affordable(
    base: BaseModel, available: AvailableText, scale: Scale, passed: PassedFlags
) -> list[Stage]:
    """Leave out back-translation until the runs together are long enough for it to pay."""
    stages = adaptation_stages(base, available)
    if available.is_monolingual_new or not (available.has_pairs and stages[0].teacher):
        return stages
    parallel = Stage("parallel", stages[0].family, "parallel", start=BASE)
    parallel = replace(parallel, translators_only=parallel.has_latent)
    is_short = is_too_short_for_a_teacher(scale, base.passes_without_mixing)
    return [parallel] if is_short and passed.all_suit(parallel) else stages


def _with_train(data: Prepared, size: Size) -> Prepared:
    return replace(data, sizes={**data.sizes, "train": size})


def weight_of_new_pairs(batches: float, parallel_updates: float) -> float:
    """The share of parallel batches that is set aside for new pairs, which fill `batches`."""
    wanted = _PASSES_OVER_NEW_PAIRS * math.ceil(batches) / parallel_updates
    return min(round(wanted, 4), _LARGEST_WEIGHT)


@dataclass(frozen=True)
class _Planner:
    """Adjusts a plan, which is made for a new model, to a run that goes on from a trained one."""

    base: BaseModel
    available: AvailableText
    scale: Scale
    passed: PassedFlags

    def with_mono_ratio(self, stage: Stage) -> Stage:
        """New monolingual text takes the updates that new pairs have no use for."""
        if stage.kind != "mixed" or not self.available.is_monolingual_new:
            return stage
        least, most = _MONO_RATIOS
        if not self.available.has_new_pairs:
            return replace(stage, mono_ratio=stage.mono_ratio or most)
        needed = _PASSES_OVER_NEW_PAIRS * self._batches_of_new_pairs / _LARGEST_WEIGHT
        return replace(stage, mono_ratio=min(max(self.scale.updates() / needed - 1, least), most))

    def adjusted(self, step: PlannedStage) -> PlannedStage:
        changed = step.hyperparameters
        updates = min(step.share * self.scale.updates(), changed.max_update)
        if step.stage.kind == "parallel":
            changed = replace(changed, lr=self._rate(step, updates), dropout=self._dropout(step))
        sizes = self.scale.data.sizes
        if self.available.has_new_pairs and sizes[NEW_PAIRS].lines < sizes["train"].lines:
            lines, parallel_updates = sizes[NEW_PAIRS].lines, updates / (1 + changed.mono_ratio)
            weight = weight_of_new_pairs(self._batches_of_new_pairs, parallel_updates)
            changed = replace(changed, train_subset=f"train[:{lines}]={weight}")
            logger.info(
                f"  {step.stage.name}: {weight:.1%} of the parallel batches are set aside for the "
                f"{lines:,} new pairs"
            )
        return replace(step, hyperparameters=changed)

    def _rate(self, step: PlannedStage, updates: float) -> float:
        """A short run has no time to recover from the rate that a long one began with."""
        if self.available.has_new_pairs:
            return learning_rate(replace(step.stage, kind="mixed"), self.base.size.width)
        history = self._start(step).state.get("optimizer_history") or [{"num_updates": 0}]
        earlier = max(history[-1]["num_updates"], self.base.parallel_tokens / self.scale.batch, 1)
        share = math.sqrt(updates / earlier)
        return round(step.hyperparameters.lr * min(max(share, _LEAST_RATE_SHARE), 1), 6)

    def _dropout(self, step: PlannedStage) -> float:
        """The model's own, or more if the pairs that this run dwells on would need more alone."""
        data, budget = self.scale.data, self.scale.budget.part(step.share)
        data = _with_train(data, data.sizes.get(NEW_PAIRS, data.sizes["train"]))
        (alone,) = plan(
            [replace(step.stage, start=None)], Scale(self.base.size, data, budget)
        ).steps
        most = _MOST_DROPOUT_FOR_NEW_PAIRS if self.available.has_new_pairs else 1
        own = max(self._start(step).config.dropout, self.base.dropout_before_finetuning)
        return max(own, min(alone.hyperparameters.dropout, most))

    def _start(self, step: PlannedStage) -> Checkpoint:
        return self.base.checkpoints.get(step.stage.start or BASE, self.base.checkpoints[BASE])

    @property
    def _batches_of_new_pairs(self) -> float:
        """The updates that one pass over the new pairs takes."""
        given = self.passed.value_of("--max-tokens")
        batch = int(given) * self.scale.ranks if given else self.scale.batch
        return self.scale.data.sizes[NEW_PAIRS].tokens / batch


@dataclass(frozen=True)
class AdaptationArguments(TrainArguments):
    """Makes command lines in which each stage has the shape of the weights that it starts from."""

    base: BaseModel
    has_pairs: bool

    def _network(self, step: PlannedStage) -> Options:
        stage = step.stage
        config = Checkpoint.read(last_checkpoint(self.out, stage.start or BASE)).config
        options: Options = {"arch": config.architecture, **fixed_shape(config)}
        if not self.has_pairs:
            options = {**options, "mono_only": True, "mono_ratio": None}
        if stage.kind == "mixed" and stage.direction != "both":
            target = self.languages[stage.direction == "forward"]
            teacher = last_checkpoint(self.out, self.base.stage_of(target))
            options = {
                **options,
                "mono_langs": target,
                "teacher_path": teacher,
                "teacher_refresh": None,
            }
        return options
