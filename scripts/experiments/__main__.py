import logging
from collections.abc import Sequence
from pathlib import Path

import click

from .catalogue import EXPERIMENTS

_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)


@click.command()
@click.argument("name", type=click.Choice(list(EXPERIMENTS)))
@click.argument("data", type=_FOLDER)
@click.argument("work", type=click.Path(file_okay=False, path_type=Path))
@click.argument("extra_flags", nargs=-1, metavar="[-- FLAGS FOR mgnmt train]")
@click.option(
    "--domain", type=_FOLDER, help="For adaptation: mono, valid and test of a new domain."
)
@click.option("--tokenised", is_flag=True, help="Show BLEU on tokenised text too.")
@click.option("--langs", default="de,en", show_default=True)
@click.option("--split", type=click.Choice(["valid", "test"]), default="valid", show_default=True)
@click.option("--only", multiple=True, metavar="LABEL", help="Run this row alone. May be repeated.")
@click.option(
    "--updates-a-minute",
    type=click.FloatRange(0, min_open=True),
    help="Updates for each core-minute of a budget, in place of the clock. MGNMT gets 5% fewer.",
)
def main(
    name: str,
    data: Path,
    work: Path,
    extra_flags: Sequence[str],
    domain: Path | None,
    tokenised: bool,
    langs: str,
    split: str,
    only: Sequence[str],
    updates_a_minute: float | None,
) -> None:
    """Run what is missing of an experiment, and write its table to WORK/NAME.SPLIT.md.

    DATA holds train, valid, test and mono in each language.
    """
    rows = {row.label: row for row in EXPERIMENTS[name]}
    if unknown := set(only) - set(rows):
        raise click.UsageError(f"{name} has no row {min(unknown)}; it has: {'; '.join(rows)}")
    first = EXPERIMENTS[name][0]
    if first.in_domain != bool(domain):
        raise click.UsageError(f"{name} {'needs' if first.in_domain else 'takes no'} --domain")
    logging.basicConfig(level=logging.WARNING)  # before fairseq can choose another level

    from .measuring import Bench
    from .table import table

    bench = Bench(data, domain, work, langs.split(","), split, extra_flags, updates_a_minute)
    try:
        bench.require_own_work()
    except FileExistsError:
        raise click.UsageError(f"{work} holds results for other text or flags") from None
    for label in only or rows:
        bench.measured(rows[label])
    measured = {label: found for label, row in rows.items() if (found := bench.stored(row))}
    text = table(EXPERIMENTS[name], measured, bench.texts(first.in_domain), tokenised)
    (work / f"{name}.{split}.md").write_text(text + "\n", encoding="utf-8")
    click.echo(text)


if __name__ == "__main__":
    main()
