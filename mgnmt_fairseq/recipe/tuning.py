"""The decoding weights of each direction, chosen on valid."""

import math
import random
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from mgnmt_fairseq.decoding.reranking import TERMS
from mgnmt_fairseq.inference.token_translator import TokenTranslator
from mgnmt_fairseq.prepare.subword_text import MAX_SUBWORDS
from mgnmt_fairseq.recipe.averaging import is_translators_only
from mgnmt_fairseq.recipe.systems import SYSTEMS
from mgnmt_fairseq.recipe.validation import TrialModel, greedy_outputs, oriented
from mgnmt_fairseq.recipe.weight_search import GRIDS, CandidateTable, best_weights
from mgnmt_fairseq.store.model_folder import Decoding
from mgnmt_fairseq.text.corpora import Pair
from mgnmt_fairseq.text.scoring import Metric, selection_metric

_FUSION_WEIGHTS = (0.0, 0.1, 0.2)  # each costs a search, so there are few
_LEAST_SENTENCES = 32  # that are worth a search
_MOST_SENTENCES = 2000
_METRIC_SENTENCES = 200  # whose greedy translations show whether BLEU can tell settings apart
_WEIGHTS_OF_OWN_LMS = ("fusion_weight", "rerank_lm_weight")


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


def tune(
    model: TrialModel,
    valid: Sequence[Pair],
    seconds: float = math.inf,
    previous: TrialModel | None = None,
) -> dict[str, Tuned]:
    """By source language. `previous`, the model to be replaced, is measured on the same lines.

    `valid` is in the order of the model's languages. Less of it is used if time is short.
    """
    deadline, languages, tuned = time.monotonic() + seconds, model.manifest.languages, {}
    for done, source in enumerate(languages):
        share = (deadline - time.monotonic()) / (len(languages) - done)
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
    deadline, translator = time.monotonic() + seconds, model.token_translator(source)
    shuffled = random.Random(0).sample(valid, min(len(valid), _MOST_SENTENCES))
    fitting = [pair for pair in shuffled if translator.source.size(pair[0]) <= MAX_SUBWORDS]
    if not fitting:
        raise ValueError(f"every line of valid has over {MAX_SUBWORDS} subwords")
    lines, references = zip(*fitting[:_METRIC_SENTENCES], strict=True)
    outputs = greedy_outputs(translator, lines)
    metric = selection_metric(translator.direction.target, references, outputs)

    decoding, names = model.manifest.decoding[source], SYSTEMS[model.manifest.system].tuned
    if is_translators_only(model.folder / decoding.checkpoint):
        idle = {name: 0.0 for name in names if name in _WEIGHTS_OF_OWN_LMS}
        decoding = replace(decoding, settings=decoding.settings | idle)
        names = [name for name in names if name not in idle]
    tuner = Tuner(translator, decoding, names, metric)
    decoding, count = tuner.tune(fitting, deadline - time.monotonic(), 2 if previous else 1)

    is_whole = count == len(fitting) and len(valid) <= _MOST_SENTENCES
    pairs = valid if is_whole else fitting[:count]
    after = model.with_decoding(source, decoding).measure(source, pairs)
    before = previous.measure(source, pairs) if previous else {}
    return Tuned(replace(decoding, valid=after, valid_before=before), metric.name, pairs)


class Tuner:
    """Searches once for each fusion weight, then reranks the stored candidates under a grid."""

    def __init__(
        self, translator: TokenTranslator, decoding: Decoding, names: Sequence[str], metric: Metric
    ) -> None:
        """`names` are the settings to tune. The others stay as `decoding` has them."""
        self.translator, self.decoding, self.metric = translator, decoding, metric
        self.reranking = [name for name in names if name in GRIDS]
        fusion = [name for name in names if name not in GRIDS]
        weights = _FUSION_WEIGHTS if fusion else [0.0]
        self.searches = [dict.fromkeys(fusion, weight) for weight in weights]
        self._counts = cache(lambda output, reference: metric.counts([output], [reference])[0])

    def tune(
        self, pairs: Sequence[Pair], seconds: float, later_passes: int
    ) -> tuple[Decoding, int]:
        """The tuned decoding, and how many of `pairs` there was time for.

        Time is left to translate those `later_passes` more times.
        """
        tables = self._tables(pairs, seconds, later_passes)
        found = [best_weights(table, self.reranking, self.metric) for table in tables]
        best = max(range(len(found)), key=lambda place: found[place][1])
        fast, _ = best_weights(tables[0], ["lenpen"], self.metric)
        tuned = replace(
            self.decoding,
            settings={**self.decoding.settings, **self.searches[best], **found[best][0]},
            fast_settings={**self.decoding.fast_settings, **fast},
        )
        return tuned, len(tables[0])

    def _tables(
        self, pairs: Sequence[Pair], seconds: float, later_passes: int
    ) -> list[CandidateTable]:
        """One for each search, made in parts until the time is used.

        The pace is taken anew from each part, because the first is too small to fill its batches.
        """
        deadline, passes = time.monotonic() + seconds, len(self.searches)
        parts, done, size = [], 0, len(pairs) if math.isinf(seconds) else _LEAST_SENTENCES
        while part := pairs[done : done + size]:
            began = time.monotonic()
            parts.append([self._table(part, search) for search in self.searches])
            done += len(part)
            pace = (time.monotonic() - began) / (len(part) * passes)
            spare = (deadline - time.monotonic()) / pace - later_passes * done
            affordable = spare / (passes + later_passes)
            size = int(min(affordable, len(pairs))) if affordable >= _LEAST_SENTENCES else 0
        return [CandidateTable.joined(tables) for tables in zip(*parts, strict=True)]

    def _table(self, pairs: Sequence[Pair], search: Mapping[str, float]) -> CandidateTable:
        """One round, at weights of 1 and no length penalty, leaves the plain terms."""
        translator, stored = self.translator, self.decoding.settings
        has_rounds = translator.network.posterior is not None and stored.get("em_iterations") != 0
        settings = {**stored, **search, **dict.fromkeys(self.reranking, 1.0)}
        settings |= {"lenpen": 0.0, "em_iterations": int(has_rounds)}
        sentences = [translator.source.encode(line) for line, _ in pairs]
        growth = sum(translator.target.size(line) for _, line in pairs) / sum(map(len, sentences))
        # A runaway candidate is as bad when it is cut short, and far cheaper.
        decoder = translator.decoder({**settings, "max_len_a": 2 * growth, "max_len_b": 10})
        shape = (len(pairs), decoder.search.width)
        search_scores, sizes = np.full(shape, -np.inf), np.ones(shape)
        terms = np.zeros((*shape, len(TERMS)))
        counts = np.zeros((*shape, len(self._counts("", ""))), dtype=np.int64)
        for row, translation in enumerate(translator.translate(sentences, decoder)):
            if translation.terms is not None:
                terms[row, : len(translation.terms)] = translation.terms.cpu().numpy()
            for rank, (tokens, token_scores, _) in enumerate(translation.candidates):
                search_scores[row, rank], sizes[row, rank] = token_scores.sum(), len(tokens)
                counts[row, rank] = self._counts(translator.target.decode(tokens), pairs[row][1])
        lm, backward = (terms[:, :, TERMS.index(name)] for name in ("target_lm", "backward"))
        source_sizes = np.array([[len(sentence)] for sentence in sentences])
        return CandidateTable(search_scores, lm, backward, sizes, source_sizes, counts)
