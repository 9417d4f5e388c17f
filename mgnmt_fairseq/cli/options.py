"""The options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

PATH = click.Path(path_type=Path)
FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
CORPUS_HELP = (
    "the PREFIX of PREFIX.LANG, one file with both languages such as a TSV or TMX, or a folder, "
    "a quoted pattern or a zip of many."
)


def _check_encoding(_ctx: click.Context, _param: click.Parameter, name: str | None) -> str | None:
    try:
        "a".encode(name or "utf-8")
    except LookupError:
        raise click.BadParameter(f"there is no encoding called {name}") from None
    return name


def together(*options: Decorator) -> Decorator:
    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


encoding = click.option(
    "--encoding",
    metavar="NAME",
    callback=_check_encoding,
    help="Of files without a byte order mark that are not UTF-8.",
)
fast = click.option("--fast", is_flag=True, help="One plain pass, without LMs or reranking.")
glossary = click.option(
    "--glossary", type=PATH, metavar="FILE", help="Terms with the translations that they must get."
)
memory = click.option(
    "--memory",
    type=PATH,
    multiple=True,
    metavar="CORPUS",
    help="Parallel text whose translations are reused for exact matches. May be repeated.",
)
cpu = click.option(
    "--cpu", "device", flag_value="cpu", default=None, help="Use no GPU, even if there is one."
)

source = click.option("--from", "source", required=True, metavar="LANG", help="Source language.")
target = click.option("--to", "target", required=True, metavar="LANG", help="Target language.")
