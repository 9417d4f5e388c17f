"""The learning-rate schedule `mirror_budget`."""

import time
from dataclasses import dataclass
from typing import Any, List, Optional

import torch
from fairseq.dataclass import FairseqDataclass
from fairseq.logging import metrics
from fairseq.optim import FairseqOptimizer
from fairseq.optim.lr_scheduler import FairseqLRScheduler, register_lr_scheduler
from omegaconf import II

from mgnmt_fairseq.flags import flag, require_range
from mgnmt_fairseq.plugin.patches import run_config

_WARMUP_SHARE = 0.05
_FLOOR = 1e-3  # of the peak: the first and the last update still count


@dataclass
class BudgetConfig(FairseqDataclass):
    budget_minutes: Optional[float] = flag(None, "end the run after this much training time")
    warmup_updates: Optional[int] = flag(None, "default: the first twentieth of the budget")
    lr: List[float] = II("optimization.lr")


@register_lr_scheduler("mirror_budget", dataclass=BudgetConfig)
class BudgetSchedule(FairseqLRScheduler):
    """Rises, then falls linearly to reach zero at --max-update or --budget-minutes."""

    def __init__(self, cfg: BudgetConfig, optimizer: FairseqOptimizer) -> None:
        super().__init__(cfg, optimizer)
        require_range(cfg, ("budget_minutes", "warmup_updates"), 0)
        self.optimization = run_config(cfg).optimization
        self.max_update = self.optimization.max_update
        if not (self.max_update or cfg.budget_minutes):
            raise ValueError("--lr-scheduler mirror_budget needs --max-update or --budget-minutes")
        if len(cfg.lr) > 1:
            raise ValueError("--lr takes one value with --lr-scheduler mirror_budget")
        self.device = next(iter(optimizer.params)).device
        self.began = time.monotonic()

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "seconds": time.monotonic() - self.began}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self.began = time.monotonic() - state_dict.get("seconds", 0)

    def step_update(self, num_updates: int) -> float:
        progress = num_updates / self.max_update if self.max_update else 0.0
        if self.cfg.budget_minutes:
            progress = max(progress, self._seconds() / (60 * self.cfg.budget_minutes))
            if progress >= 1:
                self.optimization.max_update = max(num_updates, 1)  # fairseq then saves, and stops
        metrics.log_scalar("progress", min(progress, 1), weight=0, round=4)

        warmup = self.cfg.warmup_updates
        rise = progress / _WARMUP_SHARE if warmup is None else (num_updates + 1) / (warmup + 1)
        fall = (1 - progress) / (1 - _WARMUP_SHARE)
        rate = self.cfg.lr[0] * max(min(rise, fall, 1), _FLOOR)
        self.optimizer.set_lr(rate)
        return rate

    def _seconds(self) -> float:
        """Training time by the first rank's clock, so that every rank gets the same rate."""
        seconds = time.monotonic() - self.began
        if not torch.distributed.is_initialized():
            return seconds
        shared = torch.tensor(seconds, dtype=torch.float64, device=self.device)
        torch.distributed.broadcast(shared, src=0)
        return float(shared)
