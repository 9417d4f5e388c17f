"""What each named experiment trains and decodes."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from mgnmt_fairseq.recipe.plan.systems import SYSTEMS


@dataclass(frozen=True)
class Model:
    """One `mgnmt train`, or one `mgnmt adapt` of `base`. Experiments may share a model."""

    name: str
    flags: str
    minutes: float
    threads: int
    base: "Model | None" = None

    @property
    def system(self) -> str:
        named = re.search(r"--system (\S+)", self.flags)
        return self.base.system if self.base else named[1] if named else "mgnmt"


@dataclass(frozen=True)
class Row:
    label: str
    model: Model
    settings: Mapping[str, Any] = field(default_factory=dict)  # on top of the tuned ones
    dropped_words: float = 0.0  # of the source
    against: str | None = None  # the label of the row to test it against, if not the first
    in_domain: bool = False  # scored on the text of --domain


def _long(system: str, seed: int = 1) -> Model:
    return Model(f"{system}-120-seed{seed}", f"--system {system} --seed {seed}", 60, 2)


def _short(name: str, flags: str, minutes: int = 30) -> Model:
    return Model(f"{name}-{minutes}", flags, minutes, 1)


_MGNMT = _long("mgnmt")
_OF_SKOROKHODOV = ("transformer", "lm-init", "gates-only", "gated-fusion")
_SHORT_MGNMT = _short("mgnmt", "--system mgnmt")
_NO_LM = {"fusion_weight": 0, "rerank_lm_weight": 0}
_NO_RERANKING = {"rerank_backward_weight": 0, "rerank_lm_weight": 0, "rerank_share": None}
_PLAIN_PASS = {"em_iterations": 0, **_NO_LM, **_NO_RERANKING}
_BASES = {system: _short(system, f"--system {system}", 15) for system in ("mgnmt", "jbt")}


def _adapted(system: str, name: str = "adapted", flags: str = "") -> Model:
    return Model(f"{system}-{name}", flags, 10, 1, _BASES[system])


def _beside_jbt(label: str, model: Model, settings: Mapping[str, Any]) -> Row:
    return Row(f"mgnmt, {label}", model, settings, against="jbt, adapted", in_domain=True)


_ADAPTED = _adapted("mgnmt")

EXPERIMENTS: dict[str, Sequence[Row]] = {
    "headline": [
        Row(f"{system}, seed {seed}", _long(system, seed), against=f"mgnmt, seed {seed}")
        for seed in (1, 2, 3)
        for system in ("mgnmt", "bt", "jbt")
    ],
    "systems": [Row(system, _short(system, f"--system {system}", 15)) for system in SYSTEMS],
    "lm-init": [Row(system, _long(system)) for system in (*_OF_SKOROKHODOV, "mgnmt", "jbt")],
    "adaptation": [
        *(Row(system, model, in_domain=True) for system, model in _BASES.items()),
        Row("mgnmt, adapted", _ADAPTED, in_domain=True),
        Row("jbt, adapted", _adapted("jbt"), against="mgnmt, adapted", in_domain=True),
        _beside_jbt("no LM", _ADAPTED, _NO_LM),
        _beside_jbt("one plain pass", _ADAPTED, _PLAIN_PASS),
        *(
            _beside_jbt(f"fusion at {weight}", _ADAPTED, _PLAIN_PASS | {"fusion_weight": weight})
            for weight in (0.15, 0.3)
        ),
        _beside_jbt("EM", _ADAPTED, _PLAIN_PASS | {"em_iterations": 3}),
        _beside_jbt("no z", _adapted("mgnmt", "no-free-bits", "--free-bits 0"), _PLAIN_PASS),
        _beside_jbt("no z or LMs", _adapted("mgnmt", "no-elbo", "--elbo-share 1e-6"), _PLAIN_PASS),
    ],
    "decoding": [
        Row("as tuned", _MGNMT),
        Row("beam 10", _MGNMT, {"beam": 10}),
        *(Row(f"at most {n} rounds", _MGNMT, {"em_iterations": n}) for n in (3, 1)),
        Row("no rounds: z = 0", _MGNMT, {"em_iterations": 0}),
        Row("no LM", _MGNMT, _NO_LM),
        Row("no reranking", _MGNMT, _NO_RERANKING),
        Row("one plain pass", _MGNMT, _PLAIN_PASS),
        Row("30% of source words dropped", _MGNMT, {"em_iterations": 3}, dropped_words=0.3),
        Row("the same at z = 0", _MGNMT, {"em_iterations": 0}, dropped_words=0.3),
    ],
    "retrained": [
        Row("mgnmt", _SHORT_MGNMT),
        Row("no z", _short("no-z", "--latent-dim 0")),
        *(Row(f"KL of {nats} nats", _short(f"kl{nats}", f"--free-bits {nats}")) for nats in (1, 8)),
        Row("English monolingual text only", _short("one-side", "--mono-langs en")),
        Row("13,000 monolingual lines a side", _short("quarter", "--mono-max-lines 13000")),
    ],
}
