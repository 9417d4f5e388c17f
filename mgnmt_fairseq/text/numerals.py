"""Numbers written in digits: finding them, comparing them, and writing them for a language."""

import math
from contextlib import suppress
from decimal import Decimal
from functools import cache
from typing import TYPE_CHECKING

import regex

if TYPE_CHECKING:
    from babel import Locale

_SPACES = " \u00a0\u2009\u202f"
NUMBER = regex.compile(
    rf"\d{{1,3}}(?:[{_SPACES}'\u2019]\d{{3}}(?!\d))+(?:[.,]\d+)?|\d+(?:[.,\u066b\u066c]\d+)*"
)
# In East Asia, 3万5000 is 35,000. Korean 만 also means "only", but not before a unit.
_MYRIAD = "[万萬亿億]|[만억](?= ?[\\d원명개달])"
MYRIADS = regex.compile(
    rf"(?<![\d.,])(?:\d[\d,]{{0,6}}(?:\.\d{{1,6}})? ?[百千]?(?:{_MYRIAD}))+(?:\d{{1,4}}(?![\d.,]))?"
)
_FACTORS = {
    "百": 100,
    "千": 1000,
    **dict.fromkeys("万萬만", 10**4),
    **dict.fromkeys("亿億억", 10**8),
}
_SEPARATOR = regex.compile(r"\D")
# A separator before exactly three digits, or before the pairs of Indian grouping.
_THOUSANDS = regex.compile(r"(?<!^0)\D(?=\d{3}(?!\d))|,(?=(?:\d\d,)+\d{3}(?!\d))")


def ascii_digits(text: str) -> str:
    return "".join(str(int(char)) if char.isdecimal() else char for char in text)


def normal_form(number: str) -> str:
    """The same for a number in any digit script and with any language's separators."""
    return _SEPARATOR.sub(".", _THOUSANDS.sub("", ascii_digits(number)))


def numbers_in(text: str) -> list[str]:
    """In their normal form."""
    plain = MYRIADS.sub(lambda number: written_out(number[0]), text)
    return [normal_form(number) for number in NUMBER.findall(plain)]


def written_out(myriads: str) -> str:
    """A match of `MYRIADS` in digits alone, whose value a translation can keep."""
    terms = regex.findall(r"([\d.]+) ?(\D*)", myriads.replace(",", ""))
    total = sum(Decimal(digits) * math.prod(_FACTORS[c] for c in unit) for digits, unit in terms)
    return f"{Decimal(total).normalize():,f}"


def localise(number: str, source: str, target: str) -> str:
    """With the target language's separators, so that German 1.500 is not read as 1.5 in English.

    What is no number by the source language's rules, such as a date or a version, stays as it is.
    """
    if number.isdecimal() or not (ours := _separators(source)):
        return number
    if not (theirs := _separators(target)):
        return number
    decimal, group = map(regex.escape, ours)
    parts = regex.fullmatch(
        rf"(\d+|(?!0)\d{{1,3}}(?:(?:,\d\d)*[{group}{_SPACES}'\u2019\u066c]\d{{3}})+)"
        rf"(?:[{decimal}\u066b](\d+))?",
        number,
    )
    if not parts:
        return number
    whole = regex.sub(r"(?<=\d)(?=(?:\d{3})+$)", theirs[1], _SEPARATOR.sub("", parts[1]))
    whole = parts[1] if parts[1].isdecimal() else whole
    return whole if parts[2] is None else whole + theirs[0] + parts[2]


def _separators(language: str) -> tuple[str, str] | None:
    """The decimal and the group separator, if the language is known."""
    from babel import numbers

    if (locale := cldr_locale(language)) is None:
        return None
    return numbers.get_decimal_symbol(locale), numbers.get_group_symbol(locale)


@cache
def cldr_locale(language: str) -> "Locale | None":
    """Babel is imported here, since most text needs none of it."""
    from babel import Locale, UnknownLocaleError

    code = language.replace("-", "_")
    for name in (code, code.partition("_")[0]):
        with suppress(UnknownLocaleError, ValueError):
            return Locale.parse(name)
    return None
