"""Multi-head attention, and the cache that makes it incremental.

Keys and values travel together as one tensor [sentences, 2, heads, length, head width]. Masks
are added to the attention logits, and broadcast to [sentences, heads, queries, keys].
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mgnmt_fairseq.networks.matmul import Linear
from mgnmt_fairseq.networks.tokens import PAD


def padding_mask(tokens: Tensor, dtype: torch.dtype) -> Tensor:
    mask = torch.zeros_like(tokens, dtype=dtype).masked_fill_(tokens.eq(PAD), -math.inf)
    return mask[:, None, None, :]


class KeyValueCache:
    """The keys and values of all the beams that a sentence has had, in order of arrival.

    Nothing moves when the search reorders beams: a mask tells each beam its own ancestors.
    """

    _INITIAL_CAPACITY = 64

    def __init__(self) -> None:
        self._buffer: Tensor | None = None
        self._length = 0

    def extend(self, keys_values: Tensor) -> Tensor:
        """Append, and return everything so far."""
        start, end = self._length, self._length + keys_values.size(3)
        if self._buffer is None or end > self._buffer.size(3):
            sentences, _, heads, _, width = keys_values.shape
            capacity = max(2 * end, self._INITIAL_CAPACITY)
            grown = keys_values.new_empty(sentences, 2, heads, capacity, width)
            if self._buffer is not None:
                grown[:, :, :, :start] = self._buffer[:, :, :, :start]
            self._buffer = grown
        self._buffer[:, :, :, start:end] = keys_values
        self._length = end
        return self._buffer[:, :, :, :end]

    def keep(self, sentences: Tensor) -> None:
        assert self._buffer is not None
        self._buffer = self._buffer.index_select(0, sentences)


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

    def _split_heads(self, x: Tensor) -> Tensor:
        """[sentences, length, parts * width] to [sentences, parts, heads, length, head width]."""
        return x.unflatten(2, (-1, self.heads, self.head_width)).permute(0, 2, 3, 1, 4)

    def _attend(self, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None) -> Tensor:
        mixed = F.scaled_dot_product_attention(
            queries,
            keys,
            values,
            attn_mask=mask,
            dropout_p=self.dropout if self.training else 0.0,
            is_causal=mask is None,
        )
        return self.output(mixed.transpose(1, 2).flatten(2))


class SelfAttention(_Attention):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__(width, heads, dropout)
        self.query_key_value = self._projection(3)

    def forward(self, x: Tensor, mask: Tensor | None, cache: KeyValueCache | None) -> Tensor:
        """Without a mask, each position sees those up to itself."""
        projected = self.query_key_value(x)
        if cache is None:
            # Unbound before the permutation, so that the gradient arrives in the input's layout.
            parts = projected.unflatten(2, (3, self.heads, self.head_width)).unbind(2)
            queries, keys, values = (part.transpose(1, 2) for part in parts)
        else:
            heads = self._split_heads(projected)
            queries = heads[:, 0]
            keys, values = cache.extend(heads[:, 1:]).unbind(1)
        return self._attend(queries, keys, values, mask)


class CrossAttention(_Attention):
    """Attention over the source. A sentence's beams are its queries, so they share its keys."""

    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__(width, heads, dropout)
        self.query = self._projection(1)
        self.key_value = self._projection(2)

    def remember(self, encoded: Tensor) -> Tensor:
        return self._split_heads(self.key_value(encoded))

    def forward(self, x: Tensor, keys_values: Tensor, mask: Tensor) -> Tensor:
        keys, values = keys_values.unbind(1)
        return self._attend(self._split_heads(self.query(x)).squeeze(1), keys, values, mask)
