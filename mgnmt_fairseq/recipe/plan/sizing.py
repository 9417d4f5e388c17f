"""How fast this machine trains, and how large a model and a batch suit some data and a budget."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from statistics import median
from typing import Literal

import torch

from mgnmt_fairseq.networks.embedding import Embedding
from mgnmt_fairseq.networks.tokens import UNK
from mgnmt_fairseq.networks.transformer import TransformerTranslator
from mgnmt_fairseq.networks.transformer_layers import StackConfig
from mgnmt_fairseq.prepare.prepared import Prepared

Preset = Literal["tiny", "iwslt", "medium", "base"]  # the sizes that --arch names

GPU_DECODING_GAIN = 3  # roughly, over two cores, each with a model that suits it
LEAST_BATCH = 1024  # tokens in one process's batch: half must hold the longest sentence

# Usual speeds in multiplications a second, for a budget in updates. One in minutes measures them.
_CORE_SPEED, _GPU_SPEED = 7.5e9, 5e12
_BF16_GAIN = 1.3
_BF16_LEAST_TOKENS = 1e6  # in a run: a shorter one would not repay the compiling of kernels
# What launching kernels holds a small model to, on each GPU. Only a lone one replays graphs.
_LONE_GPU_TOKENS_A_SECOND, _GPU_TOKENS_A_SECOND = 3e5, 5e4
_GPU_IDLE_MINUTES = 2  # of a run, at most: in preparing, starting stages and tuning
_LEAST_SLOWNESS = 0.6  # decoding and scoring gain less from a fast core than training does
_WEIGHTS_TO_MEMORISE = 5  # for each token of a text
_MONOLINGUAL_TOKENS_A_WEIGHT = 0.5  # of a widened model, at least
_PASSES_TO_START_NARROW = 40  # of the narrow model: with fewer, its pairs leave little for rounds
_PASSES_TO_START_WIDE = 100  # of the wide model: with fewer, its pairs would take too long
_GPU_USEFUL_SHARE = 0.6  # of the probe's speed: padding and the optimizer take the rest


@dataclass(frozen=True)
class Budget:
    """The time or the updates that a run may take, and the machine that it has."""

    minutes: float | None
    updates: int | None
    threads: int
    gpus: int
    has_bf16: bool = False  # the device is fast in it, and the user has left the choice to us
    core_speed: float = _CORE_SPEED  # in float32
    gpu_speed: float = _GPU_SPEED  # at the precision of training, on `GPU_PROBE`

    @property
    def training_minutes(self) -> float:
        """A GPU speeds up only the training, so all else takes much of a short budget."""
        minutes = self.minutes or math.inf
        return minutes / (1 + _GPU_IDLE_MINUTES / minutes) if self.gpus else minutes

    def part(self, share: float) -> "Budget":
        updates = self.updates and max(round(share * self.updates), 1)
        return replace(self, minutes=self.minutes and share * self.minutes, updates=updates)


@dataclass(frozen=True)
class ModelSize:
    preset: Preset
    width: int
    ffn: int
    encoder_layers: int
    decoder_layers: int  # fewer, as pseudo pairs wait for each of them at every token
    least_tokens: float  # of parallel text, below which this size would overfit
    tokens_a_multiplication: float = 4  # of training, before it beats the size below it

    def multiplications(self, symbols: int) -> int:
        """The work of a forward pass over one source and one target token."""
        attention, feed_forward = 4 * self.width**2, 2 * self.width * self.ffn
        encoder = self.encoder_layers * (attention + feed_forward)
        return encoder + self.decoder_layers * (2 * attention + feed_forward) + self.width * symbols

    def balanced(self) -> "ModelSize":
        """The same layers, shared equally between encoder and decoder."""
        layers = (self.encoder_layers + self.decoder_layers) // 2
        return replace(self, encoder_layers=layers, decoder_layers=layers)


# These two have the same layers, so that a run can widen the one into the other.
_NARROW = ModelSize("tiny", 128, 256, 4, 2, 5e4, tokens_a_multiplication=0.6)
_WIDE = ModelSize("tiny", 256, 768, 4, 2, 1.5e5)
_SIZES = (
    ModelSize("tiny", 128, 256, 3, 1, 0),
    _NARROW,
    _WIDE,
    ModelSize("iwslt", 512, 1024, 6, 6, 2.5e6),
    ModelSize("base", 512, 2048, 6, 6, 2e7),
)
GPU_PROBE = ModelSize("iwslt", 512, 1024, 3, 3, 0)


@dataclass(frozen=True)
class Scale:
    """A model size with the batch, processes and pace that follow from it.

    Speeds are those of two translators, so that every system gets one size for one budget.
    """

    size: ModelSize
    data: Prepared
    budget: Budget
    is_fixed: bool = False  # the size is that of an existing model, whatever the budget
    may_widen: bool = False  # between rounds of back-translation

    @classmethod
    def largest(cls, data: Prepared, budget: Budget, may_widen: bool = False) -> "Scale":
        """The size to start with.

        A narrow model learns few pairs as well as a wide one, and so much sooner that it leaves
        more time for back-translation. The plan decides whether that is enough to widen it.
        """
        scales = {size: cls(size, data, budget, may_widen=may_widen) for size in _SIZES}
        smallest, *others = scales.values()
        largest = next((scale for scale in reversed(others) if scale._is_worth_it()), smallest)
        narrow = scales[_NARROW]
        is_slow = largest.passes < min(_PASSES_TO_START_WIDE, narrow.passes / 2)
        has_rounds = largest.size == narrow.wider and narrow.passes >= _PASSES_TO_START_NARROW
        return narrow if is_slow and has_rounds else largest

    def with_budget(self, budget: Budget) -> "Scale":
        if self.is_fixed:
            return replace(self, budget=budget)
        return Scale.largest(self.data, budget, self.may_widen)

    @property
    def weights(self) -> int:
        """Those of one translator. Each of them is used once for a token."""
        return self.size.multiplications(self.data.symbols)

    @property
    def wider(self) -> ModelSize | None:
        """The size that the model may grow to, if there is enough monolingual text to fill it."""
        needed = _MONOLINGUAL_TOKENS_A_WEIGHT * replace(self, size=_WIDE).weights
        has_text = self.data.monolingual_tokens >= needed
        return _WIDE if self.may_widen and self.size == _NARROW and has_text else None

    @property
    def memorable(self) -> float:
        """The share of the parallel text that the model has the weights to memorise."""
        return min(self.weights / (_WEIGHTS_TO_MEMORISE * self.data.sizes["train"].tokens), 1)

    @property
    def tokens_a_minute(self) -> float:
        # On a CPU, a sampled gradient halves the time of the output layer.
        work = 2 * self.size.multiplications(self.data.symbols // (1 if self.budget.gpus else 2))
        if self.budget.gpus:
            # Memory traffic, not arithmetic, bounds a narrow model: its speed follows its width.
            narrowness = min(self.size.width / GPU_PROBE.width, 1)
            speed = _GPU_USEFUL_SHARE * narrowness * self.budget.gpu_speed
            most = _LONE_GPU_TOKENS_A_SECOND if self.budget.gpus == 1 else _GPU_TOKENS_A_SECOND
            return 60 * self.budget.gpus * min(speed / work, most)
        gain = _BF16_GAIN if self.budget.has_bf16 else 1
        return 60 * self.budget.threads * gain * self.budget.core_speed / work

    @property
    def slowness(self) -> float:
        """How many times longer it takes to translate than with a narrow model on a usual core.

        Much of a search is not arithmetic, so three times the weights take under twice as long.
        """
        if self.budget.gpus:
            return 1 / GPU_DECODING_GAIN
        by_size = math.sqrt(self.weights / replace(self, size=_NARROW).weights)
        return max(by_size, 1) * max(_CORE_SPEED / self.budget.core_speed, _LEAST_SLOWNESS)

    @property
    def in_bf16(self) -> bool:
        return self.budget.has_bf16 and (self.tokens >= _BF16_LEAST_TOKENS or self.budget.gpus > 0)

    @property
    def batch(self) -> int:
        """Tokens in an update: twice as many for four times the scarcer of text and time."""
        by_text = self.data.sizes["train"].tokens / 2.5e4
        by_time = self.tokens_a_minute * (self.budget.minutes or math.inf) / 1.5e6
        if not self.budget.gpus:  # half that batch learns more, so long as each core has a part
            by_time = max(by_time / 4, min(by_time, self.budget.threads**2))
        most = 8 * max(self.budget.gpus, 1)
        return LEAST_BATCH * math.ceil(min(math.sqrt(min(by_text, by_time)), most))

    @property
    def ranks(self) -> int:
        """Training processes. On a CPU too, they share out a small model better than threads."""
        cores = self.budget.gpus or self.budget.threads
        return max(n for n in range(1, self.batch // LEAST_BATCH + 1) if cores % n == 0)

    @property
    def tokens(self) -> float:
        """The tokens of parallel text that the whole budget would be good for."""
        return self.updates() * self.batch

    @property
    def passes(self) -> float:
        return self.tokens / self.data.sizes["train"].tokens

    def updates(self, cost: float = 1.0) -> float:
        """The updates that the budget is good for, if each is `cost` times the usual work."""
        timed = self.tokens_a_minute * self.budget.training_minutes / (cost * self.batch)
        return min(timed, self.budget.updates or math.inf)

    def _is_worth_it(self) -> bool:
        needed = self.size.tokens_a_multiplication * self.weights
        has_text = self.data.sizes["train"].tokens >= self.size.least_tokens
        return has_text and self.tokens >= needed


def within(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)


_CORE_PROBE = ModelSize("tiny", 128, 256, 2, 1, 0)
_SENTENCES, _LENGTH, _SYMBOLS = 48, 16, 100
_PASSES = 25
_GPU_LENGTH, _GPU_SYMBOLS = 32, 8000


def of_a_core() -> float:
    """Multiplications of a forward pass that one core trains in a second, in float32."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.random.fork_rng(devices=[]):
            seconds = _seconds_a_pass()
    finally:
        torch.set_num_threads(threads)
    speed = _SENTENCES * _LENGTH * _CORE_PROBE.multiplications(0) / seconds
    return _rounded(speed)


def of_a_gpu(bf16: bool, sentences: int = 256) -> float:
    """Multiplications of a forward pass that one GPU trains in a second, at this precision."""
    device = torch.device("cuda")
    with torch.random.fork_rng(devices=[]):
        translator = _translator(GPU_PROBE, _GPU_SYMBOLS)
        tokens = torch.randint(UNK, _GPU_SYMBOLS, (sentences, _GPU_LENGTH)).to(device)
    translator.to(device, torch.bfloat16 if bf16 else torch.float32)

    def gradient() -> torch.Tensor:
        states = translator(tokens, tokens, None)
        likelihood, _ = translator.output_layer.log_likelihood(tokens, states, smoothing=0.1)
        return torch.autograd.grad(likelihood.sum(), list(translator.parameters()))[-1]

    seconds = _median_seconds(lambda: gradient().cpu())
    return _rounded(tokens.numel() * GPU_PROBE.multiplications(_GPU_SYMBOLS) / seconds)


def _seconds_a_pass() -> float:
    translator = _translator(_CORE_PROBE, _SYMBOLS)
    tokens = torch.full((_SENTENCES, _LENGTH), _SYMBOLS - 1)
    return _median_seconds(lambda: translator(tokens, tokens, None).sum().backward())


def _translator(size: ModelSize, symbols: int) -> TransformerTranslator:
    embedding = Embedding(symbols, size.width)
    encoder, decoder = (
        StackConfig(layers, heads=4, ffn_width=size.ffn, pre_norm=True, dropout=0.1)
        for layers in (size.encoder_layers, size.decoder_layers)
    )
    return TransformerTranslator(embedding, embedding, encoder, decoder)


def _median_seconds(work: Callable[[], object]) -> float:
    """Time `work` by the median, since a shared core has bursts and first calls are slow."""
    seconds = []
    for _ in range(_PASSES):
        began = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - began)
    return median(seconds)


def _rounded(speed: float) -> float:
    """Round to half an octave, so that runs on one machine mostly get the same plan."""
    return 2 ** (round(2 * math.log2(speed)) / 2)
