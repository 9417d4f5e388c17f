"""`mgnmt score`: how likely the sides of each pair are as translations of each other."""

import json
import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress, islice
from pathlib import Path

import numpy as np

from mgnmt_fairseq.inference.translator import Translator
from mgnmt_fairseq.text.corpora import Pair, ParallelCorpus, Place, Tally
from mgnmt_fairseq.text.files import write_lines

logger = logging.getLogger(__name__)

_PAIRS_AT_ONCE = 2000


@dataclass(frozen=True)
class ScoredPair:
    place: Place
    pair: Pair
    forward: float  # log-probability of the second side given the first, in nats a subword
    backward: float

    @property
    def score(self) -> float:
        return (self.forward + self.backward) / 2

    def to_json(self, languages: Sequence[str]) -> str:
        """The pair and its scores as a line of JSON, which can be read as a corpus again."""
        first, second = languages
        scores = {
            "score": self.score,
            f"{first}-{second}": self.forward,
            f"{second}-{first}": self.backward,
        }
        rounded = {key: round(x, 4) if math.isfinite(x) else None for key, x in scores.items()}
        texts = dict(zip(languages, self.pair, strict=True))
        line, part = self.place
        place = {"file": part, "line": line} if part else {"line": line}
        return json.dumps({**place, **rounded, "translation": texts}, ensure_ascii=False)


def score_corpus(translator: Translator, corpus: ParallelCorpus) -> Iterator[ScoredPair]:
    """Score the pairs in order. One that is too long for the model scores minus infinity."""
    tally = Tally()
    placed = corpus.placed_pairs(tally)
    while batch := list(islice(placed, _PAIRS_AT_ONCE)):
        pairs = [pair for _, pair in batch]
        forward = _scores(translator, pairs, *corpus.languages)
        backward = _scores(translator, [(y, x) for x, y in pairs], *corpus.languages[::-1])
        for (place, pair), *scores in zip(batch, forward, backward, strict=True):
            yield ScoredPair(place, pair, *scores)
    logger.info(f"pairs in {corpus.account(tally)}")


def _scores(translator: Translator, pairs: Sequence[Pair], source: str, target: str) -> list[float]:
    try:
        return translator.score([x for x, _ in pairs], [y for _, y in pairs], source, target)
    except ValueError:  # one of them is too long
        if len(pairs) == 1:
            logger.warning(f"{pairs[0][0][:40]!r} is too long to score, and counts as the worst")
            return [-math.inf]
    halves = pairs[: len(pairs) // 2], pairs[len(pairs) // 2 :]
    return [score for half in halves for score in _scores(translator, half, source, target)]


def new_files(prefix: Path, languages: Sequence[str]) -> list[Path]:
    """The path PREFIX.LANG for each language. One that exists is refused before any scoring."""
    paths = [Path(f"{prefix}.{language}") for language in languages]
    if taken := [path for path in paths if path.exists() or path.is_symlink()]:
        raise FileExistsError(f"{taken[0]} exists: choose another --out")
    paths[0].parent.mkdir(parents=True, exist_ok=True)
    return paths


def write_best(
    corpus: ParallelCorpus, scores: Sequence[float], share: float, paths: Sequence[Path]
) -> None:
    """Write the pairs with the highest `scores`, in the corpus's order."""
    best = np.argsort(-np.asarray(scores), kind="stable")[: max(round(share * len(scores)), 1)]
    is_kept = np.zeros(len(scores), dtype=bool)
    is_kept[best] = True
    try:
        write_lines(paths, compress(corpus.pairs(Tally()), is_kept))
    except BaseException:
        for path in paths:
            path.unlink(missing_ok=True)
        raise
    logger.info(
        f"Wrote {len(best):,} of {len(scores):,} pairs, down to a score of {scores[best[-1]]:.2f}, "
        f"to {' and '.join(map(str, paths))}"
    )
