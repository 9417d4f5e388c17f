"""Pairs from a translation memory."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from lxml import etree

from mgnmt_fairseq.text.files import MAX_LINE_LENGTH, TextFile

MAX_UNIT_LENGTH = 4 * MAX_LINE_LENGTH  # characters of XML from one <tu> to the next

_DECLARED_ENCODING = re.compile(r"""\s*<\?xml[^>]*encoding=["']([\w.-]+)""")
_ILLEGAL_IN_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f]")
_FORMATTING_CODES = ("{*}bpt", "{*}ept", "{*}it", "{*}ph", "{*}ut")  # their content is not text
_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"


def read_tmx(file: TextFile) -> Iterator[dict[str, str]]:
    """Each translation unit, as text by language tag. libxml2 limits nesting and entities."""
    parser = etree.XMLPullParser(
        tag="{*}tu", encoding="utf-8", resolve_entities="internal", load_dtd=False, no_network=True
    )
    since_unit, line = 0, 1
    try:
        for chunk in _with_declared_encoding(file).chunks():
            parser.feed(_ILLEGAL_IN_XML.sub(" ", chunk).encode())
            since_unit += len(chunk)
            for _, unit in parser.read_events():
                since_unit, line = 0, unit.sourceline
                yield _segments(unit)
                _forget(unit)
            if since_unit > MAX_UNIT_LENGTH:
                raise ValueError(
                    f"{file}, after line {line}: no <tu> ends in {MAX_UNIT_LENGTH:,} characters"
                )
        parser.close()
    except etree.XMLSyntaxError as error:
        raise ValueError(f"{file}, line {error.lineno}: unreadable XML: {error.msg}") from None


def _with_declared_encoding(file: TextFile) -> TextFile:
    declared = _DECLARED_ENCODING.match(replace(file, encoding="latin-1").head())
    if file.encoding or not declared or declared[1].lower().startswith("utf"):
        return file
    try:
        "a".encode(declared[1])
    except LookupError:
        raise ValueError(
            f"{file}, line 1: unknown encoding {declared[1]}; see --encoding"
        ) from None
    return replace(file, encoding=declared[1])


def _segments(unit: Any) -> dict[str, str]:
    etree.strip_elements(unit, *_FORMATTING_CODES, with_tail=False)
    texts: dict[str, str] = {}
    for variant in unit.iterfind("{*}tuv"):
        segment = variant.find("{*}seg")
        text = "" if segment is None else segment.xpath("string()", smart_strings=False)
        texts.setdefault(variant.get(_XML_LANG) or variant.get("lang", ""), text)
    return texts


def _forget(unit: Any) -> None:
    unit.clear()
    while unit.getprevious() is not None and unit.getparent() is not None:
        del unit.getparent()[0]
