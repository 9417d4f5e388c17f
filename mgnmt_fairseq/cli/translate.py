"""`mgnmt translate`."""

import gc
import io
import json
import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, cast

import click

from mgnmt_fairseq import load
from mgnmt_fairseq.cli import options

if TYPE_CHECKING:
    from mgnmt_fairseq.documents.files import InputFile
    from mgnmt_fairseq.documents.progress import Translate

logger = logging.getLogger(__name__)

_FILE = click.Path(dir_okay=False, path_type=Path)
_IF_KNOWN = "language, unless the other one, the file or the model settles it."


@click.command()
@click.argument("model", type=options.FOLDER)
@click.option("--from", "source", metavar="LANG", help=f"Source {_IF_KNOWN}")
@click.option("--to", "target", metavar="LANG", help="Target language, likewise.")
@click.option("--input", "input_path", type=_FILE, help="PO, XLIFF, SRT, HTML or plain text.")
@click.option("--output", type=_FILE, help="For that file's translation.  [default: stdout]")
@options.fast
@click.option("--beam", type=click.IntRange(1, 1000), metavar="N", help="[default: 5]")
@click.option("--nbest", type=click.IntRange(1, 1000), metavar="N", help="Candidates, with --json.")
@click.option("--json", "as_json", is_flag=True, help="An object a line, with each score's parts.")
@options.glossary
@options.encoding
@options.cpu
def translate(
    model: Path,
    source: str | None,
    target: str | None,
    input_path: Path | None,
    output: Path | None,
    fast: bool,
    beam: int | None,
    nbest: int | None,
    as_json: bool,
    glossary: Path | None,
    encoding: str | None,
    device: str | None,
) -> None:
    """Translate standard input, a line for a line, or the text in a file."""
    if nbest and not as_json:
        raise click.UsageError("--nbest needs --json, so that each line of input has one of output")
    if as_json and input_path:
        raise click.UsageError("--json is for lines on standard input, not for --input")
    if output and not input_path:
        raise click.UsageError("--output needs --input")

    file = _opened(input_path, encoding, output) if input_path else None
    with _without_garbage_collection():
        from mgnmt_fairseq.documents.direction import choose_direction
        from mgnmt_fairseq.inference.glossary import read_glossary
        from mgnmt_fairseq.networks.kernels.process import set_up_for_decoding

        set_up_for_decoding()
        translator = load(model, device=device)
    stated = file.content.stated_directions if file else []
    direction = choose_direction(translator.directions, source, target, stated)
    terms = read_glossary(glossary, direction, encoding) if glossary else None

    def outputs(lines: Sequence[str], first: int) -> list[str]:
        if not as_json:
            return translator.translate(
                lines, *direction, fast=fast, beam=beam, glossary=terms, first_line=first
            )
        found = translator.nbest(
            lines, *direction, n=nbest or 1, fast=fast, beam=beam, glossary=terms, first_line=first
        )
        records = (
            {"translation": each[0].text if each else "", "candidates": [*map(asdict, each)]}
            for each in found
        )
        return [json.dumps(record, ensure_ascii=False) for record in records]

    outputs([], 1)  # wrong settings are refused before any input comes
    if file:
        _translate_file(file, direction, outputs, output)
    else:
        _translate_standard_input(outputs, encoding)


def _opened(path: Path, encoding: str | None, output: Path | None) -> "InputFile":
    from mgnmt_fairseq.documents.files import InputFile

    file = InputFile(path, encoding)
    if output:
        file.check_output(output)
    return file


def _translate_file(
    file: "InputFile", direction: tuple[str, str], outputs: "Translate", output: Path | None
) -> None:
    from mgnmt_fairseq.documents.progress import translate_document

    document = file.document(*direction)
    text = translate_document(document, outputs)
    if output:
        file.save(text, output)
    else:
        sys.stdout.buffer.write(file.encoded(text))
    if file.type.is_bilingual:
        logger.info(f"new translations, marked for review: {len(document.passages):,}")


def _translate_standard_input(outputs: "Translate", encoding: str | None) -> None:
    from mgnmt_fairseq.documents.progress import Progress
    from mgnmt_fairseq.text.files import arriving_lines

    stdin, stdout = cast(io.BufferedReader, sys.stdin.buffer), sys.stdout.buffer
    is_watched = stdin.isatty() or stdout.isatty()  # a bar would get between the lines
    with closing(Progress(outputs, None, shown=not is_watched)) as progress:
        for lines in arriving_lines(stdin.read1, "the input", encoding):
            for group in progress.translated(lines):
                stdout.write("".join(f"{line}\n" for line in group).encode())
                stdout.flush()


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """For imports, whose objects all stay: going over torch's takes a fifth of the start."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
