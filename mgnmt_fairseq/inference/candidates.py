"""Translations as text, each with the parts that add up to its score."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

import torch
from torch import Tensor

from mgnmt_fairseq.decoding.em import EmDecoder, Translation
from mgnmt_fairseq.decoding.hypotheses import per_token
from mgnmt_fairseq.decoding.reranking import TERMS
from mgnmt_fairseq.inference.token_translator import TokenTranslator
from mgnmt_fairseq.networks.tokens import lengths, stack
from mgnmt_fairseq.text.segments import rejoin


@dataclass(frozen=True)
class Candidate:
    """A translation. Its `score` is the sum of its `parts`: weighted log-probabilities."""

    text: str
    score: float
    parts: Mapping[str, float]


@torch.no_grad()
def explain(
    way: TokenTranslator, decoder: EmDecoder, source: Tensor, translation: Translation, count: int
) -> list[Candidate]:
    found = translation.candidates[:count]
    x = source.expand(len(found), -1).to(way.device)
    y = stack([candidate.tokens for candidate in found]).to(way.device)
    latents = [None if z is None else z.expand(-1, len(found), -1) for z in translation.latents]
    alone = decoder.ensemble.translator(x, latents).score(y).sum(1)
    alone = decoder.reranker.forward * per_token(alone, lengths(y), decoder.search.length_penalty)

    candidates = []
    for rank, hypothesis in enumerate(found):
        terms = (
            [0.0] * len(TERMS) if translation.terms is None else translation.terms[rank].tolist()
        )
        added = {name: term for name, term in zip(TERMS, terms, strict=True) if term}
        added.pop("forward", None)
        of_search = hypothesis.score - sum(added.values())
        parts = {"translator": of_search}
        if decoder.ensemble.fusion_weight or decoder.ensemble.external.fusion_weight:
            parts = {"translator": float(alone[rank]), "fusion": of_search - float(alone[rank])}
        candidates.append(
            Candidate(way.target.decode(hypothesis.tokens), hypothesis.score, parts | added)
        )
    return candidates


def of_whole_line(segments: Sequence[Sequence[Candidate]]) -> list[Candidate]:
    """The n-th candidates of a line's segments, joined, with the mean of their scores."""
    return [
        Candidate(
            rejoin([each.text for each in row]),
            fmean(each.score for each in row),
            {name: fmean(each.parts.get(name, 0) for each in row) for name in row[0].parts},
        )
        for row in zip(*segments, strict=False)
    ]
