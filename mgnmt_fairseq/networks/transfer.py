"""Initialising a network from language models (Skorokhodov et al. 2018, section 3.2)."""

from collections.abc import Iterator

import torch
from torch import nn

from mgnmt_fairseq.networks.embedding import Embedding
from mgnmt_fairseq.networks.mirror import MirrorNetwork
from mgnmt_fairseq.networks.predictor import Predictor
from mgnmt_fairseq.networks.recurrent import GruLanguageModel
from mgnmt_fairseq.networks.transformer import TransformerLanguageModel, TransformerTranslator
from mgnmt_fairseq.networks.transformer_layers import Stack

_NOT_IN_A_LANGUAGE_MODEL = ("cross_attention", "from_latent", "embedding")


def body_of(language_model: Predictor) -> Stack | GruLanguageModel:
    if isinstance(language_model, TransformerLanguageModel):
        return language_model.decoder
    assert isinstance(language_model, GruLanguageModel)
    return language_model


def receivers(
    network: MirrorNetwork, language: str, language_model: Predictor
) -> Iterator[tuple[str, Stack | GruLanguageModel]]:
    """The parts of `network` that read or write `language` as `language_model` does, by name."""
    for direction in network.translators:
        translator = network.translators[direction]
        if isinstance(translator, TransformerTranslator) and isinstance(
            body_of(language_model), Stack
        ):
            if direction.source == language:
                yield f"{direction} encoder", translator.encoder
            if direction.target == language:
                yield f"{direction} decoder", translator.decoder
    if language in network.language_models and not network.gates:  # gated ones are set apart
        own = network.language_models[language]
        if type(own) is type(language_model):
            yield f"{language} language model", body_of(own)


def differences(language_model: Predictor, receiver: Stack | GruLanguageModel) -> list[str]:
    """What keeps `language_model` from filling `receiver`, as in "4 layers, not 3"."""
    theirs, ours = _shape(body_of(language_model)), _shape(receiver)
    return [
        f"{key} {theirs.get(key)}, not {ours[key]}" for key in ours if theirs.get(key) != ours[key]
    ]


@torch.no_grad()
def transfer(language_model: Predictor, receiver: Stack | GruLanguageModel) -> list[nn.Parameter]:
    """Make `receiver` compute what `language_model` does, and return the parameters filled."""
    body = body_of(language_model)
    filled = _copy_embedding(body.input.embedding, receiver.input.embedding)
    weights = body.state_dict()
    for name, parameter in receiver.named_parameters():
        if not any(part in name for part in _NOT_IN_A_LANGUAGE_MODEL):
            parameter.copy_(weights[name])
            filled.append(parameter)
    if isinstance(receiver, Stack):
        _silence_cross_attention(receiver)
    return filled


def _shape(body: Stack | GruLanguageModel) -> dict[str, object]:
    shape: dict[str, object] = {"width": body.input.embedding.width}
    if isinstance(body, GruLanguageModel):
        return shape | {"type": "GRU", "hidden width": body.gru.hidden_size}
    config = body.config
    return shape | {
        "type": "Transformer",
        "depth": config.layers,
        "heads": config.heads,
        "feed-forward width": config.ffn_width,
        "layer norm": "before" if config.pre_norm else "after",
        "activation": config.activation,
        "--positions": "local" if config.local else "sinusoidal",
    }


def _copy_embedding(source: Embedding, target: Embedding) -> list[nn.Parameter]:
    target.weight.copy_(source.weight)
    if target.untied_weight is not None:
        target.untied_weight.copy_(source.output_layer.weight)
    return list(target.parameters())


def _silence_cross_attention(stack: Stack) -> None:
    for layer in stack.layers:
        if not hasattr(layer, "cross_attention"):
            return
        nn.init.zeros_(layer.cross_attention.block.output.weight)
        nn.init.zeros_(layer.cross_attention.block.output.bias)
        if not stack.config.pre_norm:
            # Two norms now follow each other. Only the second may scale and shift.
            layer.cross_attention.norm.load_state_dict(layer.self_attention.norm.state_dict())
            layer.self_attention.norm.reset_parameters()
