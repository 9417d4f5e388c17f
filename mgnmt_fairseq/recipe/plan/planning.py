"""From stages, data and a budget to a plan of each stage's shape and hyperparameters."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Literal, NamedTuple

import msgspec

from mgnmt_fairseq.recipe.plan.schedule import MOST_PASSES, shares
from mgnmt_fairseq.recipe.plan.sizing import LEAST_BATCH, ModelSize, Preset, Scale, within
from mgnmt_fairseq.recipe.plan.systems import Stage, check_order

# The work of one update, relative to that of two plain translators.
_COSTS = {"mgnmt": 1.3, "mgnmt_rnmt": 1.3, "gnmt_m_ssl": 1.3, "gnmt": 0.8, "mirror_lm": 0.4}
_TEACHER_COST = 0.5  # added to that in a stage that back-translates
_PASSES_OF_A_TRAINED_MODEL = 30
_UPDATES_FOR_MORE_MOMENTUM = 1000
_MONO_RATIOS = (0.5, 4)  # at least, and at most
_DROPOUTS = (0.03, 0.3)  # at least, and at most
_LEAST_MIXED_DROPOUT = 0.05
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
    mono_max_tokens: int | None = None
    mono_dropout_scale: float | None = None  # only in a stored plan of an earlier release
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


def plan(stages: Sequence[Stage], scale: Scale) -> Plan:
    check_order(stages)
    # One LM for each language may start both an encoder and a decoder.
    size = scale.size.balanced() if any(stage.kind == "lms" for stage in stages) else scale.size
    share_of, steps = shares(stages, scale), []
    # These describe the last weights of each stage, keyed by the stage's name.
    passes: dict[str, Passes] = {}
    shapes: dict[str, Shape | None] = {}
    for stage in stages:
        earlier = Passes(0, 0)
        if stage.start:
            earlier = passes.get(stage.start, Passes(_PASSES_OF_A_TRAINED_MODEL, 0))
        exposure = _Exposure(stage, scale, share_of[stage.name], earlier)
        passes[stage.name] = exposure.passes
        shape = (
            shapes.get(stage.start) if stage.start else _new_shape(stage, size, scale.data.joint)
        )
        if shape and shape.share_networks and stage.kind == "mixed":
            # Few pairs teach one network more than two, but with pseudo pairs it runs out of room.
            shape = replace(shape, share_networks=False, language_tags=True)
        shapes[stage.name] = shape
        steps.append(PlannedStage(stage, share_of[stage.name], shape, exposure.hyperparameters()))
    return Plan(scale.ranks, steps)


def learning_rate(stage: Stage, width: int) -> float:
    """Lower on pseudo pairs, and lowest in fine-tuning, which must not undo what they taught."""
    rate = {"mixed": 0.005, "finetune": 0.002}.get(stage.kind, 0.01)
    return round(rate * 128 / width, 5)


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


class Passes(NamedTuple):
    """How often a set of weights has read each kind of text."""

    parallel: float
    monolingual: float


@dataclass(frozen=True)
class _Exposure:
    """How often a stage will see its text, and the hyperparameters that follow from that."""

    stage: Stage
    scale: Scale
    share: float  # of the budget
    earlier: Passes  # that its starting weights have made

    @property
    def batch(self) -> int:
        """The tokens of an update. A short stage gets the small batch of a short run."""
        alone = replace(self.scale, budget=self.scale.budget.part(self.share))
        return max(alone.batch, LEAST_BATCH * self.scale.ranks)

    @property
    def mono_ratio(self) -> float:
        """Monolingual updates for each parallel one."""
        if self.stage.mono_ratio is not None:
            return self.stage.mono_ratio
        excess = self.scale.data.monolingual_tokens / self.scale.data.sizes["train"].tokens
        ratios = {"mixed": within(excess / 2, *_MONO_RATIOS), "lms": max(excess, 0.01)}
        return ratios.get(self.stage.kind, 0)

    @property
    def mono_batch(self) -> int:
        """A pseudo pair trains one direction and a real one both, so twice as many take as long."""
        return 2 * self.batch if self.stage.teacher else self.batch

    @property
    def max_updates(self) -> int:
        """Upper bound on this stage's updates. The clock may end it sooner."""
        data, budget = self.scale.data, self.scale.budget
        if updates := budget.part(self.share).updates:
            return updates
        text = data.sizes["train"].tokens + (data.monolingual_tokens if self.mono_ratio else 0)
        return max(round(MOST_PASSES * text / self.batch), 200)

    @property
    def expected_updates(self) -> float:
        cost = 1 if self.stage.translators_only else _COSTS.get(self.stage.family, 1)
        cost += _TEACHER_COST if self.stage.teacher else 0
        tokens = self.scale.tokens_a_minute * self.share * (self.scale.budget.minutes or math.inf)
        return min(tokens / (cost * self.batch), self.max_updates)

    @property
    def passes(self) -> Passes:
        """The passes of its last weights, with those of the stages before it."""
        data, parallel_updates = self.scale.data, self.expected_updates / (1 + self.mono_ratio)
        mono_tokens = parallel_updates * self.mono_ratio * self.mono_batch
        return Passes(
            self.earlier.parallel + parallel_updates * self.batch / data.sizes["train"].tokens,
            self.earlier.monolingual + mono_tokens / max(data.monolingual_tokens, 1),
        )

    def hyperparameters(self) -> Hyperparameters:
        stage, scale, interval = self.stage, self.scale, self._checkpoint_interval()
        learns_from_copies = stage.kind == "mixed" and stage.family == "gnmt_m_ssl"
        word_dropout = _NOISE_ON_COPIES if learns_from_copies else 0
        return Hyperparameters(
            lr=learning_rate(stage, scale.size.width),
            max_tokens=self.batch // scale.ranks,
            max_update=self.max_updates,
            mono_ratio=round(self.mono_ratio, 2),
            dropout=round(self._dropout(), 2),
            save_interval_updates=interval,
            validate_interval_updates=interval,
            log_interval=round(within(self.expected_updates / 100, 1, 100)),
            momentum=0.95 if self.expected_updates >= _UPDATES_FOR_MORE_MOMENTUM else 0.9,
            mono_max_tokens=self.mono_batch // scale.ranks if stage.teacher else None,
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

    def _dropout(self) -> float:
        """The more often a text is seen, the more noise it takes not to learn it by heart.

        A mixed stage goes by its monolingual text, and gives the real pairs the same dropout. With
        more on them, the model would never see real input with as little noise as in its use.
        """
        least, most = _DROPOUTS
        if self.stage.kind == "finetune":  # it is too short to overfit
            return least
        passes = self.scale.memorable * self.passes.parallel
        if self.stage.kind == "mixed":
            passes, least = self.passes.monolingual, _LEAST_MIXED_DROPOUT
        return within(0.06 * math.log2(1 + passes) - 0.15, least, most)

    def _kl_anneal_updates(self) -> int | None:
        """Only a model that learns z from random weights has its KL annealed."""
        if not self.stage.has_latent or self.stage.translators_only:
            return None
        return 0 if self.stage.start else min(round(self.expected_updates / 4), 1000)

    def _checkpoint_interval(self) -> int:
        """Validation may take a thirtieth of the time, and a kill should cost only minutes."""
        scale, updates = self.scale, self.expected_updates
        tokens = updates * self.batch
        # Fine-tuning replaces the weights of a round, so only their last state is of interest.
        is_brief = self.stage.kind == "finetune" or self.stage.round
        cost = _GPU_VALIDATION_COST if scale.budget.gpus else 1
        affordable = tokens / (30 * cost * scale.data.sizes["valid"].tokens)
        checkpoints = max(
            1 if is_brief else within(affordable, *_VALIDATIONS),
            tokens / scale.tokens_a_minute / _MINUTES_BETWEEN_CHECKPOINTS,
        )
        return max(round(updates / checkpoints), 10)
