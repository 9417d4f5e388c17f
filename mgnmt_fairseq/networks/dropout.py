"""Noise for training: dropout of activations and of words."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mgnmt_fairseq.networks.tokens import EOS, PAD, UNK

_LEAST_OFFSETS = 1 << 16


class Dropout(nn.Module):
    """Dropout that, on a CPU, cuts each mask from one long mask at a random offset.

    Drawing a number for every unit, as PyTorch does, would cost more than the layers around it.
    """

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or self.rate == 0:
            return x
        if not x.is_cpu:
            return F.dropout(x, self.rate)
        offsets = max(1 << x.numel().bit_length(), _LEAST_OFFSETS)
        start = int(torch.randint(offsets, ()))
        return x * _long_mask(2 * offsets, self.rate, x.dtype)[start : start + x.numel()].view_as(x)

    def extra_repr(self) -> str:
        return f"rate={self.rate}"


@lru_cache(maxsize=16)
def _long_mask(size: int, rate: float, dtype: torch.dtype) -> Tensor:
    """The mask has a seed of its own, so that a resumed run gets the same one."""
    is_kept = torch.rand(size, generator=torch.Generator().manual_seed(0)) >= rate
    return torch.where(is_kept, torch.tensor(1.0) / (1 - rate), 0).to(dtype)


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
