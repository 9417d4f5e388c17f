"""Choosing each direction's decoding: the cheapest that valid cannot tell from the best.

Training ends with this, and `mgnmt tune` does it again for a finished model.
"""

import logging
import math
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, count, islice
from pathlib import Path

from mgnmt_fairseq.inference.backends.pytorch import TorchBackend
from mgnmt_fairseq.inference.token_translator import TokenTranslator
from mgnmt_fairseq.networks.kernels.cpu import set_up_for_decoding
from mgnmt_fairseq.prepare.prepared import TEXT
from mgnmt_fairseq.prepare.subword_text import MAX_SUBWORDS
from mgnmt_fairseq.recipe.finish.report import publish
from mgnmt_fairseq.recipe.finish.validation import (
    Comparison,
    TrialModel,
    greedy_outputs,
    oriented,
    stored_valid,
    unmasked_outputs,
)
from mgnmt_fairseq.recipe.finish.weight_search import (
    GRIDS,
    CandidateTable,
    Tabulator,
    Trial,
    best_weights,
    cheapest_of_the_best,
    cost,
)
from mgnmt_fairseq.recipe.plan.systems import SYSTEMS
from mgnmt_fairseq.store.checkpoints import Checkpoint
from mgnmt_fairseq.store.folders import claim
from mgnmt_fairseq.store.model_folder import DATA_BIN, RECORD, Decoding, Manifest, Settings
from mgnmt_fairseq.store.subword_files import word_files, write_word_files
from mgnmt_fairseq.text.corpora import Pair
from mgnmt_fairseq.text.files import read_lines
from mgnmt_fairseq.text.scoring import Metric, bleu_for, selection_metric

logger = logging.getLogger(__name__)

# The settings that need a search for each value, and the steps by which they are raised.
_SEARCH_STEPS = {"fusion_weight": 0.15, "lm_weight": 0.15, "em_iterations": 1}
# Time for this many passes is kept for those searches, in a system that has no reranking.
_PASSES_FOR_FUSION = 6
_RERANK_SHARE = 0.6  # promoting one of the last two in a beam of five hurts as often as it helps
_LEAST_SENTENCES = 32  # the fewest that are worth a search
_MOST_SENTENCES = 2000
_METRIC_SENTENCES = 200  # translated greedily, to see whether BLEU can tell settings apart
_NOTABLE_LOSS = 0.3  # The user is told if masking costs more BLEU than this.
_WEIGHTS_OF_OWN_LMS = ("fusion_weight", "rerank_lm_weight")

_MOST_PAIRS = 200_000
_NEGLIGIBLE = 0.1  # BLEU or chrF that cheaper settings may lose


@dataclass(frozen=True)
class Tuned:
    """One direction's decoding with its figures, and the sentences that they were measured on."""

    decoding: Decoding
    metric: str  # the one that chose it
    pairs: Sequence[Pair]

    @property
    def before(self) -> float:
        return self.decoding.valid_before.get(self.metric) or 0

    @property
    def after(self) -> float:
        return self.decoding.valid[self.metric] or 0

    @property
    def comparison(self) -> Comparison:
        return Comparison(self.metric, len(self.pairs), self.before, self.after)

    def with_better_fast_settings(self, model: TrialModel, source: str, old: Decoding) -> "Tuned":
        """Take back the old settings of --fast if they score higher with the weights of `model`."""
        restored = replace(self.decoding, fast_settings=old.fast_settings)
        if restored == self.decoding:
            return self
        before, after = (
            model.with_decoding(source, each).fast_score(source, self.pairs, self.metric)
            for each in (restored, self.decoding)
        )
        is_loss = Comparison(self.metric, len(self.pairs), before, after).is_loss()
        return replace(self, decoding=restored) if is_loss else self


def tune(
    model: TrialModel,
    valid: Sequence[Pair],
    seconds: float = math.inf,
    previous: TrialModel | None = None,
) -> dict[str, Tuned]:
    """Tune each direction, keyed by its source. `previous` is measured on the same lines.

    `valid` is in the order of the model's languages. Less of it is used if time is short.
    """
    deadline, sources, tuned = time.monotonic() + seconds, model.manifest.decoding, {}
    for done, source in enumerate(sources):
        share = (deadline - time.monotonic()) / (len(sources) - done)
        pairs = oriented(valid, model.manifest, source)
        tuned[source] = _tune_direction(model, source, pairs, share, previous)
    return tuned


def _tune_direction(
    model: TrialModel,
    source: str,
    valid: Sequence[Pair],
    seconds: float,
    previous: TrialModel | None,
) -> Tuned:
    deadline, both_ways = time.monotonic() + seconds, model.translator()
    translator = both_ways.token_translator(source)
    shuffled = random.Random(0).sample(valid, min(len(valid), _MOST_SENTENCES))
    fitting = [pair for pair in shuffled if translator.source.size(pair[0]) <= MAX_SUBWORDS]
    if not fitting:
        raise ValueError(f"every line of valid has over {MAX_SUBWORDS} subwords")
    lines, references = zip(*fitting[:_METRIC_SENTENCES], strict=True)
    outputs = greedy_outputs(translator, lines)
    metric = selection_metric(translator.direction.target, references, outputs)

    decoding, names = model.manifest.decoding[source], SYSTEMS[model.manifest.system].tuned
    if Checkpoint.read(model.folder / decoding.checkpoint).is_translators_only:
        idle = {name: 0.0 for name in names if name in _WEIGHTS_OF_OWN_LMS}
        decoding = replace(decoding, settings=decoding.settings | idle)
        names = [name for name in names if name not in idle]
    elif _has_posterior(translator):
        names = [*names, "em_iterations"]
    tuner = Tuner(Tabulator(both_ways, source, metric), decoding, names, metric)
    decoding, used = tuner.tune(fitting, deadline - time.monotonic(), 3 if previous else 2)
    if untried := {
        "EM decoding" if name == "em_iterations" else "fusion" for name in tuner.untried
    }:
        logger.info(
            f"{translator.direction}: there was no time to try {' or '.join(sorted(untried))}. "
            "`mgnmt tune` tries every setting, without a time limit."
        )

    is_whole = used == len(fitting) and len(valid) <= _MOST_SENTENCES
    pairs = valid if is_whole else fitting[:used]
    after = model.with_decoding(source, decoding).measure(source, pairs)
    _report_cost_of_masking(translator, decoding.settings, pairs, after["BLEU"] or 0)
    if previous is None:
        before = {}
    elif previous == model and decoding.settings == model.manifest.decoding[source].settings:
        before = after
    else:
        before = previous.measure(source, pairs)
    return Tuned(replace(decoding, valid=after, valid_before=before), metric.name, pairs)


def _report_cost_of_masking(
    translator: TokenTranslator, settings: Settings, pairs: Sequence[Pair], masked: float
) -> None:
    lines, references = zip(*pairs, strict=True)
    bleu = bleu_for(translator.direction.target, references)
    unmasked = bleu.score(unmasked_outputs(translator, lines, settings), references).value
    if unmasked - masked > _NOTABLE_LOSS:
        logger.warning(
            f"{translator.direction}: protecting numbers, names and markup costs "
            f"{unmasked - masked:.1f} BLEU on {len(pairs):,} valid sentences, which score "
            f"{unmasked:.1f} if the model is given them as they are"
        )


def _has_posterior(translator: TokenTranslator) -> bool:
    backend = translator.backend
    return isinstance(backend, TorchBackend) and backend.network.posterior is not None


class Tuner:
    """Reranks the candidates of a plain search under a grid, then tries dearer searches."""

    def __init__(
        self,
        tabulate: Callable[[Sequence[Pair], Settings], CandidateTable],
        decoding: Decoding,
        names: Sequence[str],
        metric: Metric,
    ) -> None:
        """`names` are the settings to tune. The others stay as `decoding` has them."""
        self.tabulate, self.decoding, self.metric = tabulate, decoding, metric
        self.reranking = [name for name in names if name in GRIDS and name != "lenpen"]
        self.searching = [name for name in _SEARCH_STEPS if name in names]
        self.untried = set(self.searching)  # What is left in it after `tune`, it had no time for.
        switched_off = dict.fromkeys(["em_iterations", *self.searching, *self.reranking], 0)
        self.plain: Settings = {**decoding.settings, **switched_off}
        for name in ("draft_beam", "em_tolerance", "rerank_share"):  # a plain search refuses them
            self.plain.pop(name, None)

    def tune(
        self, pairs: Sequence[Pair], seconds: float, later_passes: int
    ) -> tuple[Decoding, int]:
        """The tuned decoding, and how many of `pairs` there was time for.

        Time is left to translate those `later_passes` more times.
        """
        began = time.monotonic()
        set_aside = _PASSES_FOR_FUSION if self.searching and not self.reranking else 0
        table, done = self._first_table(pairs, seconds, later_passes + set_aside)
        pairs, taken = pairs[:done], time.monotonic() - began
        table_cost = cost(self._with_reranking(self.plain))
        budget = table_cost * (seconds / taken - 1 - later_passes)  # in plain passes

        trials = self._trials(self.plain, table)
        plain = trials[0]
        searched = self._try_dearer_searches(pairs, plain, budget)
        if searched is not plain:
            trials.append(searched)
            if self.reranking:
                table = self.tabulate(pairs, self._with_reranking(searched.settings))
                trials += self._trials(searched.settings, table)
        tuned = replace(
            self.decoding,
            settings=cheapest_of_the_best(trials, self.metric).settings,
            fast_settings={**self.decoding.fast_settings, "lenpen": plain.settings["lenpen"]},
        )
        return tuned, len(pairs)

    def _try_dearer_searches(self, pairs: Sequence[Pair], best: Trial, budget: float) -> Trial:
        """Raise each setting of the search while that pays and `budget` plain passes last."""
        for name in self.searching:
            for steps in count(1):
                search = {**best.settings, name: round(steps * _SEARCH_STEPS[name], 2)}
                budget -= cost(search)
                if budget < (cost(self._with_reranking(search)) if self.reranking else 0):
                    return best
                self.untried.discard(name)
                trial = self._trial(search, self.tabulate(pairs, search), [])
                if cheapest_of_the_best([best, trial], self.metric) is best:
                    break
                best = trial
        return best

    def _trials(self, search: Settings, table: CandidateTable) -> list[Trial]:
        """Try no reranking, and each subset of its terms both with a shortlist and without."""
        trials = [self._trial(search, table, [])]
        for size in range(1, len(self.reranking) + 1):
            for terms in combinations(self.reranking, size):
                trials.append(self._trial(search, table, terms))
                shortlisted = self._trial(search, table, terms, rerank_share=_RERANK_SHARE)
                if any(shortlisted.settings[name] for name in terms):
                    trials.append(shortlisted)
        return trials

    def _trial(
        self, search: Settings, table: CandidateTable, terms: Sequence[str], **fixed: float
    ) -> Trial:
        weights, score = best_weights(table, ["lenpen", *terms], self.metric, **fixed)
        return Trial({**search, **weights}, score, table.winners(weights))

    def _with_reranking(self, search: Settings) -> Settings:
        """Switch reranking on at weights of 1, so that the search returns the plain terms."""
        return {**search, **dict.fromkeys(self.reranking, 1.0)}

    def _first_table(
        self, pairs: Sequence[Pair], seconds: float, later: int
    ) -> tuple[CandidateTable, int]:
        """The plain search's table, and the number of pairs that it covers.

        It is made in parts, while there is time for `later` more such tables. The pace is taken
        anew from each part, because the first is too small to fill its batches.
        """
        deadline = time.monotonic() + seconds
        parts, done, size = [], 0, len(pairs) if math.isinf(seconds) else _LEAST_SENTENCES
        while part := pairs[done : done + size]:
            began = time.monotonic()
            parts.append(self.tabulate(part, self._with_reranking(self.plain)))
            done += len(part)
            pace = (time.monotonic() - began) / len(part)
            affordable = ((deadline - time.monotonic()) / pace - later * done) / (1 + later)
            size = int(min(affordable, len(pairs))) if affordable >= _LEAST_SENTENCES else 0
        return CandidateTable.joined(parts), done


def retune(folder: Path, valid: Sequence[Pair] | None, device: str | None) -> None:
    """`valid` is in the order of the model's languages; None is the valid set of training."""
    old = TrialModel(folder, Manifest.read(folder), device)
    if old.manifest.system not in SYSTEMS:
        raise ValueError(f"{folder / RECORD} is of an unknown --system {old.manifest.system}")
    set_up_for_decoding()
    with claim(folder):
        _learn_missing_conventions(folder, old.manifest.languages)
        valid = valid or stored_valid(folder, old.manifest.languages)
        new, findings = old, []
        for source, tuned in tune(old, valid, previous=old).items():
            new = new.with_decoding(source, _no_worse(old, source, tuned))
            finding = _finding(old.manifest.decoding[source], tuned)
            findings.append(f"{old.manifest.direction(source)}: {finding}.")
        publish(new, valid, findings)


def _learn_missing_conventions(folder: Path, languages: Sequence[str]) -> None:
    """An older model has none, but its folder usually still has the text to learn them from."""
    data_bin, texts = folder / DATA_BIN, [folder / TEXT / f"train.{name}" for name in languages]
    if all(map(Path.is_file, texts)) and not word_files(data_bin, languages[0])[1].is_file():
        pairs = zip(read_lines(texts[0]), read_lines(texts[1]), strict=True)
        write_word_files(data_bin, languages, list(islice(pairs, _MOST_PAIRS)), base=data_bin)


def _no_worse(model: TrialModel, source: str, tuned: Tuned) -> Decoding:
    """The tuner judges by stored candidates, and a real search may come out otherwise."""
    old = model.manifest.decoding[source]
    new = tuned.with_better_fast_settings(model, source, old).decoding
    if _is_adopted(old, tuned):
        return new
    return replace(new, settings=old.settings, valid=new.valid_before)


def _is_adopted(old: Decoding, tuned: Tuned) -> bool:
    return not tuned.comparison.is_loss(_NEGLIGIBLE if _is_cheaper(old, tuned) else 0)


def _is_cheaper(old: Decoding, tuned: Tuned) -> bool:
    return cost(tuned.decoding.settings) < cost(old.settings)


def _finding(old: Decoding, tuned: Tuned) -> str:
    change = f"took {tuned.metric} from {tuned.before:.1f} to {tuned.after:.1f}"
    if _is_cheaper(old, tuned) and _is_adopted(old, tuned):
        return f"tuning found quicker settings, and {change}"
    if tuned.after > tuned.before:
        return f"tuning {change}"
    kept = "" if _is_adopted(old, tuned) else ", so the old settings stay"
    return (
        f"tuning gained nothing: {tuned.metric} was {tuned.before:.1f} with the old settings and "
        f"{tuned.after:.1f} with the new{kept}"
    )
