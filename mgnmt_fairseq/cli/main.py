"""The `mgnmt` command. Each subcommand imports what it needs, so that --help answers at once."""

import click

from mgnmt_fairseq import __version__
from mgnmt_fairseq.cli.adapt import adapt
from mgnmt_fairseq.cli.console import Commands
from mgnmt_fairseq.cli.corpora import align, prepare, score
from mgnmt_fairseq.cli.evaluate import evaluate
from mgnmt_fairseq.cli.export import export
from mgnmt_fairseq.cli.importing import import_
from mgnmt_fairseq.cli.serve import serve
from mgnmt_fairseq.cli.train import train
from mgnmt_fairseq.cli.translate import translate
from mgnmt_fairseq.cli.tune import tune


@click.group(
    cls=Commands,
    commands=[
        *(align, prepare, score),
        *(train, adapt, tune),
        *(translate, serve, evaluate),
        *(import_, export),
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__)
def main() -> None:
    """Translators that learn from parallel and monolingual text."""
