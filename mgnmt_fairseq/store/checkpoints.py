"""Reading a fairseq checkpoint as data: nothing in the file is run, resolved or believed."""

import os
import pickle
import re
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mgnmt_fairseq.networks.keyed import Direction
from mgnmt_fairseq.networks.mirror import MirrorNetwork
from mgnmt_fairseq.store.assembly import build_network
from mgnmt_fairseq.store.config import ModelConfig
from mgnmt_fairseq.store.metadata import check_weights, is_translators_only, saved_fingerprint
from mgnmt_fairseq.store.migrations import move_teacher
from mgnmt_fairseq.store.vocabulary import Vocabulary

TASK, MODEL, CRITERION = "mirror_translation", "mirror", "mirror_elbo"  # as fairseq knows them
NETWORK_PREFIX = "network."


class _Meter:
    """Takes the place of the statistics that fairseq pickled as objects until 0.9."""


# What fairseq saves besides tensors and built-in containers.
_PLAIN_DATA: list[Any] = [
    *(Namespace, defaultdict, dict, np.ndarray, np.dtype),
    *(
        (value.__reduce__()[0], f"numpy.{package}.multiarray.{name}")
        for name, value in (("_reconstruct", np.zeros(1)), ("scalar", np.float64(0)))
        for package in ("core", "_core")  # as NumPy 1 and 2 name them
    ),
    *((_Meter, f"fairseq.meters.{kind}Meter") for kind in ("Average", "Time", "Stopwatch")),
    *(type(np.dtype(name)) for name in ("float32", "float64", "int32", "int64")),
]
_UNREADABLE = (RuntimeError, OSError, EOFError, LookupError, TypeError, pickle.UnpicklingError)
# OmegaConf evaluates ${...}. Only a reference to another setting, as ${common.seed}, is harmless.
_RESOLVER_CALL = re.compile(r"\$\{(?![\w.]+\})")


@dataclass(frozen=True)
class Checkpoint:
    """One of ours, or of stock fairseq. `state` is the dictionary that was saved."""

    path: Path
    state: dict[str, Any]

    @classmethod
    def read(cls, path: Path | str) -> "Checkpoint":
        if not Path(path).is_file():
            raise FileNotFoundError(f"there is no checkpoint {path}")
        state = _unpickle(path)
        weights = state.get("model") if isinstance(state, dict) else None
        if not isinstance(weights, dict) or not {"cfg", "args"} & state.keys():
            raise _not_a_checkpoint(path)
        for text in _strings([state.get("cfg"), state.get("args")]):
            if _RESOLVER_CALL.search(text):
                raise ValueError(
                    f"{path} holds more than plain data: fairseq would evaluate its setting "
                    f"{text[:80]!r}. Ask its author for a checkpoint without it"
                )
        move_teacher(state)
        return cls(Path(path), state)

    @property
    def weights(self) -> dict[str, Tensor]:
        return self.state["model"]

    def section(self, name: str) -> Mapping[str, Any]:
        """The stored flags of "model", "task" and so on, unchecked. Old fairseq has one set."""
        config = self.state.get("cfg")
        found = self.state.get("args") or (config.get(name) if isinstance(config, dict) else None)
        found = vars(found) if isinstance(found, Namespace) else found
        return found if isinstance(found, dict) else {}

    @property
    def data_folder(self) -> Path:
        """Where the dictionaries were at the time of training."""
        data = self.section("task").get("data")
        data = data[0] if isinstance(data, list) and data else data  # a list until fairseq 0.7
        return Path(str(data).split(os.pathsep)[0])

    @property
    def direction(self) -> Direction | None:
        """The -s and -t of its training, if it has recorded them."""
        source, target = (self.section("task").get(f"{side}_lang") for side in ("source", "target"))
        return Direction(str(source), str(target)) if source and target else None

    @cached_property
    def config(self) -> ModelConfig:
        """The validated configuration. A stock checkpoint is refused."""
        check_weights(self.weights, {}, str(self.path))
        flags = self.section("model")
        try:
            # An extension's architecture is known by the one of ours that it is built on.
            return ModelConfig.from_flags(flags.get("base_arch") or flags.get("_name"), flags)
        except (ValueError, TypeError) as error:
            raise ValueError(f"{self.path} has a damaged configuration: {error}") from None

    @property
    def is_translators_only(self) -> bool:
        return is_translators_only(self.weights)

    @property
    def has_trained_latent(self) -> bool:
        """Whether EM decoding has a z to use."""
        return bool(self.config.latent_dim) and not self.is_translators_only

    def network(self, vocabularies: Mapping[str, Vocabulary]) -> MirrorNetwork:
        """The frozen network, which must have been trained with `vocabularies`."""
        config, weights = self.config, self.weights
        check_weights(weights, vocabularies, str(self.path))
        own = {k.removeprefix(NETWORK_PREFIX): weights[k] for k in weights if _is_of_network(k)}
        try:
            sizes = {name: len(saved_fingerprint(weights, name)) for name in config.languages}
            with torch.random.fork_rng(devices=[]):  # opening a file must not move a run's draws
                network = build_network(config, sizes)
            network.load_state_dict(own)
        except (KeyError, RuntimeError) as error:
            raise ValueError(f"the weights of {self.path} do not fit its configuration") from error
        return network.requires_grad_(False).eval()


def _is_of_network(key: object) -> bool:
    return isinstance(key, str) and key.startswith(NETWORK_PREFIX)


def _unpickle(path: Path | str) -> Any:
    # Leaving the context withdraws all that it was given, so spare what the program has allowed.
    allowed = torch.serialization.get_safe_globals()
    try:
        with torch.serialization.safe_globals([t for t in _PLAIN_DATA if t not in allowed]):
            return torch.load(path, map_location="cpu", weights_only=True)
    except PermissionError:
        raise
    except _UNREADABLE as error:
        if foreign := re.search(r"GLOBAL ([\w.]+)", str(error)):
            raise ValueError(
                f"{path} holds more than plain data: it names {foreign[1]}, and loading that "
                "could run code. Ask its author for a checkpoint without it"
            ) from None
        raise _not_a_checkpoint(path) from error


def _not_a_checkpoint(path: Path | str) -> ValueError:
    return ValueError(
        f"{path} is not a fairseq checkpoint, or is cut short: "
        "copy it again, or use an earlier checkpoint"
    )


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Namespace):
        yield from _strings(vars(value))
    elif isinstance(value, dict | list | tuple | set):
        for item in value.items() if isinstance(value, dict) else value:
            yield from _strings(item)
