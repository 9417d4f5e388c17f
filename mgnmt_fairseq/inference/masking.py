"""From a sentence as it was written to the ordinary text that a model can translate.

What must be copied gives way to a slot. Markup is taken out, and capitals are undone.
"""

import html
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from enum import IntEnum, auto
from functools import partial

import regex

from mgnmt_fairseq.inference.casing import Style, is_in_capitals, lowered, style_of
from mgnmt_fairseq.inference.glossary import Glossary
from mgnmt_fairseq.inference.lexicon import CASED_WORD, fewest_subwords
from mgnmt_fairseq.inference.markup import Mark, pairing_of
from mgnmt_fairseq.inference.names import NameFinder
from mgnmt_fairseq.inference.source_language import SourceLanguage
from mgnmt_fairseq.text.cleaning import single_spaced
from mgnmt_fairseq.text.numerals import NUMBER, ascii_digits, localise
from mgnmt_fairseq.text.spans import PROTECTED, is_plain_prose
from mgnmt_fairseq.text.subwords import SLOTS

EMPHASIS = "capitals"  # the pair of marks around words that were in capitals

# Until they are numbered, the slots and marks of a sentence are characters for private use.
_FIRST_HELD = 0x100000
_HELD = r"[\U00100000-\U0010ffff]"
_HELD_CHAR = regex.compile(_HELD)
_RUN_OF_SLOTS = regex.compile(rf"{_HELD}(?:[-/:.'+=|_]*{_HELD})+")
_NUMBER_BY_SLOT = regex.compile(rf"\d ?{_HELD}|{_HELD} ?\d")
_MARKDOWN = (
    r"(?P<stars>(?<![\w*])\*{1,3}(?=[^\s*])|(?<=[^\s*])\*{1,3}(?![\w*])|~~)"
    r"|(?P<link>!?\[(?=[^\[\]]*\]\([^\s()]+\))|\]\([^\s()]+\))"
)
_LITERAL = regex.compile(rf"{_MARKDOWN}|{PROTECTED.pattern}|(?P<private>{_HELD})", regex.V1)
_IDENTIFIER = regex.compile(
    r"(?<![\w/])(?:[@#][A-Za-z]\w+|--[a-z][\w-]+|(?:~|\.{1,2})?/[\w.-]+(?:/[\w.-]*)+(?<!\.)"
    r"|[A-Z]:\\[\w\\.-]*\w|[\w-]*[A-Za-z0-9]_[\w.-]*\w"
    r"|[\w-]+\.(?:txt|pdf|docx?|xlsx?|csv|json|ya?ml|xml|html?|png|jpe?g|zip|exe|py|js|md)\b)",
    regex.ASCII,
)
# With a sign, or as part of a date, a time, a range or a code such as A5-0115/2000.
_NUMBER_OR_CODE = regex.compile(
    rf"(?:(?<![\w)%]|{_HELD})[-+\u2212]|(?<!\p{{Latin}})(?:[A-Z]+|[a-z]{{1,3}}))?"
    rf"(?:{NUMBER.pattern})(?:(?:[-\u2013/:]|[-/]?[A-Z]+)(?:{NUMBER.pattern}))*(?:[A-Z]+\b)?"
)
_COUNT = regex.compile(r"^%.*[diuf]$|^\{\W*(?:n|num|count|number)\W")  # placeholders for numbers
_QUOTE = regex.compile(r"\u00ab (?=\w)| \u00bb(?!\w)|[\"\u201c-\u201e\u00ab\u00bb]")
_QUOTED = regex.compile(rf"(?:{_QUOTE.pattern})[^\"\u201c-\u201e\u00ab\u00bb]*(?:{_QUOTE.pattern})")
_LOOSE_BRACKET = regex.compile(r"\((?![^(]*\))|(?<!\([^)]*)\)")
_EASY_NUMBER = 1  # subwords: a model seldom miscopies so short a number
_CAPITALS = regex.compile(r"\b\p{Lu}[\p{Lu}ß]+(?:[ -]\p{Lu}[\p{Lu}ß]*)*\b")
_SHOUTED_WORD = 4  # letters: a shorter word in capitals may be an acronym, as WHO is


class Kind(IntEnum):
    """Slots that are joined into one have the last of their kinds."""

    NAME = auto()  # which follows the sentence into capitals
    VERBATIM = auto()
    NUMBER = auto()


@dataclass(frozen=True)
class Fill:
    """What a slot stands for, as it is to come out."""

    text: str
    kind: Kind


@dataclass(frozen=True)
class Masked:
    """`text` has the n-th of `SLOTS` for the n-th of `fills`, as far as there are slots."""

    text: str
    fills: tuple[Fill, ...]
    marks: tuple[Mark, ...]
    style: Style

    @property
    def has_numbers(self) -> bool:
        numbers = (fill.text for fill in self.fills if fill.kind is Kind.NUMBER)
        return any(map(NUMBER.search, (self.text, *numbers)))


_Edit = tuple[int, int, str]  # a start, an end, and what takes the place of the text between


class _Draft:
    """A sentence on its way, with the marks that were taken out of it."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.held: list[Fill | Mark] = []
        self.marks: list[Mark] = []

    def hold(self, what: Fill | Mark) -> str:
        self.held.append(what)
        return chr(_FIRST_HELD + len(self.held) - 1)

    def slot(self, text: str, kind: Kind = Kind.VERBATIM) -> str:
        """Slots within `text` become part of the new one."""
        whole = _HELD_CHAR.sub(lambda inner: self.behind(inner[0]).text, text)
        return self.hold(Fill(whole, kind))

    def behind(self, char: str) -> Fill | Mark:
        return self.held[ord(char) - _FIRST_HELD]

    def sub(self, pattern: regex.Pattern[str], change: Callable[[regex.Match[str]], str]) -> None:
        self.edit((each.start(), each.end(), change(each)) for each in pattern.finditer(self.text))

    def edit(self, edits: Iterable[_Edit]) -> None:
        """The edits come in order. A mark inside one moves to its edge."""
        for start, end, new in reversed(list(edits)):
            if new != self.text[start:end]:
                self.text = self.text[:start] + new + self.text[end:]
                self.marks = [_moved(mark, start, end, len(new)) for mark in self.marks]

    def take_out_marks(self) -> None:
        """Leaving single spaces, and none before a full stop or a comma that had none."""
        source, plain, done = self.text, "", 0
        for held in _HELD_CHAR.finditer(source):
            if not isinstance(mark := self.behind(held[0]), Mark):
                continue
            plain = _appended(plain, source[done : held.start()])
            before, after = source[: held.start()][-1:], source[held.end() :][:2]
            is_tag = mark.text.startswith("<") and not mark.text.startswith("<br")
            parts_words = not (is_tag or mark.pair) and (plain[-1:] + after[:1]).isalnum()
            parts_words = parts_words or mark.text.startswith(("<br", "&nbsp;"))
            if before == " " and after in (".", ",", ". ", ", "):
                plain = plain.rstrip()
            self.marks.append(
                replace(
                    mark,
                    offset=len(plain),
                    space_before=before == " ",
                    space_after=after[:1] == " ",
                    parts_words=parts_words,
                )
            )
            plain, done = _appended(plain, " " * parts_words), held.end()
        self.text = _appended(plain, source[done:]).rstrip()


def _appended(text: str, more: str) -> str:
    return text + (more.lstrip(" ") if text[-1:] in ("", " ") else more)


def _moved(mark: Mark, start: int, end: int, length: int) -> Mark:
    if mark.offset <= start:
        return mark
    if mark.offset >= end:
        return replace(mark, offset=mark.offset + length - (end - start))
    return replace(mark, offset=start + length * (mark.closes or not mark.pair))


class Masker:
    def __init__(self, source: SourceLanguage, target: str, glossary: Glossary) -> None:
        self.source, self.target, self.glossary = source, target, glossary
        self.names = NameFinder(source)

    def mask(self, sentence: str, all_numbers: bool = False) -> Masked:
        """Easy numbers stay in the text, where they tell the model more, unless `all_numbers`."""
        draft = _Draft(single_spaced(sentence))
        if not is_plain_prose(draft.text):
            draft.sub(_LITERAL, partial(self._hold_literal, draft))
            draft.sub(_IDENTIFIER, lambda found: draft.slot(found[0]))
        draft.text = self.source.normalise(draft.text)
        _hold_loose_quotes(draft)
        draft.edit(
            (at, at + 1, draft.hold(Mark(draft.text[at], 0)))
            for at in self.source.unseen_punctuation(draft.text)
        )
        draft.take_out_marks()
        draft.edit(
            (start, end, draft.slot(to)) for start, end, to in self.glossary.find(draft.text)
        )
        style = self._undo_capitals(draft)
        for find in (self.source.unknown_runs, self.names.find):
            places = find(draft.text)
            draft.edit((a, b, draft.slot(draft.text[a:b], Kind.NAME)) for a, b in places)
        if all_numbers or not self._has_only_easy_numbers(draft.text):
            draft.sub(
                _NUMBER_OR_CODE, lambda number: draft.slot(self.number(number[0]), Kind.NUMBER)
            )
        return _numbered(draft, style)

    def number(self, text: str) -> str:
        """A number of the source as the target language writes it. A code stays as it is."""
        if not regex.search(r"\p{L}|[/:]", text):
            text = NUMBER.sub(lambda each: localise(each[0], self.source.name, self.target), text)
        return text if self.source.shares_script else ascii_digits(text)

    def _hold_literal(self, draft: _Draft, found: regex.Match[str]) -> str:
        text, kind = found[0], found.lastgroup
        if kind == "stars":
            closes = found.string[: found.start()][-1:].strip() not in ("", "(", '"')
            return draft.hold(Mark(text, 0, pair=text, closes=closes))
        is_word = kind == "entity" and (html.unescape(text).isalpha() or text == "&amp;")
        if kind in ("tag", "link", "emoji", "entity") and not is_word:
            pair, closes = pairing_of(text)
            return draft.hold(Mark(text, 0, pair=pair, closes=closes))
        return draft.hold(Fill(text, Kind.NUMBER if _COUNT.search(text) else Kind.VERBATIM))

    def _undo_capitals(self, draft: _Draft) -> Style:
        style = style_of(draft.text, self.source.usual_form)
        if style is not Style.ORDINARY:
            draft.sub(CASED_WORD, partial(self._ordinary_case, style))
            return style
        for run in reversed(list(_CAPITALS.finditer(draft.text))):
            words = list(CASED_WORD.finditer(draft.text, *run.span()))
            shouted = [word[0] for word in words if self._is_shouted(word[0])]
            if len(shouted) > 1 or (shouted and len(shouted[0]) >= _SHOUTED_WORD):
                _add_emphasis(draft, *run.span())
                draft.edit(
                    (w.start(), w.end(), self._ordinary_case(Style.CAPITALS, w)) for w in words
                )
        return style

    def _is_shouted(self, word: str) -> bool:
        usual = self.source.usual_form(word)
        return usual is not None and not usual.isupper()

    def _ordinary_case(self, style: Style, found: regex.Match[str]) -> str:
        word = found[0]
        if not (is_in_capitals(word) if style is Style.CAPITALS else word.istitle()):
            return word
        small = lowered(word, self.source.code)
        usual = self.source.usual_form(small) or self.source.usual_form(small.replace("ss", "ß"))
        if usual is None:  # a name, unless it looks like a word
            usual = fewest_subwords(small, self.source.tokens)
            if not (usual.islower() and self.names.is_derived(small)):
                usual = word[0] + small[1:]
        if len(word) > 1 and usual.isupper() and style is not Style.CAPITALS:
            usual = small
        starts_sentence = not regex.search(rf"\w|{_HELD}", found.string[: found.start()])
        return word[0] + usual[1:] if starts_sentence else usual

    def _has_only_easy_numbers(self, text: str) -> bool:
        if not NUMBER.search(text):
            return True
        if _NUMBER_BY_SLOT.search(text):
            return False
        return all(
            number.isdecimal() and len(self.source.tokens(number)) <= _EASY_NUMBER
            for number in _NUMBER_OR_CODE.findall(text)
        )


def _hold_loose_quotes(draft: _Draft) -> None:
    """A model mishandles a bracket or a quotation that goes on in another sentence."""
    quotes = list(_QUOTE.finditer(draft.text))
    loose = quotes[:: max(len(quotes) - 1, 1)] if _QUOTED.fullmatch(draft.text) else []
    if len(quotes) % 2:
        loose = [quotes[0 if quotes[0].start() == 0 else -1]]
    edits = [(each.start(), each.end(), draft.hold(Mark('"', 0))) for each in loose]
    draft.edit(edits)
    if draft.text.count("(") != draft.text.count(")"):
        draft.sub(_LOOSE_BRACKET, lambda bracket: draft.hold(Mark(bracket[0], 0)))


def _add_emphasis(draft: _Draft, start: int, end: int) -> None:
    """Innermost among the marks, and only if it then crosses none of them."""
    if not any(start < mark.offset < end for mark in draft.marks):
        place = sum(mark.offset <= start for mark in draft.marks)
        pair = [Mark("", start, pair=EMPHASIS), Mark("", end, pair=EMPHASIS, closes=True)]
        draft.marks[place:place] = pair


def _numbered(draft: _Draft, style: Style) -> Masked:
    """Slots that only punctuation parts, as in {day}.{month}, become one. So do a name's parts."""

    def joined(run: regex.Match[str]) -> str:
        kinds = {each.kind for each in fills(run[0])}
        if any(run.start() < mark.offset < run.end() for mark in draft.marks):
            return run[0]
        return draft.slot(run[0], max(kinds))

    def fills(text: str) -> list[Fill]:
        held = map(draft.behind, _HELD_CHAR.findall(text))
        return [each for each in held if isinstance(each, Fill)]

    draft.sub(_RUN_OF_SLOTS, joined)
    names = "".join(c for c in _HELD_CHAR.findall(draft.text) if fills(c)[0].kind is Kind.NAME)
    if len(names) > 1:
        draft.sub(regex.compile(f"[{names}](?: [{names}])+"), joined)
    slots = iter(SLOTS)
    text = _HELD_CHAR.sub(lambda _: next(slots, SLOTS[-1]), draft.text)
    return Masked(text, tuple(fills(draft.text)), tuple(draft.marks), style)
