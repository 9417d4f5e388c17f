"""Choosing the weights to keep. Those of every stage compete, and so do the starting weights."""

import logging
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

from mgnmt_fairseq.inference.token_translator import open_directions
from mgnmt_fairseq.prepare.subword_text import Size
from mgnmt_fairseq.recipe.finish.validation import Comparison, greedy_outputs, oriented
from mgnmt_fairseq.recipe.plan.systems import Stage
from mgnmt_fairseq.recipe.run.state import best_stage, bleu_gain, last_checkpoint, stage_folder
from mgnmt_fairseq.store.checkpoints import AVERAGED, save_mean, updates_in
from mgnmt_fairseq.store.model_folder import Decoding, Manifest
from mgnmt_fairseq.text.corpora import Pair
from mgnmt_fairseq.text.scoring import Metric, selection_metric

logger = logging.getLogger(__name__)

_TRIAL = "candidate.pt"  # holds each candidate while it is scored
_SENTENCES = (50, 2000)  # that score a candidate: at least, and at most
_TOKENS_A_SECOND = 750  # of valid, summed over the candidates, for each second that is left
_CLEAR_LEAD = 0.5  # BLEU
_FINAL_FACTOR = 3  # the two finalists are few, so they are scored on this many times the text


@dataclass(frozen=True)
class Weights:
    """A candidate: the mean of some checkpoints."""

    description: str
    checkpoints: tuple[Path, ...]


@dataclass(frozen=True)
class Choice:
    """The weights that one direction keeps."""

    weights: Weights
    is_baseline: bool = False  # they are from before the monolingual text, which did harm
    comparison: Comparison | None = None


def stage_candidates(out: Path, stage: Stage, with_best: bool = True) -> list[Weights]:
    """A stage's candidates, of which the first wins a tie. `with_best` adds checkpoint_best.pt."""
    folder, last = stage_folder(out, stage.name), last_checkpoint(out, stage.name)
    if stage.kind == "finetune" and stage.start:  # it is short, and may have unlearnt a domain
        start = last_checkpoint(out, stage.start)
        return [
            Weights(f"the mean of {stage.start} and {stage.name}", (start, last)),
            Weights(f"the last checkpoint of {stage.name}", (last,)),
        ]
    final, best, found = updates_in(last), folder / "checkpoint_best.pt", []
    if with_best and best.exists() and updates_in(best) < final:
        found.append(Weights(f"the best checkpoint of {stage.name}", (best,)))
    numbered = {int(p.stem.rpartition("_")[2]): p for p in folder.glob("checkpoint_*_*.pt")}
    earlier = [numbered[updates] for updates in sorted(numbered) if updates < final]
    if stage.kind != "lms" and earlier:
        averaged = (*earlier[1 - AVERAGED :], last)
        description = f"the mean of the last {len(averaged)} checkpoints of {stage.name}"
        found.append(Weights(description, averaged))
    return [*found, Weights(f"the last checkpoint of {stage.name}", (last,))]


def affordable_sentences(valid: Size, seconds: float, candidates: int) -> int:
    """How many valid lines there is time for. With 500, a score can be off by 1 BLEU."""
    affordable = _TOKENS_A_SECOND / candidates * seconds * valid.lines / valid.tokens
    return round(min(max(affordable, _SENTENCES[0]), _SENTENCES[1], valid.lines))


class GreedyScorer:
    """Scores candidates by their greedy translations of the first so many of shuffled valid."""

    def __init__(
        self, out: Path, manifest: Manifest, valid: Sequence[Pair], device: str | None
    ) -> None:
        self.out, self.device = out, device
        self.manifest = replace(manifest, decoding={s: Decoding(_TRIAL) for s in manifest.decoding})
        self.valid = random.Random(0).sample(valid, min(len(valid), _SENTENCES[1]))
        self.metrics: dict[str, Metric] = {}  # by source; the first candidate scored decides
        self._outputs: dict[tuple[Weights, str], list[str]] = {}

    def scores(self, weights: Weights, sources: Sequence[str], count: int) -> list[float]:
        self._translate(weights, sources, count)
        results = []
        for source in sources:
            references = [reference for _, reference in self._pairs(source)[:count]]
            outputs = self._outputs[weights, source][:count]
            if source not in self.metrics:
                target = self.manifest.target_of(source)
                self.metrics[source] = selection_metric(target, references, outputs)
            results.append(self.metrics[source].score(outputs, references).value)
        return results

    def _pairs(self, source: str) -> list[Pair]:
        return oriented(self.valid, self.manifest, source)

    def _translate(self, weights: Weights, sources: Sequence[str], count: int) -> None:
        known = {source: self._outputs.setdefault((weights, source), []) for source in sources}
        missing = {source: self._pairs(source)[len(known[source]) : count] for source in sources}
        if not any(missing.values()):
            return
        try:
            save_mean(weights.checkpoints, self.out / _TRIAL)
            translators = open_directions(self.out, self.manifest, self.device, sources)
        finally:
            (self.out / _TRIAL).unlink(missing_ok=True)
        for source, translator in translators.items():
            known[source] += greedy_outputs(translator, [line for line, _ in missing[source]])


@dataclass(frozen=True)
class WeightChooser:
    """The best weights from before the monolingual text meet the best from after it."""

    out: Path
    scorer: GreedyScorer
    valid_size: Size
    seconds: float  # that are left of the budget
    starting_weights: Mapping[str, Weights]  # by source, if they are to compete
    valid_is_in_domain: bool  # if not, its best checkpoint would be the least adapted one

    def choose(self, stages: Sequence[Stage], languages: Sequence[str]) -> dict[str, Choice]:
        """Choose the weights of each direction that a stage has trained, keyed by its source."""
        translating = [stage for stage in stages if stage.kind != "lms"]
        if all(stage.direction == "both" for stage in translating):
            return self._choose(translating, languages)
        choices: dict[str, Choice] = {}
        for source, direction in zip(languages, ("forward", "backward"), strict=True):
            able = [stage for stage in translating if stage.direction in ("both", direction)]
            choices |= self._choose(able, [source]) if able else {}
        return choices

    def _choose(self, stages: Sequence[Stage], sources: Sequence[str]) -> dict[str, Choice]:
        first_mixed = next((n for n, stage in enumerate(stages) if stage.kind == "mixed"), 0)
        first_mixed = 0 if self.starting_weights else first_mixed
        supervised, later = (
            self._candidates(part) for part in (stages[:first_mixed], stages[first_mixed:])
        )
        count = affordable_sentences(self.valid_size, self.seconds, len(supervised + later))
        self.scorer.scores(later[-1], sources, count)  # a typical candidate sets the metric
        names = ", ".join(self._label(source) for source in sources)
        logger.info(f"Greedy {names} on {count:,} valid sentences:")
        baselines = dict(self.starting_weights)
        if baselines:
            scores = [self.scorer.scores(baselines[s], [s], count)[0] for s in sources]
            _log_row(scores, baselines[sources[0]])
        if supervised:
            baselines = dict.fromkeys(sources, self._best(supervised, sources, count))
        best = self._best(later, sources, count)
        final_count = min(_FINAL_FACTOR * count, len(self.scorer.valid))
        return {
            source: self._final(baselines[source], best, source, final_count)
            if source in baselines
            else Choice(best)
            for source in sources
        }

    def _candidates(self, stages: Sequence[Stage]) -> list[Weights]:
        """An earlier round competes only if training's own validation found it clearly the best.

        The last round is preferred, since it alone trains z and the LMs.
        """
        last_round = max((n for n, stage in enumerate(stages) if stage.round), default=0)
        earlier, competing = best_stage(self.out, stages[:last_round]), stages[last_round:]
        if earlier and bleu_gain(self.out, [earlier], competing) < -_CLEAR_LEAD:
            competing = [earlier, *competing]
        return [
            w for s in competing for w in stage_candidates(self.out, s, self.valid_is_in_domain)
        ]

    def _best(self, candidates: Sequence[Weights], sources: Sequence[str], count: int) -> Weights:
        means = {}
        for weights in candidates:
            scores = self.scorer.scores(weights, sources, count)
            _log_row(scores, weights)
            means[weights] = fmean(scores)
        return max(means, key=means.__getitem__)

    def _final(self, baseline: Weights, best: Weights, source: str, count: int) -> Choice:
        """Decide for one direction, so that a gain in the other cannot hide a loss in this one."""
        (before,), (after,) = (self.scorer.scores(w, [source], count) for w in (baseline, best))
        comparison = Comparison(f"greedy {self.scorer.metrics[source].name}", count, before, after)
        return Choice(baseline if comparison.is_loss() else best, comparison.is_loss(), comparison)

    def _label(self, source: str) -> str:
        return f"{self.scorer.manifest.direction(source)} {self.scorer.metrics[source].name}"


def _log_row(scores: Sequence[float], weights: Weights) -> None:
    logger.info(f"  {''.join(f'{score:5.1f} ' for score in scores)} {weights.description}")
