"""Time to quality: valid BLEU against core-minutes, for `mgnmt train` and for stock fairseq."""

import json
import logging
import os
import shlex
import statistics
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import click
import torch
from experiments.catalogue import Model, Row
from experiments.measuring import Bench
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from mgnmt_fairseq.store.checkpoints import mean_weights, updates_in
from mgnmt_fairseq.text.scoring import bleu_for

_PREPARE = Path(__file__).parents[2] / "examples/prepare.sh"
_STOCK = "stock fairseq, pairs alone"
_LABELS = {"mgnmt": "mgnmt train, with monolingual text", "transformer": "mgnmt train, pairs alone"}
_SAVE_EVERY, _SCORE_EVERY, _AVERAGED = 50, 250, 5
# A small Transformer as the literature on little text trains it. No time goes on validation.
_STOCK_FLAGS = f"""
    --arch transformer --encoder-layers 3 --decoder-layers 3 --share-all-embeddings
    --encoder-embed-dim 128 --encoder-ffn-embed-dim 256 --encoder-attention-heads 4
    --decoder-attention-heads 4 --encoder-normalize-before --decoder-normalize-before
    --dropout 0.25 --criterion label_smoothed_cross_entropy --label-smoothing 0.1
    --optimizer adam --adam-betas '(0.9, 0.98)' --lr 0.005 --lr-scheduler inverse_sqrt
    --warmup-updates 500 --max-tokens 2048 --save-interval-updates {_SAVE_EVERY}
    --disable-validation
"""
_DECODING = """
    --gen-subset valid --batch-size 64 --max-len-a 2 --max-len-b 10 --post-process sentencepiece
"""
_ON_ONE_CORE = ("--cpu", "--num-workers=0", "--required-batch-size-multiple=1")


class Point(NamedTuple):
    core_minutes: float  # for both directions
    bleu: float  # the mean of both directions


@click.command()
@click.argument("text", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("work", type=click.Path(file_okay=False, path_type=Path))
@click.option("--langs", default="de,en", show_default=True)
@click.option("--mgnmt", multiple=True, type=float, metavar="MINUTES", help="May be repeated.")
@click.option(
    "--transformer", multiple=True, type=float, metavar="MINUTES", help="May be repeated."
)
@click.option("--stock-updates", default=0, help="Updates of stock fairseq in each direction.")
def main(text: Path, work: Path, langs: str, stock_updates: int, **budgets: list[float]) -> None:
    """Train each system for each budget on one core, and draw the curves in WORK/quality.svg.

    TEXT holds train, valid and mono in each language. Run the command again to resume.
    """
    logging.basicConfig(level=logging.WARNING)  # before fairseq can choose another level
    os.environ["OMP_NUM_THREADS"] = "1"
    bench = Bench(text, None, work, langs.split(","), "valid", ["--cpu"])
    bench.require_own_work()
    references = bench.texts()

    curves = {
        _LABELS[system]: [_ours(bench, system, each, references) for each in sorted(minutes)]
        for system, minutes in budgets.items()
        if minutes
    }
    if stock_updates:
        curves[_STOCK] = Stock(text, work / "stock", references).curve(stock_updates)
    if not curves:
        raise click.UsageError("give --mgnmt, --transformer or --stock-updates")
    for label, points in curves.items():
        click.echo(f"\n{label}\ncore-minutes  valid BLEU")
        for point in points:
            saving = _saving(point, curves[_STOCK]) if stock_updates and label != _STOCK else ""
            click.echo(f"{point.core_minutes:12.1f}{point.bleu:12.1f}  {saving}".rstrip())
    _draw(curves, text.resolve().name).savefig(work / "quality.svg", metadata={"Date": None})


def _ours(
    bench: Bench, system: str, minutes: float, references: Mapping[str, Sequence[str]]
) -> Point:
    """The time is that of the whole command, with preparing the text and tuning."""
    row = Row(system, Model(f"{system}-{minutes:g}", f"--system {system}", minutes, threads=1))
    found = bench.measured(row)
    scores = (_bleu(found.outputs[name], lines, name) for name, lines in references.items())
    return Point(found.core_minutes, statistics.mean(scores))


@dataclass(frozen=True)
class Stock:
    """One stock Transformer for each direction. Only the time of its training is counted."""

    text: Path
    work: Path
    references: Mapping[str, Sequence[str]]  # keyed by language

    def curve(self, updates: int) -> list[Point]:
        first, second = self.references
        if not (self.work / "prepared").exists():
            self._run(_PREPARE, self.text, self.work / "data", first, second)
            (self.work / "prepared").touch()
        directions = [
            self._direction(*each, updates) for each in ((first, second), (second, first))
        ]
        return [
            Point(there.core_minutes + back.core_minutes, (there.bleu + back.bleu) / 2)
            for there, back in zip(*directions, strict=True)
        ]

    def _direction(self, source: str, target: str, updates: int) -> list[Point]:
        folder = self.work / f"{source}-{target}"
        data = [str(self.work / "data"), "-s", source, "-t", target, *_ON_ONE_CORE]
        records = [folder / f"{n}.json" for n in range(_SCORE_EVERY, updates + 1, _SCORE_EVERY)]
        if not all(map(Path.exists, records)):
            flags = [*shlex.split(_STOCK_FLAGS), f"--max-update={updates}"]
            self._run("fairseq-train", *data, *flags, "--save-dir", folder)
        for record in (record for record in records if not record.exists()):
            mean = folder / "mean.pt"
            seconds = _average(folder, int(record.stem), mean)
            printed = self._run("fairseq-generate", *data, "--path", mean, *_DECODING.split())
            rows = (line.split("\t") for line in printed.split("\n") if line.startswith("D-"))
            outputs = [row[2] for row in sorted(rows, key=lambda row: int(row[0][2:]))]
            bleu = _bleu(outputs, self.references[target], target)
            record.write_text(json.dumps(Point(seconds / 60, bleu)))
        return [Point(*json.loads(record.read_text())) for record in records]

    def _run(self, *command: str | Path) -> str:
        # fairseq pickles its settings into the checkpoints, which this benchmark has made itself.
        environment = os.environ | {"TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "1"}
        done = subprocess.run(command, capture_output=True, encoding="utf-8", env=environment)
        if done.returncode:
            raise click.ClickException(f"{command[0]} failed:\n{done.stderr}")
        return done.stdout


def _average(folder: Path, updates: int, destination: Path) -> float:
    """Save the mean of the last checkpoints up to `updates`, and return their training seconds."""
    # A checkpoint at the end of an epoch does not have the number of its update in its name.
    paths = {updates_in(path): path for path in folder.glob("checkpoint*.pt")}
    numbers = range(updates, 0, -_SAVE_EVERY)[:_AVERAGED]
    states = [torch.load(paths[number], weights_only=False) for number in numbers]
    mean = mean_weights([state["model"] for state in states])
    torch.save(states[0] | {"model": mean}, destination)
    return float(states[0]["extra_state"]["previous_training_time"])


def _bleu(outputs: Sequence[str], references: Sequence[str], language: str) -> float:
    return bleu_for(language, references).score(outputs, references).value


def _saving(ours: Point, stock: Sequence[Point]) -> str:
    """Stock's time is taken from its last point below ours, so the ratio is never overstated."""
    below = 0.0
    for point in stock:
        if point.bleu >= ours.bleu:
            break
        below = point.core_minutes
    return f"stock needs over {below / ours.core_minutes:.1f} times as long"


def _draw(curves: Mapping[str, Sequence[Point]], title: str) -> Figure:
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
