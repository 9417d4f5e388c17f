"""Trying a command line on the parser of fairseq-train."""

import argparse
import contextlib
import io
from collections.abc import Sequence

from fairseq import options


def check_with_fairseq(arguments: Sequence[str]) -> None:
    """Have fairseq's parser refuse a misspelt flag before any work is done."""
    parser: argparse.ArgumentParser = options.get_training_parser()
    parser.allow_abbrev = False
    with contextlib.redirect_stderr(io.StringIO()) as complaint:
        try:
            options.parse_args_and_arch(parser, list(arguments))
        except SystemExit:
            reason = complaint.getvalue().rpartition("error: ")[2].strip()
            raise ValueError(
                f"neither mgnmt train nor fairseq-train takes this: {reason}"
            ) from None
