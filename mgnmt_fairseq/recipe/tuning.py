"""`mgnmt tune`: the decoding weights of each direction, chosen on valid."""

import logging
import math
import random
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from mgnmt_fairseq.decoding.reranking import TERMS
from mgnmt_fairseq.inference.token_translator import TokenTranslator, open_directions
from mgnmt_fairseq.prepare.subword_text import MAX_SUBWORDS
from mgnmt_fairseq.recipe.systems import SYSTEMS
from mgnmt_fairseq.recipe.weight_search import GRIDS, CandidateTable, best_weights
from mgnmt_fairseq.store.model_folder import Decoding, Manifest
from mgnmt_fairseq.text.corpora import Pair
from mgnmt_fairseq.text.scoring import bleu_for, scores

logger = logging.getLogger(__name__)

_FUSION_WEIGHTS = (0.0, 0.1, 0.2)  # each costs a search, so there are few
_MOST_SENTENCES = 2000
_LEAST_SENTENCES = 32  # that are worth a search
_SAMPLES = 8


def tune(
    folder: Path,
    manifest: Manifest,
    valid: Sequence[Pair],
    device: str | None,
    seconds: float = math.inf,
) -> Manifest:
    """`valid` is in the order of the model's languages. Less of it is used if time is short."""
    deadline, tuned = time.monotonic() + seconds, {}
    pairs = random.Random(0).sample(valid, min(len(valid), _MOST_SENTENCES))
    for side, (source, way) in enumerate(open_directions(folder, manifest, device).items()):
        ordered = [(pair[side], pair[1 - side]) for pair in pairs]
        fitting = [pair for pair in ordered if way.source.size(pair[0]) <= MAX_SUBWORDS]
        if not fitting:
            raise ValueError(f"every line of valid has over {MAX_SUBWORDS} subwords")
        share = (deadline - time.monotonic()) / (2 - side)
        tuner = _Tuner(way, manifest.decoding[source], SYSTEMS[manifest.system].tuned)
        tuned[source] = tuner.tune(fitting, share)
        logger.info(f"{way.direction}: {describe(tuned[source])}")
    return replace(manifest, decoding=tuned)


def describe(decoding: Decoding) -> str:
    valid = decoding.valid
    return (
        f"BLEU {valid['BLEU']:.1f}, chrF {valid['chrF']:.1f} on {valid['sentences']:,} valid "
        f"sentences, with {as_flags(decoding.settings)}"
    )


def as_flags(settings: Mapping[str, Any]) -> str:
    return " ".join(f"--{name.replace('_', '-')} {value}" for name, value in settings.items())


class _Tuner:
    def __init__(self, way: TokenTranslator, decoding: Decoding, names: Sequence[str]) -> None:
        self.way, self.decoding = way, decoding
        self.reranking = [name for name in names if name in GRIDS]
        fusion = [name for name in names if name not in GRIDS]
        weights = _FUSION_WEIGHTS if fusion else [0.0]
        self.searches = [dict.fromkeys(fusion, weight) for weight in weights]
        self.statistics = cache(self._statistics)

    def tune(self, pairs: Sequence[Pair], seconds: float) -> Decoding:
        self.bleu = bleu_for(self.way.direction.target, (line for _, line in pairs))
        tables = self._tables(pairs, seconds)
        found = [best_weights(table, self.reranking) for table in tables]
        best = max(range(len(found)), key=lambda place: found[place][1])
        settings = {**self.decoding.settings, **self.searches[best], **found[best][0]}
        fast = {**self.decoding.fast_settings, **best_weights(tables[0], ["lenpen"])[0]}
        return replace(
            self.decoding,
            settings=settings,
            fast_settings=fast,
            valid=self._measure(pairs[: len(tables[0])], settings),
        )

    def _tables(self, pairs: Sequence[Pair], seconds: float) -> list[CandidateTable]:
        """One for each search, of as many sentences as leave time to translate them once more.

        The pace is taken anew from each part, because the first is too small to fill its batches.
        """
        deadline, passes = time.monotonic() + seconds, len(self.searches)
        parts, done, size = [], 0, len(pairs) if math.isinf(seconds) else _LEAST_SENTENCES
        while part := pairs[done : done + size]:
            began = time.monotonic()
            parts.append([self._table(part, search) for search in self.searches])
            done += len(part)
            pace = (time.monotonic() - began) / (len(part) * passes)
            affordable = ((deadline - time.monotonic()) / pace - done) / (passes + 1)
            size = int(min(affordable, len(pairs))) if affordable >= _LEAST_SENTENCES else 0
        return [CandidateTable.joined(tables) for tables in zip(*parts, strict=True)]

    def _encoded(self, pairs: Sequence[Pair]) -> list[Tensor]:
        return [self.way.source.encode(line) for line, _ in pairs]

    def _table(self, pairs: Sequence[Pair], search: Mapping[str, float]) -> CandidateTable:
        """One round, at weights of 1 and no length penalty, leaves the plain terms."""
        settings = {**self.decoding.settings, **search, **dict.fromkeys(self.reranking, 1.0)}
        settings |= {"lenpen": 0.0, "em_iterations": int(self.way.network.posterior is not None)}
        sentences = self._encoded(pairs)
        growth = sum(self.way.target.size(line) for _, line in pairs) / sum(map(len, sentences))
        # A runaway candidate is as bad when it is cut short, and far cheaper.
        decoder = self.way.decoder({**settings, "max_len_a": 2 * growth, "max_len_b": 10})
        shape = (len(pairs), decoder.search.width)
        search_scores, sizes = np.full(shape, -np.inf), np.ones(shape)
        terms, statistics = np.zeros((*shape, len(TERMS))), np.zeros((*shape, 10), dtype=np.int64)
        for row, translation in enumerate(self.way.translate(sentences, decoder)):
            if translation.terms is not None:
                terms[row, : len(translation.terms)] = translation.terms.cpu().numpy()
            for rank, (tokens, token_scores, _) in enumerate(translation.candidates):
                search_scores[row, rank], sizes[row, rank] = token_scores.sum(), len(tokens)
                output = self.way.target.decode(tokens)
                statistics[row, rank] = self.statistics(output, pairs[row][1])
        lm, backward = (terms[:, :, TERMS.index(name)] for name in ("target_lm", "backward"))
        source_sizes = np.array([[len(sentence)] for sentence in sentences])
        return CandidateTable(search_scores, lm, backward, sizes, source_sizes, statistics)

    def _statistics(self, output: str, reference: str) -> list[int]:
        return self.bleu.counts([output], [reference])[0].tolist()

    def _measure(self, pairs: Sequence[Pair], settings: Mapping[str, Any]) -> dict[str, Any]:
        found = self.way.translate(self._encoded(pairs), self.way.decoder(settings))
        rounds = [[self.way.target.decode(step.tokens) for step in each.history] for each in found]
        references = [reference for _, reference in pairs]
        measured = scores([steps[-1] for steps in rounds], references, self.way.direction.target)
        samples = [
            {"source": source, "rounds": steps, "reference": reference}
            for (source, reference), steps in zip(pairs[:_SAMPLES], rounds, strict=False)
        ]
        return {
            **{name: round(score.value, 4) for name, score in measured.items()},
            "sentences": len(pairs),
            "samples": samples,
        }
