"""Holding an adapted model against the one that it began from, and taking back what was lost."""

import logging
import random
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from mgnmt_fairseq.atomic import copy_file
from mgnmt_fairseq.prepare import prepared
from mgnmt_fairseq.prepare.prepared import Prepared
from mgnmt_fairseq.prepare.sources import EARLIER_VALID, TextFolder
from mgnmt_fairseq.recipe.adapt.base_model import BaseModel
from mgnmt_fairseq.recipe.adapt.planning import starting_lms
from mgnmt_fairseq.recipe.finish.finishing import Finisher, Outcome
from mgnmt_fairseq.recipe.finish.selection import Choice, Weights
from mgnmt_fairseq.recipe.finish.tuning import Tuned
from mgnmt_fairseq.recipe.finish.validation import TrialModel, oriented
from mgnmt_fairseq.recipe.plan.planning import Plan
from mgnmt_fairseq.recipe.run.state import Change, last_checkpoint
from mgnmt_fairseq.store.model_folder import DATA_BIN, Decoding
from mgnmt_fairseq.text.corpora import Pair

logger = logging.getLogger(__name__)

_OLD_DOMAIN_SENTENCES = (50, 500)  # at least, and at most
_OLD_DOMAIN_SHARE = 0.3  # of the time that is left
_NEW_DOMAIN_UNCHECKED = (
    "No --valid was given, so nothing shows whether adapting helped in the new domain. These "
    "scores are on the old domain's valid set, and the adapted weights are kept even if they fell."
)


class AdaptationFinisher(Finisher):
    """`has_new_valid` says that the user has given --valid, which is of the new domain."""

    def __init__(
        self, out: Path, data: Prepared, device: str | None, base: BaseModel, has_new_valid: bool
    ) -> None:
        super().__init__(out, base.manifest.system, data, device)
        self.base, self.previous = base, TrialModel(base.folder, base.manifest, device)
        self.manifest = replace(
            base.manifest,
            longest=max(self.manifest.longest, base.manifest.longest),
            decoding={source: self.manifest.decoding[source] for source in base.manifest.decoding},
        )
        # The valid set of the old domain must not veto an adaptation to a new one.
        self.valid_is_in_domain = has_new_valid or bool(data.domain and data.domain.valid)
        self.starting_weights = {
            source: Weights("the starting weights", (last_checkpoint(out, base.stage_of(source)),))
            for source in base.manifest.decoding
        }
        self.has_new_subwords = any(prepared.added_subwords(out, name) for name in data.languages)
        text = TextFolder(out / prepared.TEXT, data.languages)
        self.old_valid = [(first, second) for first, second in text.rows(EARLIER_VALID)]

    def finish(self, plan: Plan, seconds: float) -> Outcome:
        deadline = time.monotonic() + seconds
        if self.has_new_subwords:  # a run that was killed as it ended may have taken them back
            prepared.install_subwords(self.out / prepared.SUBWORD_TEXT, self.out, self.data)
        if self.system.decoding_lms and (lms := starting_lms(self.base)):
            copy_file(last_checkpoint(self.out, lms), self.lms_path)  # unless a stage has better
        share = 1 - _OLD_DOMAIN_SHARE if self.old_valid else 1
        choices, tuned = self.choose_and_tune(plan.stages, share * seconds, self.previous)
        remarks = [_NEW_DOMAIN_UNCHECKED]
        if self.valid_is_in_domain:
            restored = self._undo_losses(choices, tuned)
            adapted = [source for source in tuned if source not in restored]
            remarks = [remark for source in adapted for remark in self._guard_fast(source, tuned)]
        model = self.tuned_model(choices, tuned)
        old_domain = self._old_domain(model, deadline - time.monotonic())

        findings = []
        for source, each in tuned.items():
            found = [self._finding(choices[source], each)]
            found += [_in_old_domain(old_domain[source], each.metric)] if old_domain else []
            findings += [f"{self.manifest.direction(source)}: {finding}." for finding in found]
        return Outcome(model, [*findings, *remarks], old_domain)

    def _undo_losses(self, choices: dict[str, Choice], tuned: dict[str, Tuned]) -> list[str]:
        """Give the old model back to the directions that are below it, and return their sources."""
        losers = [source for source, each in tuned.items() if each.comparison.is_loss()]
        if self.has_new_subwords:
            if not all(source in losers or choices[source].is_baseline for source in tuned):
                return []  # both directions have one set of subwords, and the other needs the new
            losers = list(tuned)
            prepared.withdraw_subwords(self.base.folder / DATA_BIN, self.out, self.data)
        if not losers:
            return []
        for source in losers:
            old, lost = self.base.manifest.decoding[source], tuned[source]
            comparison = (
                choices[source].comparison if choices[source].is_baseline else lost.comparison
            )
            weights = Weights("the starting weights", (self.base.folder / old.checkpoint,))
            choices[source] = Choice(weights, True, comparison)
        for source, name in self.save(choices).items():
            decoding = tuned[source].decoding
            if source in losers:
                figures = decoding.valid_before
                decoding = replace(self._old_decoding(source), valid=figures, valid_before=figures)
            tuned[source] = replace(tuned[source], decoding=replace(decoding, checkpoint=name))
        return losers

    def _old_decoding(self, source: str) -> Decoding:
        """The old decoding, with copies of any LMs, since the other direction may keep new ones."""
        old = self.base.manifest.decoding[source]
        copies = {
            name: f"{self.manifest.direction(source)}.{name.split('.')[-2]}.pt"
            for name in old.files - {old.checkpoint}
        }
        for name, copy in copies.items():
            copy_file(self.base.folder / name, self.out / copy)
        settings, fast_settings = (
            {key: copies.get(str(value), value) for key, value in each.items()}
            for each in (old.settings, old.fast_settings)
        )
        return replace(old, settings=settings, fast_settings=fast_settings)

    def _guard_fast(self, source: str, tuned: dict[str, Tuned]) -> list[str]:
        """Take back the old settings of --fast if the new lose, and tell of a loss that stays."""
        old = self.base.manifest.decoding[source]
        model = self.model({name: found.decoding for name, found in tuned.items()})
        each = tuned[source] = tuned[source].with_better_fast_settings(model, source, old)

        def score(model: TrialModel, decoding: Decoding, as_tuned: float) -> float:
            if decoding.fast_settings == decoding.settings:
                return as_tuned
            return model.with_decoding(source, decoding).fast_score(source, each.pairs, each.metric)

        before, after = (
            score(self.previous, old, each.before),
            score(model, each.decoding, each.after),
        )
        if after >= before or each.comparison.is_loss():
            return []
        return [
            f"{self.manifest.direction(source)}: with --fast, {each.metric} fell from "
            f"{before:.1f} to {after:.1f}."
        ]

    def _old_domain(self, model: TrialModel, seconds: float) -> dict[str, Change]:
        """Both models' scores on as much of the earlier valid sets as there is time for."""
        if not self.old_valid:
            return {}
        logger.info("Scoring the old domain")
        least, most = _OLD_DOMAIN_SENTENCES
        shuffled = random.Random(0).sample(self.old_valid, min(len(self.old_valid), most))
        began, changes = time.monotonic(), self._changes(model, shuffled[:least])
        spent = time.monotonic() - began
        affordable = int(min(least * (seconds - spent) / spent, len(shuffled)))
        return self._changes(model, shuffled[:affordable]) if affordable > least else changes

    def _changes(self, model: TrialModel, valid: Sequence[Pair]) -> dict[str, Change]:
        changes = {}
        for source in self.manifest.decoding:
            pairs = oriented(valid, self.manifest, source)
            before, after = (each.measure(source, pairs) for each in (self.previous, model))
            changes[source] = Change(before, after)
        return changes

    def _finding(self, choice: Choice, tuned: Tuned) -> str:
        change = f"{tuned.metric} went from {tuned.before:.1f} to {tuned.after:.1f}"
        if not self.valid_is_in_domain:
            return f"in the old domain, {change}"
        change = f"in the new domain, {change}" if self.old_valid else change
        if tuned.comparison.is_loss():
            return (
                f"adapting did harm: {change}. The old weights cannot come back without the old "
                "subwords, so translate this direction with the original model"
            )
        if choice.is_baseline:
            compared = f". With the adapted ones, {choice.comparison}" if choice.comparison else ""
            return (
                f"adapting gained nothing, so this direction keeps the starting weights{compared}"
            )
        return f"adapting {'helped' if tuned.after > tuned.before else 'gained nothing'}: {change}"


def _in_old_domain(change: Change, metric: str) -> str:
    return (
        f"in the old domain, {metric} went from {change.before[metric]:.1f} to "
        f"{change.after[metric]:.1f} on {change.after['sentences']:,} sentences"
    )
