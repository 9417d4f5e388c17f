"""Checking a translation against its source, and mending what a check finds.

The texts may have placeholders, and their words are encoded by their language's `Alphabet`.
"""

import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum

import regex

from mgnmt_fairseq.text.cleaning import single_spaced
from mgnmt_fairseq.text.literals import LITERAL, literals_in, without_literals
from mgnmt_fairseq.text.loops import loops, text_without_loops
from mgnmt_fairseq.text.numerals import NUMBER, numbers_in
from mgnmt_fairseq.text.subwords import PLACEHOLDER, PLACEHOLDERS

# A double quotation mark. Between two letters it is part of a Hebrew abbreviation.
QUOTE = regex.compile(
    r"[\u201c-\u201e\u00ab\u00bb\u300c-\u300f]|(?<!\p{Hebrew})\"|\"(?!\p{Hebrew})"
)
OPENING_BRACKETS, CLOSING_BRACKETS = "([\uff08\u3010", ")]\uff09\u3011"
BRACKET = regex.compile(f"[{regex.escape(OPENING_BRACKETS + CLOSING_BRACKETS)}]")
# A sign that is a `unit` may be written for a word, as % is for "per cent".
SIGN = regex.compile(r"(?P<unit>[%\uff05\u2030\u00a7\p{Sc}])|[&@#=+|~^\\*<>{}`_]+")

SINGLY_QUOTED = regex.compile(
    r"(?<![^\s(])['`\u2018\u201a\u2039](?=\S)([^'`\u2018]{2,500}?|\W)(?<=\S)['\u2018\u2019\u203a](?!\w)"
)

_SIGN_WITH_LETTERS = regex.compile(SIGN.pattern + "[A-Za-z]*")  # so that &amp is not &
# A model that has left a placeholder out, and may not end without it, goes on after its full stop.
_AFTER_END = regex.compile(
    rf"(?<=\w{{4}}|[{PLACEHOLDERS}]|\p{{Lo}}) ?\p{{Sentence_Terminal}}(?=.*[{PLACEHOLDERS}])"
)
# No translation has more than 3 characters for each byte of its source, and 9 more.
_LONGEST = (3, 9)


class Fault(Enum):
    """What can go wrong in a translation. The value tells the user what was done about it."""

    LOOP = "the translation repeated itself, and the repeats were removed"
    EMPTY = "the model gave no translation, so the source is kept"
    RUNAWAY = "the model wrote far more than the source says, so the source is kept"
    NUMBERS = "the model made up a number, which was removed"
    INVENTED = "the model made up a link, tag or placeholder, which was removed"
    SIGNS = "the model made up a sign, which was removed"
    UNPAIRED = "the model left a bracket or a quotation mark unpaired, which was removed"
    PAIRS = "the model left out a pair of brackets or quotation marks"
    MISSING = "the model left out a name, number or placeholder, which may be misplaced"
    LATE = "a name, number or placeholder may be misplaced"
    TOO_LONG = "a sentence is too long for the model, so it was translated in parts"


@dataclass(frozen=True)
class Checker:
    """Judges translations of `source`, whose placeholders stand for the texts in `hidden`."""

    source: str
    hidden: Sequence[str] = ()
    waived: Collection[Fault] = ()

    @property
    def counts_numbers(self) -> bool:
        """Without digits in the source, those of a translation may stand for its words."""
        texts = (self.source, *map(without_literals, self.hidden))
        return Fault.NUMBERS not in self.waived and any(map(NUMBER.search, texts))

    def faults(self, output: str) -> list[Fault]:
        source, placeholders = self.source, Counter(PLACEHOLDER.findall(output))
        wanted = Counter(PLACEHOLDERS[: len(self.hidden)])
        pairs = list(zip(_halves(output), _halves(source), strict=True))
        found = {
            Fault.LOOP: loops(output, source),
            Fault.EMPTY: not any(map(str.isalnum, output)) and not placeholders,
            Fault.RUNAWAY: len(output) > _LONGEST[0] * len(source.encode()) + _LONGEST[1],
            Fault.NUMBERS: self.counts_numbers
            and sorted(numbers_in(output)) != sorted(numbers_in(source)),
            Fault.INVENTED: placeholders - wanted or literals_in(output),
            Fault.SIGNS: not self._keeps_signs(output),
            Fault.UNPAIRED: any(a - b != c - d for (a, b), (c, d) in pairs),
            Fault.PAIRS: any(ours[1] < theirs[1] for ours, theirs in pairs),
            Fault.MISSING: wanted - placeholders,
            Fault.LATE: placeholders
            and _AFTER_END.search(output)
            and not _AFTER_END.search(source),
        }
        return [fault for fault, is_found in found.items() if is_found and fault not in self.waived]

    def mended(self, output: str) -> str | None:
        """Removes loops and what was made up. Gives None if no word is left, or far too many.

        It expects a source whose own numbers, signs, brackets and quotation marks are hidden.
        """
        unused = set(PLACEHOLDERS[: len(self.hidden)])

        def once(placeholder: str) -> str:
            kept = placeholder if placeholder in unused else ""
            unused.discard(placeholder)
            return kept

        output, before = PLACEHOLDER.sub(lambda found: once(found[0]), output), None
        while output != before:  # A cut may bring together what makes a new literal or loop.
            before = output
            output = single_spaced(self._without(faults := self.faults(output), output))
        if Fault.LATE in faults:
            stop = _AFTER_END.findall(output)[-1] if output[-1] in PLACEHOLDERS else ""
            output = _AFTER_END.sub("", output) + stop
        return None if {Fault.EMPTY, Fault.RUNAWAY} & {*faults} else output

    def _without(self, faults: Sequence[Fault], output: str) -> str:
        if Fault.INVENTED in faults:
            output = LITERAL.sub(lambda found: " ".join(PLACEHOLDER.findall(found[0])), output)
        if Fault.LOOP in faults:
            output = text_without_loops(output, self.source)
        made_up = [(Fault.NUMBERS, NUMBER), (Fault.SIGNS, _SIGN_WITH_LETTERS)]
        for fault, pattern in (*made_up, (Fault.UNPAIRED, BRACKET), (Fault.UNPAIRED, QUOTE)):
            if fault in faults and not pattern.search(self.source):
                output = pattern.sub("", output)
        return output

    def _keeps_signs(self, output: str) -> bool:
        wanted, found = _signs(self.source), _signs(output)
        if wanted == found:
            return True
        everything = _signs(" ".join([self.source, *map(without_literals, self.hidden)]))
        has_unit = any(is_unit for _, is_unit in everything)
        return not (wanted - found or any(has_unit or not is_unit for _, is_unit in found - wanted))


def quotations(text: str) -> Iterator[tuple[int, int]]:
    """The indices of the opening and the closing mark of each outermost quotation."""
    opened: list[int] = []
    marks = [mark.start() for mark in QUOTE.finditer(text)]
    for number, at in enumerate(marks):
        starts_word = text[at - 1 : at] == " " and text[at + 1 : at + 2].isalnum()
        can_nest = len(opened) == 1 and len(marks) - number > 2 and text[at] != text[opened[0]]
        if not opened or (can_nest and starts_word):
            opened.append(at)
        elif len(opened) > 1:
            opened.pop()
        else:
            yield opened.pop(), at


def _signs(text: str) -> Counter[tuple[str, bool]]:
    signs = _SIGN_WITH_LETTERS.finditer(text)
    return Counter((unicodedata.normalize("NFKC", sign[0]), bool(sign["unit"])) for sign in signs)


def _halves(text: str) -> list[tuple[int, int]]:
    """How many brackets open and close, and how many quotations."""
    quotes = len(QUOTE.findall(text))
    brackets = sum(map(text.count, OPENING_BRACKETS)), sum(map(text.count, CLOSING_BRACKETS))
    return [brackets, (quotes - quotes // 2, quotes // 2)]
