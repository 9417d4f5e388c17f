"""The commands that make or improve a model: `mgnmt train`, `adapt` and `tune`."""

import logging
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mgnmt_fairseq.cli import options
from mgnmt_fairseq.recipe.plan.systems import SYSTEMS

if TYPE_CHECKING:
    from mgnmt_fairseq.recipe.train import Run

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


@click.command(
    context_settings={"ignore_unknown_options": True},
    epilog=options.example(
        "train --langs de,en --train train --mono de=news.de --out model/", options.CORPUS_FORMATS
    ),
)
@options.text
@click.option("--data", type=options.FOLDER, help="A folder of `mgnmt prepare`, in place of text.")
@click.option(
    "--system",
    type=click.Choice(list(SYSTEMS)),
    default="mgnmt",
    metavar="NAME",
    help="mgnmt, the default, learns from the pairs and the monolingual text, and has language "
    "models. jbt does the same without them. transformer learns from the pairs alone, as a "
    "baseline. docs/commands.md lists the papers' other baselines.",
)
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

    from mgnmt_fairseq.recipe.train import Request, Run

    _train(Run(Request(data or options.find_sources(text), system=system, **run)), began)


def take_run_options(given: dict[str, Any]) -> dict[str, Any]:
    return {name: given.pop(name) for name in _OF_A_RUN}


def _train(run: "Run", began: float) -> None:
    try:
        run.train(began)
    except KeyboardInterrupt:
        logger.info("Stopped. The same command will go on from the last checkpoint.")
        raise SystemExit(130) from None


@click.command(
    context_settings={"ignore_unknown_options": True},
    epilog=options.example(
        "adapt model/ --train medical.tmx --minutes 30 --out medical/", options.CORPUS_FORMATS
    ),
)
@click.argument("model", type=options.FOLDER)
@options.new_domain
@run_options
def adapt(model: Path, **text: Any) -> None:
    """Make a copy of MODEL that has learnt from new text, or for longer from its own.

    Any other flags go to fairseq-train.
    """
    began, run = time.monotonic(), take_run_options(text)

    from mgnmt_fairseq.recipe.adapt import Adaptation
    from mgnmt_fairseq.recipe.adapt.base_model import BaseModel
    from mgnmt_fairseq.recipe.train import Request

    base = BaseModel.read(model)
    _train(
        Adaptation(Request(base.sources(**text), system=base.manifest.system, **run), base), began
    )


@click.command(epilog=options.example("tune model/ --valid valid.tsv", options.CORPUS_FORMATS))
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

    from mgnmt_fairseq.inference.evaluate import read_pairs
    from mgnmt_fairseq.recipe.finish.tuning import retune
    from mgnmt_fairseq.store.model_folder import Manifest

    pairs = read_pairs(valid, Manifest.read(model).languages, encoding) if valid else None
    retune(model, pairs, device)
