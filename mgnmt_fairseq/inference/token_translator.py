"""One direction of a model at the level of subwords, whichever back end runs it."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import permutations
from pathlib import Path
from typing import Any

import msgspec
import torch
from torch import Tensor

from mgnmt_fairseq.decoding.config import DecodingConfig
from mgnmt_fairseq.decoding.em import Translation
from mgnmt_fairseq.decoding.scorers import Constraints
from mgnmt_fairseq.decoding.search import Rules
from mgnmt_fairseq.inference.backends import Backend, Decoder
from mgnmt_fairseq.inference.backends.pytorch import TorchBackend
from mgnmt_fairseq.networks.embedding import MOST_LOGITS
from mgnmt_fairseq.networks.keyed import Direction
from mgnmt_fairseq.networks.mirror import MirrorNetwork
from mgnmt_fairseq.networks.tokens import stack
from mgnmt_fairseq.store.checkpoints import Checkpoint
from mgnmt_fairseq.store.external_models import ExternalModelLoader
from mgnmt_fairseq.store.model_folder import DATA_BIN, REVERSE, ExportRecord, Manifest
from mgnmt_fairseq.store.subword_files import Tokenizer

# The most tokens and sentences in a batch. A wide beam or a large vocabulary allows fewer.
_CPU_BATCH, _GPU_BATCH = (2500, 200), (8000, math.inf)


@dataclass(frozen=True)
class TokenTranslator:
    direction: Direction
    source: Tokenizer
    target: Tokenizer
    backend: Backend

    @property
    def device(self) -> torch.device:
        return self.backend.device

    def decoder(self, settings: Mapping[str, Any]) -> Decoder:
        """`settings` are fields of `DecodingConfig`, with paths relative to the model folder."""
        config = msgspec.convert({"unkpen": math.inf, **settings}, DecodingConfig)
        return self.backend.decoder(config)

    def translate(
        self,
        sentences: Sequence[Tensor],
        decoder: Decoder,
        rules: Rules | None = None,
        constraints_for: Callable[[Sequence[int]], Constraints | None] = lambda _: None,
    ) -> list[Translation]:
        """`rules` replace the decoder's own. `constraints_for` is given the indices of a batch."""
        results: dict[int, Translation] = {}
        for indices in self.batches([*map(len, sentences)], decoder.search.width):
            batch = self._batch(sentences, indices)
            found = decoder(batch, rules or decoder.search.rules, constraints_for(indices))
            results.update(zip(indices, found, strict=True))
        return [results[index] for index in range(len(sentences))]

    def log_probs(self, sources: Sequence[Tensor], targets: Sequence[Tensor]) -> list[Tensor]:
        """The log-probability of each token of each target under the translator alone."""
        results: dict[int, Tensor] = {}
        sizes = [max(len(x), len(y)) for x, y in zip(sources, targets, strict=True)]
        for indices in self.batches(sizes):
            x, y = self._batch(sources, indices), self._batch(targets, indices)
            results.update(zip(indices, self.backend.log_probs(x, y).cpu(), strict=True))
        return [results[index][: len(target)] for index, target in enumerate(targets)]

    def batches(self, sizes: Sequence[int], beam: int = 1) -> Iterator[list[int]]:
        """Groups sentences of similar size, and gives the indices of each group."""
        tokens, sentences = _CPU_BATCH if self.device.type == "cpu" else _GPU_BATCH
        sentences = min(sentences, MOST_LOGITS / (beam * len(self.target.vocabulary)))
        indices: list[int] = []
        for index in sorted(range(len(sizes)), key=sizes.__getitem__):
            if indices and len(indices) + 1 > min(tokens / sizes[index], sentences):
                yield indices
                indices = []
            indices.append(index)
        if indices:
            yield indices

    def _batch(self, sentences: Sequence[Tensor], indices: Sequence[int]) -> Tensor:
        return stack([sentences[index] for index in indices]).to(self.device)


def open_directions(
    folder: Path, manifest: Manifest, device: str | None, sources: Sequence[str] | None = None
) -> dict[str, TokenTranslator]:
    """Opens a model folder's directions from `sources`, or else all, keyed by source language."""
    device = device or ("cuda" if torch.cuda.is_available() else "cpu")
    tokenizers = {
        name: Tokenizer(folder / DATA_BIN, manifest.subwords, name) for name in manifest.languages
    }
    vocabularies = {name: tokenizer.vocabulary for name, tokenizer in tokenizers.items()}
    external = ExternalModelLoader(vocabularies)

    @cache
    def network(checkpoint: str) -> MirrorNetwork:
        return Checkpoint.read(folder / checkpoint).network(vocabularies).to(device)

    opened = {}
    for source, target in permutations(manifest.languages):
        if source in manifest.decoding and (sources is None or source in sources):
            direction, weights = Direction(source, target), manifest.decoding[source].checkpoint
            backend = TorchBackend(folder, direction, network(weights), external)
            sides = tokenizers[source], tokenizers[target]
            opened[source] = TokenTranslator(direction, *sides, backend)
    return opened


def open_exported(
    folder: Path, record: ExportRecord, device: str | None
) -> dict[str, TokenTranslator]:
    """Opens an exported folder. Its reverse direction, if it has one, is only asked about words."""
    from mgnmt_fairseq.inference.backends.ctranslate2 import CTranslate2Backend  # an extra

    forward = Direction(record.source, record.target)
    tokenizers = {name: Tokenizer(folder / DATA_BIN, record.subwords, name) for name in forward}
    opened = {}
    for direction, path in ((forward, folder), (forward.reversed(), folder / REVERSE)):
        if path.is_dir():
            source, target = (tokenizers[name] for name in direction)
            backend = CTranslate2Backend(path, source.vocabulary, target.vocabulary, device)
            opened[direction.source] = TokenTranslator(direction, source, target, backend)
    return opened
