"""`mgnmt export`."""

from pathlib import Path

import click

from mgnmt_fairseq.cli import options


@click.command()
@click.argument("checkpoint", type=click.Path(exists=True, path_type=Path))
@options.source
@options.target
@click.option("--out", required=True, type=options.PATH, help="Folder to create.")
@click.option(
    "--data", type=options.FOLDER, help="Folder with the dictionaries.  [default: that of training]"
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
    """Write one direction of a Transformer model for CTranslate2, at z = 0.

    CHECKPOINT may also be a model folder.
    """
    try:
        from mgnmt_fairseq.inference.export import export_checkpoint
    except ModuleNotFoundError as error:
        if error.name != "ctranslate2":
            raise
        raise click.ClickException("exporting needs CTranslate2: pip install ctranslate2") from None
    export_checkpoint(checkpoint, source, target, out, data, quantization)
