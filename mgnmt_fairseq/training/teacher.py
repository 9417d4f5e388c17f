"""The network that makes pseudo translations: the student, its past, its average, or another."""

import copy
from collections.abc import Callable, Mapping
from typing import Literal

import torch
from torch import Tensor

from mgnmt_fairseq.decoding.em import EmDecoder
from mgnmt_fairseq.networks.keyed import Direction
from mgnmt_fairseq.networks.mirror import MirrorNetwork
from mgnmt_fairseq.training import pseudo_pairs

Refresh = Literal["update", "average", "pass", "never"]

_AVERAGED_UPDATES = 200  # the time constant of the moving average


class Teacher:
    """Only reads the student. `refresh` says when it takes the student's weights.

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
        return pseudo_pairs.best_translations(decoder, source.to(device)).to(source.device)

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
