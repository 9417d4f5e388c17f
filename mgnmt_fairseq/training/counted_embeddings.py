"""First embeddings from counts, which take seconds for all of the monolingual text.

A token is described by its neighbours (Levy and Goldberg 2014) and by those of its translations,
so that words alike in use begin close together, within a language and across the two.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from mgnmt_fairseq.networks.tokens import PAD

_OFFSETS = (-2, -1, 1, 2)
_NEIGHBOURS = 500  # only the most frequent tokens count as neighbours
_LINKED = 6000  # tokens of a language that get translations, which bounds the table's memory
_ALIGNMENT_PASSES = 3
_PULL_OF_DIAGONAL = 2.0  # half that of Dyer et al. 2013, so that any word order can be learnt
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
    (rows, columns), links = _links(batches, sizes)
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


def _links(batches: Sequence[Pair], sizes: Sequence[int]) -> tuple[list[Tensor], Tensor]:
    """The frequent tokens of each side, and how often each two translate each other.

    It is IBM Model 1 with a preference for the diagonal, in both directions at once.
    """
    frequent, ranks = [], []
    for side, size in enumerate(sizes):
        tokens = torch.cat([batch[side].flatten() for batch in batches])
        counts = tokens[tokens.ne(PAD)].bincount(minlength=size)
        most = min(int(counts.count_nonzero()), _LINKED)
        ranks.append(_ranks(counts, most))
        frequent.append(ranks[-1].argsort()[:most])

    affinity = torch.ones(len(frequent[0]) + 1, len(frequent[1]) + 1)
    for done in range(1, _ALIGNMENT_PASSES + 1):
        links = torch.zeros_like(affinity)
        for x, y in batches:
            cells = ranks[0][x].unsqueeze(2) * links.size(1) + ranks[1][y].unsqueeze(1)
            weights = affinity.take(cells) * _closeness(x, y)
            agreed = weights / (_totals(weights, 1) * _totals(weights, 2)).sqrt_()
            links.view(-1).index_add_(0, cells.flatten(), agreed.flatten())
        if done < _ALIGNMENT_PASSES:
            by_row, by_column = _totals(links, 1).sqrt(), _totals(links, 0).sqrt()
            affinity = links.div_(by_row).div_(by_column)
    return frequent, links[:-1, :-1]


def _closeness(x: Tensor, y: Tensor) -> Tensor:
    """[sentences, x's length, y's length]: 1 at the same share of both sentences, 0 at padding."""
    in_x, in_y = x.ne(PAD).unsqueeze(2), y.ne(PAD).unsqueeze(1)
    apart = in_x.cumsum(1) / in_x.sum(1, keepdim=True) - in_y.cumsum(2) / in_y.sum(2, keepdim=True)
    return apart.abs_().mul_(-_PULL_OF_DIAGONAL).exp_() * (in_x & in_y)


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


def _totals(weights: Tensor, dim: int) -> Tensor:
    return weights.sum(dim, keepdim=True).clamp(min=1e-15)
