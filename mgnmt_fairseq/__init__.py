"""Mirror-Generative NMT and its relatives, as a fairseq plugin."""

import importlib
import logging
import os
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import wrapt

if TYPE_CHECKING:
    from mgnmt_fairseq.inference.memory import Memory
    from mgnmt_fairseq.inference.results import Candidate, Result
    from mgnmt_fairseq.inference.translator import Translator
    from mgnmt_fairseq.plugin.model import MirrorModel

__all__ = ["Candidate", "Memory", "MirrorModel", "Result", "Translator", "load"]
__version__ = "0.2.0"

_HOMES = {
    "Candidate": "inference.results",
    "Memory": "inference.memory",
    "Result": "inference.results",
    "MirrorModel": "plugin.model",
    "Translator": "inference.translator",
}


def load(folder: str | os.PathLike[str], *, device: str | None = None) -> "Translator":
    """Open a model folder or an exported one, on `device` or else on a GPU if there is one."""
    return _import("inference.translator").Translator(Path(folder), device)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__} has no attribute {name}")
    return getattr(_import(_HOMES[name]), name)


def _import(module: str) -> Any:
    """Importing fairseq would set the program's logging to DEBUG, unless it has a handler."""
    handler = logging.NullHandler()
    logging.root.addHandler(handler)
    try:
        return importlib.import_module(f"{__name__}.{module}")
    finally:
        logging.root.removeHandler(handler)


def _register_plugin(_fairseq: ModuleType) -> None:
    importlib.import_module("mgnmt_fairseq.plugin")


# Runs at once under --user-dir. Otherwise it waits, so that the plain PyTorch parts and the
# command's help neither need fairseq nor pay the seconds that importing it takes.
wrapt.register_post_import_hook(_register_plugin, "fairseq")
