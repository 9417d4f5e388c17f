"""The translations of a frozen teacher, kept for the next pass over the monolingual text."""

import hashlib
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from mgnmt_fairseq.networks.keyed import Direction
from mgnmt_fairseq.networks.tokens import PAD, trim

_MOST_TOKENS = 50_000_000  # 200 MB in a process

_Key = tuple[Direction, torch.Size, bytes]


class PseudoStore:
    """Translates each batch once. When it is full, further batches are translated every time.

    It keeps whole batches because rounding lets a sentence's neighbours change its translation,
    and a resumed run, whose store is empty, must come to the same pairs.
    """

    def __init__(self, translate: Callable[[Direction, Tensor], Tensor]) -> None:
        self._translate = translate
        self._known: dict[_Key, Tensor] = {}
        self._room = _MOST_TOKENS

    def __call__(self, direction: Direction, source: Tensor) -> Tensor:
        key = _key(direction, source)
        if key in self._known:
            return self._known[key].to(source)
        output = self._translate(direction, source)
        self._keep(key, output)
        return output

    def would_add(self, direction: Direction, source: Tensor) -> bool:
        return self._room > 0 and _key(direction, source) not in self._known

    def add(self, direction: Direction, batches: Sequence[Tensor]) -> None:
        """Translate several batches in one search."""
        width = max(batch.size(1) for batch in batches)
        joined = torch.cat([F.pad(x, (0, width - x.size(1)), value=PAD) for x in batches])
        outputs = self._translate(direction, joined)
        for source, output in zip(batches, outputs.split(list(map(len, batches))), strict=True):
            self._keep(_key(direction, source), trim(output))

    def _keep(self, key: _Key, output: Tensor) -> None:
        self._room -= output.numel()
        if self._room >= 0:
            self._known[key] = output.to("cpu", torch.int32, copy=True)


def _key(direction: Direction, source: Tensor) -> _Key:
    return direction, source.shape, hashlib.blake2b(source.cpu().numpy().tobytes()).digest()
