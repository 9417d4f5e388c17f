"""What each named experiment trains and decodes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from mgnmt_fairseq.pipeline.systems import SYSTEMS


@dataclass(frozen=True)
class Model:
    """One `mgnmt train`. Experiments that name the same model share it."""

    name: str
    flags: str
    minutes: float
    threads: int


@dataclass(frozen=True)
class Row:
    label: str
    model: Model
    settings: Mapping[str, Any] = field(default_factory=dict)  # on top of the tuned ones
    dropped_words: float = 0.0  # of the source


def _headline(system: str, seed: int) -> Model:
    return Model(f"{system}-120-seed{seed}", f"--system {system} --seed {seed}", 60, 2)


def _short(name: str, flags: str) -> Model:
    return Model(f"{name}-30", flags, 30, 1)


_MGNMT = _headline("mgnmt", 1)
_SHORT_MGNMT = _short("mgnmt", "--system mgnmt")
_NO_LM = {"fusion_weight": 0, "rerank_lm_weight": 0}
_NO_RERANKING = {"rerank_backward_weight": 0, "rerank_lm_weight": 0}

# The other rows of an experiment are tested against its first.
EXPERIMENTS: dict[str, Sequence[Row]] = {
    "headline": [
        Row(f"{system}, seed {seed}", _headline(system, seed))
        for seed in (1, 2, 3)
        for system in ("mgnmt", "jbt")
    ],
    "systems": [Row(system, _short(system, f"--system {system}")) for system in SYSTEMS],
    "decoding": [
        Row("as tuned", _MGNMT),
        *(Row(f"at most {n} of 3 rounds", _MGNMT, {"em_iterations": n}) for n in (2, 1)),
        Row("no rounds: z = 0", _MGNMT, {"em_iterations": 0}),
        Row("no LM", _MGNMT, _NO_LM),
        Row("no reranking", _MGNMT, _NO_RERANKING),
        Row("one plain pass", _MGNMT, {"em_iterations": 0, **_NO_LM, **_NO_RERANKING}),
        Row("30% of source words dropped", _MGNMT, dropped_words=0.3),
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
