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
    flags: str = ""
    weight: float = 1  # in sharing the budget with the other stages that are not mixed
    backwards: bool = False  # for a model of one direction: from the second language to the first

    @property
    def has_latent(self) -> bool:
        return "gnmt" in self.architecture

    @property
    def leaves_z_out(self) -> bool:
        """And the LMs: before the mixed stage to save time, and after it to keep what they know."""
        return _WARM_UP in self.flags or (self.is_finetuning and self.has_latent)

    @property
    def is_finetuning(self) -> bool:
        return self.name == _FINETUNE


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

    @property
    def stages_without_monolingual(self) -> Sequence[Stage]:
        parallel = [s for s in self.stages if s.text == "parallel" and not s.is_finetuning]
        return [replace(stage, flags=stage.flags.replace(_WARM_UP, "")) for stage in parallel]


_WARM_UP = "--translators-only"  # z and the LMs would slow it by a third, and learn fast later
_FINETUNE = "finetune"
_BOTH = "--translators all"
_CONTINUED = "--finetune-from-model {parallel}"
_TAGS = "--tag-pseudo-source"
# A teacher that learns from its own translations can drift towards translating word by word.
_FROZEN = f"--teacher-refresh never --pseudo-search beam {_TAGS}"
_AVERAGED = f"--teacher-refresh average {_TAGS}"
_FROM_LMS = f"{_BOTH} --source-lm {{lms}} --target-lm {{lms}}"
_GATES = "--gated-fusion --fusion-lm {lms}"
_ROUND_TRIPS = "--dual-learning --reward-lm {lms}"
_CHANNEL = ("lenpen", "rerank_backward_weight")
_EM = (*_CHANNEL, "fusion_weight", "rerank_lm_weight")

_LMS = Stage("lms", "mirror_lm", "monolingual")
_TRANSFORMERS = Stage("parallel", "mirror_transformer", "parallel", _BOTH, weight=2)
_RNMTS = replace(_TRANSFORMERS, architecture="mirror_rnmt")
_GNMT = Stage("forward", "gnmt", "parallel")


def _mixed(name: str, flags: str, parallel: Stage = _TRANSFORMERS) -> list[Stage]:
    """What follows `parallel`: a stage with pseudo pairs, and a short return to the real pairs."""
    architecture, kept = parallel.architecture, parallel.flags.replace(_WARM_UP, "")
    return [
        Stage(name, architecture, "mixed", f"{kept} {_CONTINUED} {flags}"),
        Stage(_FINETUNE, architecture, "parallel", f"{kept} --finetune-from-model {{{name}}}"),
    ]


def _mirror(architecture: str, tuned: Sequence[str], teacher: str = _FROZEN) -> System:
    parallel = Stage("parallel", architecture, "parallel", _WARM_UP)
    stages = [parallel, *_mixed("joint", teacher, parallel)]
    return System(stages, tuned, needs_monolingual=False)


def _initialised(flags: str) -> System:
    return System([_LMS, replace(_TRANSFORMERS, architecture="lm_init_transformer", flags=flags)])


SYSTEMS = {
    "mgnmt": _mirror("mgnmt", _EM),
    "mgnmt-rnmt": _mirror("mgnmt_rnmt", _EM),
    "transformer": System([_TRANSFORMERS], needs_monolingual=False),
    "rnmt": System([_RNMTS], needs_monolingual=False),
    "gnmt": System(
        [_GNMT, replace(_GNMT, name="backward", backwards=True)], needs_monolingual=False
    ),
    "gnmt-m-ssl": _mirror("gnmt_m_ssl", ["lenpen"], teacher=""),
    "bt": System([_TRANSFORMERS, *_mixed("bt", _FROZEN)], _CHANNEL),
    "jbt": System([_TRANSFORMERS, *_mixed("jbt", _AVERAGED)], _CHANNEL),
    "jbt-rnmt": System([_RNMTS, *_mixed("jbt", _AVERAGED, _RNMTS)], _CHANNEL),
    "dual": System([_LMS, _TRANSFORMERS, *_mixed("dual", _ROUND_TRIPS)], _CHANNEL),
    "lm-init": _initialised(_FROM_LMS),
    "gated-fusion": _initialised(f"{_FROM_LMS} --gated-fusion"),
    "gates-only": System([_LMS, replace(_TRANSFORMERS, flags=f"{_BOTH} {_GATES}")]),
    "shallow-fusion": System([_LMS, _TRANSFORMERS], ("lenpen", "lm_weight")),
    "noisy-channel": System([_LMS, _TRANSFORMERS], (*_CHANNEL, "rerank_lm_weight")),
}


def _adapting(mixed: Stage) -> Stage:
    """From the finished model, and without tags, which would set the new domain apart."""
    flags = mixed.flags.replace("{parallel}", "{base}")
    if mixed.has_latent:  # a frozen teacher would never learn the new domain's words
        flags = flags.replace(_FROZEN, _AVERAGED)
    return replace(mixed, name="adaptation", flags=flags.replace(_TAGS, ""))


ADAPTATIONS = {
    name: _adapting(stage)
    for name, system in SYSTEMS.items()
    for stage in system.stages
    if stage.text == "mixed" and _LMS not in system.stages
}
