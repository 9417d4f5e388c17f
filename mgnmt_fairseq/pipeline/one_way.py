"""One direction of a model folder, at the level of subwords."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import permutations
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from mgnmt_fairseq.decoding.em import EmDecoder, Translation
from mgnmt_fairseq.networks.keyed import Direction
from mgnmt_fairseq.networks.mirror import MirrorNetwork
from mgnmt_fairseq.networks.tokens import EOS, UNK, stack
from mgnmt_fairseq.pipeline.model_folder import Manifest
from mgnmt_fairseq.pipeline.prepare import DATA_BIN
from mgnmt_fairseq.pipeline.subword_text import subword_model
from mgnmt_fairseq.plugin.checkpoints import network_of, read_checkpoint
from mgnmt_fairseq.plugin.decoders import build_decoder
from mgnmt_fairseq.plugin.generation_options import generation_options
from mgnmt_fairseq.plugin.outsiders import OutsiderLoader
from mgnmt_fairseq.plugin.task_config import DecodingFlags
from mgnmt_fairseq.plugin.vocabulary import Vocabulary
from mgnmt_fairseq.text.subwords import SCHEMES

_BATCH_TOKENS = {"cpu": 1500, "cuda": 8000}


class Codec:
    """Between the clean text of a language and its tokens."""

    def __init__(self, data_bin: Path, scheme: str, language: str) -> None:
        self.vocabulary = Vocabulary.load(data_bin / f"dict.{language}.txt")
        self.dictionary = self.vocabulary.dictionary
        model = subword_model(data_bin, scheme, language)
        self.subwords = SCHEMES[scheme](model, self.dictionary.symbols)

    def size(self, line: str) -> int:
        return len(self.subwords.split(line))

    def encode(self, line: str) -> Tensor:
        return torch.tensor([*map(self.dictionary.index, self.subwords.split(line)), EOS])

    def decode(self, tokens: Tensor) -> str:
        return self.subwords.join(
            self.dictionary[token] for token in tokens.tolist() if token > UNK
        )


@dataclass(frozen=True)
class OneWay:
    folder: Path
    direction: Direction
    network: MirrorNetwork
    source: Codec
    target: Codec
    outsiders: OutsiderLoader

    @property
    def device(self) -> torch.device:
        return next(self.network.parameters()).device

    def decoder(self, settings: Mapping[str, Any]) -> EmDecoder:
        given = {"unkpen": math.inf, **settings}
        if (lm := given.pop("lm_path", None)) and (
            given.get("lm_weight") or given.get("rerank_lm_weight")
        ):
            given["lm_path"] = str(self.folder / lm)
        options = generation_options(DecodingFlags(), given)
        return build_decoder([self.network], self.direction, options, 1, self.outsiders)

    def translate(self, sentences: Sequence[Tensor], decoder: EmDecoder) -> list[Translation]:
        results: dict[int, Translation] = {}
        for places in self.batches([len(sentence) for sentence in sentences]):
            results.update(zip(places, decoder(self.batch(sentences, places)), strict=True))
        return [results[place] for place in range(len(sentences))]

    def batch(self, sentences: Sequence[Tensor], places: Sequence[int]) -> Tensor:
        return stack([sentences[place] for place in places]).to(self.device)

    def batches(self, sizes: Sequence[int]) -> Iterator[list[int]]:
        """The places of sentences of like size."""
        limit = _BATCH_TOKENS.get(self.device.type, _BATCH_TOKENS["cuda"])
        places: list[int] = []
        for place in sorted(range(len(sizes)), key=sizes.__getitem__):
            if places and (len(places) + 1) * sizes[place] > limit:
                yield places
                places = []
            places.append(place)
        if places:
            yield places


def open_ways(
    folder: Path, manifest: Manifest, device: str | None, sources: Sequence[str] | None = None
) -> dict[str, OneWay]:
    """The directions from `sources`, or else both, by source language."""
    device = device or ("cuda" if torch.cuda.is_available() else "cpu")
    codecs = {
        name: Codec(folder / DATA_BIN, manifest.subwords, name) for name in manifest.languages
    }
    vocabularies = {name: codec.vocabulary for name, codec in codecs.items()}
    outsiders = OutsiderLoader(vocabularies)

    @cache
    def network(path: Path) -> MirrorNetwork:
        return network_of(read_checkpoint(path), path, vocabularies).to(device)

    return {
        source: OneWay(
            folder,
            Direction(source, target),
            network(folder / manifest.decoding[source].checkpoint),
            codecs[source],
            codecs[target],
            outsiders,
        )
        for source, target in permutations(manifest.languages)
        if sources is None or source in sources
    }
