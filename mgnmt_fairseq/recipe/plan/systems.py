"""The values of --system: each is a sequence of training stages, and decoding weights to tune."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Literal

import msgspec

from mgnmt_fairseq.store.architectures import ARCHITECTURES

BASE = "base"  # stands where a stage's name would, for the weights of an existing model

StageName = Annotated[str, msgspec.Meta(pattern=r"\A[a-z][a-z0-9-]*\Z")]  # it names a folder
Family = Literal[
    "mgnmt",
    "mgnmt_rnmt",
    "gnmt",
    "gnmt_m_ssl",
    "mirror_transformer",
    "mirror_rnmt",
    "mirror_lm",
    "lm_init_transformer",
]


@dataclass(frozen=True)
class TeacherSettings:
    """How a mixed stage back-translates."""

    refresh: Literal["update", "average", "pass", "never"]  # as --teacher-refresh
    search: Literal["greedy", "sampling", "beam", "em"] | None = None  # as --pseudo-search
    tags_sources: bool = True
    is_renewed: bool = False  # in each of several rounds, by the best model so far


@dataclass(frozen=True)
class Stage:
    """One run of fairseq-train. A field that names a stage takes that stage's last weights."""

    name: StageName
    family: Family  # --arch without its size
    # What it learns from: `lms` reads each language alone, `mixed` adds pseudo pairs or round
    # trips to the real pairs, and `finetune` is a short return to the real pairs.
    kind: Literal["lms", "parallel", "mixed", "finetune"]
    direction: Literal["both", "forward", "backward"] = "both"
    start: StageName | None = None  # None begins with random weights
    initial_lms: StageName | None = None  # LMs that the encoders and decoders begin as
    gated_fusion: bool = False
    fusion_lms: StageName | None = None  # LMs behind the gates, if not `initial_lms`
    reward_lms: StageName | None = None  # LMs that reward round trips, for dual learning
    teacher: TeacherSettings | None = None  # None leaves pseudo pairs to the architecture's default
    translators_only: bool = False  # train at z = 0, and leave the LMs and the posterior alone
    elbo_share: float = 1  # of the updates, as --elbo-share
    counts_monolingual: bool = False  # for its first embeddings, besides the pairs
    mono_ratio: float | None = None  # None follows from the sizes of the texts
    weight: float = 1  # its part of the budget, relative to the other stages of its kind
    round: int = 0  # counts the mixed stages of back-translation in rounds, from 1; 0 for others
    is_widened: bool = False  # its network is wider than the one that the run began with

    @property
    def has_latent(self) -> bool:
        return bool(ARCHITECTURES[f"{self.family}_tiny"]["latent_dim"])

    @property
    def is_recurrent(self) -> bool:
        return ARCHITECTURES[f"{self.family}_tiny"]["backbone"] == "rnmt"

    @property
    def reads_monolingual(self) -> bool:
        return self.kind in ("lms", "mixed")

    @property
    def begins_with_random_translators(self) -> bool:
        return self.kind != "lms" and not (self.start or self.initial_lms)

    @property
    def inputs(self) -> set[str]:
        """The stages whose weights it needs."""
        names = (self.start, self.initial_lms, self.fusion_lms, self.reward_lms)
        return {name for name in names if name}


def finetuning_of(stage: Stage, name: str | None = None) -> Stage:
    """A short return to the real pairs after `stage`.

    z and the LMs sit it out, so that they keep what monolingual text taught them.
    """
    return Stage(
        name or f"{stage.name}-finetune",
        stage.family,
        "finetune",
        stage.direction,
        start=stage.name,
        gated_fusion=stage.gated_fusion,
        translators_only=stage.has_latent,
        is_widened=stage.is_widened,
    )


def back_translates(stages: Sequence[Stage]) -> bool:
    return any(stage.teacher for stage in stages)


def is_base(name: str) -> bool:
    """Whether it names an existing model's checkpoint: base, and then base-2 and so on."""
    return name.partition("-")[0] == BASE


def check_order(stages: Sequence[Stage]) -> None:
    """Refuse a sequence in which a stage needs weights that do not exist yet."""
    known: set[str] = set()
    for stage in stages:
        if stage.name in known or is_base(stage.name):
            raise ValueError(f"the stage name {stage.name} is taken")
        if missing := [name for name in stage.inputs - known if not is_base(name)]:
            raise ValueError(f"stage {stage.name} needs an earlier stage {min(missing)}")
        known.add(stage.name)


@dataclass(frozen=True)
class System:
    stages: Sequence[Stage]
    tuned: Sequence[str] = ("lenpen",)  # fields of `DecodingConfig`
    fixed_settings: Mapping[str, float] = field(default_factory=dict)  # likewise, but not tuned
    decoding_lms: str | None = None  # the stage whose LMs take part in decoding
    adaptation: Sequence[Stage] = ()  # for new monolingual text; if empty, that of jbt
    needs_monolingual: bool = True
    needs_joint_vocabulary: bool = False

    @property
    def stages_without_monolingual(self) -> Sequence[Stage]:
        """z and the LMs learn from the start, as no mixed stage will teach them."""
        return [replace(s, translators_only=False) for s in self.stages if s.kind == "parallel"]


_FROZEN = TeacherSettings("never")
_RENEWED = TeacherSettings("never", is_renewed=True)
_NOISY_CHANNEL = ("lenpen", "rerank_backward_weight")
_EM = (*_NOISY_CHANNEL, "fusion_weight", "rerank_lm_weight")
_ADAPTATION_MONO_RATIO = 6  # the old domain's pairs are well learnt, and are kept to the least

_LMS = Stage("lms", "mirror_lm", "lms")
_TRANSFORMERS = Stage("parallel", "mirror_transformer", "parallel", weight=2)
_RNMTS = replace(_TRANSFORMERS, family="mirror_rnmt")
_BESIDE_LMS = replace(_TRANSFORMERS, counts_monolingual=True)
_FROM_LMS = replace(_TRANSFORMERS, family="lm_init_transformer", initial_lms="lms")


def _semi_supervised(
    parallel: Stage,
    name: str,
    teacher: TeacherSettings | None = None,
    reward_lms: str | None = None,
) -> list[Stage]:
    """Real pairs, then monolingual text too, with the same fine-tuning after each.

    The first fine-tuning gives a better teacher, and a fair measure of what monolingual text adds.
    """
    pairs_alone = finetuning_of(parallel)
    mixed = Stage(
        name,
        parallel.family,
        "mixed",
        start=pairs_alone.name,
        teacher=teacher,
        reward_lms=reward_lms,
    )
    first = replace(parallel, counts_monolingual=True)
    return [first, pairs_alone, mixed, finetuning_of(mixed, "finetune")]


def _adaptation(family: Family, teacher: TeacherSettings | None) -> list[Stage]:
    """The stage for a new domain. It has no tags, which would set that apart from real input."""
    if teacher and teacher.is_renewed:  # a moving average learns the domain's words as it goes
        teacher = TeacherSettings("average")
    untagged = teacher and replace(teacher, tags_sources=False)
    stage = Stage("adaptation", family, "mixed", start=BASE, teacher=untagged)
    return [replace(stage, mono_ratio=_ADAPTATION_MONO_RATIO)]


def _mirror(family: Family, tuned: Sequence[str], teacher: TeacherSettings | None) -> System:
    # z and the LMs would slow the first stage by two thirds, and they learn fast later.
    parallel = Stage("parallel", family, "parallel", translators_only=True)
    stages = _semi_supervised(parallel, "joint", teacher)
    return System(stages, tuned, adaptation=_adaptation(family, teacher), needs_monolingual=False)


def _back_translation(parallel: Stage, name: str, teacher: TeacherSettings) -> System:
    stages = _semi_supervised(parallel, name, teacher)
    return System(stages, _NOISY_CHANNEL, adaptation=_adaptation(parallel.family, teacher))


SYSTEMS = {
    "mgnmt": _mirror("mgnmt", _EM, _RENEWED),
    "mgnmt-rnmt": _mirror("mgnmt_rnmt", _EM, _RENEWED),
    "transformer": System([_TRANSFORMERS], needs_monolingual=False),
    "rnmt": System([_RNMTS], needs_monolingual=False),
    "gnmt": System(
        [
            Stage("forward", "gnmt", "parallel", direction="forward"),
            Stage("backward", "gnmt", "parallel", direction="backward"),
        ],
        needs_monolingual=False,
    ),
    "gnmt-m-ssl": replace(
        _mirror("gnmt_m_ssl", ["lenpen"], teacher=None),
        fixed_settings={"fusion_weight": 0, "rerank_backward_weight": 0},  # as in its paper
        needs_joint_vocabulary=True,
    ),
    "bt": _back_translation(_TRANSFORMERS, "bt", _FROZEN),
    "jbt": _back_translation(_TRANSFORMERS, "jbt", _RENEWED),
    "jbt-rnmt": _back_translation(_RNMTS, "jbt", _RENEWED),
    "dual": System(
        [_LMS, *_semi_supervised(_TRANSFORMERS, "dual", reward_lms="lms")], _NOISY_CHANNEL
    ),
    "lm-init": System([_LMS, _FROM_LMS]),
    "gated-fusion": System([_LMS, replace(_FROM_LMS, gated_fusion=True)]),
    "gates-only": System([_LMS, replace(_TRANSFORMERS, gated_fusion=True, fusion_lms="lms")]),
    "shallow-fusion": System([_LMS, _BESIDE_LMS], ("lenpen", "lm_weight"), decoding_lms="lms"),
    "noisy-channel": System(
        [_LMS, _BESIDE_LMS], (*_NOISY_CHANNEL, "rerank_lm_weight"), decoding_lms="lms"
    ),
}
