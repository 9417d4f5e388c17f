"""Reading a fairseq checkpoint as data: nothing in the file is run, resolved or believed."""

import os
import pickle
import re
from argparse import Namespace
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mgnmt_fairseq.networks.keyed import Direction
from mgnmt_fairseq.networks.mirror import MirrorNetwork
from mgnmt_fairseq.store import stock_transformer
from mgnmt_fairseq.store.assembly import build_network
from mgnmt_fairseq.store.config import ModelConfig
from mgnmt_fairseq.store.metadata import (
    Metadata,
    WrongWeights,
    check_weights,
    is_ours,
    saved_fingerprint,
)
from mgnmt_fairseq.store.vocabulary import Vocabulary

TASK, CRITERION = "mirror_translation", "mirror_elbo"
NETWORK_PREFIX = "network."
TEACHER_PREFIX = "teacher."  # weights that only a resumed run needs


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
        """The validated configuration. A stock checkpoint is refused: see `as_ours`."""
        check_weights(self.weights, {}, str(self.path))
        flags = self.section("model")
        try:
            return ModelConfig.from_flags(flags.get("_name"), flags)
        except (ValueError, TypeError) as error:
            raise ValueError(f"{self.path} has a damaged configuration: {error}") from None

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

    def as_ours(
        self, vocabulary: Callable[[str], Vocabulary], direction: Direction | None = None
    ) -> "Checkpoint":
        """Itself, or a stock `transformer` converted. `direction` serves if it has recorded none.

        Of a stock checkpoint's settings only the shape is kept, so fairseq acts on no others.
        """
        if is_ours(self.weights):
            return self
        self.require_stock_transformer()
        if not (direction := self.direction or direction):
            raise WrongWeights(f"{self.path} does not record its languages: give -s and -t")
        return self.converted(direction, {name: vocabulary(name) for name in direction})

    def require_stock_transformer(self) -> None:
        flags = self.section("model")
        name = str(flags.get("_name") or flags.get("arch"))
        if name not in stock_transformer.STOCK_ARCHITECTURES:
            raise WrongWeights(
                f"{self.path} does not hold a mgnmt_fairseq model or one of fairseq's own "
                f"transformer architectures, but a {name}"
            )
        task = self.section("task").get("task") or self.section("task").get("_name")
        if task not in (None, "translation"):  # others add language tags, or tokens of their own
            raise WrongWeights(f"{self.path} was trained with --task {task}, not translation")

    def converted(
        self, direction: Direction, vocabularies: Mapping[str, Vocabulary]
    ) -> "Checkpoint":
        """A stock `transformer` as a checkpoint of ours, with its languages named `direction`."""
        try:
            config, network = stock_transformer.convert(
                self.section("model"), self.weights, direction
            )
            updates = int(self.state.get("optimizer_history", [{}])[-1].get("num_updates", 0))
        except stock_transformer.Unsupported as error:
            raise WrongWeights(f"{self.path} {error}") from None
        except (ValueError, LookupError, TypeError, AttributeError, RuntimeError) as error:
            raise WrongWeights(f"{self.path} is a damaged transformer: {error}") from None
        for side, language in zip(("encoder", "decoder"), direction, strict=True):
            given = vocabularies[language]
            self.check_stock_dictionary(f"{side}.embed_tokens.weight", given, given.path.name)
        version = Metadata(vocabularies, local_positions=False).state_dict(prefix="version.")
        task = {"source_lang": direction.source, "target_lang": direction.target}
        model = {"model_languages": config.model_languages, **config.to_flags()}
        state = {
            "cfg": {
                "model": {"_name": config.architecture, **model},
                "task": {"_name": TASK, "data": "data-bin", **task},
                "criterion": {"_name": CRITERION},
            },
            "model": {**network.state_dict(prefix=NETWORK_PREFIX), **version},
            "optimizer_history": [
                {"optimizer_name": "", "lr_scheduler_state": {}, "num_updates": updates}
            ],
            "extra_state": {"train_iterator": {"epoch": 1, "iterations_in_epoch": 0}},
        }
        return Checkpoint(self.path, state)

    def check_stock_dictionary(self, table: str, vocabulary: Vocabulary, file_name: str) -> bool:
        """Stock checkpoints do not record their dictionary, so look for it where it tends to be.

        False if it is not there, and only its size could be checked.
        """
        if (size := len(self.weights[table])) != len(vocabulary):
            raise WrongWeights(
                f"{self.path} has {size:,} symbols, but {vocabulary.path} has {len(vocabulary):,}"
            )
        for folder in (self.path.parent, self.data_folder):
            if (folder / file_name).is_file():
                own = Vocabulary.load(folder / file_name)
                if difference := vocabulary.difference_from(own.fingerprint):
                    raise WrongWeights(f"{self.path} was trained with {own.path}, but {difference}")
                return True
        return False


def load_translators(
    path: Path | str, directions: Sequence[Direction], vocabularies: Mapping[str, Vocabulary]
) -> MirrorNetwork:
    """A frozen network that translates all the `directions`."""
    needed = {name: vocabularies[name] for direction in directions for name in direction}
    checkpoint = Checkpoint.read(path)
    if not is_ours(checkpoint.weights) and checkpoint.direction not in (None, *directions):
        raise ValueError(f"{path} has no {directions[0]} translator: it is {checkpoint.direction}")
    network = checkpoint.as_ours(needed.__getitem__, directions[0]).network(needed)
    for direction in directions:
        if direction not in network.translators:
            raise ValueError(f"{path} has no {direction} translator")
    return network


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
