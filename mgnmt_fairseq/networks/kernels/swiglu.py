"""SwiGLU (Shazeer 2020), in which one half of the units gates the other."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F


def swiglu(x: Tensor) -> Tensor:
    """[..., 2 * units] to [..., units]."""
    return _SwiGlu.apply(x) if x.requires_grad else _gated(x)


def _gated(x: Tensor) -> Tensor:
    gates, values = x.chunk(2, dim=-1)
    return F.silu(gates).mul_(values)


class _SwiGlu(torch.autograd.Function):
    """Writes both halves of the gradient into one tensor, where autograd would make four."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        return _gated(x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        (x,) = ctx.saved_tensors
        for_x = torch.empty_like(x)
        (gates, values), (for_gates, for_values) = x.chunk(2, dim=-1), for_x.chunk(2, dim=-1)
        torch.mul(grad, values, out=for_gates)
        torch.ops.aten.silu_backward(for_gates, gates, grad_input=for_gates)
        torch.ops.aten.silu(gates, out=for_values).mul_(grad)
        return for_x
