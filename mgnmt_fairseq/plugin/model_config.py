"""The flags of a model. Each is None until the user or the architecture sets it."""

import math
from dataclasses import dataclass
from typing import Any, Optional

from fairseq.dataclass import FairseqDataclass
from omegaconf import open_dict

from mgnmt_fairseq.networks.transformer_layers import ACTIVATIONS
from mgnmt_fairseq.plugin.flags import flag, require_choice, require_range, spelled


@dataclass
class MirrorModelConfig(FairseqDataclass):
    translators: Optional[str] = flag(None, "all directions, forward (-s to -t) only, or none")
    language_models: Optional[str] = flag(None, "all languages, source, target, or none")
    backbone: Optional[str] = flag(None, "the translators: transformer or rnmt")
    lm_type: Optional[str] = flag(None, "the language models: gru or transformer")
    share_networks: Optional[bool] = flag(None, "one translator, LM and reader for all languages")
    language_tags: Optional[bool] = flag(None, "its tags alone, to go on from a shared model apart")
    gated_fusion: Optional[bool] = flag(None, "fuse frozen LMs through learnt gates")
    source_lm: Optional[str] = flag(None, "LM checkpoint to initialise the source side from")
    target_lm: Optional[str] = flag(None, "LM checkpoint to initialise the target side from")
    fusion_lm: Optional[str] = flag(None, "LM checkpoint for the gates (default: --target-lm)")

    latent_dim: Optional[int] = flag(None, "size of z; 0 for a model without it")
    posterior_hidden_dim: Optional[int] = flag(None, "width of each GRU of the posterior")
    rnmt_hidden_dim: Optional[int] = flag(None, "width of each GRU of a recurrent translator")
    lm_hidden_dim: Optional[int] = flag(None, "width of the language models' GRU")

    encoder_embed_dim: Optional[int] = flag(None, "width of embeddings and layers")
    decoder_embed_dim: Optional[int] = flag(None, "the same as --encoder-embed-dim")
    share_all_embeddings: Optional[bool] = flag(None, "one table for all languages")
    share_decoder_input_output_embed: Optional[bool] = flag(None, "the default")
    untie_output_embeddings: Optional[bool] = flag(None, "a separate table for the output layer")
    dropout: Optional[float] = flag(None, "dropout of embeddings and of each block's output")

    encoder_layers: Optional[int] = flag(None, "number of encoder layers")
    encoder_ffn_embed_dim: Optional[int] = flag(None, "encoder's feed-forward width")
    encoder_attention_heads: Optional[int] = flag(None, "encoder's attention heads")
    encoder_normalize_before: Optional[bool] = flag(None, "layer norm before each encoder block")
    decoder_layers: Optional[int] = flag(None, "number of decoder layers")
    decoder_ffn_embed_dim: Optional[int] = flag(None, "decoder's feed-forward width")
    decoder_attention_heads: Optional[int] = flag(None, "decoder's attention heads")
    decoder_normalize_before: Optional[bool] = flag(None, "layer norm before each decoder block")
    positions: Optional[str] = flag(None, "sinusoidal, or local: a bias towards nearby tokens")
    activation_fn: Optional[str] = flag(None, "relu or gelu")
    attention_dropout: Optional[float] = flag(None, "dropout of attention weights")
    activation_dropout: Optional[float] = flag(None, "dropout inside feed-forward blocks")

    model_languages: Optional[str] = flag(None, "recorded in training: -s, -t, then any others")


def with_every_flag(cfg: Any) -> Any:
    """Add to a saved configuration the flags that are newer than it."""
    with open_dict(cfg):
        for name in MirrorModelConfig.__dataclass_fields__:
            cfg[name] = cfg.get(name)
    return cfg


def check_model_config(cfg: Any) -> None:
    _check_parts(cfg)
    _check_sizes(cfg)


def _check_parts(cfg: Any) -> None:
    require_choice(cfg, "backbone", ("transformer", "rnmt"))
    require_choice(cfg, "lm_type", ("gru", "transformer"))
    require_choice(cfg, "translators", ("all", "forward", "none"))
    require_choice(cfg, "language_models", ("all", "source", "target", "none"))
    if cfg.translators == cfg.language_models == "none":
        raise ValueError("--translators none with --language-models none leaves nothing to train")
    if cfg.translators == "none" and (cfg.latent_dim or cfg.gated_fusion):
        raise ValueError("--latent-dim and --gated-fusion need a model with translators")
    if cfg.translators == "forward" and cfg.model_languages.count(",") > 1:
        raise ValueError("--extra-langs needs --translators all")
    fused = ("all", "target") if cfg.translators == "forward" else ("all",)
    if cfg.gated_fusion and cfg.language_models not in fused:
        raise ValueError("--gated-fusion needs a language model for each target language")
    if cfg.share_networks and not cfg.share_all_embeddings:
        raise ValueError("--share-networks needs --share-all-embeddings")


def _check_sizes(cfg: Any) -> None:
    require_choice(cfg, "positions", ("sinusoidal", "local"))
    require_choice(cfg, "activation_fn", ACTIVATIONS)
    require_range(cfg, ("dropout", "attention_dropout", "activation_dropout"), 0, 1)
    require_range(cfg, ("latent_dim",), 0)
    require_range(cfg, ("posterior_hidden_dim", "rnmt_hidden_dim", "lm_hidden_dim"), 1)
    require_range(cfg, ("encoder_embed_dim",), 4)
    if cfg.encoder_embed_dim != cfg.decoder_embed_dim:
        raise ValueError(
            "--encoder-embed-dim and --decoder-embed-dim must be equal: "
            "a language has one embedding table for both"
        )
    if cfg.share_decoder_input_output_embed and cfg.untie_output_embeddings:
        raise ValueError("--untie-output-embeddings contradicts --share-decoder-input-output-embed")
    for side in ("encoder", "decoder"):
        heads = f"{side}_attention_heads"
        require_range(cfg, (f"{side}_layers", f"{side}_ffn_embed_dim", heads), 1)
        if getattr(cfg, heads) and cfg.encoder_embed_dim % math.lcm(getattr(cfg, heads), 2):
            raise ValueError(f"--encoder-embed-dim must be even and a multiple of {spelled(heads)}")
