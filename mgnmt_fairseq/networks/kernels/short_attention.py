"""Attention over short sentences on one core, which trains faster than with PyTorch's kernel.

That kernel is made for long sequences, and `torch.matmul` first copies each head out of its
projection. NumPy hands the heads to BLAS where they lie, and lets it write the results in place.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

# Multiplications in one head's product. With more, NumPy's BLAS would start threads of its own.
_MOST_MULTIPLICATIONS = 1 << 18


def split_heads(projections: Sequence[Tensor], heads: int, head_width: int) -> list[Tensor]:
    """Split each [sentences, length, ...] into parts of [sentences, heads, length, head width]."""
    return [
        part.transpose(1, 2)
        for projection in projections
        for part in projection.view(*projection.shape[:2], -1, heads, head_width).unbind(2)
    ]


def is_short(queries: Tensor, keys: Tensor) -> bool:
    multiplications = queries.size(2) * keys.size(2) * keys.size(3)
    return torch.get_num_threads() == 1 and multiplications <= _MOST_MULTIPLICATIONS


class ShortAttention(torch.autograd.Function):
    """The `projections` hold the queries, keys and values, in that order and in float32."""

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
