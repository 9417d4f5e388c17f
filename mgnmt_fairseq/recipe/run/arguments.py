"""The one place where a planned stage and the user's own flags become a fairseq-train command."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from mgnmt_fairseq.decoding.config import DecodingFlags
from mgnmt_fairseq.flags import flag_name
from mgnmt_fairseq.plugin.criterion import LATENT_FLAGS
from mgnmt_fairseq.plugin.task_config import MONOLINGUAL_FLAGS, PSEUDO_FLAGS
from mgnmt_fairseq.prepare.fairseq_commands import PLUGIN
from mgnmt_fairseq.recipe.plan.planning import PlannedStage, learning_rate
from mgnmt_fairseq.recipe.plan.systems import Stage
from mgnmt_fairseq.recipe.run.state import last_checkpoint, progress_file, stage_folder
from mgnmt_fairseq.store.architectures import ARCHITECTURES, system_of
from mgnmt_fairseq.store.checkpoints import AVERAGED
from mgnmt_fairseq.store.model_folder import DATA_BIN

_RESERVED = re.compile(
    r"-[st]|--(user-dir|task|criterion|(source|target)-lang|extra-langs|translators|save-dir"
    r"|restore-file|finetune-from-model|continue-once|reset-.*|no-save.*|no-last-checkpoints"
    r"|checkpoint-suffix|max-update|budget-minutes|stop-time-hours|lr-scheduler|log-format"
    r"|distributed-.*|device-id|disable-validation|mono-only|mono-data|(train|valid)-subset"
    r"|translators-only|progress-file|widen)"
)
_MIXED_ONLY = {
    *map(flag_name, (*MONOLINGUAL_FLAGS, *PSEUDO_FLAGS)),
    *("--mono-ratio", "--dual-candidates", "--dual-lm-weight"),
}
_DECODING = {*map(flag_name, DecodingFlags.__dataclass_fields__)}
# These choose a size, or a kind of network that cannot be widened.
_FIXING_THE_SIZE = re.compile(r"--(arch|backbone|positions|gated-fusion|.*-(embed-dim|layers|lm))")
_NOT_FOR_LMS = re.compile(r"--(eval-bleu.*|label-smoothing|.*best-checkpoint-metric)")

# By the name of the flag's field. True is a switch, and None and False are left out.
Options = Mapping[str, str | int | float | bool | Path | None]

GREEDY_DECODING = {"beam": 1, "em_iterations": 0, "max_len_a": 2, "max_len_b": 10}
SOFTMAX_SAMPLES = 16

_NEVER = 1_000_000  # epochs: checkpoints and validation go by updates
_EVERY_STAGE: Options = {
    "criterion": "mirror_elbo",
    "optimizer": "mirror_muon",
    "lr_scheduler": "mirror_budget",
    "clip_norm": 1,
    "num_workers": 0,
    "required_batch_size_multiple": 1,
    "no_epoch_checkpoints": True,
    "save_interval": _NEVER,
    "validate_interval": _NEVER,
    "keep_interval_updates": AVERAGED,
    "log_format": "json",
}
_VALIDATION_BY_BLEU: Options = {
    "eval_bleu": True,
    "eval_bleu_args": json.dumps(GREEDY_DECODING),
    "best_checkpoint_metric": "bleu",
    "maximize_best_checkpoint_metric": True,
}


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

    @property
    def fix_the_size(self) -> bool:
        return any(_FIXING_THE_SIZE.fullmatch(name) for name, _ in self.flags)

    def all_suit(self, stage: Stage) -> bool:
        return all(_suits(name, stage) for name, _ in self.flags)

    def for_stage(self, stage: Stage) -> list[str]:
        """The flags that suit a stage. --arch is left out, since each stage names its own."""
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
    if name in map(flag_name, LATENT_FLAGS):
        return not stage.translators_only
    if name == "--counted-embeddings":
        return stage.begins_with_random_translators
    if name in ("--source-lm", "--target-lm"):
        return not stage.start
    return stage.kind != "lms" or not _NOT_FOR_LMS.fullmatch(name)


@dataclass(frozen=True)
class TrainArguments:
    """Makes the command lines of one run. The user's flags come last, and so they win."""

    out: Path
    languages: Sequence[str]
    seed: int
    gpus: int
    passed: PassedFlags

    def unplanned(self, stage: Stage) -> list[str]:
        """A command line that is complete enough for fairseq's parser to judge the user's flags."""
        return self._command(stage, {"arch": f"{stage.family}_{self.passed.preset or 'tiny'}"})

    def for_ranks(
        self,
        step: PlannedStage,
        minutes: float | None,
        ranks: int,
        rendezvous: Path,
        teacher: str | None = None,
        widens: bool = False,
    ) -> list[list[str]]:
        """One command line for each process. They find each other by the file `rendezvous`.

        `teacher` names a stage whose weights back-translate in the place of the starting weights.
        """
        planned = {**asdict(step.hyperparameters), **self._network(step), "budget_minutes": minutes}
        planned["widen"] = widens
        if teacher:
            planned |= {"teacher_path": last_checkpoint(self.out, teacher), "teacher_refresh": None}
        command = self._command(step.stage, planned)
        return [[*command, *words(launch)] for launch in self._launches(ranks, rendezvous)]

    def _command(self, stage: Stage, planned: Options) -> list[str]:
        source, target = self.languages[::-1] if stage.direction == "backward" else self.languages
        options = {
            **_EVERY_STAGE,
            "save_dir": stage_folder(self.out, stage.name),
            "progress_file": progress_file(self.out, stage.name),
            "seed": self.seed + stage.round,  # so that each round reads other text
            "cpu": not self.gpus,
            "softmax_samples": None if self.gpus else SOFTMAX_SAMPLES,
            **self._method(stage),
            **planned,
            **(_VALIDATION_BY_BLEU if stage.kind != "lms" else {}),
            **self._consequences_of_passed_flags(stage, planned),
        }
        data = [str(self.out / DATA_BIN), "-s", source, "-t", target]
        return [*data, *PLUGIN.split(), *words(options), *self.passed.for_stage(stage)]

    def _method(self, stage: Stage) -> Options:
        def weights_of(name: str | None) -> Path | None:
            return last_checkpoint(self.out, name) if name else None

        teacher = stage.teacher
        return {
            "translators": "all" if stage.direction == "both" and stage.kind != "lms" else None,
            "translators_only": stage.translators_only,
            "elbo_share": stage.elbo_share if stage.elbo_share < 1 else None,
            "finetune_from_model": weights_of(stage.start),
            "source_lm": weights_of(stage.initial_lms),
            "target_lm": weights_of(stage.initial_lms),
            "gated_fusion": stage.gated_fusion,
            "fusion_lm": weights_of(stage.fusion_lms),
            "dual_learning": bool(stage.reward_lms),
            "reward_lm": weights_of(stage.reward_lms),
            "teacher_refresh": teacher.refresh if teacher else None,
            "pseudo_search": teacher.search if teacher else None,
            "tag_pseudo_source": bool(teacher and teacher.tags_sources),
        }

    def _network(self, step: PlannedStage) -> Options:
        assert step.shape is not None  # only `AdaptationArguments` gets a stage without one
        if self.passed.preset:  # the whole preset, in place of the planned shape
            architecture = f"{step.stage.family}_{self.passed.preset}"
            width = ARCHITECTURES[architecture]["encoder_embed_dim"]
            return {"arch": architecture, "lr": learning_rate(step.stage, width)}
        shape = asdict(step.shape)
        return {"arch": f"{step.stage.family}_{shape.pop('preset')}", **shape}

    def _consequences_of_passed_flags(self, stage: Stage, planned: Options) -> Options:
        """What the user's flags imply, and the planned options that they leave no use for."""
        passed = self.passed
        changes: dict[str, str | None] = {}
        if passed.value_of("--latent-dim") == "0":
            changes |= dict.fromkeys(["kl_anneal_updates", "elbo_share"])
        if passed.first_of("--teacher-path") or passed.value_of("--pseudo-search") == "copy":
            changes["teacher_refresh"] = None
        if passed.first_of("--source-lm", "--target-lm", "--fusion-lm"):
            changes |= dict.fromkeys(["positions", "activation_fn"])  # those LMs have the defaults
        if passed.first_of("--source-lm", "--target-lm"):
            changes["counted_embeddings"] = None
        elif passed.first_of("--mono-langs", "--mono-max-lines") and planned.get(
            "counted_embeddings"
        ):
            changes["counted_embeddings"] = "pairs"  # the rest of the text is not to be read
        if passed.first_of("--max-tokens"):
            changes |= dict.fromkeys(["mono_max_tokens", "max_tokens_valid"])
        if passed.first_of("--pseudo-beam") and stage.kind == "mixed":
            changes["pseudo_search"] = "beam"
        return changes

    def _launches(self, ranks: int, rendezvous: Path) -> list[Options]:
        if ranks == 1 or 0 < self.gpus < ranks:  # fewer GPUs than the run began with
            return [{"distributed_world_size": 1, "update_freq": ranks if ranks > 1 else None}]
        return [
            {
                "distributed_world_size": ranks,
                "distributed_no_spawn": True,
                "distributed_init_method": f"file:///{rendezvous.as_posix().removeprefix('/')}",
                "distributed_rank": rank,
                "device_id": rank if self.gpus else None,
            }
            for rank in range(ranks)
        ]


def words(options: Options) -> list[str]:
    arguments = []
    for name, value in options.items():
        if value is not None and value is not False:
            arguments += [flag_name(name)] if value is True else [flag_name(name), str(value)]
    return arguments
