"""Reading a corpus once, however slow its format, and sampling it on the way."""

import random
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

from mgnmt_fairseq.prepare.checks.review import Reviewer
from mgnmt_fairseq.text.corpora import Pair, ParallelCorpus, Place, Tally
from mgnmt_fairseq.text.files import line_writer, read_lines

_SAMPLE_SIZE = 2000
_SAMPLED_CHARACTERS = 1000  # of each sentence
_FEWEST_IN_YARDSTICK = 100  # pairs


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
    """The pairs of a corpus and their places, kept in the file `path` to be read many times."""

    def __init__(self, corpus: ParallelCorpus, path: Path, is_quiet: bool = False) -> None:
        self.corpus, self._path = corpus, path
        self.tally, self.sample = Tally(is_quiet=is_quiet), Reservoir()
        self.faults: dict[int, str] = {}  # why a pair is left out, by its number from 0
        self._parts = [name for name, _ in corpus.named_parts()]
        numbers = {name: number for number, name in enumerate(self._parts)}
        with line_writer(path) as write:
            for (line, part), (first, second) in corpus.placed_pairs(self.tally):
                self.sample.add(first, second)
                write(f"{line}\t{numbers[part]}\t{first}\t{second}")  # clean text has no tabs
        self.reviewer = Reviewer(corpus, [(first, second) for first, second in self.sample.rows])

    @cached_property
    def yardstick(self) -> Reviewer:
        """The judge of other text's language: the largest part, which no stray file can blur."""
        parts = self.tally.parts
        largest = max(parts, key=lambda name: parts[name].kept, default="")
        if not largest or parts[largest].kept < _FEWEST_IN_YARDSTICK:
            return self.reviewer
        sample = Reservoir()
        for place, pair in self:
            if place.part == largest:
                sample.add(*pair)
        return Reviewer(self.corpus, [(first, second) for first, second in sample.rows])

    def __iter__(self) -> Iterator[tuple[Place, Pair]]:
        for row in read_lines(self._path):
            line, part, first, second = row.split("\t")
            yield Place(int(line), self._parts[int(part)]), (first, second)
