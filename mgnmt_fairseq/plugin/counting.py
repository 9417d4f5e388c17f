"""--counted-embeddings: the text that is counted, and the tables that get the result."""

import logging
import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from mgnmt_fairseq.networks.mirror import MirrorNetwork
from mgnmt_fairseq.networks.tokens import PAD
from mgnmt_fairseq.plugin.data.corpus import Corpus
from mgnmt_fairseq.training.counted_embeddings import counted_embeddings

logger = logging.getLogger(__name__)

# More text than this would take longer than it gains.
_MOST_TOKENS = 8_000_000  # of each language
_MOST_PAIRED_TOKENS = 1_000_000
_LONGEST_LINE = 1024  # tokens: aligning a pair takes the square of that in memory
_BATCH_CELLS = 200_000  # lines times the square of their length, in one batch


@torch.no_grad()
def initialise_from_counts(
    network: MirrorNetwork, parallel: Sequence[Corpus], monolingual: Sequence[Corpus]
) -> None:
    first, second = network.languages
    one, other = (_running_text(name, [*parallel, *monolingual]) for name in (first, second))
    pairs = [(each[first], each[second]) for each in _batches(parallel, _MOST_PAIRED_TOKENS)]
    tables = network.embedding(first), network.embedding(second)
    random = tables[0].weight.float().cpu(), tables[1].weight.float().cpu()
    counted = counted_embeddings((one, other), pairs, random, is_shared=tables[0] is tables[1])
    for table, values in zip(tables, counted, strict=True):
        for weight in table.parameters():
            weight.copy_(values)
            if torch.distributed.is_initialized():  # unlike machines would round differently
                torch.distributed.broadcast(weight.data, src=0)
    logger.info(f"counted embeddings from {len(one):,} {first} and {len(other):,} {second} tokens")


def _running_text(language: str, corpora: Sequence[Corpus]) -> Tensor:
    sides = [Corpus({language: text.sides[language]}) for text in corpora if language in text.sides]
    batches = (batch[language] for batch in _batches(sides, _MOST_TOKENS))
    return torch.cat([tokens[tokens.ne(PAD)].int() for tokens in batches])


def _batches(corpora: Sequence[Corpus], most_tokens: int) -> Iterator[dict[str, Tensor]]:
    """Evenly spaced lines with about `most_tokens` or fewer, in batches of like length."""
    tokens = sum(text.tokens for text in corpora)
    for corpus in corpora:
        lines = np.arange(0, len(corpus), max(tokens / most_tokens, 1)).astype(int)
        lines = lines[corpus.sizes(lines) <= _LONGEST_LINE]
        lines = lines[corpus.sizes(lines).argsort(kind="stable")]
        while len(lines):
            count = math.ceil(_BATCH_CELLS / int(corpus.sizes(lines[-1:])[0]) ** 2)
            yield corpus.batch(lines[-count:].tolist(), length_multiple=1)
            lines = lines[:-count]
