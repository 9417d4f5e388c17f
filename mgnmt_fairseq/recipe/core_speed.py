"""How many cores a run has, and how fast one trains. Cores differ fourfold in that."""

import math
import time
from statistics import median

import joblib  # type: ignore[import-untyped, unused-ignore]
import torch

from mgnmt_fairseq.networks.embedding import Embedding
from mgnmt_fairseq.networks.transformer import TransformerTranslator
from mgnmt_fairseq.networks.transformer_layers import StackConfig
from mgnmt_fairseq.recipe.sizing import ModelSize

_SIZE = ModelSize("tiny", 128, 256, 2, 1, 0)
_SENTENCES, _LENGTH, _SYMBOLS = 48, 16, 100
_PASSES = 25


def usable_cores() -> int:
    """torch's count of threads, within the container's CPU quota and the process's affinity."""
    return min(torch.get_num_threads(), joblib.cpu_count())


def measure() -> float:
    """Multiplications of a forward pass that one core trains in a second, in float32.

    Rounded to half an octave, so that runs on one machine mostly get the same plan.
    """
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.random.fork_rng(devices=[]):
            seconds = _seconds_a_pass()
    finally:
        torch.set_num_threads(threads)
    speed = _SENTENCES * _LENGTH * _SIZE.multiplications(0) / seconds
    return 2 ** (round(2 * math.log2(speed)) / 2)


def _seconds_a_pass() -> float:
    embedding = Embedding(_SYMBOLS, _SIZE.width)
    encoder, decoder = (
        StackConfig(layers, heads=4, ffn_width=_SIZE.ffn, pre_norm=True, dropout=0.1)
        for layers in (_SIZE.encoder_layers, _SIZE.decoder_layers)
    )
    translator = TransformerTranslator(embedding, embedding, encoder, decoder)
    tokens, seconds = torch.full((_SENTENCES, _LENGTH), _SYMBOLS - 1), []
    for _ in range(_PASSES):
        began = time.perf_counter()
        translator(tokens, tokens, None).sum().backward()
        seconds.append(time.perf_counter() - began)
    return median(seconds)  # a shared core runs twice as fast in bursts
