"""Moving weights between our Transformer stacks and the state dicts of fairseq's."""

import re
from collections.abc import Iterator, Mapping

import torch
from torch import Tensor

from mgnmt_fairseq.networks.transformer_layers import Stack

# Where several of fairseq's matrices make one of ours, they are stacked in this order.
_LAYER_PARTS = {
    "self_attention.block.query_key_value": [f"self_attn.{part}_proj" for part in "qkv"],
    "self_attention.block.output": ["self_attn.out_proj"],
    "self_attention.norm": ["self_attn_layer_norm"],
    "cross_attention.block.query": ["encoder_attn.q_proj"],
    "cross_attention.block.key_value": [f"encoder_attn.{part}_proj" for part in "kv"],
    "cross_attention.block.output": ["encoder_attn.out_proj"],
    "cross_attention.norm": ["encoder_attn_layer_norm"],
    "feed_forward.block.expand": ["fc1"],
    "feed_forward.block.contract": ["fc2"],
    "feed_forward.norm": ["final_layer_norm"],
}
# Buffers, and the copies that fairseq 0.12.2 keeps for a fast path of its encoder.
_NO_WEIGHT = re.compile(
    r".*\.(version|_float_tensor)|encoder\.layers\.\d+\.(in_proj|out_proj|fc[12])_(weight|bias)"
)
_EARLIER_NAMES = {
    r"^(encoder.*)layer_norms\.1": r"\1final_layer_norm",
    r"layer_norms\.0": "self_attn_layer_norm",
    r"layer_norms\.1": "encoder_attn_layer_norm",
    r"layer_norms\.2": "final_layer_norm",
    r"embed_out$": "output_projection.weight",
}


def with_present_names(stored: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The weights of any release of fairseq, and nothing else, as its latest names them."""
    weights: dict[str, Tensor] = {}
    for key, weight in stored.items():
        if _NO_WEIGHT.fullmatch(key):
            continue
        for earlier, present in _EARLIER_NAMES.items():
            key = re.sub(earlier, present, key)
        attention, is_stacked, kind = key.partition("in_proj_")
        if is_stacked:
            names = (f"{attention}{part}_proj.{kind}" for part in "qkv")
            weights.update(zip(names, weight.chunk(3), strict=True))
        else:
            weights[key] = weight
    return weights


@torch.no_grad()
def load_from_fairseq(stack: Stack, weights: Mapping[str, Tensor], side: str) -> None:
    """Fill `stack` from the "encoder" or "decoder" `side` of a fairseq model of its shape."""
    for parameter, names in _counterparts(stack, side):
        parameter.copy_(torch.cat([weights[name] for name in names]))


def to_fairseq(stack: Stack, side: str) -> dict[str, Tensor]:
    """The weights of `stack` at z = 0, under fairseq's names."""
    return {
        name: part
        for parameter, names in _counterparts(stack, side)
        for name, part in zip(names, parameter.detach().chunk(len(names)), strict=True)
    }


def _counterparts(stack: Stack, side: str) -> Iterator[tuple[Tensor, list[str]]]:
    embedding = stack.input.embedding
    yield embedding.weight, [f"{side}.embed_tokens.weight"]
    if side == "decoder":
        yield embedding.output_layer.weight, ["decoder.output_projection.weight"]
    for depth, layer in enumerate(stack.layers):
        for name, parameter in layer.named_parameters():
            module, kind = name.rsplit(".", 1)
            yield parameter, [f"{side}.layers.{depth}.{p}.{kind}" for p in _LAYER_PARTS[module]]
    for kind, parameter in stack.final_norm.named_parameters():
        yield parameter, [f"{side}.layer_norm.{kind}"]
