"""Giving a checkpoint rows for the subwords that have been added to its dictionaries."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor

from mgnmt_fairseq.atomic import replacing
from mgnmt_fairseq.store.assembly import build_network
from mgnmt_fairseq.store.checkpoints import NETWORK_PREFIX, Checkpoint
from mgnmt_fairseq.store.config import ModelConfig
from mgnmt_fairseq.store.metadata import Metadata, saved_fingerprint
from mgnmt_fairseq.store.vocabulary import Vocabulary


def save_grown(
    source: Path,
    destination: Path,
    vocabularies: Mapping[str, Vocabulary],
    parts: Mapping[str, Mapping[str, Sequence[str]]],
) -> None:
    """`parts` has, by language, the old subwords of each new one. Its row starts as their mean."""
    checkpoint = Checkpoint.read(source)
    config, old, weights = checkpoint.config, dict(checkpoint.weights), checkpoint.weights
    sizes = {name: len(saved_fingerprint(old, name)) for name in config.languages}
    grown: dict[int, Tensor] = {}  # by the address of the old table, so that tied ones stay tied
    for language in config.languages:
        vocabulary = vocabularies[language]
        added = vocabulary.symbols[sizes[language] :]
        rows = [[*map(vocabulary.index, parts[language][symbol])] for symbol in added]
        for key in _tables_of(language, config, sizes):
            table = old[key]
            if table.data_ptr() not in grown:
                means = [table[each].mean(0, keepdim=True) for each in rows]
                grown[table.data_ptr()] = torch.cat([table, *means])
            weights[key] = grown[table.data_ptr()]
    fingerprints = Metadata(vocabularies, local_positions=False).state_dict(prefix="version.")
    weights.update({k: v for k, v in fingerprints.items() if "dictionary" in k and k in old})
    destination.parent.mkdir(parents=True, exist_ok=True)
    with replacing(destination) as file:
        torch.save(checkpoint.state, file)


def _tables_of(language: str, config: ModelConfig, sizes: Mapping[str, int]) -> list[str]:
    """The keys of the weights whose shape depends on the size of this language's dictionary."""
    with torch.device("meta"):
        usual, larger = (
            build_network(config, {**sizes, language: size}).state_dict(prefix=NETWORK_PREFIX)
            for size in (sizes[language], sizes[language] + 1)
        )
    return [key for key in usual if usual[key].shape != larger[key].shape]
