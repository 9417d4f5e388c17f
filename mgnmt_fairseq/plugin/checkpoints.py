"""Opening a checkpoint that one of our own flags or commands names."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from fairseq import checkpoint_utils

from mgnmt_fairseq.networks.keyed import Direction
from mgnmt_fairseq.networks.mirror import MirrorNetwork
from mgnmt_fairseq.plugin.assembly import assemble
from mgnmt_fairseq.plugin.model_config import with_every_flag
from mgnmt_fairseq.plugin.version import check_weights, saved_fingerprint
from mgnmt_fairseq.plugin.vocabulary import Vocabulary


def read_checkpoint(path: Path | str) -> dict[str, Any]:
    if not Path(path).is_file():
        raise FileNotFoundError(f"there is no checkpoint {path}")
    return checkpoint_utils.load_checkpoint_to_cpu(str(path))


def network_of(
    state: Mapping[str, Any], path: Path | str, vocabularies: Mapping[str, Vocabulary]
) -> MirrorNetwork:
    """The frozen network of a checkpoint, which must have been trained with `vocabularies`."""
    weights = state["model"]
    check_weights(weights, vocabularies, str(path))
    cfg = with_every_flag(state["cfg"].model)
    sizes = {name: len(saved_fingerprint(weights, name)) for name in cfg.model_languages.split(",")}
    with torch.random.fork_rng(devices=[]):  # opening a file must not move the run's own draws
        network = assemble(cfg, sizes)
    prefix = "network."
    network.load_state_dict(
        {key.removeprefix(prefix): weights[key] for key in weights if key.startswith(prefix)}
    )
    return network.requires_grad_(False).eval()


def load_translators(
    path: Path | str, directions: Sequence[Direction], vocabularies: Mapping[str, Vocabulary]
) -> MirrorNetwork:
    """A frozen network that translates all the `directions`."""
    needed = {name: vocabularies[name] for direction in directions for name in direction}
    network = network_of(read_checkpoint(path), path, needed)
    for direction in directions:
        if direction not in network.translators:
            raise ValueError(f"{path} has no {direction} translator")
    return network
