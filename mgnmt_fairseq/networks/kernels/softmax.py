"""The normaliser of the output softmax, which is the only costly part of a token's likelihood."""

import math
from typing import Any

import torch
from torch import Tensor

from mgnmt_fairseq.networks.kernels.matmul import linear, sum_of_outer_products

_CPU_CHUNK_ROWS = 256  # few enough for their logits to stay in the cache
_BITS_PER_NAT = 1 / math.log(2)


def log_partition(states: Tensor, weight: Tensor) -> Tensor:
    """`logsumexp(states @ weight.T)` in float32: [rows, width], [vocabulary, width] to [rows]."""
    if not states.is_cpu:
        return _FusedLogPartition.apply(states, weight.to(states.dtype))
    return _LogPartition.apply(states, weight.to(states.dtype), torch.is_grad_enabled())


class _LogPartition(torch.autograd.Function):
    """Makes one tensor of the vocabulary's width where autograd would make five."""

    @staticmethod
    def forward(ctx: Any, states: Tensor, weight: Tensor, for_backward: bool) -> Tensor:
        results, masses, totals = [], [], []
        for chunk in states.split(_CPU_CHUNK_ROWS):
            # In base 2, because the CPU's exp2 is four times as fast as its exp.
            logits = linear(chunk * _BITS_PER_NAT, weight).float()
            peak = logits.amax(1, keepdim=True)
            mass = logits.sub_(peak).exp2_()
            total = mass.sum(1, keepdim=True)
            results.append(peak + total.log2())
            if for_backward:
                masses.append(mass.to(states.dtype))
                totals.append(total)
        if for_backward:
            ctx.save_for_backward(states, weight, torch.cat(totals), *masses)
        return torch.cat(results).squeeze(1) / _BITS_PER_NAT

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        states, weight, totals, *masses = ctx.saved_tensors
        scale = grad.unsqueeze(1) / totals
        for_states = for_weight = None
        if ctx.needs_input_grad[0]:
            columns = weight.t().contiguous()
            for_states = torch.cat([linear(mass, columns) for mass in masses]) * scale
        if ctx.needs_input_grad[1]:
            scaled = (states * scale).to(states.dtype).split(_CPU_CHUNK_ROWS)
            total = weight.new_zeros(weight.shape[::-1], dtype=torch.float32)
            for chunk, mass in zip(scaled, masses, strict=True):
                total += sum_of_outer_products(chunk, mass)
            for_weight = total.t().contiguous()
        return for_states, for_weight, None


class _FusedLogPartition(torch.autograd.Function):
    """For a GPU, where passes over the logits cost most, and its softmax makes just one."""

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
        for_weight = probabilities.t() @ (states * scale).to(probabilities.dtype)
        return (probabilities @ weight) * scale, for_weight
