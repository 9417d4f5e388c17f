"""The values of --arch, and the typed configuration of a model, whose fields are also flags."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from types import SimpleNamespace
from typing import Any, Literal, get_args, get_origin, get_type_hints

import msgspec

from mgnmt_fairseq.flags import flag, flag_name, require_choice, require_range
from mgnmt_fairseq.networks.transformer_layers import StackConfig

Settings = dict[str, Any]


def _transformer(
    layers: int, heads: int, ffn: int, pre_norm: bool, inner_dropout: float = 0.0
) -> Settings:
    stack = {
        "layers": layers,
        "attention_heads": heads,
        "ffn_embed_dim": ffn,
        "normalize_before": pre_norm,
    }
    sides = {f"{side}_{key}": stack[key] for side in ("encoder", "decoder") for key in stack}
    dropouts = dict.fromkeys(("attention_dropout", "activation_dropout"), inner_dropout)
    return {**sides, **dropouts, "activation_fn": "relu", "positions": "sinusoidal"}


_TINY = {
    **_transformer(layers=3, heads=4, ffn=256, pre_norm=True),
    "encoder_embed_dim": 128,
    "dropout": 0.2,
    "latent_dim": 16,
    "rnmt_hidden_dim": 128,
    "lm_hidden_dim": 128,
    "posterior_hidden_dim": 64,
}
# Zheng et al. 2020, Appendix B.3.
_BASE = {
    **_transformer(layers=6, heads=8, ffn=2048, pre_norm=False),
    "encoder_embed_dim": 512,
    "dropout": 0.1,
    "latent_dim": 100,
    "rnmt_hidden_dim": 512,
    "lm_hidden_dim": 512,
    "posterior_hidden_dim": 512,
}
_IWSLT = {
    **_BASE,
    **_transformer(layers=6, heads=4, ffn=1024, pre_norm=False),
    "dropout": 0.3,
    "posterior_hidden_dim": 256,
}
# Skorokhodov et al. 2018, section 4.3.
_MEDIUM = {**_BASE, **_transformer(layers=4, heads=4, ffn=2048, pre_norm=True, inner_dropout=0.1)}
_SIZES = {"tiny": _TINY, "iwslt": _IWSLT, "medium": _MEDIUM, "base": _BASE}

_MGNMT = {
    "translators": "all",
    "language_models": "all",
    "backbone": "transformer",
    "lm_type": "gru",
}
_PLAIN = {
    **_MGNMT,
    "translators": "forward",
    "language_models": "none",
    "lm_type": "transformer",
    "latent_dim": 0,
}
_SYSTEMS: dict[str, Settings] = {
    "mgnmt": _MGNMT,
    "mgnmt_rnmt": {**_MGNMT, "backbone": "rnmt"},
    "gnmt": {**_MGNMT, "translators": "forward", "language_models": "source"},
    "gnmt_m_ssl": {**_MGNMT, "share_networks": True, "share_all_embeddings": True},
    "mirror_transformer": _PLAIN,
    "mirror_rnmt": {**_PLAIN, "backbone": "rnmt"},
    "mirror_lm": {**_PLAIN, "translators": "none", "language_models": "all"},
    "lm_init_transformer": _PLAIN,
}

ARCHITECTURES = {
    f"{system}_{size}": {**_SIZES[size], **_SYSTEMS[system]}
    for system in _SYSTEMS
    for size in _SIZES
}
KNOWN_ARCHITECTURES = f"one of {', '.join(_SYSTEMS)}, followed by _{', _'.join(_SIZES)}"


def system_of(architecture: str) -> str:
    return architecture.rpartition("_")[0]


def with_preset(architecture: str, given: Mapping[str, Any]) -> Settings:
    """`given`, with the architecture's value for each flag that is missing or None."""
    chosen = {name: value for name, value in given.items() if value is not None}
    preset = dict(ARCHITECTURES[architecture])
    if chosen.get("gated_fusion") and preset["language_models"] == "none":
        is_one_way = (preset | chosen)["translators"] == "forward"
        preset["language_models"] = "target" if is_one_way else "all"
    width = chosen.get("encoder_embed_dim", chosen.get("decoder_embed_dim"))
    width = preset["encoder_embed_dim"] if width is None else width
    settings = preset | {"encoder_embed_dim": width, "decoder_embed_dim": width} | chosen

    absent = flags_of_absent_parts(settings)
    for name in absent:
        if name in chosen:
            raise ValueError(
                f"{flag_name(name)} cannot be honoured: the model has no {absent[name]}"
            )
    return {name: value for name, value in settings.items() if name not in absent}


def flags_of_absent_parts(settings: Mapping[str, Any]) -> dict[str, str]:
    """The flags that would have no effect on such a model, each with the part that it shapes."""
    backbone = None if settings["translators"] == "none" else settings["backbone"]
    lm_type = None if settings["language_models"] == "none" else settings["lm_type"]
    parts = [
        ("translator", backbone, ["backbone"]),
        ("language model", lm_type, ["lm_type"]),
        ("latent variable", settings["latent_dim"], ["posterior_hidden_dim"]),
        ("recurrent translator", backbone == "rnmt", ["rnmt_hidden_dim"]),
        ("GRU language model", lm_type == "gru", ["lm_hidden_dim"]),
        ("Transformer", "transformer" in (backbone, lm_type), _transformer(0, 0, 0, False)),
        ("gates (--gated-fusion)", settings.get("gated_fusion"), ["fusion_lm"]),
    ]
    return {name: part for part, present, names in parts if not present for name in names}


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
