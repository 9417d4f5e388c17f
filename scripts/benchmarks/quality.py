"""Time to quality: valid BLEU against core-minutes, for `mgnmt train` and for stock fairseq."""

import logging
import os
import statistics
from collections.abc import Mapping, Sequence
from itertools import takewhile
from pathlib import Path

import click
from experiments.catalogue import Model, Row
from experiments.measuring import Bench
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from benchmarks.stock import SCORE_EVERY, Point, Stock, bleu_of

_OURS = {"mgnmt": "mgnmt train, with monolingual text", "transformer": "mgnmt train, pairs alone"}
_STOCK, _STOCK_WITH_BT = "stock fairseq, pairs alone", "stock fairseq, with back-translation"

Curves = dict[str, list[Point]]  # by label; a point has the time and the mean of both directions


@click.command()
@click.argument("text", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("work", type=click.Path(file_okay=False, path_type=Path))
@click.option("--langs", default="de,en", show_default=True)
@click.option("--mgnmt", multiple=True, type=float, metavar="MINUTES", help="May be repeated.")
@click.option(
    "--transformer", multiple=True, type=float, metavar="MINUTES", help="May be repeated."
)
@click.option("--stock-updates", default=0, help="Updates of stock fairseq in each direction.")
@click.option("--stock-bt-updates", default=0, help="Further updates, with back-translation.")
def main(
    text: Path,
    work: Path,
    langs: str,
    stock_updates: int,
    stock_bt_updates: int,
    **budgets: list[float],
) -> None:
    """Train each system for each budget on one core, and draw the curves in WORK/quality.svg.

    TEXT holds train, valid and mono in each language. Run the command again to resume.
    """
    if not (stock_updates or any(budgets.values())):
        raise click.UsageError("give --mgnmt, --transformer or --stock-updates")
    if stock_bt_updates and not stock_updates:
        raise click.UsageError("--stock-bt-updates needs --stock-updates, which train its teachers")
    if stock_updates % SCORE_EVERY or stock_bt_updates % SCORE_EVERY:
        raise click.UsageError(f"stock's updates must be a multiple of {SCORE_EVERY}")
    logging.basicConfig(level=logging.WARNING, force=True)  # fairseq has chosen another level
    os.environ["OMP_NUM_THREADS"] = "1"
    bench = Bench(text, None, work, langs.split(","), "valid", ["--cpu"])
    bench.require_own_work()
    references = bench.texts()

    ours = {
        _OURS[system]: [_ours(bench, system, each, references) for each in sorted(minutes)]
        for system, minutes in budgets.items()
        if minutes
    }
    stock, theirs = Stock(text, work / "stock", references), {}
    if stock_updates:
        theirs[_STOCK] = stock.on_pairs(stock_updates)
    if stock_bt_updates:
        theirs[_STOCK_WITH_BT] = stock.with_back_translation(stock_updates, stock_bt_updates)
    stock_points = [point for points in theirs.values() for point in points]
    for label, points in (ours | theirs).items():
        click.echo(f"\n{label}\ncore-minutes  valid BLEU")
        for point in points:
            saving = _saving(point, stock_points) if theirs and label in ours else ""
            click.echo(f"{point.core_minutes:12.1f}{point.bleu:12.1f}  {saving}".rstrip())
    _draw(ours | theirs, text.resolve().name).savefig(work / "quality.svg", metadata={"Date": None})


def _ours(
    bench: Bench, system: str, minutes: float, references: Mapping[str, Sequence[str]]
) -> Point:
    """The time is that of the whole command, with preparing the text and tuning."""
    row = Row(system, Model(f"{system}-{minutes:g}", f"--system {system}", minutes, threads=1))
    found = bench.measured(row)
    scores = (bleu_of(found.outputs[name], lines, name) for name, lines in references.items())
    return Point(found.core_minutes, statistics.mean(scores))


def _saving(ours: Point, stock: Sequence[Point]) -> str:
    """Stock's time is taken from its last point below ours, so the ratio is never overstated."""
    below = list(takewhile(lambda point: point.bleu < ours.bleu, stock))
    ratio = below[-1].core_minutes / ours.core_minutes if below else 0
    if len(below) == len(stock):
        return f"stock has not reached it in {ratio:.1f} times as long"
    return f"stock needs over {ratio:.1f} times as long"


def _draw(curves: Curves, title: str) -> Figure:
    figure = Figure(figsize=(6.4, 3.4), layout="constrained")
    axes = figure.subplots()
    for label, points in curves.items():
        axes.semilogx(*zip(*points, strict=True), "o-", label=label, markersize=4)
    minutes = [point.core_minutes for points in curves.values() for point in points]
    ticks = [n * 10**power for power in range(4) for n in (1, 2, 5)]
    ticks = [tick for tick in ticks if min(minutes) / 1.5 <= tick <= max(minutes) * 1.5]
    axes.set_xticks(ticks, map(str, ticks))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.set(title=title, xlabel="core-minutes for both directions", ylabel="valid BLEU")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    return figure


if __name__ == "__main__":
    main(prog_name="scripts/benchmark quality")
