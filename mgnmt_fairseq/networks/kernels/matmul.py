"""Matrix products that use the CPU well.

PyTorch sends float32 products to MKL, which leaves an AMD core's AVX-512 idle. oneDNN, also part
of PyTorch, does not, but it compiles a kernel for every new shape, which takes as long as ten
products. Sentence batches rarely repeat a shape, so rows are padded to one of a few counts.
On Intel, or with AVX2 alone, MKL is the faster of the two. 16 bits always go to oneDNN.
"""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mgnmt_fairseq.networks.kernels import cpu

HAS_ONEDNN = (
    torch.backends.mkldnn.is_available()
    and cpu.VECTORS == "AVX512"
    and hasattr(torch.ops.mkldnn, "_linear_pointwise")
)
_MIN_MULTIPLICATIONS = 1 << 21  # below this, oneDNN's cost per call outweighs its speed

_CAN_PACK = (
    torch.backends.mkldnn.is_available()
    and cpu.VECTORS in ("AVX2", "AVX512")
    and hasattr(torch.ops.mkldnn, "_reorder_linear_weight")
)
_LEAST_PACKED_ROWS = 128  # with fewer, padding them costs more than packing saves
_USUAL_ROWS = 256  # oneDNN chooses the layout by them


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`, by the fastest route for the device and size."""
    if _suits_onednn(x, weight):
        rows = x.reshape(-1, x.size(-1))
        product = _Linear.apply if torch.is_grad_enabled() else _product
        return product(rows, weight, bias).view(*x.shape[:-1], -1)
    if bias is not None and x.is_cpu and x.dtype == torch.float32:
        return F.linear(x, weight).add_(bias)  # quicker than MKL adding to copies of the bias
    return F.linear(x, weight, bias)


def sum_of_outer_products(left: Tensor, right: Tensor) -> Tensor:
    """`left.T @ right` without a gradient, for two matrices with the same number of rows."""
    if not _suits_onednn(left, right.t()):
        return left.t() @ right
    left, right = pad_rows(left), pad_rows(right)
    # The first operand is copied into its transposed layout, so let it be the narrower one.
    if left.size(1) <= right.size(1):
        return _kernel(left.t(), right.t(), None)
    return _kernel(right.t(), left.t(), None).t()


def is_fast_in_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


class Linear(nn.Linear):
    def reset_parameters(self) -> None:
        nn.init.xavier_uniform_(self.weight)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _product(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        for_x, for_weight, for_bias = ctx.needs_input_grad
        padded = pad_rows(grad)
        return (
            _kernel(padded, weight.t().contiguous(), None)[: len(x)] if for_x else None,
            sum_of_outer_products(padded, pad_rows(x)) if for_weight else None,
            grad.sum(0) if for_bias else None,
        )


def _suits_onednn(x: Tensor, weight: Tensor) -> bool:
    return (
        HAS_ONEDNN
        and (cpu.IS_AMD or x.dtype != torch.float32)
        and x.is_cpu
        and x.numel() * weight.size(0) >= _MIN_MULTIPLICATIONS
        and bool(torch.backends.mkldnn.enabled)
    )


def _product(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return _kernel(pad_rows(x), weight, bias)[: len(x)]


def _kernel(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if x.dtype != torch.float32:  # PyTorch itself picks oneDNN for 16 bits, if the CPU has them
        return F.linear(x, weight, bias)
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


def pad_rows(x: Tensor) -> Tensor:
    """Add rows of zeros up to one of eight counts an octave, and a multiple of 16."""
    step = max(16, 1 << max(len(x).bit_length() - 4, 0))
    missing = -len(x) % step
    return torch.cat([x, x.new_zeros(missing, x.size(1))]) if missing else x


class PackedMatrix:
    """`x @ weight.T` without a gradient. It keeps a copy, which an update would leave behind.

    BLAS copies the matrix into its kernel's layout at every call. oneDNN can do so once, which
    pays on AMD. On Intel, MKL is the faster even so.
    """

    def __init__(self, weight: Tensor) -> None:
        self.weight = weight.detach()
        self._can_pack = (
            _CAN_PACK and cpu.IS_AMD and weight.is_cpu and weight.dtype == torch.float32
        )

    def __call__(self, x: Tensor) -> Tensor:
        """[rows, columns of `weight`] to [rows, rows of `weight`]."""
        if len(x) < _LEAST_PACKED_ROWS or not (self._can_pack and torch.backends.mkldnn.enabled):
            return linear(x, self.weight)
        padded = pad_rows(x)  # oneDNN keeps half a megabyte of code for each shape
        product = torch.ops.mkldnn._linear_pointwise(padded, self._packed, None, "none", [], "")
        return product[: len(x)]

    @cached_property
    def _packed(self) -> Tensor:
        return torch.ops.mkldnn._reorder_linear_weight(self.weight, _USUAL_ROWS)
