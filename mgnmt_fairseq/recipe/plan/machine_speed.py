"""How fast this machine trains. Cores differ fourfold in that, and GPUs far more."""

import math
import time
from collections.abc import Callable
from statistics import median

import torch

from mgnmt_fairseq.networks.embedding import Embedding
from mgnmt_fairseq.networks.tokens import UNK
from mgnmt_fairseq.networks.transformer import TransformerTranslator
from mgnmt_fairseq.networks.transformer_layers import StackConfig
from mgnmt_fairseq.recipe.plan.sizing import GPU_PROBE, ModelSize

_CORE_PROBE = ModelSize("tiny", 128, 256, 2, 1, 0)
_SENTENCES, _LENGTH, _SYMBOLS = 48, 16, 100
_PASSES = 25
_GPU_SENTENCES, _GPU_LENGTH, _GPU_SYMBOLS = 256, 32, 8000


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


def of_a_gpu(bf16: bool) -> float:
    """The same for one GPU, at the precision of training."""
    device = torch.device("cuda")
    with torch.random.fork_rng(devices=[]):
        translator = _translator(GPU_PROBE, _GPU_SYMBOLS)
        tokens = torch.randint(UNK, _GPU_SYMBOLS, (_GPU_SENTENCES, _GPU_LENGTH)).to(device)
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
    """The median, since a shared core runs twice as fast in bursts, and first calls are slow."""
    seconds = []
    for _ in range(_PASSES):
        began = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - began)
    return median(seconds)


def _rounded(speed: float) -> float:
    """To half an octave, so that runs on one machine mostly get the same plan."""
    return 2 ** (round(2 * math.log2(speed)) / 2)
