"""From trained stages to the checkpoints and the manifest of a model folder."""

import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from mgnmt_fairseq.atomic import copy_file
from mgnmt_fairseq.prepare.prepared import Prepared
from mgnmt_fairseq.recipe.adaptation import BaseModel
from mgnmt_fairseq.recipe.averaging import is_translators_only, save_mean
from mgnmt_fairseq.recipe.selection import (
    Choice,
    Comparison,
    GreedyScorer,
    Selection,
    Weights,
    stage_candidates,
)
from mgnmt_fairseq.recipe.sizing import GPU_DECODING_GAIN
from mgnmt_fairseq.recipe.systems import SYSTEMS, Stage
from mgnmt_fairseq.recipe.tuning import Tuned, tune
from mgnmt_fairseq.recipe.validation import TrialModel, stored_valid
from mgnmt_fairseq.store.checkpoints import Checkpoint
from mgnmt_fairseq.store.model_folder import MAIN_CHECKPOINT, Decoding, Manifest, Settings

logger = logging.getLogger(__name__)

_NEVER_CUT, _ALWAYS_CUT = 48, 200  # subwords in a line to translate
_LMS_CHECKPOINT = "lms.pt"
_NEW_DOMAIN_UNCHECKED = (
    "No --valid was given, so nothing shows whether adapting helped in the new domain. These "
    "scores are on the old domain's valid set, and the adapted weights are kept even if they fell."
)


class Finisher:
    """Chooses the weights of a run, saves them in its folder, and tunes their decoding."""

    def __init__(
        self, out: Path, system: str, data: Prepared, device: str | None, base: BaseModel | None
    ) -> None:
        self.out, self.data, self.device, self.base = out, data, device, base
        self.system, self.valid = SYSTEMS[system], stored_valid(out, data.languages)
        longest = min(max(data.sizes["train"].longest, _NEVER_CUT), _ALWAYS_CUT)
        longest = max(longest, base.manifest.longest) if base else longest
        decoding = {source: Decoding(MAIN_CHECKPOINT) for source in data.languages}
        self.manifest = Manifest(system, data.languages, data.subwords, longest, decoding)
        # The valid set of the old domain must not veto an adaptation to a new one.
        self.valid_is_in_domain = base is None or base.has_new_valid

    def finish(self, stages: Sequence[Stage], seconds: float) -> tuple[TrialModel, list[str]]:
        """The model, and sentences that tell the user what its training gained."""
        deadline = time.monotonic() + seconds
        choices = self._choose(stages, seconds)
        for stage in stages:
            if stage.name == self.system.decoding_lms:
                best = stage_candidates(self.out, stage)[0]  # by training's own valid loss
                save_mean(best.checkpoints, self.out / _LMS_CHECKPOINT)
        model = self._model({s: self._untuned(name) for s, name in self._save(choices).items()})

        logger.info("Tuning the decoding weights on valid")
        base = self.base
        previous = TrialModel(base.folder, base.manifest, self.device) if base else None
        tuned = tune(model, self.valid, deadline - time.monotonic(), previous)
        if base and self.valid_is_in_domain:
            self._undo_losses(base, choices, tuned)
        model = self._model({source: each.decoding for source, each in tuned.items()})
        kept = {tuned[source].decoding.checkpoint: c.weights for source, c in choices.items()}
        for name, weights in kept.items():
            logger.info(f"{name} is {weights.description}")
        return model, self._findings(choices, tuned)

    def _model(self, decoding: dict[str, Decoding]) -> TrialModel:
        return TrialModel(self.out, replace(self.manifest, decoding=decoding), self.device)

    def _choose(self, stages: Sequence[Stage], seconds: float) -> dict[str, Choice]:
        languages, starting = self.data.languages, {}
        if self.base and self.valid_is_in_domain:
            starting = {source: _starting_weights(self.base, source) for source in languages}
        scorer = GreedyScorer(self.out, self.manifest, self.valid, self.device)
        size = self.data.sizes["valid"]
        seconds *= 1 if self.device == "cpu" else GPU_DECODING_GAIN
        selection = Selection(self.out, scorer, size, seconds, starting, self.valid_is_in_domain)
        return selection.choose(stages, languages)

    def _save(self, choices: Mapping[str, Choice]) -> dict[str, str]:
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
        path, plain = self.out / checkpoint, {"em_iterations": 0}
        uses_z = Checkpoint.read(path).config.latent_dim and not is_translators_only(path)
        settings: Settings = {**({} if uses_z else plain), **self.system.fixed_settings}
        if self.system.decoding_lms:
            settings["lm_path"] = _LMS_CHECKPOINT
        return Decoding(checkpoint, settings, {**plain})

    def _undo_losses(
        self, base: BaseModel, choices: dict[str, Choice], tuned: dict[str, Tuned]
    ) -> None:
        """Where the tuned result is below the old model, take back its weights and its settings."""
        worse = [source for source, each in tuned.items() if each.after < each.before]
        if not worse:
            return
        for source in (source for source in worse if not choices[source].is_baseline):
            lost = tuned[source]
            comparison = Comparison(lost.metric, len(lost.pairs), lost.before, lost.after)
            choices[source] = Choice(_starting_weights(base, source), True, comparison)
        for source, name in self._save(choices).items():
            decoding = replace(tuned[source].decoding, checkpoint=name)
            if source in worse:
                old = base.manifest.decoding[source]
                for other in old.files - {old.checkpoint}:
                    copy_file(base.folder / other, self.out / other)
                decoding = replace(old, checkpoint=name, valid_before=decoding.valid_before)
            tuned[source] = replace(tuned[source], decoding=decoding)
        model = self._model({source: each.decoding for source, each in tuned.items()})
        for source in worse:
            tuned[source].decoding.valid = model.measure(source, tuned[source].pairs)

    def _findings(self, choices: Mapping[str, Choice], tuned: Mapping[str, Tuned]) -> list[str]:
        findings = []
        for source, choice in choices.items():
            finding = self._of_adapting(choice, tuned[source]) if self.base else _of_mixing(choice)
            findings += [f"{self.manifest.direction(source)}: {finding}."] if finding else []
        return findings if self.valid_is_in_domain else [*findings, _NEW_DOMAIN_UNCHECKED]

    def _of_adapting(self, choice: Choice, tuned: Tuned) -> str:
        change = f"{tuned.metric} went from {tuned.before:.1f} to {tuned.after:.1f}"
        if not self.valid_is_in_domain:
            return f"in the old domain, {change}"
        if choice.is_baseline:
            return (
                "adapting gained nothing, so this direction keeps the starting weights. "
                f"With the adapted ones, {choice.comparison}"
            )
        return f"adapting {'helped' if tuned.after > tuned.before else 'gained nothing'}: {change}"


def _of_mixing(choice: Choice) -> str | None:
    if not (found := choice.comparison):
        return None
    outcome = "helped" if found.after > found.before else "gained nothing"
    kept = f", so this direction keeps {choice.weights.description}" if choice.is_baseline else ""
    return f"training with monolingual text {outcome}: {found}{kept}"


def _starting_weights(base: BaseModel, source: str) -> Weights:
    checkpoint = base.folder / base.manifest.decoding[source].checkpoint
    return Weights("the starting weights", (checkpoint,))
