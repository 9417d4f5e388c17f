"""From a sentence as it was written to the ordinary text that a model can translate.

What must be copied is hidden: named literals, quantities, and any token that is not a word.
"""

import html
import unicodedata
from collections.abc import Iterator
from functools import partial

import regex

from mgnmt_fairseq.inference.glossary import Glossary
from mgnmt_fairseq.inference.masking.capitals import find_names, undo_capitals
from mgnmt_fairseq.inference.masking.draft import HIDDEN, Draft, Edit, Kind, Masked
from mgnmt_fairseq.inference.masking.language import Language
from mgnmt_fairseq.text import numerals
from mgnmt_fairseq.text.checks import BRACKET, CLOSING_BRACKETS, QUOTE, SIGN, SINGLY_QUOTED, Fault
from mgnmt_fairseq.text.cleaning import single_spaced
from mgnmt_fairseq.text.literals import LITERAL, may_have_literals, without_shortcut
from mgnmt_fairseq.text.messages import Message, Role, written
from mgnmt_fairseq.text.numerals import (
    FIGURES,
    MYRIADS,
    NUMBER,
    UNIT,
    ascii_digits,
    conjunction,
    written_out,
)
from mgnmt_fairseq.text.words import (
    TOKEN_END,
    TOKEN_START,
    WORD_TOKEN,
    Style,
    capitalises_nouns,
    shape_of,
    token_cores,
)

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

_LINK_END = r"\](?:\((?:[^\s()]|\([^\s()]*\))+(?: \"[^\"]*\")?\)|\[[\w .-]*\])"
_UNDERSCORED = r"(?<!\w)(?!__\w+__)_{1,2}"  # but __item__ is a name in a program
_MARKUP = (
    r"(?P<emphasis>(?<![\w*])\*{1,3}(?=[^\s*.])|(?<=[^\s*])\*{1,3}(?![\w*])|~~"
    rf"|{_UNDERSCORED}(?=[^\W_][^_]*(?<! )_{{1,2}}(?!\w))"
    rf"|(?=_)(?<={_UNDERSCORED}[^\W_][^_]*(?<! ))_{{1,2}}(?!\w))"
    rf"|(?P<link>(?<!\w)!?\[(?=(?:!\[)?[^\[\]]*{_LINK_END})|(?=\])(?<=(?<!\w)\[[^\[]*){_LINK_END})"
    r"|(?P<bbcode>\[(?P<code_name>\w+)(?:=[^\[\]]*)?\](?=.*\[/(?P=code_name)\])|\[/\w+\])"
    r"|(?P<note>(?<![\w\]])\[\^?\d{1,3}\]|(?<=\w)::$)"
)
_NAMED = regex.compile(f"{_MARKUP}|{LITERAL.pattern}", regex.V1)
_TAG_NAME = regex.compile(r"<(/?)(?!br\b)([\w:.-]+)(?:[^>]*[^/])?>")
_NOT_READ = regex.compile(r"(?!&)[\p{Z}\p{P}\p{C}]")
_WORD_BEFORE = regex.compile(r"(?<=(?<![^\s\"(\]>*])(\p{Cased_Letter}{3,}))")
_WORD_AFTER = regex.compile(r"(\p{Lu}\p{Ll}*|\p{Ll}{3,})(?![\w/=]|[.:]\w)")

# Figures, or a variable that may be a number, with the token that follows and may be their unit.
_QUANTITY = regex.compile(
    rf"(?:{TOKEN_START}|(?<=\d ?\p{{L}}+/))(?:(?P<figures>(?>{FIGURES}))|{HIDDEN}(?= ?\w))"
    r"(?=(?P<space> ?)(?P<next>\p{L}{1,4} / \p{L}{1,3}\b"
    r"|(?:[^\d\s\p{P}\p{Lo}]|[/%\u2030\uff05\u00ba])\S{0,40}?)"
    rf"{TOKEN_END}|{TOKEN_END})"
)
_INCHES = regex.compile(r"(?<=^(?:[^\"\u201c\u201e]|\d\")*)\"")  # a mark that closes no quotation
_NO_VOWEL = regex.compile(r"[b-df-hj-np-tv-xz]{2,4}")
_SYMBOL = regex.compile(f"(?=..)(?:{UNIT.pattern}|{_NO_VOWEL.pattern})")
# A quick test that spares most sentences the search: a sign, or a short token that may be a symbol.
_MAY_BE_NO_WORD = regex.compile(rf"[^\p{{L}} ,.]|[,.]\S|(?<!\S)(?:{_SYMBOL.pattern})\b")
_ORDINAL = regex.compile(r"\d+(\p{Ll}{2,3})")
# What joins whole words, as in and/or, in file(s), or where a space was forgotten.
_BETWEEN_WORDS = regex.compile(
    rf"-?/-?|[\"\p{{Pi}}\p{{Pf}})]-|[,;!?]|(?<=\p{{Ll}})\.(?=\p{{Lu}}\p{{Ll}})|{HIDDEN}"
)
_AROUND_WORDS = regex.compile(rf"^{HIDDEN}|{HIDDEN}$|(?<=\w{{3}})\(\p{{Ll}}{{1,2}}$")
_COMPOUND = regex.compile(rf"(?!-)(?:[-'\u2019\p{{L}}\p{{M}}\d]|{HIDDEN})+")
_SHORT = 3  # Words of so few letters look alike, and familiar spelling proves nothing about them.


class Masker:
    def __init__(self, source: Language, target: Language, glossary: Glossary) -> None:
        self.source, self.target, self.glossary = source, target, glossary
        self.same_script = source.shares_script(target)
        self.waived = {Fault[name] for name in target.conventions.waived}

    def mask(self, sentence: Message, strict: bool = False) -> Masked:
        """Hide what must be copied. Unless `strict`, easy numbers and punctuation stay as
        context.
        """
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
        """The edits that hide quotation marks, each as the target language's own mark."""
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


def hide_literals(draft: Draft, language: Language) -> None:
    """Hides the syntaxes that we know by name, as placeholders or as tags."""

    def hidden(found: regex.Match[str]) -> str:
        text, kind, sentence = found[0], found.lastgroup, found.string
        start, end = found.span()
        before, after = sentence[max(start - 1, 0) : start], sentence[end : end + 1]
        words = _WORD_BEFORE.match(sentence, start), _WORD_AFTER.match(sentence, end)
        touches_word = any(word and language.knows(word[1]) for word in words)
        if kind == "emphasis":
            role = Role.OPENS if before.strip() in ("", "(", '"') else Role.CLOSES
            is_emphasis = touches_word or before in tuple(".!?") or sentence.count(text) > 1
            return draft.hide_tag(text, role, text) if is_emphasis else text
        if kind in ("link", "bbcode"):
            role = Role.CLOSES if text.startswith(("]", "[/")) else Role.OPENS
            return draft.hide_tag(text, role, kind)
        if kind == "tag" and (tag := _TAG_NAME.fullmatch(text)):
            is_alone = not (before.isalnum() or after.isalnum() or after == "<")
            if is_alone and text == f"<{tag[2]}>" and f"</{tag[2]}" not in sentence:
                return draft.hide_text(text, Kind.VARIABLE)  # as in "open <file> now"
            return draft.hide_tag(text, Role.CLOSES if tag[1] else Role.OPENS, tag[2].lower())
        is_between_words = kind == "entity" and _NOT_READ.fullmatch(html.unescape(text))
        if (
            kind in ("tag", "note", "emoji")
            or is_between_words
            or (kind == "variable" and touches_word)
        ):
            return draft.hide_tag(text)
        if text[0] == "%" and text[-1] in "diuf":
            return draft.hide_text(text, Kind.NUMBER)
        return draft.hide_text(text, Kind.TOKEN if kind == "address" else Kind.VARIABLE)

    draft.sub(_NAMED, hidden)


def hide_quantities(draft: Draft, source: Language, target: Language) -> None:
    """Hides figures with their units, in the target's notation. A plain integer stays."""

    def localised(found: regex.Match[str]) -> str:
        following = found["next"] or ""
        is_measured = bool(UNIT.fullmatch(following))
        if found[0].isdecimal() or (following and not (found["space"] or is_measured)):
            return found[0]
        is_measured = is_measured or following.lower() in numerals.measure_words(source.name)
        return numerals.localise(found[0], source.name, target.name, is_measured)

    draft.sub(_QUANTITY, localised)
    spans: list[tuple[int, int]] = []
    for found in _QUANTITY.finditer(draft.text):
        (start, end), following = found.span(), found["next"] or ""
        is_plain = found[0].isdecimal() and not any(start < tag.offset < end for tag in draft.tags)
        if _is_unit(following.replace(" ", ""), found, source):
            end = found.end("next")
            end += "." in following and draft.text.startswith(". ", end)  # as in a.m.
        elif found["figures"] and _INCHES.match(draft.text, end):
            end += 1
        elif is_plain or not found["figures"] or (following and not found["space"]):
            continue
        if spans and start < spans[-1][1]:  # as in 5 mg/2 ml
            start, end = spans[-1][0], max(end, spans.pop()[1])
        spans.append((start, end))
    draft.copy(spans, Kind.NUMBER)


def hide_tokens(draft: Draft, language: Language) -> None:
    """Copies each token that is neither a word nor a plain number, without its punctuation."""
    if not _MAY_BE_NO_WORD.search(draft.text):
        return
    edits: list[Edit] = []
    for start, end, whole in token_cores(draft.text):
        if start < end and _is_word(draft.text[start:end], language):
            continue
        start, end = _without_hyphenated_words(draft.text, *whole, language)
        core = draft.text[start:end]
        if (start, end) == whole or not _is_word(core, language):
            is_code = core[0].isalnum() and core.upper() == core and not core.isalpha()
            edits += draft.copied(start, end, Kind.NUMBER if is_code else Kind.TOKEN)
    draft.edit(edits)


def _is_unit(token: str, quantity: regex.Match[str], language: Language) -> bool:
    """Besides the symbols, a short token after a number is a unit if it is no ordinary word."""
    if not token or quantity["space"] + token in language.conventions.not_units:
        return False
    if UNIT.fullmatch(token) or not quantity["figures"]:
        return UNIT.fullmatch(token) is not None
    if token.replace(".", "").lower() in numerals.day_periods(language.name):
        return True
    if not token.isalpha():
        return "/" in token and not _is_word(token, language)
    if _NO_VOWEL.fullmatch(token):
        return bool(quantity["space"]) or not language.knows(token)
    is_mixed = not token[1:].islower() and not token.isupper()  # as mmHg is
    return (len(token) <= _SHORT or is_mixed) and not language.knows(token)


def _is_word(core: str, language: Language) -> bool:
    if WORD_TOKEN.fullmatch(core):
        return not _SYMBOL.fullmatch(core) or language.knows(core)
    if (ordinal := _ORDINAL.fullmatch(core)) and language.knows(ordinal[1]):
        return True
    if not core[-1].isupper() and shape_of(core) in language.conventions.word_shapes:
        return all(_is_ordinary(word, language) for word in regex.findall(r"\b\p{Ll}{3,}", core))
    words = _BETWEEN_WORDS.split(_AROUND_WORDS.sub("", core))
    others = [word for word in words if not _is_ordinary(word, language)]
    if not all(word and WORD_TOKEN.fullmatch(word) for word in words):
        return False
    if len(words) == 2:  # One of two may be a name or a number, which is copied on its own.
        return len(others) < 2 and all(word[1:] and not word.islower() for word in others)
    return not others and min(map(len, words)) > 1


def _is_ordinary(word: str, language: Language) -> bool:
    if not word[:1].isalpha() or word.isupper() or UNIT.fullmatch(word):
        return False
    if not word.isalpha() or language.knows(word):
        return True
    return len(word) > _SHORT + 1 and language.familiarity(word) > 0


def _without_hyphenated_words(
    text: str, start: int, end: int, language: Language
) -> tuple[int, int]:
    """Leaves to the model the ordinary words of a compound such as MP3-Player or 5-year-old."""
    pieces, is_compound = text[start:end].split("-"), _COMPOUND.fullmatch(text, start, end)

    def is_word(piece: str) -> bool:
        """In a token with other signs, such as an option, only a German noun counts."""
        if len(pieces) < 2 or len(piece) < _SHORT or not piece.isalpha():
            return False
        is_ordinary = (pieces[0].isdecimal() and piece.islower()) or _is_ordinary(piece, language)
        is_noun = piece.istitle() and capitalises_nouns(language.code)
        return is_ordinary and bool(is_compound or (is_noun and pieces[0]))

    while is_word(pieces[-1]):
        end -= len(pieces.pop()) + 1
    while is_compound and is_word(pieces[0]):
        start += len(pieces.pop(0)) + 1
    return start, end
