"""The settings that training on several processes needs."""

import argparse
import logging
from typing import Any

import torch
from torch import nn

logger = logging.getLogger(__name__)

_DDP_BACKENDS = ("pytorch_ddp", "c10d", "legacy_ddp", "no_c10d")


def choose_launch(args: Any) -> None:
    """Before fairseq starts its ranks. Left alone, it would spawn one for each GPU: none."""
    if not isinstance(args, argparse.Namespace) or getattr(args, "distributed_world_size", 1) < 2:
        return
    if _on_cpu(args):
        if not args.distributed_init_method:
            raise ValueError(
                "on a CPU, start each rank yourself, with --distributed-rank and "
                "--distributed-init-method"
            )
        args.distributed_backend, args.distributed_no_spawn = "gloo", True


def choose_ddp(run: Any) -> None:
    """Before fairseq wraps the model."""
    ranks = run.distributed_training
    unsupported = {
        f"--ddp-backend {ranks.ddp_backend}": str(ranks.ddp_backend) not in _DDP_BACKENDS,
        f"--zero-sharding {ranks.zero_sharding}": str(ranks.zero_sharding) != "none",
        "--pipeline-model-parallel": ranks.pipeline_model_parallel,
        "--model-parallel-size": run.common.model_parallel_size > 1,
        "--use-bmuf": run.optimization.use_bmuf,
    }
    for name, given in unsupported.items():
        if given:
            raise ValueError(f"{name} cannot be honoured: each rank must hold the same whole model")
    if ranks.distributed_world_size == 1:
        return
    # fairseq's broadcast of a checkpoint cannot pass `weights_only`.
    run.checkpoint.load_checkpoint_on_all_dp_ranks = True
    ranks.find_unused_parameters = True  # a monolingual batch may leave some out
    if _on_cpu(run.common) and str(ranks.ddp_backend) in ("pytorch_ddp", "c10d"):
        logger.info("using --ddp-backend legacy_ddp, as fairseq's other backends need a GPU")
        ranks.ddp_backend = "legacy_ddp"


def forget_unused_gradients(model: nn.Module) -> None:
    """Summing over ranks gives unused weights a zero gradient, and momentum would move them."""
    used = [(weight, weight.grad) for weight in model.parameters() if weight.grad is not None]
    norms = torch.stack([gradient.norm() for _, gradient in used]).tolist()
    for (weight, _), norm in zip(used, norms, strict=True):
        if norm == 0:
            weight.grad = None


def _on_cpu(common: Any) -> bool:
    return common.cpu or not torch.cuda.is_available()
