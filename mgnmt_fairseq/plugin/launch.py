"""Where a run of fairseq-train takes place: its command line, device, precision and ranks."""

import argparse
import contextlib
import io
import logging
import os
from collections.abc import Sequence

import torch
from fairseq import options
from fairseq.dataclass.configs import CommonConfig, FairseqConfig

from mgnmt_fairseq.flags import refuse_if_set

logger = logging.getLogger(__name__)

_DDP_BACKENDS = ("pytorch_ddp", "c10d", "legacy_ddp", "no_c10d")


def check_with_fairseq(arguments: Sequence[str]) -> None:
    """Have fairseq's parser refuse a misspelt flag before any work is done."""
    parser: argparse.ArgumentParser = options.get_training_parser()
    parser.allow_abbrev = False
    with contextlib.redirect_stderr(io.StringIO()) as complaint:
        try:
            options.parse_args_and_arch(parser, list(arguments))
        except SystemExit:
            reason = complaint.getvalue().rpartition("error: ")[2].strip()
            raise ValueError(
                f"neither mgnmt train nor fairseq-train takes this: {reason}"
            ) from None


def keep_bf16_off_the_tpu(args: argparse.Namespace) -> None:
    """fairseq's parser takes --bf16 to mean --tpu, though CPUs and GPUs have the type too."""
    if isinstance(args, argparse.Namespace) and getattr(args, "bf16", False):
        args.tpu = False


class _FairseqsWorldSize(int):
    """The default of --distributed-world-size, as opposed to the same number from the user."""


def mark_default_world_size(parser: argparse.ArgumentParser) -> None:
    if parser.get_default("max_update") is not None:  # only training chooses its own launch
        default = parser.get_default("distributed_world_size")
        parser.set_defaults(distributed_world_size=_FairseqsWorldSize(default))


def choose_launch(args: argparse.Namespace) -> None:
    """Decide the ranks of a training run. fairseq would start one for each GPU, even on a CPU."""
    if not isinstance(args, argparse.Namespace) or not hasattr(args, "distributed_world_size"):
        return
    is_given = not isinstance(args.distributed_world_size, _FairseqsWorldSize)
    args.distributed_world_size = int(args.distributed_world_size)
    if torch.distributed.is_torchelastic_launched() and not args.distributed_init_method:
        _follow_torchrun(args, is_given)
    elif not is_given and is_on_cpu(args):
        args.distributed_world_size = 1
    if args.distributed_world_size > 1 and is_on_cpu(args):
        if not args.distributed_init_method:
            raise ValueError(
                "on a CPU, start each rank yourself: with torchrun, or with --distributed-rank "
                "and --distributed-init-method"
            )
        args.distributed_backend, args.distributed_no_spawn = "gloo", True


def _follow_torchrun(args: argparse.Namespace, has_world_size: bool) -> None:
    """fairseq overlooks torchrun on a machine with at most one GPU, and each rank trains alone."""
    ranks = int(os.environ["WORLD_SIZE"])
    if has_world_size and args.distributed_world_size != ranks:
        raise ValueError(
            f"--distributed-world-size {args.distributed_world_size} cannot be honoured: "
            f"torchrun has started {ranks} ranks"
        )
    args.distributed_world_size, args.distributed_rank = ranks, int(os.environ["RANK"])
    args.device_id = int(os.environ["LOCAL_RANK"])
    args.distributed_init_method, args.distributed_no_spawn = "env://", True


def choose_ddp(run: FairseqConfig) -> None:
    """Set up data parallelism. fairseq assumes GPUs, and batches that use every weight."""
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
    if is_on_cpu(run.common) and str(ranks.ddp_backend) in ("pytorch_ddp", "c10d"):
        logger.info("using --ddp-backend legacy_ddp, as fairseq's other backends need a GPU")
        ranks.ddp_backend = "legacy_ddp"


def choose_precision(run: FairseqConfig) -> None:
    """Refuse or complete a training run's flags of precision, before the optimizer is built."""
    common = run.common
    if is_on_cpu(common):  # fairseq's loss scalers move tensors to a GPU, or do nothing
        refuse_if_set(common, ["fp16", "amp"], "on a CPU, train in float32 or with --bf16")
    if run.optimizer._name == "mirror_muon" or run.criterion.translators_only:
        common.fp16_no_flatten_grads = True  # one flat tensor has no matrices, and moves as a whole


def is_on_cpu(common: CommonConfig) -> bool:
    return common.cpu or not torch.cuda.is_available()
