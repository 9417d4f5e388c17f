"""Word alignment from any translator: leave a source word out, and see which words suffer."""

from bisect import bisect_left
from collections.abc import Callable
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from mgnmt_fairseq.inference.masking.markup import WORD
from mgnmt_fairseq.inference.token_translator import TokenTranslator
from mgnmt_fairseq.networks.tokens import stack
from mgnmt_fairseq.text.subwords import SLOTS

_SURE = 100.0  # a loss that leaves no doubt
_NOISE = 1.0  # squared nats: a word that loses no more than this in all owes little to the source


@torch.no_grad()
def align_words(
    translator: TokenTranslator, source: str, output: str, encode: Callable[[str, int], Tensor]
) -> np.ndarray:
    """[source words, output words], in shares of at most 1 for each output word.

    `encode` takes a text and its side, 0 or 1.
    """
    if output == source:
        return np.eye(len(WORD.findall(source)))
    erased = (source[: word.start()] + source[word.end() :] for word in WORD.finditer(source))
    variants = [encode(" ".join(text.split()), 0) for text in (source, *erased)]
    x, y = stack(variants).to(translator.device), encode(output, 1).to(translator.device)
    scores = translator.backend.log_probs(x, y.expand(len(x), -1))[:, :-1].cpu().numpy()

    # Spaces aside, the subwords and the words spell the same text.
    word_ends = list(accumulate(len("".join(word.split())) for word in WORD.findall(output)))
    pieces, losses = (
        translator.target.subwords.split(output),
        np.zeros((len(x) - 1, len(word_ends))),
    )
    for place, loss in enumerate((scores[:1] - scores[1:]).T):
        before, upto = (
            len("".join(translator.target.subwords.join(pieces[:end]).split()))
            for end in (place, place + 1)
        )
        last = min(bisect_left(word_ends, max(upto, before + 1)), len(word_ends) - 1)
        first = min(bisect_left(word_ends, before + 1), last)
        losses[:, first : last + 1] += loss[:, None]
    losses = losses.clip(0) ** 2
    for column, word in enumerate(WORD.findall(output)):
        if word in SLOTS:  # whose source is known
            losses[:, column] = [_SURE * (each == word) for each in WORD.findall(source)]
    return losses / (losses.sum(0) + _NOISE)
