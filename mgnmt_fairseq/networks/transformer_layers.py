"""The stack of layers behind encoders, decoders and language models (Vaswani et al. 2017)."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mgnmt_fairseq.networks.attention import CrossAttention, SelfAttention, bias_within
from mgnmt_fairseq.networks.dropout import Dropout
from mgnmt_fairseq.networks.embedding import Embedding, InputLayer
from mgnmt_fairseq.networks.kernels.matmul import Linear
from mgnmt_fairseq.networks.key_value_cache import KeyValueCache
from mgnmt_fairseq.networks.tokens import Packing


def _swiglu(x: Tensor) -> Tensor:
    """One half of the units gates the other (Shazeer 2020)."""
    if x.is_cpu and x.requires_grad and x.dtype == torch.float32:
        return _SwiGlu.apply(x)
    gates, values = x.chunk(2, dim=-1)
    return F.silu(gates) * values


class _SwiGlu(torch.autograd.Function):
    """Keeps the sigmoids, which autograd would compute again, and writes one gradient in place."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        gates, values = x.chunk(2, dim=-1)
        sigmoids = gates.sigmoid()
        output = (gates * sigmoids).mul_(values)
        ctx.save_for_backward(x, sigmoids, output)
        return output

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        x, sigmoids, output = ctx.saved_tensors
        for_x = torch.empty_like(x)
        (gates, values), (for_gates, for_values) = x.chunk(2, dim=-1), for_x.chunk(2, dim=-1)
        torch.lerp(output, values, sigmoids, out=for_gates).mul_(grad)
        torch.mul(gates, sigmoids, out=for_values).mul_(grad)
        return for_x


STOCK_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {"relu": F.relu, "gelu": F.gelu}
_ACTIVATIONS = {**STOCK_ACTIVATIONS, "swiglu": _swiglu}
_UNITS_MULTIPLE = 32  # which suits the kernels of matrix products
_FIRST_POSITION = 2  # as in fairseq, whose weights can then be used here


@dataclass(frozen=True)
class StackConfig:
    layers: int
    heads: int
    ffn_width: int
    pre_norm: bool = False
    activation: str = "relu"
    dropout: float = 0.0
    attention_dropout: float = 0.0
    activation_dropout: float = 0.0
    local: bool = False  # a bias towards nearby tokens takes the place of sinusoids

    @property
    def is_gated(self) -> bool:
        return self.activation == "swiglu"

    @property
    def ffn_units(self) -> int:
        """Gates are a third matrix, so two thirds of the units make as many weights."""
        if not self.is_gated:
            return self.ffn_width
        return _UNITS_MULTIPLE * math.ceil(2 * self.ffn_width / 3 / _UNITS_MULTIPLE)


@dataclass
class EncodedSource:
    """An encoded source, as each decoder layer reads it."""

    keys_values: list[Tensor]
    mask: Tensor

    def keep(self, sentences: Tensor) -> "EncodedSource":
        return EncodedSource([layer[sentences] for layer in self.keys_values], self.mask[sentences])


class FeedForward(nn.Module):
    def __init__(self, width: int, config: StackConfig) -> None:
        super().__init__()
        self.expand = Linear(width, config.ffn_units * (2 if config.is_gated else 1))
        self.activation = _ACTIVATIONS[config.activation]
        self.dropout = Dropout(config.activation_dropout)
        self.contract = Linear(config.ffn_units, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.contract(self.dropout(self.activation(self.expand(x))))


class Residual(nn.Module):
    """A block with its dropout, skip connection and layer norm."""

    def __init__(self, block: nn.Module, width: int, config: StackConfig) -> None:
        super().__init__()
        self.block = block
        self.norm = nn.LayerNorm(width)
        self.dropout = Dropout(config.dropout)
        self.pre_norm = config.pre_norm

    def forward(self, x: Tensor, *context: Any) -> Tensor:
        if self.pre_norm:
            return x + self.dropout(self.block(self.norm(x), *context))
        return self.norm(x + self.dropout(self.block(x, *context)))


class Layer(nn.Module):
    def __init__(self, width: int, config: StackConfig, reads_source: bool) -> None:
        super().__init__()
        attention = (width, config.heads, config.attention_dropout)
        self.self_attention = Residual(SelfAttention(*attention), width, config)
        if reads_source:
            self.cross_attention = Residual(CrossAttention(*attention), width, config)
        self.feed_forward = Residual(FeedForward(width, config), width, config)


class Stack(nn.Module):
    def __init__(
        self, embedding: Embedding, config: StackConfig, latent_dim: int, reads_source: bool
    ) -> None:
        super().__init__()
        width = embedding.width
        self.config = config
        self.input = InputLayer(embedding, latent_dim, config.dropout)
        self.layers: Any = nn.ModuleList(
            Layer(width, config, reads_source) for _ in range(config.layers)
        )
        self.final_norm = nn.LayerNorm(width) if config.pre_norm else nn.Identity()

    def embed(self, tokens: Tensor, z: Tensor | None, step: int | None = None) -> Tensor:
        """Embed whole sentences, or the tokens of beams that all stand at position `step`."""
        if self.config.local:
            return self.input(tokens, z)
        start, end = (0, tokens.size(1)) if step is None else (step, step + 1)
        return self.input(tokens, z, self._sinusoids(end)[start:end])

    def embed_at(self, tokens: Tensor, z: Tensor | None, step: Tensor, limit: int) -> Tensor:
        """Embed the tokens of beams at a `step` [1] below `limit` that only the device knows."""
        if self.config.local:
            return self.input(tokens, z)
        return self.input(tokens, z, self._sinusoids(limit).index_select(0, step))

    def _sinusoids(self, least: int) -> Tensor:
        weight = self.input.embedding.weight
        return sinusoids(1 << least.bit_length(), weight.size(1), weight.device, weight.dtype)

    def build_memory(self, encoded: Tensor, mask: Tensor, packing: Packing | None) -> EncodedSource:
        each = [layer.cross_attention.block.project_source(encoded) for layer in self.layers]
        return EncodedSource(each if packing is None else list(map(packing.unpack, each)), mask)

    def forward(
        self,
        x: Tensor,
        mask: Tensor | None = None,
        memory: EncodedSource | None = None,
        caches: Sequence[KeyValueCache] | None = None,
        packing: Packing | None = None,
    ) -> Tensor:
        """With `caches`, the mask must already hold any bias: only the caller knows the offsets."""
        if self.config.local and caches is None:
            length = x.size(1) if mask is None else mask.size(3)
            bias = bias_within(length, self.config.heads, causal=mask is None, like=x)
            mask = bias if mask is None else mask + bias
        for depth, layer in enumerate(self.layers):
            x = layer.self_attention(x, mask, caches[depth] if caches else None, packing)
            if memory is not None:
                x = layer.cross_attention(x, memory.keys_values[depth], memory.mask, bool(caches))
            x = layer.feed_forward(x)
        return self.final_norm(x)


@cache  # never evicted, since a CUDA graph may read it
def sinusoids(length: int, width: int, device: torch.device, dtype: torch.dtype) -> Tensor:
    """Position encodings [length, width]: all the sines, then all the cosines."""
    half = width // 2
    frequencies = torch.exp(torch.arange(half) * (-math.log(10_000) / (half - 1)))
    angles = torch.outer(torch.arange(length) + _FIRST_POSITION, frequencies)
    return torch.cat([angles.sin(), angles.cos()], dim=1).to(device, dtype)
