"""Reading a corpus once, however slow its format, and sampling it on the way."""

import random
from collections.abc import Iterator, Sequence
from pathlib import Path

from mgnmt_fairseq.prepare.checks.review import Reviewer
from mgnmt_fairseq.text.corpora import Pair, ParallelCorpus, Tally
from mgnmt_fairseq.text.files import line_writer, read_lines

_SAMPLE_SIZE = 2000
_SAMPLED_CHARACTERS = 1000  # of each sentence


class Reservoir:
    """A uniform sample of a stream of rows, which depends on the stream alone."""

    def __init__(self) -> None:
        self.rows: list[Sequence[str]] = []
        self._seen, self._random = 0, random.Random(0)

    def add(self, *texts: str) -> None:
        place = int(self._random.random() * (self._seen + 1))
        if self._seen < _SAMPLE_SIZE:
            place = self._seen
            self.rows.append(())
        if place < _SAMPLE_SIZE:
            self.rows[place] = [text[:_SAMPLED_CHARACTERS] for text in texts]
        self._seen += 1

    def side(self, place: int) -> list[str]:
        return [row[place] for row in self.rows]


class CachedCorpus:
    """The numbered pairs of a corpus, kept in the file `path` to be gone through many times."""

    def __init__(self, corpus: ParallelCorpus, path: Path) -> None:
        self.corpus, self._path = corpus, path
        self.tally, self.sample = Tally(), Reservoir()
        self.faults: dict[int, str] = {}  # why a pair is left out, by its place
        with line_writer(path) as write:
            for line, (first, second) in corpus.numbered_pairs(self.tally):
                self.sample.add(first, second)
                write(f"{line}\t{first}\t{second}")  # clean text has no tabs
        self.reviewer = Reviewer(corpus, [(first, second) for first, second in self.sample.rows])

    def __iter__(self) -> Iterator[tuple[int, Pair]]:
        for row in read_lines(self._path):
            line, first, second = row.split("\t")
            yield int(line), (first, second)
