"""BLEU and chrF by sacreBLEU, which of them to choose by, and whether a difference is chance."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np
import regex
from sacrebleu import BLEU, CHRF

from mgnmt_fairseq.text.languages import primary_code
from mgnmt_fairseq.text.spans import UNSPACED

RANDOMISATION_TRIALS = 2000
_LEAST_TELLING_BLEU = 5  # below it, a few chance 4-grams decide which system is ahead
_SAMPLED_LINES = 2000  # that are read to find the script

_LETTER = regex.compile(r"\p{Letter}")
_KANA = regex.compile(r"[\p{Hiragana}\p{Katakana}]")
_HAN = regex.compile(r"\p{Han}")
_UNSPACED = regex.compile(f"[{UNSPACED}]")


class Score(NamedTuple):
    value: float
    signature: str


@dataclass(frozen=True)
class Metric:
    """A corpus score as a function of counts that add up over sentences."""

    name: str
    scorer: BLEU | CHRF

    def counts(self, outputs: Sequence[str], references: Sequence[str]) -> np.ndarray:
        """[sentences, counts]."""
        return np.array(self.scorer._extract_corpus_statistics(outputs, [references]))

    def from_counts(self, totals: np.ndarray) -> float:
        return self.scorer._compute_score_from_stats(totals.tolist()).score

    def score(self, outputs: Sequence[str], references: Sequence[str]) -> Score:
        value = self.scorer.corpus_score(outputs, [references]).score
        return Score(value, str(self.scorer.get_signature()))


def bleu_for(language: str, text: Iterable[str]) -> Metric:
    """With the tokeniser that suits `text`, a sample of the language such as the references."""
    tokeniser = _unspaced_tokeniser(text)
    if tokeniser is None:
        tokeniser = "ko-mecab" if primary_code(language) == "ko" else "13a"
    try:
        return Metric("BLEU", BLEU(tokenize=tokeniser, force=True))
    except RuntimeError:
        raise ValueError(
            f"BLEU for {language} needs a tokeniser: pip install 'sacrebleu[{tokeniser[:2]}]'"
        ) from None


def chrf() -> Metric:
    return Metric("chrF", CHRF())


def selection_metric(language: str, references: Sequence[str], outputs: Sequence[str]) -> Metric:
    """The metric to choose weights by, where `outputs` are those of a typical candidate.

    It is BLEU, unless the script has no spaces or the outputs score next to nothing.
    """
    if _unspaced_tokeniser(references):
        return chrf()
    bleu = bleu_for(language, references)
    return bleu if bleu.score(outputs, references).value >= _LEAST_TELLING_BLEU else chrf()


def scores(outputs: Sequence[str], references: Sequence[str], language: str) -> dict[str, Score]:
    metrics = (bleu_for(language, references), chrf())
    return {metric.name: metric.score(outputs, references) for metric in metrics}


def p_values(
    baseline: Sequence[str], other: Sequence[str], references: Sequence[str], language: str
) -> dict[str, float]:
    """For each metric, the two-sided p-value of the difference between two systems."""
    return {
        metric.name: approximate_randomisation(
            metric, metric.counts(baseline, references), metric.counts(other, references)
        )
        for metric in (bleu_for(language, references), chrf())
    }


def approximate_randomisation(
    metric: Metric, first: np.ndarray, second: np.ndarray, trials: int = RANDOMISATION_TRIALS
) -> float:
    """How often swapping sentences at random parts two systems as far (Riezler and Maxwell 2005).

    A tie counts as "as far". sacreBLEU's test leaves ties out, and so finds outputs that differ
    in one word to be surely different.
    """
    first_totals, second_totals = first.sum(0), second.sum(0)
    differences = (second - first)[(second != first).any(1)]

    def gap(moved: np.ndarray | int) -> float:
        return abs(
            metric.from_counts(first_totals + moved) - metric.from_counts(second_totals - moved)
        )

    random, observed = np.random.default_rng(0), gap(0)
    swaps = (random.random(len(differences)) < 0.5 for _ in range(trials))
    as_far = sum(gap(differences[swapped].sum(0)) >= observed for swapped in swaps)
    return (as_far + 1) / (trials + 1)


def _unspaced_tokeniser(text: Iterable[str]) -> str | None:
    """sacreBLEU's name for it, if the text is in a script that puts no spaces between words."""
    letters = "".join(_LETTER.findall("".join(islice(text, _SAMPLED_LINES))))
    kana, han, unspaced = (len(each.findall(letters)) for each in (_KANA, _HAN, _UNSPACED))
    if unspaced <= len(letters) / 4:  # Latin names and terms take many letters each
        return None
    if unspaced > 2 * (kana + han):
        return "char"
    return "ja-mecab" if kana > han / 10 else "zh"
