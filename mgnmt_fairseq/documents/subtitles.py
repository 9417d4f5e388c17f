"""Subtitles in SRT, WebVTT and ASS: the text is translated, and times and styles stay.

A sentence that runs over several lines or cues is translated whole, and shared out again. Cues are
edited where they stand, since pysubs2 would drop a file's comments and WebVTT's settings.
"""

import html
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import pysubs2
import regex

from mgnmt_fairseq.documents.document import (
    LINE_END,
    Document,
    Entry,
    FlatMessage,
    Job,
    is_translatable,
    line_spans,
    marked_up,
    readable,
    spliced,
    translation_of,
)
from mgnmt_fairseq.documents.wrapping import joined, rewrapped, shared_out
from mgnmt_fairseq.text.messages import Inline, Message, Part, Role, merged

_TIME = r"(?:\d+:)?\d\d?:\d\d?(?:[,.:]\d+)?"
_TIMES = regex.compile(rf"\s*(?P<time>{_TIME})\s*--?>\s*(?P<time>{_TIME})")
SRT_START = regex.compile(rf"\s*(?:\d+\s+)?(?=\d+:\d+:){_TIMES.pattern}")
VTT_START = regex.compile(r"\s*WEBVTT\b")
ASS_START = regex.compile(r"(?i)\s*\[Script Info\]")
_VTT_LANGUAGE = regex.compile(r"\s*WEBVTT(?:[^\r\n]*+(?:\r\n?+|\n)(?![\r\n]))+?Language: *\K\S+")
_ASS_FIELDS = 10

_HTML_TAG = r"<(?P<closes>/)?(?:(?P<name>[ibus]|font|c|lang|ruby)\b)?[^<>]*>"
_ASS_TAG = r"\{\\(?P<name>[ibus])(?:1|(?P<closes>0))\}|\{[^{}]*\}"
_NOTES = "\u266a\u266b#"  # signs of a song
# The signs around an utterance, such as the dash of another speaker. U+FFFC is a tag.
_ELLIPSIS = r"(?:\.\.\.+|\u2026)"
_LEAD = regex.compile(rf"(?:[\s\ufffc{_NOTES}>]|\p{{Pd}}(?!\d)|{_ELLIPSIS})*")
_TAIL = regex.compile(rf"(?r)(?:[\s\ufffc{_NOTES}]|{_ELLIPSIS})*")
_FRESH_START = regex.compile(rf"[\p{{Pd}}{_NOTES}\[(>]|\p{{Lu}}[\p{{Lu}}\d .]+:")
_FINISHED = regex.compile(
    rf"(?:\p{{Sentence_Terminal}}|[{_NOTES}\u2026\]):]|\p{{Pd}})[\"'\p{{Pf}}\p{{Pi}}]*$"
)
_LONGEST_PAUSE = 2.0  # seconds between two cues of one sentence
_MOST_CUES = 8  # in one message, which matters where subtitles have no punctuation


@dataclass(frozen=True)
class _Dialect:
    tag: regex.Pattern[str]
    line_break: regex.Pattern[str] = LINE_END
    unescape: Callable[[str], str] = str
    escape: Callable[[str], str] = str

    def parse(self, text: str) -> Message:
        parts: list[Part] = []
        done = 0
        for tag in self.tag.finditer(text):
            role = Role.CLOSES if tag["closes"] else Role.OPENS
            inline = Inline(tag[0], role if tag["name"] else Role.STANDALONE, tag["name"] or "")
            parts += [self.unescape(text[done : tag.start()]), inline]
            done = tag.end()
        return merged([*parts, self.unescape(text[done:])])


_SRT = _Dialect(regex.compile(rf"(?=</?\w){_HTML_TAG}|\{{[^{{}}]*\}}"))
_VTT = _Dialect(
    regex.compile(rf"<rt>[^<>]*</rt>|{_HTML_TAG}"),
    unescape=html.unescape,
    escape=partial(html.escape, quote=False),
)
_ASS = _Dialect(
    regex.compile(_ASS_TAG),
    regex.compile(r"\\[Nn]"),
    lambda text: text.replace("\\h", "\xa0"),
    lambda text: text.replace("\xa0", "\\h"),
)


@dataclass(frozen=True)
class _Cue:
    span: tuple[int, int]  # of its text in the file
    times: tuple[float, float]
    speaker: str = ""


@dataclass(frozen=True)
class _Line:
    """A line of a cue. Only its `body` is translated, and the signs and tags around that stay."""

    span: tuple[int, int]
    lead: Message
    body: Message
    tail: Message

    @classmethod
    def split(cls, span: tuple[int, int], message: Message) -> "_Line":
        flat = FlatMessage(message)
        start = _LEAD.match(flat.text).end()
        end = _TAIL.match(flat.text, start).start()
        return cls(span, flat.slice(0, start), flat.slice(start, end), flat.slice(end))

    @property
    def text(self) -> str:
        return readable([*self.lead, *self.body, *self.tail]).strip()

    @property
    def trails_off(self) -> bool:
        return bool(regex.search(_ELLIPSIS, readable(self.tail)))

    @property
    def starts_small(self) -> bool:
        return readable(self.body)[:1].islower()

    def with_pairs_in_body(self) -> "_Line":
        """The same line, with its outer paired tags free to move with their words."""
        start = next((n for n, p in enumerate(self.lead) if _paired([p])), len(self.lead))
        end = max((n + 1 for n, p in enumerate(self.tail) if _paired([p])), default=0)
        tags, signs = ([p for p in self.lead[start:] if isinstance(p, k)] for k in (Inline, str))
        body = [*tags, *self.body, *self.tail[:end]]
        return _Line(self.span, [*self.lead[:start], *signs], body, self.tail[end:])


@dataclass(frozen=True)
class _Utterance:
    """The lines of one cue that belong to one sentence."""

    cue: _Cue
    lines: Sequence[_Line]

    @property
    def body(self) -> Message:
        return joined([line.body for line in self.lines])

    @property
    def style(self) -> tuple[str, list[str]]:
        """Who speaks and in which type, so far as the file says."""
        tags = [part for part in self.lines[0].lead if isinstance(part, Inline)]
        return self.cue.speaker, [t.markup for t in tags if t.name or t.markup.startswith("<v")]


def read_srt(text: str, _job: Job) -> Document:
    if not SRT_START.match(text):
        raise ValueError("line 1: subtitles begin with a number and a line of times")
    return spliced(text, _entries(text, _timed_cues(text, ends_at_blank_line=False), _SRT))


def read_vtt(text: str, job: Job) -> Document:
    if not VTT_START.match(text):
        raise ValueError("line 1: WebVTT subtitles begin with WEBVTT")
    language = _VTT_LANGUAGE.match(text)
    header = [(language.start(), language.end(), job.target_tag)] if language else []
    cues = _timed_cues(text, ends_at_blank_line=True)
    return spliced(text, [*header, *_entries(text, cues, _VTT)])


def read_ass(text: str, _job: Job) -> Document:
    if not ASS_START.match(text):
        raise ValueError("line 1: ASS subtitles begin with [Script Info]")
    return spliced(text, _entries(text, _dialogues(text), _ASS))


def _timed_cues(text: str, *, ends_at_blank_line: bool) -> Iterator[_Cue]:
    """Cues are found by their times, since in SRT the blank line or the number may be missing."""
    spans = list(line_spans(text))
    lines = [text[start:end] for start, end in spans]
    timed = [number for number, line in enumerate(lines) if _TIMES.match(line)]
    for first, following in pairwise([*timed, len(lines)]):
        is_numbered = following < len(lines) and lines[following - 1].strip().isdecimal()
        end = following - is_numbered
        if ends_at_blank_line:
            end = next((n for n in range(first, following) if not lines[n]), following)
        if end > first + 1:
            start, stop = map(_seconds, _TIMES.match(lines[first]).captures("time"))
            yield _Cue((spans[first + 1][0], spans[end - 1][1]), (start, stop))


def _seconds(time: str) -> float:
    fields = time.replace(",", ".").split(":")
    if len(fields) == 4:  # some tools write a colon before the milliseconds
        fields[2:] = [".".join(fields[2:])]
    return sum(float(field) * 60**power for power, field in enumerate(reversed(fields)))


def _dialogues(text: str) -> Iterator[_Cue]:
    """The spoken events of an ASS file. Drawings and karaoke's syllables are not sentences."""
    for number, (start, end) in enumerate(line_spans(text), 1):
        line = text[start:end].rstrip()
        if regex.match(r"\s*Format:.*\bText$", line) and line.count(",") != _ASS_FIELDS - 1:
            raise ValueError(f"line {number}: events must have ASS's usual {_ASS_FIELDS} fields")
        if not line.lstrip().startswith("Dialogue:"):
            continue
        try:
            (event,) = pysubs2.SSAFile.from_string(line, "ssa" if "Marked=" in line else "ass")
        except ValueError as error:
            raise ValueError(f"line {number}: this is not a valid event: {error}") from None
        if not event.is_drawing and not regex.search(r"\\[kK][fo]?\d", event.text):
            span = start + len(line) - len(event.text), start + len(line)
            yield _Cue(span, (event.start / 1000, event.end / 1000), f"{event.style} {event.name}")


def _entries(
    text: str, cues: Iterable[_Cue], dialect: _Dialect
) -> Iterator[tuple[int, int, Entry[str]]]:
    utterances = [each for cue in cues for each in _utterances(text, cue, dialect)]
    endings = sum(bool(_FINISHED.search(each.lines[-1].text)) for each in utterances)
    is_punctuated = 4 * endings >= len(utterances)
    sentences: list[list[_Utterance]] = []
    for utterance in utterances:
        last = sentences[-1] if sentences else []
        if 0 < len(last) < _MOST_CUES and _continues(last[-1], utterance, is_punctuated):
            last.append(utterance)
        else:
            sentences.append([utterance])
    for sentence in sentences:
        passage = translation_of(joined([each.body for each in sentence]))
        first, final = sentence[0], sentence[-1]
        entry = Entry(
            passage.then(partial(_written, text, sentence, dialect)),
            times=(first.cue.times[0], final.cue.times[1]),
        )
        if passage.messages:
            yield first.lines[0].span[0], final.lines[-1].span[1], entry


def _utterances(text: str, cue: _Cue, dialect: _Dialect) -> Iterator[_Utterance]:
    breaks = (at for each in dialect.line_break.finditer(text, *cue.span) for at in each.span())
    edges = [cue.span[0], *breaks, cue.span[1]]
    groups: list[list[_Line]] = []
    for start, end in zip(edges[::2], edges[1::2], strict=True):
        line = _Line.split((start, end), dialect.parse(text[start:end]))
        if groups and _runs_on(groups[-1][-1], line):
            groups[-1].append(line)
        elif line.text:
            groups.append([line])
    for lines in groups:
        # Tags around the whole utterance, or alike around each line, stay where they are.
        is_uniform = all(_paired(a.tail) == _paired(b.lead) for a, b in pairwise(lines))
        if not is_uniform or any(_paired(line.body) for line in lines):
            lines = [line.with_pairs_in_body() for line in lines]
        yield _Utterance(cue, lines)


def _paired(message: Message) -> list[str]:
    return sorted(part.name for part in message if isinstance(part, Inline) and part.name)


def _runs_on(line: _Line, following: _Line) -> bool:
    has_words = is_translatable(line.body) and is_translatable(following.body)
    is_open = following.starts_small if line.trails_off else not _FINISHED.search(line.text)
    return has_words and is_open and not _FRESH_START.match(following.text)


def _continues(first: _Utterance, second: _Utterance, is_punctuated: bool) -> bool:
    """Whether a sentence goes on from one cue to the next."""
    line, following = first.lines[-1], second.lines[0]
    pause = second.cue.times[0] - first.cue.times[1]
    is_next = first.cue.times[0] < second.cue.times[0] and abs(pause) <= _LONGEST_PAUSE
    if not is_next or first.style != second.style or _paired([*first.body, *second.body]):
        return False
    # A capital may begin a name, unless the file has no full stops or one cue is an all-caps title.
    is_open = is_punctuated and line.text.isupper() == following.text.isupper()
    return _runs_on(line, following) and (is_open or following.starts_small)


def _written(
    text: str, sentence: Sequence[_Utterance], dialect: _Dialect, translation: Message
) -> str:
    if sentence[-1].lines[-1].trails_off and isinstance(end := translation[-1], str):
        translation = [*translation[:-1], end.rstrip(".\u3002")]  # the model saw no ellipsis
    shares = shared_out(translation, [each.body for each in sentence])
    shares += shares[-1:] * (len(sentence) - len(shares))  # no cue may be left empty
    written, done = "", sentence[0].lines[0].span[0]
    for utterance, share in zip(sentence, shares, strict=True):
        lines = utterance.lines
        seams = [
            [*a.tail, Inline(text[a.span[1] : b.span[0]], Role.BREAK), *b.lead]
            for a, b in pairwise(lines)
        ]
        body = rewrapped(share, [line.body for line in lines], seams)
        written += text[done : lines[0].span[0]]
        written += marked_up([*lines[0].lead, *body, *lines[-1].tail], dialect.escape)
        done = lines[-1].span[1]
    return written
