"""Muon (Jordan et al. 2024) for weight matrices, with AdamW for everything else.

`torch.optim.Muon` takes one matrix at a time, in bfloat16, which most CPUs only emulate.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn

from mgnmt_fairseq.networks.kernels.matmul import is_fast_in_bfloat16

_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
_NEWTON_SCHULZ_STEPS = 4  # the usual fifth learns no faster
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
        ahead.copy_(orthogonalised(ahead) if rows <= columns else orthogonalised(ahead.mT).mT)
        torch._foreach_mul_(matrices, 1 - rate * decay)
        size = rate * _ADAM_RMS * max(rows, columns) ** 0.5
        if isinstance(size, Tensor):
            torch._foreach_sub_(matrices, ahead.mul_(size).unbind())
        else:
            torch._foreach_sub_(matrices, ahead.unbind(), alpha=size)


def orthogonalised(x: Tensor) -> Tensor:
    """Matrices [count, rows, columns >= rows] with their singular values brought near 1."""
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    x = x.to(torch.bfloat16 if is_fast_in_bfloat16(x.device) else torch.float32)
    if x.dtype == torch.float32 and x.size(1) < x.size(2):
        return _all_steps(x @ x.mT) @ x
    for _ in range(_NEWTON_SCHULZ_STEPS):
        x = _step(x @ x.mT) @ x
    return x


def _step(gram: Tensor) -> Tensor:
    """What one Newton-Schulz step multiplies x by, from `x @ x.T`."""
    a, b, c = _NEWTON_SCHULZ
    factor = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
    factor.diagonal(dim1=1, dim2=2).add_(a)
    return factor


def _all_steps(gram: Tensor) -> Tensor:
    """The product of the steps' factors, which needs no wide matrix, but more than 16 bits."""
    product = factor = _step(gram)
    for _ in range(_NEWTON_SCHULZ_STEPS - 1):
        gram = factor @ gram @ factor
        factor = _step(gram)
        product = factor @ product
    return product
