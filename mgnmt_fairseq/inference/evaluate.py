"""`mgnmt evaluate`: BLEU and chrF of one model, or of two against each other."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from mgnmt_fairseq.inference.translator import Translator
from mgnmt_fairseq.text.corpora import Pair, ParallelCorpus, Tally
from mgnmt_fairseq.text.languages import find_language
from mgnmt_fairseq.text.scoring import p_values, scores

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Result:
    model: str
    direction: str
    metric: str
    score: float
    signature: str
    p_value: float | None  # of the difference from the first model


def read_pairs(path: Path, languages: Sequence[str], encoding: str | None) -> list[Pair]:
    corpus, tally = ParallelCorpus.find(path, languages, encoding), Tally()
    pairs = list(corpus.pairs(tally))
    logger.info(f"pairs in {corpus}: {tally}")
    return pairs


def evaluate(
    models: Sequence[tuple[str, Translator]],
    pairs: Sequence[Pair],
    source: str | None,
    target: str | None,
    fast: bool,
) -> Iterator[Result]:
    """`pairs` are in the order of the first model's languages."""
    languages = models[0][1].languages
    sides = [
        side
        for side in (0, 1)
        if (source is None or find_language(source, languages) == side)
        and (target is None or find_language(target, languages) == 1 - side)
    ]
    if not sides:
        raise ValueError(f"--from and --to must each be one of {' and '.join(languages)}")
    for side in sides:
        lines, references = ([pair[place] for pair in pairs] for place in (side, 1 - side))
        given, wanted = languages[side], languages[1 - side]
        outputs = [model.translate(lines, given, wanted, fast=fast) for _, model in models]
        for place, ((name, _), output) in enumerate(zip(models, outputs, strict=True)):
            chances = p_values(outputs[0], output, references, wanted) if place else {}
            for metric, score in scores(output, references, wanted).items():
                yield Result(name, f"{given}-{wanted}", metric, *score, chances.get(metric))
