"""From a sentence as it was written to the ordinary text that a model can translate."""

import unicodedata
from collections.abc import Iterator
from functools import partial

import regex

from mgnmt_fairseq.inference.glossary import Glossary
from mgnmt_fairseq.inference.masking.capitals import find_names, undo_capitals
from mgnmt_fairseq.inference.masking.copying import hide_literals, hide_quantities, hide_tokens
from mgnmt_fairseq.inference.masking.draft import HIDDEN, Draft, Edit, Kind, Masked
from mgnmt_fairseq.inference.masking.language import Language
from mgnmt_fairseq.text.casing import Style
from mgnmt_fairseq.text.checks import BRACKET, CLOSING_BRACKETS, QUOTE, SIGN, SINGLY_QUOTED, Fault
from mgnmt_fairseq.text.cleaning import single_spaced
from mgnmt_fairseq.text.literals import may_have_literals, without_shortcut
from mgnmt_fairseq.text.messages import Message, Role, written
from mgnmt_fairseq.text.numerals import MYRIADS, NUMBER, ascii_digits, conjunction, written_out

_HAS_SIGN = regex.compile(r"[^\p{L}\p{M} '\u2019-]")
_OTHER_DIGITS = regex.compile(r"[^\D0-9]+")
_EASY_NUMBER = 4  # A model mostly copies a number of so few subwords, and it is checked.
_NUMBER_IN_A_ROW = regex.compile(rf"\d(?:[-/ ]|, )?{HIDDEN}|{HIDDEN}[-/ ]?\d|\d, \d+, \d")
# Placeholders that only punctuation parts, as in a list, or in a reference such as 2000/50 (CNS).
_PUNCTUATED_RUN = regex.compile(
    rf"{HIDDEN}(?:(?:[-/:.'+=|_]*| [-/\u2013] ){HIDDEN})+|{HIDDEN}(?:, {HIDDEN}){{2,}}"
)
_NEIGHBOURS = regex.compile(rf"({HIDDEN})(?=( |, | \()({HIDDEN})(\)?))")
_QUOTE_WITH_SPACES = regex.compile(rf" ?(?P<mark>{QUOTE.pattern})(?: (?!{QUOTE.pattern}))?")
_OPENS = regex.compile(r"[\u201e\u300c\u300e]|\u00ab \w|(?<![^ (:\uff1a]).(?:[^\s.,]|(?<=^.))")
_LOOSE_BRACKET = regex.compile(r"[(\uff08](?!.*[)\uff09])|[)\uff09](?<![(\uff08].*)")


class Masker:
    def __init__(self, source: Language, target: Language, glossary: Glossary) -> None:
        self.source, self.target, self.glossary = source, target, glossary
        self.same_script = source.shares_script(target)
        self.waived = {Fault[name] for name in target.conventions.waived}

    def mask(self, sentence: Message, strict: bool = False) -> Masked:
        """Unless `strict`, easy numbers and punctuation stay, since they tell a model more."""
        source = self.source
        sentence, shortcut = without_shortcut(sentence, partial(self._is_label, written(sentence)))
        draft = Draft(sentence, source.alphabet)
        draft.text = source.alphabet.encode(single_spaced(draft.text))
        if may_have_literals(draft.text):
            hide_literals(draft, source)
        self._hide_terms(draft, having=_HAS_SIGN)  # such as R&D, before it is copied
        if source.conventions.single_quotes and not QUOTE.search(draft.text):
            draft.sub(SINGLY_QUOTED, lambda quotation: f'"{quotation[1]}"')
        draft.take_out_tags()
        draft.sub(MYRIADS, lambda number: written_out(number[0]))
        if not self.same_script:
            draft.sub(_OTHER_DIGITS, lambda digits: ascii_digits(digits[0]))
        if draft.hidden or any(map(str.isnumeric, draft.text)):
            hide_quantities(draft, source, self.target)
        hide_tokens(draft, source)
        self._hide_punctuation(draft, strict)
        self._hide_terms(draft)
        style = undo_capitals(draft, source)
        draft.copy(source.unknown_runs(draft.text), Kind.NAME)
        draft.copy(find_names(draft.text, source, self.same_script), Kind.NAME)
        if NUMBER.search(draft.text) and (strict or not self._has_only_easy_numbers(draft)):
            draft.copy((number.span() for number in NUMBER.finditer(draft.text)), Kind.NUMBER)
        if strict:  # A model takes a placeholder for a noun, so & becomes the word for it.
            draft.sub(regex.compile(" & "), lambda sign: conjunction(source.name) or sign[0])
            draft.copy((sign.span() for sign in SIGN.finditer(draft.text)), Kind.VARIABLE)
        if draft.hidden:
            draft.copy(run.span() for run in _PUNCTUATED_RUN.finditer(draft.text))
            draft.copy(_phrases(draft))
        if style is not Style.CAPITALS and not self.target.conventions.title_case:
            style = Style.ORDINARY
        return draft.finished(style, shortcut, self.waived)

    def _is_label(self, sentence: str, word: str) -> bool:
        """Whether an & or _ in `word` marks a shortcut key. In a statement, it is some syntax."""
        if {"&", "_"} & {*self.source.alphabet.signs} or regex.search(r"\w\.$", sentence):
            return False
        starts_word = f"&{word}" in sentence or f"_{word}" in sentence
        return self.source.knows(word) or (starts_word and not word.islower())

    def _hide_terms(self, draft: Draft, having: regex.Pattern[str] | None = None) -> None:
        draft.edit(
            (start, end, draft.hide_text(translation, Kind.TERM))
            for start, end, translation in self.glossary.find(draft.text)
            if having is None or having.search(draft.text, start, end)
        )

    def _hide_punctuation(self, draft: Draft, strict: bool) -> None:
        """A model mishandles unseen marks, and halves of pairs that go on in another sentence."""
        draft.edit(self.source.plain_forms(draft.text))
        draft.edit(self._hidden_quotes(draft, strict))

        def hidden(bracket: regex.Match[str]) -> str:
            role = Role.CLOSES if bracket[0] in CLOSING_BRACKETS else Role.OPENS
            # Without its brackets, file(s) must not become files.
            space = " " * (role is Role.OPENS and draft.text[: bracket.start()][-1:].isalnum())
            return space + draft.hide_tag(unicodedata.normalize("NFKC", bracket[0]), role, "(")

        if BRACKET.search(draft.text):
            draft.sub(BRACKET if strict else _LOOSE_BRACKET, hidden)
        unseen = self.source.unseen_punctuation(draft.text)
        draft.edit((at, at + 1, draft.hide_tag(draft.text[at])) for at in unseen)
        draft.take_out_tags()

    def _hidden_quotes(self, draft: Draft, strict: bool) -> Iterator[Edit]:
        """Each mark that is hidden is already the target language's."""
        marks = list(_QUOTE_WITH_SPACES.finditer(draft.text))
        # With an odd number, either the first closes an earlier quotation or the last opens one.
        is_odd = len(marks) % 2 == 1
        closes_first = is_odd and not _OPENS.match(draft.text, marks[0].start("mark"))
        loose = 0 if closes_first or QUOTE.match(draft.text) else len(marks) - 1
        is_whole = len(marks) == 2 and (marks[0].start(), marks[1].end()) == (0, len(draft.text))
        for index, mark in enumerate(marks):
            if strict or is_whole or (is_odd and index == loose):
                closes = (index + closes_first) % 2
                start, end = mark.span("mark")
                span = (mark.start(), end) if closes else (start, mark.end())
                role = Role.CLOSES if closes else Role.OPENS
                yield *span, draft.hide_tag(self.target.quotes[closes], role, '"')

    def _has_only_easy_numbers(self, draft: Draft) -> bool:
        return not _NUMBER_IN_A_ROW.search(draft.text) and all(
            number.isdecimal()
            and self.source.seen.issuperset(number)
            and len(self.source.tokens(number)) <= _EASY_NUMBER
            for number in NUMBER.findall(draft.text)
        )


def _phrases(draft: Draft) -> list[tuple[int, int]]:
    """Neighbouring placeholders that must keep their order, such as groups of digits or options."""
    spans: list[tuple[int, int]] = []
    for found in _NEIGHBOURS.finditer(draft.text):
        pair, joint = draft.placeholders(found[1] + found[3]), found[2]
        kinds, texts = {each.kind for each in pair}, [written(each.parts) for each in pair]
        if joint == " ":
            is_alike = kinds in ({Kind.NAME}, {Kind.NUMBER}) or kinds <= {Kind.TOKEN, Kind.VARIABLE}
            belongs = is_alike or not all(any(map(str.isalnum, text)) for text in texts)
        elif joint == ", ":  # Two doses keep their order, but a day and its year need not.
            belongs = kinds == {Kind.NUMBER} and not "".join(texts).isdecimal()
        else:
            belongs = pair[0].kind is Kind.NUMBER and bool(found[4])
        if belongs:
            start = spans.pop()[0] if spans and spans[-1][1] > found.start() else found.start()
            spans.append((start, found.end(4 if joint == " (" else 3)))
    return spans
