"""Finding what must be copied: named literals, quantities, and any token that is not a word."""

import html
from collections.abc import Iterator

import regex

from mgnmt_fairseq.inference.masking.draft import HIDDEN, Draft, Kind
from mgnmt_fairseq.inference.masking.language import Language
from mgnmt_fairseq.text.literals import LITERAL
from mgnmt_fairseq.text.messages import Role
from mgnmt_fairseq.text.numerals import (
    FIGURES,
    NUMBER,
    UNIT,
    ascii_digits,
    day_periods,
    localise,
    measure_words,
)
from mgnmt_fairseq.text.scripts import SPACED_LETTER, UNSPACED, WIDE_PUNCTUATION

_LINK_END = r"\](?:\((?:[^\s()]|\([^\s()]*\))+(?: \"[^\"]*\")?\)|\[[\w .-]*\])"
_UNDERSCORED = r"(?<!\w)(?!__\w+__)_{1,2}"  # but __item__ is a name in a program
_MARKDOWN = (
    r"(?P<emphasis>(?<![\w*])\*{1,3}(?=[^\s*.])|(?<=[^\s*])\*{1,3}(?![\w*])|~~"
    rf"|{_UNDERSCORED}(?=[^\W_][^_]*(?<! )_{{1,2}}(?!\w))"
    rf"|(?=_)(?<={_UNDERSCORED}[^\W_][^_]*(?<! ))_{{1,2}}(?!\w))"
    rf"|(?P<link>(?<!\w)!?\[(?=(?:!\[)?[^\[\]]*{_LINK_END})|(?<=(?<!\w)\[[^\[]*){_LINK_END})"
    r"|(?P<note>(?<![\w\]])\[\^?\d{1,3}\]|(?<=\w)::$)"
)
_NAMED = regex.compile(f"{_MARKDOWN}|{LITERAL.pattern}", regex.V1)
_TAG_NAME = regex.compile(r"<(/?)([\w:.-]+)(?:[^>]*[^/])?>")
_NEIGHBOURS = regex.compile(r"(?<=(\p{Cased_Letter}{3,})?)(\p{Lu}\p{Ll}*\b|\p{Ll}{3,}\b)?")
_INTEGER_DIRECTIVE = regex.compile(r"%.*[diuf]")

# The ordinary punctuation at the edges of a token, and what ends a token as a space does.
_OPENING = r"[\"'(\[\u00a1\u00bf\p{Pi}\p{Pf}\u201a\u201e]"
_CLOSING = r"[\"')\]\p{Pi}\p{Pf}\p{Terminal_Punctuation}\u0f0b]"
_APART = rf"\s\u2014\u2026\u200b-\u200f{UNSPACED}{WIDE_PUNCTUATION}"
# A script without case writes its particles against foreign words and numbers, so its letters end
# a token too, unless they follow a sign as in a hashtag or a path.
_UNCASED = r"\p{Lo}[\p{Lo}\p{Lm}\p{M}\u200c\u200d]*"
_PARTICLE = rf"(?![{UNSPACED}])\p{{Lo}}[\p{{M}}\u0640]*"
_TOKEN = regex.compile(
    rf"(?<![^\s(])(?:[#@][{UNSPACED}\w]+|[\p{{S}}%&*:_/\\]+{_PARTICLE}\S*)|(?:{_UNCASED})(*SKIP)(*FAIL)"
    rf"|(?:(?<=[!-~][/\\_=]){_UNCASED}|(?!\.{{3}})[^{_APART}\p{{Lo}}]|[\u00aa\u00ba\u200c\u200d])+"
)
_EDGES = regex.compile(
    rf"(?:(?<=\p{{Lo}}\p{{M}}*){_CLOSING}+|(?<={_PARTICLE})[-\u05be])?(?:({_OPENING})(?!\1))*"
    rf"(?P<core>.*?)(?:(?<=\w|{HIDDEN})-)?{_CLOSING}*"
)
_START = (
    rf"(?<=(?:^|[{_APART}]|\p{{Lo}}[\p{{M}}\u0640]*[-\u05be:,]?){_OPENING}*)(?!(?<={_PARTICLE})-)"
)
_END = regex.compile(rf"(?={_CLOSING}*(?:$|[{_APART}]|\p{{Lo}})|-\p{{L}}{{3,}}\b)")
_QUANTITY = regex.compile(
    rf"{_START}(?P<figures>(?>{FIGURES})|{HIDDEN}(?= ?\w))"
    r"(?=(?P<space> ?)(?P<next>(?:[^\d\s\p{P}\p{Lo}]|[%\u2030\uff05\u00ba])\S{0,40}?)"
    rf"{_END.pattern}|{_END.pattern})"
)
_CLOSERS = {"(": ")", "[": "]", '"': '"', "'": "'"}
_ABBREVIATION = r"\p{Lu}?\p{L}(?:\.\p{L}(?!\p{L}))+\.?"
_PIECE = rf"(?:{_ABBREVIATION}|{SPACED_LETTER}++|{HIDDEN})"
_JOINER = r"[-'\u2010\u2011\u2013\u2018\u2019\u00b4\u00b7\u05be\u05f3\u05f4]|--|(?<=\p{Hebrew})\""
_WORD = regex.compile(rf"{_PIECE}(?:(?:{_JOINER}){_PIECE})*|\d+|.?", regex.V1)
_BETWEEN_WORDS = regex.compile(rf"/-?|[,;!?]|(?<=\p{{Ll}})\.(?=\p{{Lu}}\p{{Ll}})|{HIDDEN}")
_OPTIONAL_ENDING = regex.compile(r"(\p{L}{3,})\(\p{Ll}{1,5}\)")
_ORDINAL = regex.compile(r"\d+(\p{Ll}{1,3})")
_HYPHENATED = regex.compile(
    rf"(?:[\p{{L}}\p{{M}}\d]|{HIDDEN})(?:[-'\u2019\p{{L}}\p{{M}}\d]|{HIDDEN})*"
)
_EMOTICON = regex.compile(r"[:;]-?[()DP]")
_NO_VOWEL = regex.compile(r"[b-df-hj-np-tv-xz]{2,4}")
_SHORT = 3  # Words of so few letters look alike, and familiar spelling proves nothing about them.


def hide_literals(draft: Draft, language: Language) -> None:
    """Hides the syntaxes that we know by name, as placeholders or as tags."""

    def hidden(found: regex.Match[str]) -> str:
        text, kind, sentence = found[0], found.lastgroup, found.string
        before, after = sentence[: found.start()][-1:], sentence[found.end() :][:1]
        sides = (_NEIGHBOURS.match(sentence, at) for at in found.span())
        touches_word = any(
            each and each[side] and language.knows(each[side]) for side, each in enumerate(sides, 1)
        )
        if kind == "emphasis":
            role = Role.OPENS if before.strip() in ("", "(", '"') else Role.CLOSES
            is_emphasis = sentence.count(text) > 1 or touches_word or before in tuple(".!?")
            return draft.hide_tag(text, role, text) if is_emphasis else text
        if kind == "link":
            return draft.hide_tag(text, Role.CLOSES if text[0] == "]" else Role.OPENS, "[")
        if kind == "tag" and (tag := _TAG_NAME.fullmatch(text)) and tag[2].lower() != "br":
            is_alone = not (before.isalnum() or after.isalnum() or f"</{tag[2]}" in sentence)
            if not (is_alone and text == f"<{tag[2]}>" and after != "<"):  # as in "open <file>"
                return draft.hide_tag(text, Role.CLOSES if tag[1] else Role.OPENS, tag[2].lower())
        elif kind == "entity" and html.unescape(text).isalpha():
            return text  # Its word is copied whole.
        elif kind in ("tag", "note", "emoji", "entity") and text != "&amp;":
            return draft.hide_tag(text)
        if kind == "variable" and touches_word:
            return draft.hide_tag(text)
        if _INTEGER_DIRECTIVE.fullmatch(text):
            return draft.hide_text(text, Kind.NUMBER)
        return draft.hide_text(text, Kind.TOKEN if kind == "address" else Kind.VARIABLE)

    draft.sub(_NAMED, hidden)


def hide_quantities(draft: Draft, source: Language, target: Language, same_script: bool) -> None:
    """Hides figures with their units, in the target's notation. A plain integer stays."""

    def rewritten(found: regex.Match[str]) -> str:
        following = found["next"] or ""
        is_measured = bool(UNIT.fullmatch(following)) or following in measure_words(source.name)
        if not (found["space"] or is_measured or not following):
            return found[0]  # It is the start of a longer token.
        figures = localise(found[0], source.name, target.name, is_measured)
        return figures if same_script else ascii_digits(figures)

    def spans() -> Iterator[tuple[int, int]]:
        done = 0
        for found in _QUANTITY.finditer(draft.text):
            following, has_digits = found["next"] or "", not regex.fullmatch(HIDDEN, found[0])
            if found.start() < done:
                continue
            if _is_unit(following, bool(found["space"]), source) and (
                has_digits or UNIT.fullmatch(following)
            ):
                done = found.end("next")
                done += "." in following and draft.text.startswith(". ", done)  # as in a.m.
                yield found.start(), done
            elif has_digits and _END.match(draft.text, found.end()):
                has_tag = any(found.start() < tag.offset < found.end() for tag in draft.tags)
                yield from [found.span()] * (has_tag or not found[0].isdecimal())

    if draft.hidden or any(map(str.isnumeric, draft.text)):
        draft.sub(_QUANTITY, lambda found: found[0] if found[0].isdecimal() else rewritten(found))
        draft.copy(spans(), Kind.NUMBER)


def _is_unit(token: str, is_spaced: bool, language: Language) -> bool:
    """Besides the symbols, a short token after a number is a unit if it is no ordinary word."""
    if not token or token in language.conventions.not_units:
        return False
    if UNIT.fullmatch(token) or token.replace(".", "").lower() in day_periods(language.name):
        return True
    if not token.isalpha():
        return "/" in token and not _is_word(token, language)
    if _NO_VOWEL.fullmatch(token):
        return is_spaced or not language.knows(token)
    is_mixed = len(token) <= _SHORT + 2 and not (
        token.islower() or token.istitle() or token.isupper()
    )
    return (len(token) <= _SHORT or is_mixed) and not language.knows(token)


def hide_tokens(draft: Draft, language: Language) -> None:
    """Copies each token that is neither a word nor a plain number, without its punctuation."""
    spans = []
    for token in _TOKEN.finditer(draft.text):
        if token[0].isalpha() and not UNIT.fullmatch(token[0]):
            continue
        edges = _EDGES.fullmatch(draft.text, *token.span())
        start, end = (
            edges.span("core") if edges and not _EMOTICON.fullmatch(token[0]) else token.span()
        )
        if _is_word(draft.text[start:end], language):
            continue
        start, end = _balanced(draft.text, start, end, *token.span())
        if _HYPHENATED.fullmatch(draft.text, start, end):
            start, end = _without_hyphenated_words(draft.text, start, end, language)
        if not _is_word(core := draft.text[start:end], language):
            is_code = core[0].isalnum() and NUMBER.search(core) and core.upper() == core
            spans.append((start, end, Kind.NUMBER if is_code else Kind.TOKEN))
    draft.edit([edit for span in spans for edit in draft.copied(*span)])


def _is_word(core: str, language: Language) -> bool:
    """Words that only a sign joins, as in and/or, count if each is an ordinary one."""
    if _WORD.fullmatch(core):
        return len(core) < 2 or not UNIT.fullmatch(core) or language.knows(core)
    if ordinal := _ORDINAL.fullmatch(core):
        is_ending = len(ordinal[1]) > 1 and language.knows(ordinal[1])
        return is_ending or ordinal[1] in language.conventions.not_units
    if plural := _OPTIONAL_ENDING.fullmatch(core + ")"):
        return _is_ordinary(plural[1], language)
    words = _BETWEEN_WORDS.split(regex.sub(f"^{HIDDEN}|{HIDDEN}$", "", core))
    return all(_WORD.fullmatch(word) and _is_ordinary(word, language) for word in words)


def _is_ordinary(word: str, language: Language) -> bool:
    if not word[:1].isalpha() or word.isupper() or UNIT.fullmatch(word):
        return False
    if word.lower() == word.upper() or not word.isalpha() or language.knows(word):
        return True
    return len(word) > _SHORT + 1 and language.familiarity(word) > 0


def _balanced(text: str, start: int, end: int, low: int, high: int) -> tuple[int, int]:
    """Takes back from a token's edges the marks that pair with its own, as in :a: or f(x)."""

    def surplus(mark: str, partner: str) -> int:
        count = text.count(mark, start, end)
        return count % 2 if mark == partner else count - text.count(partner, start, end)

    while end < high:
        opening = next((each for each, closing in _CLOSERS.items() if closing == text[end]), "")
        if (opening and surplus(opening, text[end]) > 0) or text[start] == text[end] != ".":
            end += 1
        elif opening == "[" and start > low and text[start - 1] == "[":
            start, end = start - 1, end + 1
        else:
            break
    while start > low and (closing := _CLOSERS.get(text[start - 1])):
        if surplus(closing, text[start - 1]) <= 0:
            break
        start -= 1
    return start, end


def _without_hyphenated_words(
    text: str, start: int, end: int, language: Language
) -> tuple[int, int]:
    """Leaves to the model the ordinary words of a compound such as MP3-Player or 5-year-old."""
    pieces = text[start:end].split("-")

    def is_word(piece: str) -> bool:
        follows_number = pieces[0].isdecimal() and piece.isalpha() and piece.islower()
        return len(piece) >= _SHORT and (follows_number or _is_ordinary(piece, language))

    while len(pieces) > 1 and pieces[-1].isalpha() and is_word(pieces[-1]):
        end -= len(pieces.pop()) + 1
    while len(pieces) > 1 and pieces[0].isalpha() and is_word(pieces[0]):
        start += len(pieces.pop(0)) + 1
    return start, end
