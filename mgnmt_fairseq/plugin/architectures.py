"""The values of --arch: each system at each size."""

from typing import Any

from mgnmt_fairseq.plugin.flags import or_default, refuse_given

Settings = dict[str, Any]


def _transformer(layers: int, heads: int, ffn_width: int, pre_norm: bool) -> Settings:
    stack = {
        "layers": layers,
        "attention_heads": heads,
        "ffn_embed_dim": ffn_width,
        "normalize_before": pre_norm,
    }
    sides = {f"{side}_{key}": stack[key] for side in ("encoder", "decoder") for key in stack}
    return {**sides, "activation_fn": "relu", "attention_dropout": 0.0, "activation_dropout": 0.0}


_TINY = {
    **_transformer(layers=3, heads=4, ffn_width=256, pre_norm=True),
    "encoder_embed_dim": 128,
    "dropout": 0.2,
    "latent_dim": 16,
    "lm_hidden_dim": 128,
    "posterior_hidden_dim": 64,
}
# Zheng et al. 2020, Appendix B.3.
_BASE = {
    **_transformer(layers=6, heads=8, ffn_width=2048, pre_norm=False),
    "encoder_embed_dim": 512,
    "dropout": 0.1,
    "latent_dim": 100,
    "lm_hidden_dim": 512,
    "posterior_hidden_dim": 512,
}
_IWSLT = {
    **_BASE,
    **_transformer(layers=6, heads=4, ffn_width=1024, pre_norm=False),
    "dropout": 0.3,
    "posterior_hidden_dim": 256,
}
_SIZES = {"tiny": _TINY, "iwslt": _IWSLT, "base": _BASE}

_SYSTEMS: dict[str, Settings] = {
    "mgnmt": {"translators": "all", "language_models": "all"},
    "mirror_transformer": {"translators": "forward", "language_models": "none", "latent_dim": 0},
}

ARCHITECTURES = {
    f"{system}_{size}": {**_SIZES[size], **_SYSTEMS[system]}
    for system in _SYSTEMS
    for size in _SIZES
}


def apply_architecture(name: str, cfg: Any) -> None:
    """Fill in the flags that the user left out, and refuse those of parts that the model lacks."""
    preset = ARCHITECTURES[name]

    def setting(key: str) -> Any:
        return or_default(getattr(cfg, key, None), preset.get(key))

    unused = _flags_of_absent_parts(setting)
    for key, reason in unused.items():
        refuse_given(cfg, [key], reason)
    width = getattr(cfg, "decoder_embed_dim", None)
    cfg.encoder_embed_dim = or_default(getattr(cfg, "encoder_embed_dim", None), width)
    for key in preset:
        if key not in unused:
            setattr(cfg, key, setting(key))
    cfg.decoder_embed_dim = or_default(width, cfg.encoder_embed_dim)


def _flags_of_absent_parts(setting: Any) -> dict[str, str]:
    unused = {}
    if not setting("latent_dim"):
        unused["posterior_hidden_dim"] = "the model has no latent variable"
    if setting("language_models") == "none":
        unused["lm_hidden_dim"] = "the model has no GRU language model"
    return unused
