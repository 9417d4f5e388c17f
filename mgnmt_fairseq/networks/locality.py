"""A fixed bias that draws most heads of self-attention towards nearby tokens.

From sinusoids alone, a small model takes many passes to learn which tokens are neighbours.
It is ALiBi (Press et al. 2022) with steeper slopes, and with heads that look to one side.
"""

from functools import cache
from itertools import cycle, islice

import torch
from torch import Tensor

# For each head in turn: the offset that it prefers, and the logit lost for each token from there.
_HEADS = ((0, 0.25), (-1, 1.5), (1, 1.5), (0, 0.0))


def bias_at(offsets: Tensor, heads: int) -> Tensor:
    """Offsets [...] of keys from their queries, to additions to the logits [heads, ...]."""
    each = islice(cycle(_HEADS), heads)
    return torch.stack([-slope * (offsets - preferred).abs() for preferred, slope in each])


def bias_within(length: int, heads: int, causal: bool, like: Tensor) -> Tensor:
    """Between all the tokens of a sentence: [1, heads, queries, keys]."""
    table = _table(1 << length.bit_length(), heads, causal, like.device, like.dtype)
    return table[None, :, :length, :length]


@cache
def _table(
    length: int, heads: int, causal: bool, device: torch.device, dtype: torch.dtype
) -> Tensor:
    offsets = torch.arange(length) - torch.arange(length).unsqueeze(1)
    bias = bias_at(offsets, heads)
    return (bias.masked_fill(offsets > 0, -torch.inf) if causal else bias).to(device, dtype)
