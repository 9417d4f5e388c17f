"""`mgnmt align`: the pairs in documents, found in passes that each learn from the one before."""

import html
import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
from pathlib import Path
from typing import TypeAlias

import numpy as np
import regex

from mgnmt_fairseq.documents.document import Job
from mgnmt_fairseq.documents.files import FORMATS, Format, InputFile, format_of, named_format
from mgnmt_fairseq.prepare.aligning.evidence import (
    Evidence,
    FinalMarks,
    Lengths,
    Sentence,
    Texts,
    Times,
)
from mgnmt_fairseq.prepare.aligning.lattice import SHAPES, Bead, Places, Scores, band, likely_beads
from mgnmt_fairseq.prepare.aligning.shared_words import SharedWords
from mgnmt_fairseq.text.cleaning import clean
from mgnmt_fairseq.text.corpora import Pair, ParallelCorpus, Tally
from mgnmt_fairseq.text.files import TextFile
from mgnmt_fairseq.text.formats import file_names
from mgnmt_fairseq.text.formats.detection import detect_format
from mgnmt_fairseq.text.formats.locating import (
    NO_COUNTERPART,
    OTHER_KINDS,
    Located,
    account_of_passed,
)
from mgnmt_fairseq.text.formats.reading import is_keyed, is_strings_file, read_rows
from mgnmt_fairseq.text.formats.restoring import SAMPLE_LINES, is_wrapped
from mgnmt_fairseq.text.formats.strings import strings_format
from mgnmt_fairseq.text.formats.units import Selection
from mgnmt_fairseq.text.languages import primary_code
from mgnmt_fairseq.text.messages import Message, Part, Role
from mgnmt_fairseq.text.scripts import WIDE_PUNCTUATION
from mgnmt_fairseq.text.segments import split_sentences

logger = logging.getLogger(__name__)

Spans: TypeAlias = tuple[range, range]  # where a document and its translation lie among all

_MOST_PASSES = 5
_SETTLED = 0.03  # the share of the sure beads that may still change in the last pass
_SURE = 0.7  # the probability from which a bead is learnt from
_KEPT = 0.5  # two beads that share a sentence cannot both be likelier than this
_LEAST_RELATEDNESS = -1.5  # log-likelihood ratio; under 0, since the user says they are related
_FIRST_SKIP_RATE = 0.02  # of the sentences, that have no counterpart
_TRUST_IN_GUESS = 20  # beads

FilePair = tuple[TextFile, TextFile]
# Translates the sentences of one side, 0 or 1. It gives nothing if it lacks that direction.
Drafter = Callable[[Sequence[str], int], Sequence[str]]

_MOST_NAMED = 5  # files in one warning
_TAG = regex.compile(r"</?[A-Za-z][\w-]*(?:\s[^<>]*)?/?>")
_TIGHT_SEAM = regex.compile(rf"(?<=[{WIDE_PUNCTUATION}])\n")  # such marks bring their own space
# Thai and Lao end a sentence with a space alone, as they do a clause. The aligner rejoins clauses.
_CLAUSE = regex.compile(r".{12,}?[\p{Thai}\p{Lao}](?= [\p{Thai}\p{Lao}].{10})|.+")


def align(
    documents: Sequence[Texts], drafts: Sequence[Sequence[str]] = ((), ())
) -> list[list[Bead]]:
    """The beads of each pair of documents, in order. Unrelated documents have none.

    What is learnt from one pair helps with all others. `drafts` may hold, for each side, a model's
    translation of every sentence of every document.
    """
    texts = [s for each in documents for s in each[0]], [s for each in documents for s in each[1]]
    if not all(texts):
        return [[] for _ in documents]
    starts = [accumulate([len(each[side]) for each in documents], initial=0) for side in (0, 1)]
    spans = [(range(*x), range(*y)) for x, y in zip(*map(pairwise, starts), strict=True)]
    model = _Model(texts, spans, drafts)
    found: list[list[Bead]] = [[] for _ in spans]
    for remaining in reversed(range(_MOST_PASSES)):
        before = {bead.sides for beads in found for bead in _sure(beads)}
        found = [model.beads(each, _sure(old)) for each, old in zip(spans, found, strict=True)]
        sure = {bead.sides for beads in found for bead in _sure(beads)}
        if not remaining or len(sure - before) <= _SETTLED * len(sure):
            break
        model.learn([bead for beads in found for bead in beads])
    return [
        [_within(bead, each) for bead in beads if bead.probability > _KEPT]
        for beads, each in zip(found, spans, strict=True)
    ]


class _Model:
    """All the evidence, and how common each shape of bead and each side's omissions are."""

    def __init__(
        self, texts: Texts, spans: Sequence[Spans], drafts: Sequence[Sequence[str]]
    ) -> None:
        self._words = SharedWords(texts, drafts)
        self._evidence: list[Evidence] = [self._words, Lengths(texts), FinalMarks(texts)]
        timed = [
            (sources, targets)
            for sources, targets in spans
            if sources
            and targets
            and np.isfinite(texts[0][sources[0]].start + texts[1][targets[0]].start)
        ]
        if timed:
            self._evidence.append(Times(texts, timed))
        self._sizes = [len(side) for side in texts]
        self._shapes = np.array(list(SHAPES.values()))
        self._skips = [_FIRST_SKIP_RATE] * 2

    def beads(self, spans: Spans, sure: Sequence[Bead]) -> list[Bead]:
        hints = [*self._words.hints(*spans), *((b.source.start, b.target.start) for b in sure)]
        skips = [math.log(rate) for rate in self._skips]
        beads, relatedness = likely_beads(band(*spans, hints), self._scores, skips)
        return beads if relatedness > _LEAST_RELATEDNESS else []

    def learn(self, beads: Sequence[Bead]) -> None:
        for evidence in self._evidence:
            evidence.learn(_sure(beads))
        shapes: dict[tuple[int, int], float] = dict.fromkeys(SHAPES, 0)
        paired = [np.zeros(size) for size in self._sizes]
        for bead in beads:
            shapes[len(bead.source), len(bead.target)] += bead.probability
            for side, places in zip(paired, bead.sides, strict=True):
                side[places.start : places.stop] += bead.probability
        total = sum(shapes.values()) + _TRUST_IN_GUESS
        self._shapes = (
            np.array([n + _TRUST_IN_GUESS * SHAPES[s] for s, n in shapes.items()]) / total
        )
        # A whole passage without a counterpart counts once.
        gaps = [(side[:-1] * (1 - side[1:])).clip(min=0).sum() for side in paired]
        self._skips = [(count + _TRUST_IN_GUESS * _FIRST_SKIP_RATE) / total for count in gaps]

    def _scores(self, rows: Places, columns: Places) -> Scores:
        scores: Scores = np.log(self._shapes)[:, None, None]
        for evidence in self._evidence:
            scores = scores + evidence.scores(rows, columns)
        return scores


def _sure(beads: Sequence[Bead]) -> list[Bead]:
    return [bead for bead in beads if bead.probability > _SURE]


def _within(bead: Bead, spans: Spans) -> Bead:
    """The bead with its places counted from the start of its own documents."""
    source, target = (
        range(places.start - span.start, places.stop - span.start)
        for places, span in zip(bead.sides, spans, strict=True)
    )
    return Bead(source, target, bead.probability)


def find_documents(
    paths: Sequence[Path], languages: Sequence[str], encoding: str | None
) -> list[FilePair]:
    """Two documents, or those of two folders, patterns or zips whose names correspond."""
    are_single = [path.is_file() and path.suffix.lower() != ".zip" for path in paths]
    if all(are_single):
        if paths[0].samefile(paths[1]):
            raise ValueError(f"{paths[0]} cannot be both {' and '.join(languages)}")
        return [(TextFile(paths[0], encoding), TextFile(paths[1], encoding))]
    listed = [file_names.list_files(path, encoding) for path in paths]
    for path, files in zip(paths, listed, strict=True):
        if not files:
            raise FileNotFoundError(f"{path} is no file, and no folder or pattern with files")
    if any(are_single):
        raise ValueError("give two documents or two folders, and not one of each")
    first, second = (
        {name: file for name, file in files.items() if _is_document(file, language)}
        for files, language in zip(listed, languages, strict=True)
    )
    pairs = _paired(first, second, languages)
    passed = {str(file): OTHER_KINDS for files in listed for file in files.values()}
    passed |= {str(file): NO_COUNTERPART for file in (*first.values(), *second.values())}
    used = {str(file) for pair in pairs for file in pair}
    passed = {name: reason for name, reason in passed.items() if name not in used}
    if not pairs:
        raise ValueError(
            f"no document of {paths[0]} has a counterpart in {paths[1]}: "
            "the two must have the same name, apart from the language"
        )
    if passed:
        lone = [name for name, reason in passed.items() if reason == NO_COUNTERPART]
        logger.info(account_of_passed(passed).capitalize() + (f": {_some(lone)}" if lone else ""))
    return pairs


def _is_document(file: TextFile, language: str) -> bool:
    if strings_format(file.name):  # a site's folder has other JSON and XML too
        return is_strings_file(file)
    return named_format(file.name) is not None or file_names.ends_in(file.name, language)


def _paired(
    first: Mapping[str, TextFile], second: Mapping[str, TextFile], languages: Sequence[str]
) -> list[FilePair]:
    """The files whose names differ only in their language, and then those of the same name."""
    names = [list(first), list(second)]
    pairs = dict(file_names.pair_names(names, languages, unlabelled=names))
    taken = {*pairs, *pairs.values()}
    pairs |= {name: name for name in first if name in second and name not in taken}
    return [(first[x], second[y]) for x, y in sorted(pairs.items()) if first[x] != second[y]]


def aligned_pairs(
    documents: Sequence[FilePair],
    languages: Sequence[str],
    has_sentences: bool = False,
    draft: Drafter | None = None,
) -> Iterator[tuple[Pair, float]]:
    """Each pair of sentences with its probability. `has_sentences` says that each line is one."""
    keyed = [files for files in documents if all(map(_has_keys, files))]
    if keyed:
        corpus = ParallelCorpus(Located(keyed, collection="strings"), languages)
        tally = Tally(is_quiet=True)
        yield from ((pair, 1.0) for pair in corpus.pairs(tally))
        logger.info(f"Paired by key: {corpus.account(tally)}")
    prose = [files for files in documents if files not in keyed]
    texts = [
        (_sentences(x, languages[0], has_sentences), _sentences(y, languages[1], has_sentences))
        for x, y in prose
    ]
    sides = [[sentence.text for each in texts for sentence in each[side]] for side in (0, 1)]
    if len(documents) == len(prose) == 1 and not all(sides):
        raise ValueError(f"{prose[0][bool(sides[0])]} has no text")
    found = align(texts, [draft(sides[side], side) if draft else () for side in (0, 1)])
    for (ours, theirs), beads in zip(texts, found, strict=True):
        for source, target, probability in beads:
            pair = _joined([ours[n] for n in source]), _joined([theirs[n] for n in target])
            yield pair, probability

    if unrelated := [f"{x} and {y}" for (x, y), b in zip(prose, found, strict=True) if not b]:
        logger.warning(
            f"no pairs, since these seem not to translate each other: {_some(unrelated)}"
        )
    if beads := [bead for each in found for bead in each]:
        used = [sum(len(bead.sides[side]) for bead in beads) for side in (0, 1)]
        counts = (f"{used[n]:,} of {len(sides[n]):,} {languages[n]}" for n in (0, 1))
        logger.info(f"Pairs found: {len(beads):,}, from {' and '.join(counts)} sentences")


def _has_keys(file: TextFile) -> bool:
    found = named_format(file.name)
    is_catalogue = found is not None and found.is_bilingual
    return is_keyed(file) if is_catalogue else is_strings_file(file)


def _sentences(file: TextFile, language: str, has_sentences: bool) -> list[Sentence]:
    """The sentences of a document in order, each with its share of a subtitle's time."""
    sentences, code = [], primary_code(language)
    for passage, times in _passages(file, language, has_sentences):
        parts = [passage] if has_sentences else _split(passage, code)
        texts = list(filter(None, map(clean, parts)))
        (start, end), total = times or (math.nan, math.nan), sum(map(len, texts))
        moments = (start + (end - start) * n / total for n in accumulate(map(len, texts)))
        for number, (text, span) in enumerate(zip(texts, pairwise([start, *moments]), strict=True)):
            sentences.append(Sentence(text, not has_sentences and number == len(texts) - 1, *span))
    return sentences


def _split(passage: str, code: str) -> list[str]:
    sentences = split_sentences(passage, code)[1::2]
    return [clause for each in sentences for clause in _CLAUSE.findall(each)]


def _passages(
    file: TextFile, language: str, has_sentences: bool
) -> Iterator[tuple[str, tuple[float, float] | None]]:
    """A document's paragraphs, messages or subtitles as plain text, each with any times."""
    file_format = _format_of(file)
    if file_format.is_bilingual:
        rows = read_rows([file], Selection([language], note=logger.debug))
        return ((row.texts[0], None) for row in rows if not row.flaw)
    if file_format is FORMATS["text"]:
        lines = list(file.lines())
        if has_sentences or not is_wrapped([*lines[:SAMPLE_LINES], ""]):
            return ((line, None) for line in lines)
    document = InputFile(file, file_format).document(Job(joins_lines=True))
    entries = document.entries
    return ((_plain(each), entry.times) for entry in entries for each in entry.passage.messages)


def _format_of(file: TextFile) -> Format:
    """Tell a document's format. Plain text may have any name here, since it is only read."""
    if file_names.extension(file.name):
        return format_of(file, is_language=lambda _: True)
    detect_format(file)  # refuses what is not text
    return FORMATS["text"]


def _plain(message: Message) -> str:
    """The text without its formatting, but with any code, since a sentence needs all its words."""

    def shown(part: Part) -> str:
        if isinstance(part, str):
            return part
        if part.role is not Role.PLACEHOLDER:
            return "\n" * (part.role is Role.BREAK)
        return html.unescape(_TAG.sub("", part.markup)) if part.markup[:1] == "<" else part.markup

    return "".join(map(shown, message))


def _joined(sentences: Sequence[Sentence]) -> str:
    return _TIGHT_SEAM.sub("", "\n".join(each.text for each in sentences)).replace("\n", " ")


def _some(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMED
    return "; ".join(names[:_MOST_NAMED]) + (f"; and {more:,} more" if more > 0 else "")
