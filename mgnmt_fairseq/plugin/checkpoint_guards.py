"""Makes fairseq write a checkpoint whole or not at all, and say which one it cannot read."""

import pickle
import re
import shutil
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import wrapt
from fairseq import checkpoint_utils
from fairseq.file_io import PathManager

from mgnmt_fairseq.atomic import replacing
from mgnmt_fairseq.plugin.version import WrongWeights, check_weights, is_ours

_UNREADABLE = (RuntimeError, OSError, EOFError, LookupError, TypeError, pickle.UnpicklingError)


def install() -> None:
    wrapt.wrap_function_wrapper(checkpoint_utils, "load_checkpoint_to_cpu", _load)
    wrapt.wrap_function_wrapper(checkpoint_utils, "load_checkpoint", _resume)
    wrapt.wrap_function_wrapper(checkpoint_utils, "torch_persistent_save", _save)
    # fairseq saves one file safely, and then copies it over checkpoint_last.pt in place.
    wrapt.wrap_function_wrapper(PathManager, "copy", _copy)


def _load(load: Callable[..., Any], _: Any, args: Any, kwargs: Any) -> Any:
    path = args[0] if args else kwargs["path"]
    try:
        state = load(*args, **kwargs)
    except (FileNotFoundError, PermissionError):
        raise
    except _UNREADABLE as error:
        if foreign := re.search(r"GLOBAL ([\w.]+)", str(error)):
            raise ValueError(
                f"{path} holds more than plain data: it names {foreign[1]}, and loading that "
                "could run code. Ask its author for a checkpoint without it"
            ) from None
        raise ValueError(
            f"{path} is not a fairseq checkpoint, or is cut short: "
            "copy it again, or use an earlier checkpoint"
        ) from error
    if is_ours(state["model"]):
        check_weights(state["model"], {}, str(path))
        state["model"] = OrderedDict(state["model"])
        state["model"].origin = str(path)  # for the model's own checks, which get no path
    return state


def _resume(resume: Callable[..., Any], _: Any, args: Any, kwargs: Any) -> Any:
    try:
        return resume(*args, **kwargs)
    except Exception as error:
        if isinstance(error.__context__, WrongWeights):  # fairseq would blame the architecture
            raise error.__context__ from None
        raise


def _save(save: Callable[..., Any], _: Any, args: Any, kwargs: Any) -> Any:
    if len(args) != 2 or kwargs.get("async_write") or "://" in args[1]:
        return save(*args, **kwargs)
    with replacing(Path(args[1])) as file:
        return torch.save(args[0], file)


def _copy(copy: Callable[..., Any], _: Any, args: Any, kwargs: Any) -> Any:
    if len(args) != 2 or not kwargs.get("overwrite") or any("://" in str(path) for path in args):
        return copy(*args, **kwargs)
    with open(args[0], "rb") as source, replacing(Path(args[1])) as file:
        shutil.copyfileobj(source, file)
    return True
