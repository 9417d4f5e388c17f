"""Plain text, and sentences that run over several lines: joined for the model, and broken again."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import accumulate, pairwise

import regex

from mgnmt_fairseq.documents.document import (
    LINE_END,
    Document,
    Entry,
    FlatMessage,
    Job,
    Passage,
    concatenated,
    fixed,
    line_spans,
    readable,
    spliced,
    translation_of,
)
from mgnmt_fairseq.text.literals import LITERAL
from mgnmt_fairseq.text.messages import Message, Part, merged, partners, written
from mgnmt_fairseq.text.scripts import UNSPACED, WIDE_PUNCTUATION

# Says whether a sentence goes on from one line to the next, given what a reader sees of both.
RunsOn = Callable[[str, str], bool]

_LIST_MARK = r"[\p{Pd}*+#>=|~\u2022]|\d+[.)](?!\S)"
# A line may break between words, or between two letters of Chinese or Japanese. It may not break
# at the space that French puts inside punctuation, or where the next line would look like a list.
_BREAK = regex.compile(
    rf"(?<=[^\s\u00ab\p{{Pd}}]) (?![\s!?:;\u00bb]|{_LIST_MARK})"
    r"|(?<=[\p{Han}\p{Hiragana}\p{Katakana}\u3001\u3002\uff0c])(?=[\p{Han}\p{Hiragana}])"
)
_BOTH_UNSPACED = regex.compile(rf"[{UNSPACED}{WIDE_PUNCTUATION}]{{2}}")
_CLAUSE_END = regex.compile(r"\p{Terminal_Punctuation}")
_CLAUSE_BONUS = 0.3  # a break after a clause may be further off by this share of an average line
_PARAGRAPH = regex.compile(r"\S[^\r\n]*+(?:(?:\r\n?|\n)[^\S\r\n]*+\S[^\r\n]*+)*+")
_NEW_BLOCK = regex.compile(rf"\s*(?:{_LIST_MARK}|\(?\w\) |\W*$)")
_FULL_LINE = 0.6  # a line that is shorter than this share of the longest was ended on purpose


def plain_text(text: str, job: Job) -> Document:
    """Translates a line for a line, or on request a hard-wrapped paragraph at a time."""

    def entries() -> Iterator[tuple[int, int, Entry[str]]]:
        if job.joins_lines:
            for paragraph in _PARAGRAPH.finditer(text):
                width = max(map(len, LINE_END.split(paragraph[0])))
                passage = unwrapped([paragraph[0]], partial(_is_wrapped, width))
                yield paragraph.start(), paragraph.end(), Entry(passage.then(written))
        else:
            for start, end in line_spans(text):
                yield start, end, Entry(translation_of([text[start:end]]).then(written))

    return spliced(text, entries())


def _is_wrapped(width: int, line: str, following: str) -> bool:
    if _NEW_BLOCK.match(following) or not any(map(str.isalnum, line)):
        return False
    return len(line) >= _FULL_LINE * width or following.lstrip()[0].islower()


def unwrapped(message: Message, runs_on: RunsOn) -> Passage[Message]:
    """Translates each group of lines that belong together as one message, and wraps it again."""
    flat = FlatMessage(message)
    if not LINE_END.search(flat.text):
        return translation_of(message)
    spans = list(line_spans(flat.text))
    lines = [flat.slice(*span) for span in spans]
    ends = [flat.text[end:start] for (_, end), (start, _) in pairwise(spans)]
    spanned = _ends_within_pairs(message)
    passages: list[Passage[Message]] = []
    first = 0
    for last, line in enumerate(lines):
        texts = [readable(each) for each in lines[last : last + 2]]
        if last in spanned or (last < len(ends) and all(map(str.strip, texts)) and runs_on(*texts)):
            continue
        group = [*lines[first:last], line]
        seams = [
            [end + _indent(each)] for end, each in zip(ends[first:last], group[1:], strict=True)
        ]
        passages += [
            translation_of(joined(group)).then(partial(rewrapped, lines=group, seams=seams)),
            fixed(ends[last : last + 1]),
        ]
        first = last + 1
    return concatenated(passages)


def _ends_within_pairs(message: Message) -> set[int]:
    """The numbers of the line ends that lie between an opening part and its closing part."""
    counts = (len(LINE_END.findall(part)) if isinstance(part, str) else 0 for part in message)
    lines = list(accumulate(counts))
    return {n for one, other in partners(message).items() for n in range(lines[one], lines[other])}


def _indent(line: Message) -> str:
    text = FlatMessage(line).text
    return text.removesuffix(text.lstrip())


def joined(lines: Sequence[Message]) -> Message:
    """The lines as one message, with a space between them unless their script has none."""
    parts: list[Part] = []
    previous = ""
    for number, line in enumerate(lines):
        flat = FlatMessage(line)
        start = len(_indent(line)) if number else 0
        end = len(flat.text.rstrip()) if number < len(lines) - 1 else None
        text = readable(line).strip()
        if number and not _BOTH_UNSPACED.match(previous[-1:] + text[:1]):
            parts.append(" ")
        parts += flat.slice(start, end)
        previous = text
    return merged(parts)


def rewrapped(message: Message, lines: Sequence[Message], seams: Sequence[Message]) -> Message:
    """Breaks a translation like the `lines` of its source, and puts the `seams` in the breaks."""
    first, *others = shared_out(message, lines)
    pairs = zip(seams, others, strict=False)  # a short translation has fewer lines
    return merged([*first, *(part for seam, line in pairs for part in (*seam, *line))])


def shared_out(message: Message, sources: Sequence[Message]) -> list[Message]:
    """Cuts a message in the proportions of `sources`. Too short a message gives fewer pieces."""
    if len(sources) == 1:
        return [message]
    flat = FlatMessage(message)
    text = flat.text
    inside = {at for literal in LITERAL.finditer(text) for at in range(*literal.span())[1:]}
    breaks = [each.span() for each in _BREAK.finditer(text.rstrip()) if each.start() not in inside]
    *offsets, total = accumulate(len(readable(each).strip()) or 1 for each in sources)
    bonus = _CLAUSE_BONUS * len(text) / len(sources)

    def cost(wanted: float, index: int) -> float:
        place = breaks[index][0]
        return abs(place - wanted) - bonus * bool(_CLAUSE_END.match(text, place - 1))

    pieces, done, unused = [], 0, 0
    for number, offset in enumerate(offsets[: len(breaks)]):
        wanted = offset / total * len(text)
        last = max(len(breaks) - len(offsets) + number, unused)  # later cuts need breaks too
        near = (bisect_left(breaks, (wanted + way * bonus,)) + way for way in (-1, 1))
        low, high = (min(max(index, unused), last) for index in near)
        best = min(range(low, high + 1), key=partial(cost, wanted))
        pieces.append(flat.slice(done, breaks[best][0]))
        done, unused = breaks[best][1], best + 1
    return [*pieces, flat.slice(done)]
