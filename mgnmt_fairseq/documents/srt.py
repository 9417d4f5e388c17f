"""SubRip subtitles: each cue's text is translated, and its number and times stay."""

from collections.abc import Iterator

import regex

from mgnmt_fairseq.documents.document import Document, Part, lines_with_ends
from mgnmt_fairseq.documents.wrapping import wrapped_text

_TIME = r"\d+:\d\d?:\d\d?(?:[,.:]\d+)?"
_TIMES = regex.compile(rf"\s*{_TIME}\s*--?>\s*{_TIME}")
START = regex.compile(rf"\s*(?:\d+\s+)?{_TIMES.pattern}")

_STYLE = regex.compile(r"<[^<>]*>|\{[^{}]*\}")
# Another speaker, a line of a song, or a sound.
_FRESH_START = regex.compile(r"[\p{Pd}\u266a\u266b#\[(>]|\p{Lu}[\p{Lu}\d .]+:")
_FINISHED = regex.compile(r"(?:\p{Sentence_Terminal}|[\u266a\u266b#\]):])[\"\p{Pf}\p{Pi}]*$")


def read_srt(text: str) -> Document:
    if not START.match(text):
        raise ValueError("line 1: subtitles begin with a number and a line of times")
    return Document(_parts(text))


def _parts(text: str) -> Iterator[Part]:
    """Cues are found by their times, since the blank line or the number may be missing."""
    lines = lines_with_ends(text)
    is_times = [bool(_TIMES.match(line)) for line, _ in lines] + [False]
    cue, first = "", 1
    for place, (line, end) in enumerate(lines):
        if is_times[place] or (is_times[place + 1] and line.strip().isdecimal()):
            yield from wrapped_text(cue, _runs_on, first)
            yield line + end
            cue, first = "", place + 2
        else:
            cue += line + end
    yield from wrapped_text(cue, _runs_on, first)


def _runs_on(line: str, following: str) -> bool:
    line, following = (_STYLE.sub("", each).strip() for each in (line, following))
    has_words = all(any(map(str.isalpha, each)) for each in (line, following))
    return has_words and not _FINISHED.search(line) and not _FRESH_START.match(following)
