"""Telling a file's format from its content, and refusing by name those that are not read."""

import re
from enum import Enum, auto

from mgnmt_fairseq.text.files import TextFile


class CorpusFormat(Enum):
    TEXT = auto()  # a sentence a line, or a TSV or CSV
    JSON_LINES = auto()
    PARQUET = auto()
    XLSX = auto()
    ZIP = auto()
    TMX = auto()
    XLIFF = auto()
    PO = auto()
    WMT_XML = auto()
    WMT_SGML = auto()


_UNREAD_BINARY = {
    rb"%PDF-": "a PDF: save its text",
    rb"\xd0\xcf\x11\xe0": "an old or encrypted Office file: save it as xlsx or as text",
    rb"7z\xbc\xaf": "a 7z archive: unpack it",
    rb"Rar!\x1a": "a RAR archive: unpack it",
    rb"\x04\x22\x4d\x18": "an LZ4 archive: unpack it",
    rb"(?s).{257}ustar(\0|  \0)": "a tar archive: unpack it",
    rb"\x1f\x8b|\xfd7zXZ|\x28\xb5\x2f\xfd": "compressed twice: unpack it",
    rb"ARROW1|\xff\xff\xff\xff": "an Arrow file: save it as Parquet",
    rb"SQLite format 3": "an SQLite database, such as an SDLTM: export it as TMX or CSV",
    rb"\xde\x12\x04\x95|\x95\x04\x12\xde": "a compiled gettext catalogue: msgunfmt makes a PO file",
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a": "an image",
    rb"\x80[\x02-\x05]": "a Python pickle: save it as JSON lines",
}
_UNREAD_TEXT = {
    r"version https://git-lfs": "a Git LFS pointer, not the file itself: run `git lfs pull`",
    r"/annex/objects/": "a git-annex pointer, not the file itself: run `git annex get`",
    r"\{\\rtf": "an RTF document: save it as text",
    r"WEBVTT|\d+\s+\d\d:\d\d:\d\d[,.]\d+ -->": "a subtitle file: save its text alone",
    r"# (sent_id|newdoc|global\.columns)\b": "a CoNLL-U treebank: save its text alone",
    r'\[\s*[{[]\s*"|\[\s*"[^\n]*",\s*"|\{\s*[\r\n]\s*"': "JSON, but not an object a line (JSONL)",
}
_UNREAD_ZIPPED = {
    "word/document.xml": "a Word document: save it as text",
    "ppt/presentation.xml": "a PowerPoint file: save its text",
    "xl/workbook.bin": "a binary Excel workbook: save it as xlsx",
    "META-INF/manifest.xml": "an OpenDocument file: save it as xlsx or as text",
    "META-INF/container.xml": "an EPUB: save its text",
}
_XML_ROOTS = {"tmx": CorpusFormat.TMX, "xliff": CorpusFormat.XLIFF, "dataset": CorpusFormat.WMT_XML}
_SGML_ROOTS = ("mteval", "srcset", "refset", "tstset", "doc", "seg")
_XML_COMMENT = re.compile(r"<!--.*?(-->|\Z)", re.DOTALL)
_XML_PROLOGUE = re.compile(r"<\?xml|<!DOCTYPE", re.IGNORECASE)
_XML_ELEMENT = re.compile(r"<(?:\w+:)?(\w+)[\s>/]")
_PO_START = re.compile(r'(?:#[^\r\n]*[\r\n]\s*)*(?:msgctxt|msgid)\s+"')


def detect_format(file: TextFile) -> CorpusFormat:
    start = next(file.byte_chunks(), b"")
    if start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return _zipped_format(file)
    if start.startswith(b"PAR1\x15"):
        return CorpusFormat.PARQUET
    head = file.head().lstrip()
    names = [name for magic, name in _UNREAD_BINARY.items() if re.match(magic, start)]
    names += [name for opening, name in _UNREAD_TEXT.items() if re.match(opening, head)]
    if names:
        raise ValueError(f"{file} is {names[0]}")
    if head.startswith("<"):
        return _markup_format(file, head)
    if re.match(r'\{\s*"', head):
        return CorpusFormat.JSON_LINES
    return CorpusFormat.PO if _PO_START.match(head) else CorpusFormat.TEXT


def _zipped_format(file: TextFile) -> CorpusFormat:
    members = file.members()
    for member, name in _UNREAD_ZIPPED.items():
        if member in members:
            raise ValueError(f"{file} is {name}")
    return CorpusFormat.XLSX if "xl/workbook.xml" in members else CorpusFormat.ZIP


def _markup_format(file: TextFile, head: str) -> CorpusFormat:
    """A sentence may begin with a tag too, so an unknown one proves nothing without a prologue."""
    head = _XML_COMMENT.sub("", head).lstrip()
    has_prologue = _XML_PROLOGUE.match(head)
    element = _XML_ELEMENT.search(head) if has_prologue else _XML_ELEMENT.match(head)
    root = element[1].lower() if element else ""
    if root in ("html", "head", "body") or head.lower().startswith("<!doctype html"):
        raise ValueError(f"{file} is an HTML page, perhaps from a download that failed")
    if root in _XML_ROOTS:
        return _XML_ROOTS[root]
    if root in _SGML_ROOTS and "<seg" in head.lower():
        return CorpusFormat.WMT_SGML
    if has_prologue or (root and head.rstrip().lower().endswith(f"\n</{root}>") and root != "doc"):
        raise ValueError(f"{file} is XML with the root <{root}>, not TMX, XLIFF or WMT's")
    return CorpusFormat.TEXT
