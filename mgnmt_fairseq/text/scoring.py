"""Scoring translations: BLEU, chrF, whether a difference is chance, and what both overlook."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np
import regex
from sacrebleu import BLEU, CHRF

from mgnmt_fairseq.text.checks import loops
from mgnmt_fairseq.text.languages import primary_code
from mgnmt_fairseq.text.literals import literals_in, without_literals
from mgnmt_fairseq.text.numerals import MYRIADS, ascii_digits, written_out
from mgnmt_fairseq.text.scripts import UNSPACED

RANDOMISATION_TRIALS = 2000
_LEAST_TELLING_BLEU = 5  # below it, a few chance 4-grams decide which system is ahead
_SAMPLED_LINES = 2000  # that are read to find the script

_LETTER = regex.compile(r"\p{Letter}")
_KANA = regex.compile(r"[\p{Hiragana}\p{Katakana}]")
_HAN = regex.compile(r"\p{Han}")
_UNSPACED = regex.compile(f"[{UNSPACED}]")

# These patterns judge the masker, so they are simpler than its own, and lean on the references.
_FIGURE = regex.compile(
    r"(?P<sign>(?<![\w)%])[-+\u2013\u2212])?(?P<digits>(?:(?<![\w.,])[.,])?\d(?:[ .,']?\d)*)"
    r"(?=(?P<unit> ?(?![aeiou])(?:[%\u00b0]|\p{Cased_Letter}{1,4}[\u00b2\u00b3]?\b)(?:/?\w+)*)|)"
)
_TOKEN_EDGES = regex.compile(r"^[\"'(\p{Pi}\p{Pf}\u201e]+|[\"').,;:!?\p{Pi}\p{Pf}]+$")
_NO_WORD = regex.compile(r"^-\w|\w[.:]\p{L}\w|[^\w\p{Pd}.,'\u2019]|_")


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
    """BLEU with the tokeniser that suits `text`, which is a sample of the language."""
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


def fidelity(
    sources: Sequence[str], outputs: Sequence[str], references: Sequence[str]
) -> dict[str, float | None]:
    """Shares from 0 to 1, keyed by their labels. A share is None if there is nothing to count.

    A number is kept if it has its value, its sign, its unit and its groups in order. A protected
    span is a known syntax, or any token that is no word and that the reference has copied.
    """
    numbers, spans, looping = list[bool](), list[bool](), list[bool]()
    for source, output, reference in zip(sources, outputs, references, strict=True):
        wanted = Counter(literals_in(source))
        tokens = (_TOKEN_EDGES.sub("", token) for token in without_literals(source).split())
        wanted.update(t for t in tokens if t[1:] and _NO_WORD.search(t) and t in reference)
        spans += [
            output.count(span) > copy for span, count in wanted.items() for copy in range(count)
        ]
        source, output = without_literals(source), without_literals(output)
        looping.append(loops(output, source))
        numbers += _kept_numbers(*map(_in_plain_digits, (source, output, reference)))
    shares = {"numbers kept": numbers, "protected spans kept": spans, "outputs that loop": looping}
    return {label: sum(each) / len(each) if each else None for label, each in shares.items()}


def _in_plain_digits(text: str) -> str:
    text = ascii_digits(MYRIADS.sub(lambda number: written_out(number[0]), text))
    return " ".join(text.split()).replace("\u066b", ".").replace("\u066c", ",")


def _kept_numbers(source: str, output: str, reference: str) -> Iterator[bool]:
    for figure in _FIGURE.finditer(source):
        sign, digits, unit = figure["sign"], figure["digits"], (figure["unit"] or "").strip()
        touches = source[: figure.start()][-1:] + source[figure.end() :][:1]
        if regex.search(r"\p{Cased_Letter}", touches) and digits not in reference:
            continue  # The digit is a letter of the language, or part of a word such as 2nd.
        if regex.fullmatch(r"[.,]\d+", digits):
            pattern = f"0?[.,]{digits[1:]}"
        elif regex.fullmatch(r"[1-9]\d{0,2}(?:[ .,']000)+|[1-9]\d{3,}", digits):
            pattern = "[ .,']?".join(regex.findall(r"\d", digits))
        elif sign == "+" or regex.fullmatch(r"\d+(?:\.\d+){3,}", digits):
            pattern = regex.escape(digits)  # a phone number, an address or a version
        else:
            thousands = r"[.,'](?=\d{3}(?!\d))"
            pattern = regex.sub(
                f"({thousands})|[.,]", lambda mark: "[ .,']?" if mark[1] else "[.,]", digits
            )
        pattern = {None: "", "+": r"\+"}.get(sign, r"[-\u2013\u2212]") + pattern
        pattern = rf"(?<!\d|(?<![\p{{L}})])[.,]){pattern}(?![.,]?\d)"
        with_unit = rf"{pattern}(?= ?{regex.escape(unit)}(?![\w/]))"
        is_symbol = not unit.isalpha() and unit != "%"
        if unit and (is_symbol or regex.search(with_unit, reference)):
            pattern = with_unit
        output, count = regex.subn(pattern, "#", output, count=1)
        yield bool(count)


def _unspaced_tokeniser(text: Iterable[str]) -> str | None:
    """sacreBLEU's name for it, if the text is in a script that puts no spaces between words."""
    letters = "".join(_LETTER.findall("".join(islice(text, _SAMPLED_LINES))))
    kana, han, unspaced = (len(each.findall(letters)) for each in (_KANA, _HAN, _UNSPACED))
    if unspaced <= len(letters) / 4:  # Latin names and terms take many letters each
        return None
    if unspaced > 2 * (kana + han):
        return "char"
    return "ja-mecab" if kana > han / 10 else "zh"
