"""Which tokens a search may choose at each step."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from mgnmt_fairseq.networks.tokens import EOS, PAD, UNK


@dataclass(frozen=True)
class Rules:
    """Lengths count tokens without EOS. The limit is `max_len_a` * source + `max_len_b`."""

    min_len: int = 1
    max_len_a: float = 2.0
    max_len_b: int = 10
    unk_penalty: float = 0.0
    no_repeat_ngram_size: int = 0

    def limits(self, source_lengths: Tensor) -> Tensor:
        return (self.max_len_a * source_lengths + self.max_len_b).long().clamp(min=self.min_len)

    def apply(self, scores: Tensor, history: Tensor, prefix: Tensor | None) -> None:
        """Rule out tokens in `scores` [sentences, beams, vocabulary], in place.

        `history` [sentences, beams, steps] is the output so far, which must follow `prefix`.
        """
        step = history.size(2)
        forced = None if prefix is None or step >= prefix.size(1) else prefix[:, step]
        original = scores.clone() if forced is not None else scores
        scores[:, :, PAD] = -math.inf
        if self.unk_penalty:
            scores[:, :, UNK] -= self.unk_penalty
        if step < self.min_len:
            scores[:, :, EOS] = -math.inf
        if 0 < self.no_repeat_ngram_size <= step:
            _ban_repeats(scores, history, self.no_repeat_ngram_size)
        if forced is not None:
            forced = forced[:, None, None]
            others = torch.arange(scores.size(2), device=scores.device).ne(forced)
            scores.copy_(scores.where(forced.eq(PAD), original.masked_fill(others, -math.inf)))


def force_end(scores: Tensor, at_limit: Tensor) -> None:
    """Leave only EOS to the sentences in the mask `at_limit`, in place."""
    end = scores[:, :, EOS].clone()
    scores.masked_fill_(at_limit[:, None, None], -math.inf)
    scores[:, :, EOS] = end


def _ban_repeats(scores: Tensor, history: Tensor, size: int) -> None:
    ngrams = history.unfold(2, size, 1)
    latest = history[:, :, None, history.size(2) - size + 1 :]
    repeats = ngrams[..., :-1].eq(latest).all(3)
    scores.scatter_(2, ngrams[..., -1].where(repeats, PAD), -math.inf)
