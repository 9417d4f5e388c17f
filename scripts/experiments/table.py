"""The measured rows of an experiment, as Markdown."""

from collections.abc import Mapping, Sequence

from sacrebleu import BLEU
from tabulate import tabulate

from mgnmt_fairseq.text.scoring import Score, p_values, scores

from .catalogue import Row
from .measuring import Measurement


def table(
    rows: Sequence[Row],
    measured: Mapping[str, Measurement],
    references: Mapping[str, Sequence[str]],
    tokenised: bool,
) -> str:
    """Each p is that of the difference in BLEU from the row that a row is tested against."""
    first, second = references
    lines, signatures = [], set()
    for row in (row for row in rows if row.label in measured):
        found, baseline = measured[row.label], measured.get(row.against or rows[0].label)
        line = {"": row.label}
        for source, target in ((first, second), (second, first)):
            output, wanted = found.outputs[target], references[target]
            metrics = scores(output, wanted, target)
            if tokenised:
                metrics["tokenised BLEU"] = _tokenised_bleu(output, wanted)
            for metric, score in metrics.items():
                line[f"{source}-{target} {metric}"] = f"{score.value:.1f}"
                signatures.add(f"{metric}: `{score.signature}`")
            if baseline and baseline is not found:
                chance = p_values(baseline.outputs[target], output, wanted, target)["BLEU"]
                shown = "< 0.01" if chance < 0.01 else f"= {chance:.2f}"
                line[f"{source}-{target} BLEU"] += f" (p {shown})"
        if found.updates:
            line["updates"] = f"{found.updates:,}"
        else:
            line["core-minutes"] = f"{found.core_minutes:.0f}"
        line["seconds for 1,000 sentences"] = f"{found.seconds_a_thousand:.1f}"
        lines.append(line)
    drawn = tabulate(lines, headers="keys", tablefmt="github", disable_numparse=True)
    return "\n\n".join([drawn, *sorted(signatures)])


def _tokenised_bleu(outputs: Sequence[str], references: Sequence[str]) -> Score:
    """With all punctuation split off, apostrophes too, as in papers that score tokenised text."""
    metric = BLEU(tokenize="intl", force=True)
    return Score(metric.corpus_score(outputs, [references]).score, str(metric.get_signature()))
