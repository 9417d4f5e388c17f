"""The commands that use a model: translate, evaluate and export."""

import json
import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from mgnmt_fairseq import load
from mgnmt_fairseq.cli import options

source = click.option("--from", "source", required=True, metavar="LANG", help="Source language.")
target = click.option("--to", "target", required=True, metavar="LANG", help="Target language.")


@click.command()
@click.argument("model", type=options.FOLDER)
@source
@target
@options.fast
@click.option("--beam", type=click.IntRange(1, 1000), metavar="N", help="[default: 5]")
@click.option("--nbest", type=click.IntRange(1, 1000), metavar="N", help="Candidates, with --json.")
@click.option("--json", "as_json", is_flag=True, help="An object a line, with each score's parts.")
@options.encoding
@options.cpu
def translate(
    model: Path,
    nbest: int | None,
    as_json: bool,
    encoding: str | None,
    device: str | None,
    **decoding: Any,
) -> None:
    """Translate standard input, a line for a line."""
    if nbest and not as_json:
        raise click.UsageError("--nbest needs --json, so that each line of input has one of output")

    from mgnmt_fairseq.text.files import arriving_lines

    translator = load(model, device=device)

    def outputs(lines: Sequence[str]) -> list[str]:
        if not as_json:
            return translator.translate(lines, **decoding)
        records = (
            {"translation": each[0].text if each else "", "candidates": [*map(asdict, each)]}
            for each in translator.nbest(lines, n=nbest or 1, **decoding)
        )
        return [json.dumps(record, ensure_ascii=False) for record in records]

    outputs([])  # a wrong direction is refused before any input comes
    stdin: Any = sys.stdin.buffer
    stdout = sys.stdout.buffer
    for lines in arriving_lines(stdin.read1, "the input", encoding):
        stdout.write("".join(f"{line}\n" for line in outputs(lines)).encode())
        stdout.flush()


@click.command()
@click.argument("models", nargs=-1, required=True, type=options.FOLDER, metavar="MODEL [OTHER]...")
@click.option(
    "--test",
    required=True,
    type=options.PATH,
    metavar="CORPUS",
    help=f"Text: {options.CORPUS_HELP}",
)
@click.option("--from", "source", metavar="LANG", help="Only the direction from this language.")
@click.option("--to", "target", metavar="LANG", help="Only the direction to this language.")
@options.fast
@click.option("--json", "as_json", is_flag=True, help="An object for each score.")
@options.encoding
@options.cpu
def evaluate(
    models: Sequence[Path],
    test: Path,
    as_json: bool,
    encoding: str | None,
    device: str | None,
    **decoding: Any,
) -> None:
    """Score a model with sacreBLEU. Any OTHER is compared with it by paired bootstrap."""
    from mgnmt_fairseq.pipeline.evaluate import evaluate, read_pairs

    translators = [(str(model), load(model, device=device)) for model in models]
    pairs = read_pairs(test, translators[0][1].languages, encoding)
    width = max(len(name) for name, _ in translators)
    for result in evaluate(translators, pairs, **decoding):
        chance = "" if result.p_value is None else f"p = {result.p_value:.3f}"
        columns = [
            result.direction,
            result.model.ljust(width),
            f"{result.metric} {result.score:6.2f}",
        ]
        line = "  ".join([*columns, *[chance.ljust(9)] * (len(models) > 1), result.signature])
        click.echo(json.dumps(asdict(result), ensure_ascii=False) if as_json else line)


@click.command()
@click.argument("checkpoint", type=click.Path(exists=True, path_type=Path))
@source
@target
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
        from mgnmt_fairseq.pipeline.export import export_checkpoint
    except ModuleNotFoundError as error:
        if error.name != "ctranslate2":
            raise
        raise click.ClickException("exporting needs CTranslate2: pip install ctranslate2") from None
    export_checkpoint(checkpoint, source, target, out, data, quantization)
