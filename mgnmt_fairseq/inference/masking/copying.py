"""Finding what must be copied: named literals, quantities, and any token that is not a word."""

import html

import regex

from mgnmt_fairseq.inference.masking.draft import HIDDEN, Draft, Edit, Kind
from mgnmt_fairseq.inference.masking.language import Language
from mgnmt_fairseq.text import numerals
from mgnmt_fairseq.text.literals import LITERAL
from mgnmt_fairseq.text.messages import Role
from mgnmt_fairseq.text.numerals import FIGURES, UNIT
from mgnmt_fairseq.text.words import (
    TOKEN_END,
    TOKEN_START,
    WORD_TOKEN,
    capitalises_nouns,
    shape_of,
    token_cores,
)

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
