"""The translations of a frozen teacher, kept for the next pass over the monolingual text."""

import hashlib
from collections.abc import Callable

import torch
from torch import Tensor

from mgnmt_fairseq.networks.keyed import Direction

_MOST_TOKENS = 50_000_000  # 200 MB in a process


class PseudoStore:
    """Translates each batch once. When it is full, further batches are translated every time.

    It keeps whole batches because rounding lets a sentence's neighbours change its translation,
    and a resumed run, whose store is empty, must come to the same pairs.
    """

    def __init__(self, translate: Callable[[Direction, Tensor], Tensor]) -> None:
        self._translate = translate
        self._known: dict[tuple[Direction, torch.Size, bytes], Tensor] = {}
        self._room = _MOST_TOKENS

    def __call__(self, direction: Direction, source: Tensor) -> Tensor:
        key = (direction, source.shape, hashlib.blake2b(source.cpu().numpy().tobytes()).digest())
        if key in self._known:
            return self._known[key].to(source)
        output = self._translate(direction, source)
        if output.numel() <= self._room:
            self._room -= output.numel()
            self._known[key] = output.to("cpu", torch.int32, copy=True)
        return output
