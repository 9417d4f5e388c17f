"""From a model's output to the sentence that the user gets, with tags around the right words."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, islice, takewhile
from typing import NamedTuple

import numpy as np
import regex

from mgnmt_fairseq.inference.masking.capitals import EMPHASIS
from mgnmt_fairseq.inference.masking.draft import FIRST_HIDDEN, HIDDEN, Kind, Masked, Tag
from mgnmt_fairseq.inference.masking.language import Language
from mgnmt_fairseq.inference.masking.placeholders import PlaceholderTokens
from mgnmt_fairseq.text.checks import quotations
from mgnmt_fairseq.text.messages import Inline, Message, Part, Role, merged, partners, written
from mgnmt_fairseq.text.scripts import SPACED_LETTER, UNSPACED, WIDE_PUNCTUATION
from mgnmt_fairseq.text.subwords import PLACEHOLDER, PLACEHOLDERS
from mgnmt_fairseq.text.words import WORD, Style, in_capitals, in_style, with_source_initial

_HIDDEN = regex.compile(rf"([{PLACEHOLDERS}]|{HIDDEN})")
_NO_SPACE = UNSPACED + WIDE_PUNCTUATION
_SPACED = regex.compile(rf"( ?)([{PLACEHOLDERS}])( (?![{PLACEHOLDERS}])|)")
# After an opening bracket or quotation mark, an elision, a hyphen, or a script without spaces.
_WANTS_NO_SPACE = regex.compile(
    rf"(?<=[\p{{Ps}}{_NO_SPACE}]|(?:^| )[\"'\u201c]|\b(?:\p{{L}}|\w*qu)['\u2019]|\w-)"
)
_READS_AS_ONE_NUMBER = regex.compile(r"\d \d{3}(?!\d)")
_WOULD_LENGTHEN = {
    Kind.NAME: regex.compile(r"\d"),
    **dict.fromkeys((Kind.TERM, Kind.VARIABLE), regex.compile(r"[.,]?\d|\p{Cased_Letter}")),
    Kind.NUMBER: regex.compile(r"[.,]?\d"),
    Kind.TOKEN: regex.compile(rf"[^\s{_NO_SPACE}]*(?:{SPACED_LETTER}|\d|[-/+=&#])", regex.V1),
}
# The source's final punctuation, where a model might put a full stop instead.
_ENDING = regex.compile(rf"(?<=[\p{{Cased_Letter}}\d{PLACEHOLDERS}]) ?([?!]+|[,;:]|\.{{3}}|)$")
_OTHER_ENDINGS = {"\uff1f": "?", "\u061f": "?", "\uff01": "!", "\uff1a": ":"}
_FULL_STOP = regex.compile(r"(?<!\.\p{L}|\.)\.$")
_UNCASED_LETTER = regex.compile(r"\p{Lo}")
_NEEDS_SPACE = regex.compile(rf"[\p{{Cased_Letter}}\d{PLACEHOLDERS}]")

# No tag parts an apostrophe from its word, as in l'eau and man's.
_WORD = regex.compile(
    rf"(?:{WORD.pattern})(?:(?<=\p{{L}})['\u2019](?:\p{{L}}{{1,2}}\b|(?=\S)))?|\.+|\S\p{{M}}*",
    regex.V1,
)
_PUNCTUATION = regex.compile(r"\p{P}")
_DEEPEST = 50  # Pairs that are nested deeper move together.
_OWN_SHARE = 0.7  # A target word that owes this share of its source to a pair's words is within it.
_NOISE = 1.0  # A word that loses no more squared nats than this in all owes little to the source.


def tidied(output: str, masked: Masked, target: Language) -> str:
    """Gives a model's output the first letter, spaces, quotation marks and ending that it needs."""
    output = with_source_initial(output, masked.text, target.code, target.usual_form)
    output = _respaced(output, masked) if masked.placeholders else output
    return _with_source_ending(_with_usual_quotes(output, target), masked)


def restored(output: str, masked: Masked, target: Language, owed: np.ndarray) -> Message:
    """Puts back what was hidden into a `tidied` output. `owed` is its result of `align_words`."""
    behind: dict[str, Message] = {}  # by the character that keeps its place while case is changed
    for char, each in zip(PLACEHOLDERS, masked.placeholders, strict=False):
        is_raised = masked.style is Style.CAPITALS and each.kind is Kind.NAME
        raised = (in_capitals(p, target.code) if isinstance(p, str) else p for p in each.parts)
        behind[char] = tuple(raised) if is_raised else each.parts
    missing = dict(_missing_placeholders(output, masked))
    emphases = []

    def hide(tag: Tag) -> str:
        char = chr(FIRST_HIDDEN + len(behind))
        behind[char] = missing.get(tag) or [tag.part]
        emphases.extend([char] * (tag.inline.name == EMPHASIS))
        return char

    if tags := sorted([*masked.tags, *missing], key=lambda tag: tag.offset):
        output = with_tags(masked.text, output, tags, owed, hide)
    for opening, closing in zip(emphases[::2], emphases[1::2], strict=False):
        words = output[output.index(opening) : output.index(closing)]
        output = output.replace(words, in_capitals(words, target.code))
    pieces = _HIDDEN.split(target.alphabet.decode(in_style(output, masked.style, target.code)))
    parts: list[Part] = []
    for index, piece in enumerate(pieces):
        parts += behind.get(piece, ()) if index % 2 else [piece]
    return merged(parts)


def _missing_placeholders(output: str, masked: Masked) -> Iterator[tuple[Tag, Message]]:
    """A placeholder that the model has left out is put in by alignment, as a tag is."""
    places = (found.start() for found in PLACEHOLDER.finditer(masked.text))
    for number, (placeholder, at) in enumerate(zip(masked.placeholders, places, strict=True)):
        if number >= len(PLACEHOLDERS) or PLACEHOLDERS[number] not in output:
            tag = Tag(Inline("", Role.PLACEHOLDER), at, at > 0, at + 1 < len(masked.text))
            yield tag, placeholder.parts


def _respaced(output: str, masked: Masked) -> str:
    """A placeholder's token says nothing of its spaces, so the source and its neighbours do."""
    placeholders = dict(zip(PLACEHOLDERS, masked.placeholders, strict=False))

    def touch(pair: str) -> bool:
        """Whether a placeholder and a sign stood together in the source."""
        return len(pair) == 2 and pair in masked.text and not any(map(str.isalnum, pair))

    def respace(found: regex.Match[str]) -> str:
        before, char, after = found.groups()
        kind = placeholders[char].kind
        if kind is Kind.NUMBER and not written(placeholders[char].parts).isdecimal():
            kind = Kind.VARIABLE  # Only an integer takes an ending, as in 20th.
        left, right = output[: found.start()][-1:], output[found.end() :][:1]
        is_glued = _WANTS_NO_SPACE.match(output, found.start())
        if (is_glued and (kind, left) != (Kind.TOKEN, "-")) or touch(left + char):
            before = ""
        if left in placeholders and f"{left} {char}" not in masked.text:
            pair = " ".join(written(placeholders[each].parts) for each in (left, char))
            before = ", " if _READS_AS_ONE_NUMBER.search(pair) else before
        if touch(char + right):
            after = ""
        elif char + right not in masked.text and _WOULD_LENGTHEN[kind].match(output, found.end()):
            after = " "
        return before + char + after

    return _SPACED.sub(respace, output)


def _with_usual_quotes(output: str, target: Language) -> str:
    for start, end in reversed(list(quotations(output))):
        before, after = output[:start], output[end + 1 :]
        before += " " * bool(_NEEDS_SPACE.match(before[-1:]))
        after = " " * bool(_NEEDS_SPACE.match(after)) + after
        output = before + output[start + 1 : end].strip().join(target.quotes) + after
    return output


def _with_source_ending(output: str, masked: Masked) -> str:
    """A model that has seen only statements ends a heading or a question in a full stop too."""
    ending = _OTHER_ENDINGS.get(masked.text[-1:])
    if ending is None and not _UNCASED_LETTER.search(masked.text):
        found = _ENDING.search(masked.text, max(len(masked.text) - 8, 0))
        ending = found[1] if found else None
    if ending is None or _UNCASED_LETTER.search(output):
        return output
    if _FULL_STOP.search(output):
        return output[:-1] + ending if ending else output[:-1].rstrip()
    return output + ending if output[-1].isalnum() or output[-1] in PLACEHOLDERS else output


class Output(NamedTuple):
    """A `tidied` output, with its source and the model's symbols for its placeholders."""

    text: str
    masked: Masked
    symbols: dict[str, str]


def align_words(tokens: PlaceholderTokens, outputs: Sequence[Output]) -> list[np.ndarray]:
    """For each output, the share [source words, output words] that its words owe to the source's.

    Tags divide a source's words into groups. Each group is left out in turn, to see which words
    become less likely. All the outputs are scored together, and only those that have a tag inside.
    """
    groupings, sources, targets = [*map(_groups, outputs)], [], []
    for (text, masked, symbols), groups in zip(outputs, groupings, strict=True):
        if groups:
            texts = [masked.text, *(_without(masked.text, groups, n) for n in sorted({*groups}))]
            sources += [tokens.encode(each, 0, symbols) for each in texts]
            targets += [tokens.encode(text, 1, symbols)] * len(texts)
    scores = iter(tokens.translator.log_probs(sources, targets) if sources else [])
    return [
        _shares(tokens, output, groups, np.stack([*islice(scores, len({*groups}) + 1)]))
        if groups
        else _diagonal(output)
        for output, groups in zip(outputs, groupings, strict=True)
    ]


def _groups(output: Output) -> list[int]:
    """The number of each source word's group. It is empty if no tag needs an alignment."""
    text, masked, _ = output
    tags = [*masked.tags, *(tag for tag, _ in _missing_placeholders(text, masked))]
    if not tags or text == masked.text:
        return []
    words = list(_WORD.finditer(masked.text))
    starts, ends = [word.start() for word in words], [word.end() for word in words]
    cuts = set()
    for tag in tags:  # A tag within a word cuts on both sides of it.
        cuts |= {bisect_left(starts, tag.offset), bisect_left(ends, tag.offset + 1)}
        if tag.inline.role not in (Role.OPENS, Role.CLOSES) and 0 < tag.offset < max(
            starts, default=0
        ):
            cuts.add(bisect_left(starts, tag.offset) + 1)  # It mostly stays before the next word.
    groups = list(accumulate(int(at in cuts) for at in range(len(words))))
    if len(partners([tag.inline for tag in tags])) == len(tags):
        # To place pairs, the words outside them all need not be told apart.
        pairs = list(_elements(tags))
        for at, word in enumerate(words):
            if not any(_holds(pair, word.span()) for pair in pairs):
                groups[at] = -1
    return groups if len({*groups}) > 1 else []


def _holds(pair: Sequence[Tag], word: tuple[int, int]) -> bool:
    """Whether any part of a word, given by its offsets, lies between the halves of a pair."""
    return word[1] > pair[0].offset and word[0] < pair[-1].offset


def _without(source: str, groups: Sequence[int], left_out: int) -> str:
    numbers = iter(groups)
    kept = _WORD.sub(lambda word: "" if next(numbers) == left_out else word[0], source)
    return " ".join(kept.split())


def _diagonal(output: Output) -> np.ndarray:
    """The alignment of a copy. It also stands in where the tags are all at the edges."""
    texts = (
        (output.masked.text, output.text)
        if output.masked.tags or output.masked.placeholders
        else ("", "")
    )
    source, target = (len(_WORD.findall(text)) for text in texts)
    return np.eye(source, target)


def _shares(
    tokens: PlaceholderTokens, output: Output, groups: Sequence[int], scores: np.ndarray
) -> np.ndarray:
    """`scores` has each token's log-probability given the source, and then each shorter one."""
    words, subwords = _WORD.findall(output.text), tokens.translator.target.subwords
    # Spaces aside, the subwords and the words spell the same text.
    word_ends = list(accumulate(len("".join(word.split())) for word in words))
    pieces = subwords.split(tokens.languages[1].alphabet.decode(output.text))
    ends = [len("".join(subwords.join(pieces[:end]).split())) for end in range(len(pieces) + 1)]
    losses = np.zeros((len(scores) - 1, len(words)))
    for before, upto, loss in zip(ends, ends[1:], (scores[:1] - scores[1:]).T, strict=False):
        last = min(bisect_left(word_ends, max(upto, before + 1)), len(words) - 1)
        losses[:, min(bisect_left(word_ends, before + 1), last) : last + 1] += loss[:, None]
    _, rows, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    losses = (losses.clip(0) ** 2 / sizes[:, None])[rows]
    source_words = _WORD.findall(output.masked.text)
    for column, word in enumerate(words):
        if word in PLACEHOLDERS:  # Its source is known.
            losses[:, column] = [100 * _NOISE * (each == word) for each in source_words]
    return losses / (losses.sum(0) + _NOISE)


def with_tags(
    source: str,
    output: str,
    tags: Sequence[Tag],
    owed: np.ndarray,
    write: Callable[[Tag], str],
) -> str:
    """Puts the `tags` of `source` into `output`, with their pairs still nested."""
    words = list(_WORD.finditer(output))
    placer = _Placer(source, [word[0] for word in words], owed)
    by_gap: list[list[Tag]] = [[] for _ in range(len(words) + 1)]
    for gap, tag in placer.place(tags, range(len(words))):
        by_gap[gap].append(tag)
    text, done = "", 0
    for word, here in zip([*words, None], by_gap, strict=True):
        start, end = word.span() if word else (len(output), len(output))
        if here:
            first, *spaces = _spaces(
                here, output[:done][-1:], output[done:start], output[start:][:1]
            )
            text += first + "".join(map(str.__add__, map(write, here), spaces))
        text, done = text + output[start if here else done : end], end
    return text.strip(" ")


def _spaces(tags: Sequence[Tag], left: str, space: str, right: str) -> list[str]:
    """The spaces before, between and after the tags of a gap between two characters.

    Pairs hug their words, and other tags keep the spaces that they had.
    """
    wanted = [tags[0].space_before, *(tag.space_after for tag in tags)]
    if left and right:
        after_closing = next(
            (at for at, tag in enumerate(tags) if tag.inline.role is not Role.CLOSES), len(tags)
        )
        if all(tag.inline.role in (Role.OPENS, Role.CLOSES) for tag in tags) and not (
            wanted[0] and wanted[-1]
        ):
            wanted = [bool(space) and at == after_closing for at in range(len(wanted))]
        elif not space and not (left + right).isalnum():
            wanted[-1] = False
        elif space and not any(wanted) and not any(tag.parts_words for tag in tags):
            wanted[after_closing] = True
    return [" " * each for each in wanted]


def _elements(tags: Sequence[Tag]) -> Iterator[Sequence[Tag]]:
    """Each outermost pair with the tags within it, and each tag that is in no pair."""
    pairs, start = partners([tag.inline for tag in tags]), 0
    while start < len(tags):
        end = max(pairs.get(start, start), start) + 1
        halves = (tags[at].inline.role for at in range(start, end) if at not in pairs)
        if {Role.OPENS, Role.CLOSES} & {*halves}:  # Pairs that cross can only keep their order.
            end = start + 1
        yield tags[start:end]
        start = end


class _Placer:
    """Gives each tag a gap: the number of the output's words before it."""

    def __init__(self, source: str, words: Sequence[str], owed: np.ndarray) -> None:
        self.text, self.source = source, [word.span() for word in _WORD.finditer(source)]
        self.words, self.length, self.owed = words, len(words), owed

    def place(self, tags: Sequence[Tag], within: range, depth: int = 0) -> list[tuple[int, Tag]]:
        """The tags in the order of the output. Pairs may change places, as their words do."""
        elements, free = list(_elements(tags)), set(within)
        taken: dict[int, range] = {}
        for index, element in enumerate(elements):
            if depth < _DEEPEST and element[1:] and (words := self._words_within(element, free)):
                taken[index] = words
                free -= set(words)
        inner_gaps = {gap for words in taken.values() for gap in words[1:]}
        gaps = [gap for gap in range(within.start, within.stop + 1) if gap not in inner_gaps]
        placed = []
        for index, element in enumerate(elements):
            if words := taken.get(index, range(0)):
                inner = self.place(element[1:-1], words, depth + 1)
                whole = [(words.start, element[0]), *inner, (words.stop, element[-1])]
                placed.append(((words.start, 1), whole))
            else:
                gap = self._best_gap(element[0], gaps)
                gaps = gaps[gaps.index(gap) :]  # The halves of other sentences' pairs keep order.
                placed.append(((gap, 0), [(gap, tag) for tag in element]))
        return [each for _, whole in sorted(placed, key=lambda each: each[0]) for each in whole]

    def _words_within(self, pair: Sequence[Tag], free: set[int]) -> range:
        """The run of free words that owes most to the source words within the pair."""
        inside = [at for at, word in enumerate(self.source) if _holds(pair, word)]
        if not (inside and free):
            return range(0)
        if len(inside) == len(self.source) and len(free) == self.length:
            return range(self.length)
        gains = self.owed[inside].sum(0) - _OWN_SHARE * self.owed.sum(0)
        # A pair starts or ends in punctuation only if it held the same in the source.
        inner = self.text[pair[0].offset : pair[-1].offset].strip()
        is_word = np.array([not _PUNCTUATION.match(word) for word in self.words])
        was_within = np.array(
            [inner.startswith(word) or inner.endswith(word) for word in self.words]
        )
        totals = [0.0, *accumulate(np.where(is_word, gains, 0.01 * was_within).tolist())]
        edges = [at for at in sorted(free) if is_word[at] or was_within[at]]
        runs = [
            range(first, last + 1)
            for first in edges
            for last in takewhile(free.__contains__, range(first, self.length))
            if is_word[last] or was_within[last]
        ]
        return max(
            runs,
            key=lambda run: (totals[run.stop] - totals[run.start], -len(run)),
            default=range(0),
        )

    def _best_gap(self, tag: Tag, gaps: Sequence[int]) -> int:
        """The gap that the fewest links of the alignment cross."""
        before = sum(end <= tag.offset for _, end in self.source)
        if before in (0, len(self.source)) or len(gaps) == 1:
            return gaps[-1] if before else gaps[0]
        # The neighbours count most: a far word may have moved without taking the tag along.
        distances = np.abs(np.arange(len(self.source)) - (before - 0.5)) + 0.5
        sides = np.where(np.arange(len(self.source)) < before, 1.0, -1.0)
        totals = [0.0, *accumulate((sides / distances @ self.owed).tolist())]
        return max(gaps, key=totals.__getitem__)
