"""From a sentence as it was written to the ordinary text that a model can translate.

What must be copied gives way to a slot. Markup is taken out, and capitals are undone.
"""

from functools import partial

import regex

from mgnmt_fairseq.inference.glossary import Glossary
from mgnmt_fairseq.inference.masking.draft import HELD, Draft, Kind, Masked
from mgnmt_fairseq.inference.masking.literals import (
    hold_literals,
    hold_shortcut,
    slot_identifiers,
    slot_parted_digits,
    slot_words_with_entities,
)
from mgnmt_fairseq.inference.masking.markup import Mark
from mgnmt_fairseq.inference.masking.names import NameFinder
from mgnmt_fairseq.inference.masking.punctuation import hide_signs, hold_loose, hold_pairs
from mgnmt_fairseq.inference.masking.truecasing import Truecaser
from mgnmt_fairseq.inference.source_language import SourceLanguage
from mgnmt_fairseq.text.cleaning import single_spaced
from mgnmt_fairseq.text.numerals import MYRIADS, NUMBER, ascii_digits, localise, written_out
from mgnmt_fairseq.text.spans import is_plain_prose

_SPACED_SLOTS = regex.compile(rf"{HELD}(?: {HELD})+")
# Slots that only punctuation parts, as in {day}.{month} or in a list.
_RUN_OF_SLOTS = regex.compile(
    rf"{HELD}(?:(?:[-/:.'+=|_]*| [-\u2013] ){HELD})+|{HELD}(?:, {HELD}){{2,}}"
)
# A slot that is part of a longer reference, as in COM(2000) or 2000/0050 (CNS).
_REFERENCE = regex.compile(
    rf"(?:\b\p{{Lu}}+|{HELD})\({HELD}\)(?: {HELD})?|(?P<before_space>{HELD}) \({HELD}\)"
)
_SIGN = regex.compile(r"[^\w '\u2019-]|_")
_NUMBER_BY_SLOT = regex.compile(rf"\d[-/ ]?{HELD}|{HELD}[-/ ]?\d")
# With a sign, or as part of a date, a time, a range or a code such as A5-0115/2000.
_NUMBER_OR_CODE = regex.compile(
    rf"(?:(?<![\w)%]|{HELD})[-+\u2212]|(?<!\p{{Latin}})(?:[A-Z]+|[a-z]{{1,3}}))?"
    rf"(?:{NUMBER.pattern})(?:(?:[-\u2013/:]|[-/]?[A-Z]+)(?:{NUMBER.pattern}))*"
    r"(?:[A-Z]+\b)?"
)
# With a unit that is written alike in all languages. A bare m may be a million.
_QUANTITY = regex.compile(
    rf"(?:(?<![\w.,])[-+\u2212]|(?<![\w.,]))(?:{NUMBER.pattern})"
    rf"(?:[-\u2013](?:{NUMBER.pattern}))? ?"
    r"(?:\u00b0(?:[CF]\b)?|(?P<latin>[kcm]?m[\u00b2\u00b3]|(?i:km/h|km|[cm]m|[km]g|ml)\b"
    r"|(?:[kKMGT]i?B|[kMG]Wh?|[kMG]?Hz)\b))"
)
_EASY_NUMBER = 4  # subwords: a model mostly copies so short a number, and it is checked
# A section, a version or a time of day, which is no fraction: "Python 3.10", "9.30 a.m.".
_LABEL = regex.compile(
    rf"(?<=(?:\S \p{{Lu}}\p{{Ll}}+|{HELD}|\b(?i:version|section|chapter|figure|table|step|item)) )"
    r"\d+\.\d\d?(?!,?\d)|\d\d?\.\d\d ?[ap]\.?m\b"
    r"|(?<=\b(?i:at|before|after|until) )\d\d?\.[0-5][05]\b"
)


class Masker:
    def __init__(self, source: SourceLanguage, target: str, glossary: Glossary) -> None:
        self.source, self.target, self.glossary = source, target, glossary
        self.names = NameFinder(source)
        self.truecaser = Truecaser(source)

    def mask(self, sentence: str, strict: bool = False) -> Masked:
        """Unless `strict`, easy numbers and punctuation stay, where they tell a model more."""
        draft = self._without_markup(sentence, strict)
        self._slot_terms(draft)
        draft.sub(MYRIADS, lambda number: written_out(number[0]))
        draft.sub(_QUANTITY, partial(self._slot_quantity, draft))
        draft.sub(_NUMBER_OR_CODE, partial(_slot_if_code, draft))
        style = self.truecaser.undo_capitals(draft)
        draft.slot_places(self.source.unknown_runs(draft.text), Kind.NAME)
        draft.slot_places(self.names.find(draft.text), Kind.NAME)
        if strict or not self._has_only_easy_numbers(draft.text):
            draft.sub(_NUMBER_OR_CODE, partial(self._slot_number, draft))
        if strict:
            hide_signs(draft, self.source.name)
        if draft.held:
            draft.sub(_REFERENCE, partial(_joined_unless_aside, draft))
            draft.sub(_RUN_OF_SLOTS, draft.joined)
            draft.sub(_SPACED_SLOTS, partial(_joined_if_one_phrase, draft))
        return draft.finished(style)

    def _without_markup(self, sentence: str, strict: bool) -> Draft:
        """And with slots for its links, placeholders and code."""
        draft = Draft(single_spaced(sentence))
        is_prose = is_plain_prose(draft.text)
        if not is_prose:
            hold_literals(draft)
        self._slot_terms(draft, having=_SIGN)  # such as R&D, before their signs are hidden
        if not is_prose:
            slot_identifiers(draft)
            hold_shortcut(draft, self.source.knows)
        draft.text = self.source.normalise(draft.text)
        hold_loose(draft)
        if strict:
            hold_pairs(draft)
        unseen = self.source.unseen_punctuation(draft.text)
        draft.edit((at, at + 1, draft.hold(Mark(draft.text[at], 0))) for at in unseen)
        if draft.held:
            slot_parted_digits(draft)
            draft.take_out_marks()
            slot_words_with_entities(draft)
        return draft

    def _slot_terms(self, draft: Draft, having: regex.Pattern[str] | None = None) -> None:
        draft.edit(
            (start, end, draft.slot(translation))
            for start, end, translation in self.glossary.find(draft.text)
            if having is None or having.search(draft.text, start, end)
        )

    def _slot_quantity(self, draft: Draft, found: regex.Match[str]) -> str:
        is_for_the_model = found["latin"] and not self.source.shares_script
        return found[0] if is_for_the_model else self._slot_number(draft, found)

    def _slot_number(self, draft: Draft, found: regex.Match[str]) -> str:
        """As the target language writes it. Dates and times keep their form."""
        text = found[0]
        if not (regex.search(r"\d[/:]", text) or _LABEL.match(found.string, found.start())):
            text = NUMBER.sub(lambda each: localise(each[0], self.source.name, self.target), text)
        return draft.slot(text if self.source.shares_script else ascii_digits(text), Kind.NUMBER)

    def _has_only_easy_numbers(self, text: str) -> bool:
        if not NUMBER.search(text):
            return True
        if _NUMBER_BY_SLOT.search(text):
            return False
        return all(
            number.isdecimal() and len(self.source.tokens(number)) <= _EASY_NUMBER
            for number in _NUMBER_OR_CODE.findall(text)
        )


def _slot_if_code(draft: Draft, found: regex.Match[str]) -> str:
    """With letters in it, so that their case is not touched."""
    return draft.slot(found[0], Kind.NUMBER) if any(map(str.isalpha, found[0])) else found[0]


def _joined_unless_aside(draft: Draft, run: regex.Match[str]) -> str:
    """A translation may need to part a name from the bracket after it."""
    before = run["before_space"]
    is_aside = before and not any(fill.kind is Kind.NUMBER for fill in draft.fills(before))
    return run[0] if is_aside else draft.joined(run)


def _joined_if_one_phrase(draft: Draft, run: regex.Match[str]) -> str:
    """The parts of a name, or a number and a sign, as in 5 €. Others may need to change places."""
    words = [fill for fill in draft.fills(run[0]) if any(map(str.isalnum, fill.text))]
    is_one_phrase = len(words) < 2 or all(fill.kind is Kind.NAME for fill in words)
    return draft.joined(run) if is_one_phrase else run[0]
