"""gettext catalogues: missing translations are filled in, flagged as fuzzy, and commented on.

Entries are edited where they stand, since a PO library would wrap and sort the whole file anew.
"""

import codecs
import gettext
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import polib
import regex
from babel.core import UnknownLocaleError
from babel.messages.plurals import get_plural

from mgnmt_fairseq.documents.document import (
    LINE_END,
    Document,
    Entry,
    Job,
    Passage,
    Review,
    commonest,
    first_line_end,
    fixed,
    gathered,
    spliced,
)
from mgnmt_fairseq.documents.messages import (
    COUNTS,
    Syntax,
    can_stand_for,
    program_message,
    singular_source,
)
from mgnmt_fairseq.text.languages import misfit, primary_code
from mgnmt_fairseq.text.messages import written

_STRING = r'"(?:[^"\\\r\n]++|\\[^\r\n])*+"'
_STRINGS = rf"\s*+{_STRING}(?:\s*+{_STRING})*+"
_COMMENTS = r"(?:\s*+#[^\r\n]*+)*+\s*+"
_ENTRY = regex.compile(
    # The comments up to the end of an obsolete entry are not those of the entry that follows.
    r"(?:(?:\s*+#(?!~)[^\r\n]*+)*+\s*+#~[^\r\n]*+)*+\s*+"
    rf"(?P<comments>{_COMMENTS})(?:msgctxt(?P<context>{_STRINGS})\s*+)?msgid(?P<id>{_STRINGS})"
    rf"(?:\s*+msgid_plural(?P<plural>{_STRINGS}))?"
    rf"(?:\s*+(?P<keyword>msgstr(?:\[\d+\])?)(?P<translation>{_STRINGS}))++"
)
_QUOTED = regex.compile(_STRING)
_ESCAPE = regex.compile(r"(?:\\[0-7]{1,3}|\\x[0-9a-fA-F]{2})+|\\[abfnrtv\\\"']")
_LINE_START = r"(?<=(?:^|[\r\n])[ \t]*)"
_FLAGS = regex.compile(rf"{_LINE_START}#,([^\r\n]*)")
_PREVIOUS_SOURCE = regex.compile(rf"{_LINE_START}#\|[^\r\n]*\s*")
_AFTER_TRANSLATORS_COMMENTS = regex.compile(rf"{_LINE_START}#[.:,|]|\Z")
_NOTE = "# mgnmt: "
_OLD_NOTE = regex.compile(rf"{_LINE_START}{_NOTE}[^\r\n]*\s*")
_PLURAL_FORMS = regex.compile(r"nplurals\s*=\s*([1-9])\s*;\s*plural\s*=([^;\n]+)")
_ACCENTS_IN_ENGLISH = 0.001  # the largest share of letters beyond ASCII in English messages
# The msgid or msgctxt under which GNOME and KDE ask for the translators' own names.
_CREDITS = regex.compile(r"translator[-_]credits|(?:NAME|EMAIL|ROLES) OF TRANSLATORS")


@dataclass
class _Record:
    """An entry as it is written in the file."""

    match: regex.Match[str]

    @cached_property
    def sources(self) -> tuple[str, ...]:
        """The msgid, and the msgid_plural if there is one."""
        return tuple(_text(each) for each in self.match.group("id", "plural") if each)

    @cached_property
    def translations(self) -> tuple[str, ...]:
        return tuple(map(_text, self.match.captures("translation")))

    @cached_property
    def flags(self) -> set[str]:
        lines = _FLAGS.findall(self.match["comments"])
        return {flag.strip() for line in lines for flag in line.split(",")}

    @property
    def context(self) -> str:
        return _text(self.match["context"] or "")

    @property
    def is_header(self) -> bool:
        return not self.match["context"] and not self.sources[0]

    @property
    def is_finished(self) -> bool:
        return all(self.translations) and "fuzzy" not in self.flags

    @property
    def syntax(self) -> Syntax:
        names = (flag.removesuffix("-format") for flag in self.flags if flag.endswith("-format"))
        return Syntax(frozenset(name for name in names if not name.startswith("no-")))


class Catalogue:
    def __init__(self, text: str) -> None:
        self.text, self.line_end = text, first_line_end(text)
        records = list(_records(text))
        self.header = next((each for each in records if each.is_header), None)
        self.records = [each for each in records if each.sources[0]]
        self.header_text = self.header.translations[0] if self.header else ""
        self.fields = dict(regex.findall(r"(?m)^([\w-]+):[ \t]*(.*)", self.header_text))
        self.language = regex.match(r"[^\s@]*", self.fields.get("Language", ""))[0]

    @property
    def stated_directions(self) -> list[tuple[str, str]]:
        source = self.fields.get("X-Source-Language", "").strip()
        if not source and self.is_template and misfit("en", self.language):
            # "en" names the sources more often than the target, unless they are not in English.
            text = "".join(each.sources[0] for each in self.records)
            if len(regex.findall(r"(?![A-Za-z])\p{L}", text)) <= _ACCENTS_IN_ENGLISH * len(text):
                return []
        return [(source, self.language)]

    @property
    def is_template(self) -> bool:
        return all({"", *each.sources} >= {*each.translations} for each in self.records)

    def document(self, job: Job) -> Document:
        # A template that names the source's language has that language's plural rule as well.
        is_relabelled = bool(job.target and self.language and not misfit(job.target, self.language))
        own_rule = (
            None if is_relabelled else _PLURAL_FORMS.search(self.fields.get("Plural-Forms", ""))
        )
        rule = own_rule[0] if own_rule else _plural_rule(job.target)
        counts = _counts_by_form(rule)
        finished = self._finished() if job.reuses_entries and not is_relabelled else {}

        edits: list[tuple[int, int, str | Entry[list[str]]]] = []
        for record in self.records:
            is_replaced = is_relabelled or (job.replaces_drafts and "fuzzy" in record.flags)
            kept = record.translations if any(record.translations) and not is_replaced else ()
            is_credits = any(map(_CREDITS.fullmatch, (record.sources[0], record.context)))
            if not (kept and all(kept)) and not is_credits:
                sources = _sources_of_forms(record, counts, len(kept))
                passage = _missing_forms(record, sources, kept, finished.get(record.sources), job)
                entry = Entry(passage, partial(self._written, record, kept), record.sources[0])
                edits.append((record.match.start("comments"), record.match.end(), entry))

        fields = {}
        if is_relabelled or not self.language:
            fields["Language"] = job.target.replace("-", "_")
        has_plurals = any(len(each.sources) > 1 for each in self.records)
        if not own_rule and (has_plurals or "Plural-Forms" in self.fields):
            fields["Plural-Forms"] = rule
        if not regex.search("charset=(?!CHARSET)", self.fields.get("Content-Type", "")):
            fields["Content-Type"] = "text/plain; charset=UTF-8"
        edits += [self._header_with(fields)] if fields else []
        return spliced(self.text, sorted(edits, key=lambda edit: edit[:2]))

    def _finished(self) -> dict[tuple[str, ...], tuple[str, ...]]:
        """The commonest finished translation of each source, whatever its context."""
        return commonest((r.sources, r.translations) for r in self.records if r.is_finished)

    def _header_with(self, fields: Mapping[str, str]) -> tuple[int, int, str]:
        """The edit that sets fields of the header. A file without a header gets one."""
        lines = self.header_text.splitlines()
        names = [line.partition(":")[0] for line in lines]
        for name, value in fields.items():
            place = names.index(name) if name in names else len(lines)
            lines[place : place + 1] = [f"{name}: {value}"]
        strings = self._quoted("".join(f"{line}\n" for line in lines))
        if self.header:
            start, end = self.header.match.span("translation")
            return start, end, f" {strings}"
        return 0, 0, self.line_end.join(['msgid ""', f"msgstr {strings}", "", ""])

    def _written(
        self, record: _Record, kept: Sequence[str], forms: Sequence[str], review: Review
    ) -> str:
        match = record.match
        comments = self._comments(record, review)
        done = match.starts("keyword")[0]
        text = comments + self.text[match.end("comments") : done]
        if not kept:  # a template has two plural forms, whatever the language needs
            keyword = "msgstr[{}]" if match["plural"] else "msgstr"
            lines = (f"{keyword.format(n)} {self._quoted(form)}" for n, form in enumerate(forms))
            return text + self.line_end.join(lines)
        for old, new, (start, end) in zip(kept, forms, match.spans("translation"), strict=True):
            if not old:
                text, done = f"{text}{self.text[done:start]} {self._quoted(new)}", end
        return text + self.text[done : match.end()]

    def _comments(self, record: _Record, review: Review) -> str:
        """The entry's comments, with our notes and the flag `fuzzy` where gettext puts such."""
        comments = _OLD_NOTE.sub("", record.match["comments"])
        previous = _PREVIOUS_SOURCE.search(comments)
        if "fuzzy" in record.flags:  # the previous source explained a guess that is now gone
            comments = _PREVIOUS_SOURCE.sub("", comments)
        elif flags := _FLAGS.search(comments):
            comments = _inserted(comments, flags.start(1), " fuzzy,")
        else:
            place = previous.start() if previous else len(comments)
            comments = _inserted(comments, place, f"#, fuzzy{self.line_end}")
        notes = "".join(_NOTE + note + self.line_end for note in review.notes)
        return _inserted(comments, _AFTER_TRANSLATORS_COMMENTS.search(comments).start(), notes)

    def _quoted(self, text: str) -> str:
        """The text as gettext lays it out, with a string for each of its lines."""
        lines = regex.findall(r"[^\n]*\n|[^\n]+", text)
        strings = ["", *lines] if len(lines) != 1 else lines
        return self.line_end.join(f'"{polib.escape(each)}"' for each in strings)


def _inserted(text: str, place: int, addition: str) -> str:
    return text[:place] + addition + text[place:]


def _records(text: str) -> Iterator[_Record]:
    done = 0
    while entry := _ENTRY.match(text, done):
        yield _Record(entry)
        done = entry.end()
    end = regex.compile(_COMMENTS).match(text, done).end()
    if end < len(text) or not done:
        raise ValueError(f"line {len(LINE_END.findall(text, 0, end)) + 1}: this is not valid PO")


def _text(strings: str) -> str:
    def unescaped(escapes: regex.Match[str]) -> str:
        latin1 = codecs.decode(escapes[0], "unicode_escape")
        return latin1.encode("latin-1", "replace").decode(errors="replace")

    return "".join(_ESCAPE.sub(unescaped, each[1:-1]) for each in _QUOTED.findall(strings))


def _plural_rule(language: str) -> str:
    try:
        return f"{get_plural(primary_code(language))}"
    except (ValueError, UnknownLocaleError):
        return "nplurals=2; plural=(n != 1);"  # gettext's default


def _counts_by_form(rule: str) -> list[list[int]]:
    """For each plural form of a Plural-Forms field, the numbers that it serves."""
    form_count, expression = _PLURAL_FORMS.search(rule).groups()
    try:
        forms = [*map(gettext.c2py(expression.strip()), COUNTS)]
    except (ValueError, ZeroDivisionError):
        raise ValueError(f"the header's Plural-Forms is not valid: {rule}") from None
    return [[n for n in COUNTS if forms[n] == form] for form in range(int(form_count))]


def _sources_of_forms(record: _Record, counts: Sequence[Sequence[int]], kept: int) -> list[str]:
    """The source of each msgstr. An entry that is partly translated keeps its number of forms."""
    if len(record.sources) == 1:
        return [record.sources[0]] * (kept or 1)
    one, many = record.sources
    # The program passes the arguments of the plural to every form.
    used, passed = map(record.syntax.arguments, record.sources)
    is_tuple = "python" in record.syntax.formats and "1" in passed  # of which none may be unused
    fits = used == passed if is_tuple else used.items() <= passed.items()
    sources = [many] * (kept or len(counts))
    for form, served in enumerate(counts[: len(sources)]):
        if 1 in served and len(counts) > 1 and fits:
            sources[form] = written(singular_source([one], [many], served))
    return sources


def _missing_forms(
    record: _Record,
    sources: Sequence[str],
    kept: Sequence[str],
    reused: Sequence[str] | None,
    job: Job,
) -> Passage[list[str]]:
    def form(number: int, source: str) -> Passage[str]:
        if kept and kept[number]:
            return fixed(kept[number])
        stored = reused[number] if reused and len(reused) == len(sources) else None
        if stored and can_stand_for(stored, source, record.syntax):
            return fixed(stored, is_recalled=True)
        return program_message([source], record.syntax, job).then(written)

    return gathered(form(*each) for each in enumerate(sources))
