"""Reading XML an element at a time, in little memory and without opening any other file."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TypeAlias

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
