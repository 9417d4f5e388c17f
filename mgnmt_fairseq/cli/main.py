"""The `mgnmt` command, with its progress and one-line errors, which all go to stderr.

Each subcommand imports what it needs only when it runs, so that --help answers at once.
"""

import logging
import os
import sys
import warnings
from typing import Any

import click

from mgnmt_fairseq import __version__
from mgnmt_fairseq.cli.converting import export, import_, share
from mgnmt_fairseq.cli.corpora import align, prepare, score
from mgnmt_fairseq.cli.evaluate import evaluate
from mgnmt_fairseq.cli.serve import serve
from mgnmt_fairseq.cli.training import adapt, train, tune
from mgnmt_fairseq.cli.translate import translate

_TALKATIVE = ("cli", "recipe", "prepare", "inference", "text")  # the packages whose INFO is shown


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(prefix + record.getMessage(), file=sys.stderr)  # above any progress bar


class Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        _show_only_our_messages()
        if "OMP_WAIT_POLICY" not in os.environ:
            # Threads that spin for long make a machine with other work many times slower.
            os.environ.setdefault("GOMP_SPINCOUNT", "3000")
        try:
            return super().invoke(ctx)
        except BrokenPipeError:  # click ends quietly on it
            raise
        except (ValueError, OSError) as error:
            raise click.ClickException(str(error)) from None
        except RuntimeError as error:
            if type(error).__name__ != "OutOfMemoryError":  # naming it would import torch
                raise
            raise click.ClickException("the GPU is out of memory: free it, or give --cpu") from None


def _show_only_our_messages() -> None:
    warnings.simplefilter("ignore")
    os.environ["PYTHONWARNINGS"] = "ignore"  # for the processes that run fairseq
    logging.basicConfig(handlers=[logging.NullHandler()])  # or fairseq logs to stdout
    ours = logging.getLogger("mgnmt_fairseq")
    ours.handlers = [_Handler()]
    ours.setLevel(logging.WARNING)
    for name in _TALKATIVE:
        ours.getChild(name).setLevel(logging.INFO)


@click.group(
    cls=Commands,
    commands=[
        *(align, prepare, score),
        *(train, adapt, tune),
        *(translate, serve, evaluate),
        *(import_, export, share),
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__)
def main() -> None:
    """Translators that learn from parallel and monolingual text."""
