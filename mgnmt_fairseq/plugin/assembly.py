"""From flags to a network."""

from collections.abc import Collection, Mapping
from itertools import permutations
from typing import Any

from mgnmt_fairseq.networks.embedding import Embedding
from mgnmt_fairseq.networks.gates import Gates
from mgnmt_fairseq.networks.keyed import Direction
from mgnmt_fairseq.networks.mirror import MirrorNetwork
from mgnmt_fairseq.networks.posterior import Posterior, SentenceReader
from mgnmt_fairseq.networks.predictor import Predictor
from mgnmt_fairseq.networks.recurrent import GruLanguageModel
from mgnmt_fairseq.networks.rnmt import RecurrentTranslator
from mgnmt_fairseq.networks.sharing import add_language_tags, share_weights
from mgnmt_fairseq.networks.transformer import TransformerLanguageModel, TransformerTranslator
from mgnmt_fairseq.networks.transformer_layers import StackConfig


def assemble(cfg: Any, vocabulary_sizes: Mapping[str, int]) -> MirrorNetwork:
    """The first two languages of `vocabulary_sizes` are the source and target of training."""
    source, target, *_ = vocabulary_sizes
    languages = sorted(vocabulary_sizes)
    directions = {
        "all": [Direction(*pair) for pair in permutations(languages, 2)],
        "forward": [Direction(source, target)],
        "none": [],
    }[cfg.translators]
    choices = {"all": languages, "source": [source], "target": [target], "none": []}
    modelled = choices[cfg.language_models]
    predicted = {*modelled, *(direction.target for direction in directions)}

    tables = _embeddings(cfg, vocabulary_sizes, predicted)
    translators = {pair: _translator(cfg, tables, pair) for pair in directions}
    # Without z, a gated LM is a frozen copy from elsewhere, and must not freeze the translator.
    apart = cfg.gated_fusion and not cfg.latent_dim
    language_models = {
        language: _language_model(
            cfg,
            _table(cfg, vocabulary_sizes[language], predicts=True) if apart else tables[language],
            "encoder" if language == source else "decoder",
        )
        for language in modelled
    }
    readers = {
        language: SentenceReader(tables[language], cfg.posterior_hidden_dim)
        for language in (languages if cfg.latent_dim else [])
    }
    if cfg.share_networks:
        for alike in (translators, language_models, readers):
            share_weights(list(alike.values()))
    if cfg.share_networks or cfg.language_tags:
        add_language_tags([(pair.target, translators[pair]) for pair in directions])
        add_language_tags(list(language_models.items()))

    posterior = Posterior(readers, cfg.latent_dim) if readers else None
    gates = {pair: Gates(cfg.decoder_embed_dim) for pair in directions if cfg.gated_fusion}
    return MirrorNetwork(translators, language_models, posterior, gates)


def stack_config(cfg: Any, side: str) -> StackConfig:
    return StackConfig(
        layers=getattr(cfg, f"{side}_layers"),
        heads=getattr(cfg, f"{side}_attention_heads"),
        ffn_width=getattr(cfg, f"{side}_ffn_embed_dim"),
        pre_norm=getattr(cfg, f"{side}_normalize_before"),
        activation=cfg.activation_fn,
        dropout=cfg.dropout,
        attention_dropout=cfg.attention_dropout,
        activation_dropout=cfg.activation_dropout,
        local=getattr(cfg, "positions", None) == "local",  # fairseq's own LMs lack the flag
    )


def _table(cfg: Any, size: int, predicts: bool) -> Embedding:
    return Embedding(
        size, cfg.encoder_embed_dim, tied=not (predicts and cfg.untie_output_embeddings)
    )


def _embeddings(
    cfg: Any, sizes: Mapping[str, int], predicted: Collection[str]
) -> dict[str, Embedding]:
    if cfg.share_all_embeddings:
        return dict.fromkeys(sizes, _table(cfg, max(sizes.values()), predicts=True))
    return {name: _table(cfg, sizes[name], name in predicted) for name in sorted(sizes)}


def _translator(cfg: Any, tables: Mapping[str, Embedding], direction: Direction) -> Predictor:
    source, target = tables[direction.source], tables[direction.target]
    if cfg.backbone == "rnmt":
        return RecurrentTranslator(source, target, cfg.rnmt_hidden_dim, cfg.latent_dim, cfg.dropout)
    encoder, decoder = stack_config(cfg, "encoder"), stack_config(cfg, "decoder")
    return TransformerTranslator(source, target, encoder, decoder, cfg.latent_dim)


def _language_model(cfg: Any, table: Embedding, shaped_like: str) -> Predictor:
    if cfg.lm_type == "gru":
        return GruLanguageModel(table, cfg.lm_hidden_dim, cfg.latent_dim, cfg.dropout)
    config = stack_config(cfg, "decoder" if cfg.share_networks else shaped_like)
    return TransformerLanguageModel(table, config, cfg.latent_dim)
