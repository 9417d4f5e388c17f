"""The commands that make a model: prepare, train, adapt and tune."""

import logging
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mgnmt_fairseq.cli import options
from mgnmt_fairseq.pipeline.systems import SYSTEMS

if TYPE_CHECKING:
    from mgnmt_fairseq.pipeline.sources import Sources

logger = logging.getLogger(__name__)

_OF_A_RUN = ("out", "minutes", "max_updates", "seed", "threads", "fp32", "fairseq_flags")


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
@click.option("--system", type=click.Choice(list(SYSTEMS)), default="mgnmt", show_default=True)
@options.run
def train(data: Path | None, system: str, **text: Any) -> None:
    """Train a translator for both directions, or go on where the same command stopped.

    Any other flags go to fairseq-train.
    """
    began, run = time.monotonic(), _take_run_options(text)
    if data and (given := [name for name, value in text.items() if value]):
        raise click.UsageError(
            f"--{given[0].replace('_', '-')} cannot be honoured: --data is prepared"
        )
    _train(began, text=data or _sources(text), system=system, **run)


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("model", type=options.FOLDER)
@options.new_domain
@options.run
def adapt(model: Path, **text: Any) -> None:
    """Make a copy of MODEL that has learnt a new domain from its monolingual text.

    Any other flags go to fairseq-train.
    """
    began, run = time.monotonic(), _take_run_options(text)
    if not text["mono"]:
        raise click.UsageError("Missing option '--mono'.")

    from mgnmt_fairseq.pipeline.adaptation import BaseModel

    base = BaseModel.read(model)
    sources = base.sources(**{name: value for name, value in text.items() if value})
    _train(began, text=sources, system=base.manifest.system, base=base, **run)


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


def _take_run_options(given: dict[str, Any]) -> dict[str, Any]:
    if not (given["minutes"] or given["max_updates"]):
        raise click.UsageError("give a budget: --minutes or --max-updates")
    return {name: given.pop(name) for name in _OF_A_RUN}


def _train(began: float, **request: Any) -> None:
    from mgnmt_fairseq.pipeline.train import Request, train

    try:
        train(Request(**request), began)
    except KeyboardInterrupt:
        logger.info("Stopped. The same command will go on from the last checkpoint.")
        raise SystemExit(130) from None
