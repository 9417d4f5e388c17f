"""A --user-dir that extends the plugin. docs/extending.md explains it."""

from argparse import Namespace
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from fairseq.criterions import register_criterion
from fairseq.logging import metrics
from fairseq.models import ARCH_CONFIG_REGISTRY, register_model_architecture
from fairseq.tasks import FairseqTask
from torch import Tensor

from mgnmt_fairseq.plugin.criterion import Batch, MirrorElbo, MirrorElboConfig
from mgnmt_fairseq.plugin.model import MirrorModel


@register_model_architecture("mirror", "mgnmt_wide_z")
def mgnmt_wide_z(args: Namespace) -> None:
    args.latent_dim = getattr(args, "latent_dim", None) or 64
    ARCH_CONFIG_REGISTRY["mgnmt_tiny"](args)


@dataclass
class AgreementConfig(MirrorElboConfig):
    agreement_weight: float = field(default=0.1, metadata={"help": "weight of the new term"})


@register_criterion("agreement_elbo", dataclass=AgreementConfig)
class AgreementElbo(MirrorElbo):
    """The ELBO, and a term that draws the mean embeddings of a pair's two sides together."""

    def __init__(self, cfg: AgreementConfig, task: FairseqTask) -> None:
        super().__init__(cfg, task)
        self.weight = cfg.agreement_weight

    def forward(self, model: MirrorModel, batch: Batch) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        loss, sample_size, log = super().forward(model, batch)
        distances = []
        for example in batch.examples:
            x, y = (self._mean_embedding(model, *side) for side in example.sentences.items())
            distances.append((x - y).square().mean(1).sum())
        distance = torch.stack(distances).sum()
        return loss + self.weight * distance, sample_size, log | {"distance": distance.detach()}

    def _mean_embedding(self, model: MirrorModel, language: str, tokens: Tensor) -> Tensor:
        is_real = tokens.ne(self.padding_idx).unsqueeze(2)
        total = (model.network.embedding(language)(tokens) * is_real).sum(1)
        return total.float() / is_real.sum(1).clamp(min=1)

    @classmethod
    def reduce_metrics(cls, logging_outputs: Sequence[Mapping[str, Any]]) -> None:
        super().reduce_metrics(logging_outputs)
        distance, count = (
            sum(log[key] for log in logging_outputs) for key in ("distance", "nsentences")
        )
        metrics.log_scalar("distance", distance / max(count, 1), count, round=3)
