"""The options that several commands share, such as those that name the text to learn from."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from mgnmt_fairseq.prepare.sources import Sources

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

PATH = click.Path(path_type=Path)
FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
CORPUS_FORMATS = (
    "A CORPUS may be line-aligned text, TSV, CSV, xlsx, JSONL, Parquet, TMX, XLIFF, PO, WMT's XML, "
    "or two files of an app's strings. Any of them may be compressed."
)
DOCUMENT_FORMATS = (
    "A file may be PO, XLIFF, HTML, Markdown, SRT, WebVTT, ASS, plain text, or an app's strings in "
    "JSON, Android XML, .properties or Fluent."
)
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


def example(command: str, formats: str = "") -> str:
    """The end of a command's help. click does not wrap a paragraph that follows \\b."""
    return f"{formats}\n\n\b\nExample:\n  mgnmt {command}".lstrip()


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


def _split_mono(
    _ctx: click.Context, _param: click.Parameter, values: Sequence[str]
) -> list[tuple[str, Path]]:
    found = []
    for value in values:
        language, _, path = value.partition("=")
        if not (language and path):
            raise click.BadParameter(f"expected LANG=FILE, as de=news.de.gz, not {value}")
        found.append((language, Path(path).expanduser()))
    return found


def _corpus(name: str, purpose: str) -> Decorator:
    return click.option(name, type=PATH, multiple=True, metavar="CORPUS", help=purpose)


_mono = click.option(
    "--mono",
    multiple=True,
    metavar="LANG=FILE",
    callback=_split_mono,
    help="Monolingual sentences or paragraphs: a file, folder, pattern or zip. May be repeated.",
)
_test = _corpus("--test", "Parallel text to binarise, and to keep out of training.")
_checks = together(
    click.option(
        "--insist",
        is_flag=True,
        help="Go on with text that seems misaligned or in the wrong language.",
    ),
    click.option(
        "--keep-all-pairs", is_flag=True, help="Leave out no pair for its content or for repeating."
    ),
)

text = together(
    click.option("--langs", metavar="A,B", help="The two languages, as de,en."),
    _corpus("--train", f"Parallel text: {CORPUS_HELP} May be repeated."),
    _corpus("--valid", "Parallel text to tune on.  [default: some of --train]"),
    _test,
    _mono,
    encoding,
    _checks,
    click.option(
        "--exact-pairs",
        is_flag=True,
        help="Train on the pairs exactly as they are, and learn the subwords from them alone.",
    ),
    click.option(
        "--subwords",
        type=click.Choice(["sentencepiece", "subword-nmt"]),
        help="[default: sentencepiece]",
    ),
    click.option("--vocabulary", type=click.Choice(["joint", "separate"]), help="[default: joint]"),
    click.option(
        "--vocab-size",
        type=click.IntRange(1),
        metavar="N",
        help="Subwords in a vocabulary.  [default: fitted to the text]",
    ),
)

new_domain = together(
    _corpus("--train", f"New pairs, to join those of MODEL: {CORPUS_HELP} May be repeated."),
    _mono,
    _corpus("--valid", "Pairs to tune on.  [default: some of --train, or else those of MODEL]"),
    _test,
    encoding,
    _checks,
)


def find_sources(text: dict[str, Any]) -> "Sources":
    from mgnmt_fairseq.prepare.sources import Sources

    for name in ("langs", "train"):
        if not text[name]:
            raise click.UsageError(f"Missing option '--{name}'.")
    return Sources.find(**{name: value for name, value in text.items() if value})
