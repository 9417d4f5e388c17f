"""`mgnmt evaluate`."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from mgnmt_fairseq import load
from mgnmt_fairseq.cli import options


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
    """Score a model with sacreBLEU. Any OTHER is compared with it by a paired test."""
    from mgnmt_fairseq.inference.evaluate import evaluate, read_pairs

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
