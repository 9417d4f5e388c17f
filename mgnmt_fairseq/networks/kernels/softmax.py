"""The normaliser of the output softmax, which is the only costly part of a token's likelihood."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from mgnmt_fairseq.networks.kernels.matmul import linear, sum_of_outer_products

CPU_CHUNK_ROWS = 256  # few enough for their logits to stay in the cache
_BITS_PER_NAT = 1 / math.log(2)
_SAFE_LOGIT = 60  # within +-this, a vocabulary's sum of exponentials fits float32


def log_partition(states: Tensor, weight: Tensor) -> Tensor:
    """`logsumexp(states @ weight.T)` in float32: [rows, width], [vocabulary, width] to [rows]."""
    if not states.is_cpu:
        return GpuLogPartition.apply(states, weight.to(states.dtype))
    return _LogPartition.apply(states, weight.to(states.dtype), torch.is_grad_enabled())


def sampled_log_partition(states: Tensor, weight: Tensor, tokens: Tensor, samples: int) -> Tensor:
    """`log_partition` exactly, with an unbiased estimate of its gradient, in half a CPU's time.

    That gradient is an expectation under the softmax. The true `tokens` [rows] have their exact
    part of it, and `samples` draws stand for all the others.
    """
    with torch.no_grad():
        draw = _Drawer(weight.to(states.dtype), samples)
        chunks = zip(states.split(CPU_CHUNK_ROWS), tokens.split(CPU_CHUNK_ROWS), strict=True)
        found = [draw(x, y) for x, y in chunks]
        exact, of_token, drawn = (torch.cat(parts) for parts in zip(*found, strict=True))
        shares = torch.cat([of_token, ((1 - of_token) / samples).expand_as(drawn)], dim=1)
    rows = torch.cat([tokens.unsqueeze(1), drawn], dim=1)
    mean_row = F.embedding_bag(rows, weight.float(), mode="sum", per_sample_weights=shares)
    mean_logit = (states * mean_row).sum(1)
    return exact + (mean_logit - mean_logit.detach())


def _unnormalised(
    states: Tensor, weight: Tensor, is_safe: bool = False
) -> tuple[Tensor, Tensor | float]:
    """`exp(logits)` over a scale, and the log of that: each row's largest, or 1 if `is_safe`."""
    logits = linear(states * _BITS_PER_NAT, weight).float()  # exp2 is four times as fast as exp
    if is_safe:
        return logits.exp2_(), 0.0
    peak = logits.amax(1, keepdim=True)
    return logits.sub_(peak).exp2_(), peak / _BITS_PER_NAT


class _Drawer:
    """Draws from softmaxes at evenly spaced quantiles.

    A running sum over a whole vocabulary is slow, so a draw first finds a group, and then a member.
    """

    def __init__(self, weight: Tensor, samples: int) -> None:
        self.vocabulary, self.samples = len(weight), samples
        self.group_size = math.isqrt(len(weight) // samples) + 1
        self.weight = F.pad(weight, (0, 0, 0, -len(weight) % self.group_size))
        self.longest_row = weight.norm(dim=1).max()

    def __call__(self, states: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Log-partitions [rows], the probabilities of `tokens` [rows, 1], and others drawn."""
        is_safe = bool((states.norm(dim=1) * self.longest_row).le(_SAFE_LOGIT).all())
        mass, log_scale = _unnormalised(states, self.weight, is_safe)
        of_token = mass.gather(1, tokens.unsqueeze(1))
        mass.scatter_(1, tokens.unsqueeze(1), 0)[:, self.vocabulary :] = 0
        drawn, of_others = self._draw(mass.unflatten(1, (self.group_size, -1)))
        total = of_token + of_others
        drawn = drawn.clamp(max=self.vocabulary - 1)  # rounding may overshoot
        return (log_scale + total.log()).squeeze(1), of_token / total, drawn

    def _draw(self, mass: Tensor) -> tuple[Tensor, Tensor]:
        """Flat indices into `mass` [rows, members, groups], and its sums."""
        _, size, groups = mass.shape
        ends = mass.sum(1).cumsum(1)
        total = ends[:, -1:]
        points = (torch.arange(self.samples) + torch.rand_like(total)) * (total / self.samples)
        group = torch.searchsorted(ends, points).clamp(max=groups - 1)
        members = mass.gather(2, group.unsqueeze(1).expand(-1, size, -1)).cumsum_(1)
        member = members.lt((ends.gather(1, group) - points).unsqueeze(1)).sum(1)
        return member * groups + group, total


class _LogPartition(torch.autograd.Function):
    """Makes one tensor of the vocabulary's width where autograd would make five."""

    @staticmethod
    def forward(ctx: Any, states: Tensor, weight: Tensor, for_backward: bool) -> Tensor:
        results, masses, totals = [], [], []
        for chunk in states.split(CPU_CHUNK_ROWS):
            mass, log_scale = _unnormalised(chunk, weight)
            total = mass.sum(1, keepdim=True)
            results.append(log_scale + total.log())
            if for_backward:
                masses.append(mass.to(states.dtype))
                totals.append(total)
        if for_backward:
            ctx.save_for_backward(states, weight, torch.cat(totals), *masses)
        return torch.cat(results).squeeze(1)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        states, weight, totals, *masses = ctx.saved_tensors
        scale = grad.unsqueeze(1) / totals
        for_states = for_weight = None
        if ctx.needs_input_grad[0]:
            columns = weight.t().contiguous()
            for_states = torch.cat([linear(mass, columns) for mass in masses]) * scale
        if ctx.needs_input_grad[1]:
            scaled = (states * scale).to(states.dtype).split(CPU_CHUNK_ROWS)
            total = weight.new_zeros(weight.shape[::-1], dtype=torch.float32)
            for chunk, mass in zip(scaled, masses, strict=True):
                total += sum_of_outer_products(chunk, mass)
            for_weight = total.t().contiguous()
        return for_states, for_weight, None


class GpuLogPartition(torch.autograd.Function):
    """`log_partition` for a GPU, whose softmax needs only one costly pass over the logits."""

    @staticmethod
    def forward(ctx: Any, states: Tensor, weight: Tensor) -> Tensor:
        logits = states @ weight.t()
        probabilities = logits.softmax(1)
        ctx.save_for_backward(states, weight, probabilities)
        # A logit less its log-probability is the normaliser. The largest loses least to rounding.
        return logits.amax(1).float() - probabilities.amax(1).float().log()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        states, weight, probabilities = ctx.saved_tensors
        scale = grad.unsqueeze(1)
        dtype = probabilities.dtype  # under --amp it may differ from that of the inputs
        for_weight = probabilities.t() @ (states * scale).to(dtype)
        return (probabilities @ weight.to(dtype)) * scale, for_weight
