"""Reading XML without opening any other file.

A corpus is read an element at a time, in little memory. A file that is to be edited in place is
read as a tree that remembers how each tag was written.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple, TypeAlias
from xml.parsers import expat
from xml.sax.saxutils import quoteattr

import regex
from lxml import etree

from mgnmt_fairseq.text.files import MAX_LINE_LENGTH, TextFile

MAX_UNIT_LENGTH = 4 * MAX_LINE_LENGTH  # characters from one unit of text to the next

Element: TypeAlias = etree._Element

DECLARED_ENCODING = re.compile(r"""\s*<\?xml[^>]*encoding=["']([\w.-]+)""")
# Translation tools write these, raw or as references, although XML bars them.
ILLEGAL = re.compile(
    "[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]"
    "|&#x0*(?i:[0-8bcef]|1[0-9a-f]|d[89a-f][0-9a-f]{2}|fff[ef]);"
    "|&#0*(?:[0-8]|1[124-9]|2[0-9]|3[01]);"
)
_UNFINISHED_REFERENCE = re.compile(r"&#?\w{0,10}\Z")

_DEEPEST = 256  # libxml2's limit, which holds for corpora


class _NoExternalFiles(etree.Resolver):
    """Before version 5, lxml opens external entities whenever it expands internal ones."""

    requested: str | None = None

    def resolve(self, url: str, _public_id: str, context: object) -> object:
        self.requested = url
        return self.resolve_string(" ", context)  # on None or an error, libxml2 would open it


def elements(file: TextFile, names: Sequence[str]) -> Iterator[Element]:
    """Yield each element that has one of these names. It is emptied when the next is asked for."""
    parser = etree.XMLPullParser(
        tag=[f"{{*}}{name}" for name in names],
        encoding="utf-8",
        resolve_entities="internal",
        load_dtd=False,
        no_network=True,
        remove_comments=True,
        remove_pis=True,
    )
    parser.resolvers.add(external := _NoExternalFiles())
    since_unit, line = 0, 1
    try:
        for chunk in _legal_chunks(with_declared_encoding(file, DECLARED_ENCODING)):
            parser.feed(chunk.encode())
            if external.requested:
                raise ValueError(f"{file} needs the external entity {external.requested}")
            since_unit += len(chunk)
            for _, element in parser.read_events():
                since_unit, line = 0, element.sourceline
                yield element
                _forget(element)
            if since_unit > MAX_UNIT_LENGTH:
                raise ValueError(
                    f"{file}, after line {line}: "
                    f"no <{names[0]}> ends in {MAX_UNIT_LENGTH:,} characters"
                )
        parser.close()
    except etree.XMLSyntaxError as error:
        raise ValueError(f"{file}, line {error.lineno}: unreadable XML: {error.msg}") from None


def with_declared_encoding(file: TextFile, declaration: re.Pattern[str]) -> TextFile:
    """The file in the encoding that it names, unless the user has named one."""
    declared = declaration.match(file.head())
    if file.encoding or not declared or declared[1].lower().startswith("utf"):
        return file
    try:
        "a".encode(declared[1])
    except LookupError:
        raise ValueError(
            f"{file}, line 1: unknown encoding {declared[1]}; see --encoding"
        ) from None
    return replace(file, encoding=declared[1])


def _legal_chunks(file: TextFile) -> Iterator[str]:
    held, has_begun = "", False
    for chunk in file.chunks():
        text = held + chunk if has_begun else chunk.lstrip()
        unfinished = _UNFINISHED_REFERENCE.search(text[-12:])
        held, has_begun = unfinished[0] if unfinished else "", True
        yield ILLEGAL.sub(" ", text.removesuffix(held))
    yield held


def _forget(element: Element) -> None:
    element.clear()
    for each in (element, *element.iterancestors()):
        while each.getprevious() is not None and each.getparent() is not None:
            del each.getparent()[0]


class Text(NamedTuple):
    """Characters and how they were written. A comment has markup but no characters."""

    value: str
    markup: str


@dataclass(eq=False)
class Node:
    tag: str  # with its prefix
    attributes: Mapping[str, str]
    line_number: int
    start_tag: str = ""
    end_tag: str = ""  # empty, if the start tag closes itself
    children: list["Node | Text"] = field(default_factory=list)
    offset: int = 0  # of its start tag in the text that was parsed

    @property
    def name(self) -> str:
        return self.tag.rpartition(":")[2]

    @property
    def markup(self) -> str:
        return self.start_tag + self.content + self.end_tag

    @property
    def content(self) -> str:
        """The markup between the start tag and the end tag."""
        return "".join(child.markup for child in self.children)

    @property
    def value(self) -> str:
        return "".join(child.value for child in self.children)

    @property
    def elements(self) -> list["Node"]:
        return [child for child in self.children if isinstance(child, Node)]

    def child(self, name: str) -> "Node | None":
        return next((child for child in self.elements if child.name == name), None)

    def descendants(self) -> Iterator["Node"]:
        for child in self.elements:
            yield child
            yield from child.descendants()

    def set(self, name: str, value: str) -> None:
        """Add or replace an attribute, and leave the rest of the start tag as it is."""
        written = regex.finditer(r"""\s([^\s=]+)\s*=\s*("[^"]*"|'[^']*')""", self.start_tag)
        if old := next((each for each in written if each[1] == name), None):
            (start, end), new = old.span(2), quoteattr(value)
        else:
            start = end = len(self.start_tag[:-1].removesuffix("/").rstrip())
            new = f" {name}={quoteattr(value)}"
        self.start_tag = self.start_tag[:start] + new + self.start_tag[end:]
        self.attributes = {**self.attributes, name: value}

    def open_up(self) -> None:
        """`<a/>` becomes `<a></a>`, so that it can take children."""
        if not self.end_tag:
            self.start_tag, self.end_tag = self.start_tag[:-2].rstrip() + ">", f"</{self.tag}>"


def parse(text: str) -> Node:
    """A nameless node whose `markup` is `text`. No entity is expanded, and no other file opened."""
    try:
        return _Builder(text).build()
    except expat.ExpatError as error:
        reason = expat.ErrorString(error.code)
        raise ValueError(f"line {error.lineno}: unreadable XML: {reason}") from None


class _Builder:
    """expat says where each event begins, so an event's markup runs up to the next one."""

    def __init__(self, text: str) -> None:
        body = text.lstrip()
        self.data, self.done = body.encode(), 0
        self.legal = ILLEGAL.sub(lambda found: " " * len(found[0].encode()), body).encode()
        self.stack = [Node("", {}, 1, start_tag=text[: len(text) - len(body)])]
        self.offset = len(text) - len(body)  # `done` in characters
        self.take_markup = self._text_taker("")
        self.parser = parser = expat.ParserCreate("utf-8")
        parser.StartElementHandler, parser.EndElementHandler = self._start, self._end
        parser.CharacterDataHandler = self._characters
        parser.DefaultHandler = lambda _: self._characters("")
        parser.EntityDeclHandler = parser.SkippedEntityHandler = self._refuse_entity

    def build(self) -> Node:
        self.parser.Parse(self.legal, True)
        self.take_markup(self.data[self.done :].decode())
        return self.stack[0]

    def _finish_event(self) -> None:
        start, self.done = self.done, self.parser.CurrentByteIndex
        markup = self.data[start : self.done].decode()
        self.offset += len(markup)
        self.take_markup(markup)

    def _text_taker(self, value: str) -> Callable[[str], None]:
        siblings = self.stack[-1].children
        return lambda markup: siblings.append(Text(value, markup))

    def _characters(self, value: str) -> None:
        self._finish_event()
        self.take_markup = self._text_taker(value)

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        self._finish_event()
        node = Node(tag, attributes, self.parser.CurrentLineNumber, offset=self.offset)
        if len(self.stack) > _DEEPEST:
            raise ValueError(f"line {node.line_number}: elements are nested over {_DEEPEST} deep")
        self.stack[-1].children.append(node)
        self.stack.append(node)
        self.take_markup = partial(setattr, node, "start_tag")

    def _end(self, _tag: str) -> None:
        self._finish_event()
        self.take_markup = partial(setattr, self.stack.pop(), "end_tag")

    def _refuse_entity(self, name: str, *_: object) -> None:
        raise ValueError(
            f"line {self.parser.CurrentLineNumber}: the entity {name} is not one of XML's own: "
            "write out what it stands for"
        )
