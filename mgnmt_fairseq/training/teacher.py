"""Completing monolingual text with pseudo translations, and the network that makes them."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional as F

from mgnmt_fairseq.decoding.em import EmDecoder
from mgnmt_fairseq.networks.keyed import Direction
from mgnmt_fairseq.networks.mirror import MirrorNetwork, as_teacher
from mgnmt_fairseq.networks.tokens import BOS, EOS, PAD, lengths, stack
from mgnmt_fairseq.text.checks import without_loops

Refresh = Literal["update", "average", "pass", "never"]

_AVERAGED_UPDATES = 200  # the time constant of the moving average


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
    """Translate a batch and cut its loops, which a student would learn and make more of."""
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


class Teacher:
    """The network that back-translates. `refresh` says when it takes the student's weights.

    With `external`, that frozen network translates instead.
    """

    def __init__(
        self,
        student: MirrorNetwork,
        decoder_for: Callable[[MirrorNetwork, Direction], EmDecoder],
        refresh: Refresh = "update",
        external: MirrorNetwork | None = None,
    ) -> None:
        self.student = student
        self.network = external or student
        self.refresh = refresh
        self._decoder_for = decoder_for
        self._has_snapshot = False

    def translate(self, direction: Direction, source: Tensor) -> Tensor:
        """The translations are on the device of `source`, wherever the network is."""
        decoder = self._decoder_for(self.network, direction)
        device = next(self.network.parameters()).device
        return best_translations(decoder, source.to(device)).to(source.device)

    def begin_pass(self, number: int) -> None:
        """Called as a pass over the monolingual text begins, counting from 0."""
        if self.refresh == "pass" or (number == 0 and self.refresh != "update"):
            self.load_state_dict(self.student.state_dict())

    @torch.no_grad()
    def update_average(self) -> None:
        """A moving average translates better than weights that are in motion."""
        if self.refresh == "average" and self._has_snapshot:
            weights = [weight.float() for weight in self.student.parameters()]
            torch._foreach_lerp_([*self.network.parameters()], weights, 1 / _AVERAGED_UPDATES)

    def state_dict(self) -> dict[str, Tensor]:
        """What a resumed run needs: the snapshot or the average, once there is one."""
        return self.network.state_dict() if self._has_snapshot else {}

    def load_state_dict(self, weights: Mapping[str, Tensor]) -> None:
        if not weights or self.refresh == "update":
            return
        if not self._has_snapshot:
            self.network = copy.deepcopy(self.student).requires_grad_(False).eval()
            # 16 bits would round an average's steps away. Converting also joins up a GRU's weights.
            usual = next(self.student.parameters()).dtype
            self.network.to(torch.float32 if self.refresh == "average" else usual)
            self._has_snapshot = True
        self.network.load_state_dict(weights)
