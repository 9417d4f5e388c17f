"""Numbers and quantities: finding them, comparing them, and writing them for a language."""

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
_AMOUNT = (
    r"(?:\(\d+\) ?)?[-+\u00b1\u2013\u2212]?(?:\p{Sc} ?-?)?"
    r"(?:(?<![\d.,])[.,]\d+|\d+(?:[.,'\u2019\u066b\u066c\u00a0\u202f]\d+)*\p{No}?|\p{No})"
)
# Numbers that belong together: a signed amount, a range, a date, a phone number or a table's row.
FIGURES = (
    rf"(?:[<>~\u2248\u2264\u2265]=? ?)?{_AMOUNT}"
    rf"(?:(?: ?[-/:x\u00b1\u00d7\u2013\u2212] ?| |\. (?=\d\d?\. |\d{{4}})){_AMOUNT})*"
)
# A unit that is written alike in all languages: a sign, or a symbol of the SI or of computing.
# With a slash or a dot it may go on to any compound. Symbols that spell common words are left out.
UNIT = regex.compile(
    r"(?:[%\uff05\u2030\u2103\p{Sc}]|\u00ba[CF]|\u00b0\p{L}{0,2}|(?!pm)[kKMGTmcd\u00b5\u03bcnp]?"
    r"(?:[mglLshdtWVAJNK\u03a9]|i?B|[WA]h|Hz|Pa|min|mol|bit|cal))[\u00b2\u00b3]?(?:[/\u00b7\u22c5]\S+)?"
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
_IP_ADDRESS = regex.compile(r"(?:[12]?\d?\d\.){3}(?!000)[12]?\d?\d")
_SEPARATOR = regex.compile(r"\D")
# A separator before exactly three digits, or before the pairs of Indian grouping.
_THOUSANDS = regex.compile(r"(?<!^0)\D(?=\d{3}(?!\d))|,(?=(?:\d\d,)+\d{3}(?!\d))")


def ascii_digits(text: str) -> str:
    return "".join(str(int(char)) if char.isdecimal() else char for char in text)


def normal_form(number: str) -> str:
    """A form that is the same for a number in any digit script and with any separators."""
    return _SEPARATOR.sub(".", _THOUSANDS.sub("", ascii_digits(number)))


def numbers_in(text: str) -> list[str]:
    """The numbers of a text in their normal form."""
    plain = MYRIADS.sub(lambda number: written_out(number[0]), text)
    return [normal_form(number) for number in NUMBER.findall(plain)]


def written_out(myriads: str) -> str:
    """Writes a match of `MYRIADS` in digits alone, so that a translation can keep its value."""
    terms = regex.findall(r"([\d.]+) ?(\D*)", myriads.replace(",", ""))
    total = sum(Decimal(digits) * math.prod(_FACTORS[c] for c in unit) for digits, unit in terms)
    return f"{Decimal(total).normalize():,f}"


def localise(figures: str, source: str, target: str, is_measured: bool = False) -> str:
    """Gives `FIGURES` the target's separators, so that German 1.500 is not read as 1.5 in English.

    What may be a version, a date, an address or a phone number stays as it is. `is_measured` says
    that a unit follows, which leaves no doubt that 2.5 is a quantity.
    """
    if figures.isdecimal() or not (
        (ours := _separators(source)) and (theirs := _separators(target))
    ):
        return figures
    if not is_measured and (regex.search(r"\d[/:]", figures) or _IP_ADDRESS.search(figures)):
        return figures
    is_measured = is_measured or regex.match(r"[-\u2013\u2212\p{Sc}]", figures) is not None
    # Spaces part the groups of a phone number too, but such a number is seldom round.
    is_one_number = regex.fullmatch(
        r"[^\d+]*[1-9]\d{0,2}(?: \d{3})*(?: 000| \d{3}[.,]\d+)", figures
    )
    decimal, group = map(regex.escape, ours)
    group += r"'\u2019\u066c" + " " * bool(is_one_number)
    number = regex.compile(
        rf"(?<![\d.,])(?P<whole>(?!0)\d{{1,3}}(?:(?:,\d\d)*[{group}]\d{{3}})+|\d*)"
        rf"(?:(?P<point>[{decimal}\u066b])(?P<fraction>\d+))?(?![.,]?\d)"
    )

    def rewritten(found: regex.Match[str]) -> str:
        whole, point, fraction = found.groups()
        if whole and not whole.isdecimal():
            whole = regex.sub(r"(?<=\d)(?=(?:\d{3})+$)", theirs[1], _SEPARATOR.sub("", whole))
        elif point == theirs[0] or (
            whole and point == "." and len(fraction) != 3 and not is_measured
        ):
            return found[0]  # Three decimals must change, or they would be read as thousands.
        return (whole or "0") + theirs[0] + fraction if point else whole

    return number.sub(rewritten, figures)


@cache
def measure_words(language: str) -> frozenset[str]:
    """CLDR's words for units and for large numbers, such as "hours" and "million"."""
    if (locale := cldr_locale(language)) is None:
        return frozenset()
    units = (names.get("long", "") for names in locale.unit_display_names.values())
    patterns = (each.values() for each in locale.compact_decimal_formats.get("long", {}).values())
    scales = (pattern.pattern.strip("0 ") for each in patterns for pattern in each)
    return frozenset(word.lower() for word in (*units, *scales))


@cache
def day_periods(language: str) -> frozenset[str]:
    """CLDR's marks for the halves of the day in lower case, if the language's times have them."""
    locale = cldr_locale(language)
    if locale is None or "a" not in locale.time_formats["short"].pattern:
        return frozenset()
    return frozenset(
        locale.periods.get(each, each).replace(".", "").lower() for each in ("am", "pm")
    )


def conjunction(language: str) -> str | None:
    """CLDR's word for "and" in a list of two, with its spaces."""
    locale = cldr_locale(language)
    pattern = locale.list_patterns["standard"].get("2", "") if locale else ""
    joint = pattern.removeprefix("{0}").removesuffix("{1}")
    return joint if any(map(str.isalpha, joint)) else None


def _separators(language: str) -> tuple[str, str] | None:
    """The decimal and the group separator of a language that CLDR knows."""
    from babel import numbers

    if (locale := cldr_locale(language)) is None:
        return None
    return numbers.get_decimal_symbol(locale), numbers.get_group_symbol(locale)


@cache
def cldr_locale(language: str) -> "Locale | None":
    """Imports Babel only when it is called, since most text needs none of it."""
    from babel import Locale, UnknownLocaleError

    code = language.replace("-", "_")
    for name in (code, code.partition("_")[0]):
        with suppress(UnknownLocaleError, ValueError):
            return Locale.parse(name)
    return None
