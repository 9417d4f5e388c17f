"""Muon (Jordan et al. 2024) for weight matrices, with AdamW for everything else.

`torch.optim.Muon` takes one matrix at a time, in bfloat16, which most CPUs only emulate.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, distributed, nn

from mgnmt_fairseq.networks.kernels.matmul import is_fast_in_bfloat16

# Each step has its own polynomial (Amsel et al. 2025), fitted by minimax to bring singular values
# from 0.012 to 1.02 near 0.9. Three such steps are as exact as four of Jordan's.
_NEWTON_SCHULZ = (
    (7.8659, -21.9975, 15.6024),
    (3.5225, -2.5888, 0.5054),
    (2.3351, -1.6984, 0.3912),
)
_ADAM_RMS = 0.2  # the usual size of Adam's steps, so that one rate serves both (Liu et al. 2025)


class Muon(torch.optim.AdamW):
    """Each of the `matrices` moves along its momentum with all singular values made about equal."""

    def __init__(
        self,
        matrices: Iterable[nn.Parameter],
        others: Iterable[nn.Parameter],
        momentum: float,
        **adam: Any,
    ) -> None:
        groups: list[dict[str, Any]] = [
            {"params": list(others)},
            {"params": list(matrices), "momentum": momentum},
        ]
        super().__init__(groups, fused=True, **adam)

    @torch.no_grad()
    def step(self, closure: Callable[[], float] | None = None, rate: Tensor | None = None) -> Any:
        """A `rate` on the device replaces the groups' own, which a CUDA graph would freeze."""
        others, matrices = self.param_groups
        self.param_groups = [others if rate is None else {**others, "lr": rate, "capturable": True}]
        try:
            loss = super().step(closure)
        finally:
            self.param_groups = [others, matrices]

        alike: dict[torch.Size, list[nn.Parameter]] = defaultdict(list)
        for matrix in matrices["params"]:
            if matrix.grad is not None:
                alike[matrix.shape].append(matrix)
        for batch in alike.values():
            settings = matrices["weight_decay"], matrices["momentum"]
            self._step_matrices(batch, matrices["lr"] if rate is None else rate, *settings)
        return loss

    def _step_matrices(
        self, matrices: list[Any], rate: Tensor | float, decay: float, momentum: float
    ) -> None:
        """Step matrices of one shape together, since a call costs a GPU more than its work."""
        for matrix in matrices:
            if not self.state[matrix]:
                # AdamW looks for a step count in any state that it loads.
                self.state[matrix].update(velocity=torch.zeros_like(matrix), step=torch.tensor(0.0))
        gradients = [matrix.grad for matrix in matrices]
        velocities = [self.state[matrix]["velocity"] for matrix in matrices]
        torch._foreach_lerp_(velocities, gradients, 1 - momentum)
        ahead = torch.stack(gradients).lerp_(torch.stack(velocities), momentum)  # Nesterov's
        rows, columns = matrices[0].shape
        with _own_share(ahead) as share:
            wide = share if rows <= columns else share.mT
            wide.copy_(orthogonalised(wide))
        torch._foreach_mul_(matrices, 1 - rate * decay)
        size = rate * _ADAM_RMS * max(rows, columns) ** 0.5
        if isinstance(size, Tensor):
            torch._foreach_sub_(matrices, ahead.mul_(size).unbind())
        else:
            torch._foreach_sub_(matrices, ahead.unbind(), alpha=size)


@contextmanager
def _own_share(matrices: Tensor) -> Iterator[Tensor]:
    """Let each rank on a CPU change some of the matrices, and then give all ranks the results."""
    if not (matrices.is_cpu and distributed.is_initialized()):
        yield matrices
        return
    shares = matrices.tensor_split(distributed.get_world_size())
    yield shares[distributed.get_rank()]
    sent = [
        distributed.broadcast(x, rank, async_op=True) for rank, x in enumerate(shares) if len(x)
    ]
    for each in sent:
        each.wait()


def orthogonalised(x: Tensor) -> Tensor:
    """Matrices [count, rows, columns >= rows] with their singular values brought near 1."""
    x = x / _norms(x)
    x = x.to(torch.bfloat16 if is_fast_in_bfloat16(x.device) else torch.float32)
    gram = x @ x.mT
    # The Gram matrix bounds the largest singular value more tightly, so the others start higher.
    bound = _norms(gram)
    first, *later = _NEWTON_SCHULZ
    factor = _step(gram.div_(bound), *first)
    if x.dtype == torch.float32 and x.size(1) < x.size(2):
        # Multiplying the factors first spares products with the wide matrix, but needs 32 bits.
        product = factor
        for coefficients in later:
            gram = factor @ gram @ factor
            factor = _step(gram, *coefficients)
            product = factor @ product
        return product.mul_(bound.rsqrt()) @ x
    x = factor.mul_(bound.rsqrt()) @ x
    for coefficients in later:
        x = _step(x @ x.mT, *coefficients) @ x
    return x


def _norms(matrices: Tensor) -> Tensor:
    return matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)


def _step(gram: Tensor, a: float, b: float, c: float) -> Tensor:
    """The factor of x that takes each of its singular values s to a s + b s^3 + c s^5."""
    factor = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
    factor.diagonal(dim1=1, dim2=2).add_(a)
    return factor
