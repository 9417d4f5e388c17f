"""Building the network that a `ModelConfig` describes, with fresh and perhaps shared weights."""

from collections.abc import Collection, Mapping, Sequence
from itertools import permutations

import torch
from torch import nn

from mgnmt_fairseq.networks.embedding import Embedding, InputLayer
from mgnmt_fairseq.networks.keyed import Direction
from mgnmt_fairseq.networks.mirror import Gates, MirrorNetwork
from mgnmt_fairseq.networks.posterior import Posterior, SentenceReader
from mgnmt_fairseq.networks.predictor import Predictor
from mgnmt_fairseq.networks.recurrent import GruLanguageModel, RecurrentTranslator
from mgnmt_fairseq.networks.transformer import TransformerLanguageModel, TransformerTranslator
from mgnmt_fairseq.store.config import ModelConfig


def build_network(config: ModelConfig, vocabulary_sizes: Mapping[str, int]) -> MirrorNetwork:
    source, target, *_ = config.languages
    languages = sorted(vocabulary_sizes)
    directions = {
        "all": [Direction(*pair) for pair in permutations(languages, 2)],
        "forward": [Direction(source, target)],
        "none": [],
    }[config.translators]
    choices = {"all": languages, "source": [source], "target": [target], "none": []}
    modelled = choices[config.language_models]
    predicted = {*modelled, *(direction.target for direction in directions)}

    tables = _embeddings(config, vocabulary_sizes, predicted)
    translators = {pair: _translator(config, tables, pair) for pair in directions}
    # Without z, a gated LM is a frozen copy from elsewhere, and must not freeze the translator.
    apart = config.gated_fusion and not config.latent_dim
    language_models = {
        language: _language_model(
            config,
            _table(config, vocabulary_sizes[language], predicts=True)
            if apart
            else tables[language],
            is_source=language == source,
        )
        for language in modelled
    }
    readers = {
        language: SentenceReader(tables[language], config.posterior_hidden_dim)
        for language in (languages if config.latent_dim else [])
    }
    if config.share_networks:
        for alike in (translators, language_models, readers):
            share_weights(list(alike.values()))
    if config.share_networks or config.language_tags:
        add_language_tags([(pair.target, translators[pair]) for pair in directions])
        add_language_tags(list(language_models.items()))

    posterior = Posterior(readers, config.latent_dim) if readers else None
    gates = {pair: Gates(config.decoder_embed_dim) for pair in directions if config.gated_fusion}
    return MirrorNetwork(translators, language_models, posterior, gates)


def _table(config: ModelConfig, size: int, predicts: bool) -> Embedding:
    return Embedding(
        size, config.encoder_embed_dim, tied=not (predicts and config.untie_output_embeddings)
    )


def _embeddings(
    config: ModelConfig, sizes: Mapping[str, int], predicted: Collection[str]
) -> dict[str, Embedding]:
    if config.share_all_embeddings:
        return dict.fromkeys(sizes, _table(config, max(sizes.values()), predicts=True))
    return {name: _table(config, sizes[name], name in predicted) for name in sorted(sizes)}


def _translator(
    config: ModelConfig, tables: Mapping[str, Embedding], direction: Direction
) -> Predictor:
    source, target = tables[direction.source], tables[direction.target]
    if config.backbone == "rnmt":
        return RecurrentTranslator(
            source, target, config.rnmt_hidden_dim, config.latent_dim, config.dropout
        )
    return TransformerTranslator(source, target, config.encoder, config.decoder, config.latent_dim)


def _language_model(config: ModelConfig, table: Embedding, is_source: bool) -> Predictor:
    if config.lm_type == "gru":
        return GruLanguageModel(table, config.lm_hidden_dim, config.latent_dim, config.dropout)
    # A source LM may initialise an encoder, so it takes the encoder's shape.
    stack = config.encoder if is_source and not config.share_networks else config.decoder
    return TransformerLanguageModel(table, stack, config.latent_dim)


def share_weights(modules: Sequence[nn.Module]) -> None:
    """Give modules of one shape the first one's parameters."""
    for module in modules[1:]:
        for name, parameter in modules[0].named_parameters():
            owner, _, attribute = name.rpartition(".")
            setattr(module.get_submodule(owner), attribute, parameter)


def add_language_tags(modules: Sequence[tuple[str, nn.Module]]) -> None:
    """A tag is a learnt vector added to every input, so it takes no row of the dictionary."""
    tags: dict[tuple[str, str], nn.Parameter] = {}
    for language, module in modules:
        for name, layer in module.named_modules():
            if isinstance(layer, InputLayer):
                fresh = nn.Parameter(0.5 * torch.randn(layer.embedding.width))
                layer.tag = tags.setdefault((language, name), fresh)
