"""`mgnmt score`."""

import sys
from array import array
from pathlib import Path

import click

from mgnmt_fairseq import load
from mgnmt_fairseq.cli import options


@click.command()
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

    from mgnmt_fairseq.inference.corpus_scores import new_files, score_corpus, write_best
    from mgnmt_fairseq.networks.kernels.process import set_up_for_decoding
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
