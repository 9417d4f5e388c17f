"""`mgnmt translate`."""

import gc
import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from mgnmt_fairseq import load
from mgnmt_fairseq.cli import options


@click.command()
@click.argument("model", type=options.FOLDER)
@options.source
@options.target
@options.fast
@click.option("--beam", type=click.IntRange(1, 1000), metavar="N", help="[default: 5]")
@click.option("--nbest", type=click.IntRange(1, 1000), metavar="N", help="Candidates, with --json.")
@click.option("--json", "as_json", is_flag=True, help="An object a line, with each score's parts.")
@options.glossary
@options.encoding
@options.cpu
def translate(
    model: Path,
    nbest: int | None,
    as_json: bool,
    glossary: Path | None,
    encoding: str | None,
    device: str | None,
    **decoding: Any,
) -> None:
    """Translate standard input, a line for a line."""
    if nbest and not as_json:
        raise click.UsageError("--nbest needs --json, so that each line of input has one of output")

    with _without_garbage_collection():
        from mgnmt_fairseq.inference.glossary import read_glossary
        from mgnmt_fairseq.networks.kernels.process import set_up_for_decoding
        from mgnmt_fairseq.text.files import arriving_lines

        set_up_for_decoding()
        translator = load(model, device=device)

    def outputs(lines: Sequence[str], first_line: int) -> list[str]:
        if not as_json:
            return translator.translate(lines, first_line=first_line, **decoding)
        records = (
            {"translation": each[0].text if each else "", "candidates": [*map(asdict, each)]}
            for each in translator.nbest(lines, n=nbest or 1, first_line=first_line, **decoding)
        )
        return [json.dumps(record, ensure_ascii=False) for record in records]

    outputs([], 1)  # a wrong direction is refused before any input comes
    if glossary:
        direction = (decoding["source"], decoding["target"])
        decoding["glossary"] = read_glossary(glossary, direction, encoding)
    stdin: Any = sys.stdin.buffer
    stdout, done = sys.stdout.buffer, 0
    for lines in arriving_lines(stdin.read1, "the input", encoding):
        stdout.write("".join(f"{line}\n" for line in outputs(lines, done + 1)).encode())
        stdout.flush()
        done += len(lines)


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """For imports, whose objects all stay: going over torch's takes a fifth of the start."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
