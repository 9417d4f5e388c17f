"""Multi-head attention, its bias towards nearby tokens, and the cache that makes it incremental.

Masks are added to the attention logits, and broadcast to [sentences, heads, queries, keys].

From sinusoids alone, a small model takes many passes to learn which tokens are neighbours. The
bias is ALiBi (Press et al. 2022) with steeper slopes, and with heads that look to one side.
"""

import math
from functools import cache, cached_property
from itertools import cycle, islice
from typing import NamedTuple, Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mgnmt_fairseq.networks.kernels import cpu
from mgnmt_fairseq.networks.kernels.matmul import Linear
from mgnmt_fairseq.networks.tokens import PAD

# For each head in turn: the offset that it prefers, and the logit lost for each token from there.
_HEADS = ((0, 0.25), (-1, 1.5), (1, 1.5), (0, 0.0))


def bias_at(offsets: Tensor, heads: int) -> Tensor:
    """Offsets [...] of keys from their queries, to additions to the logits [heads, ...]."""
    each = islice(cycle(_HEADS), heads)
    return torch.stack([-slope * (offsets - preferred).abs() for preferred, slope in each])


def bias_within(length: int, heads: int, causal: bool, like: Tensor) -> Tensor:
    """The bias between all the tokens of a sentence, as [1, heads, queries, keys]."""
    table = _table(1 << length.bit_length(), heads, causal, like.device, like.dtype)
    return table[None, :, :length, :length]


@cache
def _table(
    length: int, heads: int, causal: bool, device: torch.device, dtype: torch.dtype
) -> Tensor:
    offsets = torch.arange(length) - torch.arange(length).unsqueeze(1)
    bias = bias_at(offsets, heads)
    return (bias.masked_fill(offsets > 0, -torch.inf) if causal else bias).to(device, dtype)


def padding_mask(tokens: Tensor, dtype: torch.dtype) -> Tensor:
    is_padding = tokens.eq(PAD)
    hidden = is_padding & ~is_padding.all(1, keepdim=True)  # an empty row must attend to something
    mask = torch.zeros_like(tokens, dtype=dtype).masked_fill_(hidden, -math.inf)
    return mask[:, None, None, :]


def attention_dtype(x: Tensor) -> torch.dtype:
    """The type in which to attend over `x`: the CPU is several times as slow in 16 bits."""
    return torch.float32 if x.is_cpu else x.dtype


def in_whole_registers(keys: int) -> int:
    """The next count of keys that suits the CPU's kernel, which takes any left over one by one."""
    return keys + -keys % cpu.FLOATS_A_REGISTER


def pad_mask(mask: Tensor, keys: int) -> Tensor:
    """Hide any further keys, up to so many."""
    return F.pad(mask, (0, keys - mask.size(-1)), value=-math.inf)


def move_rows(batch: Tensor, sentences: Tensor) -> None:
    """Put `sentences` first, in place. Only those that change places are copied."""
    moved = sentences.ne(torch.arange(len(sentences), device=sentences.device)).nonzero()[:, 0]
    batch.index_copy_(0, moved, batch.index_select(0, sentences[moved]))


class Packing:
    """Converts a padded batch [sentences, length, ...] to its real tokens [1, tokens, ...].

    Only attention needs the first, and pseudo translations are two fifths padding.
    """

    _LEAST_PADDING = 0.15

    def __init__(self, real: Tensor) -> None:
        self.real = real
        self.places = real.flatten().nonzero().squeeze(1)

    @cached_property
    def _origins(self) -> Tensor:
        """For each padded place, that of its token, or else of the last one before it."""
        return (self.real.flatten().cumsum(0) - 1).clamp(min=0)

    @classmethod
    def if_worth_it(cls, tokens: Tensor) -> "Packing | None":
        """A packing, given much padding. Never on a GPU, which would wait for the count."""
        if not tokens.is_cpu:
            return None
        real = tokens.ne(PAD)
        return cls(real) if real.float().mean() < 1 - cls._LEAST_PADDING else None

    def pack(self, padded: Tensor) -> Tensor:
        return padded.flatten(0, 1).index_select(0, self.places).unsqueeze(0)

    def unpack(self, packed: Tensor) -> Tensor:
        """What stands at the padding is finite, and of no meaning."""
        if not packed.requires_grad:  # one pass, but with a slow gradient
            return packed.squeeze(0).index_select(0, self._origins).unflatten(0, self.real.shape)
        padded = packed.new_zeros(self.real.numel(), packed.size(2))
        return padded.index_copy_(0, self.places, packed.squeeze(0)).unflatten(0, self.real.shape)


class KeyValueCache(Protocol):
    """The keys and values of all the beams that a sentence has had, in order of arrival.

    Nothing moves when the search reorders beams: a mask tells each beam its own ancestors.
    """

    def extend(self, keys_values: Tensor) -> Tensor:
        """Add [sentences, beams, 2 * width], and return all that the mask covers."""


class FixedCache(NamedTuple):
    buffer: Tensor  # [sentences, capacity, 2 * width]
    slots: Tensor  # [beams]: the places of the next keys

    def extend(self, keys_values: Tensor) -> Tensor:
        return self.buffer.index_copy_(1, self.slots, keys_values)


class GrowingCache:
    """A cache that grows as needed, and pads its keys with zeros to fill whole registers."""

    _INITIAL_CAPACITY = 128

    def __init__(self) -> None:
        self._buffer: Tensor | None = None  # [sentences, capacity, 2 * width]
        self._length = 0

    def extend(self, keys_values: Tensor) -> Tensor:
        start, end = self._length, self._length + keys_values.size(1)
        covered = in_whole_registers(end)
        if self._buffer is None or covered > self._buffer.size(1):
            capacity = max(2 * covered, self._INITIAL_CAPACITY)
            shape = len(keys_values), capacity, keys_values.size(2)
            grown = keys_values.new_empty(shape, dtype=attention_dtype(keys_values))
            if self._buffer is not None:
                grown[:, :start] = self._buffer[:, :start]
            self._buffer = grown
        self._buffer[:, start:end] = keys_values
        if covered > in_whole_registers(start):
            self._buffer[:, end:covered] = 0  # a mask cannot hide a NaN
        self._length = end
        return self._buffer[:, :covered]

    def keep(self, sentences: Tensor) -> None:
        """Drop all but `sentences`."""
        assert self._buffer is not None
        move_rows(self._buffer[:, : self._length], sentences)
        self._buffer = self._buffer[: len(sentences)]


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

    def _split_heads(self, x: Tensor) -> list[Tensor]:
        """[sentences, length, parts * width] to parts of [sentences, heads, length, head width]."""
        parts = x.unflatten(2, (-1, self.heads, self.head_width)).unbind(2)
        return [part.transpose(1, 2) for part in parts]

    def _attend(self, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None) -> Tensor:
        dtype = queries.dtype
        if queries.is_cpu:  # see `attention_dtype`
            queries, keys, values = queries.float(), keys.float(), values.float()
            mask = None if mask is None else mask.float()
            missing = cpu.FLOATS_A_REGISTER - keys.size(2)
            # Too few keys for one register halve its speed. With a gradient, padding gains nothing.
            if missing > 0 and mask is not None and not keys.requires_grad:
                keys, values = (F.pad(each, (0, 0, 0, missing)) for each in (keys, values))
                mask = pad_mask(mask, cpu.FLOATS_A_REGISTER)
        mixed = F.scaled_dot_product_attention(
            queries,
            keys,
            values,
            attn_mask=mask,
            dropout_p=self.dropout if self.training else 0.0,
            is_causal=mask is None,
        )
        return mixed.to(dtype).transpose(1, 2).flatten(2)


class SelfAttention(_Attention):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__(width, heads, dropout)
        self.query_key_value = self._projection(3)

    def forward(
        self, x: Tensor, mask: Tensor | None, cache: KeyValueCache | None, packing: Packing | None
    ) -> Tensor:
        """Self-attention under `mask`. Without one it is causal."""
        projected = self.query_key_value(x)
        if packing is not None:
            projected = packing.unpack(projected)
        queries, keys, values = self._split_heads(projected)
        if cache is not None:
            keys, values = self._split_heads(cache.extend(projected[:, :, x.size(2) :]))
        mixed = self._attend(queries, keys, values, mask)
        return self.output(mixed if packing is None else packing.pack(mixed))


class CrossAttention(_Attention):
    """Attention over the source. A sentence's beams are its queries, so they share its keys."""

    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__(width, heads, dropout)
        self.query = self._projection(1)
        self.key_value = self._projection(2)

    def project_source(self, encoded: Tensor) -> Tensor:
        return self.key_value(encoded)

    def forward(self, x: Tensor, keys_values: Tensor, mask: Tensor) -> Tensor:
        (queries,) = self._split_heads(self.query(x))
        keys, values = self._split_heads(keys_values)
        return self.output(self._attend(queries, keys, values, mask))
