"""Opening a file to translate, and saving the result in the same format and encoding."""

import logging
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from xopen import xopen

from mgnmt_fairseq.atomic import replacing
from mgnmt_fairseq.documents import html, srt
from mgnmt_fairseq.documents.document import Document, plain_text
from mgnmt_fairseq.documents.po import Catalogue
from mgnmt_fairseq.documents.xliff import Xliff
from mgnmt_fairseq.text.files import TextFile
from mgnmt_fairseq.text.formats import localisation, xml_stream
from mgnmt_fairseq.text.formats.detection import Format, detect_format
from mgnmt_fairseq.text.formats.units import Unit

logger = logging.getLogger(__name__)

MAX_LENGTH = 50_000_000  # characters: a document is held in memory

_COMPRESSED = (".gz", ".bz2", ".xz", ".zst")
_MARKED_ENCODINGS = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be", "utf-8")


class Content(Protocol):
    @property
    def stated_directions(self) -> list[tuple[str, str]]:
        """The source and target languages that the file names. One that it does not is empty."""

    def document(self, source: str, target: str) -> Document: ...


@dataclass(frozen=True)
class _Monolingual:
    parsed: Document

    @property
    def stated_directions(self) -> list[tuple[str, str]]:
        return []

    def document(self, source: str, target: str) -> Document:
        return self.parsed


@dataclass(frozen=True)
class _FileType:
    suffixes: tuple[str, ...]
    read: Callable[[str], Content]
    declaration: re.Pattern[str] | None = None  # of its encoding
    has_character_references: bool = False
    units: Callable[[TextFile], Iterator[Unit]] | None = None  # its pairs, if it is bilingual

    @property
    def is_bilingual(self) -> bool:
        return self.units is not None

    def finished_pairs(self, file: TextFile) -> set[tuple[str, ...]]:
        units = self.units(file) if self.units else []
        pairs = (tuple(unit.texts.values()) for unit in units if not unit.flaw)
        return {pair for pair in pairs if all(pair)}


_PO = _FileType((".po", ".pot"), Catalogue, localisation.PO_CHARSET, units=localisation.po_units)
_XLIFF = _FileType(
    (".xlf", ".xliff"), Xliff, xml_stream.DECLARED_ENCODING, True, localisation.xliff_units
)
_SRT = _FileType((".srt",), lambda text: _Monolingual(srt.read_srt(text)))
_HTML = _FileType(
    (".html", ".htm"), lambda text: _Monolingual(html.read_html(text)), html.DECLARED_ENCODING, True
)
_TEXT = _FileType((), lambda text: _Monolingual(plain_text(text)))


class InputFile:
    def __init__(self, path: Path, encoding: str | None) -> None:
        file = TextFile(path, encoding)
        self.type, self.given_encoding = _type_of(file), encoding
        if self.type.declaration:
            file = xml_stream.with_declared_encoding(file, self.type.declaration)
        self.file, self.modified = file, path.stat().st_mtime_ns
        start = next(file.byte_chunks(), b"")
        marked = next((e for e in _MARKED_ENCODINGS if start.startswith("\ufeff".encode(e))), None)
        self.encoding, self.mark = marked or file.encoding or "utf-8", "\ufeff" * bool(marked)
        text = _whole_text(file)
        self.declares_encoding = self._declaration_in(text) is not None
        with self._naming_errors():
            self.content = self.type.read(text)

    def document(self, source: str, target: str) -> Document:
        with self._naming_errors():
            return self.content.document(source, target)

    def encoded(self, text: str) -> bytes:
        """As the input was, or in UTF-8 if its encoding lacks a character of the translation."""
        errors = "xmlcharrefreplace" if self.type.has_character_references else "strict"
        declared = self._declaration_in(text)
        if declared and self.type is _PO and not self.declares_encoding:
            return text.encode()  # a template, whose header now says UTF-8
        try:
            return (self.mark + text).encode(self.encoding, errors)
        except UnicodeEncodeError:
            logger.warning(f"{self.encoding} cannot hold the translation, so it is in UTF-8")
        if not declared:
            return text.encode("utf-8-sig")  # the mark tells players that it has changed
        return (text[: declared.start(1)] + "UTF-8" + text[declared.end(1) :]).encode()

    def check_output(self, path: Path) -> None:
        """Refuse, before any work, an output that cannot be written or would destroy something."""
        if path.is_file() and path.samefile(self.file.path):
            if not self.type.is_bilingual:
                raise ValueError(f"the translation would replace the original text of {path}")
        elif path.is_file() and (lost := self._translations_only_in(path)):
            raise ValueError(
                f"{path} has {lost:,} translations that {self.file} lacks, and they would be lost: "
                "give it as --input to fill in the rest, or choose another --output"
            )
        if path.is_file() or not path.exists():
            try:
                tempfile.TemporaryFile(dir=path.resolve().parent).close()
            except OSError as error:
                raise OSError(f"cannot write {path}: {error.strerror}") from None

    def save(self, text: str, path: Path) -> None:
        """All or nothing."""
        data = self.encoded(text)
        if path.exists() and not path.is_file():  # a pipe or a device must not be replaced
            path.write_bytes(data)
            return
        is_input = path.exists() and path.samefile(self.file.path)
        if is_input and path.stat().st_mtime_ns != self.modified:
            raise ValueError(f"{path} was changed meanwhile, and is left as it is: run this again")
        with replacing(path.resolve()) as file:
            if path.exists():
                shutil.copymode(path, file.name)
            if path.suffix in _COMPRESSED:
                with xopen(file, "wb", threads=0, format=path.suffix[1:]) as packed:
                    packed.write(data)
            else:
                file.write(data)

    def _declaration_in(self, text: str) -> re.Match[str] | None:
        return self.type.declaration.match(text) if self.type.declaration else None

    def _translations_only_in(self, other: Path) -> int:
        """How many finished ones a PO or XLIFF file has, that this file has not."""
        file = TextFile(other, self.given_encoding)
        theirs = _type_of(file).finished_pairs(file)
        return len(theirs and theirs - self.type.finished_pairs(self.file))

    @contextmanager
    def _naming_errors(self) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            raise ValueError(f"{self.file}, {error}") from None


def _type_of(file: TextFile) -> _FileType:
    """By the content. A damaged file must not pass for plain text, so its name counts too."""
    head = file.head()
    if srt.START.match(head):
        return _SRT
    if html.START.match(head):
        return _HTML
    suffix = next((s for s in reversed(file.path.suffixes) if s not in _COMPRESSED), "").lower()
    named = next((kind for kind in (_PO, _XLIFF, _SRT, _HTML) if suffix in kind.suffixes), _TEXT)
    if named is _HTML:
        return named
    found = detect_format(file)
    if found not in (Format.PO, Format.XLIFF, Format.TEXT):
        name = found.name.replace("_", " ")
        raise ValueError(f"{file} is {name}, not PO, XLIFF, SRT, HTML or plain text")
    return {Format.PO: _PO, Format.XLIFF: _XLIFF}.get(found, named)


def _whole_text(file: TextFile) -> str:
    chunks, length = [], 0
    for chunk in file.chunks():
        chunks.append(chunk)
        length += len(chunk)
        if length > MAX_LENGTH:
            raise ValueError(
                f"{file} has over {MAX_LENGTH:,} characters: "
                "split it, or give plain text on standard input"
            )
    return "".join(chunks)
