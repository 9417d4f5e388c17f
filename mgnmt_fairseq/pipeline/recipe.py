"""The flags of each stage, as they follow from the size of the data and from the budget."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from mgnmt_fairseq.pipeline.prepare import Prepared
from mgnmt_fairseq.pipeline.systems import Stage


@dataclass(frozen=True)
class Budget:
    """In minutes, in updates, or until either is spent."""

    minutes: float | None
    updates: int | None
    threads: int
    gpus: int


@dataclass(frozen=True)
class ModelSize:
    preset: str
    width: int
    ffn: int
    layers: int  # of the encoder, and of the decoder
    least_tokens: float  # of parallel text

    def products(self, symbols: int) -> int:
        """Multiplications for one source and one target token."""
        layer_pair = 12 * self.width**2 + 4 * self.width * self.ffn
        return self.layers * layer_pair + self.width * symbols


_SIZES = (
    ModelSize("tiny", 128, 256, 2, 0),
    ModelSize("tiny", 128, 256, 3, 5e4),
    ModelSize("tiny", 256, 768, 3, 3e5),
    ModelSize("iwslt", 512, 1024, 6, 2.5e6),
    ModelSize("base", 512, 2048, 6, 2e7),
)
# Rough speeds, in `products` a second. They only size the run: the clock ends it.
_CORE_SPEED, _GPU_SPEED = 9e9, 2e12
_GPU_TOKENS_A_SECOND = 1e5  # what a small model is held to by launching kernels
_TOKENS_A_PRODUCT = 4  # of training, before a size is worth having
# Of a batch, in translators.
_COSTS = {"mgnmt": 2.7, "mgnmt_rnmt": 2.7, "gnmt_m_ssl": 2.7, "gnmt": 1.5, "mirror_lm": 0.7}
_USUAL_COST = 2.0

_LEAST_BATCH = 1024  # tokens on a rank: half of it must hold the longest sentence
_MOST_PASSES = 100  # over a text, after which more only overfits
_MOST_VALIDATIONS = 12
_MINUTES_BETWEEN_CHECKPOINTS = 10


@dataclass(frozen=True)
class Plan:
    """Fixed when a run begins, so that it resumes the same on any machine."""

    ranks: int
    flags: dict[str, list[str]]  # by stage
    shape: dict[str, list[str]]  # by stage: the size of the model, which --arch may replace


def plan(stages: Sequence[Stage], data: Prepared, budget: Budget) -> Plan:
    shares = [stage.share / sum(stage.share for stage in stages) for stage in stages]
    size = next(size for size in reversed(_SIZES) if _affords(size, data, budget))
    batch = _batch_tokens(size, data, budget)
    ranks = max(min(budget.gpus or budget.threads, batch // _LEAST_BATCH), 1)
    flags = {}
    for stage, share in zip(stages, shares, strict=True):
        cost = _COSTS.get(stage.architecture, _USUAL_COST)
        expected = share * _tokens(size, data, budget, batch, cost) / batch
        flags[stage.name] = [
            *f"--max-tokens {batch // ranks} --required-batch-size-multiple 1".split(),
            *_learning(stage, size, data, budget, share, max(round(expected), 1), batch),
        ]
    return Plan(ranks, flags, {stage.name: _shape(stage, size) for stage in stages})


def _tokens(size: ModelSize, data: Prepared, budget: Budget, batch: int, cost: float) -> float:
    """About how many the whole budget would train on."""
    products = size.products(data.symbols)
    speed = budget.gpus * min(_GPU_SPEED / products, _GPU_TOKENS_A_SECOND)
    speed = speed or budget.threads * _CORE_SPEED / products
    return min(
        60 * (budget.minutes or math.inf) * speed / cost, (budget.updates or math.inf) * batch
    )


def _affords(size: ModelSize, data: Prepared, budget: Budget) -> bool:
    """By the usual cost, so that all systems get one size for one budget."""
    tokens = _tokens(size, data, budget, _batch_tokens(size, data, budget), _USUAL_COST)
    enough_text = data.sizes["train"].tokens >= size.least_tokens
    return size is _SIZES[0] or (
        enough_text and tokens >= _TOKENS_A_PRODUCT * size.products(data.symbols)
    )


def _batch_tokens(size: ModelSize, data: Prepared, budget: Budget) -> int:
    """Twice as large for four times the text, or the training, whichever there is less of."""
    by_text = 2048 * math.sqrt(data.sizes["train"].tokens / 1e5)
    timed = Budget(budget.minutes, None, budget.threads, budget.gpus)
    by_time = 2048 * math.sqrt(_tokens(size, data, timed, 1, _USUAL_COST) / 1.2e7)
    return _LEAST_BATCH * max(
        round(min(by_text, by_time, 8192 * max(budget.gpus, 1)) / _LEAST_BATCH), 1
    )


def _shape(stage: Stage, size: ModelSize) -> list[str]:
    flags = f"--arch {stage.architecture}_{size.preset} --encoder-embed-dim {size.width}"
    if stage.architecture.endswith("rnmt"):
        flags += f" --rnmt-hidden-dim {size.width}"
    else:
        for side in ("encoder", "decoder"):
            flags += f" --{side}-layers {size.layers} --{side}-ffn-embed-dim {size.ffn}"
            flags += f" --{side}-normalize-before"
    if stage.has_latent:
        flags += f" --lm-hidden-dim {size.width}"
    return [*flags.split(), "--lr", f"{0.008 * 128 / size.width:.2g}"]


def _learning(
    stage: Stage,
    size: ModelSize,
    data: Prepared,
    budget: Budget,
    share: float,
    updates: int,
    batch: int,
) -> list[str]:
    parallel = data.sizes["train"].tokens
    monolingual = sum(each.tokens for each in data.monolingual.values())
    # The more monolingual text there is, the more of the updates it gets.
    ratio = round(min(max(math.sqrt(monolingual / (2 * parallel)), 0.5), 4), 1)
    text, ratio = {
        "parallel": (parallel, 0),
        "mixed": (parallel + monolingual, ratio),
        "monolingual": (2 * parallel + monolingual, round(monolingual / parallel, 2) or 0.01),
    }[stage.text]
    limit = max(round(share * budget.updates), 1) if budget.updates else None
    limit = limit or max(round(_MOST_PASSES * text / batch), 200)
    updates = min(updates, limit)
    passes = updates * batch / text
    dropout = min(max(0.06 * math.log2(1 + passes) - 0.05, 0.02), 0.3)

    flags = f"--max-update {limit} --mono-ratio {ratio} --dropout {dropout:.2f} --weight-decay 0.1"
    if stage.text != "monolingual":
        flags += " --label-smoothing 0.1"
    if stage.has_latent:
        flags += (
            f" --kl-anneal-updates {min(updates // 4, 1000) if stage.text == 'parallel' else 0}"
        )
        flags += f" --word-dropout {dropout / 4:.3f}"
    if data.joint:
        flags += " --share-all-embeddings"

    # Validating should take no more than a thirtieth of the time.
    validations = min(updates * batch / (30 * data.sizes["valid"].tokens), _MOST_VALIDATIONS)
    minutes = (
        updates
        * batch
        / _tokens(size, data, Budget(1, None, budget.threads, budget.gpus), 1, _USUAL_COST)
    )
    interval = max(round(updates / max(validations, minutes / _MINUTES_BETWEEN_CHECKPOINTS, 4)), 1)
    flags += f" --save-interval-updates {interval} --validate-interval-updates {interval}"
    return f"{flags} --log-interval {min(max(updates // 100, 1), 100)}".split()
