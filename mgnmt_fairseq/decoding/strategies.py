"""How a search chooses the continuations of its beams."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, Protocol

import torch
from torch import Tensor
from torch.nn import functional as F

from mgnmt_fairseq.networks.tokens import EOS

_BLOCK = 64


class Continuations(NamedTuple):
    """Each [sentences, continuations]. A total of -inf marks one that does not count."""

    totals: Tensor
    beams: Tensor
    tokens: Tensor


class Endings(NamedTuple):
    """The beams that end in EOS, each [sentences, places]. A total of -inf is an empty place."""

    totals: Tensor
    beams: Tensor


class Strategy(Protocol):
    def propose(self, scores: Tensor, totals: Tensor, width: int) -> tuple[Continuations, Endings]:
        """Continue beams with `totals` [sentences, beams], given and overwriting their `scores`."""


@dataclass(frozen=True)
class Best:
    """Beam search, which at width 1 is greedy search.

    The `width` best without EOS go on, and a beam ends if that is among the `width` best of all.
    """

    def propose(self, scores: Tensor, totals: Tensor, width: int) -> tuple[Continuations, Endings]:
        _, beams, vocabulary = scores.shape
        ended = scores[:, :, EOS] + totals
        scores[:, :, EOS] = -math.inf
        best, index = top_sums(scores, totals, min(width, beams * vocabulary))
        leading, place = torch.cat([ended, best], dim=1).topk(best.size(1))
        endings = Endings(leading.masked_fill_(place >= beams, -math.inf), place)
        return Continuations(best, index // vocabulary, index % vocabulary), endings


@dataclass(frozen=True)
class Sample:
    """Independent samples, from the `top_k` tokens or the nucleus of mass `top_p` if given."""

    top_k: int | None = None
    top_p: float | None = None

    def propose(self, scores: Tensor, totals: Tensor, width: int) -> tuple[Continuations, Endings]:
        scores = scores.expand(-1, width, -1)
        cumulative = self._allowed(scores).softmax(2).nan_to_num_().cumsum_(2)
        # One random number for each beam, where `multinomial` would draw one for each token.
        threshold = (1 - torch.rand_like(cumulative[:, :, :1])) * cumulative[:, :, -1:]
        tokens = torch.searchsorted(cumulative, threshold)
        beams = torch.arange(totals.size(1), device=totals.device).expand(len(totals), width)
        totals, tokens = totals + scores.gather(2, tokens).squeeze(2), tokens.squeeze(2)
        ends = tokens.eq(EOS)
        going_on = Continuations(totals.masked_fill(ends, -math.inf), beams, tokens)
        return going_on, Endings(totals.where(ends, -math.inf), beams)

    def _allowed(self, scores: Tensor) -> Tensor:
        if self.top_k is not None:
            floor = scores.topk(min(self.top_k, scores.size(2))).values[:, :, -1:]
            scores = scores.masked_fill(scores < floor, -math.inf)
        if self.top_p is not None:
            ordered = scores.sort(descending=True).values
            last = (ordered.softmax(2).cumsum(2)[:, :, :-1] < self.top_p).sum(2, keepdim=True)
            scores = scores.masked_fill(scores < ordered.gather(2, last), -math.inf)
        return scores


def top_sums(scores: Tensor, totals: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The k largest of each sentence's `totals` plus `scores`, with their flat indices.

    They must lie in the k blocks with the largest maxima, which cost a tenth of a selection.
    """
    sentences, beams, vocabulary = scores.shape
    blocks = vocabulary // _BLOCK
    if beams * blocks <= 2 * k:
        best, index = (scores + totals.unsqueeze(2)).flatten(1).topk(k)
        return best, index
    peaks = scores[:, :, : blocks * _BLOCK].unflatten(2, (blocks, _BLOCK)).amax(3)
    chosen = (peaks + totals.unsqueeze(2)).flatten(1).topk(k, sorted=False).indices
    in_blocks, left_over = _layout(beams, vocabulary, scores.device)
    shortlist = torch.cat(
        [F.embedding(chosen, in_blocks).flatten(1), left_over.expand(sentences, -1)], dim=1
    )
    sums = scores.flatten(1).gather(1, shortlist) + totals.gather(1, shortlist // vocabulary)
    best, index = sums.topk(k)
    return best, shortlist.gather(1, index)


@lru_cache(maxsize=8)
def _layout(beams: int, vocabulary: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """The flat indices in each whole block [blocks, block size], and those in none."""
    indices = torch.arange(beams * vocabulary, device=device).view(beams, vocabulary)
    in_blocks, left_over = indices.tensor_split([vocabulary - vocabulary % _BLOCK], dim=1)
    return in_blocks.reshape(-1, _BLOCK), left_over.flatten()
