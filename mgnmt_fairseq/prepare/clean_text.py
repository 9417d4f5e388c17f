"""Writing the checked text of every split, with few repeats and no valid or test in train."""

import json
import logging
import random
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, groupby, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from numpy.typing import NDArray

from mgnmt_fairseq.prepare.checks import CachedCorpus, Reservoir, garbling
from mgnmt_fairseq.prepare.sources import HELD_OUT, Sources, TextFolder
from mgnmt_fairseq.text.corpora import Corpus, MonolingualCorpus, Pair, Tally, twin_key
from mgnmt_fairseq.text.files import line_writer, write_lines

logger = logging.getLogger(__name__)

_MOST_COPIES = 20  # of a pair, for each that the median pair has
# Interface strings repeat a good deal by nature, so copies go only above one of these shares.
_TOLERATED_EXCESS, _TOLERATED_FOR_ONE_PAIR = 0.4, 0.1

_MOST_HELD_OUT = 1000
_HELD_OUT_SHARE = 0.05

LEFT_OUT, FILES = "left-out.jsonl", "files.jsonl"

_MOST_SHOWN = 4  # corpora of one option: more are accounted for by their totals
_JUDGED_LINES = 500  # from the start of each file in a folder
_UNFIT_FILE = "in a file that is garbled or in another language"
_REPEATED, _INHERITED = "repeated too often", "that the model has already"
# Of the new pairs of an adapted model, a tenth is held out, where that is within these numbers.
_NEW_PAIRS_FOR_ONE_HELD, _NEW_PAIRS_HELD = 10, (10, 200)


class Repeats:
    """Counts the copies of each pair. It keeps only hashes, and refers to pairs by their places."""

    def __init__(self, pairs: Iterable[Pair]) -> None:
        hashes = array("q")
        for first, second in pairs:
            hashes.extend((hash(twin_key(first)), hash(twin_key(second)), hash((first, second))))
        sides = np.array(hashes, dtype=np.int64).reshape(-1, 3).T
        self._copies, self._earlier_copies = _occurrences(sides[2])
        self._is_first = self._earlier_copies == 0
        # Holding out a pair bars from training every pair that shares a sentence with it.
        self._barred = _occurrences(sides[0])[0] + _occurrences(sides[1])[0] - self._copies
        self.total, self.distinct = len(self._copies), int(self._is_first.sum())
        self._usual = int(np.median(self._copies[self._is_first])) if self.total else 1

    @property
    def are_heavy(self) -> bool:
        return self._usual > 1 or bool(self.excess().any())

    def excess(self) -> NDArray[np.bool_]:
        """For each pair, whether it is one copy too many of those that swamp the corpus."""
        excess = self._earlier_copies >= _MOST_COPIES * self._usual
        is_swamped = (
            excess.sum() > _TOLERATED_EXCESS * self.total
            or self._copies.max(initial=0) > _TOLERATED_FOR_ONE_PAIR * self.total
        )
        return excess & is_swamped

    def held_out(self, least: int = 1) -> list[int]:
        """The places of a sample of distinct pairs, which depends on the text alone."""
        places = np.flatnonzero(self._is_first)
        share = _HELD_OUT_SHARE * (self.total - int(self.excess().sum())) / self._usual
        size = min(round(share), round(2 * _HELD_OUT_SHARE * self.distinct), _MOST_HELD_OUT)
        draw = random.Random(0).random
        lots = np.fromiter((draw() for _ in places), float)
        other_pairs_lost = (self._barred - self._copies)[places]
        order = np.lexsort((lots, self._copies[places] > self._usual, other_pairs_lost))
        return places[order[: max(size, least)]].tolist()


def _occurrences(keys: NDArray[np.int64]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """For each key, how often it occurs in all, and how often before this place."""
    order = np.argsort(keys, kind="stable")
    start = np.searchsorted(keys[order], keys)
    rank = np.argsort(order)
    return np.searchsorted(keys[order], keys, side="right") - start, rank - start


def write_clean_text(sources: Sources, folder: Path) -> list[str]:
    """Write SPLIT.LANG, mono.LANG and the pairs left out, and return an account of them."""
    folder.mkdir()
    with TemporaryDirectory(dir=folder) as scratch:
        if sources.inheritance:
            return _Addition(sources, folder, Path(scratch), sources.inheritance.text).run()
        return _Preparation(sources, folder, Path(scratch)).run()


class _Preparation:
    """Reads every corpus, checks it, holds out valid, and writes what is left."""

    def __init__(self, sources: Sources, folder: Path, scratch: Path) -> None:
        self.sources, self.folder = sources, folder
        self.splits = {
            split: [
                CachedCorpus(each, scratch / f"{split}{n}", len(corpora) > _MOST_SHOWN)
                for n, each in enumerate(corpora)
            ]
            for split, corpora in sources.parallel.items()
        }
        self.train = self.splits.get("train", [])
        self.reference = self._reference(scratch)
        # Each corpus with its tally, by what the account calls its rows.
        self.read: dict[str, list[tuple[Corpus, Tally]]] = {
            f"{split} pairs": [(cached.corpus, cached.tally) for cached in corpora]
            for split, corpora in self.splits.items()
        }
        self.notes: list[str] = []

    def _reference(self, scratch: Path) -> CachedCorpus:
        """The corpus whose languages all other text is held against."""
        corpora = self.train or self.splits["valid"]
        return max(corpora, key=lambda cached: cached.tally.with_parts().kept)

    def run(self) -> list[str]:
        for split, corpora in self.splits.items():
            for cached in corpora:
                self._check(cached, may_thin=split == "train")
        self._pass_over_known_pairs()
        repeats = self._count_repeats()
        held, reasons = self._held_splits(repeats)
        self._limit_repeats(repeats)
        for split, pairs in held.items():
            write_lines(self._paths(split), pairs)

        # For each language, why the sentences with some `twin_key` cannot be trained on.
        barred = self._barred_already()
        for side, sentences in enumerate(barred):
            for split, pairs in held.items():
                sentences.update((twin_key(pair[side]), reasons[split]) for pair in pairs)
        overlap = f"also in {' or '.join(held) or 'valid'}"
        if self.train:
            self._write_training_pairs([{}, {}] if self.sources.exact_pairs else barred, overlap)
        for language, texts in self.sources.monolingual.items():
            side = self.sources.languages.index(language)
            tallied = [(each, Tally(is_quiet=len(texts) > _MOST_SHOWN)) for each in texts]
            self.read[f"{language} lines"] = [*tallied]
            lines = ([x] for each in tallied for x in self._sentences(*each, barred[side], overlap))
            if not write_lines([self.folder / f"mono.{language}"], lines):
                raise ValueError(f"every line of {texts[0]} is {overlap}")
        return [*self._account(), *self.notes]

    def _account(self) -> Iterator[str]:
        """A line for each corpus or for many, with the details of each file written to `FILES`."""
        is_abridged = False
        for rows, tallied in self.read.items():
            is_abridged |= any(corpus.located.collection for corpus, _ in tallied)
            if len(tallied) > _MOST_SHOWN:
                is_abridged = True
                parts = {str(n): tally.with_parts() for n, (_, tally) in enumerate(tallied)}
                yield f"{rows} in {len(tallied):,} corpora: {Tally(parts=parts)}"
            else:
                yield from (f"{rows} in {corpus.account(tally)}" for corpus, tally in tallied)
        if is_abridged:
            records = (
                [json.dumps({"read as": rows, **record}, ensure_ascii=False)]
                for rows, tallied in self.read.items()
                for corpus, tally in tallied
                for record in _file_records(corpus, tally)
            )
            write_lines([self.folder / FILES], records)
            yield f"each file is accounted for in {self.folder.name}/{FILES}"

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
        return repeats.held_out()

    def _barred_already(self) -> list[dict[str, str]]:
        return [{}, {}]

    def _pass_over_known_pairs(self) -> None:
        """A new model knows none."""

    def _paths(self, split: str) -> list[Path]:
        return [self.folder / f"{split}.{language}" for language in self.sources.languages]

    def _check(self, cached: CachedCorpus, may_thin: bool) -> None:
        if cached.corpus.is_prepared:
            return
        review = cached.reviewer.review(cached)
        for side, name in enumerate(cached.corpus.side_names()):
            sample = cached.sample.side(side)
            review.problems += garbling(name, sample)
            if cached is not self.reference:
                review.problems += self.reference.yardstick.language_problems(name, sample, side)
        self._refuse(review.problems)
        for remark in review.remarks:
            logger.warning(remark)
        if may_thin and not self.sources.keep_all_pairs:
            cached.faults = {place: fault.value for place, fault in review.faults.items()}
            if cached.tally.parts:
                self._leave_out_unfit_parts(cached)

    def _leave_out_unfit_parts(self, cached: CachedCorpus) -> None:
        """One file among many may have a fault that does not show in a sample of them all."""
        unfit = 0
        for part, rows in groupby(enumerate(cached), lambda row: row[1][0].part):
            first = list(islice(rows, _JUDGED_LINES))
            names = cached.corpus.side_names(part)
            if any(
                self._is_unfit(names[n], [pair[n] for _, (_, pair) in first], n) for n in (0, 1)
            ):
                cached.faults |= {number: _UNFIT_FILE for number, _ in chain(first, rows)}
                unfit += 1
        if 2 * unfit > len(cached.tally.parts):
            self._refuse([f"most files of {cached.corpus} differ from the largest in language"])

    def _is_unfit(self, name: str, sample: Sequence[str], side: int) -> bool:
        """Whether to leave out one file of a folder. If so, a warning says why."""
        if self.sources.insist or not (problems := self._problems(name, sample, side)):
            return False
        logger.warning(f"{problems[0]}. It is left out; give --insist to use it")
        return True

    def _problems(self, name: str, sample: Sequence[str], side: int) -> list[str]:
        reviewer = self.reference.yardstick
        return [*garbling(name, sample), *reviewer.language_problems(name, sample, side)]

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
                for number, ((line, part), pair) in enumerate(cached):
                    reason = (
                        cached.faults.get(number)
                        or barred[0].get(twin_key(pair[0]))
                        or barred[1].get(twin_key(pair[1]))
                    )
                    if not reason:
                        yield pair
                        continue
                    cached.tally.of_part(part).skipped[reason] += 1
                    if number in cached.faults and reason != _INHERITED:
                        texts = dict(zip(self.sources.languages, pair, strict=True))
                        where = {"corpus": part or str(cached.corpus), "line": line}
                        record = {**where, "reason": reason, "translation": texts}
                        note(json.dumps(record, ensure_ascii=False))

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
        self, corpus: MonolingualCorpus, tally: Tally, barred: Mapping[str, str], overlap: str
    ) -> Iterator[str]:
        """The sentences to train on. Their language is checked once all have been seen."""
        side, sample = self.sources.languages.index(corpus.languages[0]), Reservoir()
        for part, sentences in corpus.parts(tally):
            skipped = tally.of_part(part).skipped
            first = list(islice(sentences, _JUDGED_LINES)) if part else []
            if part and self._is_unfit(part, first, side):
                skipped[_UNFIT_FILE] += sum(1 for _ in chain(first, sentences))
                continue
            for sentence in chain(first, sentences):
                sample.add(sentence)
                if twin_key(sentence) in barred:
                    skipped[overlap] += 1
                else:
                    yield sentence
        if not sample.rows:
            raise ValueError(f"{corpus} is empty, or has no sentence to train on ({tally})")
        self._refuse(self._problems(str(corpus), sample.side(0), side))


class _Addition(_Preparation):
    """Prepares the new text for a model that is being adapted, whose own text is `inherited`."""

    def __init__(
        self, sources: Sources, folder: Path, scratch: Path, inherited: TextFolder
    ) -> None:
        self.inherited = inherited
        super().__init__(sources, folder, scratch)

    def _reference(self, scratch: Path) -> CachedCorpus:
        if self.inherited.has("train"):
            return CachedCorpus(self.inherited.corpus("train"), scratch / "inherited")
        if self.train or "valid" in self.splits:
            return super()._reference(scratch)
        self._require_valid()
        return CachedCorpus(self.inherited.corpus("valid"), scratch / "inherited")

    def _places_to_hold_out(self, repeats: Repeats) -> list[int]:
        """A few new pairs are all trained on: they are too few to show whether adapting helped."""
        size, (least, most) = repeats.distinct // _NEW_PAIRS_FOR_ONE_HELD, _NEW_PAIRS_HELD
        if size >= least:
            return repeats.held_out(min(size, most))
        self._require_valid()
        return []

    def _require_valid(self) -> None:
        if not self.inherited.has("valid"):
            least = _NEW_PAIRS_FOR_ONE_HELD * _NEW_PAIRS_HELD[0]
            raise ValueError(
                "the model has no valid pairs, so nothing could show that adapting did no harm: "
                f"give --valid, or --train with at least {least} pairs"
            )

    def _barred_already(self) -> list[dict[str, str]]:
        rows = [row for stem in HELD_OUT for row in self.inherited.rows(stem)]
        reason = "also in the model's valid or test"
        return [{twin_key(row[side]): reason for row in rows} for side in (0, 1)]

    def _pass_over_known_pairs(self) -> None:
        """A pair that the model has is not new, and would flatter it if it were held out."""
        stems = ("train", *HELD_OUT) if self.train else ()
        known = {hash(row) for stem in stems for row in self.inherited.rows(stem)}
        for cached, place, pair in self._sound_pairs() if known else ():
            if hash(pair) in known:
                cached.faults[place] = _INHERITED


def _file_records(corpus: Corpus, tally: Tally) -> Iterator[dict[str, object]]:
    for name, _ in corpus.named_parts():
        own = tally.of_part(name)
        counts = {"read": own.read, "kept": own.kept, "skipped": own.skipped}
        yield {"file": name or str(corpus), **counts, "notes": own.notes}
    for name, reason in corpus.located.passed_over.items():
        yield {"file": name, "passed over": reason}
