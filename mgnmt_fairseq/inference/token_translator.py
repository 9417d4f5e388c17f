"""One direction of a model folder, at the level of subwords."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import permutations
from pathlib import Path
from typing import Any

import msgspec
import torch
from torch import Tensor

from mgnmt_fairseq.decoding.config import DecodingConfig, build_decoder
from mgnmt_fairseq.decoding.constraints import Constraints
from mgnmt_fairseq.decoding.em import EmDecoder, Translation
from mgnmt_fairseq.networks.keyed import Direction
from mgnmt_fairseq.networks.mirror import MirrorNetwork
from mgnmt_fairseq.networks.tokens import EOS, UNK, stack
from mgnmt_fairseq.store.checkpoints import Checkpoint
from mgnmt_fairseq.store.external_models import ExternalModelLoader
from mgnmt_fairseq.store.model_folder import DATA_BIN, Manifest
from mgnmt_fairseq.store.subword_files import open_subwords
from mgnmt_fairseq.store.vocabulary import SPECIAL_SYMBOLS, Vocabulary
from mgnmt_fairseq.text.preprocessing import Preprocessed
from mgnmt_fairseq.text.subwords import SLOT_SYMBOLS

# The most tokens and sentences in a batch. Each sentence, however short, needs a step's scores.
_CPU_BATCH, _GPU_BATCH = (2500, 200), (8000, math.inf)


class Tokenizer:
    """Between the clean text of a language and its tokens."""

    def __init__(self, data_bin: Path, scheme: str, language: str) -> None:
        self.vocabulary = Vocabulary.load(data_bin / f"dict.{language}.txt")
        self.subwords = open_subwords(data_bin, scheme, language, self.vocabulary.symbols)

    @cached_property
    def symbols(self) -> Sequence[str]:
        """The subwords, without fairseq's special symbols, and what is rewritten into them."""
        symbols = self.vocabulary.symbols[len(SPECIAL_SYMBOLS) :]
        if isinstance(self.subwords, Preprocessed):
            return [*self.subwords.hidden_characters(symbols), *symbols]
        return symbols

    def indices(self, line: str) -> list[int]:
        return [*map(self.vocabulary.index, self.subwords.split(line))]

    def size(self, line: str) -> int:
        return len(self.subwords.split(line))

    def encode(self, line: str) -> Tensor:
        return torch.tensor([*self.indices(line), EOS])

    def decode(self, tokens: Tensor) -> str:
        symbols = (self.vocabulary.symbols[token] for token in tokens.tolist() if token > UNK)
        return self.subwords.join(symbol for symbol in symbols if symbol not in SLOT_SYMBOLS)


@dataclass(frozen=True)
class TokenTranslator:
    folder: Path
    direction: Direction
    network: MirrorNetwork
    source: Tokenizer
    target: Tokenizer
    external: ExternalModelLoader

    @property
    def device(self) -> torch.device:
        return next(self.network.parameters()).device

    def decoder(self, settings: Mapping[str, Any]) -> EmDecoder:
        """`settings` are fields of `DecodingConfig`, with paths relative to the model folder."""
        config = msgspec.convert({"unkpen": math.inf, **settings}, DecodingConfig)
        uses_lm = config.lm_path and (config.lm_weight or config.rerank_lm_weight)
        config.lm_path = str(self.folder / str(config.lm_path)) if uses_lm else None
        like = next(self.network.parameters())
        external = self.external.for_decoding(config, self.direction, like)
        return build_decoder([self.network], self.direction, config, external=external)

    @cached_property
    def plain_decoder(self) -> EmDecoder:
        """The translator alone, at z = 0."""
        return self.decoder({"em_iterations": 0})

    def translate(
        self,
        sentences: Sequence[Tensor],
        decoder: EmDecoder,
        constraints_for: Callable[[Sequence[int]], Constraints | None] = lambda _: None,
    ) -> list[Translation]:
        """`constraints_for` is given the places of a batch's sentences."""
        results: dict[int, Translation] = {}
        for places in self.batches([len(sentence) for sentence in sentences]):
            found = decoder(self.batch(sentences, places), constraints=constraints_for(places))
            results.update(zip(places, found, strict=True))
        return [results[place] for place in range(len(sentences))]

    def batch(self, sentences: Sequence[Tensor], places: Sequence[int]) -> Tensor:
        return stack([sentences[place] for place in places]).to(self.device)

    def batches(self, sizes: Sequence[int]) -> Iterator[list[int]]:
        """Groups of sentences of like size, each as a list of their places."""
        tokens, sentences = _CPU_BATCH if self.device.type == "cpu" else _GPU_BATCH
        places: list[int] = []
        for place in sorted(range(len(sizes)), key=sizes.__getitem__):
            if places and len(places) + 1 > min(tokens / sizes[place], sentences):
                yield places
                places = []
            places.append(place)
        if places:
            yield places


def open_directions(
    folder: Path, manifest: Manifest, device: str | None, sources: Sequence[str] | None = None
) -> dict[str, TokenTranslator]:
    """The directions from `sources`, or else all, by source language."""
    device = device or ("cuda" if torch.cuda.is_available() else "cpu")
    tokenizers = {
        name: Tokenizer(folder / DATA_BIN, manifest.subwords, name) for name in manifest.languages
    }
    vocabularies = {name: tokenizer.vocabulary for name, tokenizer in tokenizers.items()}
    external = ExternalModelLoader(vocabularies)

    @cache
    def network(path: Path) -> MirrorNetwork:
        return Checkpoint.read(path).network(vocabularies).to(device)

    return {
        source: TokenTranslator(
            folder,
            Direction(source, target),
            network(folder / manifest.decoding[source].checkpoint),
            tokenizers[source],
            tokenizers[target],
            external,
        )
        for source, target in permutations(manifest.languages)
        if source in manifest.decoding and (sources is None or source in sources)
    }
