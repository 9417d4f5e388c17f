"""The values of --arch: each system at each size."""

from collections.abc import Mapping
from typing import Any

from mgnmt_fairseq.flags import flag_name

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
