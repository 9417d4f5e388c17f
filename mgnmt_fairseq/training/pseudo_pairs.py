"""Completing monolingual text with translations of our own making."""

from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from mgnmt_fairseq.decoding.em import EmDecoder
from mgnmt_fairseq.networks.keyed import Direction
from mgnmt_fairseq.networks.mirror import as_teacher
from mgnmt_fairseq.networks.tokens import BOS, EOS, stack
from mgnmt_fairseq.text.checks import without_loops


def complete(
    real: Mapping[str, Tensor],
    languages: Sequence[str],
    translate: Callable[[Direction, Tensor], Tensor],
) -> dict[str, Tensor]:
    """Translate into each language that `real` lacks (Zheng et al. 2020, Algorithm 1).

    The third side of a pair is translated from one of the two, chosen at random.
    """
    sentences, sources = dict(real), sorted(real)
    for language in languages:
        if language not in real:
            given = sources[int(torch.randint(len(sources), ()))]
            sentences[language] = translate(Direction(given, language), real[given])
    return sentences


def best_translations(decoder: EmDecoder, source: Tensor) -> Tensor:
    """Without loops, which a model would learn from and then make more of."""
    (network,) = decoder.ensemble.networks
    try:
        with as_teacher(network):
            translations = decoder(source)
    except FloatingPointError:  # empty translations, since a rank that gave up would stall the rest
        return source.new_full((len(source), 1), EOS)
    sources = (row[: row.index(EOS)] for row in source.tolist())
    outputs = (each.candidates[0].tokens.tolist()[:-1] for each in translations)
    kept = [
        torch.tensor([*without_loops(y, x), EOS]) for y, x in zip(outputs, sources, strict=True)
    ]
    return stack(kept).to(source.device)


def tagged(tokens: Tensor) -> Tensor:
    """Mark sentences as synthetic (Caswell et al. 2019) with <s>, which nothing else uses."""
    return F.pad(tokens, (1, 0), value=BOS)
