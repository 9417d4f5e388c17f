"""The flags that `mgnmt train` passes on: which stage gets each, and which cannot be had."""

import re
from collections.abc import Sequence
from pathlib import Path

from mgnmt_fairseq.decoding.config import DecodingFlags
from mgnmt_fairseq.flags import flag_name
from mgnmt_fairseq.plugin.criterion import KL_FLAGS
from mgnmt_fairseq.plugin.task_config import MONOLINGUAL_FLAGS, PSEUDO_FLAGS
from mgnmt_fairseq.recipe.systems import Stage

_OURS = re.compile(
    r"-[st]|--(user-dir|task|criterion|(source|target)-lang|extra-langs|translators|save-dir"
    r"|restore-file|finetune-from-model|continue-once|reset-.*|no-save.*|no-last-checkpoints"
    r"|checkpoint-suffix|max-update|budget-minutes|stop-time-hours|lr-scheduler|log-format"
    r"|distributed-.*|device-id|disable-validation|mono-only|mono-data|(train|valid)-subset"
    r"|translators-only)"
)
_OF_PSEUDO_PAIRS = {*map(flag_name, (*MONOLINGUAL_FLAGS, *PSEUDO_FLAGS, "mono_ratio"))} | {
    "--dual-candidates",
    "--dual-lm-weight",
}
_OF_DECODING = {*map(flag_name, DecodingFlags.__dataclass_fields__)}
_OF_TRANSLATORS = re.compile(r"--(eval-bleu.*|label-smoothing|.*best-checkpoint-metric)")


class PassedFlags:
    def __init__(self, arguments: Sequence[str], stages: Sequence[Stage]) -> None:
        self.flags: list[list[str]] = []  # each with its values
        for argument in arguments:
            if re.match(r"--?[a-z]", argument):
                self.flags.append(argument.split("=", 1))
            elif self.flags:
                self.flags[-1].append(argument)
            else:
                raise ValueError(f"unexpected argument {argument}")
        for name, *_ in self.flags:
            if _OURS.fullmatch(name):
                raise ValueError(f"{name} cannot be honoured: mgnmt train decides that itself")
            if name in _OF_DECODING:
                raise ValueError(f"{name} cannot be honoured: decoding is tuned after training")
            if not any(_suits(name, stage) for stage in stages):
                raise ValueError(f"{name} cannot be honoured: no stage makes pseudo pairs")
        self.architecture = self.value_of("--arch") or self.value_of("-a")
        if self.architecture and self.architecture.rpartition("_")[0] != stages[-1].architecture:
            raise ValueError(
                f"--arch must be a size of {stages[-1].architecture} for this --system"
            )

    def has(self, name: str) -> bool:
        return any(flag[0] == name for flag in self.flags)

    def value_of(self, name: str) -> str | None:
        return next((flag[-1] for flag in reversed(self.flags) if flag[0] == name), None)

    def applicable(self, planned: Sequence[str]) -> list[str]:
        """Without the flags of the recipe, and their values, that the user's leave no use for."""
        needs_no_teacher = self.has("--teacher-path") or self.value_of("--pseudo-search") == "copy"
        idle = {
            "--kl-anneal-updates": self.value_of("--latent-dim") == "0",
            "--teacher-refresh": needs_no_teacher,
            # The user's own LMs have the default positions, unless the user says otherwise.
            "--positions": any(map(self.has, ("--source-lm", "--target-lm", "--fusion-lm"))),
        }
        kept = list(planned)
        for name in (name for name in idle if idle[name] and name in planned):
            del kept[kept.index(name) : kept.index(name) + 2]
        return kept

    def for_stage(self, stage: Stage) -> list[str]:
        arguments = []
        for name, *values in self.flags:
            if name in ("--arch", "-a"):
                values = [f"{stage.architecture}_{value.rpartition('_')[2]}" for value in values]
            elif name == "--tensorboard-logdir":  # each stage counts its updates from 0
                values = [str(Path(value) / stage.name) for value in values]
            elif name == "--pseudo-beam" and not self.has("--pseudo-search"):
                values = [*values, "--pseudo-search", "beam"]
            if _suits(name, stage):
                arguments += [name, *values]
        return arguments


def _suits(name: str, stage: Stage) -> bool:
    if name in _OF_PSEUDO_PAIRS:
        return stage.text == "mixed"
    if name in map(flag_name, KL_FLAGS):
        return not stage.leaves_z_out
    return stage.text != "monolingual" or not _OF_TRANSLATORS.fullmatch(name)
