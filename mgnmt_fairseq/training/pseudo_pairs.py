"""Completing monolingual text with translations of our own making."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from mgnmt_fairseq.decoding.em import EmDecoder
from mgnmt_fairseq.networks.keyed import Direction
from mgnmt_fairseq.networks.mirror import as_teacher
from mgnmt_fairseq.networks.tokens import BOS, EOS, PAD, lengths, stack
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


def complete_in_bulk(
    language: str,
    batches: Sequence[Tensor],
    languages: Sequence[str],
    translate: Callable[[Direction, Tensor], Tensor],
    search_tokens: int,
    length_multiple: int = 1,
) -> list[dict[str, Tensor]]:
    """Translate batches of one `language`, given from short to long, into all the others.

    A search takes several batches at once, since much of a step's time is the same for any number
    of sentences. The results are then sorted by their longest side, as real pairs are, and dealt
    into batches with as many sentences as the given ones. No random number is drawn, so a resumed
    run can translate them again and go on exactly.
    """
    searches = list(_searches(batches, search_tokens))
    sides = {language: _joined(batches)}
    for other in languages:
        if other != language:
            sides[other] = _joined([translate(Direction(language, other), x) for x in searches])
    sizes = torch.stack([lengths(side) for side in sides.values()]).amax(0)

    def batch_of(side: Tensor, rows: Tensor) -> Tensor:
        longest = int(lengths(side[rows]).max())
        return side[rows, : longest + -longest % length_multiple]

    return [
        {name: batch_of(side, rows) for name, side in sides.items()}
        for rows in sizes.argsort(stable=True).split([len(batch) for batch in batches])
    ]


def _searches(batches: Sequence[Tensor], most_tokens: int) -> Iterator[Tensor]:
    """Join neighbouring batches as long as they have at most so many tokens, with padding."""
    group: list[Tensor] = []
    for batch in batches:
        if group and (sum(map(len, group)) + len(batch)) * batch.size(1) > most_tokens:
            yield _joined(group)
            group = []
        group.append(batch)
    yield _joined(group)


def _joined(batches: Sequence[Tensor]) -> Tensor:
    width = max(batch.size(1) for batch in batches)
    return torch.cat([F.pad(batch, (0, width - batch.size(1)), value=PAD) for batch in batches])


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
