"""First embeddings from counts, which take seconds for all of the monolingual text.

A token is described by its neighbours (Levy and Goldberg 2014) and by those of its translations,
so that words alike in use begin close together, within a language and across the two.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from mgnmt_fairseq.networks.tokens import PAD
from mgnmt_fairseq.text.word_alignment import count_links

_OFFSETS = (-2, -1, 1, 2)
_NEIGHBOURS = 500  # only the most frequent tokens count as neighbours
_HALF_TRUSTED = 5  # occurrences, at which counts give a token half of what they could
_COUNTED_PART = 0.9  # of an embedding's length; the random rest tells synonyms apart

Pair = tuple[Tensor, Tensor]


def counted_embeddings(
    texts: Pair, batches: Sequence[Pair], tables: Pair, is_shared: bool
) -> Sequence[Tensor]:
    """What should take the place of the random `tables` [vocabulary, width] of two languages.

    `texts` holds the running tokens of each, and `batches` their sentence pairs.
    """
    sizes, width = [len(table) for table in tables], tables[0].size(1)
    counts = [text.bincount(minlength=size) for text, size in zip(texts, sizes, strict=True)]
    first, second = (
        _principal_components(_neighbour_profiles(text, count), 2 * width)
        for text, count in zip(texts, counts, strict=True)
    )
    frequent, table = count_links([(x.numpy(), y.numpy()) for x, y in batches], PAD)
    rows, columns, links = map(torch.from_numpy, (*frequent, table))
    described = [
        torch.cat([first, _mean_of_linked(links, rows, second[columns], len(first))], dim=1),
        torch.cat([_mean_of_linked(links.t(), columns, first[rows], len(second)), second], dim=1),
    ]
    if is_shared:
        share = counts[0] / (counts[0] + counts[1]).clamp(min=1)
        described = [described[1].lerp(described[0], share.unsqueeze(1))]
        counts = [counts[0] + counts[1]]

    features, count = torch.cat(described), torch.cat(counts).unsqueeze(1)
    directions = _principal_components(features - features.mean(0), width, power=0.5)
    rotation = torch.linalg.qr(torch.randn(width, width)).Q  # Adam expects features of one scale
    part = _COUNTED_PART * count / (count + _HALF_TRUSTED)
    random = torch.cat(tables[: len(counts)])
    mixed = part * F.normalize(directions) @ rotation + (1 - part**2).sqrt() * random
    return [mixed, mixed] if is_shared else mixed.split(sizes)


def _neighbour_profiles(text: Tensor, counts: Tensor) -> Tensor:
    """Each token's positive mutual information with its neighbours, as a unit vector."""
    neighbour = _ranks(counts, _NEIGHBOURS)[text]
    blocks = []
    for offset in _OFFSETS:
        cells = neighbour.roll(-offset).add_(text, alpha=_NEIGHBOURS + 1)
        seen = cells.bincount(minlength=len(counts) * (_NEIGHBOURS + 1))
        seen = seen.view(len(counts), -1).float()
        expected = seen.sum(1, keepdim=True) * seen.sum(0) / len(text)
        information = seen.log1p_().sub_(expected.log1p_()).clamp_(min=0)
        blocks.append(information[:, :-1] / abs(offset) ** 0.5)
    return F.normalize(torch.cat(blocks, dim=1))


def _mean_of_linked(links: Tensor, tokens: Tensor, features: Tensor, vocabulary: int) -> Tensor:
    """For each of `tokens`, the mean features of its translations. It shrinks if they are few."""
    means = links @ features / (links.sum(1, keepdim=True) + 1)
    return means.new_zeros(vocabulary, means.size(1)).index_copy_(0, tokens, means)


def _principal_components(features: Tensor, count: int, power: float = 1.0) -> Tensor:
    """[rows, count], each component scaled by its singular value to that `power`."""
    left, values, _ = torch.svd_lowrank(features, min(count, *features.shape))
    return F.pad(left * values**power, (0, count - len(values)))


def _ranks(counts: Tensor, most: int) -> Tensor:
    """Each token's place by frequency. All but the first `most` share the place after them."""
    return counts.argsort(descending=True, stable=True).argsort().clamp(max=most)
