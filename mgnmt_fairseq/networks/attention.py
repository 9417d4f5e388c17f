"""Multi-head attention, and its bias towards nearby tokens.

Masks are added to the attention logits, and broadcast to [sentences, heads, queries, keys].

From sinusoids alone, a small model takes many passes to learn which tokens are neighbours. The
bias is ALiBi (Press et al. 2022) with steeper slopes, and with heads that look to one side.
"""

import math
from collections.abc import Sequence
from functools import cache
from itertools import cycle, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mgnmt_fairseq.networks.kernels.matmul import Linear
from mgnmt_fairseq.networks.key_value_cache import KeyValueCache, attention_dtype
from mgnmt_fairseq.networks.tokens import PAD, Packing

# For each head in turn: the offset that it prefers, and the logit lost for each token from there.
_HEADS = ((0, 0.25), (-1, 1.5), (1, 1.5), (0, 0.0))
# Multiplications in one head's product. With more, NumPy's BLAS would start threads of its own.
_MOST_MULTIPLICATIONS = 1 << 18


def bias_at(offsets: Tensor, heads: int) -> Tensor:
    """Offsets [...] of keys from their queries, to additions to the logits [heads, ...]."""
    each = islice(cycle(_HEADS), heads)
    return torch.stack([-slope * (offsets - preferred).abs() for preferred, slope in each])


def bias_within(length: int, heads: int, causal: bool, like: Tensor) -> Tensor:
    """The bias between all the tokens of a sentence, as [1, heads, queries, keys]."""
    table = _table(1 << length.bit_length(), heads, causal, like.device, like.dtype)
    return table[None, :, :length, :length]


@cache  # never evicted, since a CUDA graph may read it
def _table(
    length: int, heads: int, causal: bool, device: torch.device, dtype: torch.dtype
) -> Tensor:
    offsets = torch.arange(length) - torch.arange(length).unsqueeze(1)
    bias = bias_at(offsets, heads)
    return (bias.masked_fill(offsets > 0, -torch.inf) if causal else bias).to(device, dtype)


def padding_mask(tokens: Tensor, dtype: torch.dtype) -> Tensor:
    is_padding = tokens.eq(PAD)
    hidden = is_padding & ~is_padding.all(1, keepdim=True)  # an empty row must attend to something
    mask = torch.zeros_like(tokens, dtype=dtype).masked_fill_(hidden, -math.inf)
    return mask[:, None, None, :]


def split_heads(projections: Sequence[Tensor], heads: int, head_width: int) -> list[Tensor]:
    """Split each [sentences, length, ...] into parts of [sentences, heads, length, head width]."""
    return [
        part.transpose(1, 2)
        for projection in projections
        for part in projection.view(*projection.shape[:2], -1, heads, head_width).unbind(2)
    ]


def _is_short(queries: Tensor, keys: Tensor) -> bool:
    multiplications = queries.size(2) * keys.size(2) * keys.size(3)
    return torch.get_num_threads() == 1 and multiplications <= _MOST_MULTIPLICATIONS


class ShortAttention(torch.autograd.Function):
    """Attention over short sentences on one core, which trains faster than PyTorch's kernel.

    That kernel is made for long sequences, and `torch.matmul` first copies each head out of its
    projection. NumPy hands the heads to BLAS where they lie, and lets it write results in place.
    The `projections` hold the queries, keys and values, in that order and in float32.
    """

    @staticmethod
    def forward(
        ctx: Any, heads: int, head_width: int, mask: Tensor, *projections: Tensor
    ) -> Tensor:
        ctx.shape = heads, head_width
        queries, keys, values = split_heads(projections, *ctx.shape)
        logits = _product(queries, keys.mT)
        weights = torch.add(mask, logits, alpha=head_width**-0.5, out=logits).softmax(3)
        mixed = queries.new_empty(len(queries), queries.size(2), heads * head_width)
        _product(weights, values, *split_heads([mixed], *ctx.shape))
        ctx.save_for_backward(weights, *projections)
        return mixed

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        weights, *projections = ctx.saved_tensors
        for_projections = [each.new_empty(each.shape) for each in projections]
        for_queries, for_keys, for_values = split_heads(for_projections, *ctx.shape)
        queries, keys, values = split_heads(projections, *ctx.shape)
        (for_mixed,) = split_heads([grad.contiguous()], *ctx.shape)

        _product(weights.mT, for_mixed, for_values)
        for_logits = _product(for_mixed, values.mT).mul_(weights)
        for_logits.addcmul_(weights, for_logits.sum(3, keepdim=True), value=-1)
        for_logits.mul_(queries.size(3) ** -0.5)
        _product(for_logits, keys, for_queries)
        _product(for_logits.mT, queries, for_keys)
        return None, None, None, *for_projections


def _product(left: Tensor, right: Tensor, out: Tensor | None = None) -> Tensor:
    if out is None:
        out = left.new_empty(*left.shape[:3], right.size(3))
    with np.errstate(all="ignore"):  # the trainer deals with numbers that are not finite
        np.matmul(left.detach().numpy(), right.detach().numpy(), out=out.numpy())
    return out


class _Attention(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads
        self.head_width = width // heads
        self.dropout = dropout
        self.output = Linear(width, width)

    def _projection(self, parts: int) -> Linear:
        """Several projections in one matrix, each initialised as if it stood alone."""
        width = self.heads * self.head_width
        projection = Linear(width, parts * width)
        for part in projection.weight.data.chunk(parts):
            nn.init.xavier_uniform_(part, gain=math.sqrt(0.5))
        return projection

    def _attend(self, mask: Tensor | None, *projections: Tensor, is_step: bool) -> Tensor:
        """Between them, the `projections` hold the queries, the keys and the values."""
        dtype, dropout = projections[0].dtype, self.dropout if self.training else 0.0
        if (wider := attention_dtype(projections[0])) != dtype:
            projections = tuple(each.to(wider) for each in projections)
            mask = None if mask is None else mask.to(wider)
        queries, keys, values = split_heads(projections, self.heads, self.head_width)
        if queries.is_cpu and mask is not None and not dropout:
            if is_step:  # a few queries over many keys, for which the kernels below are slow
                logits = torch.add(mask, queries @ keys.mT, alpha=self.head_width**-0.5)
                return (logits.softmax(3) @ values).to(dtype).transpose(1, 2).flatten(2)
            if _is_short(queries, keys):
                mixed = ShortAttention.apply(self.heads, self.head_width, mask, *projections)
                return mixed.to(dtype)
        mixed = F.scaled_dot_product_attention(
            queries, keys, values, attn_mask=mask, dropout_p=dropout, is_causal=mask is None
        )
        return mixed.to(dtype).transpose(1, 2).flatten(2)


class SelfAttention(_Attention):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__(width, heads, dropout)
        self.query_key_value = self._projection(3)

    def forward(
        self, x: Tensor, mask: Tensor | None, cache: KeyValueCache | None, packing: Packing | None
    ) -> Tensor:
        """Self-attention under `mask`. Without one it is causal."""
        projected = self.query_key_value(x)
        if packing is not None:
            projected = packing.unpack(projected)
        if cache is None:
            mixed = self._attend(mask, projected, is_step=False)
        else:
            queries, keys_values = projected.tensor_split([x.size(2)], dim=2)
            mixed = self._attend(mask, queries, cache.extend(keys_values), is_step=True)
        return self.output(mixed if packing is None else packing.pack(mixed))


class CrossAttention(_Attention):
    """Attention over the source. A sentence's beams are its queries, so they share its keys."""

    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__(width, heads, dropout)
        self.query = self._projection(1)
        self.key_value = self._projection(2)

    def project_source(self, encoded: Tensor) -> Tensor:
        return self.key_value(encoded)

    def forward(self, x: Tensor, keys_values: Tensor, mask: Tensor, is_step: bool) -> Tensor:
        """`is_step` says that `x` holds the beams of a search, and not whole sentences."""
        return self.output(self._attend(mask, self.query(x), keys_values, is_step=is_step))
