"""The share of the budget and the flags that each stage gets."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from mgnmt_fairseq.pipeline.prepare import Prepared
from mgnmt_fairseq.pipeline.sizing import Budget, ModelSize, Scale
from mgnmt_fairseq.pipeline.systems import Stage

# Of an update, against that of two translators.
_COSTS = {"mgnmt": 1.4, "mgnmt_rnmt": 1.4, "gnmt_m_ssl": 1.4, "gnmt": 0.8, "mirror_lm": 0.4}
_PASSES_BEFORE_MIXING = 15  # until then, real pairs teach more for their time than pseudo pairs
_MOST_PASSES = 100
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
    shares = _shares(stages, scale)
    return Plan(
        scale.ranks,
        shares,
        {stage.name: _shape(stage, size).split() for stage in stages},
        {stage.name: _learning(stage, scale, shares[stage.name]).split() for stage in stages},
    )


def _shares(stages: Sequence[Stage], scale: Scale) -> dict[str, float]:
    """A mixed stage gets what those before it have no use for."""
    *earlier, last = stages
    rest, sharing = 0.0, stages
    if last.text == "mixed":
        tokens = scale.updates(_COSTS.get(last.architecture, 1)) * scale.batch
        needed = len(earlier) * _PASSES_BEFORE_MIXING * scale.data.sizes["train"].tokens
        rest, sharing = 1 - _within(needed / tokens, 0.1, 0.7), earlier
    total = sum(stage.weight for stage in sharing)
    return {last.name: rest} | {stage.name: (1 - rest) * stage.weight / total for stage in sharing}


def _shape(stage: Stage, size: ModelSize) -> str:
    flags = f"--arch {stage.architecture}_{size.preset} --encoder-embed-dim {size.width}"
    if stage.architecture.endswith("rnmt"):
        flags += f" --rnmt-hidden-dim {size.width}"
    else:
        for side, layers in (("encoder", size.encoder_layers), ("decoder", size.decoder_layers)):
            flags += f" --{side}-layers {layers} --{side}-ffn-embed-dim {size.ffn}"
            flags += f" --{side}-normalize-before"
    if stage.has_latent:
        flags += f" --lm-hidden-dim {size.width}"
    return f"{flags} --lr {learning_rate(stage, size.width)}"


def learning_rate(stage: Stage, width: int) -> float:
    """Lower where the model is its own teacher, whose translations suffer from large steps."""
    return round((0.004 if stage.text == "mixed" else 0.008) * 128 / width, 5)


def _learning(stage: Stage, scale: Scale, share: float) -> str:
    data, batch = scale.data, scale.batch
    parallel = data.sizes["train"].tokens
    monolingual = sum(each.tokens for each in data.monolingual.values())
    text, ratio = {
        "parallel": (parallel, 0),
        "mixed": (parallel + monolingual, _within(math.sqrt(monolingual / parallel / 2), 0.5, 4)),
        "monolingual": (2 * parallel + monolingual, max(monolingual / parallel, 0.01)),
    }[stage.text]

    limit = max(round(_MOST_PASSES * text / batch), 200)
    if scale.budget.updates:
        limit = max(round(share * scale.budget.updates), 1)
    updates = min(share * scale.updates(_COSTS.get(stage.architecture, 1)), limit)
    # The more often the text is seen, the more noise it takes not to learn it by heart.
    dropout = _within(0.06 * math.log2(1 + updates * batch / text) - 0.05, 0.05, 0.3)

    flags = (
        f"--max-tokens {batch // scale.ranks} --required-batch-size-multiple 1 "
        f"--max-update {limit} --mono-ratio {round(ratio, 2):g} --dropout {dropout:.2f} "
        f"--weight-decay 0.1 {_intervals(updates, scale)}"
    )
    if stage.text != "monolingual":
        flags += " --label-smoothing 0.1"
    if stage.has_latent:
        anneal = min(round(updates / 4), 1000) if stage.text == "parallel" else 0
        flags += f" --kl-anneal-updates {anneal} --word-dropout {dropout / 4:.3f}"
    return flags + " --share-all-embeddings" * data.joint


def _intervals(updates: float, scale: Scale) -> str:
    """Validation may take a thirtieth of the time, and a kill should cost only minutes."""
    tokens = updates * scale.batch
    checkpoints = max(
        _within(tokens / (30 * scale.data.sizes["valid"].tokens), *_VALIDATIONS),
        tokens / scale.tokens_a_minute / _MINUTES_BETWEEN_CHECKPOINTS,
    )
    interval = max(round(updates / checkpoints), 10)
    return (
        f"--save-interval-updates {interval} --validate-interval-updates {interval} "
        f"--log-interval {round(_within(updates / 100, 1, 100))}"
    )


def _within(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)
