"""The measured rows of an experiment, as Markdown."""

from collections.abc import Mapping, Sequence

from tabulate import tabulate

from mgnmt_fairseq.text.scoring import paired_bootstrap, scores

from .measuring import Measurement


def table(rows: Mapping[str, Measurement], references: Mapping[str, Sequence[str]]) -> str:
    """Each p is that of the difference in BLEU from the first row."""
    first, second = references
    baseline = next(iter(rows.values()))
    lines, signatures = [], set()
    for label, row in rows.items():
        line = {"": label}
        for source, target in ((first, second), (second, first)):
            output, wanted = row.outputs[target], references[target]
            for metric, score in scores(output, wanted, target).items():
                line[f"{source}-{target} {metric}"] = f"{score.value:.1f}"
                signatures.add(f"{metric}: `{score.signature}`")
            if row is not baseline:
                chance = paired_bootstrap(baseline.outputs[target], output, wanted, target)["BLEU"]
                line[f"{source}-{target} BLEU"] += f" (p = {chance:.2f})"
        line["core-minutes"] = f"{row.core_minutes:.0f}"
        line["seconds for 1,000 sentences"] = f"{row.seconds_a_thousand:.1f}"
        lines.append(line)
    drawn = tabulate(lines, headers="keys", tablefmt="github", disable_numparse=True)
    return "\n\n".join([drawn, *sorted(signatures)])
