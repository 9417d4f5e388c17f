"""What is wrong with a corpus as a whole, and which of its pairs should not be trained on.

The checks learn from the corpus itself, and so suit any language."""

import math
import random
import statistics
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from pathlib import Path

import regex
from ftfy.badness import is_bad

from mgnmt_fairseq.text.corpora import Pair, ParallelCorpus, Place, Tally
from mgnmt_fairseq.text.files import line_writer, read_lines
from mgnmt_fairseq.text.formats.restoring import is_tag
from mgnmt_fairseq.text.languages import primary_code
from mgnmt_fairseq.text.numerals import normal_form
from mgnmt_fairseq.text.scripts import usual_script
from mgnmt_fairseq.text.words import WORD

Words = Set[str]

_ORIENTING_ROUNDS = 4
_MARKER_RATIO = 15  # a marker is this many times more common on its own side

_FEWEST_WORDS = 4  # of a sentence: terms and names say little about their language
_FEWEST_SENTENCES = 40
_COMMON_WORDS = 30
# Texts of one language stay above one of these, even if their subjects are far apart.
_LEAST_SHARED_WORDS = 0.25
_LEAST_SHARED_SPELLING = 0.87

_LENGTH_SLACK = 10  # characters added to each length, since a short phrase may well triple
_CLEAR_DIFFERENCE = 0.2  # between the logarithms of two lengths
# How often each comparison agrees in aligned text, at the least. Lists of terms come close.
_LENGTHS_AGREE, _ANCHORS_AGREE = 0.85, 0.9
_THRESHOLD = 14.0  # log-likelihood ratio, in nats
_STEM = 4  # letters: so much of a name or a loanword survives translation

FEWEST_PAIRS = 50  # a smaller corpus cannot be judged by itself

_WILD_RATIO = 2.5  # of the sides' lengths, relative to the corpus's usual ratio
_FEWEST_MARKED = 0.004  # share of the words; with fewer, both sides are one language

_SAMPLE_SIZE = 2000
_SAMPLED_CHARACTERS = 1000  # of each sentence
_FEWEST_IN_YARDSTICK = 100  # pairs


def words(text: str) -> set[str]:
    return set(WORD.findall(text.lower()))


def is_sentence(text: str) -> bool:
    """Whether a text is more than a name, a term or a code, which any language may share."""
    found = [word for word in WORD.findall(text) if not word[0].isdigit()]
    return len(found) >= _FEWEST_WORDS and sum(word == word.lower() for word in found) >= 2


class Markers:
    """The words that occur on one side of a corpus and hardly ever on the other."""

    def __init__(self, sample: Sequence[Pair]) -> None:
        pairs = [(words(first), words(second)) for first, second in sample if first != second]
        oriented = _oriented(pairs)
        counts = [Counter(word for pair in oriented for word in pair[side]) for side in (0, 1)]
        self._markers = [
            {word for word, n in own.items() if n >= _MARKER_RATIO * (other[word] + 0.3)}
            for own, other in (counts, counts[::-1])
        ]
        marked = sum(counts[side][word] for side in (0, 1) for word in self._markers[side])
        self.share = marked / max(counts[0].total() + counts[1].total(), 1)

    def side_of(self, sentence: Words, fewest: int = 2) -> int | None:
        """The side whose language a sentence is in, if it has `fewest` markers that agree."""
        first, second = len(sentence & self._markers[0]), len(sentence & self._markers[1])
        if max(first, second) < max(fewest, 4 * min(first, second)):
            return None
        return int(second > first)


def _oriented(pairs: Sequence[tuple[Words, Words]]) -> Sequence[tuple[Words, Words]]:
    """The pairs, with those turned round whose sides are the other way from the majority's."""
    for _ in range(_ORIENTING_ROUNDS):
        lead = Counter(word for first, _ in pairs for word in first)
        lead.subtract(word for _, second in pairs for word in second)

        def leaning(side: Words, lead: Mapping[str, int] = lead) -> int:
            return sum((lead[word] > 1) - (lead[word] < -1) for word in side)

        turned = [(y, x) if leaning(y) > leaning(x) else (x, y) for x, y in pairs]
        if turned == pairs:
            break
        pairs = turned
    return pairs


class Profile:
    """How often a text uses each word and each pair of letters."""

    def __init__(self, sample: Sequence[str]) -> None:
        sentences = {text.lower() for text in sample if is_sentence(text)}
        found = Counter(w for text in sentences for w in WORD.findall(text) if not w[0].isdigit())
        bigrams: Counter[str] = Counter()
        for word, count in found.items():
            letters = f" {unicodedata.normalize('NFD', word)} "
            for start in range(len(letters) - 1):
                bigrams[letters[start : start + 2]] += count
        self._is_telling = len(sentences) >= max(_FEWEST_SENTENCES, len(set(sample)) / 4)
        self._words, self._bigrams = _shares(found), _shares(bigrams)

    def differs_from(self, other: "Profile") -> bool:
        """Whether the two are surely of different languages."""
        return (
            self._is_telling
            and other._is_telling
            and self.shared_words(other) + other.shared_words(self) < 2 * _LEAST_SHARED_WORDS
            and self.shared_spelling(other) < _LEAST_SHARED_SPELLING
        )

    def shared_words(self, other: "Profile") -> float:
        """The share of this text's commonest words that are not rare in the other."""
        common = sorted(self._words, key=lambda word: (-self._words[word], word))[:_COMMON_WORDS]
        return sum(20 * other._words.get(w, 0) > self._words[w] for w in common) / len(common)

    def shared_spelling(self, other: "Profile") -> float:
        """The Bhattacharyya coefficient of the two distributions of letter pairs."""
        return sum(math.sqrt(p * other._bigrams.get(key, 0)) for key, p in self._bigrams.items())


def _shares(counts: Counter[str]) -> dict[str, float]:
    total = counts.total()
    return {key: count / total for key, count in counts.items()}


def has_swapped_scripts(sample: Sequence[Pair], languages: Sequence[str]) -> bool:
    """Whether each side is written in the other language's script, and not in its own."""
    scripts = [usual_script(language) or r"\p{Latin}" for language in languages]
    letters = [regex.compile(f"[{script}]") for script in scripts]
    has = [[sum(bool(s.search(p[side])) for p in sample) for s in letters] for side in (0, 1)]
    are_crossed = 2 * min(has[0][1], has[1][0]) > len(sample)
    # Latin letters turn up in any language, so it is enough that one side lacks its own script.
    return are_crossed and 4 * min(has[0][0], has[1][1]) < len(sample)


@dataclass(frozen=True)
class Stretch:
    pairs: range  # counted from 0
    start: Place
    end: Place


@dataclass(frozen=True)
class _Features:
    log_lengths: tuple[float, float]
    anchors: tuple[Words, Words]


class AlignmentMonitor:
    """Finds the stretches of a corpus whose sides do not correspond, given its pairs in order.

    Each pair is compared with the one before it. In aligned text, the longer of two sentences has
    the longer translation, and a sentence shares more numbers and names with its own translation
    than with its neighbour's. In misaligned text both are a toss of a coin. Page's CUSUM test finds
    where the second explanation is the better one.
    """

    def __init__(self) -> None:
        self._found: list[Stretch] = []
        self._previous: _Features | None = None
        self._evidence = self._peak = 0.0
        self._start = self._end = (0, Place(0))  # of the current stretch

    def add(self, number: int, place: Place, pair: Pair, words: tuple[Words, Words]) -> None:
        lengths = math.log(len(pair[0]) + _LENGTH_SLACK), math.log(len(pair[1]) + _LENGTH_SLACK)
        features = _Features(lengths, (_anchors(words[0]), _anchors(words[1])))
        if not self._evidence:
            self._start = number, place
        if self._previous:
            self._evidence += _evidence_of_misalignment(self._previous, features)
        self._previous = features
        if self._evidence > self._peak:
            self._peak, self._end = self._evidence, (number + 1, place)
        elif self._evidence <= max(self._peak - _THRESHOLD, 0):
            self._close()

    def stretches(self) -> list[Stretch]:
        self._close()
        return self._found

    def _close(self) -> None:
        if self._peak > _THRESHOLD:
            pairs = range(self._start[0], self._end[0])
            self._found.append(Stretch(pairs, self._start[1], self._end[1]))
        self._evidence = self._peak = 0.0


def _anchors(words: Words) -> Words:
    stems = {word[:_STEM] for word in words if len(word) >= _STEM and not word[0].isdigit()}
    return stems | {normal_form(word) for word in words if word[0].isdigit()}


def _evidence_of_misalignment(one: _Features, other: _Features) -> float:
    growth = [a - b for a, b in zip(one.log_lengths, other.log_lengths, strict=True)]
    smaller, larger = sorted(map(abs, growth))
    is_clear = smaller > _CLEAR_DIFFERENCE / 2 and larger > _CLEAR_DIFFERENCE
    by_length = _log_ratio(growth[0] * growth[1], _LENGTHS_AGREE) if is_clear else 0
    (x1, y1), (x2, y2) = one.anchors, other.anchors
    surplus = len(x1 & y1) + len(x2 & y2) - len(x1 & y2) - len(x2 & y1)
    return by_length + _log_ratio(surplus, _ANCHORS_AGREE)


def _log_ratio(agreement: float, chance_if_aligned: float) -> float:
    if not agreement:
        return 0.0
    return math.log(0.5 / (chance_if_aligned if agreement > 0 else 1 - chance_if_aligned))


class PairFault(Enum):
    """Why a pair is left out. Each value completes "12 pairs are ..."."""

    MISALIGNED = "in a misaligned stretch"
    COPY = "untranslated"
    LANGUAGE = "partly or wholly in the wrong language"
    LENGTH = "far longer on one side"
    MARKUP = "markup alone"


# With a larger share of its pairs at fault, the corpus is refused and not thinned out.
_TOLERATED = {PairFault.MISALIGNED: 0.2, PairFault.COPY: 0.5, PairFault.LANGUAGE: 0.1}
_WORTH_A_REMARK = 0.1
_TOLERATED_AT_END = 0.02  # one lost line spoils all after it, and is easy to put back


@dataclass
class CorpusReview:
    problems: list[str] = field(default_factory=list)  # reasons to refuse the corpus
    remarks: list[str] = field(default_factory=list)
    faults: dict[int, PairFault] = field(default_factory=dict)  # by pair, counted from 0


@dataclass(frozen=True)
class Reviewer:
    """Uses a sample of a corpus to judge that corpus, and the language of any other text."""

    corpus: ParallelCorpus
    sample: Sequence[Pair]

    def review(self, pairs: Iterable[tuple[Place, Pair]]) -> CorpusReview:
        """Judge the whole corpus, given all its pairs with their places."""
        review = CorpusReview(problems=[*self._problems_in_sample()])
        if len(self.sample) < FEWEST_PAIRS:
            return review
        monitor, first_places, count = AlignmentMonitor(), dict[PairFault, Place](), 0
        for number, (place, pair) in enumerate(pairs):
            count, sides = number + 1, (words(pair[0]), words(pair[1]))
            if fault := self._fault_of(pair, sides):
                review.faults[number] = fault
                first_places.setdefault(fault, place)
            if fault is not PairFault.LANGUAGE:
                monitor.add(number, place, pair, sides)
        self._judge_alignment(review, monitor.stretches(), count)
        numbers = Counter(review.faults.values())
        for fault, place in first_places.items():
            text = (
                f"{self.corpus}: {numbers[fault]:,} of {count:,} pairs are {fault.value}, "
                f"the first on {place}"
            )
            if numbers[fault] > _TOLERATED.get(fault, 1) * count:
                review.problems.append(text)
                review.faults = {k: v for k, v in review.faults.items() if v is not fault}
            elif numbers[fault] > _WORTH_A_REMARK * count:
                review.remarks.append(text)
        return review

    def language_problems(self, name: str, sample: Sequence[str], side: int) -> Iterator[str]:
        """Why the text called `name` is not in the language of this corpus's `side`."""
        if len(self.sample) < FEWEST_PAIRS:
            return
        own, other = self.corpus.languages[side], self.corpus.languages[1 - side]
        profile = Profile(sample)
        is_foreign = [profile.differs_from(each) for each in self._profiles]
        astray = [text for text in sample if self._markers.side_of(words(text)) == 1 - side]
        if len(astray) >= 5 and 4 * len(astray) > len(sample) and not all(is_foreign):
            yield (
                f"{name} should be {own}, but much of it is what {self.corpus} has as {other}, "
                f"such as {astray[0][:60]!r}"
            )
        elif is_foreign[side]:
            nor = f", nor as {other}" if all(is_foreign) else ""
            yield f"{name} is not in the language that {self.corpus} has as {own}{nor}"

    def _problems_in_sample(self) -> Iterator[str]:
        first, second = self.corpus.languages
        if len(self.sample) >= 3 and has_swapped_scripts(self.sample, self.corpus.languages):
            yield f"{self.corpus} has {first} and {second} swapped, to judge by their scripts"
        if primary_code(first) == primary_code(second):
            return
        sentences = [pair for pair in self.sample if is_sentence(pair[0])]
        copies = sum(x == y for x, y in sentences)
        if len(sentences) >= FEWEST_PAIRS and copies > _TOLERATED[PairFault.COPY] * len(sentences):
            yield f"{self.corpus} has the same text as {first} and as {second}"
        elif len(sentences) >= 10 * FEWEST_PAIRS and self._markers.share < _FEWEST_MARKED:
            yield f"{self.corpus} has the same language as {first} and as {second}"

    def _fault_of(self, pair: Pair, sides: tuple[Words, Words]) -> PairFault | None:
        if is_tag(pair[0]) and is_tag(pair[1]):
            return PairFault.MARKUP
        if sides[0] == sides[1]:  # close languages share whole sentences, but those lack markers
            is_marked = self._markers.side_of(sides[0], fewest=1) is not None
            return PairFault.COPY if is_marked and is_sentence(pair[0]) else None
        # What a side takes over from the other, such as a command's name, says nothing about it.
        first, second = sides[0] - sides[1], sides[1] - sides[0]
        side_of = self._markers.side_of
        if side_of(first) == 1 or side_of(second) == 0:
            return PairFault.LANGUAGE
        if side_of(first, fewest=1) == 1 and side_of(second, fewest=1) == 0:
            return PairFault.LANGUAGE
        lengths = [len(text) * scale for text, scale in zip(pair, self._scales, strict=True)]
        is_wild = max(lengths) + _LENGTH_SLACK > _WILD_RATIO * (min(lengths) + _LENGTH_SLACK)
        return PairFault.LENGTH if is_wild else None

    def _judge_alignment(
        self, review: CorpusReview, stretches: Sequence[Stretch], count: int
    ) -> None:
        if not stretches:
            return
        first, last = stretches[0], stretches[-1]
        is_to_end = last.pairs.stop > count - FEWEST_PAIRS
        end = "on" if is_to_end else f"to {last.end}"
        text = f"{self.corpus}: the sides do not correspond from about {first.start} {end}"
        if len(stretches) > 1:
            longest = max(stretches, key=lambda stretch: len(stretch.pairs))
            text += f", in {len(stretches)} stretches, the longest from {longest.start}"
        share = sum(len(stretch.pairs) for stretch in stretches) / count
        has_lost_a_line = is_to_end and len(last.pairs) > _TOLERATED_AT_END * count
        if share > _TOLERATED[PairFault.MISALIGNED] or has_lost_a_line:
            review.problems.append(text)
        else:
            review.remarks.append(text)
            review.faults |= {
                place: PairFault.MISALIGNED for each in stretches for place in each.pairs
            }

    @cached_property
    def _markers(self) -> Markers:
        return Markers(self.sample)

    @cached_property
    def _profiles(self) -> list[Profile]:
        return [Profile([pair[side] for pair in self.sample]) for side in (0, 1)]

    @cached_property
    def _scales(self) -> tuple[float, float]:
        """The factor for each side's lengths that makes the two languages equally long."""
        ratio = statistics.median(len(first) / len(second) for first, second in self.sample)
        return max(1 / ratio, 1), max(ratio, 1)


def garbling(name: str, sample: Sequence[str]) -> Iterator[str]:
    """Why a text seems to have been read in the wrong encoding at some earlier time.

    Only lines with more than ASCII can show it, and English has few of those.
    """
    exposed = [text for text in sample if not text.isascii()]
    garbled = list(filter(is_bad, exposed))
    share = len(garbled) / max(len(sample), 1)
    if len(garbled) >= 3 and (share > 0.1 or (share > 0.02 and 2 * len(garbled) > len(exposed))):
        yield f"{name} is garbled, as in {garbled[0][:40]!r}: it was once read in a wrong encoding"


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
        """A reviewer of the largest part alone, since a stray file would blur the languages."""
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
