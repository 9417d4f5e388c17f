"""The share of the budget and the flags that each stage gets."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from mgnmt_fairseq.prepare.prepared import Prepared
from mgnmt_fairseq.recipe.adaptation import BaseModel
from mgnmt_fairseq.recipe.sizing import Budget, ModelSize, Scale
from mgnmt_fairseq.recipe.systems import Stage

# Of an update, against that of two translators.
_COSTS = {"mgnmt": 1.3, "mgnmt_rnmt": 1.3, "gnmt_m_ssl": 1.3, "gnmt": 0.8, "mirror_lm": 0.4}
_PASSES_BEFORE_MIXING = 30  # until then, real pairs teach more for their time than pseudo pairs
_PASSES_AFTER_MIXING = 7
_MOST_PASSES = 100
_WEIGHTS_TO_MEMORISE = 5  # for each token of a text
_MONO_RATIOS = (0.5, 6)  # at least, and at most
_NOISE_ON_COPIES = 0.1  # of words: without it, translating a text into itself teaches nothing
_VALIDATIONS = (4, 12)  # in a stage: at least, and at most
_MINUTES_BETWEEN_CHECKPOINTS = 10


@dataclass(frozen=True)
class Plan:
    """Fixed when a run begins, so that it resumes the same on any machine. Keys are stages."""

    ranks: int
    shares: dict[str, float]
    shapes: dict[str, list[str]]  # flags for the size of the model, which --arch may replace
    flags: dict[str, list[str]]


def plan(stages: Sequence[Stage], data: Prepared, budget: Budget) -> Plan:
    scale = Scale.largest(data, budget)
    # One LM for each language starts both an encoder and a decoder.
    size = scale.size.balanced() if stages[0].text == "monolingual" else scale.size
    shares, flags, passes = _shares(stages, scale), {}, 0.0
    for stage in stages:
        if stage.backwards:  # a model of its own
            passes = 0
        if stage.is_finetuning:  # too short to overfit, and better for the lighter dropout
            passes = 0
        course = _Course(stage, scale, shares[stage.name], _mono_ratio(stage, data), passes)
        if stage.text != "monolingual":
            passes += course.parallel_passes
        flags[stage.name] = course.flags()
    shapes = {stage.name: _shape(stage, size, data.joint).split() for stage in stages}
    return Plan(scale.ranks, shares, shapes, flags)


def plan_adaptation(base: BaseModel, data: Prepared, budget: Budget) -> Plan:
    """The old domain's pairs are kept to the least, and are taken to be well learnt."""
    (stage,), scale = base.stages, Scale(base.size, data, budget)
    course = _Course(stage, scale, 1.0, max(_MONO_RATIOS), _PASSES_BEFORE_MIXING)
    shape = [*base.shape, "--lr", str(learning_rate(stage, base.size.width))]
    return Plan(scale.ranks, {stage.name: 1.0}, {stage.name: shape}, {stage.name: course.flags()})


def learning_rate(stage: Stage, width: int) -> float:
    """Lower on pseudo pairs, and lowest in fine-tuning, which must not undo what they taught."""
    rate = 0.002 if stage.is_finetuning else 0.004 if stage.text == "mixed" else 0.01
    return round(rate * 128 / width, 5)


def _shares(stages: Sequence[Stage], scale: Scale) -> dict[str, float]:
    """A mixed stage gets what the others have no use for."""
    if not stages[-1].is_finetuning:
        return _by_weight(stages, 1)
    *earlier, mixed, finetuning = stages
    one_pass = scale.data.sizes["train"].tokens / (scale.updates() * scale.batch)
    # Time to spare is better spent on the teacher than on more passes over its translations.
    least = _within(len(earlier) * _MOST_PASSES * one_pass, 0.1, 1 / 3)
    before = _within(len(earlier) * _PASSES_BEFORE_MIXING * one_pass, least, 0.7)
    after = _within(_PASSES_AFTER_MIXING * one_pass, 0.01, 0.08)
    return _by_weight(earlier, before) | {mixed.name: 1 - before - after, finetuning.name: after}


def _by_weight(stages: Sequence[Stage], share: float) -> dict[str, float]:
    total = sum(stage.weight for stage in stages)
    return {stage.name: share * stage.weight / total for stage in stages}


def _shape(stage: Stage, size: ModelSize, joint_vocabulary: bool) -> str:
    flags = f"--arch {stage.architecture}_{size.preset} --encoder-embed-dim {size.width}"
    if stage.architecture.endswith("rnmt"):
        flags += f" --rnmt-hidden-dim {size.width}"
    else:
        flags += " --positions local"
        for side, layers in (("encoder", size.encoder_layers), ("decoder", size.decoder_layers)):
            flags += f" --{side}-layers {layers} --{side}-ffn-embed-dim {size.ffn}"
            flags += f" --{side}-normalize-before"
    if stage.has_latent:
        flags += f" --lm-hidden-dim {size.width}"
    if joint_vocabulary and stage.architecture != "gnmt":  # which has but one direction
        # Few pairs teach one network more than two, but with pseudo pairs it runs out of room.
        parted = stage.text == "mixed" or stage.is_finetuning
        flags += " --language-tags" if parted else " --share-networks"
    return f"{flags} --lr {learning_rate(stage, size.width)}"


def _mono_ratio(stage: Stage, data: Prepared) -> float:
    excess = data.monolingual_tokens / data.sizes["train"].tokens
    return {
        "parallel": 0,
        "mixed": _within(excess / 2, *_MONO_RATIOS),
        "monolingual": max(excess, 0.01),
    }[stage.text]


@dataclass(frozen=True)
class _Course:
    """How often a stage will see its text, and the flags that follow from that."""

    stage: Stage
    scale: Scale
    share: float
    mono_ratio: float
    earlier_passes: float  # over the parallel text

    @property
    def limit(self) -> int:
        """On the updates."""
        data, budget = self.scale.data, self.scale.budget
        if budget.updates:
            return max(round(self.share * budget.updates), 1)
        text = data.sizes["train"].tokens + (data.monolingual_tokens if self.mono_ratio else 0)
        return max(round(_MOST_PASSES * text / self.scale.batch), 200)

    @property
    def updates(self) -> float:
        """About how many there will be."""
        cost = 1 if self.stage.leaves_z_out else _COSTS.get(self.stage.architecture, 1)
        return min(self.share * self.scale.updates(cost), self.limit)

    @property
    def parallel_passes(self) -> float:
        tokens = self.updates * self.scale.batch / (1 + self.mono_ratio)
        return tokens / self.scale.data.sizes["train"].tokens

    @property
    def monolingual_passes(self) -> float:
        tokens = self.updates * self.scale.batch * self.mono_ratio / (1 + self.mono_ratio)
        return tokens / self.scale.data.monolingual_tokens

    @property
    def memorable_share(self) -> float:
        """Of the parallel text. A model too small to hold it all overfits more slowly."""
        data = self.scale.data
        weights = self.scale.size.multiplications(data.symbols)  # each is used once for a token
        return min(weights / (_WEIGHTS_TO_MEMORISE * data.sizes["train"].tokens), 1)

    def flags(self) -> list[str]:
        stage, scale = self.stage, self.scale
        dropout = _dropout(self.memorable_share * (self.earlier_passes + self.parallel_passes))
        flags = (
            f"--max-tokens {scale.batch // scale.ranks} --required-batch-size-multiple 1 "
            f"--max-update {self.limit} --mono-ratio {round(self.mono_ratio, 2):g} "
            f"--dropout {dropout:.2f} --weight-decay 0.1 --momentum 0.9 {self._intervals()}"
        )
        if stage.text == "mixed":
            lighter = min(_dropout(self.monolingual_passes) / dropout, 1)
            flags += f" --mono-dropout-scale {lighter:.2f}"
        if stage.text != "monolingual":
            flags += " --label-smoothing 0.1"
        if stage.has_latent:
            copies = stage.architecture == "gnmt_m_ssl" and stage.text == "mixed"
            flags += f" --word-dropout {_NOISE_ON_COPIES * copies:g}"
        if stage.has_latent and not stage.leaves_z_out:
            anneal = min(round(self.updates / 4), 1000) if not self.earlier_passes else 0
            flags += f" --kl-anneal-updates {anneal}"
        if stage.has_latent and stage.is_finetuning:
            flags += " --translators-only"
        flags += " --share-all-embeddings" * scale.data.joint + " --bf16" * scale.in_bf16
        return flags.split()

    def _intervals(self) -> str:
        """Validation may take a thirtieth of the time, and a kill should cost only minutes."""
        scale, updates = self.scale, self.updates
        tokens = updates * scale.batch
        affordable = tokens / (30 * scale.data.sizes["valid"].tokens)
        checkpoints = max(
            1 if self.stage.is_finetuning else _within(affordable, *_VALIDATIONS),
            tokens / scale.tokens_a_minute / _MINUTES_BETWEEN_CHECKPOINTS,
        )
        interval = max(round(updates / checkpoints), 10)
        return (
            f"--save-interval-updates {interval} --validate-interval-updates {interval} "
            f"--log-interval {round(_within(updates / 100, 1, 100))}"
        )


def _dropout(passes: float) -> float:
    """The more often a text is seen, the more noise it takes not to learn it by heart."""
    return _within(0.05 * math.log2(1 + passes) - 0.02, 0.05, 0.3)


def _within(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)
