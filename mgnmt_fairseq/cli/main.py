"""The `mgnmt` command. Each subcommand imports what it needs, so that --help answers at once."""

import logging
from pathlib import Path

import click

from mgnmt_fairseq import __version__


@click.group()
@click.version_option(__version__)
def main() -> None:
    """Translators that learn from parallel and monolingual text."""
    logging.basicConfig(level=logging.WARNING, format="%(levelname)s: %(message)s")


@main.command()
@click.argument("checkpoint", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--from", "source", required=True, metavar="LANG", help="Source language.")
@click.option("--to", "target", required=True, metavar="LANG", help="Target language.")
@click.option("--out", required=True, type=click.Path(path_type=Path), help="Folder to create.")
@click.option(
    "--data",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Folder with the dictionaries.  [default: that of training]",
)
@click.option(
    "--quantization",
    type=click.Choice(["float32", "float16", "bfloat16", "int8"]),
    default="float32",
    show_default=True,
    help="Type of the stored weights.",
)
def export(
    checkpoint: Path, source: str, target: str, out: Path, data: Path | None, quantization: str
) -> None:
    """Write one direction of a Transformer model for CTranslate2, at z = 0."""
    try:
        from mgnmt_fairseq.pipeline.export import export_checkpoint
    except ModuleNotFoundError as error:
        if error.name != "ctranslate2":
            raise
        raise click.ClickException("exporting needs CTranslate2: pip install ctranslate2") from None
    try:
        export_checkpoint(checkpoint, source, target, out, data, quantization)
    except (ValueError, OSError) as error:
        raise click.ClickException(str(error)) from None
