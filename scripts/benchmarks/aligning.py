"""How well `mgnmt align` finds the pairs of a corpus after some were dropped and some merged.

python scripts/benchmarks/aligning.py corpus/valid --langs en,fr
"""

import json
import random
import time
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import click

from mgnmt_fairseq.prepare.aligning.aligner import align
from mgnmt_fairseq.prepare.aligning.evidence import Sentence, Texts
from mgnmt_fairseq.text.corpora import Pair, ParallelCorpus, Tally
from mgnmt_fairseq.text.files import read_lines

Places = tuple[tuple[int, ...], ...]  # the sentences of a bead on each side, counted from 0

_DROPPED = _MERGED = 0.1


@click.command()
@click.argument("prefix", type=Path)
@click.option("--langs", required=True, metavar="A,B")
@click.option("--gold", type=Path, help="Lines such as [0]:[0, 1], in place of any damage.")
@click.option("--size", default=1000, show_default=True, help="Pairs in a document.")
@click.option("--documents", default=1, show_default=True, help="Each is aligned on its own.")
def main(prefix: Path, langs: str, gold: Path | None, size: int, documents: int) -> None:
    """Print strict precision, recall and F1: a pair must have exactly the right sentences."""
    languages = langs.split(",")
    if gold:
        cases = [_annotated([Path(f"{prefix}.{language}") for language in languages], gold)]
    else:
        pairs = ParallelCorpus.find(prefix, languages, None).pairs(Tally())
        cases = [_damaged(islice(pairs, size), seed) for seed in range(1, documents + 1)]
    hits = found = wanted = 0
    start = time.process_time()
    for texts, right in cases:
        (beads,) = align([texts])
        hits += sum(tuple(map(tuple, bead.sides)) in right for bead in beads)
        found, wanted = found + len(beads), wanted + len(right)
    print(
        f"precision {hits / max(found, 1):.3f}, recall {hits / wanted:.3f}, "
        f"F1 {2 * hits / (found + wanted):.3f}, {time.process_time() - start:.1f} CPU seconds"
    )


def _annotated(paths: Sequence[Path], gold: Path) -> tuple[Texts, set[Places]]:
    first, second = ([Sentence(line.strip()) for line in read_lines(path)] for path in paths)
    beads = (tuple(tuple(json.loads(x)) for x in line.split(":")) for line in read_lines(gold))
    return (first, second), set(filter(all, beads))


def _damaged(pairs: Iterator[Pair], seed: int) -> tuple[Texts, set[Places]]:
    """One side of a tenth of the pairs is dropped, and of another tenth is joined to the next."""
    chance, right = random.Random(seed), set[Places]()
    texts: tuple[list[Sentence], list[Sentence]] = [], []
    for pair in pairs:
        lot, side, bead = chance.random(), chance.randrange(2), [[text] for text in pair]
        if lot < _DROPPED:
            bead[side] = []
        elif lot < _DROPPED + _MERGED and (following := next(pairs, None)):
            bead = [list(both) for both in zip(pair, following, strict=True)]
            bead[side] = [" ".join(bead[side])]
        places = []
        for sentences, added in zip(texts, bead, strict=True):
            places.append(tuple(range(len(sentences), len(sentences) + len(added))))
            sentences += map(Sentence, added)
        right.add(tuple(places))
    return texts, set(filter(all, right))


if __name__ == "__main__":
    main()
