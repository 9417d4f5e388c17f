"""Translations as text, each with the parts that add up to its score."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

import torch
from torch import Tensor

from mgnmt_fairseq.decoding.em import EmDecoder, Translation
from mgnmt_fairseq.decoding.hypotheses import per_token
from mgnmt_fairseq.decoding.reranking import TERMS
from mgnmt_fairseq.inference.faults import Fault
from mgnmt_fairseq.networks.tokens import lengths, stack
from mgnmt_fairseq.text.messages import Message, written
from mgnmt_fairseq.text.segments import rejoin


@dataclass(frozen=True)
class Candidate:
    """A translation. Its `score` is the sum of its `parts`: weighted log-probabilities."""

    text: str
    score: float
    parts: Mapping[str, float]


@dataclass(frozen=True)
class Result:
    """The translation of a message, with what had to be mended in it.

    `candidates` and `alternatives` are empty unless several translations were asked for. Then
    the first candidate is this translation, and the alternatives are the others as messages.
    """

    message: Message
    faults: tuple[Fault, ...] = ()
    candidates: tuple[Candidate, ...] = ()
    alternatives: tuple[Message, ...] = ()

    @property
    def text(self) -> str:
        return written(self.message)


@torch.no_grad()
def score_parts(
    decoder: EmDecoder, source: Tensor, translation: Translation, ranks: Sequence[int]
) -> list[dict[str, float]]:
    """For each candidate of `ranks`, the terms of its score. `source` is on the model's device."""
    found = [translation.candidates[rank] for rank in ranks]
    x = source.expand(len(found), -1)
    y = stack([candidate.tokens for candidate in found]).to(source.device)
    latents = [None if z is None else z.expand(-1, len(found), -1) for z in translation.latents]
    alone = decoder.ensemble.translator(x, latents).score(y).sum(1)
    alone = decoder.reranker.forward * per_token(alone, lengths(y), decoder.search.length_penalty)

    all_parts = []
    for rank, hypothesis, unfused in zip(ranks, found, alone.tolist(), strict=True):
        terms = (
            [0.0] * len(TERMS) if translation.terms is None else translation.terms[rank].tolist()
        )
        added = {name: term for name, term in zip(TERMS, terms, strict=True) if term}
        added.pop("forward", None)
        of_search = hypothesis.score - sum(added.values())
        parts = {"translator": of_search}
        if decoder.ensemble.fusion_weight or decoder.ensemble.external.fusion_weight:
            parts = {"translator": unfused, "fusion": of_search - unfused}
        all_parts.append(parts | added)
    return all_parts


def of_whole_line(
    layout: Sequence[str], sentences: Sequence[Sequence[Candidate]]
) -> list[Candidate]:
    """The n-th candidates of a line's sentences, joined, with the mean of their scores.

    A sentence that has fewer repeats its last. A line with nothing to translate scores 0.
    """
    if not sentences:
        return [Candidate(layout[0], 0.0, {})] if layout[0].strip() else []
    rows = (
        [candidates[min(rank, len(candidates) - 1)] for candidates in sentences]
        for rank in range(max(map(len, sentences)))
    )
    return [
        Candidate(
            rejoin(layout, [each.text for each in row]),
            fmean(each.score for each in row),
            {name: fmean(each.parts.get(name, 0) for each in row) for name in row[0].parts},
        )
        for row in rows
    ]
