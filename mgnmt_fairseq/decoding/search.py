"""The one search: beam, greedy and sampling, over any scorer."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mgnmt_fairseq.decoding.hypotheses import NBest, per_token
from mgnmt_fairseq.decoding.rules import Rules, force_end
from mgnmt_fairseq.decoding.scorers import Scorer
from mgnmt_fairseq.decoding.strategies import Best, Continuations, Endings, Strategy
from mgnmt_fairseq.networks.predictor import follow_beams, keep
from mgnmt_fairseq.networks.tokens import EOS, PAD, lengths


@dataclass(frozen=True)
class Search:
    """A sentence is done once `width` hypotheses have ended, which is fairseq's rule too."""

    width: int = 5
    length_penalty: float = 1.0
    strategy: Strategy = field(default_factory=Best)
    rules: Rules = field(default_factory=Rules)

    def __call__(self, scorer: Scorer, source: Tensor, prefix: Tensor | None = None) -> NBest:
        # This spares autograd's bookkeeping. So would inference mode, but a table of positions
        # that it had cached could never again be used in training.
        with torch.no_grad(), torch._C._AutoDispatchBelowADInplaceOrView():
            finished = self._search(scorer, source, prefix)
        return finished.ranked(self.length_penalty, source.device)

    def _search(self, scorer: Scorer, source: Tensor, prefix: Tensor | None) -> "_Finished":
        limits = self.rules.limits(lengths(source))
        shortest, longest = (int(limit) for limit in limits.aminmax())
        check_every = _steps_between_checks(source.device)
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


def _steps_between_checks(device: torch.device) -> int:
    """Asking which sentences are done makes the host wait for a GPU, so there it is done rarely."""
    return 1 if device.type == "cpu" else 4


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
