"""gettext catalogues: empty translations are filled in and flagged as fuzzy.

Entries are edited where they stand, since a PO library would wrap and sort the whole file anew.
"""

import codecs
import gettext
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import polib
import regex
from babel.core import UnknownLocaleError
from babel.messages.plurals import get_plural

from mgnmt_fairseq.documents.document import (
    LINE_END,
    Document,
    Part,
    Passage,
    as_one_passage,
    first_line_end,
)
from mgnmt_fairseq.documents.messages import in_argument_order, with_shortcut
from mgnmt_fairseq.documents.wrapping import wrapped_text
from mgnmt_fairseq.text.languages import primary_code

_STRING = r'"(?:[^"\\\r\n]++|\\[^\r\n])*+"'
_STRINGS = rf"\s*+{_STRING}(?:\s*+{_STRING})*+"
_COMMENTS = r"(?:\s*+#[^\r\n]*+)*+\s*+"
_ENTRY = regex.compile(
    rf"(?P<comments>{_COMMENTS})(?:msgctxt(?P<context>{_STRINGS})\s*+)?msgid(?P<id>{_STRINGS})"
    rf"(?:\s*+msgid_plural(?P<plural>{_STRINGS}))?"
    rf"(?:\s*+(?P<keyword>msgstr(?:\[\d+\])?)(?P<translation>{_STRINGS}))++"
)
_ESCAPE = regex.compile(r"(?:\\[0-7]{1,3}|\\x[0-9a-fA-F]{2})+|\\[abfnrtv\\\"']")
_LINE_START = r"(?<=(?:^|[\r\n])[ \t]*)"
_OWN_COMMENTS = regex.compile(rf"(?s)(?:.*{_LINE_START}#~[^\r\n]*)?(.*)")  # after obsolete entries
_FLAGS = regex.compile(rf"{_LINE_START}#,([^\r\n]*)")
_AFTER_FLAGS = regex.compile(rf"{_LINE_START}#\||\Z")
_PLURAL_FORMS = regex.compile(r"nplurals\s*=\s*([1-9])\s*;\s*plural\s*=([^;\n]+)")
_NUMBERS_ARGUMENTS = {"c-format", "objc-format", "php-format", "java-printf-format"}
# A line that stops within a sentence, and one that goes on with it, indented alike.
_RUNS_ON = regex.compile(r"([ ]*)(?=\w)(?:(?!  |\t).){30,}[\w,] ?\n\1\p{Ll}(?!.*(?:  |\t))")


@dataclass(frozen=True)
class _PluralForms:
    count: int
    singular: int | None  # the form for one thing, if the language has one
    is_only_one: bool  # Russian uses that form for 21 too

    @classmethod
    def read(cls, header: str) -> "_PluralForms | None":
        if not (found := _PLURAL_FORMS.search(header)):
            return None
        try:
            forms = [*map(gettext.c2py(found[2].strip()), range(1, 200))]
        except (ValueError, ZeroDivisionError):
            raise ValueError(f"the header's Plural-Forms is not valid: {found[0]}") from None
        count = int(found[1])
        return cls(count, forms[0] if count > 1 else None, forms.count(forms[0]) == 1)


class Catalogue:
    def __init__(self, text: str) -> None:
        self.text, self.line_end = text, first_line_end(text)
        self.entries = list(_entries(text))
        headers = (_text(each["translation"]) for each, _ in self.entries if _is_header(each))
        self.header = next(headers, "")

    @property
    def stated_directions(self) -> list[tuple[str, str]]:
        fields = dict(regex.findall(r"(?m)^([\w-]+):[ \t]*([^\s@]*)", self.header))
        return [(fields.get("X-Source-Language", ""), fields.get("Language", ""))]

    def document(self, source: str, target: str) -> Document:
        rule = _plural_rule(target)
        forms = _PluralForms.read(self.header) or _PluralForms.read(rule)
        assert forms
        parts: list[Part] = []
        for entry, line_number in self.entries:
            if _is_header(entry):
                parts.append(_without_blanks(entry[0], target, rule))
            else:
                parts += self._filled(entry, forms, line_number)
        return Document([*parts, self.text[self.entries[-1][0].end() :]])

    def _filled(self, entry: regex.Match[str], forms: _PluralForms, number: int) -> Iterator[Part]:
        is_empty = [not _text(each) for each in entry.captures("translation")]
        if not any(is_empty) or not _text(entry["id"]):
            yield entry[0]
            return
        comments, flags = _flagged(entry["comments"], self.line_end)
        yield comments
        yield self.text[entry.end("comments") : entry.starts("keyword")[0]]

        def translation(form: int) -> Passage:
            message = _message(_source_of(entry, form, forms), flags, number)
            return message.then(partial(_quoted, line_end=self.line_end))

        if entry["plural"] and all(is_empty):  # a template has two forms, whatever the language
            for form in range(forms.count):
                yield from (self.line_end * bool(form), f"msgstr[{form}] ", translation(form))
            return
        done = entry.starts("keyword")[0]
        for form, (start, end) in enumerate(entry.spans("translation")):
            if is_empty[form]:
                yield from (self.text[done:start], " ", translation(form))
                done = end
        yield self.text[done : entry.end()]


def _entries(text: str) -> Iterator[tuple[regex.Match[str], int]]:
    """Each with the line of its msgid."""
    done, line = 0, 1
    while entry := _ENTRY.match(text, done):
        yield entry, line + len(LINE_END.findall(text, done, entry.start("id")))
        done, line = entry.end(), line + len(LINE_END.findall(entry[0]))
    rest = regex.compile(_COMMENTS).match(text, done)
    if rest.end() < len(text) or not done:
        raise ValueError(f"line {line + len(LINE_END.findall(rest[0]))}: this is not valid PO")


def _is_header(entry: regex.Match[str]) -> bool:
    return not entry["context"] and not _text(entry["id"])


def _text(strings: str) -> str:
    def unescaped(escapes: regex.Match[str]) -> str:
        latin1 = codecs.decode(escapes[0], "unicode_escape")
        return latin1.encode("latin-1", "replace").decode(errors="replace")

    return "".join(_ESCAPE.sub(unescaped, each[1:-1]) for each in regex.findall(_STRING, strings))


def _quoted(text: str, line_end: str) -> str:
    """As gettext lays it out: a string for each of the message's lines."""
    lines = regex.findall(r"[^\n]*\n|[^\n]+", text)
    strings = ["", *lines] if len(lines) != 1 else lines
    return line_end.join(f'"{polib.escape(each)}"' for each in strings)


def _source_of(entry: regex.Match[str], form: int, forms: _PluralForms) -> str:
    one, many = _text(entry["id"]), _text(entry["plural"] or entry["id"])
    shows_count = all(one.count(mark) >= many.count(mark) for mark in "%{")
    return one if form == forms.singular and (forms.is_only_one or shows_count) else many


def _message(text: str, flags: set[str], line_number: int) -> Passage:
    parts = wrapped_text(text, lambda *lines: bool(_RUNS_ON.match("\n".join(lines))), line_number)
    ordered = partial(in_argument_order, text, can_number=bool(flags & _NUMBERS_ARGUMENTS))
    return with_shortcut(as_one_passage(parts, line_number)).then(ordered)


def _flagged(comments: str, line_end: str) -> tuple[str, set[str]]:
    """An entry's comments with the flag `fuzzy`, and the flags that it had."""
    start = _OWN_COMMENTS.match(comments).start(1)
    lines = list(_FLAGS.finditer(comments, start))
    flags = {flag.strip() for line in lines for flag in line[1].split(",")}
    if "fuzzy" in flags:
        return comments, flags
    if lines:
        place, addition = lines[-1].start(1), " fuzzy,"
    else:
        place, addition = _AFTER_FLAGS.search(comments, start).start(), f"#, fuzzy{line_end}"
    return comments[:place] + addition + comments[place:], flags


def _plural_rule(language: str) -> str:
    try:
        return f"{get_plural(primary_code(language))}"
    except (ValueError, UnknownLocaleError):
        return "nplurals=2; plural=(n != 1);"  # gettext's default


def _without_blanks(header: str, language: str, plural_rule: str) -> str:
    """A template's header, with the fields filled in that its translations cannot do without."""
    header = regex.sub(r'(?<="Language:) *(?=\\n)', f" {language.replace('-', '_')}", header)
    header = header.replace("nplurals=INTEGER; plural=EXPRESSION;", plural_rule)
    return header.replace("charset=CHARSET", "charset=UTF-8")
