"""The commands that bring a model in or hand it on: `mgnmt import`, `export` and `share`."""

from collections.abc import Sequence
from pathlib import Path

import click

from mgnmt_fairseq.cli import options


@click.command(
    "import",
    epilog=options.example(
        "import de-en.pt en-de.pt --data data-bin --subwords codes --out model/"
    ),
)
@click.argument(
    "checkpoints",
    nargs=-1,
    required=True,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    metavar="CHECKPOINT [REVERSE]",
)
@click.option("--out", required=True, type=options.PATH, help="Folder to create.")
@click.option(
    "--data",
    type=options.FOLDER,
    help="The data-bin folder.  [default: the checkpoint's folder, or that of training]",
)
@click.option(
    "--subwords",
    multiple=True,
    metavar="[LANG=]FILE",
    help="A sentencepiece model or BPE codes: one for both languages, or one for each.",
)
@click.option(
    "--tokenizer",
    type=click.Choice(["moses", "none"]),
    help="What split the text before its subwords.  [default: as the dictionaries show]",
)
@click.option("--truecased", is_flag=True, help="The text was truecased.")
@click.option(
    "--langs",
    metavar="A,B",
    help="CHECKPOINT's source and target.  [default: its own]",
)
def import_(
    checkpoints: Sequence[Path],
    out: Path,
    data: Path | None,
    subwords: Sequence[str],
    tokenizer: str | None,
    truecased: bool,
    langs: str | None,
) -> None:
    """Make a model folder from checkpoints of fairseq's transformer or of this plugin.

    REVERSE translates the other way, with the same dictionaries.
    """
    from mgnmt_fairseq.convert.importing import Import

    moses = None if tokenizer is None else tokenizer == "moses"
    Import(checkpoints, data, subwords, moses, truecased, langs).write(out)


@click.command(epilog=options.example("export model/ --from de --to en --out de-en/"))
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


@click.command(epilog=options.example("share model/ --out public/"))
@click.argument("model", type=options.FOLDER)
@click.option("--out", required=True, type=options.PATH, help="Folder to create.")
def share(model: Path, out: Path) -> None:
    """Copy a model for others to use, without your sentences, logs or paths."""
    from mgnmt_fairseq.convert.sharing import share_model

    share_model(model, out)
