"""The values of --system: each is a few runs of fairseq-train, and weights to tune."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal


@dataclass(frozen=True)
class Stage:
    """In `flags`, {NAME} stands for the last checkpoint of the stage NAME."""

    name: str
    architecture: str  # --arch without its size
    text: Literal["parallel", "mixed", "monolingual"]
    share: float  # of the budget, against the other stages
    flags: str = ""
    backwards: bool = False  # for a model of one direction: from the second language to the first

    @property
    def has_latent(self) -> bool:
        return "gnmt" in self.architecture


@dataclass(frozen=True)
class System:
    stages: Sequence[Stage]
    tuned: Sequence[str] = ("lenpen",)
    needs_monolingual: bool = True

    @property
    def decodes_with_lms(self) -> bool:
        return self.stages[0] is _LMS and bool({"lm_weight", "rerank_lm_weight"} & set(self.tuned))

    @property
    def uses_monolingual(self) -> bool:
        return any(stage.text != "parallel" for stage in self.stages)


_BOTH = "--translators all"
_CONTINUED = "--finetune-from-model {parallel}"
_FROM_LMS = f"{_BOTH} --source-lm {{lms}} --target-lm {{lms}}"
_CHANNEL = ("lenpen", "rerank_backward_weight")

_LMS = Stage("lms", "mirror_lm", "monolingual", 1)
_TRANSFORMERS = Stage("parallel", "mirror_transformer", "parallel", 1, _BOTH)


def _mirror(architecture: str, tuned: Sequence[str], mixed_share: float) -> System:
    parallel = Stage("parallel", architecture, "parallel", 1)
    joint = Stage("joint", architecture, "mixed", mixed_share, _CONTINUED)
    return System([parallel, joint], tuned, needs_monolingual=False)


def _continued(name: str, flags: str = "") -> Stage:
    return Stage(name, "mirror_transformer", "mixed", 4, f"{_BOTH} {_CONTINUED} {flags}")


def _initialised(flags: str = "") -> System:
    return System([_LMS, Stage("parallel", "lm_init_transformer", "parallel", 1.5, flags)])


_EM = (*_CHANNEL, "fusion_weight", "rerank_lm_weight")
_GNMT = Stage("forward", "gnmt", "parallel", 1)

SYSTEMS = {
    "mgnmt": _mirror("mgnmt", _EM, 4),
    "mgnmt-rnmt": _mirror("mgnmt_rnmt", _EM, 4),
    "transformer": System([_TRANSFORMERS], needs_monolingual=False),
    "rnmt": System([replace(_TRANSFORMERS, architecture="mirror_rnmt")], needs_monolingual=False),
    "gnmt": System(
        [_GNMT, replace(_GNMT, name="backward", backwards=True)], needs_monolingual=False
    ),
    "gnmt-m-ssl": _mirror("gnmt_m_ssl", ["lenpen"], 2),
    "bt": System([_TRANSFORMERS, _continued("bt", "--teacher-refresh never")], _CHANNEL),
    "jbt": System([_TRANSFORMERS, _continued("jbt")], _CHANNEL),
    "dual": System(
        [
            _LMS,
            replace(_TRANSFORMERS, share=2),
            _continued("dual", "--dual-learning --reward-lm {lms}"),
        ],
        _CHANNEL,
    ),
    "lm-init": _initialised(_FROM_LMS),
    "gated-fusion": _initialised(f"{_FROM_LMS} --gated-fusion"),
    "shallow-fusion": System([_LMS, replace(_TRANSFORMERS, share=2)], ("lenpen", "lm_weight")),
    "noisy-channel": System(
        [_LMS, replace(_TRANSFORMERS, share=2)], (*_CHANNEL, "rerank_lm_weight")
    ),
}
