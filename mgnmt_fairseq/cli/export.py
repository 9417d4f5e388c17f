"""`mgnmt export`."""

from pathlib import Path

import click

from mgnmt_fairseq.cli import options


@click.command()
@click.argument("model", type=click.Path(exists=True, path_type=Path))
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
    model: Path, source: str, target: str, out: Path, data: Path | None, quantization: str
) -> None:
    """Write one direction of a Transformer model as a folder that CTranslate2 runs.

    MODEL is a model folder or a checkpoint. `mgnmt translate` opens the result.
    """
    try:
        from mgnmt_fairseq.convert.export import export_model
    except ModuleNotFoundError as error:
        if error.name != "ctranslate2":
            raise
        raise click.ClickException("exporting needs CTranslate2: pip install ctranslate2") from None
    export_model(model, source, target, out, data, quantization)
