"""What a program's messages need beyond ordinary text: argument order and shortcut keys."""

from collections.abc import Sequence

import regex

from mgnmt_fairseq.documents.document import Passage
from mgnmt_fairseq.text.spans import PROTECTED

# Directives that take the next argument, so that their order matters. A percentage is none.
_UNNUMBERED = regex.compile(
    r"%%(*SKIP)(*FAIL)|(?<!\d)%[-+#0']*\d*(?:\.\d+)?(?:hh?|ll?|[Lzjt])?[diufFeEgGxXoscpr@]"
    r"|\{(?:![rsa])?(?::[^{}\s]*)?\}"
)
# "&Open", "E&xit", "&new", "_Open" or "E_xit", but not "R&D", "&amp;", "max_size" or "_id".
_SHORTCUT = regex.compile(
    r"(?<!\S)(?:(?=&\p{L}|_\p{Lu}\p{Ll})|\p{Lu}\p{Ll}*(?=_\p{Ll})|\p{L}+(?=&\p{Ll}))"
    r"([&_])(\p{L})"
)
_LONGEST_LABEL = 80  # characters


def in_argument_order(source: str, translation: str, *, can_number: bool = False) -> str:
    """A program would crash on `%d %s` for `%s %d`.

    Where printf's numbers are allowed, the translation gets `%2$d %1$s`. Else its directives
    take the source's order.
    """
    wanted, found = _UNNUMBERED.findall(source), _UNNUMBERED.findall(translation)
    if found == wanted or sorted(found) != sorted(wanted):
        return translation
    if can_number and all(each.startswith("%") for each in wanted):
        unused = dict(enumerate(wanted, 1))

        def numbered(directive: regex.Match[str]) -> str:
            number = next(number for number, each in unused.items() if each == directive[0])
            return f"%{number}${unused.pop(number)[1:]}"

        return _UNNUMBERED.sub(numbered, translation)
    ordered = iter(wanted)
    return _UNNUMBERED.sub(lambda _: next(ordered), translation)


def with_shortcut(passage: Passage) -> Passage:
    """The model reads a label without its key's mark, which then goes before the same letter."""
    label = passage.lines[0] if len(passage.lines) == 1 else ""
    found = _SHORTCUT.search(_prose(label)) if len(label) <= _LONGEST_LABEL else None
    if not found or label.count(found[1]) > 1:
        return passage
    mark, key = found.groups()

    def write(translations: Sequence[str]) -> str:
        (text,) = translations
        prose = _prose(text)
        letters = (regex.search(each, prose) for each in (rf"(?i)\b{key}", f"(?i){key}", r"\p{L}"))
        place = next((letter.start() for letter in letters if letter), None)
        return passage.write([text if place is None else text[:place] + mark + text[place:]])

    return Passage([label.replace(mark, "")], write, passage.line_number)


def _prose(text: str) -> str:
    """With spaces for its links, entities and placeholders."""
    return PROTECTED.sub(lambda span: " " * len(span[0]), text)
