"""Writing the checked text of every split, with none of valid or test in what is trained on."""

import json
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from mgnmt_fairseq.prepare.cached_corpus import CachedCorpus, Reservoir
from mgnmt_fairseq.prepare.checks.repeats import Repeats
from mgnmt_fairseq.prepare.checks.review import garbling, is_markup
from mgnmt_fairseq.prepare.sources import Sources
from mgnmt_fairseq.text.corpora import MonolingualCorpus, Pair, Tally
from mgnmt_fairseq.text.files import line_writer, write_lines

logger = logging.getLogger(__name__)

LEFT_OUT = "left-out.jsonl"

_REPEATED = "repeated too often"


def write_clean_text(sources: Sources, folder: Path) -> list[str]:
    """Write SPLIT.LANG, mono.LANG and the pairs left out, and return an account of them."""
    folder.mkdir()
    with TemporaryDirectory(dir=folder) as scratch:
        return _Preparation(sources, folder, Path(scratch)).run()


class _Preparation:
    """Reads every corpus, checks it, holds out valid, and writes what is left."""

    def __init__(self, sources: Sources, folder: Path, scratch: Path) -> None:
        self.sources, self.folder = sources, folder
        self.splits = {
            split: [CachedCorpus(each, scratch / f"{split}{n}") for n, each in enumerate(corpora)]
            for split, corpora in sources.parallel.items()
        }
        self.train = self.splits["train"]
        # Other text is held against the languages of the largest corpus.
        self.reference = max(self.train, key=lambda cached: cached.tally.kept)
        self.monolingual_account: list[str] = []
        self.notes: list[str] = []

    def run(self) -> list[str]:
        for split, corpora in self.splits.items():
            for cached in corpora:
                self._check(cached, may_thin=split == "train")
        repeats = self._count_repeats()
        held, reasons = self._held_splits(repeats)
        self._limit_repeats(repeats)
        # For each language, why a sentence cannot be trained on.
        barred = [
            {pair[n]: reasons[split] for split in held for pair in held[split]} for n in (0, 1)
        ]
        overlap = f"also in {' or '.join(held)}"

        for split, pairs in held.items():
            write_lines(self._paths(split), pairs)
        self._write_training_pairs(barred, overlap)
        for language, texts in self.sources.monolingual.items():
            side = self.sources.languages.index(language)
            lines = ([x] for each in texts for x in self._sentences(each, barred[side], overlap))
            if not write_lines([self.folder / f"mono.{language}"], lines):
                raise ValueError(f"every line of {texts[0]} is {overlap}")
        parallel_account = [
            f"{split} pairs in {cached.corpus}: {cached.tally}"
            for split, corpora in self.splits.items()
            for cached in corpora
        ]
        return [*parallel_account, *self.monolingual_account, *self.notes]

    def _held_splits(self, repeats: Repeats) -> tuple[dict[str, list[Pair]], dict[str, str]]:
        """The pairs of valid and test, and what to call a training pair that overlaps each."""
        held = {
            split: [pair for cached in corpora for _, pair in cached]
            for split, corpora in self.splits.items()
            if split != "train"
        }
        reasons = {split: f"also in {split}" for split in held}
        if "valid" not in held:
            held["valid"] = self._sound_pairs_at(repeats.held_out())
            reasons["valid"] = "held out as valid, or repeating it"
            self.notes.append(f"valid: {len(held['valid']):,} pairs held out")
        return held, reasons

    def _paths(self, split: str) -> list[Path]:
        return [self.folder / f"{split}.{language}" for language in self.sources.languages]

    def _check(self, cached: CachedCorpus, may_thin: bool) -> None:
        if cached.corpus.is_prepared:
            return
        review = cached.reviewer.review(cached)
        for side, name in enumerate(cached.corpus.side_names):
            sample = cached.sample.side(side)
            review.problems += garbling(name, sample)
            if cached is not self.reference:
                review.problems += self.reference.reviewer.language_problems(name, sample, side)
        self._refuse(review.problems)
        for remark in review.remarks:
            logger.warning(remark)
        if may_thin and not self.sources.keep_all_pairs:
            cached.faults = {place: fault.value for place, fault in review.faults.items()}

    def _refuse(self, problems: Sequence[str]) -> None:
        if problems and not self.sources.insist:
            raise ValueError(
                f"{'; '.join(problems)}. Mend the text, or give --insist to use it as it is"
            )
        for problem in problems:
            logger.warning(problem)

    def _sound_pairs(self) -> Iterator[tuple[CachedCorpus, int, Pair]]:
        """The training pairs with no fault so far, each with its corpus and its place in it."""
        for cached in self.train:
            for place, (_, pair) in enumerate(cached):
                if place not in cached.faults:
                    yield cached, place, pair

    def _sound_pairs_at(self, places: Iterable[int]) -> list[Pair]:
        chosen: dict[int, Pair | None] = dict.fromkeys(places)
        for place, (*_, pair) in enumerate(self._sound_pairs()):
            if place in chosen:
                chosen[place] = pair
        return list(filter(None, chosen.values()))

    def _count_repeats(self) -> Repeats:
        repeats = Repeats(pair for *_, pair in self._sound_pairs())
        duplicates = (
            f"{repeats.total - repeats.distinct:,} of {repeats.total:,} pairs are duplicates"
        )
        if repeats.distinct < repeats.total:
            self.notes.append(f"train: {duplicates}")
        if repeats.are_heavy:
            logger.warning(f"--train has only {repeats.distinct:,} distinct pairs: {duplicates}")
        return repeats

    def _limit_repeats(self, repeats: Repeats) -> None:
        excess = repeats.excess()
        if excess.any() and not self.sources.keep_all_pairs:
            for (cached, place, _), is_excess in zip(self._sound_pairs(), excess, strict=True):
                if is_excess and not cached.corpus.is_prepared:
                    cached.faults[place] = _REPEATED

    def _write_training_pairs(self, barred: Sequence[Mapping[str, str]], overlap: str) -> None:
        def kept(note: Callable[[str], None]) -> Iterator[Pair]:
            for cached in self.train:
                for place, (line, pair) in enumerate(cached):
                    reason = (
                        cached.faults.get(place) or barred[0].get(pair[0]) or barred[1].get(pair[1])
                    )
                    if not reason:
                        yield pair
                        continue
                    cached.tally.skipped[reason] += 1
                    if place in cached.faults:
                        texts = dict(zip(self.sources.languages, pair, strict=True))
                        record = {"corpus": str(cached.corpus), "line": line, "reason": reason}
                        note(json.dumps({**record, "translation": texts}, ensure_ascii=False))

        path = self.folder / LEFT_OUT
        with line_writer(path) as note:
            count = write_lines(self._paths("train"), kept(note))
        if not count:
            raise ValueError(
                f"{self.train[0].corpus} has nothing left to train on: "
                f"every pair has a sentence that is {overlap}"
            )
        if faults := sum(len(cached.faults) for cached in self.train):
            self.notes.append(
                f"left out for their content: {faults:,}, listed in {self.folder.name}/{LEFT_OUT}"
            )
        else:
            path.unlink()

    def _sentences(
        self, corpus: MonolingualCorpus, barred: Mapping[str, str], overlap: str
    ) -> Iterator[str]:
        """The sentences to train on. Their language is checked once all have been seen."""
        tally, sample = Tally(), Reservoir()
        for sentence in corpus.sentences(tally):
            if is_markup(sentence):
                tally.skipped["markup alone"] += 1
                continue
            sample.add(sentence)
            if sentence in barred:
                tally.skipped[overlap] += 1
            else:
                yield sentence
        name, texts, side = (
            str(corpus),
            sample.side(0),
            self.sources.languages.index(corpus.language),
        )
        self._refuse(
            [*garbling(name, texts), *self.reference.reviewer.language_problems(name, texts, side)]
        )
        self.monolingual_account.append(f"{corpus.language} lines in {corpus}: {tally}")
