"""`mgnmt tune`."""

from pathlib import Path

import click

from mgnmt_fairseq.cli import options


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

    from mgnmt_fairseq.inference.evaluate import read_pairs
    from mgnmt_fairseq.recipe.finish.retuning import retune
    from mgnmt_fairseq.store.model_folder import Manifest

    pairs = read_pairs(valid, Manifest.read(model).languages, encoding) if valid else None
    retune(model, pairs, device)
