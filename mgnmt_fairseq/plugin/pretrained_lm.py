"""A language model from a checkpoint of ours, or from one of fairseq's `transformer_lm`."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from mgnmt_fairseq.networks.embedding import Embedding
from mgnmt_fairseq.networks.fairseq_weights import load_from_fairseq, to_fairseq
from mgnmt_fairseq.networks.predictor import Predictor
from mgnmt_fairseq.networks.transformer import TransformerLanguageModel
from mgnmt_fairseq.networks.transformer_layers import ACTIVATIONS
from mgnmt_fairseq.plugin.assembly import stack_config
from mgnmt_fairseq.plugin.checkpoints import network_of, read_checkpoint
from mgnmt_fairseq.plugin.flags import spelled
from mgnmt_fairseq.plugin.version import is_ours
from mgnmt_fairseq.plugin.vocabulary import Vocabulary

logger = logging.getLogger(__name__)

# These change what a stock LM computes without adding or removing a weight.
_UNSUPPORTED = ("no_scale_embedding", "no_token_positional_embeddings", "add_bos_token")


def load_language_model(path: str, language: str, vocabulary: Vocabulary) -> Predictor:
    """A frozen model of `language`, which must have been trained with `vocabulary`."""
    state = read_checkpoint(path)
    if not is_ours(state["model"]):
        _check_stock_dictionary(state, path, vocabulary)
        with torch.random.fork_rng(devices=[]):
            return _convert_stock(state, path).requires_grad_(False).eval()
    network = network_of(state, path, {language: vocabulary})
    if language not in network.language_models:
        known = ", ".join(network.language_models) or "no language"
        raise ValueError(f"{path} models {known}, not {language} ({vocabulary.path})")
    return network.language_models[language]


def _check_stock_dictionary(state: Mapping[str, Any], path: str, vocabulary: Vocabulary) -> None:
    """Stock checkpoints do not record their dictionary, so look for it where it tends to be."""
    name = getattr(state["cfg"].model, "_name", "")
    table = state["model"].get("decoder.embed_tokens.weight")
    if not name.startswith("transformer_lm") or table is None:
        raise ValueError(
            f"{path} is neither one of our models nor a transformer_lm with a plain embedding table"
        )
    if len(table) != len(vocabulary):
        raise ValueError(
            f"{path} has {len(table):,} symbols, but {vocabulary.path} has {len(vocabulary):,}"
        )
    for folder in (Path(path).parent, Path(str(state["cfg"].task.data).split(":")[0])):
        if (folder / "dict.txt").is_file():
            own = Vocabulary.load(folder / "dict.txt")
            if difference := vocabulary.difference_from(own.fingerprint):
                raise ValueError(f"{path} was trained with {own.path}, but {difference}")
            return
    logger.warning(
        f"only the size of the dictionary of {path} is checked: no dict.txt is beside it"
    )


def _convert_stock(state: Mapping[str, Any], path: str) -> Predictor:
    cfg, weights = state["cfg"].model, state["model"]
    unsupported = [spelled(name) for name in _UNSUPPORTED if getattr(cfg, name, False)]
    if cfg.activation_fn not in ACTIVATIONS:
        unsupported.append(f"--activation-fn {cfg.activation_fn}")
    if unsupported:
        raise ValueError(f"{path} was trained with {unsupported[0]}, which is not supported")

    size, width = weights["decoder.embed_tokens.weight"].shape
    table = Embedding(size, width, tied=cfg.share_decoder_input_output_embed)
    model = TransformerLanguageModel(table, stack_config(cfg, "decoder"))
    theirs = {key for key in weights if not key.endswith(("version", "_float_tensor"))}
    if unmatched := sorted(theirs ^ to_fairseq(model.decoder, "decoder").keys()):
        raise ValueError(
            f"{path} is a kind of transformer_lm that is not supported: see {unmatched[0]}"
        )
    load_from_fairseq(model.decoder, weights, "decoder")
    return model
