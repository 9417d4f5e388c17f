"""The strings files of apps: JSON, Android's XML, Java's .properties and Fluent.

Each reader says where a value stands and how to write another there, because serialising a whole
file anew would change its layout. moz.l10n is an extra, so it is imported only where it is needed.
"""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import PurePath
from typing import TYPE_CHECKING, Any
from xml.sax.saxutils import escape

import regex

from mgnmt_fairseq.text.files import TextFile
from mgnmt_fairseq.text.formats import xml
from mgnmt_fairseq.text.formats.xml import Node
from mgnmt_fairseq.text.messages import Inline, Message, Part, Role, merged, written

if TYPE_CHECKING:
    from moz.l10n import model

SUFFIXES = {
    ".json": "json",
    ".arb": "json",
    ".xml": "android",
    ".properties": "properties",
    ".ftl": "fluent",
}

_JSON_STRING = regex.compile(r'("(?:[^"\\]++|\\.)*+")(\s*:)?')
# WebExtensions and FormatJS keep the text under one of these keys, beside notes for translators.
_TEXT_KEYS = {"message", "defaultMessage"}
_NOTE_KEYS = {"description", "placeholders", "id"}
# The values under such keys are shortcut keys or layout, and not words.
_TECHNICAL_KEY = regex.compile(r"(?i)(?:accesskey|commandkey|mnemonic)$")
_TECHNICAL_ATTRIBUTES = {"key", "keycode", "style"}
_ANDROID_REFERENCE = regex.compile(r"\s*[@?][\w:/.+]+\s*")


@dataclass(frozen=True)
class Resource:
    """A value in a strings file."""

    key: str
    forms: Mapping[str, Message]  # by plural category or variant; a plain value has the form ""
    span: tuple[int, int]  # where the value stands in the file
    write: Callable[[Sequence[Message]], str]  # the markup for other forms in that place
    formats: frozenset[str] = frozenset()  # gettext's names for the syntax of its placeholders


def strings_format(name: str) -> str | None:
    """The format that a file of this name has, if it is a strings file."""
    return SUFFIXES.get(PurePath(name).suffix.lower())


def read_strings(text: str, format_name: str) -> list[Resource]:
    """The values that are meant to be translated, in the file's order."""
    readers = {"json": _json, "android": _android, "properties": _properties, "fluent": _fluent}
    with _requiring_extra():
        return [each for each in readers[format_name](text) if not _TECHNICAL_KEY.search(each.key)]


def texts_by_key(file: TextFile) -> dict[str, str]:
    """The text under each key of a strings file. A plural form has a key such as `files[one]`."""
    name = strings_format(file.member or file.path.name)
    if name is None:
        raise ValueError(f"{file} is not named as a strings file: {', '.join(SUFFIXES)}")
    if name == "android":
        file = xml.with_declared_encoding(file, xml.DECLARED_ENCODING)
    text = "".join(file.chunks())
    try:
        resources = read_strings(text, name)
    except ValueError as error:
        raise ValueError(f"{file}, {error}") from None
    return {
        f"{each.key}[{form}]" if form else each.key: written(message)
        for each in resources
        for form, message in each.forms.items()
    }


@contextmanager
def _requiring_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError:
        raise ValueError(
            "this format needs moz.l10n: pip install 'moz.l10n[xml]~=0.15.0'"
        ) from None
    except RecursionError:
        raise ValueError("its values are nested too deeply") from None


def _json(text: str) -> Iterator[Resource]:
    """Objects are read as tuples of pairs, so that a key that occurs twice keeps both values."""
    try:
        root = json.loads(text, object_pairs_hook=tuple)
    except json.JSONDecodeError as error:
        raise ValueError(f"line {error.lineno}: this is not valid JSON: {error.msg}") from None
    if not isinstance(root, tuple):
        raise ValueError("line 1: a strings file in JSON is an object of keys and their texts")
    literals = (each for each in _JSON_STRING.finditer(text) if not each[2])
    for (path, value), literal in zip(_json_strings(root, ()), literals, strict=True):
        if path is not None:
            yield Resource(".".join(path), {"": [value]}, literal.span(), _json_literal)


def _json_strings(value: Any, path: tuple[str, ...] | None) -> Iterator[tuple[Any, str]]:
    """Every string with the keys that lead to it, or with None if it is not for translation."""
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, list):
        yield from _json_strings(tuple((str(n), each) for n, each in enumerate(value)), path)
    elif isinstance(value, tuple):
        keys = {key for key, _ in value}
        has_notes = bool(path and keys & _TEXT_KEYS) and keys <= _TEXT_KEYS | _NOTE_KEYS
        for key, each in value:
            is_text = key in _TEXT_KEYS if has_notes else not key.startswith(("@", "$"))
            yield from _json_strings(each, (*path, key) if is_text and path is not None else None)


def _json_literal(forms: Sequence[Message]) -> str:
    return json.dumps(written(forms[0]), ensure_ascii=False)


def _android(text: str) -> Iterator[Resource]:
    tree = xml.parse(text)
    (root,) = tree.elements
    if root.name != "resources":
        raise ValueError(f"line {root.line_number}: <{root.tag}> is not Android's <resources>")
    for element in root.elements:
        key = element.attributes.get("name", "")
        items = {"string": [element], "plurals": element.elements, "string-array": element.elements}
        if element.attributes.get("translatable") == "false" or element.name not in items:
            continue
        for number, item in enumerate(items[element.name]):
            start = item.offset + len(item.start_tag)
            span = start, start + len(item.content)
            if not _ANDROID_REFERENCE.fullmatch(item.content):
                name = f"{key}.{number}" if element.name == "string-array" else key
                forms = {item.attributes.get("quantity", ""): _android_message(item)}
                is_formatted = element.attributes.get("formatted") != "false"
                formats = frozenset(["android"] * is_formatted)
                yield Resource(name, forms, span, _android_markup, formats)


def _android_message(item: Node) -> Message:
    from moz.l10n.formats.android.parse import parse_inline, parse_quotes
    from moz.l10n.model import Markup

    parts = list(merged(_android_parts(item)))
    for place, strip in ((0, str.lstrip), (-1, str.rstrip)):
        if parts and isinstance(edge := parts[place], str):
            parts[place] = strip(edge, " \t\n")
    inlines = (part for part in parts if isinstance(part, Inline))
    pattern = (part if isinstance(part, str) else Markup("standalone", "") for part in parts)

    def as_part(each: "str | model.Expression | model.Markup") -> Part:
        if isinstance(each, Markup):
            return next(inlines)
        return each if isinstance(each, str) else str(each.attributes.get("source", each.arg))

    return merged(map(as_part, parse_inline(parse_quotes(pattern, True, False))))


def _android_parts(node: Node) -> Iterator[Part]:
    for child in node.children:
        if not isinstance(child, Node):
            yield child.value
        elif child.name == "g":  # <xliff:g> marks what must not be translated
            yield Inline(child.markup, Role.PLACEHOLDER)
        elif not child.end_tag:
            yield Inline(child.markup, Role.BREAK if child.name == "br" else Role.STANDALONE)
        else:
            yield Inline(child.start_tag, Role.OPENS, child.name)
            yield from _android_parts(child)
            yield Inline(child.end_tag, Role.CLOSES, child.name)


def _android_markup(forms: Sequence[Message]) -> str:
    from moz.l10n.formats.android.serialize import escape_char, escape_part

    markup = "".join(escape(escape_part(p)) if isinstance(p, str) else p.markup for p in forms[0])
    # Android trims outer spaces, and takes a leading @ or ? for a reference.
    return regex.sub(r"^[ @?]| $", lambda edge: escape_char(edge[0]), markup)


def _properties(text: str) -> Iterator[Resource]:
    from moz.l10n.formats.properties import properties_serialize_message
    from moz.l10n.formats.properties.parse import LineKind, PropertiesParser
    from moz.l10n.model import PatternMessage

    # Java 8 reads these files as Latin-1, so only escapes are safe in a file that may be such.
    needs_escapes = max(text, default="") <= "\xff"

    def write(forms: Sequence[Message]) -> str:
        value = written(forms[0])
        if needs_escapes:  # an escape holds one unit of UTF-16
            value = "".join(map(chr, memoryview(value.encode("utf-16"))[2:].cast("H")))
        return properties_serialize_message(PatternMessage([value]), ensure_ascii=needs_escapes)

    parser, key, start = PropertiesParser(text), "", 0
    for kind, _, value in parser:
        if kind is LineKind.KEY:
            key, start = value, parser.pos
        elif kind is LineKind.VALUE:
            raw = text[start : parser.pos]
            span = parser.pos - len(raw.lstrip(" \t\f")), start + len(raw.rstrip("\r\n"))
            value = value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
            # A value with {0} is for Java's MessageFormat, unless it has a single apostrophe.
            is_java = bool(regex.search(r"\{\d", value)) and "'" not in value.replace("''", "")
            yield Resource(key, {"": [value]}, span, write, frozenset(["java"] * is_java))


def _fluent(text: str) -> Iterator[Resource]:
    """Terms are left out, since they hold brand names and the grammar of those names."""
    from fluent.syntax import ast, parse
    from moz.l10n.formats.fluent import fluent_parse_message

    line_end = "\r\n" if "\r\n" in text else "\n"
    for entry in parse(text).body:
        if isinstance(entry, ast.Junk) and entry.span:
            line = text.count("\n", 0, entry.span.start) + 1
            raise ValueError(
                f"line {line}: this is not valid Fluent: {entry.annotations[0].message}"
            )
        if not isinstance(entry, ast.Message):
            continue
        attributes = (a for a in entry.attributes if a.id.name not in _TECHNICAL_ATTRIBUTES)
        patterns = {"": entry.value} | {f".{each.id.name}": each.value for each in attributes}
        for suffix, pattern in patterns.items():
            if pattern and pattern.span:
                raw = text[pattern.span.start : pattern.span.end]
                span = pattern.span.end - len(raw.lstrip()), pattern.span.start + len(raw.rstrip())
                value = fluent_parse_message(raw.strip().replace("\r\n", "\n"))
                placeables: dict[Inline, Any] = {}
                forms = {
                    ",".join(map(str, keys)): _fluent_message(parts, placeables)
                    for keys, parts in value
                }
                new_line = line_end + "    " * (2 if suffix else 1)
                write = partial(_fluent_markup, value, placeables, new_line)
                yield Resource(entry.id.name + suffix, forms, span, write)


def _fluent_message(pattern: "model.Pattern", placeables: dict[Inline, Any]) -> Message:
    """Adds the pattern's placeables to `placeables`, under the inline parts that stand for them."""
    parts: list[Part] = []
    for each in pattern:
        if isinstance(each, str):
            parts.append(each)
        else:
            name = getattr(each, "arg", "")
            shown = f"${name.name}" if hasattr(name, "name") else name
            inline = Inline(f"{{ {shown} }}", Role.PLACEHOLDER, repr(each))
            placeables[inline] = each
            parts.append(inline)
    return merged(parts)


def _fluent_markup(
    value: "model.Message",
    placeables: Mapping[Inline, Any],
    new_line: str,
    forms: Sequence[Message],
) -> str:
    from moz.l10n.formats.fluent import fluent_serialize_message

    for (_, pattern), form in zip(value, forms, strict=True):
        pattern[:] = [part if isinstance(part, str) else placeables[part] for part in form]
    return regex.sub(r"\n(?!\n)", new_line, fluent_serialize_message(value))
