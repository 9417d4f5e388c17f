"""Stock fairseq's `transformer` as a network of ours that computes the same, or else a refusal."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from mgnmt_fairseq.flags import flag_name
from mgnmt_fairseq.networks.fairseq_weights import load_from_fairseq, to_fairseq, with_present_names
from mgnmt_fairseq.networks.keyed import Direction
from mgnmt_fairseq.networks.mirror import MirrorNetwork
from mgnmt_fairseq.networks.transformer import TransformerTranslator
from mgnmt_fairseq.networks.transformer_layers import STOCK_ACTIVATIONS
from mgnmt_fairseq.store.assembly import build_network
from mgnmt_fairseq.store.config import ModelConfig

_ARCHITECTURE = "mirror_transformer_base"  # it turns no flag on, so flags can give it any shape

_SIDES = ("encoder", "decoder")
_SAME_FLAGS = (
    *(f"{side}_{name}" for side in _SIDES for name in ("attention_heads", "normalize_before")),
    *("activation_fn", "dropout", "attention_dropout", "activation_dropout"),
)
# The flags that change what a trained model computes in a way that our layers cannot.
_UNSUPPORTED = (
    *(f"{side}_{name}" for side in _SIDES for name in ("learned_pos", "xformers_att_config")),
    *("no_token_positional_embeddings", "layernorm_embedding", "merge_src_tgt_embed"),
    *("adaptive_input", "adaptive_softmax_cutoff", "char_inputs", "quant_noise_pq"),
    *("no_cross_attention", "cross_self_attention", "base_layers"),
    *("scale_attn", "scale_heads", "scale_fc", "scale_resids"),
)


class Unsupported(ValueError):
    """Its message goes on from "The checkpoint ..."."""


def convert(
    flags: Mapping[str, object], stored: Mapping[str, Tensor], direction: Direction
) -> tuple[ModelConfig, MirrorNetwork]:
    flags, weights = _flat(flags), with_present_names(stored)
    _refuse_flags(flags)
    source, target = (weights[f"{side}.embed_tokens.weight"] for side in _SIDES)
    output = weights.setdefault("decoder.output_projection.weight", target)
    if len({table.size(1) for table in (source, target, output)}) > 1:
        raise Unsupported("has embeddings of different widths, and our models have one width")
    if flags.get("no_scale_embedding"):  # we always multiply by the root of the width
        source, target = (table.float() / math.sqrt(table.size(1)) for table in (source, target))
        weights |= {"encoder.embed_tokens.weight": source, "decoder.embed_tokens.weight": target}

    settings = {name: flags.get(name) for name in _SAME_FLAGS} | _sizes(weights)
    settings["model_languages"] = ",".join(direction)
    settings["share_all_embeddings"] = source.equal(target)
    settings["untie_output_embeddings"] = not output.float().equal(target.float())
    config = ModelConfig.from_flags(_ARCHITECTURE, settings)
    with torch.random.fork_rng(devices=[]):  # opening a file must not move a run's draws
        network = build_network(
            config, dict(zip(direction, map(len, (source, target)), strict=True))
        )
    translator = network.translator(direction)
    assert isinstance(translator, TransformerTranslator)
    _fill(translator, weights)
    return config, network


def _flat(flags: Mapping[str, object]) -> dict[str, object]:
    """fairseq-hydra-train stores encoder_layers as `layers` within `encoder`."""
    flat = dict(flags)
    for group, inner in flags.items():
        if isinstance(inner, dict):
            flat |= {f"{group}_{name}": value for name, value in inner.items()}
    if not flat.get("activation_dropout"):
        flat["activation_dropout"] = flat.get("relu_dropout")  # its name until fairseq 0.6
    return flat


def _refuse_flags(flags: Mapping[str, object]) -> None:
    given = [flag_name(name) for name in _UNSUPPORTED if flags.get(name)]
    if flags.get("activation_fn", "relu") not in STOCK_ACTIVATIONS:
        given.append(f"--activation-fn {flags['activation_fn']}")
    if flags.get("no_decoder_final_norm") and flags.get("decoder_normalize_before"):
        given.append("--no-decoder-final-norm")
    if given:
        raise Unsupported(f"was trained with {given[0]}, which our Transformer does not have")
    for side in _SIDES:
        if flags.get(f"{side}_attention_heads") is None:  # no weight's shape would tell
            raise Unsupported(f"does not record its --{side}-attention-heads")


def _sizes(weights: Mapping[str, Tensor]) -> dict[str, object]:
    """From the weights, since pruning leaves fewer layers than the flags say."""
    sizes: dict[str, object] = {}
    for side in _SIDES:
        hidden, width = weights[f"{side}.layers.0.fc1.weight"].shape
        if width != weights["encoder.embed_tokens.weight"].size(1):
            raise Unsupported("has layers of another width than its embeddings")
        layers = sum(key.startswith(side) and key.endswith(".fc1.weight") for key in weights)
        sizes |= {f"{side}_embed_dim": width, f"{side}_ffn_embed_dim": hidden}
        sizes[f"{side}_layers"] = layers
    return sizes


def _fill(translator: TransformerTranslator, weights: Mapping[str, Tensor]) -> None:
    stacks = {"encoder": translator.encoder, "decoder": translator.decoder}
    ours = {name for side, stack in stacks.items() for name in to_fairseq(stack, side)}
    if extra := weights.keys() - ours:
        raise Unsupported(f"has a weight that our Transformer does not: {min(extra)}")
    if lacking := ours - weights.keys():
        raise Unsupported(f"lacks a weight that our Transformer needs: {min(lacking)}")
    for side, stack in stacks.items():
        load_from_fairseq(stack, weights, side)
