"""From stages, data and a budget to a plan: each stage's share, shape and hyperparameters."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Literal

import msgspec

from mgnmt_fairseq.prepare.prepared import Prepared
from mgnmt_fairseq.recipe.plan.sizing import Budget, ModelSize, Preset, Scale
from mgnmt_fairseq.recipe.plan.systems import Stage, check_order

# The work of one update, relative to that of two plain translators.
_COSTS = {"mgnmt": 1.3, "mgnmt_rnmt": 1.3, "gnmt_m_ssl": 1.3, "gnmt": 0.8, "mirror_lm": 0.4}
_PASSES_BEFORE_MIXING = 30  # until then, real pairs teach more for their time than pseudo pairs
_PASSES_AFTER_MIXING = 7
_PASSES_FOR_A_TEACHER = 20  # that the whole budget must be good for, or none is worth having
_MOST_PASSES = 100
_WEIGHTS_TO_MEMORISE = 5  # for each token of a text
_UPDATES_FOR_MORE_MOMENTUM = 1000
_MONO_RATIOS = (0.5, 6)  # at least, and at most
_NOISE_ON_COPIES = 0.1  # of words: without it, translating a text into itself teaches nothing
_VALIDATIONS = (4, 12)  # in a stage: at least, and at most
_GPU_VALIDATION_COST = 20  # a token's, in training tokens: a GPU speeds up searching far less
_MINUTES_BETWEEN_CHECKPOINTS = 10


@dataclass(frozen=True)
class Shape:
    """Where a new network departs from its preset, in the names of `ModelConfig`."""

    preset: Preset
    encoder_embed_dim: int
    rnmt_hidden_dim: int | None = None
    lm_hidden_dim: int | None = None
    positions: Literal["local"] | None = None
    activation_fn: Literal["swiglu"] | None = None
    encoder_layers: int | None = None
    encoder_ffn_embed_dim: int | None = None
    encoder_normalize_before: bool = False
    decoder_layers: int | None = None
    decoder_ffn_embed_dim: int | None = None
    decoder_normalize_before: bool = False
    share_networks: bool = False
    language_tags: bool = False


@dataclass(frozen=True)
class Hyperparameters:
    """In the names of fairseq-train's flags. None is for one that the stage has no use for."""

    lr: float
    max_tokens: int  # in the batch of one process
    max_update: int
    mono_ratio: float
    dropout: float
    save_interval_updates: int
    validate_interval_updates: int
    log_interval: int
    weight_decay: float = 0.1
    momentum: float = 0.9  # for a stored plan that names none
    mono_dropout_scale: float | None = None
    label_smoothing: float | None = None
    word_dropout: float | None = None
    kl_anneal_updates: int | None = None
    share_all_embeddings: bool = False
    bf16: bool = False
    train_subset: str | None = None
    counted_embeddings: Literal["pairs", "all"] | None = None


@dataclass(frozen=True)
class PlannedStage:
    stage: Stage
    share: Annotated[float, msgspec.Meta(gt=0)]  # of the budget
    shape: Shape | None  # None keeps the shape of the existing model that it descends from
    hyperparameters: Hyperparameters


@dataclass(frozen=True)
class Plan:
    """Fixed when a run begins, so that it resumes the same on any machine and in any release."""

    ranks: Annotated[int, msgspec.Meta(ge=1, le=256)]  # processes that share each batch
    steps: Annotated[list[PlannedStage], msgspec.Meta(min_length=1)]

    def __post_init__(self) -> None:
        check_order(self.stages)

    def __getitem__(self, name: str) -> PlannedStage:
        return {step.stage.name: step for step in self.steps}[name]

    @property
    def stages(self) -> list[Stage]:
        return [step.stage for step in self.steps]


def plan(
    stages: Sequence[Stage], data: Prepared, budget: Budget, base_size: ModelSize | None = None
) -> Plan:
    """`base_size` is that of the existing model, if a stage starts from one."""
    check_order(stages)
    scale = Scale(base_size, data, budget) if base_size else Scale.largest(data, budget)
    # One LM for each language may start both an encoder and a decoder.
    size = scale.size.balanced() if any(stage.kind == "lms" for stage in stages) else scale.size
    shares, steps = _shares(stages, scale), []
    # By stage, what its last weights are. An existing model is taken to know its pairs well.
    passes: dict[str, float] = {}
    shapes: dict[str, Shape | None] = {}
    for stage in stages:
        earlier_passes = passes.get(stage.start, _PASSES_BEFORE_MIXING) if stage.start else 0
        exposure = _Exposure(stage, scale, shares[stage.name], earlier_passes)
        passes[stage.name] = earlier_passes + exposure.parallel_passes
        shape = shapes.get(stage.start) if stage.start else _new_shape(stage, size, data.joint)
        if shape and shape.share_networks and stage.kind == "mixed":
            # Few pairs teach one network more than two, but with pseudo pairs it runs out of room.
            shape = replace(shape, share_networks=False, language_tags=True)
        shapes[stage.name] = shape
        steps.append(PlannedStage(stage, shares[stage.name], shape, exposure.hyperparameters()))
    return Plan(scale.ranks, steps)


def is_too_short_for_a_teacher(scale: Scale, earlier_passes: float = 0) -> bool:
    """Whether more passes over the pairs would gain more than back-translation.

    A budget in updates never is, since it is promised to every stage.
    """
    return not scale.budget.updates and earlier_passes + scale.passes < _PASSES_FOR_A_TEACHER


def learning_rate(stage: Stage, width: int) -> float:
    """Lower on pseudo pairs, and lowest in fine-tuning, which must not undo what they taught."""
    rate = {"mixed": 0.004, "finetune": 0.002}.get(stage.kind, 0.01)
    return round(rate * 128 / width, 5)


def _shares(stages: Sequence[Stage], scale: Scale) -> dict[str, float]:
    """Each stage's part of the budget. Mixed stages get what the others have no use for."""
    supervised, mixed, finetuning = (
        [stage for stage in stages if stage.kind in kinds]
        for kinds in (("lms", "parallel"), ("mixed",), ("finetune",))
    )
    if not (supervised or mixed):
        return _by_weight(finetuning, 1)
    one_pass = 1 / scale.passes
    after = _within(_PASSES_AFTER_MIXING * one_pass, 0.01, 0.08) if finetuning else 0
    before = 1 - after if supervised else 0
    if supervised and mixed:
        # Time to spare is better spent on the teacher than on more passes over its translations.
        least = _within(len(supervised) * _MOST_PASSES * one_pass, 0.1, 1 / 3)
        before = _within(len(supervised) * _PASSES_BEFORE_MIXING * one_pass, least, 0.7)
    rest = 1 - before - after
    return _by_weight(supervised, before) | _by_weight(mixed, rest) | _by_weight(finetuning, after)


def _by_weight(stages: Sequence[Stage], share: float) -> dict[str, float]:
    total = sum(stage.weight for stage in stages)
    return {stage.name: share * stage.weight / total for stage in stages}


def _new_shape(stage: Stage, size: ModelSize, joint_vocabulary: bool) -> Shape:
    shape = Shape(
        size.preset,
        size.width,
        lm_hidden_dim=size.width if stage.has_latent else None,
        share_networks=joint_vocabulary and stage.direction == "both",
    )
    if stage.is_recurrent:
        return replace(shape, rnmt_hidden_dim=size.width)
    return replace(
        shape,
        positions="local",
        activation_fn="swiglu",
        encoder_layers=size.encoder_layers,
        encoder_ffn_embed_dim=size.ffn,
        encoder_normalize_before=True,
        decoder_layers=size.decoder_layers,
        decoder_ffn_embed_dim=size.ffn,
        decoder_normalize_before=True,
    )


@dataclass(frozen=True)
class _Exposure:
    """How often a stage will see its text, and the hyperparameters that follow from that."""

    stage: Stage
    scale: Scale
    share: float  # of the budget
    earlier_passes: float  # that its starting weights have made over the parallel text

    @property
    def mono_ratio(self) -> float:
        """Monolingual updates for each parallel one."""
        if self.stage.mono_ratio is not None:
            return self.stage.mono_ratio
        excess = self.scale.data.monolingual_tokens / self.scale.data.sizes["train"].tokens
        ratios = {"mixed": _within(excess / 2, *_MONO_RATIOS), "lms": max(excess, 0.01)}
        return ratios.get(self.stage.kind, 0)

    @property
    def max_updates(self) -> int:
        """Upper bound on this stage's updates. The clock may end it sooner."""
        data, budget = self.scale.data, self.scale.budget
        if budget.updates:
            return max(round(self.share * budget.updates), 1)
        text = data.sizes["train"].tokens + (data.monolingual_tokens if self.mono_ratio else 0)
        return max(round(_MOST_PASSES * text / self.scale.batch), 200)

    @property
    def expected_updates(self) -> float:
        cost = 1 if self.stage.translators_only else _COSTS.get(self.stage.family, 1)
        return min(self.share * self.scale.updates(cost), self.max_updates)

    @property
    def parallel_passes(self) -> float:
        tokens = self.expected_updates * self.scale.batch / (1 + self.mono_ratio)
        return tokens / self.scale.data.sizes["train"].tokens

    @property
    def monolingual_passes(self) -> float:
        tokens = self.expected_updates * self.scale.batch * self.mono_ratio / (1 + self.mono_ratio)
        return tokens / self.scale.data.monolingual_tokens

    def hyperparameters(self) -> Hyperparameters:
        stage, scale, dropout = self.stage, self.scale, self._parallel_dropout()
        interval, is_mixed = self._checkpoint_interval(), stage.kind == "mixed"
        lighter = min(_dropout(self.monolingual_passes) / dropout, 1) if is_mixed else None
        learns_from_copies = is_mixed and stage.family == "gnmt_m_ssl"
        word_dropout = _NOISE_ON_COPIES if learns_from_copies else 0
        return Hyperparameters(
            lr=learning_rate(stage, scale.size.width),
            max_tokens=scale.batch // scale.ranks,
            max_update=self.max_updates,
            mono_ratio=round(self.mono_ratio, 2),
            dropout=round(dropout, 2),
            save_interval_updates=interval,
            validate_interval_updates=interval,
            log_interval=round(_within(self.expected_updates / 100, 1, 100)),
            momentum=0.95 if self.expected_updates >= _UPDATES_FOR_MORE_MOMENTUM else 0.9,
            mono_dropout_scale=lighter and round(lighter, 2),
            label_smoothing=None if stage.kind == "lms" else 0.1,
            word_dropout=word_dropout if stage.has_latent else None,
            kl_anneal_updates=self._kl_anneal_updates(),
            share_all_embeddings=scale.data.joint,
            bf16=scale.in_bf16,
            counted_embeddings=self._counted_text(),
        )

    def _counted_text(self) -> Literal["pairs", "all"] | None:
        if not self.stage.begins_with_random_translators:
            return None
        return "all" if self.stage.counts_monolingual and self.scale.data.monolingual else "pairs"

    def _parallel_dropout(self) -> float:
        """A model too small to memorise all the parallel text overfits more slowly."""
        data = self.scale.data
        weights = self.scale.size.multiplications(data.symbols)  # each is used once for a token
        memorable = min(weights / (_WEIGHTS_TO_MEMORISE * data.sizes["train"].tokens), 1)
        # Fine-tuning is too short to overfit, and is better for the lighter dropout.
        earlier = 0 if self.stage.kind == "finetune" else self.earlier_passes
        return _dropout(memorable * (earlier + self.parallel_passes))

    def _kl_anneal_updates(self) -> int | None:
        """Only a model that learns z from random weights has its KL annealed."""
        if not self.stage.has_latent or self.stage.translators_only:
            return None
        return 0 if self.stage.start else min(round(self.expected_updates / 4), 1000)

    def _checkpoint_interval(self) -> int:
        """Validation may take a thirtieth of the time, and a kill should cost only minutes."""
        scale, updates = self.scale, self.expected_updates
        tokens = updates * scale.batch
        cost = _GPU_VALIDATION_COST if scale.budget.gpus else 1
        affordable = tokens / (30 * cost * scale.data.sizes["valid"].tokens)
        checkpoints = max(
            1 if self.stage.kind == "finetune" else _within(affordable, *_VALIDATIONS),
            tokens / scale.tokens_a_minute / _MINUTES_BETWEEN_CHECKPOINTS,
        )
        return max(round(updates / checkpoints), 10)


def _dropout(passes: float) -> float:
    """The more often a text is seen, the more noise it takes not to learn it by heart."""
    return _within(0.075 * math.log2(1 + passes) - 0.15, 0.03, 0.3)


def _within(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)
