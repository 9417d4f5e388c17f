"""The typed configuration of a model. Each field is also a flag of fairseq-train."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from types import SimpleNamespace
from typing import Any, Literal, get_args, get_origin, get_type_hints

import msgspec

from mgnmt_fairseq.flags import flag, flag_name, require_choice, require_range
from mgnmt_fairseq.networks.transformer_layers import StackConfig
from mgnmt_fairseq.store.architectures import (
    ARCHITECTURES,
    KNOWN_ARCHITECTURES,
    flags_of_absent_parts,
    with_preset,
)


@dataclass(frozen=True)
class ModelConfig:
    """`from_flags` takes sizes from the architecture. The defaults here are for absent parts."""

    architecture: str
    model_languages: str = flag("", "recorded in training: -s, -t, then any others")

    translators: Literal["all", "forward", "none"] = flag(
        "all", "all directions, forward (-s to -t) only, or none"
    )
    language_models: Literal["all", "source", "target", "none"] = flag(
        "all", "all languages, source, target, or none"
    )
    backbone: Literal["transformer", "rnmt"] = flag(
        "transformer", "the translators: transformer or rnmt"
    )
    lm_type: Literal["gru", "transformer"] = flag("gru", "the language models: gru or transformer")
    share_networks: bool = flag(False, "one translator, LM and reader for all languages")
    language_tags: bool = flag(False, "separate networks that keep a shared model's language tags")
    gated_fusion: bool = flag(False, "fuse frozen LMs through learnt gates")

    latent_dim: int = flag(0, "size of z; 0 for a model without it")
    posterior_hidden_dim: int = flag(1, "width of each GRU of the posterior")
    rnmt_hidden_dim: int = flag(1, "width of each GRU of a recurrent translator")
    lm_hidden_dim: int = flag(1, "width of the language models' GRU")

    encoder_embed_dim: int = flag(4, "width of embeddings and layers")
    decoder_embed_dim: int = flag(4, "the same as --encoder-embed-dim")
    share_all_embeddings: bool = flag(False, "one table for all languages")
    share_decoder_input_output_embed: bool = flag(False, "the default")
    untie_output_embeddings: bool = flag(False, "a separate table for the output layer")
    dropout: float = flag(0.0, "dropout of embeddings and of each block's output")

    encoder_layers: int = flag(1, "number of encoder layers")
    encoder_ffn_embed_dim: int = flag(1, "encoder's feed-forward width")
    encoder_attention_heads: int = flag(1, "encoder's attention heads")
    encoder_normalize_before: bool = flag(False, "layer norm before each encoder block")
    decoder_layers: int = flag(1, "number of decoder layers")
    decoder_ffn_embed_dim: int = flag(1, "decoder's feed-forward width")
    decoder_attention_heads: int = flag(1, "decoder's attention heads")
    decoder_normalize_before: bool = flag(False, "layer norm before each decoder block")
    positions: Literal["sinusoidal", "local"] = flag(
        "sinusoidal", "sinusoidal, or local: a bias towards nearby tokens"
    )
    activation_fn: Literal["relu", "gelu", "swiglu"] = flag("relu", "relu, gelu or swiglu")
    attention_dropout: float = flag(0.0, "dropout of attention weights")
    activation_dropout: float = flag(0.0, "dropout inside feed-forward blocks")

    @classmethod
    def from_flags(cls, architecture: object, flags: Mapping[str, Any]) -> "ModelConfig":
        """Read the flags of a command line or a checkpoint, and refuse any of the wrong type."""
        if not isinstance(architecture, str) or architecture not in ARCHITECTURES:
            raise ValueError(f"--arch must be {KNOWN_ARCHITECTURES}, not {architecture}")
        given = SimpleNamespace(**flags)
        for name, kind in get_type_hints(cls).items():
            if get_origin(kind) is Literal:
                require_choice(given, name, get_args(kind))
        settings = with_preset(architecture, flags) | {"architecture": architecture}
        config = msgspec.convert(settings, cls)
        config._check_parts()
        config._check_sizes()
        return config

    def to_flags(self) -> dict[str, str | int | float | bool]:
        """The flags that, with `--arch`, -s and -t, build this model again."""
        settings = asdict(self)
        left_out = {"architecture", "model_languages", *flags_of_absent_parts(settings)}
        return {name: value for name, value in settings.items() if name not in left_out}

    @property
    def languages(self) -> list[str]:
        """The source and the target of training, then any others."""
        return self.model_languages.split(",")

    @property
    def encoder(self) -> StackConfig:
        return self._stack("encoder")

    @property
    def decoder(self) -> StackConfig:
        return self._stack("decoder")

    def _stack(self, side: str) -> StackConfig:
        return StackConfig(
            layers=getattr(self, f"{side}_layers"),
            heads=getattr(self, f"{side}_attention_heads"),
            ffn_width=getattr(self, f"{side}_ffn_embed_dim"),
            pre_norm=getattr(self, f"{side}_normalize_before"),
            activation=self.activation_fn,
            dropout=self.dropout,
            attention_dropout=self.attention_dropout,
            activation_dropout=self.activation_dropout,
            local=self.positions == "local",
        )

    def _check_parts(self) -> None:
        if "/" in self.model_languages or "\\" in self.model_languages:  # they name files
            raise ValueError(f"{self.model_languages} are not language codes")
        if self.translators == self.language_models == "none":
            raise ValueError(
                "--translators none with --language-models none leaves nothing to train"
            )
        if self.translators == "none" and (self.latent_dim or self.gated_fusion):
            raise ValueError("--latent-dim and --gated-fusion need a model with translators")
        if self.translators == "forward" and len(self.languages) > 2:
            raise ValueError("--extra-langs needs --translators all")
        fused = ("all", "target") if self.translators == "forward" else ("all",)
        if self.gated_fusion and self.language_models not in fused:
            raise ValueError("--gated-fusion needs a language model for each target language")
        if self.share_networks and not self.share_all_embeddings:
            raise ValueError("--share-networks needs --share-all-embeddings")

    def _check_sizes(self) -> None:
        require_range(self, ("dropout", "attention_dropout", "activation_dropout"), 0, 1)
        require_range(self, ("latent_dim",), 0)
        require_range(self, ("posterior_hidden_dim", "rnmt_hidden_dim", "lm_hidden_dim"), 1)
        require_range(self, ("encoder_embed_dim",), 4)
        if self.encoder_embed_dim != self.decoder_embed_dim:
            raise ValueError(
                "--encoder-embed-dim and --decoder-embed-dim must be equal: "
                "a language has one embedding table for both"
            )
        if self.share_decoder_input_output_embed and self.untie_output_embeddings:
            raise ValueError(
                "--untie-output-embeddings contradicts --share-decoder-input-output-embed"
            )
        if "encoder_layers" in flags_of_absent_parts(asdict(self)):
            return
        for side in ("encoder", "decoder"):
            heads = f"{side}_attention_heads"
            require_range(self, (f"{side}_layers", f"{side}_ffn_embed_dim", heads), 1)
            if self.encoder_embed_dim % math.lcm(getattr(self, heads), 2):
                raise ValueError(
                    f"--encoder-embed-dim must be even and a multiple of {flag_name(heads)}"
                )
