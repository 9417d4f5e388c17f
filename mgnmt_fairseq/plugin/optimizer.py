"""The optimizer `mirror_muon`."""

import ast
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, List

from fairseq.dataclass import FairseqDataclass
from fairseq.optim import FairseqOptimizer, register_optimizer
from omegaconf import II
from torch import Tensor, nn

from mgnmt_fairseq.flags import flag, require_range
from mgnmt_fairseq.networks.embedding import Embedding
from mgnmt_fairseq.plugin.patches import run_config
from mgnmt_fairseq.training.muon import Muon

_TABLES = "embeddings"
_UNROUNDED = "unrounded_weights"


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
        """With the float32 weights of a 16-bit run, which fairseq omits and resuming needs."""
        state, common = super().state_dict(), run_config(self.cfg).common
        if common.bf16 or common.fp16:
            state[_UNROUNDED] = [weight.detach() for weight in self.params]
        return state

    def load_state_dict(self, state_dict: dict[str, Any], *args: Any, **kwargs: Any) -> None:
        super().load_state_dict(state_dict, *args, **kwargs)
        for weight, saved in zip(self.params, state_dict.get(_UNROUNDED, ()), strict=False):
            weight.data.copy_(saved)
