"""The commands that make a model: prepare, train and tune."""

import logging
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mgnmt_fairseq.cli import options
from mgnmt_fairseq.pipeline.systems import SYSTEMS

if TYPE_CHECKING:
    from mgnmt_fairseq.pipeline.sources import Sources

logger = logging.getLogger(__name__)


@click.command()
@options.text
@click.option("--out", required=True, type=options.PATH, help="Folder to create.")
def prepare(out: Path, **text: Any) -> None:
    """Clean text, learn subwords, and binarise it for fairseq."""
    from mgnmt_fairseq.pipeline.prepare import DATA_BIN, prepare

    click.echo("\n".join(prepare(_sources(text), out).account))
    click.echo(f"The data for fairseq-train is {out / DATA_BIN}")


@click.command(context_settings={"ignore_unknown_options": True})
@options.text
@click.option("--data", type=options.FOLDER, help="A folder of `mgnmt prepare`, in place of text.")
@click.option("--out", required=True, type=options.PATH, help="Folder of the model.")
@click.option("--system", type=click.Choice(list(SYSTEMS)), default="mgnmt", show_default=True)
@click.option(
    "--minutes",
    type=click.FloatRange(0, 1e7, min_open=True),
    metavar="M",
    help="Time for everything.",
)
@click.option(
    "--max-updates", type=click.IntRange(1), metavar="N", help="Updates, over all stages."
)
@click.option("--seed", type=click.IntRange(0, 2**31), default=1, metavar="N", show_default=True)
@click.option("--threads", type=click.IntRange(1), metavar="N", help="[default: all cores]")
@click.argument("fairseq_flags", nargs=-1, type=click.UNPROCESSED)
def train(
    data: Path | None,
    out: Path,
    system: str,
    minutes: float | None,
    max_updates: int | None,
    seed: int,
    threads: int | None,
    fairseq_flags: Sequence[str],
    **text: Any,
) -> None:
    """Train a translator for both directions, or go on where the same command stopped.

    Any other flags go to fairseq-train.
    """
    began = time.monotonic()
    if not (minutes or max_updates):
        raise click.UsageError("give a budget: --minutes or --max-updates")
    if data and (given := [name for name, value in text.items() if value]):
        raise click.UsageError(
            f"--{given[0].replace('_', '-')} cannot be honoured: --data is prepared"
        )
    sources = data or _sources(text)

    from mgnmt_fairseq.pipeline.train import Request, train

    try:
        train(
            Request(sources, out, system, minutes, max_updates, seed, threads, fairseq_flags), began
        )
    except KeyboardInterrupt:
        logger.info("Stopped. The same command will go on from the last checkpoint.")
        raise SystemExit(130) from None


@click.command()
@click.argument("model", type=options.FOLDER)
@click.option(
    "--valid",
    type=options.PATH,
    metavar="CORPUS",
    help=f"Text to tune on: {options.CORPUS_HELP}  [default: that of training]",
)
@options.encoding
@options.cpu
def tune(model: Path, valid: Path | None, encoding: str | None, device: str | None) -> None:
    """Choose a model's decoding weights again, for each direction."""
    if encoding and not valid:
        raise click.UsageError("--encoding cannot be honoured without --valid")

    from mgnmt_fairseq.pipeline.evaluate import read_pairs
    from mgnmt_fairseq.pipeline.finishing import retune
    from mgnmt_fairseq.pipeline.model_folder import Manifest

    pairs = read_pairs(valid, Manifest.read(model).languages, encoding) if valid else None
    retune(model, pairs, device)


def _sources(text: dict[str, Any]) -> "Sources":
    from mgnmt_fairseq.pipeline.sources import Sources

    for name in ("langs", "train"):
        if not text[name]:
            raise click.UsageError(f"Missing option '--{name}'.")
    return Sources.find(**{name: value for name, value in text.items() if value})
