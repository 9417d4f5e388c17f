"""From a sentence as it was written to the ordinary text that a model can translate.

What must be copied gives way to a slot. Markup is taken out, and capitals are undone.
"""

import html
from functools import partial

import regex

from mgnmt_fairseq.inference.glossary import Glossary
from mgnmt_fairseq.inference.masking.draft import HELD, HELD_CHAR, Draft, Fill, Kind, Masked
from mgnmt_fairseq.inference.masking.markup import Mark, pairing_of
from mgnmt_fairseq.inference.masking.names import NameFinder
from mgnmt_fairseq.inference.masking.truecasing import Truecaser
from mgnmt_fairseq.inference.source_language import SourceLanguage
from mgnmt_fairseq.text.cleaning import single_spaced
from mgnmt_fairseq.text.numerals import NUMBER, ascii_digits, localise
from mgnmt_fairseq.text.spans import PROTECTED, is_plain_prose

_SPACED_SLOTS = regex.compile(rf"{HELD}(?: {HELD})+")
# Slots that only punctuation parts, as in {day}.{month} or in a list.
_RUN_OF_SLOTS = regex.compile(rf"{HELD}(?:[-/:.'+=|_]*{HELD})+|{HELD}(?:, {HELD}){{2,}}")
_GLUED = regex.compile(rf"(?:\p{{Cased_Letter}}|{HELD})+")
_NUMBER_BY_SLOT = regex.compile(rf"\d ?{HELD}|{HELD} ?\d")
_MARKDOWN = (
    r"(?P<stars>(?<![\w*])\*{1,3}(?=[^\s*])|(?<=[^\s*])\*{1,3}(?![\w*])|~~)"
    r"|(?P<link>!?\[(?=[^\[\]]*\]\([^\s()]+\))|\]\([^\s()]+\))"
)
_LITERAL = regex.compile(rf"{_MARKDOWN}|{PROTECTED.pattern}|(?P<private>{HELD})", regex.V1)
_IDENTIFIER = regex.compile(
    r"(?<![\w/])(?:[@#][A-Za-z]\w+|--[a-z][\w-]+|(?:~|\.{1,2})?/[\w.-]+(?:/[\w.-]*)+(?<!\.)"
    r"|[A-Z]:\\[\w\\.-]*\w|[\w-]*[A-Za-z0-9]_[\w.-]*\w"
    r"|[\w-]+\.(?:txt|pdf|docx?|xlsx?|csv|json|ya?ml|xml|html?|png|jpe?g|zip|exe|py|js|md)\b)",
    regex.ASCII,
)
# With a sign, or as part of a date, a time, a range or a code such as A5-0115/2000.
_NUMBER_OR_CODE = regex.compile(
    rf"(?:(?<![\w)%]|{HELD})[-+\u2212]|(?<!\p{{Latin}})(?:[A-Z]+|[a-z]{{1,3}}))?"
    rf"(?:{NUMBER.pattern})(?:(?:[-\u2013/:]|[-/]?[A-Z]+)(?:{NUMBER.pattern}))*(?:[A-Z]+\b)?"
)
_COUNT = regex.compile(r"^%.*[diuf]$|^\{\W*(?:n|num|count|number)\W")  # placeholders for numbers
_QUOTE = regex.compile(r"\u00ab (?=\w)| \u00bb(?!\w)|[\"\u201c-\u201e\u00ab\u00bb]")
_QUOTED = regex.compile(rf"(?:{_QUOTE.pattern})[^\"\u201c-\u201e\u00ab\u00bb]*(?:{_QUOTE.pattern})")
_LOOSE_BRACKET = regex.compile(r"\((?![^(]*\))|(?<!\([^)]*)\)")
_EASY_NUMBER = 4  # subwords: a model mostly copies so short a number, and it is checked
# A section, a version or a time of day, which is no fraction: "Python 3.10", "9.30 a.m.".
_LABEL = regex.compile(
    rf"(?<=(?:\S \p{{Lu}}\p{{Ll}}+|{HELD}|\b(?i:version|section|chapter|figure|table|step|item)) )"
    r"\d+\.\d\d?(?![\d,])|\d\d?\.\d\d ?[ap]\.?m\b"
    r"|(?<=\b(?i:at|before|after|until) )\d\d?\.[0-5][05]\b"
)


class Masker:
    def __init__(self, source: SourceLanguage, target: str, glossary: Glossary) -> None:
        self.source, self.target, self.glossary = source, target, glossary
        self.names = NameFinder(source)
        self.truecaser = Truecaser(source, self.names)

    def mask(self, sentence: str, all_numbers: bool = False) -> Masked:
        """Easy numbers stay in the text, where they tell the model more, unless `all_numbers`."""
        draft = self._without_markup(sentence)
        terms = self.glossary.find(draft.text)
        draft.edit((start, end, draft.slot(translation)) for start, end, translation in terms)
        draft.sub(_NUMBER_OR_CODE, partial(_slot_if_code, draft))
        style = self.truecaser.undo_capitals(draft)
        draft.slot_places(self.source.unknown_runs(draft.text), Kind.NAME)
        draft.slot_places(self.names.find(draft.text), Kind.NAME)
        if all_numbers or not self._has_only_easy_numbers(draft.text):
            draft.sub(_NUMBER_OR_CODE, lambda found: draft.slot(self._number(found), Kind.NUMBER))
        draft.sub(_RUN_OF_SLOTS, partial(_joined, draft))
        draft.sub(_SPACED_SLOTS, partial(_joined_if_one_phrase, draft))
        return draft.finished(style)

    def _without_markup(self, sentence: str) -> Draft:
        """And with slots for its links, placeholders and code."""
        draft = Draft(single_spaced(sentence))
        if not is_plain_prose(draft.text):
            draft.sub(_LITERAL, partial(_hold_literal, draft))
            draft.sub(_IDENTIFIER, lambda found: draft.slot(found[0], Kind.ADDRESS))
        draft.text = self.source.normalise(draft.text)
        _hold_loose_quotes(draft)
        unseen = self.source.unseen_punctuation(draft.text)
        draft.edit((at, at + 1, draft.hold(Mark(draft.text[at], 0))) for at in unseen)
        if draft.held:
            draft.take_out_marks()
            draft.sub(_GLUED, partial(_with_its_letters, draft))
        return draft

    def _number(self, found: regex.Match[str]) -> str:
        """As the target language writes it. Dates and times keep their form."""
        text = found[0]
        if not (regex.search("[/:]", text) or _LABEL.match(found.string, found.start())):
            text = NUMBER.sub(lambda each: localise(each[0], self.source.name, self.target), text)
        return text if self.source.shares_script else ascii_digits(text)

    def _has_only_easy_numbers(self, text: str) -> bool:
        if not NUMBER.search(text):
            return True
        if _NUMBER_BY_SLOT.search(text):
            return False
        return all(
            number.isdecimal() and len(self.source.tokens(number)) <= _EASY_NUMBER
            for number in _NUMBER_OR_CODE.findall(text)
        )


def _hold_literal(draft: Draft, found: regex.Match[str]) -> str:
    text, group = found[0], found.lastgroup
    if group == "stars":
        closes = found.string[: found.start()][-1:].strip() not in ("", "(", '"')
        return draft.hold(Mark(text, 0, pair=text, closes=closes))
    is_word = group == "entity" and (html.unescape(text).isalpha() or text == "&amp;")
    if group in ("tag", "link", "emoji", "entity") and not is_word:
        pair, closes = pairing_of(text)
        return draft.hold(Mark(text, 0, pair=pair, closes=closes))
    if group == "address":
        return draft.hold(Fill(text, Kind.ADDRESS))
    return draft.hold(Fill(text, Kind.NUMBER if _COUNT.search(text) else Kind.VERBATIM))


def _slot_if_code(draft: Draft, found: regex.Match[str]) -> str:
    """With letters in it, so that their case is not touched."""
    return draft.slot(found[0], Kind.NUMBER) if any(map(str.isalpha, found[0])) else found[0]


def _with_its_letters(draft: Draft, word: regex.Match[str]) -> str:
    """A word with a letter in the form of an entity, as in M&auml;nner, is copied whole."""
    inner = [draft.behind(char) for char in HELD_CHAR.findall(word[0])]
    are_letters = all(each.text[0] == "&" and html.unescape(each.text).isalpha() for each in inner)
    return draft.slot(word[0]) if inner and are_letters else word[0]


def _hold_loose_quotes(draft: Draft) -> None:
    """A model mishandles a bracket or a quotation that goes on in another sentence."""
    quotes = list(_QUOTE.finditer(draft.text))
    loose = quotes[:: max(len(quotes) - 1, 1)] if _QUOTED.fullmatch(draft.text) else []
    if len(quotes) % 2:
        loose = [quotes[0 if quotes[0].start() == 0 else -1]]
    edits = [(each.start(), each.end(), draft.hold(Mark('"', 0))) for each in loose]
    draft.edit(edits)
    if draft.text.count("(") != draft.text.count(")"):
        draft.sub(_LOOSE_BRACKET, lambda bracket: draft.hold(Mark(bracket[0], 0)))


def _joined(draft: Draft, run: regex.Match[str]) -> str:
    """One slot for several, unless a mark stands between them."""
    if any(run.start() < mark.offset < run.end() for mark in draft.marks):
        return run[0]
    return draft.slot(run[0], max(fill.kind for fill in draft.fills(run[0])))


def _joined_if_one_phrase(draft: Draft, run: regex.Match[str]) -> str:
    """The parts of a name, or a number and a sign, as in 5 €. Others may need to change places."""
    words = [fill for fill in draft.fills(run[0]) if any(map(str.isalnum, fill.text))]
    is_one_phrase = len(words) < 2 or all(fill.kind is Kind.NAME for fill in words)
    return _joined(draft, run) if is_one_phrase else run[0]
