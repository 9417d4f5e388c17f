"""All that patches fairseq, second-guesses it, or bridges its builds, each with its reason.

`install` acts on the whole process, so on other tasks too. Translating with `mgnmt` never calls it.
fairseq's loader then gets only plain data from a checkpoint, and for our task only our models.
"""

import math
import os
import sys
import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import fairseq
import numpy as np
import torch
import wrapt
from fairseq import checkpoint_utils, utils
from fairseq.criterions import CRITERION_REGISTRY
from fairseq.data import data_utils
from fairseq.data.indexed_dataset import MMapIndexedDataset
from fairseq.dataclass import FairseqDataclass
from fairseq.dataclass.configs import FairseqConfig
from fairseq.file_chunker_utils import ChunkLineIterator
from fairseq.file_io import PathManager
from fairseq.logging import progress_bar
from fairseq.models import ARCH_MODEL_REGISTRY, MODEL_REGISTRY
from fairseq.models.ema.ema import EMA
from fairseq.optim import FairseqOptimizer
from fairseq.tasks import TASK_REGISTRY
from fairseq.trainer import Trainer
from omegaconf import DictConfig, OmegaConf
from torch import Tensor, nn

from mgnmt_fairseq.atomic import copy_file, replacing
from mgnmt_fairseq.networks.keyed import Direction
from mgnmt_fairseq.store.checkpoints import (
    CRITERION,
    MODEL,
    TASK,
    Checkpoint,
    WrongWeights,
    is_ours,
)
from mgnmt_fairseq.store.config import ModelConfig
from mgnmt_fairseq.store.stock_checkpoints import as_ours
from mgnmt_fairseq.store.vocabulary import Vocabulary

_PACKAGE = "mgnmt_fairseq"


class LoadedWeights(OrderedDict[str, Tensor]):
    """Weights that carry their origin, since fairseq passes a model nothing else of the file."""

    origin = "the checkpoint"
    stock_config: ModelConfig | None = None


@dataclass(frozen=True)
class Recipient:
    """The task for which fairseq is loading. `only` is the one file that may be a stock one."""

    direction: Direction | None
    vocabulary: Callable[[str], Vocabulary]
    only: str | None = None


_current_recipient: ContextVar[Recipient | None] = ContextVar("recipient", default=None)


@contextmanager
def loading_for(recipient: Recipient | None) -> Iterator[None]:
    """Outside this, a stock checkpoint stays as it is, for the other tasks of the process."""
    token = _current_recipient.set(recipient)
    try:
        yield
    finally:
        _current_recipient.reset(token)


def state_for_fairseq(path: str) -> dict[str, Any]:
    stored = checkpoint = Checkpoint.read(path)
    recipient = _current_recipient.get()
    if recipient and recipient.only in (None, path):
        checkpoint = as_ours(stored, recipient.vocabulary, recipient.direction)
    if not is_ours(checkpoint.weights):
        return checkpoint.state
    _require_our_settings(checkpoint)
    weights = LoadedWeights(checkpoint.weights)
    weights.origin = path
    weights.stock_config = None if checkpoint is stored else checkpoint.config
    settings = checkpoint.state["cfg"]
    if "common" not in settings:  # converted, and so without the sections of a run
        defaults = OmegaConf.to_container(OmegaConf.structured(FairseqConfig), enum_to_str=True)
        assert isinstance(defaults, dict)
        settings = defaults | settings
    return {**checkpoint.state, "model": weights, "cfg": settings}


def is_our_task(name: object) -> bool:
    return _extends(TASK_REGISTRY, name, TASK_REGISTRY[TASK])


def is_our_criterion(name: object) -> bool:
    return _extends(CRITERION_REGISTRY, name, CRITERION_REGISTRY[CRITERION])


def is_our_architecture(name: object) -> bool:
    return _extends(ARCH_MODEL_REGISTRY, name, MODEL_REGISTRY[MODEL])


def _extends(registry: Mapping[str, type], name: object, ours: type) -> bool:
    """Whether `name` is registered for our class, or for an extension's subclass of it."""
    return isinstance(name, str) and name in registry and issubclass(registry[name], ours)


def _require_our_settings(checkpoint: Checkpoint) -> None:
    """Some of fairseq's commands build the task, model and criterion that a checkpoint names."""
    if checkpoint.config and checkpoint.state.get("args"):
        raise ValueError(f"{checkpoint.path} has a damaged configuration: it has old-style args")
    tests = {"task": is_our_task, "criterion": is_our_criterion, "model": is_our_architecture}
    for part, is_known in tests.items():
        if not is_known(name := checkpoint.section(part).get("_name")):
            raise ValueError(
                f"{checkpoint.path} has a damaged configuration, or is an extension's: it names "
                f"the {part} {name}. Give the --user-dir that defines that, or use `mgnmt import`"
            )


def install() -> None:
    checkpoint_utils.torch = _TorchWithSafeLoad()
    wrapt.wrap_function_wrapper(checkpoint_utils, "load_model_ensemble_and_task", _load_models)
    wrapt.wrap_function_wrapper(checkpoint_utils, "load_checkpoint", _resume)
    wrapt.wrap_function_wrapper(checkpoint_utils, "torch_persistent_save", _save)
    wrapt.wrap_function_wrapper(PathManager, "copy", _copy)
    wrapt.wrap_function_wrapper(ChunkLineIterator, "__iter__", _lines_of_chunk)
    wrapt.wrap_function_wrapper(utils, "move_to_cpu", _move_to_cpu)
    wrapt.wrap_function_wrapper(utils, "clip_grad_norm_", _clip_gradients)
    wrapt.wrap_function_wrapper(Trainer, "train_step", _train_step)
    wrapt.wrap_function_wrapper(Trainer, "get_train_iterator", _get_train_iterator)
    wrapt.wrap_function_wrapper(EMA, "_step_internal", _step_average)
    accept_user_dir_by_name()
    _hide_warnings_about_fairseq()


def run_config(section: FairseqDataclass) -> FairseqConfig:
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


def weights_and_masters(
    model: nn.Module, optimizer: FairseqOptimizer
) -> tuple[list[nn.Parameter], list[nn.Parameter]]:
    """The trained weights, and those that the optimizer moves: in 16 bits, float32 copies."""
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    masters = getattr(optimizer, "fp32_params", None)
    return weights, masters if isinstance(masters, list) else weights


def forget_unused_gradients(model: nn.Module, optimizer: FairseqOptimizer, ranks: int) -> None:
    """Summing over ranks, and copying to float32, each give unused weights a gradient of zeros.

    Weight decay and momentum would then move them.
    """
    weights, masters = weights_and_masters(model, optimizer)
    if ranks > 1:
        summed = [(weight, weight.grad) for weight in weights if weight.grad is not None]
        norms = torch.stack([gradient.norm() for _, gradient in summed]).tolist()
        for (weight, _), norm in zip(summed, norms, strict=True):
            if norm == 0:
                weight.grad = None
    for weight, master in zip(weights, masters, strict=True):
        if weight.grad is None:
            master.grad = None


def seed_update(trainer: Trainer) -> None:
    """Seed by the number of the update, as `Trainer.train_step` does through a private method."""
    trainer._set_seed()


def early_stopping_state() -> dict[str, Any]:
    """The best score and the validations since, which fairseq keeps on one of its functions."""
    for name in ("__main__", "fairseq_cli.train"):
        if function := getattr(sys.modules.get(name), "should_stop_early", None):
            return vars(function)
    return {}


def mapped_tokens(sentences: object) -> tuple[np.ndarray, np.ndarray] | None:
    """All the tokens of a memory-mapped text, and each sentence's offset in them, in bytes.

    fairseq's own access, a sentence at a time, takes longer than a GPU's update.
    """
    if not isinstance(sentences, MMapIndexedDataset):
        return None
    index = sentences._index
    return np.frombuffer(sentences._bin_buffer, dtype=index.dtype), index._pointers


def take_lm_path(run: FairseqConfig) -> str | None:
    """Hide --lm-path from fairseq, which would build any model that the file's settings describe.

    That passes some of them to `eval`. We read the LM ourselves, and have no use for fairseq's.
    """
    path, run.generation.lm_path = run.generation.lm_path, None
    return path


def observe_log_lines(observer: Callable[[str, Mapping[str, Any]], None]) -> None:
    """Pass on the tag and the figures of each line that fairseq logs. It has no hook for that."""

    def observed(log: Callable[..., None], _: Any, args: Any, kwargs: Any) -> None:
        if "step" in kwargs:  # a call from fairseq-train, and not from the bar to itself
            observer(kwargs["tag"], {**args[0], "num_updates": kwargs["step"]})
        log(*args, **kwargs)

    def with_observer(make: Callable[..., Any], _: Any, args: Any, kwargs: Any) -> Any:
        bar = make(*args, **kwargs)
        bar.log, bar.print = (wrapt.FunctionWrapper(f, observed) for f in (bar.log, bar.print))
        return bar

    wrapt.wrap_function_wrapper(progress_bar, "progress_bar", with_observer)


class _TorchWithSafeLoad:
    """What fairseq's checkpoint module sees as `torch`.

    Its own `torch.load` leaves `weights_only` to the environment, and names no file in its errors.
    """

    def __getattr__(self, name: str) -> Any:
        return getattr(torch, name)

    @staticmethod
    def load(file: BinaryIO, **_: Any) -> dict[str, Any]:
        return state_for_fairseq(file.name)


def _load_models(load: Callable[..., Any], _: Any, args: Any, kwargs: Any) -> Any:
    """fairseq would build the model that a checkpoint names, whatever the task that is to use it.

    fairseq-generate gives the task. fairseq-validate and the hub give its name and its data.
    """
    given = dict(zip(("filenames", "arg_overrides", "task"), args, strict=False)) | kwargs
    overrides, recipient = given.get("arg_overrides") or {}, _recipient(given.get("task"))
    if recipient is None and is_our_task(overrides.get("task")):
        folder = Path(str(overrides.get("data")).split(os.pathsep)[0])
        names = [overrides.get(f"{side}_lang") for side in ("source", "target")]
        direction = Direction(*map(str, names)) if all(names) else None
        recipient = Recipient(direction, lambda name: Vocabulary.load(folder / f"dict.{name}.txt"))
    with loading_for(recipient):
        return load(*args, **kwargs)


def _recipient(task: Any, only: str | None = None) -> Recipient | None:
    return Recipient(task.direction, task.vocabulary, only) if _is_ours(task) else None


def _is_ours(task: object) -> bool:
    return isinstance(task, TASK_REGISTRY[TASK])


def _train_step(step: Callable[..., Any], trainer: Trainer, args: Any, kwargs: Any) -> Any:
    """Let our task run the whole update. fairseq offers a task only the loss and the last step."""
    if not _is_ours(trainer.task):
        return step(*args, **kwargs)
    return trainer.task.run_update(trainer, step, args[0] if args else kwargs["samples"])


def _get_train_iterator(get: Callable[..., Any], trainer: Trainer, args: Any, kwargs: Any) -> Any:
    """Tell our task that it is to train. Other commands may only evaluate on the same split."""
    given = dict(zip(("epoch", "combine", "load_dataset"), args, strict=False)) | kwargs
    if not (_is_ours(trainer.task) and given.get("load_dataset", True)):
        return get(*args, **kwargs)
    split, combine = trainer.cfg.dataset.train_subset, given.get("combine", True)
    trainer.task.load_dataset(split, combine, for_training=True)
    return get(**given | {"load_dataset": False})


def _step_average(step: Callable[..., Any], ema: EMA, args: Any, kwargs: Any) -> Any:
    """Update the average of --store-ema. fairseq decays a tied weight once for each of its
    names.
    """
    new = args[0].state_dict()
    if not is_ours(new):
        return step(*args, **kwargs)
    own = ema.get_model().state_dict()
    exact = ema.fp32_params or own
    for key in {weight.data_ptr(): key for key, weight in own.items()}.values():
        if own[key].is_floating_point():
            own[key].copy_(exact[key].lerp_(new[key].to(exact[key]), 1 - ema.get_decay()))
        else:
            own[key].copy_(new[key])


def _resume(resume: Callable[..., Any], _: Any, args: Any, kwargs: Any) -> Any:
    """fairseq blames the architecture for any weights that do not load, and hides our reason."""
    given = dict(zip(("cfg", "trainer"), args, strict=False)) | kwargs
    # A stock checkpoint_last.pt in --save-dir is not taken, as the run would overwrite it.
    recipient = _recipient(given["trainer"].task, only=given["cfg"].finetune_from_model or "")
    try:
        with loading_for(recipient):
            return resume(*args, **kwargs)
    except Exception as error:
        if isinstance(error.__context__, WrongWeights):
            raise error.__context__ from None
        raise


def _move_to_cpu(move: Callable[..., Any], _: Any, args: Any, kwargs: Any) -> Any:
    """From a GPU or from 16 bits, fairseq would save a tied weight once for each of its names."""
    copies: dict[tuple[object, ...], torch.Tensor] = {}

    def move_once(tensor: torch.Tensor) -> torch.Tensor:
        key = tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()
        if key not in copies:
            (copies[key],) = move([tensor])
        return copies[key]

    return utils.apply_to_sample(move_once, *args, **kwargs)


def _clip_gradients(clip: Callable[..., Any], _: Any, args: Any, kwargs: Any) -> Any:
    """On a machine with a GPU, fairseq takes the norm to it even under --cpu, and then fails."""
    given, max_norm, *others = args
    weights = [given] if isinstance(given, Tensor) else list(given)
    if torch.cuda.is_available() and all(weight.is_cpu for weight in weights):
        return nn.utils.clip_grad_norm_(weights, max_norm or math.inf)
    return clip(weights, max_norm, *others, **kwargs)


def _save(save: Callable[..., Any], _: Any, args: Any, kwargs: Any) -> Any:
    """fairseq does not flush a checkpoint to the disk, nor name the file when the disk is full."""
    if len(args) != 2 or kwargs.get("async_write") or "://" in args[1]:
        return save(*args, **kwargs)
    with replacing(Path(args[1])) as file:
        return torch.save(args[0], file)


def _copy(copy: Callable[..., Any], _: Any, args: Any, kwargs: Any) -> Any:
    """fairseq copies a checkpoint over checkpoint_last.pt in place, so a kill would cut it."""
    if len(args) != 2 or not kwargs.get("overwrite") or any("://" in str(path) for path in args):
        return copy(*args, **kwargs)
    copy_file(Path(args[0]), Path(args[1]))
    return True


def _lines_of_chunk(lines: Callable[..., Any], chunk: Any, args: Any, kwargs: Any) -> Any:
    """fairseq asks a text file for its position after each line, which takes longer than encoding.

    A chunk that is the whole file has no need of that.
    """
    if chunk._start_offset or chunk._end_offset < os.fstat(chunk._fd.fileno()).st_size:
        return lines(*args, **kwargs)
    return iter(chunk._fd)


def accept_user_dir_by_name() -> None:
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
