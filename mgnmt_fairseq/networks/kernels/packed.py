"""Many products with one large matrix that does not change.

BLAS copies the matrix into its kernel's layout at every call. oneDNN can do so once, which
pays on AMD. On Intel, MKL is the faster even so.
"""

from functools import cached_property

import torch
from torch import Tensor

from mgnmt_fairseq.networks.kernels import cpu
from mgnmt_fairseq.networks.kernels.matmul import linear, pad_rows

_HAS_ONEDNN = (
    torch.backends.mkldnn.is_available()
    and cpu.VECTORS in ("AVX2", "AVX512")
    and hasattr(torch.ops.mkldnn, "_reorder_linear_weight")
)
_LEAST_ROWS = 128  # with fewer, padding them costs more than packing saves
_USUAL_ROWS = 256  # oneDNN chooses the layout by them


class PackedMatrix:
    """`x @ weight.T` without a gradient. It keeps a copy, which an update would leave behind."""

    def __init__(self, weight: Tensor) -> None:
        self.weight = weight.detach()
        self._can_pack = (
            _HAS_ONEDNN and cpu.IS_AMD and weight.is_cpu and weight.dtype == torch.float32
        )

    def __call__(self, x: Tensor) -> Tensor:
        """[rows, columns of `weight`] to [rows, rows of `weight`]."""
        if len(x) < _LEAST_ROWS or not (self._can_pack and torch.backends.mkldnn.enabled):
            return linear(x, self.weight)
        padded = pad_rows(x)  # oneDNN keeps half a megabyte of code for each shape
        product = torch.ops.mkldnn._linear_pointwise(padded, self._packed, None, "none", [], "")
        return product[: len(x)]

    @cached_property
    def _packed(self) -> Tensor:
        return torch.ops.mkldnn._reorder_linear_weight(self.weight, _USUAL_ROWS)
