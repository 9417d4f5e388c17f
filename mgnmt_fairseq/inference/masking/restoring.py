"""From a model's output to the sentence that the user gets."""

from collections.abc import Callable, Iterator
from functools import cache, partial

import numpy as np
import regex

from mgnmt_fairseq.inference.masking.capitals import EMPHASIS
from mgnmt_fairseq.inference.masking.draft import FIRST_HIDDEN, HIDDEN, Kind, Masked, Tag
from mgnmt_fairseq.inference.masking.language import Language
from mgnmt_fairseq.inference.masking.tags import with_tags
from mgnmt_fairseq.text.casing import Style, in_capitals, in_style, with_source_initial
from mgnmt_fairseq.text.checks import quotations
from mgnmt_fairseq.text.messages import Inline, Message, Part, Role, merged, written
from mgnmt_fairseq.text.scripts import SPACED_LETTER, UNSPACED, WIDE_PUNCTUATION
from mgnmt_fairseq.text.subwords import PLACEHOLDER, PLACEHOLDERS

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


def restored(
    output: str, masked: Masked, target: Language, align: Callable[[str], np.ndarray]
) -> Message:
    """`align` aligns the words of the masked source with those of a text."""
    output = with_source_initial(output, masked.text, target.code, target.usual_form)
    output = _respaced(output, masked) if masked.placeholders else output
    output = _with_source_ending(_with_usual_quotes(output, target), masked)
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
        output = with_tags(masked.text, output, tags, cache(partial(align, output)), hide)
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
