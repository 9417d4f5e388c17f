"""Going on after a batch whose loss or gradients are not finite."""

import logging
from typing import Any

import torch
from torch import Tensor, nn

logger = logging.getLogger(__name__)


class BadBatchGuard:
    """Acts between the backward pass and the sum over ranks, so that no rank waits for another."""

    MOST_IN_A_ROW = 50

    def __init__(self) -> None:
        self.in_a_row = 0

    def checked_log(self, model: nn.Module, loss: Tensor, log: dict[str, Any]) -> dict[str, Any]:
        """Drop the gradients gathered for this update if they are spoilt, and mend the log."""
        gradients = [weight.grad for weight in model.parameters() if weight.grad is not None]
        norm = nn.utils.get_total_norm(gradients)
        if (loss.detach() + norm).isfinite():
            self.in_a_row = 0
            return {**log, "bad_batches": 0}

        self.in_a_row += 1
        if self.in_a_row >= self.MOST_IN_A_ROW:
            raise RuntimeError(
                f"training has diverged: {self.in_a_row} batches in a row had no finite loss or "
                "gradient. Resume from an earlier checkpoint with a lower --lr"
            )
        logger.warning("skipping a batch whose loss or gradient is not finite")
        for gradient in () if norm.isfinite() else gradients:  # ranks that have summed will agree
            gradient.zero_()
        blank = {k: torch.zeros_like(v) if torch.is_tensor(v) else 0 for k, v in log.items()}
        return {**blank, "bad_batches": 1}
