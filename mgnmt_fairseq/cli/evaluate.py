"""`mgnmt evaluate`."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from mgnmt_fairseq.cli import options


@click.command(
    epilog=options.example("evaluate model/ baseline/ --test test.tsv", options.CORPUS_FORMATS)
)
@click.argument(
    "systems",
    nargs=-1,
    required=True,
    type=click.Path(exists=True, path_type=Path),
    metavar="MODEL [OTHER]...",
)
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
@options.glossary
@options.memory
@click.option(
    "--save",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="FOLDER",
    help="Write the translations here.",
)
@click.option("--overwrite", is_flag=True, help="Replace saved files even if they were edited.")
@click.option("--json", "as_json", is_flag=True, help="An object for each score.")
@options.encoding
@options.cpu
def evaluate(systems: Sequence[Path], as_json: bool, **settings: Any) -> None:
    """Score a model with sacreBLEU. Any OTHER is compared with it by a paired test.

    Each may also be a file of another system's translations, a line for each test sentence.
    """
    if settings["overwrite"] and not settings["save"]:
        raise click.UsageError("--overwrite needs --save")
    from mgnmt_fairseq.inference.evaluate import Evaluation
    from mgnmt_fairseq.networks.kernels.cpu import set_up_for_decoding

    set_up_for_decoding()
    width = max(len(str(system)) for system in systems)
    for results in Evaluation(systems, **settings).results():
        if as_json:
            click.echo("\n".join(json.dumps(asdict(each), ensure_ascii=False) for each in results))
            continue
        label = f"{results[0].direction}  {results[0].model.ljust(width)}"
        for result in results:
            chance = "" if result.p_value is None else f"p = {result.p_value:.4f}"
            columns = [label, f"{result.metric} {result.score:6.2f}"]
            click.echo(
                "  ".join([*columns, *[chance.ljust(10)] * (len(systems) > 1), result.signature])
            )
        click.echo(f"{label}  {_percentages(results[0].fidelity)}")
        if (recalled := results[0].lines_from_memory) is not None:
            click.echo(f"{label}  {recalled:,} of {results[0].lines:,} lines came from the memory")


def _percentages(shares: Mapping[str, float | None]) -> str:
    return ", ".join(f"{name} {share:.1%}" for name, share in shares.items() if share is not None)
