"""Mirror-Generative NMT and its relatives, as a fairseq plugin."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING, Any

import wrapt

if TYPE_CHECKING:
    from mgnmt_fairseq.plugin.model import MirrorModel

__all__ = ["MirrorModel"]
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    if name == "MirrorModel":
        return importlib.import_module("mgnmt_fairseq.plugin.model").MirrorModel
    raise AttributeError(f"module {__name__} has no attribute {name}")


def _register_plugin(_fairseq: ModuleType) -> None:
    importlib.import_module("mgnmt_fairseq.plugin")


# Runs at once under --user-dir. Otherwise it waits, so that the plain PyTorch parts and the
# command's help neither need fairseq nor pay the seconds that importing it takes.
wrapt.register_post_import_hook(_register_plugin, "fairseq")
