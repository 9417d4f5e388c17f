"""What in a sentence is not language: links, placeholders, Markdown, and names from code."""

import html
from collections.abc import Callable
from functools import partial

import regex

from mgnmt_fairseq.inference.masking.draft import HELD, HELD_CHAR, Draft, Fill, Kind
from mgnmt_fairseq.inference.masking.markup import Mark, pairing_of
from mgnmt_fairseq.text.spans import PROTECTED

_LINK_END = r"\](?:\((?:[^\s()]|\([^\s()]*\))+(?: \"[^\"]*\")?\)|\[[\w .-]*\])"
_MARKDOWN = (
    r"(?P<emphasis>(?<![\w*])\*{1,3}(?=[^\s*])|(?<=[^\s*])\*{1,3}(?![\w*])|~~"
    r"|(?<!\w)(?!__[a-z]+__)_{1,2}(?=[^\W_][^_]*(?<! )_{1,2}(?!\w))"
    r"|(?=_)(?<=(?<!\w)(?!__[a-z]+__)_{1,2}[^\W_][^_]*(?<! ))_{1,2}(?!\w))"
    rf"|(?P<link>\[\^?\d{{1,3}}\](?![(\[])|!?\[(?=(?:!\[)?[^\[\]]*{_LINK_END})|{_LINK_END})"
)
_LITERAL = regex.compile(rf"{_MARKDOWN}|{PROTECTED.pattern}|(?P<private>{HELD})", regex.V1)
_COUNT = regex.compile(r"^%.*[diuf]$|^\{\W*(?:n|num|count|number)\W")  # placeholders for numbers

_FILE_TYPES = "txt|pdf|docx?|xlsx?|csv|json|ya?ml|xml|html?|png|jpe?g|zip|exe|py|js|md"
_IDENTIFIER = regex.compile(
    rf"""(?<![\w/\xc0-\u024f]) (?:
        [@\#][A-Za-z]\w+ | --[a-z][\w-]+                                # @user, --option
      | (?:~|\.\.?)?/[\w.-]+(?:/[\w.-]*)+(?<!\.) | [A-Z]:\\[\w\\.-]*\w  # /a/path, C:\path
      | [\w-]*[A-Za-z0-9]_[\w.-]*\w | __[a-z]+__ | [a-z]\w+\(\)         # max_size, run()
      | (?<![.-])(?:[\w.-]++/)*                                         # os.path, docs/a.md
        (?:[A-Za-z][\w-]++(?:\.[a-z]\w+)+(?:\(\))? | [\w-]+\.(?:{_FILE_TYPES})\b)
      | [A-Za-z]\w*+(?:(?:[=\\]|[+&](?=[A-Z\d]))\w+)+ | [A-Z](?:\+\+|\#)  # a=b, Ctrl+S, R&D, C++
    ) (?![\xc0-\u024f])
    | \b\d+(?:\(\w{{1,3}}\))+ | [<>=!]=+ | [-=]> | &&                    # 5(2)(b), operators
    """,
    regex.ASCII | regex.VERBOSE,
)
_WRAPPED_SLOT = regex.compile(rf"<{HELD}>|(?<!\w)'{HELD}'(?!\w)")
_SHORTCUT = regex.compile(r"\b(\p{L}+)&(\p{L}+)|(?<!\S)&(\p{Lu})")
_LONGEST_LABEL = 40  # characters
_DIGITS = r"\d(?:[\d.,]*\d)?"
_PARTED_DIGITS = regex.compile(rf"({HELD}?)({_DIGITS}(?:{HELD}+{_DIGITS})+)({HELD}?)")
_GLUED = regex.compile(rf"(?:\p{{Cased_Letter}}|{HELD})+")


def hold_literals(draft: Draft) -> None:
    """What is read as a word gets a slot, and markup becomes a mark."""
    draft.sub(_LITERAL, partial(_hold_literal, draft))


def slot_identifiers(draft: Draft) -> None:
    draft.sub(_IDENTIFIER, lambda found: draft.slot(found[0], Kind.ADDRESS))
    draft.sub(_WRAPPED_SLOT, draft.joined)


def hold_shortcut(draft: Draft, is_word: Callable[[str], bool]) -> None:
    """A menu's mark for a key, as in E&xit, goes before the label's first letter."""
    if len(draft.text) > _LONGEST_LABEL or draft.text.count("&") != 1:
        return
    found = _SHORTCUT.search(draft.text)
    if found and (found[3] or is_word(found[1] + found[2])):
        draft.text = draft.hold(Mark("&", 0)) + draft.text.replace("&", "")


def slot_parted_digits(draft: Draft) -> None:
    """Without their marks, 10<sup>2</sup> and 8(5) would read as 102 and 85."""
    draft.sub(_PARTED_DIGITS, partial(_with_its_marks, draft))


def slot_words_with_entities(draft: Draft) -> None:
    """A word with a letter in the form of an entity, as in M&auml;nner, is copied whole."""
    draft.sub(_GLUED, partial(_with_its_letters, draft))


def _hold_literal(draft: Draft, found: regex.Match[str]) -> str:
    text, group = found[0], found.lastgroup
    if group == "emphasis":
        closes = found.string[: found.start()][-1:].strip() not in ("", "(", '"')
        return draft.hold(Mark(text, 0, pair=text, closes=closes))
    is_word = group == "entity" and (html.unescape(text).isalpha() or text == "&amp;")
    if group in ("tag", "link", "emoji", "entity") and not is_word:
        pair, closes = pairing_of(text)
        return draft.hold(Mark(text, 0, pair=pair, closes=closes))
    if group == "address":
        return draft.hold(Fill(text, Kind.ADDRESS))
    return draft.hold(Fill(text, Kind.NUMBER if _COUNT.search(text) else Kind.VERBATIM))


def _with_its_marks(draft: Draft, found: regex.Match[str]) -> str:
    """And with the other half of a pair, if that stands next to it."""
    before, digits, after = found.groups()
    held = [draft.behind(char) for char in HELD_CHAR.findall(digits)]
    marks = [each for each in held if isinstance(each, Mark)]
    if not marks:
        return found[0]
    if marks[0].closes:
        before, digits = "", before + digits
    if marks[-1].pair and not marks[-1].closes:
        digits, after = digits + after, ""
    return before + draft.slot(digits, Kind.NUMBER) + after


def _with_its_letters(draft: Draft, word: regex.Match[str]) -> str:
    inner = [draft.behind(char) for char in HELD_CHAR.findall(word[0])]
    are_letters = all(each.text[0] == "&" and html.unescape(each.text).isalpha() for each in inner)
    return draft.slot(word[0]) if inner and are_letters else word[0]
