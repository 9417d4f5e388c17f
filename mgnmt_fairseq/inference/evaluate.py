"""`mgnmt evaluate` scores systems on a test set, and `mgnmt score` the pairs of a corpus."""

import json
import logging
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress, islice
from pathlib import Path

import numpy as np

from mgnmt_fairseq.atomic import remember_output, replacing, require_replaceable
from mgnmt_fairseq.inference.glossary import read_glossary
from mgnmt_fairseq.inference.memory import Memory, read_memories
from mgnmt_fairseq.inference.results import Result
from mgnmt_fairseq.inference.translator import Translator
from mgnmt_fairseq.text.cleaning import clean
from mgnmt_fairseq.text.corpora import Pair, ParallelCorpus, Place, Tally, twin_key
from mgnmt_fairseq.text.files import TextFile, write_lines
from mgnmt_fairseq.text.languages import find_directions, find_language
from mgnmt_fairseq.text.scoring import fidelity, p_values, scores

logger = logging.getLogger(__name__)

_Direction = tuple[str, str]

_PAIRS_AT_ONCE = 2000


@dataclass(frozen=True)
class Measurement:
    model: str
    direction: str
    metric: str
    score: float
    signature: str
    p_value: float | None  # of the difference from the first system
    fidelity: Mapping[str, float | None]
    lines: int
    lines_from_memory: int | None  # None for a file, or if no memory was given


@dataclass(frozen=True)
class Evaluation:
    """`systems` are model folders, or files with a translation of each test sentence."""

    systems: Sequence[Path]
    test: Path
    source: str | None = None
    target: str | None = None
    fast: bool = False
    glossary: Path | None = None
    memory: Sequence[Path] = ()
    save: Path | None = None  # a folder for the models' translations
    overwrite: bool = False
    encoding: str | None = None
    device: str | None = None

    def results(self) -> Iterator[list[Measurement]]:
        """Yields the measurements of one direction and system at a time, one for each metric."""
        models = {path: Translator(path, self.device) for path in self.systems if path.is_dir()}
        languages = self._languages(models)
        both_ways = [languages, languages[::-1]]
        directions = find_directions(both_ways, self.source, self.target)
        directions = [each for each in directions if _all_translate(models, each)] or directions
        pairs = read_pairs(self.test, languages, self.encoding)
        memories = read_memories(self.memory, both_ways, self.encoding)
        files = {p: self._read(p, pairs, directions) for p in self.systems if p not in models}
        saved = self._files_to_save(list(models), directions)
        for folder, model in models.items():
            _warn_of_overlap(folder, model.languages, languages, pairs)
        for direction in directions:
            side = both_ways.index(direction)
            lines, references = ([pair[place] for pair in pairs] for place in (side, 1 - side))
            outputs, recalled = dict(files), {}
            for folder, found in self._translations(models, lines, direction, memories[direction]):
                outputs[folder] = [result.text for result in found]
                recalled[folder] = sum(result.origin == "memory" for result in found)
                if saved:
                    _save(outputs[folder], saved[folder, direction])
            for place, system in enumerate(self.systems):
                first, output = outputs[self.systems[0]], outputs[system]
                chances = p_values(first, output, references, direction[1]) if place else {}
                names, shares = (
                    (str(system), "-".join(direction)),
                    fidelity(lines, output, references),
                )
                counts = len(lines), recalled.get(system) if self.memory else None
                yield [
                    Measurement(*names, metric, *score, chances.get(metric), shares, *counts)
                    for metric, score in scores(output, references, direction[1]).items()
                ]

    def _languages(self, models: Mapping[Path, Translator]) -> _Direction:
        if models:
            first, second = next(iter(models.values())).languages
            return first, second
        if self.fast or self.glossary or self.memory or self.save:
            raise ValueError(
                "--fast, --glossary, --memory and --save need a model to translate with"
            )
        if not (self.source and self.target):
            raise ValueError("to score files alone, give their direction with --from and --to")
        return self.source, self.target

    def _read(
        self, path: Path, pairs: Sequence[Pair], directions: Sequence[_Direction]
    ) -> list[str]:
        if len(directions) > 1:
            raise ValueError(f"{path} is in one language: say which with --to")
        lines = [*map(clean, TextFile(path, self.encoding).lines())]
        while len(lines) > len(pairs) and not lines[-1]:
            lines.pop()
        if len(lines) != len(pairs):
            raise ValueError(
                f"{path} has {len(lines):,} lines, but {self.test} has {len(pairs):,} pairs "
                "with text on both sides"
            )
        return lines

    def _files_to_save(
        self, folders: Sequence[Path], directions: Sequence[_Direction]
    ) -> dict[tuple[Path, _Direction], Path]:
        """Names the file for each model and direction, and refuses any that holds a user's work."""
        if not self.save:
            return {}
        names = [folder.resolve().name for folder in folders]
        if len(set(names)) < len(names):
            names = [f"{name}-{number}" for number, name in enumerate(names, start=1)]
        paths = {
            (folder, direction): self.save / f"{name}.{'-'.join(direction)}.txt"
            for folder, name in zip(folders, names, strict=True)
            for direction in directions
        }
        if not self.overwrite:
            for path in paths.values():
                require_replaceable(path)
        self.save.mkdir(parents=True, exist_ok=True)
        return paths

    def _translations(
        self,
        models: Mapping[Path, Translator],
        lines: Sequence[str],
        direction: _Direction,
        memory: Memory,
    ) -> Iterator[tuple[Path, Sequence[Result]]]:
        terms = read_glossary(self.glossary, direction, self.encoding) if self.glossary else None
        for folder, model in models.items():
            results = model.translate_messages(
                lines, *direction, fast=self.fast, glossary=terms, memory=memory
            )
            _count_faults(results, f"{'-'.join(direction)}, {folder}")
            yield folder, results


def _count_faults(results: Sequence[Result], system: str) -> None:
    """Warn once of each kind of fault, since a line for each would bury the scores."""
    lines = defaultdict(list)
    for number, result in enumerate(results, start=1):
        for fault in result.faults:
            lines[fault].append(number)
    for fault, (first, *others) in lines.items():
        more = f" and {len(others):,} more" if others else ""
        logger.warning(f"{system}, line {first:,}{more}: {fault.value}")


def _save(lines: Sequence[str], path: Path) -> None:
    with replacing(path) as file:
        file.write("".join(f"{line}\n" for line in lines).encode())
    remember_output(path)


def _all_translate(models: Mapping[Path, Translator], direction: _Direction) -> bool:
    """Whether each model has `direction`. An exported or imported one may have only the other."""
    sources = ([source for source, _ in model.directions] for model in models.values())
    return all(find_language(direction[0], each) is not None for each in sources)


def read_pairs(path: Path, languages: Sequence[str], encoding: str | None) -> list[Pair]:
    corpus, tally = ParallelCorpus.find(path, languages, encoding), Tally()
    pairs = list(corpus.pairs(tally))
    logger.info(f"pairs in {corpus.account(tally)}")
    return pairs


def _warn_of_overlap(
    folder: Path, its_languages: Sequence[str], languages: Sequence[str], pairs: Sequence[Pair]
) -> None:
    """Warns if the model was trained on test sentences, as far as its folder still shows."""
    seen: list[set[str]] = [set(), set()]
    for language in its_languages:
        if (side := find_language(language, languages)) is not None:
            tested = {twin_key(pair[side]) for pair in pairs}
            for path in (folder / "text" / f"{stem}.{language}" for stem in ("train", "mono")):
                if path.is_file():
                    lines = map(clean, TextFile(path, None).lines())
                    seen[side] |= tested.intersection(map(twin_key, lines))
    if count := sum(twin_key(x) in seen[0] or twin_key(y) in seen[1] for x, y in pairs):
        logger.warning(
            f"{count:,} of the {len(pairs):,} test pairs have a sentence that {folder} was "
            "trained on, which raises its scores"
        )


@dataclass(frozen=True)
class ScoredPair:
    place: Place
    pair: Pair
    forward: float  # log-probability of the second side given the first, in nats a subword
    backward: float

    @property
    def score(self) -> float:
        return (self.forward + self.backward) / 2

    def to_json(self, languages: Sequence[str]) -> str:
        """The pair and its scores as a line of JSON, which can be read as a corpus again."""
        first, second = languages
        scores = {
            "score": self.score,
            f"{first}-{second}": self.forward,
            f"{second}-{first}": self.backward,
        }
        rounded = {key: round(x, 4) if math.isfinite(x) else None for key, x in scores.items()}
        texts = dict(zip(languages, self.pair, strict=True))
        line, part = self.place
        place = {"file": part, "line": line} if part else {"line": line}
        return json.dumps({**place, **rounded, "translation": texts}, ensure_ascii=False)


def score_corpus(translator: Translator, corpus: ParallelCorpus) -> Iterator[ScoredPair]:
    """Score the pairs in order. One that is too long for the model scores minus infinity."""
    tally = Tally()
    placed = corpus.placed_pairs(tally)
    while batch := list(islice(placed, _PAIRS_AT_ONCE)):
        pairs = [pair for _, pair in batch]
        forward = _scores(translator, pairs, *corpus.languages)
        backward = _scores(translator, [(y, x) for x, y in pairs], *corpus.languages[::-1])
        for (place, pair), *both_ways in zip(batch, forward, backward, strict=True):
            yield ScoredPair(place, pair, *both_ways)
    logger.info(f"pairs in {corpus.account(tally)}")


def _scores(translator: Translator, pairs: Sequence[Pair], source: str, target: str) -> list[float]:
    try:
        return translator.score([x for x, _ in pairs], [y for _, y in pairs], source, target)
    except ValueError:  # one of them is too long
        if len(pairs) == 1:
            logger.warning(f"{pairs[0][0][:40]!r} is too long to score, and counts as the worst")
            return [-math.inf]
    halves = pairs[: len(pairs) // 2], pairs[len(pairs) // 2 :]
    return [score for half in halves for score in _scores(translator, half, source, target)]


def new_files(prefix: Path, languages: Sequence[str]) -> list[Path]:
    """The path PREFIX.LANG for each language. One that exists is refused before any scoring."""
    paths = [Path(f"{prefix}.{language}") for language in languages]
    if taken := [path for path in paths if path.exists() or path.is_symlink()]:
        raise FileExistsError(f"{taken[0]} exists: choose another --out")
    paths[0].parent.mkdir(parents=True, exist_ok=True)
    return paths


def write_best(
    corpus: ParallelCorpus, scores: Sequence[float], share: float, paths: Sequence[Path]
) -> None:
    """Write the pairs with the highest `scores`, in the corpus's order."""
    best = np.argsort(-np.asarray(scores), kind="stable")[: max(round(share * len(scores)), 1)]
    is_kept = np.zeros(len(scores), dtype=bool)
    is_kept[best] = True
    try:
        write_lines(paths, compress(corpus.pairs(Tally()), is_kept))
    except BaseException:
        for path in paths:
            path.unlink(missing_ok=True)
        raise
    logger.info(
        f"Wrote {len(best):,} of {len(scores):,} pairs, down to a score of {scores[best[-1]]:.2f}, "
        f"to {' and '.join(map(str, paths))}"
    )
