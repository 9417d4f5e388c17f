"""`mgnmt adapt`."""

import time
from pathlib import Path
from typing import Any

import click

from mgnmt_fairseq.cli import corpus_options, options
from mgnmt_fairseq.cli.train import run_options, run_training, take_run_options


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("model", type=options.FOLDER)
@corpus_options.new_domain
@run_options
def adapt(model: Path, **text: Any) -> None:
    """Make a copy of MODEL that has learnt from new text, or for longer from its own.

    Any other flags go to fairseq-train.
    """
    began, run = time.monotonic(), take_run_options(text)

    from mgnmt_fairseq.recipe.adapt.base_model import BaseModel

    base = BaseModel.read(model)
    sources = base.sources(**text)
    run_training(began, text=sources, system=base.manifest.system, base=base, **run)
