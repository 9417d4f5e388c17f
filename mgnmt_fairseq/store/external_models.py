"""Separately trained models that a flag names: our own, or stock fairseq's."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
import torch
from torch import Tensor

from mgnmt_fairseq.decoding.config import DecodingConfig
from mgnmt_fairseq.decoding.ensemble import ExternalModels
from mgnmt_fairseq.flags import flag_name
from mgnmt_fairseq.networks.embedding import Embedding
from mgnmt_fairseq.networks.keyed import Direction
from mgnmt_fairseq.networks.mirror import MirrorNetwork
from mgnmt_fairseq.networks.predictor import Predictor
from mgnmt_fairseq.networks.transformer import TransformerLanguageModel
from mgnmt_fairseq.networks.transformer_layers import STOCK_ACTIVATIONS, StackConfig
from mgnmt_fairseq.store.checkpoints import Checkpoint, is_ours
from mgnmt_fairseq.store.stock_checkpoints import (
    as_ours,
    check_stock_dictionary,
    load_from_fairseq,
    to_fairseq,
)
from mgnmt_fairseq.store.vocabulary import Vocabulary

logger = logging.getLogger(__name__)

# These change what a stock LM computes without adding or removing a weight.
_UNSUPPORTED = ("no_scale_embedding", "no_token_positional_embeddings", "add_bos_token")


class ExternalModelLoader:
    """Reads the files of --lm-path and --backward-path, each once."""

    def __init__(self, vocabularies: Mapping[str, Vocabulary]) -> None:
        self.vocabularies = vocabularies
        self._loaded: dict[tuple[str, str | Direction], Predictor] = {}

    def for_decoding(
        self, config: DecodingConfig, direction: Direction, like: Tensor
    ) -> ExternalModels:
        """The models that `config` names, on the device and at the precision of `like`."""
        language_model = backward = None
        if config.lm_path:
            language_model = self._language_model(config.lm_path, direction.target).to(like)
        if config.backward_path:
            backward = self._translator(config.backward_path, direction.reversed()).to(like)
        return ExternalModels(language_model, config.lm_weight, backward)

    def _language_model(self, path: str, language: str) -> Predictor:
        if (path, language) not in self._loaded:
            vocabulary = self.vocabularies[language]
            self._loaded[path, language] = load_language_model(path, language, vocabulary)
        return self._loaded[path, language]

    def _translator(self, path: str, direction: Direction) -> Predictor:
        if (path, direction) not in self._loaded:
            network = load_translators(path, [direction], self.vocabularies)
            self._loaded[path, direction] = network.translator(direction)
        return self._loaded[path, direction]


def load_translators(
    path: Path | str, directions: Sequence[Direction], vocabularies: Mapping[str, Vocabulary]
) -> MirrorNetwork:
    """A frozen network that translates all the `directions`."""
    needed = {name: vocabularies[name] for direction in directions for name in direction}

    def vocabulary(language: str) -> Vocabulary:
        if language not in needed:
            raise ValueError(f"{path} is a translator of {language}, and not {directions[0]}")
        return needed[language]

    network = as_ours(Checkpoint.read(path), vocabulary, directions[0]).network(needed)
    for direction in directions:
        if direction not in network.translators:
            raise ValueError(f"{path} has no {direction} translator")
    return network


def load_language_model(path: str, language: str, vocabulary: Vocabulary) -> Predictor:
    """A frozen model of `language`, which must have been trained with `vocabulary`."""
    checkpoint = Checkpoint.read(path)
    if not is_ours(checkpoint.weights):
        _check_stock_lm(checkpoint, vocabulary)
        with torch.random.fork_rng(devices=[]):
            return _convert_stock(checkpoint).requires_grad_(False).eval()
    network = checkpoint.network({language: vocabulary})
    if language not in network.language_models:
        known = ", ".join(network.language_models) or "no language"
        raise ValueError(f"{path} models {known}, not {language} ({vocabulary.path})")
    if checkpoint.is_translators_only:
        raise ValueError(f"the LMs of {path} are untrained: it has had only --translators-only")
    return network.language_models[language]


@dataclass(frozen=True)
class _StockLmConfig:
    """The flags of a `transformer_lm` that we read. fairseq never sees the others."""

    decoder_layers: int
    decoder_attention_heads: int
    decoder_ffn_embed_dim: int
    decoder_normalize_before: bool
    activation_fn: str
    share_decoder_input_output_embed: bool


def _check_stock_lm(checkpoint: Checkpoint, vocabulary: Vocabulary) -> None:
    path, flags = checkpoint.path, checkpoint.section("model")
    table = checkpoint.weights.get("decoder.embed_tokens.weight")
    name = flags.get("_name") or flags.get("arch")
    if not str(name).startswith("transformer_lm") or table is None:
        raise ValueError(
            f"{path} is neither one of our models nor a transformer_lm with a plain embedding table"
        )
    if not check_stock_dictionary(
        checkpoint, "decoder.embed_tokens.weight", vocabulary, "dict.txt"
    ):
        logger.warning(
            f"only the size of the dictionary of {path} is checked: no dict.txt is beside it"
        )


def _convert_stock(checkpoint: Checkpoint) -> Predictor:
    path, flags, weights = checkpoint.path, checkpoint.section("model"), checkpoint.weights
    try:
        config = msgspec.convert(flags, _StockLmConfig)
    except msgspec.ValidationError as error:
        raise ValueError(f"{path} has a damaged configuration: {error}") from None
    unsupported = [flag_name(name) for name in _UNSUPPORTED if flags.get(name)]
    if config.activation_fn not in STOCK_ACTIVATIONS:
        unsupported.append(f"--activation-fn {config.activation_fn}")
    if unsupported:
        raise ValueError(f"{path} was trained with {unsupported[0]}, which is not supported")

    size, width = weights["decoder.embed_tokens.weight"].shape
    stack = StackConfig(
        config.decoder_layers,
        config.decoder_attention_heads,
        config.decoder_ffn_embed_dim,
        config.decoder_normalize_before,
        config.activation_fn,
    )
    table = Embedding(size, width, tied=config.share_decoder_input_output_embed)
    model = TransformerLanguageModel(table, stack)
    theirs = {key for key in weights if not key.endswith(("version", "_float_tensor"))}
    if unmatched := sorted(theirs ^ to_fairseq(model.decoder, "decoder").keys()):
        raise ValueError(
            f"{path} is a kind of transformer_lm that is not supported: see {unmatched[0]}"
        )
    load_from_fairseq(model.decoder, weights, "decoder")
    return model
