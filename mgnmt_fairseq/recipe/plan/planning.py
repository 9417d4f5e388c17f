"""From a system, data and a budget to a plan: the stages, their shares and their hyperparameters.

Amounts of training are counted in passes, each of which is one reading of the parallel text.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Literal, NamedTuple

import msgspec

from mgnmt_fairseq.recipe.plan.sizing import LEAST_BATCH, ModelSize, Preset, Scale, within
from mgnmt_fairseq.recipe.plan.systems import Stage, check_order, finetuning_of

PASSES_FOR_A_TEACHER = 25  # that the whole budget must be good for before back-translation pays
MOST_PASSES = 100  # over its text, after which a stage ends early

_PASSES_BEFORE_MIXING = 20  # until then, real pairs teach more for their time than pseudo pairs
_MOST_PASSES_BEFORE_MIXING = 30  # a long run can spare these for a better first teacher
_PASSES_BEFORE_FINETUNING = 20  # fewer are trained with so little dropout that it gains nothing
_PASSES_OF_FINETUNING, _MOST_TOKENS_OF_FINETUNING = 2.5, 5e5
_PASSES_OF_A_SINGLE_ROUND = 7  # four times as many make two rounds, nine times three, and so on
# These count the tokens of training in rounds, for each weight of a narrow model.
_TOKENS_TO_WIDEN = 25  # with fewer, a wider model only draws level, and it translates more slowly
_MOST_NARROW_TOKENS = 10  # in a run that widens
_MOST_NARROW_SHARE = 1 / 3  # of the time of the rounds, in a run that widens
_SHARE_WITH_LMS = 0.25  # of the updates of all rounds together
# With less work than this, starting further stages would take much of what they gain.
_UPDATES_FOR_FINETUNING, _TOKENS_FOR_A_ROUND, _MINUTES_FOR_A_ROUND = 500, 1e6, 1

# The work of one update, relative to that of two plain translators.
_COSTS = {"mgnmt": 1.65, "mgnmt_rnmt": 1.3, "gnmt_m_ssl": 1.65, "gnmt": 0.8, "mirror_lm": 0.4}
_CPU_TEACHER_COST, _GPU_TEACHER_COST = 0.5, 2  # added to that in a stage that back-translates
_PASSES_OF_A_TRAINED_MODEL = 30
_UPDATES_FOR_MORE_MOMENTUM = 1000
_MONO_RATIOS = (0.5, 4)  # at least, and at most
_DROPOUTS = (0.03, 0.3)  # at least, and at most
_LEAST_MIXED_DROPOUT = 0.05
_NOISE_ON_COPIES = 0.1  # of words: without it, translating a text into itself teaches nothing
_VALIDATIONS = (1, 12)  # in a stage: at least, and at most
_LEAST_VALID_BATCH = 4096  # tokens: a step of a search takes nearly as long for fewer
_GPU_VALIDATION_COST = 20  # a token's, in training tokens: a GPU speeds up searching far less
_MINUTES_BETWEEN_CHECKPOINTS = 10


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


def last_width(stages: Sequence[Stage], scale: Scale) -> int:
    """The width of the model that a system's stages would end with."""
    return scale_of(scheduled(stages, scale)[-1], scale).size.width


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

    A round is a mixed stage and its fine-tuning. z and the LMs join only for a share of the last
    round, since they slow an update by two thirds and do not improve the next round's teacher.
    """
    if len(stages) < 2 or not ((teacher := stages[-2].teacher) and teacher.is_renewed):
        return list(stages)
    *earlier, mixed, finetuning = stages
    rounds, start = _planned_rounds(mixed, scale, shares(stages, scale)[mixed.name]), mixed.start
    if not rounds:
        return [*earlier, replace(mixed, round=1), finetuning]
    for number, stage in enumerate(rounds[:-1], 1):
        name, translators_only = f"round-{number}", mixed.has_latent
        stage = replace(
            stage, name=name, start=start, round=number, translators_only=translators_only
        )
        earlier += [stage, finetuning_of(stage)]
        start = earlier[-1].name
    last = replace(rounds[-1], start=start, round=len(rounds))
    if mixed.has_latent and not scale.budget.gpus:  # a GPU is faster if all updates are alike
        alike = sum(stage.is_widened == last.is_widened for stage in rounds)
        last = replace(last, elbo_share=min(alike * _SHARE_WITH_LMS, 1))
    return [*earlier, last, replace(finetuning, is_widened=last.is_widened)]


def _planned_rounds(mixed: Stage, scale: Scale, share: float) -> list[Stage]:
    """Copies of `mixed` that fill its `share`. In a long run, the later ones are widened."""
    tokens_a_weight = share * scale.tokens / scale.weights
    if not scale.wider or tokens_a_weight < _TOKENS_TO_WIDEN:
        return [mixed] * _rounds(scale, share)
    narrow = min(_MOST_NARROW_TOKENS / tokens_a_weight, _MOST_NARROW_SHARE)
    rounds = []
    for is_widened, part in ((False, narrow), (True, 1 - narrow)):
        stage = replace(mixed, is_widened=is_widened)
        count = max(_rounds(scale_of(stage, scale), part * share), 1)
        rounds += [replace(stage, weight=part / count)] * count
    return rounds


def scale_of(stage: Stage, scale: Scale) -> Scale:
    """A stage's own scale, given the `scale` that its run starts with."""
    return replace(scale, size=scale.wider) if stage.is_widened and scale.wider else scale


def _tokens_of_finetuning(scale: Scale) -> float:
    """It only has to undo what pseudo pairs got wrong, which takes no longer with more pairs."""
    tokens = _PASSES_OF_FINETUNING * scale.data.sizes["train"].tokens
    return min(tokens, _MOST_TOKENS_OF_FINETUNING)


def _rounds(scale: Scale, share: float) -> int:
    """Both the number and the length of the rounds grow with the square root of their time.

    It is 0 if the run is so short that z and the LMs need every one of its updates.
    """
    passes, tokens = share * scale.passes, share * scale.tokens
    by_time = max(tokens / scale.tokens_a_minute / _MINUTES_FOR_A_ROUND, 1)
    by_passes = max(math.sqrt(passes / _PASSES_OF_A_SINGLE_ROUND), 1)
    return int(min(by_passes, by_time, tokens / _TOKENS_FOR_A_ROUND))


def shares(stages: Sequence[Stage], scale: Scale) -> dict[str, float]:
    """Each stage's part of the budget, by name. Mixed stages get what the others cannot use."""
    supervised, mixed, finetuning = (
        [stage for stage in stages if stage.kind in kinds]
        for kinds in (("lms", "parallel"), ("mixed",), ("finetune",))
    )
    if not (supervised or mixed):
        return _by_weight(finetuning, 1)
    one_pass = 1 / scale.passes
    before = 0.0
    if supervised and mixed:
        each = len(supervised) * one_pass
        least = within(_MOST_PASSES_BEFORE_MIXING * each, 0.1, 0.2)
        before = within(_PASSES_BEFORE_MIXING * each, least, 0.7)
    most = 0.3 * (1 - before) if mixed else 0.12
    tokens = _tokens_of_finetuning(scale)
    finetuning = [replace(s, weight=tokens / scale_of(s, scale).tokens) for s in finetuning]
    after = within(sum(stage.weight for stage in finetuning), 0.01, most) if finetuning else 0
    before = before if mixed else 1 - after
    rest = 1 - before - after
    return _by_weight(supervised, before) | _by_weight(mixed, rest) | _by_weight(finetuning, after)


def _by_weight(stages: Sequence[Stage], share: float) -> dict[str, float]:
    total = sum(stage.weight for stage in stages)
    return {stage.name: share * stage.weight / total for stage in stages}


@dataclass(frozen=True)
class Shape:
    """The settings in which a new network differs from its preset, named as in `ModelConfig`."""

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
    """A stage's values for the flags of fairseq-train. None leaves a flag out."""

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
    max_tokens_valid: int | None = None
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

    def widens(self, stage: Stage) -> bool:
        """Whether the stage starts from the weights of a narrower network."""
        return stage.is_widened and not self[str(stage.start)].stage.is_widened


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
        if shape and stage.is_widened:
            shape = _new_shape(stage, scale_of(stage, scale).size, scale.data.joint)
        if shape and shape.share_networks and (stage.kind == "mixed" or stage.is_widened):
            # Few pairs teach one network more than two, but with pseudo pairs it runs out of room.
            shape = replace(shape, share_networks=False, language_tags=True)
        shapes[stage.name] = shape
        steps.append(PlannedStage(stage, share_of[stage.name], shape, exposure.hyperparameters()))
    return Plan(scale.ranks, steps)


def learning_rate(stage: Stage, width: int) -> float:
    """The peak rate. It is lowest in fine-tuning, which must not undo what pseudo pairs taught."""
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
    def tokens_a_minute(self) -> float:
        return scale_of(self.stage, self.scale).tokens_a_minute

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
        if self.stage.kind == "finetune":  # it would overfit in the time that others leave over
            return max(round(_tokens_of_finetuning(self.scale) / self.batch), 20)
        text = data.sizes["train"].tokens + (data.monolingual_tokens if self.mono_ratio else 0)
        return max(round(MOST_PASSES * text / self.batch), 200)

    @property
    def expected_updates(self) -> float:
        elbo_share = 0 if self.stage.translators_only else self.stage.elbo_share
        cost = 1 + elbo_share * (_COSTS.get(self.stage.family, 1) - 1)
        if self.stage.teacher:
            cost += _GPU_TEACHER_COST if self.scale.budget.gpus else _CPU_TEACHER_COST
        tokens = self.tokens_a_minute * self.share * self.scale.budget.training_minutes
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
            lr=learning_rate(stage, scale_of(stage, scale).size.width),
            max_tokens=self.batch // scale.ranks,
            max_update=self.max_updates,
            mono_ratio=round(self.mono_ratio, 2),
            dropout=round(self._dropout(), 2),
            save_interval_updates=interval,
            validate_interval_updates=interval,
            log_interval=round(within(self.expected_updates / 100, 1, 100)),
            momentum=0.95 if self.expected_updates >= _UPDATES_FOR_MORE_MOMENTUM else 0.9,
            mono_max_tokens=self.mono_batch // scale.ranks if stage.teacher else None,
            max_tokens_valid=max(self.batch // scale.ranks, _LEAST_VALID_BATCH),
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
        # Of a round or a fine-tuning only the last weights compete, and those are always validated.
        is_brief = self.stage.kind == "finetune" or self.stage.round
        cost = _GPU_VALIDATION_COST if scale.budget.gpus else 1
        affordable = tokens / (30 * cost * scale.data.sizes["valid"].tokens)
        checkpoints = max(
            0 if is_brief else within(affordable, *_VALIDATIONS),
            tokens / self.tokens_a_minute / _MINUTES_BETWEEN_CHECKPOINTS,
        )
        return max(round(updates / checkpoints), 10)
