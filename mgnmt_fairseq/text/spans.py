"""The parts of a text that are not language, and must reach a translation as they are."""

import re

import regex

from mgnmt_fairseq.text.scripts import SPACED_LETTER, UNSPACED

__all__ = ["PROTECTED", "SPACED_LETTER", "UNSPACED"]

_IN_URL = rf"[^\s<>\"`(){{}}\[\]\p{{Pi}}\p{{Pf}}\p{{So}}\u3000-\u303f\uff00-\uffef{UNSPACED}]"
_URL_PATH = (
    rf"(?:{_IN_URL}|(?<=[/=#][{UNSPACED}]*)[{UNSPACED}]|\({_IN_URL}*\)|\{{\w*\}})+"
    r"(?<![\p{Terminal_Punctuation}'*])"
)
_URL = (
    rf"(?<![A-Za-z0-9])(?:[a-zA-Z][a-zA-Z0-9+]{{1,15}}://|(?i:www\.|mailto:)){_URL_PATH}"
    r"|(?<![A-Za-z0-9.@-])(?:[A-Za-z0-9-]++\.){1,8}(?:com|org|net|edu|gov|int|info|io|eu|dev|"
    rf"[a-z]{{2}}(?=/\w))(?![A-Za-z0-9@])(?:/(?:{_URL_PATH})?)?"
)
_IN_ADDRESS = rf"[[\w+%-]--[{UNSPACED}\p{{Hangul}}]]"
_EMAIL = rf"(?<!{_IN_ADDRESS}|\.)(?:{_IN_ADDRESS}|\.)++@{_IN_ADDRESS}+(?:\.{_IN_ADDRESS}+)+"
_PLACEHOLDER = (
    # printf. After a digit, % is a percentage: "50%ig".
    r"(?<!\d)%(?:\d+\$|\(\w+\))?[-+#0]*(?:\d+|\*)?(?:\.(?:\d+|\*))?(?:hh?|ll?|z)?[diufFeEgGxXoscpr@]"
    r"|%[A-Z_]{2,}%|%%|%L?[1-9]\d?(?![\d$])"
    r"|[$%#]?\{(?:[^{}]++|\{(?:[^{}]++|\{(?:[^{}]++|\{[^{}]*+\})*+\})*+\})*+\}"  # four deep
    r"|\$[A-Za-z_][A-Za-z0-9_]+|\\(?<![A-Z]:[\w\\.-]{1,200})[nrt](?![a-z])"
)
_CODE = (
    r"``[^\n]{1,2000}?``+|^ *```[\w+-]*$|`[^`\n]+`"
    r"|<(?P<element>code|script|style)\b[^<>]*>.{0,2000}?</(?P=element)>"
)
_ATTRIBUTE = r"[\w:.-]+(?:\s*=\s*(?:\"[^\"]*\"|'[^']*'|[^\s<>]+))?"
_TAG = rf"</?[A-Za-z][\w:.-]*(?:\s++{_ATTRIBUTE}){{0,40}}\s*/?>"
_OTHER_TAG = (
    r"</?\d+/?>|<!--.{0,2000}?-->|\{\\[^{}]*\}"  # numbered ones, comments, and subtitles' {\an8}
)
_ENTITY = r"&(?:[A-Za-z][A-Za-z0-9]{1,30}|#\d{1,7}|#[xX][0-9A-Fa-f]{1,6});"
_EMOJI = r"(?=[\p{Extended_Pictographic}\p{Regional_Indicator}]|[0-9#*]\ufe0f?\u20e3)\X"

# The name of the group that matched, `lastgroup`, is the span's kind.
PROTECTED = regex.compile(
    rf"(?P<code>{_CODE})|(?P<tag>{_TAG}|{_OTHER_TAG})|(?P<address>{_URL}|{_EMAIL})"
    rf"|(?P<placeholder>{_PLACEHOLDER})|(?P<entity>{_ENTITY})|(?P<emoji>{_EMOJI})",
    regex.V1,
)
_NOT_PROSE = re.compile(r"[^\w ,.:;!?'\u2019\"()-]|[.:]\w|\w\(|--|[_\u2139]")


def is_plain_prose(text: str) -> bool:
    """Whether it has only words and common punctuation: a quick test that most sentences pass."""
    return _NOT_PROSE.search(text) is None


def protected_spans(text: str) -> list[str]:
    """URLs, e-mail addresses, placeholders, code, tags, entities and emoji."""
    return [] if is_plain_prose(text) else [match[0] for match in PROTECTED.finditer(text)]


def without_protected(text: str) -> str:
    return text if is_plain_prose(text) else PROTECTED.sub(" ", text)
