"""The user's own flags for fairseq-train: which stage gets each, and which are refused."""

import re
from collections.abc import Sequence
from pathlib import Path

from mgnmt_fairseq.decoding.config import DecodingFlags
from mgnmt_fairseq.flags import flag_name
from mgnmt_fairseq.plugin.criterion import KL_FLAGS
from mgnmt_fairseq.plugin.task_config import MONOLINGUAL_FLAGS, PSEUDO_FLAGS
from mgnmt_fairseq.recipe.plan.systems import Stage
from mgnmt_fairseq.store.architectures import system_of

_RESERVED = re.compile(
    r"-[st]|--(user-dir|task|criterion|(source|target)-lang|extra-langs|translators|save-dir"
    r"|restore-file|finetune-from-model|continue-once|reset-.*|no-save.*|no-last-checkpoints"
    r"|checkpoint-suffix|max-update|budget-minutes|stop-time-hours|lr-scheduler|log-format"
    r"|distributed-.*|device-id|disable-validation|mono-only|mono-data|(train|valid)-subset"
    r"|translators-only|progress-file)"
)
_MIXED_ONLY = {
    *map(flag_name, (*MONOLINGUAL_FLAGS, *PSEUDO_FLAGS)),
    *("--mono-ratio", "--dual-candidates", "--dual-lm-weight"),
}
_DECODING = {*map(flag_name, DecodingFlags.__dataclass_fields__)}
_NOT_FOR_LMS = re.compile(r"--(eval-bleu.*|label-smoothing|.*best-checkpoint-metric)")


class PassedFlags:
    """The words that the user typed, grouped by flag. Their values are for fairseq to parse."""

    def __init__(self, arguments: Sequence[str], stages: Sequence[Stage]) -> None:
        self.flags: list[tuple[str, list[str]]] = []
        for argument in arguments:
            if re.match(r"--?[a-z]", argument):
                name, *value = argument.split("=", 1)
                self.flags.append(("--arch" if name == "-a" else name, value))
            elif self.flags:
                self.flags[-1][1].append(argument)
            else:
                raise ValueError(f"unexpected argument {argument}")
        for name, _ in self.flags:
            if _RESERVED.fullmatch(name):
                raise ValueError(f"{name} cannot be honoured: mgnmt train decides that itself")
            if name in _DECODING:
                raise ValueError(f"{name} cannot be honoured: decoding is tuned after training")
            if not any(_suits(name, stage) for stage in stages):
                use = "makes pseudo pairs" if name in _MIXED_ONLY else "has a use for it"
                raise ValueError(f"{name} cannot be honoured: no stage {use}")
        self.preset = self._preset(stages[-1].family)  # the size that --arch names

    def first_of(self, *names: str) -> str | None:
        """The first of these flags that the user has given."""
        return next((name for name, _ in self.flags if name in names), None)

    def value_of(self, wanted: str) -> str | None:
        values = [value for name, given in self.flags if name == wanted for value in given]
        return values[-1] if values else None

    @property
    def choose_the_teacher(self) -> bool:
        """Whether the flags say who back-translates, which rounds would overrule."""
        copies = self.value_of("--pseudo-search") == "copy"
        return copies or bool(self.first_of("--teacher-path", "--teacher-refresh"))

    def all_suit(self, stage: Stage) -> bool:
        return all(_suits(name, stage) for name, _ in self.flags)

    def for_stage(self, stage: Stage) -> list[str]:
        """Without --arch, whose size each stage gives to its own architecture."""
        arguments = []
        for name, values in self.flags:
            if name == "--tensorboard-logdir":  # each stage counts its updates from 0
                values = [str(Path(value) / stage.name) for value in values]
            if name != "--arch" and _suits(name, stage):
                arguments += [name, *values]
        return arguments

    def _preset(self, family: str) -> str | None:
        if not self.first_of("--arch"):
            return None
        architecture = self.value_of("--arch") or ""
        if system_of(architecture) != family:
            raise ValueError(f"--arch must be a size of {family} for this --system")
        return architecture.removeprefix(f"{family}_")


def _suits(name: str, stage: Stage) -> bool:
    if name in _MIXED_ONLY:
        return stage.kind == "mixed"
    if name in map(flag_name, KL_FLAGS):
        return not stage.translators_only
    if name == "--counted-embeddings":
        return stage.begins_with_random_translators
    if name in ("--source-lm", "--target-lm"):
        return not stage.start
    return stage.kind != "lms" or not _NOT_FOR_LMS.fullmatch(name)
