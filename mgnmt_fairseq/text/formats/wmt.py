"""WMT's test sets: SGML with a file for each language, and since 2021 XML with both."""

import re
from collections.abc import Iterator
from xml.sax.saxutils import unescape

from mgnmt_fairseq.text.files import MAX_LINE_LENGTH, TextFile
from mgnmt_fairseq.text.formats.units import UNSTATED, Row, Unit
from mgnmt_fairseq.text.formats.xml_stream import elements

_SEGMENT_TAG = re.compile(r"(</?seg\b[^<>]*>)", re.IGNORECASE)


def wmt_xml_units(file: TextFile) -> Iterator[Unit]:
    """The source and the first reference in each language; never a system's output."""
    for document in elements(file, ["doc"]):
        units: dict[str, tuple[int, dict[str, str]]] = {}
        for side in (*document.iterfind("{*}src"), *document.iterfind("{*}ref")):
            for place, segment in enumerate(side.iter("{*}seg"), 1):
                _, texts = units.setdefault(segment.get("id", str(place)), (segment.sourceline, {}))
                if text := "".join(segment.itertext()):
                    texts.setdefault(side.get("lang", UNSTATED), text)
        yield from (Unit(line, texts) for line, texts in units.values())


def sgml_rows(file: TextFile) -> Iterator[Row]:
    """These files have a bare & or < in their text, so an XML parser would refuse them."""
    text: str | None = None
    start = 0
    for number, line in enumerate(file.lines(), 1):
        for place, part in enumerate(_SEGMENT_TAG.split(line + " ")):
            if place % 2 == 0:
                text = None if text is None else text + part
            elif part.endswith("/>"):
                yield Row(number, [""])
            elif part.startswith("</") == (text is None):
                raise ValueError(f"{file}, line {number}: <seg> and </seg> do not match")
            elif text is None:
                text, start = "", number
            else:
                yield Row(start, [unescape(text, {"&quot;": '"', "&apos;": "'"})])
                text = None
        if text and len(text) > MAX_LINE_LENGTH:
            raise ValueError(f"{file}, line {start}: longer than {MAX_LINE_LENGTH:,} characters")
    if text is not None:
        raise ValueError(f"{file}, line {start}: this <seg> never ends")
