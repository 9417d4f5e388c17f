"""From trained stages to the checkpoints and the manifest of a model folder."""

import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path

from mgnmt_fairseq.prepare.prepared import Prepared
from mgnmt_fairseq.recipe.finish.selection import (
    Choice,
    GreedyScorer,
    WeightChooser,
    Weights,
    stage_candidates,
)
from mgnmt_fairseq.recipe.finish.tuning import Tuned, tune
from mgnmt_fairseq.recipe.finish.validation import TrialModel, stored_valid
from mgnmt_fairseq.recipe.plan.planning import Plan
from mgnmt_fairseq.recipe.plan.sizing import GPU_DECODING_GAIN
from mgnmt_fairseq.recipe.plan.systems import SYSTEMS, Stage
from mgnmt_fairseq.recipe.run.state import Change
from mgnmt_fairseq.store.checkpoints import Checkpoint, save_mean
from mgnmt_fairseq.store.model_folder import MAIN_CHECKPOINT, Decoding, Manifest, Settings

logger = logging.getLogger(__name__)

_NEVER_CUT, _ALWAYS_CUT = 48, 200  # subwords in a line to translate
_LMS_CHECKPOINT = "lms.pt"


@dataclass(frozen=True)
class Outcome:
    model: TrialModel
    findings: list[str]  # sentences that tell the user what training gained
    old_domain: dict[str, Change] = field(default_factory=dict)  # by source, after adapting


class Finisher:
    """Chooses the weights of a run, saves them in its folder, and tunes their decoding."""

    def __init__(self, out: Path, system: str, data: Prepared, device: str | None) -> None:
        self.out, self.data, self.device = out, data, device
        self.system, self.valid = SYSTEMS[system], stored_valid(out, data.languages)
        self.lms_path = out / _LMS_CHECKPOINT
        longest = min(max(data.sizes["train"].longest, _NEVER_CUT), _ALWAYS_CUT)
        decoding = {source: Decoding(MAIN_CHECKPOINT) for source in data.languages}
        self.manifest = Manifest(system, data.languages, data.subwords, longest, decoding)
        self.starting_weights: dict[str, Weights] = {}  # by source, if the run began from a model
        self.valid_is_in_domain = True

    def finish(self, plan: Plan, seconds: float) -> Outcome:
        choices, tuned = self.choose_and_tune(plan.stages, seconds)
        findings = [
            f"{self.manifest.direction(source)}: {finding}."
            for source, choice in choices.items()
            if (finding := _gain_from_monolingual(choice))
        ]
        findings += [_explanation_of_gains(plan)] if findings else []
        return Outcome(self.tuned_model(choices, tuned), findings)

    def choose_and_tune(
        self, stages: Sequence[Stage], seconds: float, previous: TrialModel | None = None
    ) -> tuple[dict[str, Choice], dict[str, Tuned]]:
        """Choose and tune the weights for each source language. `previous` is measured beside
        them.
        """
        deadline = time.monotonic() + seconds
        choices = self._choose(stages, seconds)
        for stage in stages:
            if stage.name == self.system.decoding_lms:
                # The best is that of training's own valid loss.
                best = stage_candidates(self.out, stage, self.valid_is_in_domain)[0]
                save_mean(best.checkpoints, self.lms_path)
        model = self.model({s: self._untuned(name) for s, name in self.save(choices).items()})
        logger.info("Tuning the decoding weights on valid")
        return choices, tune(model, self.valid, deadline - time.monotonic(), previous)

    def tuned_model(self, choices: Mapping[str, Choice], tuned: Mapping[str, Tuned]) -> TrialModel:
        kept = {tuned[source].decoding.checkpoint: c.weights for source, c in choices.items()}
        for name, weights in kept.items():
            logger.info(f"{name} is {weights.description}")
        return self.model({source: each.decoding for source, each in tuned.items()})

    def model(self, decoding: dict[str, Decoding]) -> TrialModel:
        return TrialModel(self.out, replace(self.manifest, decoding=decoding), self.device)

    def _choose(self, stages: Sequence[Stage], seconds: float) -> dict[str, Choice]:
        competing = self.starting_weights if self.valid_is_in_domain else {}
        scorer = GreedyScorer(self.out, self.manifest, self.valid, self.device)
        size = self.data.sizes["valid"]
        seconds *= 1 if self.device == "cpu" else GPU_DECODING_GAIN
        selection = WeightChooser(
            self.out, scorer, size, seconds, competing, self.valid_is_in_domain
        )
        trained = selection.choose(stages, self.data.languages)
        return {
            source: trained.get(source) or Choice(self.starting_weights[source], is_baseline=True)
            for source in self.manifest.decoding
        }

    def save(self, choices: Mapping[str, Choice]) -> dict[str, str]:
        """Write the checkpoints, and return the name of each direction's."""
        own = {source: f"{self.manifest.direction(source)}.pt" for source in choices}
        main = min(choices.values(), key=lambda choice: choice.is_baseline).weights
        is_one_way = Checkpoint.read(main.checkpoints[-1]).config.translators == "forward"
        names = {
            source: own[source] if is_one_way or choice.weights != main else MAIN_CHECKPOINT
            for source, choice in choices.items()
        }
        for name in own.values():  # an earlier choice may have left one
            (self.out / name).unlink(missing_ok=True)
        for name, weights in {names[source]: c.weights for source, c in choices.items()}.items():
            save_mean(weights.checkpoints, self.out / name)
        return names

    def _untuned(self, checkpoint: str) -> Decoding:
        settings: Settings = {**self.system.fixed_settings}
        if self.system.decoding_lms:
            settings["lm_path"] = _LMS_CHECKPOINT
        return Decoding(checkpoint, settings, {"em_iterations": 0})


def _gain_from_monolingual(choice: Choice) -> str | None:
    if not (found := choice.comparison):
        return None
    outcome = "helped" if found.after > found.before else "gained nothing"
    kept = f", so this direction keeps {choice.weights.description}" if choice.is_baseline else ""
    return f"training with monolingual text {outcome}: {found}{kept}"


def _explanation_of_gains(plan: Plan) -> str:
    """The pairs alone had only a part of the budget, so the gain overstates that of the text."""
    first = list(takewhile(lambda step: step.stage.kind != "mixed", plan.steps))
    finetuned = " and the same fine-tuning" if first[-1].stage.kind == "finetune" else ""
    return (
        f"Each first score is that of the pairs alone, after {sum(s.share for s in first):.0%} of "
        f"the budget{finetuned}. With the whole budget (--system transformer), they would probably "
        "score somewhat higher."
    )
