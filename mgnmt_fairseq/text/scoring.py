"""BLEU and chrF, as the `sacrebleu` command computes them."""

from collections.abc import Sequence
from typing import NamedTuple

from sacrebleu import BLEU, CHRF
from sacrebleu.metrics.base import Metric
from sacrebleu.significance import PairedTest

from mgnmt_fairseq.text.languages import primary_code

BOOTSTRAP_SAMPLES = 1000


class Score(NamedTuple):
    value: float
    signature: str


def bleu_for(language: str) -> BLEU:
    """With the tokeniser that sacreBLEU has for this target language."""
    code = primary_code(language)
    try:
        return BLEU(trg_lang=code, force=True)
    except RuntimeError:
        raise ValueError(
            f"BLEU for {language} needs a tokeniser: pip install 'sacrebleu[{code}]'"
        ) from None


def scores(outputs: Sequence[str], references: Sequence[str], language: str) -> dict[str, Score]:
    return {
        name: Score(metric.corpus_score(outputs, [references]).score, str(metric.get_signature()))
        for name, metric in _metrics(language).items()
    }


def paired_bootstrap(
    baseline: Sequence[str], other: Sequence[str], references: Sequence[str], language: str
) -> dict[str, float]:
    """For each metric, the p-value of the difference between two systems (Koehn 2004)."""
    metrics = _metrics(language)
    if list(baseline) == list(other):  # sacreBLEU's test would call this a sure difference
        return dict.fromkeys(metrics, 1.0)
    systems = [("baseline", baseline), ("other", other)]
    test = PairedTest(systems, metrics, [references], "bs", BOOTSTRAP_SAMPLES)
    _, columns = test()
    del columns["System"]
    return {
        name: results[1].p_value  # type: ignore[union-attr, misc]
        for name, results in zip(metrics, columns.values(), strict=True)
    }


def _metrics(language: str) -> dict[str, Metric]:
    return {"BLEU": bleu_for(language), "chrF": CHRF()}
