"""`mgnmt evaluate`: the scores of models and of other systems' outputs, against each other."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from mgnmt_fairseq.atomic import replacing
from mgnmt_fairseq.inference.glossary import read_glossary
from mgnmt_fairseq.inference.translator import Translator
from mgnmt_fairseq.text.cleaning import clean
from mgnmt_fairseq.text.corpora import Pair, ParallelCorpus, Tally
from mgnmt_fairseq.text.files import TextFile
from mgnmt_fairseq.text.languages import find_language
from mgnmt_fairseq.text.scoring import fidelity, p_values, scores

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Result:
    model: str
    direction: str
    metric: str
    score: float
    signature: str
    p_value: float | None  # of the difference from the first system
    fidelity: Mapping[str, float | None]


@dataclass(frozen=True)
class Evaluation:
    """`systems` are model folders, or files with a translation of each test sentence."""

    systems: Sequence[Path]
    test: Path
    source: str | None = None
    target: str | None = None
    fast: bool = False
    glossary: Path | None = None
    save: Path | None = None  # a folder for the models' translations
    encoding: str | None = None
    device: str | None = None

    def results(self) -> Iterator[list[Result]]:
        """For each direction and system, a result for each metric."""
        models = {path: Translator(path, self.device) for path in self.systems if path.is_dir()}
        languages = self._languages(models)
        sides = self._sides(languages)
        if len(sides) > 1:
            sides = [side for side in sides if _all_read(models, languages[side])] or sides
        pairs = read_pairs(self.test, languages, self.encoding)
        files = {
            path: self._read(path, pairs, sides) for path in self.systems if path not in models
        }
        for folder, model in models.items():
            _warn_of_overlap(folder, model.languages, languages, pairs)
        for side in sides:
            lines, references = ([pair[place] for pair in pairs] for place in (side, 1 - side))
            direction = languages[side], languages[1 - side]
            outputs = files | self._translations(models, lines, direction)
            for place, system in enumerate(self.systems):
                first, output = outputs[self.systems[0]], outputs[system]
                chances = p_values(first, output, references, direction[1]) if place else {}
                shares = fidelity(lines, output, references)
                yield [
                    Result(
                        str(system), "-".join(direction), name, *score, chances.get(name), shares
                    )
                    for name, score in scores(output, references, direction[1]).items()
                ]

    def _languages(self, models: Mapping[Path, Translator]) -> Sequence[str]:
        if models:
            return next(iter(models.values())).languages
        if self.fast or self.glossary or self.save:
            raise ValueError("--fast, --glossary and --save need a model to translate with")
        if not (self.source and self.target):
            raise ValueError("to score files alone, give their direction with --from and --to")
        return self.source, self.target

    def _sides(self, languages: Sequence[str]) -> list[int]:
        """The places in `languages` of those to translate from."""
        sides = [
            side
            for side in (0, 1)
            if (self.source is None or find_language(self.source, languages) == side)
            and (self.target is None or find_language(self.target, languages) == 1 - side)
        ]
        if not sides:
            raise ValueError(f"--from and --to must each be one of {' and '.join(languages)}")
        return sides

    def _read(self, path: Path, pairs: Sequence[Pair], sides: Sequence[int]) -> list[str]:
        if len(sides) > 1:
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

    def _translations(
        self, models: Mapping[Path, Translator], lines: Sequence[str], direction: tuple[str, str]
    ) -> dict[Path, list[str]]:
        terms = read_glossary(self.glossary, direction, self.encoding) if self.glossary else None
        names = [folder.resolve().name for folder in models]
        if len(set(names)) < len(names):
            names = [f"{name}-{number}" for number, name in enumerate(names, start=1)]
        if self.save:
            self.save.mkdir(parents=True, exist_ok=True)
        outputs = {}
        for name, (folder, model) in zip(names, models.items(), strict=True):
            outputs[folder] = model.translate(lines, *direction, fast=self.fast, glossary=terms)
            if self.save:
                with replacing(self.save / f"{name}.{'-'.join(direction)}.txt") as file:
                    file.write("".join(f"{line}\n" for line in outputs[folder]).encode())
        return outputs


def _all_read(models: Mapping[Path, Translator], language: str) -> bool:
    """Whether each model translates from `language`. Some have only one direction."""
    sources = ([source for source, _ in model.directions] for model in models.values())
    return all(find_language(language, each) is not None for each in sources)


def read_pairs(path: Path, languages: Sequence[str], encoding: str | None) -> list[Pair]:
    corpus, tally = ParallelCorpus.find(path, languages, encoding), Tally()
    pairs = list(corpus.pairs(tally))
    logger.info(f"pairs in {corpus.account(tally)}")
    return pairs


def _warn_of_overlap(
    folder: Path, its_languages: Sequence[str], languages: Sequence[str], pairs: Sequence[Pair]
) -> None:
    """Of the test sentences that the model was trained on, if the folder still has its text."""
    seen: list[set[str]] = [set(), set()]
    for language in its_languages:
        if (side := find_language(language, languages)) is not None:
            tested = {pair[side] for pair in pairs}
            for path in (folder / "text" / f"{stem}.{language}" for stem in ("train", "mono")):
                if path.is_file():
                    seen[side] |= tested.intersection(map(clean, TextFile(path, None).lines()))
    if count := sum(first in seen[0] or second in seen[1] for first, second in pairs):
        logger.warning(
            f"{count:,} of the {len(pairs):,} test pairs have a sentence that {folder} was "
            "trained on, which raises its scores"
        )
