"""Sentences that run over several lines: joined for the model, and broken again afterwards."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import accumulate

import regex

from mgnmt_fairseq.documents.document import Part, Passage, lines_with_ends
from mgnmt_fairseq.text.spans import PROTECTED, UNSPACED

# Between words, or between two letters of Chinese or Japanese. French spaces its punctuation.
_BREAK = regex.compile(
    r"(?<=[^\s\u00ab\p{Pd}]) (?![\s!?:;\u00bb])"
    r"|(?<=[\p{Han}\p{Hiragana}\p{Katakana}\u3001\u3002\uff0c])(?=[\p{Han}\p{Hiragana}])"
)
_BOTH_UNSPACED = regex.compile(rf"[{UNSPACED}\u3001\u3002\uff0c]{{2}}")


def wrapped_text(text: str, runs_on: Callable[[str, str], bool], number: int) -> Iterator[Part]:
    """`runs_on` says whether a line's sentence goes on in the next. `number` is the first's."""
    lines = lines_with_ends(text)
    start = 0
    for place, (line, end) in enumerate(lines):
        following = lines[place + 1][0] if end else ""
        if line.strip() and following.strip() and runs_on(line, following):
            continue
        group = lines[start : place + 1]
        if line.strip():
            joined = _joined([each for each, _ in group])
            yield Passage([joined], partial(_rewrapped, group), number + start)
        else:
            yield line
        yield end
        start = place + 1


def _joined(lines: Sequence[str]) -> str:
    text = lines[0]
    for line in lines[1:]:
        text, line = text.rstrip(), line.lstrip()
        text += ("" if _BOTH_UNSPACED.match(text[-1] + line[0]) else " ") + line
    return text


def _rewrapped(source: Sequence[tuple[str, str]], translations: Sequence[str]) -> str:
    """In as many lines as the source had, of like proportions, and none of them empty."""
    (text,) = translations
    if len(source) == 1:
        return text
    inside = {at for span in PROTECTED.finditer(text) for at in range(*span.span())[1:]}
    breaks = [found for found in _BREAK.finditer(text.rstrip()) if found.start() not in inside]
    *offsets, length = accumulate(len(line) for line, _ in source)
    written, done = "", 0
    for offset, (_, end), (following, _) in zip(offsets, source, source[1:], strict=False):
        wanted = offset / length * len(text)
        breaks = [found for found in breaks if found.start() > done]
        if breaks:
            best = min(breaks, key=lambda found: abs(found.start() - wanted))
            indent = following.removesuffix(following.lstrip())
            written, done = written + text[done : best.start()] + end + indent, best.end()
    return written + text[done:]
