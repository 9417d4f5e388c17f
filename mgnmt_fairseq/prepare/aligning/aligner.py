"""Aligning sentences in passes, each of which learns from the sure beads of the one before."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import TypeAlias

import numpy as np

from mgnmt_fairseq.prepare.aligning.evidence import Endings, Evidence, Lengths, Texts, Times
from mgnmt_fairseq.prepare.aligning.lattice import (
    SHAPES,
    Bead,
    Places,
    Scores,
    band,
    likely_beads,
)
from mgnmt_fairseq.prepare.aligning.shared_words import SharedWords

Spans: TypeAlias = tuple[range, range]  # where a document and its translation lie among all

_MOST_PASSES = 5
_SETTLED = 0.03  # the share of the sure beads that may still change in the last pass
_SURE = 0.7  # the probability from which a bead is learnt from
_KEPT = 0.5  # two beads that share a sentence cannot both be likelier than this
_LEAST_RELATEDNESS = -1.5  # log-likelihood ratio; under 0, since the user says they are related
_FIRST_SKIP_RATE = 0.02  # of the sentences, that have no counterpart
_TRUST_IN_GUESS = 20  # beads


def align(
    documents: Sequence[Texts], drafts: Sequence[Sequence[str]] = ((), ())
) -> list[list[Bead]]:
    """The beads of each pair of documents, in order. Unrelated documents have none.

    What is learnt from one pair helps with all others. `drafts` may hold, for each side, a model's
    translation of every sentence of every document.
    """
    texts = [s for each in documents for s in each[0]], [s for each in documents for s in each[1]]
    if not all(texts):
        return [[] for _ in documents]
    starts = [accumulate([len(each[side]) for each in documents], initial=0) for side in (0, 1)]
    spans = [(range(*x), range(*y)) for x, y in zip(*map(pairwise, starts), strict=True)]
    model = _Model(texts, spans, drafts)
    found: list[list[Bead]] = [[] for _ in spans]
    for remaining in reversed(range(_MOST_PASSES)):
        before = {bead.sides for beads in found for bead in _sure(beads)}
        found = [model.beads(each, _sure(old)) for each, old in zip(spans, found, strict=True)]
        sure = {bead.sides for beads in found for bead in _sure(beads)}
        if not remaining or len(sure - before) <= _SETTLED * len(sure):
            break
        model.learn([bead for beads in found for bead in beads])
    return [
        [_within(bead, each) for bead in beads if bead.probability > _KEPT]
        for beads, each in zip(found, spans, strict=True)
    ]


class _Model:
    """All the evidence, and how common each shape of bead and each side's omissions are."""

    def __init__(
        self, texts: Texts, spans: Sequence[Spans], drafts: Sequence[Sequence[str]]
    ) -> None:
        self._words = SharedWords(texts, drafts)
        self._evidence: list[Evidence] = [self._words, Lengths(texts), Endings(texts)]
        timed = [
            (sources, targets)
            for sources, targets in spans
            if sources
            and targets
            and np.isfinite(texts[0][sources[0]].start + texts[1][targets[0]].start)
        ]
        if timed:
            self._evidence.append(Times(texts, timed))
        self._sizes = [len(side) for side in texts]
        self._shapes = np.array(list(SHAPES.values()))
        self._skips = [_FIRST_SKIP_RATE] * 2

    def beads(self, spans: Spans, sure: Sequence[Bead]) -> list[Bead]:
        hints = [*self._words.hints(*spans), *((b.source.start, b.target.start) for b in sure)]
        skips = [math.log(rate) for rate in self._skips]
        beads, relatedness = likely_beads(band(*spans, hints), self._scores, skips)
        return beads if relatedness > _LEAST_RELATEDNESS else []

    def learn(self, beads: Sequence[Bead]) -> None:
        for evidence in self._evidence:
            evidence.learn(_sure(beads))
        shapes: dict[tuple[int, int], float] = dict.fromkeys(SHAPES, 0)
        paired = [np.zeros(size) for size in self._sizes]
        for bead in beads:
            shapes[len(bead.source), len(bead.target)] += bead.probability
            for side, places in zip(paired, bead.sides, strict=True):
                side[places.start : places.stop] += bead.probability
        total = sum(shapes.values()) + _TRUST_IN_GUESS
        self._shapes = (
            np.array([n + _TRUST_IN_GUESS * SHAPES[s] for s, n in shapes.items()]) / total
        )
        # A whole passage without a counterpart counts once.
        gaps = [(side[:-1] * (1 - side[1:])).clip(min=0).sum() for side in paired]
        self._skips = [(count + _TRUST_IN_GUESS * _FIRST_SKIP_RATE) / total for count in gaps]

    def _scores(self, rows: Places, columns: Places) -> Scores:
        scores: Scores = np.log(self._shapes)[:, None, None]
        for evidence in self._evidence:
            scores = scores + evidence.scores(rows, columns)
        return scores


def _sure(beads: Sequence[Bead]) -> list[Bead]:
    return [bead for bead in beads if bead.probability > _SURE]


def _within(bead: Bead, spans: Spans) -> Bead:
    """The bead with its places counted from the start of its own documents."""
    source, target = (
        range(places.start - span.start, places.stop - span.start)
        for places, span in zip(bead.sides, spans, strict=True)
    )
    return Bead(source, target, bead.probability)
