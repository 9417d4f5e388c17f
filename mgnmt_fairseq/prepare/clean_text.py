"""Writing the clean text of every split, with none of valid or test in what is trained on."""

import random
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

from mgnmt_fairseq.prepare.sources import Sources
from mgnmt_fairseq.text.corpora import Pair, ParallelCorpus, Tally, monolingual_lines

_MOST_HELD_OUT = 1000
_HELD_OUT_SHARE = 0.05


def write_clean_text(sources: Sources, folder: Path) -> list[str]:
    """Write SPLIT.LANG and mono.LANG, and return an account of what was read."""
    folder.mkdir()
    sieve = _Sieve(sources)

    def paths(split: str) -> list[Path]:
        return [folder / f"{split}.{language}" for language in sources.languages]

    for split, pairs in sieve.held.items():
        write_lines(paths(split), pairs)
    if not write_lines(paths("train"), sieve.training_pairs()):
        raise ValueError(
            f"{sources.parallel['train'][0]} has nothing left to train on: "
            f"every pair has a sentence that is {sieve.overlap}"
        )
    for language, files in sources.monolingual.items():
        lines = ([line] for line in sieve.training_lines(language))
        if not write_lines([folder / f"mono.{language}"], lines):
            raise ValueError(f"every line of {files[0]} is {sieve.overlap}")
    return sieve.account()


class _Sieve:
    """Holds valid and test, and lets through the text that shares no sentence with them."""

    def __init__(self, sources: Sources) -> None:
        self.sources = sources
        self.tallies: dict[str, Tally] = {}
        splits = [split for split in sources.parallel if split != "train"]
        self.held = {split: [pair for _, pair in self._read(split)] for split in splits}
        reasons = {split: f"also in {split}" for split in splits}
        if "valid" not in splits:
            self.held["valid"] = _hold_out(sources.parallel["train"])
            reasons["valid"] = "held out as valid, or repeating it"
        self.overlap = f"also in {' or '.join(self.held)}"
        # For each language, why a sentence cannot be trained on.
        self.barred = [
            {pair[side]: reasons[split] for split in self.held for pair in self.held[split]}
            for side in (0, 1)
        ]

    def training_pairs(self) -> Iterator[Pair]:
        for tally, pair in self._read("train"):
            if reason := self.barred[0].get(pair[0]) or self.barred[1].get(pair[1]):
                tally.skipped[reason] += 1
            else:
                yield pair

    def training_lines(self, language: str) -> Iterator[str]:
        barred = self.barred[self.sources.languages.index(language)]
        for file in self.sources.monolingual[language]:
            tally = self.tallies.setdefault(f"{language} lines in {file}", Tally())
            for line in monolingual_lines(file, tally):
                if line in barred:
                    tally.skipped[self.overlap] += 1
                else:
                    yield line

    def account(self) -> list[str]:
        lines = [f"{name}: {tally}" for name, tally in self.tallies.items()]
        if "valid" not in self.sources.parallel:
            lines.append(f"valid: {len(self.held['valid']):,} pairs held out")
        return lines

    def _read(self, split: str) -> Iterator[tuple[Tally, Pair]]:
        for corpus in self.sources.parallel[split]:
            tally = self.tallies.setdefault(f"{split} pairs in {corpus}", Tally())
            yield from ((tally, pair) for pair in corpus.pairs(tally))


def write_lines(paths: Sequence[Path], rows: Iterable[Sequence[str]]) -> int:
    """Write aligned files, and return the number of lines in each."""
    count = 0
    with ExitStack() as stack:
        files = [stack.enter_context(p.open("w", encoding="utf-8", newline="\n")) for p in paths]
        for row in rows:
            count += 1
            for file, line in zip(files, row, strict=True):
                file.write(line + "\n")
    return count


def read_lines(path: Path) -> Iterator[str]:
    with path.open(encoding="utf-8", newline="\n") as file:
        yield from (line.removesuffix("\n") for line in file)


def _hold_out(corpora: Sequence[ParallelCorpus]) -> list[Pair]:
    """A sample that depends on the text alone, drawn in one pass."""
    chance, count = random.Random(0), 0
    reservoir: list[Pair] = []
    for corpus in corpora:
        for pair in corpus.pairs(Tally()):
            place, count = chance.randrange(count + 1), count + 1
            if len(reservoir) < _MOST_HELD_OUT:
                reservoir.insert(place, pair)
            elif place < _MOST_HELD_OUT:
                reservoir[place] = pair
    return reservoir[: max(round(count * _HELD_OUT_SHARE), 1)]
