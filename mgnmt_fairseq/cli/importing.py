"""`mgnmt import`."""

from collections.abc import Sequence
from pathlib import Path

import click

from mgnmt_fairseq.cli import options


@click.command("import")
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
