"""The one search over any scorer: its results, its rules, and beam, greedy or sampled steps."""

import math
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple, Protocol, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from mgnmt_fairseq.decoding.scorers import Scorer
from mgnmt_fairseq.networks.predictor import follow_beams, keep
from mgnmt_fairseq.networks.tokens import EOS, PAD, UNK, lengths, trim

_BLOCK = 64

_Score = TypeVar("_Score", Tensor, float)


class Hypothesis(NamedTuple):
    tokens: Tensor  # ends in EOS
    token_scores: Tensor
    score: float


@dataclass(frozen=True)
class NBest:
    """Candidates for a batch. A slot that the search could not fill has the score -inf."""

    tokens: Tensor  # [sentences, candidates, length]
    token_scores: Tensor  # the same shape, 0 at padding
    scores: Tensor  # [sentences, candidates]
    terms: Tensor | None = None  # [sentences, candidates, terms] that reranking added, if it did

    def ranked_by(self, scores: Tensor) -> "NBest":
        scores, order = scores.sort(dim=1, descending=True, stable=True)
        places = torch.arange(len(order), device=order.device).unsqueeze(1), order
        terms = None if self.terms is None else self.terms[places]
        return NBest(self.tokens[places], self.token_scores[places], scores, terms)

    def first(self, count: int) -> "NBest":
        """The best of a search, before reranking has added any terms."""
        return NBest(self.tokens[:, :count], self.token_scores[:, :count], self.scores[:, :count])

    def best(self) -> Tensor:
        """The first candidates, as a batch of sentences."""
        return trim(self.tokens[:, 0])

    def unbind(self) -> list[list[Hypothesis]]:
        """Each sentence's candidates, without padding or empty slots, on the CPU."""
        tokens, token_scores = self.tokens.cpu(), self.token_scores.cpu()
        is_real, sizes = tokens.ne(PAD), lengths(tokens).flatten().tolist()
        columns = tokens[is_real].split(sizes), token_scores[is_real].split(sizes)
        slots = [*map(Hypothesis, *columns, self.scores.flatten().tolist())]
        width = tokens.size(1)
        return [
            [each for each in slots[start : start + width] if each.score > -math.inf]
            for start in range(0, len(slots), width)
        ]


def per_token(total: _Score, length: _Score | int, length_penalty: float) -> _Score:
    """A sentence's score under fairseq's length penalty; 0 leaves it as it is."""
    return total / length**length_penalty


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


class Continuations(NamedTuple):
    """The beams that go on, as [sentences, beams]. A total of -inf marks an empty place."""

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


@dataclass(frozen=True)
class Search:
    """A sentence is done once `width` hypotheses have ended, which is fairseq's rule too."""

    width: int = 5
    length_penalty: float = 1.0
    strategy: Strategy = field(default_factory=Best)
    rules: Rules = field(default_factory=Rules)
    # Asking which sentences are done makes the host wait for a GPU, so by default a GPU is asked
    # at every fourth step, and a CPU at every step.
    steps_between_checks: int | None = None

    def __call__(self, scorer: Scorer, source: Tensor, prefix: Tensor | None = None) -> NBest:
        # This spares autograd's bookkeeping. So would inference mode, but a table of positions
        # that it had cached could never again be used in training.
        with torch.no_grad(), torch._C._AutoDispatchBelowADInplaceOrView():
            finished = self._search(scorer, source, prefix)
        return finished.ranked(self.length_penalty, source.device)

    def _search(self, scorer: Scorer, source: Tensor, prefix: Tensor | None) -> "_Finished":
        limits = self.rules.limits(lengths(source))
        shortest, longest = (int(limit) for limit in limits.aminmax())
        check_every = self.steps_between_checks or (1 if source.is_cpu else 4)
        finished, beams = _Finished(len(source), self.width), _Beams.empty(source)
        last = source.new_full((len(source), 1), EOS)

        for step in range(longest + 1):
            scores = scorer.step(last)
            self.rules.apply(scores, beams.tokens, prefix)
            if step >= shortest:
                force_end(scores, limits <= step)
            chosen, endings = self.strategy.propose(scores, beams.totals[:, :, -1], self.width)
            finished.note(beams, endings)

            kept = None
            if (step + 1) % check_every == 0 or step == longest:
                rows = finished.collect(chosen.totals.amax(1).tolist())
                if not rows:
                    break
                if len(rows) < len(last):
                    kept = source.new_tensor(rows)
                    chosen = Continuations(*(each.index_select(0, kept) for each in chosen))
                    limits, prefix = limits.index_select(0, kept), keep(prefix, kept)
            beams, last = beams.extended(kept, chosen), chosen.tokens
            scorer.select(kept, chosen.beams)
        return finished


class _Beams(NamedTuple):
    """The unfinished hypotheses of the sentences that are still searched."""

    tokens: Tensor  # [sentences, beams, steps]
    totals: Tensor  # [sentences, beams, steps + 1]: 0, and then the score up to each token

    @classmethod
    def empty(cls, source: Tensor) -> "_Beams":
        totals = torch.zeros(len(source), 1, 1, device=source.device)
        return cls(source.new_empty(len(source), 1, 0), totals)

    def extended(self, sentences: Tensor | None, by: Continuations) -> "_Beams":
        def extend(past: Tensor, latest: Tensor) -> Tensor:
            return torch.cat([follow_beams(past, sentences, by.beams), latest.unsqueeze(2)], dim=2)

        return _Beams(extend(self.tokens, by.tokens), extend(self.totals, by.totals))


class _Finished:
    """The first `width` hypotheses to end for each sentence, as their tokens and totals."""

    def __init__(self, sentences: int, width: int) -> None:
        self.width = width
        self.found: list[list[tuple[list[int], list[float]]]] = [[] for _ in range(sentences)]
        self.searched = self.found  # the same lists, for each row that the search still has
        self.steps: list[tuple[_Beams, Endings]] = []

    def note(self, beams: _Beams, endings: Endings) -> None:
        """Keep a step for `collect`, without waiting for the device."""
        self.steps.append((beams, endings))

    def collect(self, best_totals: list[float]) -> list[int]:
        """Record what has ended. Given each row's best live total, return the rows that go on."""
        for beams, endings in self.steps:
            self._record(beams, endings)
        self.steps.clear()
        rows = _compacted(
            [
                len(found) < self.width and math.isfinite(total)
                for found, total in zip(self.searched, best_totals, strict=True)
            ]
        )
        self.searched = [self.searched[row] for row in rows]
        return rows

    def _record(self, beams: _Beams, endings: Endings) -> None:
        ends = endings.totals.gt(-math.inf).nonzero(as_tuple=True)
        if not ends[0].numel():
            return
        parents = ends[0], endings.beams[ends]
        columns = ends[0], beams.tokens[parents], beams.totals[parents], endings.totals[ends]
        for row, tokens, totals, total in zip(*(each.tolist() for each in columns), strict=True):
            if len(self.searched[row]) < self.width:
                self.searched[row].append(([*tokens, EOS], [*totals, total]))

    def ranked(self, length_penalty: float, device: torch.device) -> NBest:
        if not all(self.found):
            raise FloatingPointError("no translation has a finite score: are the weights finite?")
        length = max(len(tokens) for found in self.found for tokens, _ in found)
        shape = (len(self.found), self.width, length)
        tokens, totals = np.full(shape, PAD), np.zeros((*shape[:2], length + 1), dtype=np.float32)
        for row, found in enumerate(self.found):
            for slot, (ids, sums) in enumerate(found):
                tokens[row, slot, : len(ids)], totals[row, slot, : len(sums)] = ids, sums
        return _as_nbest(
            torch.from_numpy(tokens).to(device), torch.from_numpy(totals).to(device), length_penalty
        )


def _as_nbest(tokens: Tensor, totals: Tensor, length_penalty: float) -> NBest:
    token_scores, sizes = totals.diff().masked_fill(tokens.eq(PAD), 0), lengths(tokens)
    scores = per_token(token_scores.sum(2), sizes, length_penalty)
    scores = scores.masked_fill(sizes == 0, -math.inf)
    tokens[:, :, 0].masked_fill_(sizes == 0, EOS)  # so that empty slots can be scored safely
    return NBest(tokens, token_scores, scores).ranked_by(scores)


def _compacted(is_kept: list[bool]) -> list[int]:
    """The places that are kept, ordered so that few move: the last ones fill the gaps."""
    kept = [place for place, stays in enumerate(is_kept) if stays]
    return [place if is_kept[place] else kept.pop() for place in range(len(kept))]
