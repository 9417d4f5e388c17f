"""Writing the checked text of every split, with none of valid or test in what is trained on."""

import json
import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from mgnmt_fairseq.prepare.cached_corpus import CachedCorpus, Reservoir
from mgnmt_fairseq.prepare.checks.repeats import Repeats
from mgnmt_fairseq.prepare.checks.review import garbling, is_markup
from mgnmt_fairseq.prepare.inherited_text import HELD_OUT, Row
from mgnmt_fairseq.prepare.sources import Sources
from mgnmt_fairseq.text.corpora import MonolingualCorpus, Pair, Tally
from mgnmt_fairseq.text.files import line_writer, write_lines

logger = logging.getLogger(__name__)

LEFT_OUT = "left-out.jsonl"

_REPEATED, _INHERITED = "repeated too often", "that the model has already"
# Of the new pairs of an adapted model, a tenth is held out, where that is within these numbers.
_NEW_PAIRS_FOR_ONE_HELD, _NEW_PAIRS_HELD = 10, (10, 200)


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
        self.train = self.splits.get("train", [])
        self.inherited = sources.inheritance.text if sources.inheritance else None
        self.reference = self._reference(scratch)
        self.monolingual_account: list[str] = []
        self.notes: list[str] = []

    def _reference(self, scratch: Path) -> CachedCorpus:
        """The corpus whose languages all other text is held against."""
        if self.inherited and self.inherited.has("train"):
            return CachedCorpus(self.inherited.corpus("train"), scratch / "inherited")
        if corpora := self.train or self.splits.get("valid"):
            return max(corpora, key=lambda cached: cached.tally.kept)
        if self.inherited and self.inherited.has("valid"):
            return CachedCorpus(self.inherited.corpus("valid"), scratch / "inherited")
        raise self._lack_of_valid()

    def run(self) -> list[str]:
        for split, corpora in self.splits.items():
            for cached in corpora:
                self._check(cached, may_thin=split == "train")
        self._pass_over_inherited()
        repeats = self._count_repeats()
        held, reasons = self._held_splits(repeats)
        self._limit_repeats(repeats)
        for split, pairs in held.items():
            write_lines(self._paths(split), pairs)

        # For each language, why a sentence cannot be trained on.
        barred: list[dict[str, str]] = [{}, {}]
        inherited = [row for stem in HELD_OUT for row in self._inherited_rows(stem)]
        for side, sentences in enumerate(barred):
            sentences.update((row[side], "also in the model's valid or test") for row in inherited)
            sentences.update((pair[side], reasons[split]) for split in held for pair in held[split])
        overlap = f"also in {' or '.join(held) or 'valid'}"
        if self.train:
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
        if "valid" not in held and (places := self._places_to_hold_out(repeats)):
            held["valid"] = self._sound_pairs_at(places)
            reasons["valid"] = "held out as valid, or repeating it"
            self.notes.append(f"valid: {len(held['valid']):,} pairs held out")
        return held, reasons

    def _places_to_hold_out(self, repeats: Repeats) -> list[int]:
        """A few new pairs are all trained on: they are too few to show whether adapting helped."""
        if not self.inherited:
            return repeats.held_out()
        size, (least, most) = repeats.distinct // _NEW_PAIRS_FOR_ONE_HELD, _NEW_PAIRS_HELD
        if size >= least:
            return repeats.held_out(min(size, most))
        if not self.inherited.has("valid"):
            raise self._lack_of_valid()
        return []

    def _lack_of_valid(self) -> ValueError:
        least = _NEW_PAIRS_FOR_ONE_HELD * _NEW_PAIRS_HELD[0]
        return ValueError(
            "the model has no valid pairs, so nothing could show that adapting did no harm: "
            f"give --valid, or --train with at least {least} pairs"
        )

    def _inherited_rows(self, stem: str) -> Iterable[Row]:
        return self.inherited.rows(stem) if self.inherited else ()

    def _pass_over_inherited(self) -> None:
        """A pair that the model has is not new, and would flatter it if it were held out."""
        stems = ("train", *HELD_OUT) if self.train else ()
        known = {hash(row) for stem in stems for row in self._inherited_rows(stem)}
        for cached, place, pair in self._sound_pairs() if known else ():
            if hash(pair) in known:
                cached.faults[place] = _INHERITED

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
                    if place in cached.faults and reason != _INHERITED:
                        texts = dict(zip(self.sources.languages, pair, strict=True))
                        record = {"corpus": str(cached.corpus), "line": line, "reason": reason}
                        note(json.dumps({**record, "translation": texts}, ensure_ascii=False))

        path = self.folder / LEFT_OUT
        with line_writer(path) as note:
            count = write_lines(self._paths("train"), kept(note))
        reasons = Counter(reason for each in self.train for reason in each.faults.values())
        if not (count or reasons[_INHERITED]):
            raise ValueError(
                f"{self.train[0].corpus} has nothing left to train on: "
                f"every pair has a sentence that is {overlap}"
            )
        if faults := reasons.total() - reasons[_INHERITED]:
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
