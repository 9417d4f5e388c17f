"""Checkpoints: what their weights record about themselves, reading them, and averaging them.

A checkpoint is read as data. Nothing in the file is run, resolved or believed.
"""

import os
import pickle
import re
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mgnmt_fairseq.atomic import replacing
from mgnmt_fairseq.networks.keyed import Direction
from mgnmt_fairseq.networks.mirror import MirrorNetwork
from mgnmt_fairseq.store.assembly import build_network
from mgnmt_fairseq.store.config import ModelConfig
from mgnmt_fairseq.store.migrations import move_teacher
from mgnmt_fairseq.store.vocabulary import Vocabulary

FORMAT = 1
_LOCAL = "local_positions"  # recorded, since positions have no weights that would reveal them

TASK, MODEL, CRITERION = "mirror_translation", "mirror", "mirror_elbo"  # as fairseq knows them
NETWORK_PREFIX = "network."

AVERAGED = 4  # the number of a stage's last checkpoints whose mean is tried


class WrongWeights(ValueError):
    """Weights that this release or these dictionaries would misread."""


class Metadata(nn.Module):
    """The format, the dictionaries and the past of a set of weights.

    A model holds it under the name "version". All are integer buffers, so that they follow the
    weights through --finetune-from-model and checkpoint averaging, and fairseq's EMA skips them.
    """

    updates: Tensor
    lm_initialised: Tensor

    def __init__(self, vocabularies: Mapping[str, Vocabulary], local_positions: bool) -> None:
        super().__init__()
        self.register_buffer("format", torch.tensor(FORMAT))
        self.register_buffer("updates", torch.tensor(0))
        self.register_buffer("lm_initialised", torch.tensor(0))
        if local_positions:
            self.register_buffer(_LOCAL, torch.tensor(1))
        for language, vocabulary in vocabularies.items():
            self.register_buffer(f"dictionary[{language}]", vocabulary.fingerprint.clone())


def is_ours(weights: Mapping[str, Tensor]) -> bool:
    return "version.format" in weights


def is_translators_only(weights: Mapping[str, Tensor]) -> bool:
    """Whether any z and LMs are untrained. --translators-only does not count as updates.

    The LMs behind gates were trained elsewhere.
    """
    has_gates = any(key.startswith("network.gates.") for key in weights)
    return not (weights["version.updates"] or has_gates)


def saved_fingerprint(weights: Mapping[str, Tensor], language: str) -> Tensor:
    return weights[f"version.dictionary[{language}]"]


def check_weights(
    weights: Mapping[str, Tensor],
    vocabularies: Mapping[str, Vocabulary],
    name: str,
) -> None:
    if not is_ours(weights):
        raise WrongWeights(f"{name} does not hold a mgnmt_fairseq model")
    if (found := int(weights["version.format"])) > FORMAT:
        raise WrongWeights(
            f"{name} has format {found}, and this release reads up to {FORMAT}: "
            "upgrade mgnmt_fairseq"
        )
    for language, vocabulary in vocabularies.items():
        try:
            difference = vocabulary.difference_from(saved_fingerprint(weights, language))
        except KeyError:
            raise WrongWeights(f"{name} does not know {language} ({vocabulary.path})") from None
        if difference:
            raise WrongWeights(
                f"{name} was trained with another dictionary: {difference}. "
                "Binarise the text with the training dictionary (--srcdict, --tgtdict)"
            )


def require_same_positions(
    weights: Mapping[str, Tensor], model: Mapping[str, Tensor], name: str
) -> None:
    theirs, ours = (
        "local" if f"version.{_LOCAL}" in each else "sinusoidal" for each in (weights, model)
    )
    if theirs != ours:
        raise WrongWeights(f"{name} was trained with --positions {theirs}: give that, not {ours}")


def require_same_ties(
    weights: Mapping[str, Tensor], model: Mapping[str, Tensor], name: str
) -> None:
    """Refuse weights that differ where `model` ties them, since loading would keep only one."""
    first_keys: dict[int, str] = {}
    for key in (key for key in model if key in weights):
        first = first_keys.setdefault(model[key].data_ptr(), key)
        if weights[first] is not weights[key] and not _same(weights[first], weights[key]):
            raise WrongWeights(
                f"{name} has different weights for {first} and {key}, which this model shares: "
                "give the --share flags that it was trained with"
            )


def _same(one: Tensor, other: Tensor) -> bool:
    return one.shape == other.shape and one.allclose(other, rtol=0, atol=0, equal_nan=True)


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
    """A checkpoint of ours or of stock fairseq. `state` is the dictionary that was saved."""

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
        try:
            sizes = {name: len(saved_fingerprint(weights, name)) for name in config.languages}
            with torch.random.fork_rng(devices=[]):  # opening a file must not move a run's draws
                network = build_network(config, sizes)
            network.load_state_dict(network_weights(weights))
        except (KeyError, RuntimeError) as error:
            raise ValueError(f"the weights of {self.path} do not fit its configuration") from error
        return network.requires_grad_(False).eval()


def network_weights(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """A model's weights without their `Metadata`, under the names that its network gives them."""
    keys = (key for key in weights if isinstance(key, str) and key.startswith(NETWORK_PREFIX))
    return {key.removeprefix(NETWORK_PREFIX): weights[key] for key in keys}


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


def save_mean(paths: Sequence[Path], destination: Path) -> None:
    """Save the mean of checkpoints, without what only resuming needs and without local paths."""
    models = []
    for path in paths:
        state = Checkpoint.read(path).state
        models.append(state["model"])
    state.pop("last_optimizer_state", None)
    state["model"] = mean_weights(models)
    state["extra_state"] = {"train_iterator": {"epoch": 1, "iterations_in_epoch": 0}}
    state["cfg"].get("common", {})["bf16"] = False  # the mean is in float32
    _shorten_paths(state["cfg"], destination.parent)
    with replacing(destination) as file:
        torch.save(state, file)


def mean_weights(models: Sequence[Mapping[str, Tensor]]) -> dict[str, Tensor]:
    """Counters come from the last model, and weights that are tied there stay tied."""
    means: dict[int, Tensor] = {}
    for key, weight in models[-1].items():
        if weight.is_floating_point() and weight.data_ptr() not in means:
            means[weight.data_ptr()] = torch.stack([each[key].float() for each in models]).mean(0)
    return {key: means.get(weight.data_ptr(), weight) for key, weight in models[-1].items()}


def updates_in(path: Path) -> int:
    """How many updates its stage had made when the checkpoint was saved."""
    return int(Checkpoint.read(path).state["optimizer_history"][-1]["num_updates"])


def _shorten_paths(settings: dict[str, object], folder: Path) -> None:
    """A path inside `folder` becomes relative to it, and any other absolute one a bare name."""
    for name, value in settings.items():
        if isinstance(value, dict | Namespace):
            _shorten_paths(value if isinstance(value, dict) else vars(value), folder)
        elif name == "distributed_init_method":
            settings[name] = None
        elif isinstance(value, str) and folder in Path(value).parents and folder != Path():
            settings[name] = Path(value).relative_to(folder).as_posix()
        elif isinstance(value, str) and Path(value).is_absolute():
            settings[name] = Path(value).name
