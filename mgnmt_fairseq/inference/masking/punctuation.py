"""Signs, brackets and quotation marks: a model is shown them, and checked for keeping them.

If it does not, a second search hides them, with a slot for a sign and a mark for the others.
"""

import unicodedata
from collections import Counter

import regex

from mgnmt_fairseq.inference.masking.draft import Draft, Kind, Masked
from mgnmt_fairseq.inference.masking.markup import Mark
from mgnmt_fairseq.text.numerals import cldr_locale
from mgnmt_fairseq.text.spans import without_protected

# A unit may be written for a word, as % is for "per cent". With its letters, &amp is not &.
_BARE_SIGN = regex.compile(r"(?P<unit>[%\uff05\u2030\u00a7\p{Sc}])|[&@#=+|~^\\*<>{}`_]+")
_SIGN = regex.compile(_BARE_SIGN.pattern + "[A-Za-z]*")
# Such a word may be translated as a whole, so the signs of its sentence cannot be counted.
_SIGN_IN_WORD = regex.compile(r"(?<!\S)[&<][a-z]+\b(?!>)")
_QUOTES = r"\"\u201c-\u201e\u00ab\u00bb\u300c-\u300f"
_QUOTE = regex.compile(rf"\u00ab (?=\w)| \u00bb(?!\w)|[{_QUOTES}]")
_QUOTED = regex.compile(rf"(?:{_QUOTE.pattern})[^{_QUOTES}]*(?:{_QUOTE.pattern})")
_OPENING, _CLOSING = "([\uff08\u3010", ")]\uff09\u3011"
_BRACKET = regex.compile(f"[{regex.escape(_OPENING + _CLOSING)}]")
_LOOSE_BRACKET = regex.compile(r"[(\uff08](?!.*[)\uff09])|[)\uff09](?<![(\uff08].*)")
_AMPERSAND = regex.compile(" & ")
_ANY = regex.compile(f"{_BARE_SIGN.pattern}|{_QUOTE.pattern}|{_BRACKET.pattern}")


def keeps_punctuation(output: str, masked: Masked) -> bool:
    """Whether it has the source's signs and no others, and no fewer pairs, all of them closed."""
    if not _ANY.search(masked.text + output):
        return True
    wanted, found = _signs(masked.text), _signs(output)
    invents = any(not is_unit or _has_unit(masked) for _, is_unit in found - wanted)
    if (wanted - found or invents) and not _SIGN_IN_WORD.search(masked.text):
        return False
    return all(
        opened - closed == their_opened - their_closed and closed >= their_closed
        for (opened, closed), (their_opened, their_closed) in zip(
            _halves(output), _halves(masked.text), strict=True
        )
    )


def without_punctuation(output: str, masked: Masked) -> str:
    """For a source whose own is hidden. A unit that may stand for one of its words stays."""
    has_unit = _has_unit(masked)
    output = _SIGN.sub(lambda sign: sign[0] if sign["unit"] and not has_unit else "", output)
    return _BRACKET.sub("", _QUOTE.sub("", output))


def hold_loose(draft: Draft) -> None:
    """A model mishandles a bracket or a quotation that goes on in another sentence."""
    quotes = list(_QUOTE.finditer(draft.text))
    loose = quotes[:: max(len(quotes) - 1, 1)] if _QUOTED.fullmatch(draft.text) else []
    if len(quotes) % 2:
        loose = [quotes[0 if quotes[0].start() == 0 else -1]]
    draft.edit([(each.start(), each.end(), draft.hold(Mark('"', 0))) for each in loose])
    if _BRACKET.search(draft.text):
        draft.sub(_LOOSE_BRACKET, lambda bracket: draft.hold(Mark(_narrow(bracket[0]), 0)))


def hold_pairs(draft: Draft) -> None:
    """Comes after `hold_loose`, which leaves the quotation marks in pairs."""
    quotes = enumerate(_QUOTE.finditer(draft.text))
    draft.edit(
        (quote.start(), quote.end(), draft.hold(Mark('"', 0, pair='"', closes=place % 2 == 1)))
        for place, quote in quotes
    )
    draft.sub(
        _BRACKET,
        lambda found: draft.hold(Mark(_narrow(found[0]), 0, pair="(", closes=found[0] in _CLOSING)),
    )


def hide_signs(draft: Draft, language: str) -> None:
    """An ampersand becomes the language's word for it, since a model takes a slot for a noun."""
    if " & " in draft.text and (conjunction := _and_in(language)):
        draft.sub(_AMPERSAND, lambda _: conjunction)
    draft.slot_places((sign.span() for sign in _BARE_SIGN.finditer(draft.text)), Kind.VERBATIM)


def _and_in(language: str) -> str | None:
    """What joins a list of two according to CLDR, with its spaces."""
    locale = cldr_locale(language)
    pattern = locale.list_patterns["standard"].get("2", "") if locale else ""
    joint = pattern.removeprefix("{0}").removesuffix("{1}")
    return joint if any(map(str.isalpha, joint)) else None


def _has_unit(masked: Masked) -> bool:
    hidden = (without_protected(fill.text) for fill in masked.fills)
    return any(sign["unit"] for sign in _SIGN.finditer(" ".join([masked.text, *hidden])))


def _signs(text: str) -> Counter[tuple[str, bool]]:
    return Counter((_narrow(sign[0]), bool(sign["unit"])) for sign in _SIGN.finditer(text))


def _halves(text: str) -> list[tuple[int, int]]:
    """How many brackets open and close, and how many quotations."""
    quotes = len(_QUOTE.findall(text))
    brackets = sum(map(text.count, _OPENING)), sum(map(text.count, _CLOSING))
    return [brackets, (quotes - quotes // 2, quotes // 2)]


def _narrow(sign: str) -> str:
    return unicodedata.normalize("NFKC", sign)
