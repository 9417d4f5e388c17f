"""What differs between builds of fairseq, and the work-arounds for their faults."""

import argparse
import os
import warnings
from collections import defaultdict
from typing import Any

import fairseq
import numpy as np
import torch
from fairseq import utils
from fairseq.data import data_utils
from fairseq.dataclass.configs import FairseqConfig
from omegaconf import DictConfig

_PACKAGE = "mgnmt_fairseq"


def install() -> None:
    _allow_fairseq_checkpoints()
    _accept_user_dir_by_name()
    _hide_warnings_about_fairseq()


def run_config(section: Any) -> Any:
    """The whole configuration that `section` is part of, since fairseq hands out only sections."""
    root = section._get_parent() if isinstance(section, DictConfig) else None
    return FairseqConfig() if root is None else root


def split_into_batches(
    indices: np.ndarray,
    sizes: np.ndarray,
    max_tokens: int | None,
    max_sentences: int | None,
    multiple: int,
) -> list[np.ndarray]:
    """fairseq's batching, with the last batch that some builds drop unless it is a multiple."""
    if len(indices) == 0:
        return []
    batches = data_utils.batch_by_size(
        indices,
        num_tokens_fn=None,
        num_tokens_vec=sizes.astype(np.int64),
        max_tokens=max_tokens,
        max_sentences=max_sentences,
        required_batch_size_multiple=multiple,
    )
    rest = indices[sum(map(len, batches)) :]
    return [*batches, rest] if len(rest) else batches


def keep_bf16_off_the_tpu(args: Any) -> None:
    """fairseq's parser takes --bf16 to mean --tpu, though CPUs and GPUs have the type too."""
    if isinstance(args, argparse.Namespace) and getattr(args, "bf16", False):
        args.tpu = False


def _allow_fairseq_checkpoints() -> None:
    """Let `weights_only` loading accept the plain data types that fairseq saves."""
    rebuilders: list[Any] = [value.__reduce__()[0] for value in (np.zeros(1), np.float64(0))]
    dtypes = [type(np.dtype(name)) for name in ("float32", "float64", "int32", "int64")]
    plain_types: list[Any] = [argparse.Namespace, defaultdict, dict, np.ndarray, np.dtype]
    torch.serialization.add_safe_globals([*plain_types, *rebuilders, *dtypes])


def _accept_user_dir_by_name() -> None:
    """Mark the package as loaded, or fairseq takes it for a namesake of its own --user-dir."""
    beside_fairseq = os.path.join(os.path.dirname(fairseq.__file__), "..", _PACKAGE)
    loaded: set[str] = getattr(utils.import_user_module, "memo", set())
    here = os.path.dirname(os.path.dirname(__file__))
    spellings = {beside_fairseq, os.path.abspath(_PACKAGE), here, os.path.realpath(here)}
    utils.import_user_module.memo = loaded | spellings


def _hide_warnings_about_fairseq() -> None:
    """It uses hydra and torch in old ways, and a user can do nothing about that."""
    warnings.filterwarnings("ignore", category=UserWarning, module=r"hydra\.")
    warnings.filterwarnings("ignore", category=FutureWarning, module=r"fairseq\.")
    warnings.filterwarnings("ignore", r"\s*'config' is validated|'pin_memory' argument is set")
