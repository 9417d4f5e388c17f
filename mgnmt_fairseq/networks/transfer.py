"""Starting a network so that it computes what a trained one does.

That is a language model (Skorokhodov et al. 2018, section 3.2), or a narrower network of the same
kind (Chen et al. 2016).
"""

from collections.abc import Iterator, Mapping

import torch
from torch import Tensor, nn

from mgnmt_fairseq.networks.attention import CrossAttention, SelfAttention
from mgnmt_fairseq.networks.embedding import Embedding
from mgnmt_fairseq.networks.mirror import MirrorNetwork
from mgnmt_fairseq.networks.predictor import Predictor
from mgnmt_fairseq.networks.recurrent import GruLanguageModel
from mgnmt_fairseq.networks.transformer import TransformerLanguageModel, TransformerTranslator
from mgnmt_fairseq.networks.transformer_layers import Stack

_NOT_IN_A_LANGUAGE_MODEL = ("cross_attention", "from_latent", "embedding")
_NOISE_OF_COPIES = 0.25  # relative to the weights: without it, a unit's copies would learn alike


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


@torch.no_grad()
def widen(narrow: Mapping[str, Tensor], network: MirrorNetwork) -> None:
    """Fill `network` by repeating the units of one whose state is `narrow`.

    The two agree only if they have the same heads, local positions, and norms before the blocks.
    """
    own = network.state_dict()
    if narrow.keys() != own.keys():
        raise ValueError("it has other layers or parts than this model")
    if any(old > new for k in own for old, new in zip(narrow[k].shape, own[k].shape, strict=True)):
        raise ValueError("a part of it is wider than in this model")
    tables = [name for name in own if name.rpartition(".")[0].endswith("embedding")]
    width, narrow_width = own[tables[0]].size(1), narrow[tables[0]].size(1)
    if width % narrow_width:  # a layer norm would weigh the units unevenly
        raise ValueError(f"--encoder-embed-dim must be a multiple of its width, {narrow_width}")

    generator = torch.Generator().manual_seed(0)  # every rank must get the same weights
    for name, parameter in network.named_parameters():
        weight = narrow[name].float()[_origins(len(narrow[name]), len(parameter))]
        if name in tables:
            weight = weight[:, _origins(narrow_width, width)]
        elif weight.dim() == 2:
            weight = _shared_out(weight, parameter.size(1), generator)
        parameter.copy_(weight)
    for weight in {each.data_ptr(): each for each in _scaled_by_width(network)}.values():
        weight.mul_((narrow_width / width) ** 0.5)


def _origins(narrow: int, wide: int) -> Tensor:
    """The unit that each wide one repeats. Copies lie together, so heads and gates keep theirs."""
    return torch.arange(wide) * narrow // wide


def _shared_out(matrix: Tensor, columns: int, generator: torch.Generator) -> Tensor:
    """Split each column among the copies of its input, in unequal parts with the same sum."""
    origins = _origins(matrix.size(1), columns)
    noise = _NOISE_OF_COPIES * matrix.std() * torch.randn(len(matrix), columns, generator=generator)
    rest = matrix.index_add(1, origins, noise, alpha=-1) / origins.bincount()
    return rest[:, origins] + noise


def _scaled_by_width(network: MirrorNetwork) -> Iterator[Tensor]:
    """Embeddings, attention logits and output logits would grow with the root of the width."""
    for module in network.modules():
        match module:
            case Embedding():
                yield from module.parameters()
            case SelfAttention():
                yield from (each.chunk(3)[0] for each in module.query_key_value.parameters())
            case CrossAttention():
                yield from module.query.parameters()
            case TransformerTranslator() | TransformerLanguageModel():
                yield from module.decoder.final_norm.parameters()
            case GruLanguageModel():
                yield from module.output.parameters()
