"""Noise for training: dropout of activations and of words."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mgnmt_fairseq.networks.tokens import EOS, PAD, UNK

_LEVELS = 1 << 16


class Dropout(nn.Module):
    """Dropout that spends 16 random bits on a unit.

    On the CPU, PyTorch's own draws a double for each, and costs more than the layers around it.
    """

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or self.rate == 0:
            return x
        if not x.is_cpu:
            return F.dropout(x, self.rate)
        seed = int(torch.randint(1 << 62, ()))  # so that torch.manual_seed still governs
        bits = np.random.SFC64(seed).random_raw((x.numel() + 3) // 4).view(np.uint16)
        dropped = int(self.rate * _LEVELS)
        mask = (bits[: x.numel()] >= dropped) * np.float32(_LEVELS / (_LEVELS - dropped))
        return x * torch.from_numpy(mask).view(x.shape).to(x.dtype)

    def extra_repr(self) -> str:
        return f"rate={self.rate}"


@contextmanager
def scaled_dropout(network: nn.Module, scale: float) -> Iterator[None]:
    layers = () if scale == 1 else network.modules()
    rates = {layer: layer.rate for layer in layers if isinstance(layer, Dropout)}
    try:
        for layer, rate in rates.items():
            layer.rate = scale * rate
        yield
    finally:
        for layer, rate in rates.items():
            layer.rate = rate


def drop_words(tokens: Tensor, rate: float) -> Tensor:
    """Replace words by UNK at random, which makes a decoder lean on z (Bowman et al. 2016)."""
    if rate == 0:
        return tokens
    chosen = torch.rand(tokens.shape, device=tokens.device) < rate
    return tokens.masked_fill(chosen & tokens.ne(PAD) & tokens.ne(EOS), UNK)
