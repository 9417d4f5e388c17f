"""The options that name the text to learn from."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mgnmt_fairseq.cli.options import CORPUS_HELP, PATH, Decorator, encoding, together

if TYPE_CHECKING:
    from mgnmt_fairseq.prepare.sources import Sources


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
