"""Writing the clean text of every split, with none of valid or test in what is trained on."""

import random
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

from mgnmt_fairseq.pipeline.sources import Sources
from mgnmt_fairseq.text.corpora import Pair, ParallelCorpus, Tally, monolingual_lines

_MOST_HELD_OUT = 1000
_HELD_OUT_SHARE = 0.05


def write_clean_text(sources: Sources, folder: Path) -> list[str]:
    """Write SPLIT.LANG and mono.LANG, and return an account of what was read."""
    folder.mkdir()
    languages, tallies = sources.languages, dict[str, Tally]()

    def pairs_of(split: str) -> Iterator[tuple[Tally, Pair]]:
        for corpus in sources.parallel[split]:
            tally = tallies.setdefault(f"{split} pairs in {corpus}", Tally())
            yield from ((tally, pair) for pair in corpus.pairs(tally))

    held = {
        split: [pair for _, pair in pairs_of(split)]
        for split in sources.parallel
        if split != "train"
    }
    held_out = "valid" not in held
    if held_out:
        held["valid"] = _hold_out(sources.parallel["train"])
    reasons: list[dict[str, str]] = [{}, {}]  # why each sentence of a language cannot be trained on
    for split, pairs in held.items():
        write_lines([folder / f"{split}.{language}" for language in languages], pairs)
        reason = (
            "held out as valid, or repeating it"
            if held_out and split == "valid"
            else f"also in {split}"
        )
        for side in (0, 1):
            reasons[side] |= {pair[side]: reason for pair in pairs}

    def training_pairs() -> Iterator[Pair]:
        for tally, pair in pairs_of("train"):
            if reason := reasons[0].get(pair[0]) or reasons[1].get(pair[1]):
                tally.skipped[reason] += 1
            else:
                yield pair

    def training_lines(language: str) -> Iterator[tuple[str]]:
        for file in sources.monolingual[language]:
            tally = tallies.setdefault(f"{language} lines in {file}", Tally())
            for line in monolingual_lines(file, tally):
                if line in reasons[languages.index(language)]:
                    tally.skipped[f"also in {' or '.join(held)}"] += 1
                else:
                    yield (line,)

    if not write_lines([folder / f"train.{language}" for language in languages], training_pairs()):
        raise ValueError(
            f"{sources.parallel['train'][0]} has nothing left to train on: "
            f"every pair shares a sentence with {' or '.join(held)}"
        )
    for language, files in sources.monolingual.items():
        if not write_lines([folder / f"mono.{language}"], training_lines(language)):
            raise ValueError(f"{files[0]} has no line that is not also in {' or '.join(held)}")
    account = [f"{name}: {tally}" for name, tally in tallies.items()]
    return account + ([f"valid: {len(held['valid']):,} pairs held out"] if held_out else [])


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
