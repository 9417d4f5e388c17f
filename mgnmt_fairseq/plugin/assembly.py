"""From flags to a network."""

from collections.abc import Mapping
from itertools import permutations
from typing import Any

from mgnmt_fairseq.networks.embedding import Embedding
from mgnmt_fairseq.networks.keyed import Direction
from mgnmt_fairseq.networks.mirror import MirrorNetwork
from mgnmt_fairseq.networks.posterior import Posterior, SentenceReader
from mgnmt_fairseq.networks.predictor import Predictor
from mgnmt_fairseq.networks.recurrent import GruLanguageModel
from mgnmt_fairseq.networks.transformer import TransformerTranslator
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
    modelled = {"all": languages, "source": [source], "target": [target], "none": []}

    embeddings = _embeddings(cfg, vocabulary_sizes)
    translators = {pair: _translator(cfg, embeddings, pair) for pair in directions}
    language_models = {
        language: GruLanguageModel(
            embeddings[language], cfg.lm_hidden_dim, cfg.latent_dim, cfg.dropout
        )
        for language in modelled[cfg.language_models]
    }
    posterior = None
    if cfg.latent_dim:
        readers = {
            language: SentenceReader(embeddings[language], cfg.posterior_hidden_dim)
            for language in languages
        }
        posterior = Posterior(readers, cfg.latent_dim)
    return MirrorNetwork(translators, language_models, posterior)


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
    )


def _embeddings(cfg: Any, sizes: Mapping[str, int]) -> dict[str, Embedding]:
    def table(size: int) -> Embedding:
        return Embedding(size, cfg.encoder_embed_dim, tied=not cfg.untie_output_embeddings)

    if cfg.share_all_embeddings:
        return dict.fromkeys(sizes, table(max(sizes.values())))
    return {language: table(sizes[language]) for language in sorted(sizes)}


def _translator(cfg: Any, embeddings: Mapping[str, Embedding], direction: Direction) -> Predictor:
    return TransformerTranslator(
        embeddings[direction.source],
        embeddings[direction.target],
        stack_config(cfg, "encoder"),
        stack_config(cfg, "decoder"),
        cfg.latent_dim,
    )
