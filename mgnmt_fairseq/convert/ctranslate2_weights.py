"""Writing the weights of a Transformer translator in CTranslate2's format."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ctranslate2.specs import Activation, TransformerSpec
from ctranslate2.specs.transformer_spec import TransformerDecoderSpec, TransformerEncoderSpec
from torch import Tensor

from mgnmt_fairseq.networks.locality import bias_at
from mgnmt_fairseq.networks.transformer import TransformerTranslator
from mgnmt_fairseq.networks.transformer_layers import Stack, sinusoids
from mgnmt_fairseq.store.exported_folder import MAX_POSITIONS

_ACTIVATIONS = {"relu": Activation.RELU, "gelu": Activation.GELU, "swiglu": Activation.SWISH}


def write_model(
    translator: TransformerTranslator,
    source_symbols: Sequence[str],
    target_symbols: Sequence[str],
    out: Path,
    quantization: str = "float32",
) -> None:
    encoder = _stack_spec(TransformerEncoderSpec, translator.encoder)
    encoder.embeddings[0].weight = _input_table(translator.encoder)
    decoder = _stack_spec(TransformerDecoderSpec, translator.decoder)
    decoder.embeddings.weight = _input_table(translator.decoder)
    decoder.projection.weight = _array(translator.output_layer.weight)

    spec = TransformerSpec(encoder, decoder)
    spec.register_source_vocabulary(list(source_symbols))
    spec.register_target_vocabulary(list(target_symbols))
    spec.config.decoder_start_token = spec.config.eos_token
    spec.config.add_source_eos = True
    spec.validate()
    spec.optimize(quantization)

    out.mkdir(exist_ok=True)
    spec.save(str(out))


def _stack_spec(spec_class: Any, stack: Stack) -> Any:
    config = stack.config
    spec = spec_class(
        config.layers,
        config.heads,
        pre_norm=config.pre_norm,
        activation=_ACTIVATIONS[config.activation],
        relative_attention_bias=config.local,
        ffn_glu=config.is_gated,
    )
    if config.local:
        _set_local_bias(spec, config.heads)
    else:
        width = stack.input.embedding.width
        positions = sinusoids(MAX_POSITIONS, width, torch.device("cpu"), torch.float32)
        spec.position_encodings.encodings = _array(positions)
    if config.pre_norm:
        _set_norm(spec.layer_norm, stack.final_norm)
    for theirs, ours in zip(spec.layer, stack.layers, strict=True):
        block = ours.self_attention
        _set_block(theirs.self_attention, block, ["query_key_value", "output"])
        if hasattr(ours, "cross_attention"):
            _set_block(theirs.attention, ours.cross_attention, ["query", "key_value", "output"])
        _set_feed_forward(theirs.ffn, ours.feed_forward, config.is_gated)
    return spec


def _input_table(stack: Stack) -> np.ndarray:
    """CTranslate2 has no language tags, so a stack's tag is added to each embedding."""
    embedding, tag = stack.input.embedding, stack.input.tag
    if tag is None:
        return _array(embedding.weight)
    return _array(embedding.weight.float() + tag.float() / math.sqrt(embedding.width))


def _set_local_bias(spec: Any, heads: int) -> None:
    """As T5's buckets, the first half of which are one distance each: enough for any sentence."""
    distances = torch.arange(2 * MAX_POSITIONS)
    looks_ahead = isinstance(spec, TransformerEncoderSpec)
    offsets = torch.cat([-distances, distances]) if looks_ahead else -distances
    buckets = _array(bias_at(offsets, heads).T.contiguous())
    for layer in spec.layer:
        layer.self_attention.relative_attention_bias = buckets
        layer.self_attention.relative_attention_max_distance = np.int32(len(distances))


def _set_block(spec: Any, residual: Any, linears: Sequence[str]) -> None:
    _set_norm(spec.layer_norm, residual.norm)
    for linear, name in zip(spec.linear, linears, strict=True):
        _set_linear(linear, getattr(residual.block, name))


def _set_feed_forward(spec: Any, residual: Any, is_gated: bool) -> None:
    _set_norm(spec.layer_norm, residual.norm)
    parts = [spec.linear_0, spec.linear_0_noact] if is_gated else [spec.linear_0]
    weights, biases = (each.chunk(len(parts)) for each in residual.block.expand.parameters())
    for part, weight, bias in zip(parts, weights, biases, strict=True):
        part.weight, part.bias = _array(weight), _array(bias)
    _set_linear(spec.linear_1, residual.block.contract)


def _set_linear(spec: Any, linear: Any) -> None:
    spec.weight, spec.bias = _array(linear.weight), _array(linear.bias)


def _set_norm(spec: Any, norm: Any) -> None:
    spec.gamma, spec.beta = _array(norm.weight), _array(norm.bias)


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().float().numpy()
