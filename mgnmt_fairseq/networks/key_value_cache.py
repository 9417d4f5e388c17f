"""The keys and values that a Transformer keeps between the steps of a search."""

from typing import NamedTuple, Protocol

import torch
from torch import Tensor


class KeyValueCache(Protocol):
    """The keys and values of a sentence's beams, all in one row.

    Nothing moves when the search reorders beams: a mask tells each beam its own ancestors.
    """

    def extend(self, keys_values: Tensor) -> Tensor:
        """Add [sentences, beams, 2 * width], and return all that the mask covers."""


class FixedCache(NamedTuple):
    buffer: Tensor  # [sentences, capacity, 2 * width]
    slots: Tensor  # [beams]: the places of the next keys

    def extend(self, keys_values: Tensor) -> Tensor:
        return self.buffer.index_copy_(1, self.slots, keys_values)


class Compaction:
    """Moves each sentence's live keys to the front, by filling the gaps with the last ones."""

    def __init__(self, is_live: Tensor) -> None:
        """`is_live` is [sentences, keys]."""
        self.length = int(is_live.sum(1).max())
        is_gap, is_late = ~is_live[:, : self.length], is_live[:, self.length :]
        self._sentences, late = is_late.nonzero(as_tuple=True)
        self._origins = late + self.length
        self._gaps = (is_gap & (is_gap.cumsum(1) <= is_late.sum(1, keepdim=True))).nonzero()[:, 1]

    def __call__(self, by_key: Tensor) -> Tensor:
        """Compact [sentences, keys, ...] in place, and return the part that is still in use."""
        by_key[self._sentences, self._gaps] = by_key[self._sentences, self._origins]
        return by_key[:, : self.length]


class GrowingCache:
    """A cache that grows as needed, and is laid out `by_head`."""

    _INITIAL_CAPACITY = 128

    def __init__(self, heads: int) -> None:
        self._heads = heads
        self._buffer: Tensor | None = None
        self._length = 0

    def extend(self, keys_values: Tensor) -> Tensor:
        start, end = self._length, self._length + keys_values.size(1)
        if self._buffer is None or end > self._buffer.size(1):
            earlier = keys_values if self._buffer is None else self._buffer
            self._buffer = by_head(earlier, self._heads, max(2 * end, self._INITIAL_CAPACITY))
        added = self._buffer[:, start:end]
        added.copy_(keys_values.view_as(added))
        self._length = end
        return self._buffer[:, :end]

    def keep(self, sentences: Tensor) -> None:
        """Drop all but `sentences`."""
        assert self._buffer is not None
        move_rows(self._buffer[:, : self._length], sentences)
        self._buffer = self._buffer[: len(sentences)]

    def compact(self, compaction: Compaction) -> None:
        assert self._buffer is not None
        self._length = compaction(self._buffer).size(1)


def attention_dtype(x: Tensor) -> torch.dtype:
    """The type in which to attend over `x`. A CPU is several times as slow in 16 bits."""
    return torch.float32 if x.is_cpu else x.dtype


def by_head(keys_values: Tensor, heads: int, capacity: int) -> Tensor:
    """Copy [sentences, length, 2 * width] into [sentences, capacity, 2, heads, head width].

    Each head's keys lie together in memory, and so do its values. A step of a search reads all of
    them for a few queries, which is then up to three times as fast.
    """
    sentences, length = keys_values.shape[:2]
    parts = keys_values.view(sentences, length, 2, heads, -1)
    shape = 2, sentences, heads, capacity, parts.size(4)
    copy = parts.new_empty(shape, dtype=attention_dtype(parts)).permute(1, 3, 0, 2, 4)
    copy[:, :length] = parts
    return copy


def move_rows(batch: Tensor, sentences: Tensor) -> None:
    """Put `sentences` first, in place. Only those that change places are copied."""
    moved = sentences.ne(torch.arange(len(sentences), device=sentences.device)).nonzero()[:, 0]
    batch.index_copy_(0, moved, batch.index_select(0, sentences[moved]))
