"""The syntaxes within text that we know by name.

The translator copies any token that is not a word, whatever its syntax. A syntax is named here
only because that allows more: it may hold spaces, touch a word, or come in pairs around words.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

import regex

from mgnmt_fairseq.text.messages import Message, Part
from mgnmt_fairseq.text.scripts import UNSPACED, WIDE_PUNCTUATION

# A directive of printf, in C, Objective-C, Java, Python, Go or the shell. The conversion is any
# letter, which also covers strftime. After a digit, % is a percentage, as in German "50%ig".
PRINTF = regex.compile(
    r"%%|(?<!\d)%(?:(?P<position>\d+)\$|\((?P<key>[^()\s]+)\))?(?P<flags>[-+#0'^_]*)"
    r"(?P<width>\d+|\*(?:\d+\$)?)?(?:\.(?P<precision>\d+|\*(?:\d+\$)?))?"
    r"(?P<conversion>(?:hh?|ll?|[Lqjzt])[diouxXeEfFgGaAcsn]|<PRI\w+>|[A-Za-z@])"
)
_VARIABLE = (
    rf"(?:{PRINTF.pattern})(?:[a-z]+|[A-Z]+(?![a-z]))?|%L?[1-9]\d?(?![\d$])"
    r"|[$%#]?\{(?:[^{}]++|\{(?:[^{}]++|\{(?:[^{}]++|\{[^{}]*+\})*+\})*+\})*+\}"  # four deep
    r"|[<\[](?P<sigil>[%?#=]).{1,200}?(?P=sigil)[>\]]|[$@#]\w*\([^()]{1,200}\)"
    r"|\[\[[^\[\]]{1,200}\]\]|\(\([^()]{1,200}\)\)|<<[^<>]{1,200}>>"
    r"|\[[A-Z]+\d+[A-Z]*\]|\\(?<![A-Z]:[\w\\.-]{1,200})[nrt](?![a-z])"
)
_IN_URL = (
    rf"[^\s<>\"`(){{}}\[\]\p{{Pi}}\p{{Pf}}\p{{So}}\p{{Co}}\p{{Cn}}{WIDE_PUNCTUATION}{UNSPACED}]"
)
_ADDRESS = (
    r"(?<![A-Za-z0-9])(?:[a-zA-Z][a-zA-Z0-9+]{1,15}://|(?i:www\.|mailto:)|data:(?=\w+/))"
    rf"(?:{_IN_URL}|(?<=[/=#][{UNSPACED}]{{0,99}})[{UNSPACED}]|\({_IN_URL}*\)|\{{\w*\}})+"
    r"(?<![\p{Terminal_Punctuation}'*])|(?<![!-~])[!-;=?-~]{200,}"  # or any very long token
)
_CODE = (
    r"``[^\n]{1,2000}?``+|^ *```[\w+-]*$|`[^`\n]+(?<! )`"
    r"|<(?P<element>code|script|style)\b[^<>]*>.{0,2000}?</(?P=element)>"
)
_ATTRIBUTE = r"[\w:.-]+(?:\s*=\s*(?:\"[^\"]*\"|'[^']*'|[^\s<>]+))?"
_TAG = (
    rf"(?<!<)</?[A-Za-z][\w:.-]*(?:\s++{_ATTRIBUTE}){{0,40}}\s*/?>"
    r"|</?\d+/?>|<!--.{0,2000}?-->|\{\\[^{}]*\}"  # numbered tags, comments, and subtitles' {\an8}
)
_ENTITY = r"&(?:[A-Za-z][A-Za-z0-9]{1,30}|#\d{1,7}|#[xX][0-9A-Fa-f]{1,6});"
_PICTURE = r"(?:[\p{Extended_Pictographic}\p{Regional_Indicator}]|[0-9#*]\ufe0f?\u20e3)"
_ONE_EMOJI = rf"{_PICTURE}[\p{{Emoji_Modifier}}\ufe0e\ufe0f\u200d\U000e0020-\U000e007f]*+"
_EMOJI = rf"{_ONE_EMOJI}(?: ?{_ONE_EMOJI})*+"

# `lastgroup` of a match names the kind of literal. A run of emoji is one literal.
LITERAL = regex.compile(
    rf"(?P<code>{_CODE})|(?P<tag>{_TAG})|(?P<address>{_ADDRESS})"
    rf"|(?P<variable>{_VARIABLE})|(?P<entity>{_ENTITY})|(?P<emoji>{_EMOJI})",
    regex.V1,
)
_NOT_PROSE = re.compile(r"[^\w ,.:;!?'\u2019\"()-]|[.:]\w|[_\u2139]|::|\(\(|[!-~]{200}")

# The mark of "&Open", "E&xit", "_Open" or "E_xit", but not that of "R&D", "max_size" or "_id".
_SHORTCUT = regex.compile(
    r"(?<![^\s(])(?P<before>(?=&\p{L}|_\p{Lu}\p{Ll}|_\p{Lo})|\p{Lu}\p{Ll}*(?=_\p{Ll})|\p{L}+(?=&\p{Ll}))"
    r"(?P<mark>[&_])(?P<after>\p{L}[\p{L}\p{M}]*+)(?![\d_])"
)
_LONGEST_LABEL = 80  # characters


def may_have_literals(text: str) -> bool:
    """A quick test that spares most sentences the search for `LITERAL`."""
    return _NOT_PROSE.search(text) is not None


def literals_in(text: str) -> list[str]:
    return [found[0] for found in LITERAL.finditer(text)] if may_have_literals(text) else []


def without_literals(text: str) -> str:
    return LITERAL.sub(" ", text) if may_have_literals(text) else text


class Shortcut(NamedTuple):
    """A menu's shortcut key, and the sign that marks it in a label."""

    mark: str
    key: str


def without_shortcut(
    label: Message, is_word: Callable[[str], bool] = lambda _: True
) -> tuple[Message, Shortcut | None]:
    """Takes the mark of a shortcut key out of a label, if `is_word` accepts the word without it."""
    texts = {index: part for index, part in enumerate(label) if isinstance(part, str)}
    whole = "".join(texts.values())
    if len(whole) > _LONGEST_LABEL or not ("&" in whole or "_" in whole):
        return label, None
    for index, text in texts.items():
        found = _SHORTCUT.search(_blanked(text))
        if found and whole.count(found["mark"]) == 1 and is_word(found["before"] + found["after"]):
            plain = _replaced(label, index, text.replace(found["mark"], ""))
            return plain, Shortcut(found["mark"], found["after"][0])
    return label, None


def with_shortcut(label: Message, shortcut: Shortcut | None) -> Message:
    """Marks the same key if the label has it, best at the start of a word, or else any letter."""
    if shortcut is None:
        return label
    for pattern in (rf"(?i)\b{shortcut.key}", f"(?i){shortcut.key}", r"\p{L}"):
        for index, text in enumerate(label):
            if isinstance(text, str) and (key := regex.search(pattern, _blanked(text))):
                marked = text[: key.start()] + shortcut.mark + text[key.start() :]
                return _replaced(label, index, marked)
    return label


def _replaced(message: Message, index: int, part: Part) -> Message:
    return (*message[:index], part, *message[index + 1 :])


def _blanked(text: str) -> str:
    return LITERAL.sub(lambda literal: " " * len(literal[0]), text)
