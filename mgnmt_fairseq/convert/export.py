"""`mgnmt export`: one direction of a model for CTranslate2, with all that it needs to read text."""

import logging
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ctranslate2.specs import Activation, TransformerSpec
from ctranslate2.specs.transformer_spec import TransformerDecoderSpec, TransformerEncoderSpec
from torch import Tensor

from mgnmt_fairseq.atomic import new_folder
from mgnmt_fairseq.networks.attention import bias_at
from mgnmt_fairseq.networks.keyed import Direction
from mgnmt_fairseq.networks.transformer import TransformerTranslator
from mgnmt_fairseq.networks.transformer_layers import Stack, sinusoids
from mgnmt_fairseq.store.checkpoints import Checkpoint
from mgnmt_fairseq.store.model_folder import (
    DATA_BIN,
    MAX_POSITIONS,
    RECORD,
    REVERSE,
    ExportRecord,
    Manifest,
    subword_model,
)
from mgnmt_fairseq.store.stock_checkpoints import as_ours
from mgnmt_fairseq.store.subword_files import copy_language_files, word_files
from mgnmt_fairseq.store.vocabulary import Vocabulary

logger = logging.getLogger(__name__)


_NOTE = """\
# {source} to {target}

A translator for CTranslate2, written by `mgnmt export`. With mgnmt_fairseq and ctranslate2
installed, this translates text, and takes care of its sentences, numbers, names and tags:

    mgnmt translate THIS_FOLDER --from {source} --to {target} < input.txt > output.txt

CTranslate2 alone takes one sentence's subwords and gives subwords. Split them with
{model}, after the steps in any data-bin/preprocessing.{source}.json,
and search with the settings of mgnmt:

    ctranslate2.Translator("THIS_FOLDER").translate_batch(
        sentences, beam_size=5, length_penalty={length_penalty}, disable_unk=True
    )
"""

_ACTIVATIONS = {"relu": Activation.RELU, "gelu": Activation.GELU, "swiglu": Activation.SWISH}


def export_model(
    model: Path, source: str, target: str, out: Path, data: Path | None, quantization: str
) -> None:
    """`model` is a model folder or a checkpoint. All of `out` is written, or nothing."""
    folder = model if model.is_dir() else model.parent
    manifest = Manifest.read(folder) if model.is_dir() or (folder / RECORD).is_file() else None
    direction = manifest.find_direction(source, target) if manifest else Direction(source, target)
    if manifest and model.is_dir():
        model = folder / manifest.decoding[direction.source].checkpoint
    checkpoint = Checkpoint.read(model)
    data = data or (folder / DATA_BIN if manifest else checkpoint.data_folder)

    def vocabulary(name: str) -> Vocabulary:
        return Vocabulary.load(data / f"dict.{name}.txt")

    vocabularies = {name: vocabulary(name) for name in direction}
    checkpoint = as_ours(checkpoint, vocabulary, direction)
    with new_folder(out) as staged:
        _write_weights(checkpoint, direction, vocabularies, staged, quantization)
        if manifest is None:
            logger.warning(
                f"{model} has no subword model, so {out} will take subwords, not text: "
                "for text, export the folder that `mgnmt import` makes of it"
            )
        else:
            _write_text_files(folder, manifest, direction, staged)
            has_words = word_files(folder / DATA_BIN, direction.source)[0].is_file()
            if not has_words and (back := manifest.decoding.get(direction.target)):
                reverse = Checkpoint.read(folder / back.checkpoint), direction.reversed()
                _write_weights(*reverse, vocabularies, staged / REVERSE, quantization)


def _write_weights(
    checkpoint: Checkpoint,
    direction: Direction,
    vocabularies: Mapping[str, Vocabulary],
    out: Path,
    quantization: str,
) -> None:
    translator = checkpoint.network(vocabularies).translator(direction)
    if not isinstance(translator, TransformerTranslator):
        raise ValueError(f"{checkpoint.path} is recurrent or gated, which CTranslate2 cannot run")
    source, target = (vocabularies[name].symbols for name in direction)
    write_model(translator, source, target, out, quantization)


def _write_text_files(folder: Path, manifest: Manifest, direction: Direction, out: Path) -> None:
    """The subword models, dictionaries and word lists, the settings, and a note on their use."""
    copy_language_files(folder / DATA_BIN, out / DATA_BIN, manifest.subwords, direction)
    decoding = manifest.decoding[direction.source]
    record = ExportRecord.of(direction, manifest.subwords, manifest.longest, decoding)
    record.write(out)
    note = _NOTE.format(
        source=direction.source,
        target=direction.target,
        model=subword_model(Path(DATA_BIN), manifest.subwords, direction.source).as_posix(),
        length_penalty=record.settings.get("lenpen", 1.0),
    )
    (out / "README.md").write_text(note, encoding="utf-8")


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
    """Store the bias as T5's buckets, with one bucket for each distance that can occur."""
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
