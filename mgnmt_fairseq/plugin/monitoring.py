"""Watching a run for batches that are not finite, and for a posterior that has collapsed."""

import logging
from collections.abc import Mapping
from statistics import fmean

import torch
from torch import Tensor, nn

logger = logging.getLogger(__name__)

_MOST_BAD_IN_A_ROW = 50


def drop_bad_gradients(model: nn.Module, loss: Tensor, log: dict[str, Tensor]) -> dict[str, Tensor]:
    """Zero this update's gradients if they are not finite, and return the log to keep.

    It acts between the backward pass and the sum over ranks, so that no rank waits for another.
    """
    gradients = [weight.grad for weight in model.parameters() if weight.grad is not None]
    norm = nn.utils.get_total_norm(gradients)
    is_bad = ~(loss.detach() + norm).isfinite()
    if is_bad:
        for gradient in () if norm.isfinite() else gradients:  # ranks that have summed will agree
            gradient.zero_()
        log = {name: torch.zeros_like(value) for name, value in log.items()}
    return {**log, "bad_batches": is_bad.long()}


class TrainingMonitor:
    def __init__(self) -> None:
        self.bad_in_a_row = 0
        self.collapse = CollapseAlarm()

    def observe(self, log: Mapping[str, Tensor]) -> None:
        """Take note of one training batch."""
        if not log.get("bad_batches"):
            self.bad_in_a_row = 0
            if "kl" in log:
                self.collapse.observe(float(log["kl"] / log["nsentences"]))
            return
        self.bad_in_a_row += 1
        if self.bad_in_a_row >= _MOST_BAD_IN_A_ROW:
            raise RuntimeError(
                f"training has diverged: {self.bad_in_a_row} batches in a row had no finite loss "
                "or gradient. Resume from an earlier checkpoint with a lower --lr"
            )
        logger.warning("skipping a batch whose loss or gradient is not finite")


class CollapseAlarm:
    """Warns, once for each collapse, when z has carried next to nothing for a while."""

    WINDOW = 50  # batches
    THRESHOLD = 0.1  # nats a sentence

    def __init__(self) -> None:
        self.recent: list[float] = []
        self.collapsed = False
        self.grace = self.WINDOW  # a new posterior begins at the prior

    def observe(self, kl: float) -> None:
        if self.grace:
            self.grace -= 1
            return
        self.recent.append(kl)
        if len(self.recent) < self.WINDOW:
            return
        mean = fmean(self.recent)
        self.recent.clear()
        if mean < self.THRESHOLD and not self.collapsed:
            logger.warning(
                f"the posterior has collapsed: KL is {mean:.3f} nats a sentence, so z is unused. "
                "Raise --free-bits, --kl-anneal-updates or --word-dropout"
            )
        self.collapsed = mean < self.THRESHOLD
