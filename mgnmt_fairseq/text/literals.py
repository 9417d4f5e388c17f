"""The syntaxes within text that are not language, and must reach a translation as they are."""

from collections.abc import Callable
from typing import NamedTuple

import regex

from mgnmt_fairseq.text.messages import Message, Part
from mgnmt_fairseq.text.spans import PROTECTED

# A directive of printf, in C, Objective-C, Java, Python, Go or the shell. The conversion is any
# letter, which also covers strftime. After a digit, % is a percentage, as in German "50%ig".
PRINTF = regex.compile(
    r"%%|(?<!\d)%(?:(?P<position>\d+)\$|\((?P<key>[^()\s]+)\))?(?P<flags>[-+#0'^_]*)"
    r"(?P<width>\d+|\*(?:\d+\$)?)?(?:\.(?P<precision>\d+|\*(?:\d+\$)?))?"
    r"(?P<conversion>(?:hh?|ll?|[Lqjzt])[diouxXeEfFgGaAcsn]|<PRI\w+>|[A-Za-z@])"
)

# The mark of "&Open", "E&xit", "_Open" or "E_xit", but not that of "R&D", "max_size" or "_id".
_SHORTCUT = regex.compile(
    r"(?<![^\s(])(?P<before>(?=&\p{L}|_\p{Lu}\p{Ll})|\p{Lu}\p{Ll}*(?=_\p{Ll})|\p{L}+(?=&\p{Ll}))"
    r"(?P<mark>[&_])(?P<after>\p{L}[\p{L}\p{M}]*+)(?![\d_])"
)
_LONGEST_LABEL = 80  # characters


class Shortcut(NamedTuple):
    """A menu's shortcut key, and the sign that marks it in a label."""

    mark: str
    key: str


def without_shortcut(
    label: Message, is_word: Callable[[str], bool] = lambda _: True
) -> tuple[Message, Shortcut | None]:
    """Takes the mark of a shortcut key out of a label, so that a model can read the word.

    A mark inside a word counts only if `is_word` accepts that word without it.
    """
    texts = {index: part for index, part in enumerate(label) if isinstance(part, str)}
    whole = "".join(texts.values())
    for index, text in texts.items() if len(whole) <= _LONGEST_LABEL else ():
        found = _SHORTCUT.search(_blanked(text))
        if not found or whole.count(found["mark"]) > 1:
            continue
        if not found["before"] or is_word(found["before"] + found["after"]):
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
    return PROTECTED.sub(lambda literal: " " * len(literal[0]), text)
