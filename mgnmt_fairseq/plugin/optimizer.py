"""The optimizer `mirror_muon` and the learning-rate schedule `mirror_budget`."""

import ast
import math
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, List, Optional

import torch
from fairseq.dataclass import FairseqDataclass
from fairseq.logging import metrics
from fairseq.optim import FairseqOptimizer, register_optimizer
from fairseq.optim.lr_scheduler import FairseqLRScheduler, register_lr_scheduler
from omegaconf import II
from torch import Tensor, nn

from mgnmt_fairseq.flags import flag, require_range
from mgnmt_fairseq.networks.embedding import Embedding
from mgnmt_fairseq.plugin.patches import run_config
from mgnmt_fairseq.training.muon import Muon

_TABLES = "embeddings"
_UNROUNDED = "unrounded_weights"

_WARMUP_SHARE = 0.05
_FLOOR = 1e-3  # of the peak: the first and the last update still count


@dataclass
class MuonConfig(FairseqDataclass):
    momentum: float = flag(0.95, "momentum of the weight matrices")
    adam_betas: str = flag("(0.9, 0.98)", "Adam's betas, for embeddings, biases and norms")
    weight_decay: float = flag(0.0, "decoupled weight decay")
    lr: List[float] = II("optimization.lr")


def mark_embeddings(network: nn.Module) -> None:
    """Mark embedding tables for Adam, by an attribute that fairseq keeps on its float32 copies."""
    for module in network.modules():
        if isinstance(module, Embedding):
            for table in module.parameters():
                table.param_group = _TABLES  # type: ignore[attr-defined]


@register_optimizer("mirror_muon", dataclass=MuonConfig)
class MirrorMuon(FairseqOptimizer):
    def __init__(self, cfg: MuonConfig, params: Iterable[nn.Parameter]) -> None:
        super().__init__(cfg)
        require_range(cfg, ["momentum"], 0, 1)
        matrices: list[nn.Parameter] = []
        others: list[nn.Parameter] = []
        for parameter in params:
            is_table = getattr(parameter, "param_group", None) == _TABLES
            (matrices if parameter.dim() == 2 and not is_table else others).append(parameter)
        self._optimizer = Muon(matrices, others, **self.optimizer_config)

    @property
    def optimizer_config(self) -> dict[str, Any]:
        return {
            "lr": self.cfg.lr[0],
            "momentum": self.cfg.momentum,
            "betas": ast.literal_eval(self.cfg.adam_betas),
            "weight_decay": self.cfg.weight_decay,
        }

    def clip_grad_norm(self, max_norm: float, aggregate_norm_fn: Any = None) -> Tensor:
        """Clip all gradients in a few calls, where fairseq makes one for each tensor."""
        return nn.utils.clip_grad_norm_(list(self.params), max_norm or math.inf)

    def state_dict(self) -> dict[str, Any]:
        """Add the float32 weights of a 16-bit run, which fairseq omits and resuming needs."""
        state, common = super().state_dict(), run_config(self.cfg).common
        if common.bf16 or common.fp16:
            state[_UNROUNDED] = [weight.detach() for weight in self.params]
        return state

    def load_state_dict(self, state_dict: dict[str, Any], *args: Any, **kwargs: Any) -> None:
        super().load_state_dict(state_dict, *args, **kwargs)
        for weight, saved in zip(self.params, state_dict.get(_UNROUNDED, ()), strict=False):
            weight.data.copy_(saved)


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
