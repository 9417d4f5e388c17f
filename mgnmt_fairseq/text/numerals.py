"""Numbers written in digits: finding them, comparing them, and writing them for a language."""

from functools import cache

import regex

_SPACES = " \u00a0\u2009\u202f"
NUMBER = regex.compile(
    rf"\d{{1,3}}(?:[{_SPACES}'\u2019]\d{{3}}(?!\d))+(?:[.,]\d+)?|\d+(?:[.,\u066b\u066c]\d+)*"
)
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
    return [normal_form(number) for number in NUMBER.findall(text)]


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


@cache
def _separators(language: str) -> tuple[str, str] | None:
    """The decimal and the group separator according to CLDR, if it knows the language."""
    from babel import UnknownLocaleError, numbers

    code = language.replace("-", "_")
    for locale in (code, code.partition("_")[0]):
        try:
            return numbers.get_decimal_symbol(locale), numbers.get_group_symbol(locale)
        except (UnknownLocaleError, ValueError):
            continue
    return None
