"""Completing monolingual text with the model's own translations."""

from collections.abc import Callable, Mapping

from torch import Tensor

from mgnmt_fairseq.decoding.em import EmDecoder
from mgnmt_fairseq.networks.keyed import Direction
from mgnmt_fairseq.networks.mirror import MirrorNetwork, as_teacher
from mgnmt_fairseq.networks.tokens import stack


def complete(
    network: MirrorNetwork,
    real: Mapping[str, Tensor],
    decoder_for: Callable[[Direction], EmDecoder],
) -> dict[str, Tensor]:
    """Translate into each language that `real` lacks (Zheng et al. 2020, Algorithm 1)."""
    sentences = dict(real)
    given = min(real)
    for language in network.languages:
        if language not in real:
            with as_teacher(network):
                translations = decoder_for(Direction(given, language))(real[given])
            tokens = stack([translation.candidates[0].tokens for translation in translations])
            sentences[language] = tokens.to(real[given].device)
    return sentences
