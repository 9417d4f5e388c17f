"""`mgnmt prepare`."""

from pathlib import Path
from typing import Any

import click

from mgnmt_fairseq.cli import corpus_options, options


@click.command()
@corpus_options.text
@click.option("--out", required=True, type=options.PATH, help="Folder to create.")
def prepare(out: Path, **text: Any) -> None:
    """Clean text, learn subwords, and binarise it for fairseq."""
    from mgnmt_fairseq.prepare.prepared import DATA_BIN, prepare

    click.echo("\n".join(prepare(corpus_options.find_sources(text), out).account))
    click.echo(f"The data for fairseq-train is {out / DATA_BIN}")
