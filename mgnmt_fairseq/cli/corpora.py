"""The commands that make and judge corpora: `mgnmt align`, `prepare` and `score`."""

import sys
from array import array
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mgnmt_fairseq import load
from mgnmt_fairseq.cli import options

if TYPE_CHECKING:
    from mgnmt_fairseq.prepare.aligning.aligner import Drafter


@click.command(
    epilog=options.example(
        "align report.de.md report.en.md --langs de,en > pairs.tsv", options.DOCUMENT_FORMATS
    )
)
@click.argument("source", type=options.PATH)
@click.argument("target", type=options.PATH)
@click.option("--langs", required=True, metavar="A,B", help="Those of SOURCE and TARGET, as de,en.")
@click.option("--sentences", is_flag=True, help="Each line is one sentence, so split none.")
@click.option("--model", type=options.FOLDER, help="A model whose translations help to align.")
@options.encoding
@options.cpu
def align(
    source: Path,
    target: Path,
    langs: str,
    sentences: bool,
    model: Path | None,
    encoding: str | None,
    device: str | None,
) -> None:
    """Find the sentence pairs in a document and its translation, or in two folders of them.

    Prints a TSV that --train reads. Its score is the probability that a pair is aligned rightly.
    """
    if device and not model:
        raise click.UsageError("--cpu needs --model")

    from mgnmt_fairseq.prepare.aligning.aligner import aligned_pairs, find_documents
    from mgnmt_fairseq.text.languages import check_languages

    languages = [language.strip() for language in langs.split(",")]
    check_languages(languages)
    documents = find_documents([source, target], languages, encoding)
    draft = _drafter(model, languages, device) if model else None
    pairs = aligned_pairs(documents, languages, sentences, draft)
    rows = [[*languages, "score"], *([*pair, f"{score:.3f}"] for pair, score in pairs)]
    sys.stdout.buffer.writelines(("\t".join(row) + "\n").encode() for row in rows)


def _drafter(model: Path, languages: Sequence[str], device: str | None) -> "Drafter":
    from mgnmt_fairseq.networks.kernels.cpu import set_up_for_decoding
    from mgnmt_fairseq.text.languages import find_language

    set_up_for_decoding()
    translator = load(model, device=device)
    places = [find_language(language, translator.languages) for language in languages]
    names = [translator.languages[place] for place in places if place is not None]
    if len(set(names)) != 2:
        known = " and ".join(translator.languages)
        raise ValueError(f"{model} is a model of {known}, not of {' and '.join(languages)}")

    def draft(texts: Sequence[str], side: int) -> list[str]:
        direction = names[side], names[1 - side]
        if direction not in translator.directions:
            return []
        results = translator.translate_messages(texts, *direction, fast=True, beam=1)
        return [result.text for result in results]

    return draft


@click.command(
    epilog=options.example(
        "prepare --langs de,en --train memory.tmx --out data/", options.CORPUS_FORMATS
    )
)
@options.text
@click.option("--out", required=True, type=options.PATH, help="Folder to create.")
def prepare(out: Path, **text: Any) -> None:
    """Clean text, learn subwords, and binarise it for fairseq."""
    from mgnmt_fairseq.prepare.prepared import DATA_BIN, prepare

    click.echo("\n".join(prepare(options.find_sources(text), out).account))
    click.echo(f"The data for fairseq-train is {out / DATA_BIN}")


@click.command(
    epilog=options.example(
        "score model/ crawled.tsv --best 0.75 --out best > scores.jsonl", options.CORPUS_FORMATS
    )
)
@click.argument("model", type=options.FOLDER)
@click.argument("corpus", type=options.PATH)
@click.option(
    "--best",
    type=click.FloatRange(0, 1, min_open=True),
    metavar="SHARE",
    help="The share of the pairs to write to --out, as 0.75.",
)
@click.option("--out", type=options.PATH, metavar="PREFIX", help="Creates PREFIX.LANG for each.")
@options.encoding
@options.cpu
def score(
    model: Path,
    corpus: Path,
    best: float | None,
    out: Path | None,
    encoding: str | None,
    device: str | None,
) -> None:
    """Score each pair of CORPUS in both directions, to find those that are no translations.

    Prints a JSON object for each pair. Scores are log-probabilities, in nats a subword.
    """
    if (best is None) != (out is None):
        raise click.UsageError("--best and --out need each other")

    from mgnmt_fairseq.inference.evaluate import new_files, score_corpus, write_best
    from mgnmt_fairseq.networks.kernels.cpu import set_up_for_decoding
    from mgnmt_fairseq.text.corpora import ParallelCorpus

    set_up_for_decoding()
    translator = load(model, device=device)
    found = ParallelCorpus.find(corpus, translator.languages, encoding)
    paths = new_files(out, translator.languages) if out else []
    scores = array("f")
    for scored in score_corpus(translator, found):
        scores.append(scored.score)
        sys.stdout.buffer.write(f"{scored.to_json(translator.languages)}\n".encode())
    if best:
        write_best(found, scores, best, paths)
