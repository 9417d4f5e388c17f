"""The one search: beam, greedy and sampling, over any scorer."""

import math
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn import functional as F

from mgnmt_fairseq.decoding.hypotheses import NBest, per_token
from mgnmt_fairseq.decoding.rules import Rules, force_end
from mgnmt_fairseq.decoding.scorers import Scorer
from mgnmt_fairseq.decoding.strategies import Best, Strategy
from mgnmt_fairseq.networks.predictor import follow_beams, keep
from mgnmt_fairseq.networks.tokens import EOS, PAD, lengths, trim


@dataclass(frozen=True)
class Search:
    """A sentence is done once `width` hypotheses have ended, which is fairseq's rule too."""

    width: int = 5
    length_penalty: float = 1.0
    strategy: Strategy = field(default_factory=Best)
    rules: Rules = field(default_factory=Rules)

    def __call__(self, scorer: Scorer, source: Tensor, prefix: Tensor | None = None) -> NBest:
        limits = self.rules.limits(lengths(source))
        shortest, longest = (int(limit) for limit in limits.aminmax())
        check_every = _steps_between_checks(source.device)
        finished = _Finished(len(source), self.width, longest + 1, source.device)

        rows = torch.arange(len(source), device=source.device)  # of the sentences still searched
        last = source.new_full((len(source), 1), EOS)
        totals = torch.zeros(len(source), 1, device=source.device)
        history = source.new_empty(len(source), 1, 0)
        past_totals = totals.new_empty(len(source), 1, 0)

        for step in range(longest + 1):
            scores = scorer.step(last)
            self.rules.apply(scores, history, keep(prefix, rows))
            if step >= shortest:
                force_end(scores, limits[rows] <= step)
            totals, beams, last = self.strategy.propose(scores, totals, self.width)
            history = _extend(history, beams, last)
            past_totals = _extend(past_totals, beams, totals)

            ends = last.eq(EOS)
            full = finished.add(rows, ends & totals.isfinite(), history, past_totals)
            totals = totals.masked_fill(ends | full.unsqueeze(1), -math.inf)
            totals, chosen = totals.topk(min(self.width, totals.size(1)))

            going_on = None
            if (step + 1) % check_every == 0:
                alive = _compacted(totals[:, 0].isfinite())
                if len(alive) == 0:
                    break
                if len(alive) < len(rows):
                    going_on = alive
                    rows, totals, chosen = rows[alive], totals[alive], chosen[alive]
                    beams, last = beams[alive], last[alive]
            last = last.gather(1, chosen)
            history = follow_beams(history, going_on, chosen)
            past_totals = follow_beams(past_totals, going_on, chosen)
            scorer.select(going_on, beams.gather(1, chosen))

        return finished.ranked(self.length_penalty)


def _steps_between_checks(device: torch.device) -> int:
    """Asking which sentences are done makes the host wait for a GPU, so there it is done rarely."""
    return 1 if device.type == "cpu" else 4


def _compacted(alive: Tensor) -> Tensor:
    """The indices in the mask `alive`, ordered so that few move: the last ones fill the gaps."""
    indices = alive.nonzero().squeeze(1)
    count = len(indices)
    places = torch.arange(count, device=alive.device)
    return places.masked_scatter(~alive[:count], indices.flip(0))


def _extend(past: Tensor, beams: Tensor, latest: Tensor) -> Tensor:
    return torch.cat([follow_beams(past, None, beams), latest.unsqueeze(2)], dim=2)


class _Finished:
    """The first `width` hypotheses to end for each sentence, kept on the device."""

    def __init__(self, sentences: int, width: int, length: int, device: torch.device) -> None:
        self.width = width
        self.counts = torch.zeros(sentences, dtype=torch.long, device=device)
        # The extra slot takes the writes of hypotheses that have not ended.
        self.tokens = torch.full((sentences, width + 1, length), PAD, device=device)
        self.totals = torch.zeros(sentences, width + 1, length, device=device)

    def add(self, rows: Tensor, ends: Tensor, history: Tensor, past_totals: Tensor) -> Tensor:
        """Record the leading continuations marked in `ends`; tell which sentences are full."""
        ends = ends[:, : self.width]
        counts = self.counts[rows].unsqueeze(1) + ends.cumsum(1)
        slots = (counts - 1).where(ends, self.width).clamp(max=self.width)
        where = (rows.unsqueeze(1), slots, slice(history.size(2)))
        self.tokens[where] = history[:, : self.width]
        self.totals[where] = past_totals[:, : self.width]
        self.counts[rows] = counts[:, -1]
        return counts[:, -1] >= self.width

    def ranked(self, length_penalty: float) -> NBest:
        if not self.counts.all():
            raise FloatingPointError("no translation has a finite score: are the weights finite?")
        tokens = trim(self.tokens[:, :-1])
        totals = self.totals[:, :-1, : tokens.size(2)]
        token_scores = (totals - F.pad(totals, (1, -1))).masked_fill(tokens.eq(PAD), 0)
        sizes = lengths(tokens)
        scores = per_token(token_scores.sum(2), sizes, length_penalty)
        scores = scores.masked_fill(sizes == 0, -math.inf)
        tokens[:, :, 0].masked_fill_(sizes == 0, EOS)  # so that empty slots can be scored safely
        return NBest(tokens, token_scores, scores).ranked_by(scores)
