"""From a model's output to the sentence that the user gets: checked, mended, and unmasked."""

from collections import Counter
from collections.abc import Callable
from functools import cache

import numpy as np
import regex

from mgnmt_fairseq.inference.masking.casing import Style, in_capitals, in_style
from mgnmt_fairseq.inference.masking.draft import FIRST_HELD, HELD, Kind, Masked
from mgnmt_fairseq.inference.masking.markup import Mark, with_marks
from mgnmt_fairseq.inference.masking.punctuation import keeps_punctuation, without_punctuation
from mgnmt_fairseq.inference.masking.truecasing import EMPHASIS
from mgnmt_fairseq.text.checks import Fault
from mgnmt_fairseq.text.cleaning import single_spaced
from mgnmt_fairseq.text.loops import loops, text_without_loops
from mgnmt_fairseq.text.numerals import NUMBER, numbers_in
from mgnmt_fairseq.text.spans import PROTECTED, SPACED_LETTER, UNSPACED, protected_spans
from mgnmt_fairseq.text.subwords import SLOT, SLOTS

_SLOT_OR_MARK = regex.compile(rf"[{SLOTS}]|{HELD}")
_NO_SPACE = rf"{UNSPACED}\u3000-\u303f\uff00-\uffef"
# A model that has left a slot out, and may not end without it, goes on after its full stop.
_AFTER_END = regex.compile(
    rf"(?<=\w{{4}}|[{SLOTS}]|\p{{Lo}}) ?\p{{Sentence_Terminal}}(?=.*[{SLOTS}])"
)
_AROUND_SLOT = regex.compile(rf"(?P<before> ?)(?P<slot>[{SLOTS}])(?P<after> (?![{SLOTS}])|)")
# After an opening bracket or quotation mark, an elision, a hyphen, or a script without spaces.
_WANTS_NO_SPACE = regex.compile(
    rf"(?<=[\p{{Ps}}{_NO_SPACE}]|(?:^| )[\"'\u201c]|\b(?:\p{{L}}|\w*qu)['\u2019]|\w-)"
)
_READS_AS_ONE_NUMBER = regex.compile(r"\d \d{3}(?!\d)")
_WOULD_LENGTHEN = {
    Kind.NAME: regex.compile(r"\d"),
    Kind.VERBATIM: regex.compile(r"[\d\p{Cased_Letter}]"),
    Kind.NUMBER: regex.compile(r"[.,]?\d"),
    Kind.ADDRESS: regex.compile(rf"[^\s{_NO_SPACE}]*(?:{SPACED_LETTER}|\d|[-/+=&#])", regex.V1),
}
# The source's, where the model might put a full stop instead, in the scripts that share them.
_ENDING = regex.compile(rf"(?<=[\p{{Cased_Letter}}\d{SLOTS}]) ?([?!]+|[,;:]|\.{{3}}|)$")
_OTHER_ENDINGS = {"\uff1f": "?", "\u061f": "?", "\uff01": "!", "\uff1a": ":"}
_FULL_STOP = regex.compile(r"(?<!\.\p{L}|\.)\.$")
# No translation has more characters than so many for each byte of its source, and so many more.
_LONGEST = (3, 9)
_UNCASED_LETTER = regex.compile(r"\p{Lo}")


def faults(output: str, masked: Masked) -> list[Fault]:
    """What `output`, which still has its slots, would break of what is promised."""
    slots, wanted = Counter(SLOT.findall(output)), Counter(SLOTS[: len(masked.fills)])
    found = {
        Fault.LOOP: loops(output, masked.text),
        Fault.EMPTY: not any(map(str.isalnum, output)) and not slots,
        Fault.RUNAWAY: len(output) > _LONGEST[0] * len(masked.text.encode()) + _LONGEST[1],
        Fault.NUMBERS: masked.has_numbers
        and sorted(numbers_in(output)) != sorted(numbers_in(masked.text)),
        Fault.INVENTED: slots - wanted or protected_spans(output),
        Fault.PUNCTUATION: not keeps_punctuation(output, masked),
        Fault.MISSING: wanted - slots,
        Fault.LATE: slots and _AFTER_END.search(output) and not _AFTER_END.search(masked.text),
    }
    return [fault for fault, is_found in found.items() if is_found]


def mended(output: str, masked: Masked) -> str:
    """Without loops and inventions. If no word is left, or far too many, the source itself."""
    wanted = set(SLOTS[: len(masked.fills)])

    def once(slot: str) -> str:
        kept = slot if slot in wanted else ""
        wanted.discard(slot)
        return kept

    if masked.has_numbers and not NUMBER.search(masked.text):
        output = NUMBER.sub("", output)
    output, before = SLOT.sub(lambda slot: once(slot[0]), output), None
    while output != before:  # a cut may bring together what makes a new span or loop
        before = output
        output = text_without_loops(PROTECTED.sub(_slots_of, output), masked.text)
        if not keeps_punctuation(output, masked):
            output = without_punctuation(output, masked)
        output = single_spaced(output)
    if Fault.LATE in faults(output, masked):
        stop = _AFTER_END.findall(output)[-1] if output[-1] in SLOTS else ""
        output = _AFTER_END.sub("", output) + stop
    return masked.text if {Fault.EMPTY, Fault.RUNAWAY} & {*faults(output, masked)} else output


def _slots_of(span: regex.Match[str]) -> str:
    return " ".join(SLOT.findall(span[0]))


def restored(output: str, masked: Masked, language: str, align: Callable[[str], np.ndarray]) -> str:
    """`align` aligns the words of the masked source with those of a text."""
    output = _with_source_ending(_respaced(output, masked) if masked.fills else output, masked)
    marks = sorted([*masked.marks, *_missing_slots(output, masked)], key=lambda mark: mark.offset)
    held: dict[str, Mark] = {}  # by the character that keeps its place while case is changed

    def hold(mark: Mark) -> str:
        held[char := chr(FIRST_HELD + len(held))] = mark
        return char

    if marks:
        plain = output
        output = with_marks(masked.text, plain, marks, cache(lambda: align(plain)), hold)
    emphases = "".join(char for char, mark in held.items() if mark.pair == EMPHASIS)
    if emphases:
        within = regex.compile(f"[{emphases}](.*?)[{emphases}]")
        output = within.sub(lambda words: in_capitals(words[1], language), output)
    texts = {char: mark.text for char, mark in held.items()}
    for slot, fill in zip(SLOTS, masked.fills, strict=False):
        is_raised = masked.style is Style.CAPITALS and fill.kind is Kind.NAME
        texts[slot] = in_capitals(fill.text, language) if is_raised else fill.text
    output = in_style(output, masked.style, language)
    return _SLOT_OR_MARK.sub(lambda char: texts.get(char[0], ""), output)


def _missing_slots(output: str, masked: Masked) -> list[Mark]:
    """They are put in as marks are, by alignment."""
    places = [slot.start() for slot in SLOT.finditer(masked.text)]
    return [
        Mark(fill.text, place, place > 0, place + 1 < len(masked.text))
        for number, (fill, place) in enumerate(zip(masked.fills, places, strict=True))
        if number >= len(SLOTS) or SLOTS[number] not in output
    ]


def _respaced(output: str, masked: Masked) -> str:
    """A slot's token says nothing of the spaces around it: the source and the neighbours do."""

    def respace(found: regex.Match[str]) -> str:
        slot, before, after = found["slot"], found["before"], found["after"]
        kind = masked.fills[SLOTS.index(slot)].kind
        left, right = output[: found.start()][-1:], output[found.end() :][:1]
        is_glued = _WANTS_NO_SPACE.match(output, found.start())
        if (is_glued and (kind, left) != (Kind.ADDRESS, "-")) or _touches(left + slot, masked):
            before = ""
        if left and left in SLOTS and f"{left} {slot}" not in masked.text:
            pair = f"{masked.fills[SLOTS.index(left)].text} {masked.fills[SLOTS.index(slot)].text}"
            before = ", " if _READS_AS_ONE_NUMBER.search(pair) else before
        if _touches(slot + right, masked):
            after = ""
        elif slot + right not in masked.text and _WOULD_LENGTHEN[kind].match(output, found.end()):
            after = " "
        return before + slot + after

    return _AROUND_SLOT.sub(respace, output)


def _touches(neighbours: str, masked: Masked) -> bool:
    """Whether a slot and a sign stood together in the source, as in $5."""
    return (
        len(neighbours) == 2 and neighbours in masked.text and not any(map(str.isalnum, neighbours))
    )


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
    return output + ending if output[-1].isalnum() or output[-1] in SLOTS else output
