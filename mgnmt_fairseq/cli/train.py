"""`mgnmt train`."""

import logging
import time
from pathlib import Path
from typing import Any

import click

from mgnmt_fairseq.cli import corpus_options, options
from mgnmt_fairseq.recipe.plan.systems import SYSTEMS

logger = logging.getLogger(__name__)

_OF_A_RUN = ("out", "minutes", "max_updates", "seed", "threads", "fp32", "fairseq_flags")

run_options = options.together(
    click.option("--out", required=True, type=options.PATH, help="Folder of the new model."),
    click.option(
        "--minutes",
        type=click.FloatRange(0, 1e7, min_open=True),
        metavar="M",
        help="Time for everything.  [default: fitted to the text and the machine]",
    ),
    click.option(
        "--max-updates", type=click.IntRange(1), metavar="N", help="Updates, over all stages."
    ),
    click.option(
        "--seed", type=click.IntRange(0, 2**31), default=1, metavar="N", show_default=True
    ),
    click.option("--threads", type=click.IntRange(1), metavar="N", help="[default: all cores]"),
    click.option("--fp32", is_flag=True, help="Never train in bfloat16, even where it is faster."),
    click.argument("fairseq_flags", nargs=-1, type=click.UNPROCESSED),
)


@click.command(context_settings={"ignore_unknown_options": True})
@corpus_options.text
@click.option("--data", type=options.FOLDER, help="A folder of `mgnmt prepare`, in place of text.")
@click.option("--system", type=click.Choice(list(SYSTEMS)), default="mgnmt", show_default=True)
@run_options
def train(data: Path | None, system: str, **text: Any) -> None:
    """Train a translator for both directions, or go on where the same command stopped.

    Any other flags go to fairseq-train.
    """
    began, run = time.monotonic(), take_run_options(text)
    if data and (given := [name for name, value in text.items() if value]):
        raise click.UsageError(
            f"--{given[0].replace('_', '-')} cannot be honoured: --data is prepared"
        )
    run_training(began, text=data or corpus_options.find_sources(text), system=system, **run)


def take_run_options(given: dict[str, Any]) -> dict[str, Any]:
    return {name: given.pop(name) for name in _OF_A_RUN}


def run_training(began: float, **request: Any) -> None:
    from mgnmt_fairseq.recipe.train import Request, train

    try:
        train(Request(**request), began)
    except KeyboardInterrupt:
        logger.info("Stopped. The same command will go on from the last checkpoint.")
        raise SystemExit(130) from None
