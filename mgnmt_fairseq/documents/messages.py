"""What a program's messages need beyond ordinary text: directives, plurals and shortcut keys."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import count

import regex
from babel import Locale, UnknownLocaleError

from mgnmt_fairseq.documents.document import (
    OBJECT,
    Document,
    Entry,
    FlatMessage,
    Job,
    Ordered,
    Passage,
    Review,
    concatenated,
    fixed,
    gathered,
    is_translatable,
    readable,
    spliced,
    with_nested,
)
from mgnmt_fairseq.documents.wrapping import unwrapped
from mgnmt_fairseq.text.formats.strings import Resource
from mgnmt_fairseq.text.languages import primary_code
from mgnmt_fairseq.text.literals import LITERAL, PRINTF, with_shortcut, without_shortcut
from mgnmt_fairseq.text.messages import Inline, Message, Part, Role, merged, written

COUNTS = range(200)  # enough numbers to show which of them a plural form covers

# gettext's names of the formats whose directives do not begin with a percent sign.
_SIGNS = {
    **dict.fromkeys(("python-brace", "perl-brace", "java", "csharp", "c++", "rust"), "{"),
    **dict.fromkeys(("lisp", "scheme"), "~"),
    "sh": "$",
}
# The formats in which a translation may number its arguments, as in "%2$s %1$s".
_NUMBERABLE = {"c", "objc", "php", "java-printf", "javascript", "perl", "awk", "tcl", "android"}
# In a message that declares its format, every such sign begins a directive, however odd.
_DECLARED = {
    "%": rf"%<\w+>\w|{PRINTF.pattern}|%L?\d+|%[^%A-Za-z\n{OBJECT}]{{0,8}}[A-Za-z]++|%",
    "{": r"\{\{|\}\}|\{(?:[^{}]|\{[^{}]*\})*+\}",
    "$": r"\$\{\w+\}|\$\w+",
    "~": r"~[^A-Za-z\s%&~]*\S",
}
_UNNUMBERED_BRACES = r"\{(?:![rsa])?(?::[^{}\s]*)?\}"
# The %name% of Symfony and the %#@name@ of Apple only begin like a directive of printf.
_UNDECLARED = rf"%\w{{2,}}%(?![\w%])|%(?:\d+\$)?#@\w+@|{PRINTF.pattern}|{_UNNUMBERED_BRACES}"
HTML_TAG = regex.compile(r"<(?P<closes>/?)(?P<name>[A-Za-z][\w:-]*)[^<>]*>")
_ATTACHED = r"(?:[A-Za-z0-9_/=]|[-.:@](?=[-\w%/]))*+"
_BEFORE, _AFTER = regex.compile(f"(?r){_ATTACHED}"), regex.compile(_ATTACHED)
_WORD = regex.compile(r"-?[A-Za-z]{3,}[-:/]?|")

# A line that stops within a sentence, and one that goes on with it, indented alike.
_RUNS_ON = regex.compile(
    rf"([ ]*)(?=[\w{OBJECT}])(?:(?!  |\t).){{30,}}[\w,{OBJECT}] ?\n\1\p{{Ll}}(?!.*(?:  |\t))"
)
_OPTION_COLUMN = regex.compile(rf"(?m)^[ \t]*--?\w[^\n{OBJECT}]*?(?:  +|\t+)(?=[^\s-])")
# A plural or select of ICU MessageFormat.
_CHOICE = regex.compile(
    r"(?(DEFINE)(?P<braced>\{(?:[^{}]++|(?&braced))*+\}))"
    r"\{\s*[\w.]+\s*,\s*(?P<kind>plural|selectordinal|select)\s*,\s*(?:offset:\s*\d+\s*)?"
    r"(?:(?P<key>[^\s{}]++)\s*\{(?P<branch>(?:[^{}]++|(?&braced))*+)\}\s*)++\}"
)
_ELISION = regex.compile(r"(?<=\p{L})'(?=[{#])")


@dataclass(frozen=True)
class _Span(Inline):
    """Text that is hidden from the model. Its `start` tells it from a span of the same text."""

    start: int = 0


@dataclass(frozen=True)
class _OrderedSpan(_Span, Ordered):
    """A span with a directive that takes the next argument and cannot be given a number."""


@dataclass(frozen=True)
class Syntax:
    """How a program fills in a message. `formats` are gettext's names, such as c or java."""

    formats: frozenset[str] = frozenset()
    is_counted: bool = False  # whether it is within an ICU plural, where # is the number

    @property
    def signs(self) -> frozenset[str]:
        """The characters that are known to begin directives. Android declares none."""
        return frozenset(_SIGNS.get(name, "%") for name in self.formats - {"android"})

    def directives(self, text: str) -> list[regex.Match[str]]:
        return list(_directive_pattern(self.signs, self.is_counted).finditer(text))

    def arguments(self, text: str) -> dict[str, str]:
        """What a message asks of its program: a conversion for each name or position."""
        positions = count(1)
        found = {}
        for directive in (each[0] for each in self.directives(text) if each[0] != "%%"):
            printf = PRINTF.fullmatch(directive)
            name = printf and (printf["position"] or printf["key"])
            name = name or (str(next(positions)) if _takes_next_argument(directive) else directive)
            found[name] = printf["conversion"] if printf else directive
        return found

    def escaped(self, text: str) -> str:
        """The model's text, with the signs doubled that the program would take for syntax."""
        doubled = "%" * ("%" in self.signs) + "'" * ("java" in self.formats)
        doubled += "{}" * bool(self.formats & {"python-brace", "csharp", "c++", "rust"})
        return text.translate({ord(sign): 2 * sign for sign in doubled})


@cache
def _directive_pattern(signs: frozenset[str], is_counted: bool) -> regex.Pattern[str]:
    declared = [_DECLARED[sign] for sign in sorted(signs)]
    patterns = declared or [_UNDECLARED]
    return regex.compile("|".join([*patterns, *[r"#(?![^{}]*\})"] * is_counted]))


def _takes_next_argument(directive: str) -> bool:
    if printf := PRINTF.fullmatch(directive):
        return printf["conversion"] not in (None, "m") and not (printf["position"] or printf["key"])
    return bool(regex.fullmatch(rf"{_UNNUMBERED_BRACES}|~.*[a-zA-Z]|%[^<L\d].*[^%]", directive))


def program_message(message: Message, syntax: Syntax, job: Job) -> Passage[Message]:
    """The translation of a message that a program shows, from the memory if that has one."""
    if all(isinstance(part, str) for part in message):
        source = written(message)
        if (stored := job.recall(source)) and can_stand_for(stored, source, syntax):
            return fixed([stored], is_recalled=True)
    return _with_choices(message, syntax, job.target).then(partial(_mended, written(message)))


def _mended(source: str, translation: Message) -> Message:
    """Mends the punctuation that is syntax to the program, and only punctuation to the model."""
    parts = list(translation)
    if not _ELISION.search(source):  # in Java and ICU, "l'{name}" would quote the placeholder
        parts = [_ELISION.sub("\u2019", part) if isinstance(part, str) else part for part in parts]
    if source.endswith("::") and isinstance(parts[-1], str):  # reStructuredText's sign of code
        parts[-1] = parts[-1].rstrip(" .:\u3002\uff1a")
        parts.append(" ::" if source.endswith(" ::") else "::")
    return merged(parts)


def can_stand_for(translation: str, source: str, syntax: Syntax) -> bool:
    """Whether a stored translation has the arguments and outer line breaks of its source."""
    texts = (translation, source)
    ours, theirs = ((syntax.arguments(t), t.startswith("\n"), t.endswith("\n")) for t in texts)
    # Without a declared format, "%" may begin a part of a date, which translators do change.
    return ours[1:] == theirs[1:] and (ours == theirs or not syntax.formats)


def singular_source(one: Message, many: Message, counts: Collection[int]) -> Message:
    """The source of a plural form that serves `counts`, which include 1.

    French uses that form for 0 and Russian for 21, and there it must not read "one file".
    """
    marks = [len(regex.findall(rf"[%{{#${OBJECT}]", readable(each))) for each in (one, many)]
    return one if set(counts) <= {1} or 0 < marks[0] >= marks[1] else many


@cache
def _singular_counts(language: str) -> frozenset[int]:
    """The numbers in CLDR's plural category `one`."""
    try:
        category = Locale.parse(primary_code(language)).plural_form
    except (ValueError, UnknownLocaleError):
        return frozenset([1])
    return frozenset(n for n in COUNTS if category(n) == "one")


def _form_source(form: str, forms: Mapping[str, Message], language: str) -> Message:
    """The source of one of the `forms`, which are keyed by CLDR's categories or exact numbers."""
    if form != "one" or "other" not in forms:
        return forms[form]
    counts = [n for n in _singular_counts(language) if not {f"={n}", str(n)} & forms.keys()]
    return singular_source(forms["one"], forms["other"], counts)


def _with_choices(message: Message, syntax: Syntax, language: str) -> Passage[Message]:
    """Translates the branches of ICU's plurals and selects, and keeps their keywords."""
    flat = FlatMessage(message)
    choices = list(_CHOICE.finditer(flat.text))
    if len(choices) == 1:
        # The words around a choice go into each branch, so that the model reads whole sentences.
        around = flat.slice(0, choices[0].start()), flat.slice(choices[0].end())
        outside = [part for side in around for part in side]
        if is_translatable(outside) and not regex.search(f"[#{OBJECT}]", FlatMessage(outside).text):
            return _choice(flat, choices[0], syntax, language, *around)
    inlines = [Inline("", Role.PLACEHOLDER, f"choice {n}") for n in range(len(choices))]
    pairs = list(zip(choices, inlines, strict=True))
    outer = _with_directives(flat.replaced({i: range(*each.span()) for each, i in pairs}), syntax)
    return with_nested(outer, {i: _choice(flat, each, syntax, language) for each, i in pairs})


def _choice(
    flat: FlatMessage,
    choice: regex.Match[str],
    syntax: Syntax,
    language: str,
    before: Message = (),
    after: Message = (),
) -> Passage[Message]:
    branches = list(zip(choice.captures("key"), choice.spans("branch"), strict=True))
    forms = {key: flat.slice(*span) for key, span in branches}
    inner = Syntax(is_counted=syntax.is_counted or choice["kind"] != "select")
    passages, done = [], choice.start()
    for key, (start, end) in branches:
        source = _form_source(key, forms, language) if choice["kind"] == "plural" else forms[key]
        branch = _with_choices(merged([*before, *source, *after]), inner, language)
        passages += [fixed(flat.slice(done, start)), branch]
        done = end
    return concatenated([*passages, fixed(flat.slice(done, choice.end()))])


def _with_directives(message: Message, syntax: Syntax) -> Passage[Message]:
    """Hides the directives from the model, and sees to it that each still gets its argument."""
    flat = FlatMessage(message)
    directives = syntax.directives(flat.text)
    unnumbered = [each for each in directives if _takes_next_argument(each[0])]
    starts = [each.start() for each in unnumbered]
    can_number = bool(syntax.formats & _NUMBERABLE) and all(
        PRINTF.fullmatch(each[0]) and "*" not in each[0] for each in unnumbered
    )
    hidden: dict[Part, range] = {}
    for span, role, name in _hidden_spans(flat.text, directives):
        kind = _OrderedSpan if not can_number and any(at in span for at in starts) else _Span
        hidden[kind(flat.text[span.start : span.stop], role, name, span.start)] = span
    text = flat.replaced(hidden)
    if "java" in syntax.formats:
        text = [part.replace("''", "'") if isinstance(part, str) else part for part in text]
    label, shortcut = without_shortcut(text) if "\n" not in flat.text else (text, None)

    def restore(translation: Message) -> Message:
        order = [at for p in translation if p in hidden for at in starts if at in hidden[p]]
        numbers = {at: f"%{n}$" for n, at in enumerate(starts, 1) if can_number and order != starts}

        def shown(part: Part) -> Part:
            if isinstance(part, str):
                return syntax.escaped(part)
            if part not in hidden:
                return part
            return "".join(numbers.get(at, flat.text[at]) for at in hidden[part])

        return merged(map(shown, with_shortcut(translation, shortcut)))

    return unwrapped(label, lambda *lines: bool(_RUNS_ON.match("\n".join(lines)))).then(restore)


def _hidden_spans(
    text: str, directives: Sequence[regex.Match[str]]
) -> list[tuple[range, Role, str]]:
    """The spans to hide, each with its role and name: the directives, and what they are part of."""
    found = [(range(*each.span()), Role.BREAK, "") for each in _OPTION_COLUMN.finditer(text)]
    if not directives:
        return found
    for tag in HTML_TAG.finditer(text):
        role = Role.CLOSES if tag["closes"] else Role.OPENS
        found.append((range(*tag.span()), Role.BREAK if tag["name"] == "br" else role, tag["name"]))
    literals = [range(*each.span()) for each in LITERAL.finditer(text)]
    for directive in directives:
        start, end = directive.span()
        # What is attached goes with it, as in %s.bak or %H:%M, unless that is a word.
        before, after = _BEFORE.match(text, 0, start), _AFTER.match(text, end)
        start = start if _WORD.fullmatch(before[0]) else before.start()
        end = end if _WORD.fullmatch(after[0]) else after.end()
        spans = [range(start, end), *(each for each in literals if directive.start() in each)]
        found += [(span, Role.PLACEHOLDER, "") for span in spans]
    joined: list[tuple[range, Role, str]] = []
    for span, role, name in sorted(found, key=lambda each: (each[0].start, -each[0].stop)):
        if OBJECT in text[span.start : span.stop]:
            continue
        if joined and span.start < joined[-1][0].stop + (role is joined[-1][1] is Role.PLACEHOLDER):
            last, role, name = joined.pop()
            span = range(last.start, max(last.stop, span.stop))
        joined.append((span, role, name))
    return joined


def strings_document(text: str, resources: Sequence[Resource], job: Job) -> Document:
    """The document of an app's strings file, in which only the values are translated."""
    plurals: dict[str, dict[str, Message]] = {}
    for resource in resources:
        plurals.setdefault(resource.key, {}).update(resource.forms)

    def entries() -> Iterator[tuple[int, int, Entry[list[Message]]]]:
        for each in resources:
            forms = {**plurals[each.key], **each.forms}
            sources = (_form_source(form, forms, job.target) for form in each.forms)
            passage = gathered(program_message(s, Syntax(each.formats), job) for s in sources)
            if passage.messages or passage.is_recalled:
                yield *each.span, Entry(passage, partial(write, each), each.key)

    def write(resource: Resource, translations: list[Message], _: Review) -> str:
        return resource.write(translations)

    return spliced(text, entries())
