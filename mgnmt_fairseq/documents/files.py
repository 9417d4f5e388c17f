"""Telling the format of a file to translate, opening it, and saving the result in the same way."""

import logging
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Protocol

import regex
from xopen import xopen

from mgnmt_fairseq.atomic import remember_output, replacing, require_replaceable
from mgnmt_fairseq.documents import html, subtitles
from mgnmt_fairseq.documents.document import Document, Job
from mgnmt_fairseq.documents.messages import strings_document
from mgnmt_fairseq.documents.po import Catalogue
from mgnmt_fairseq.documents.wrapping import plain_text
from mgnmt_fairseq.documents.xliff import Xliff
from mgnmt_fairseq.text.files import TextFile
from mgnmt_fairseq.text.formats import detection, localisation, strings, xml
from mgnmt_fairseq.text.formats.file_names import extension
from mgnmt_fairseq.text.languages import find_directions, misfit

logger = logging.getLogger(__name__)

MAX_LENGTH = 50_000_000  # characters: a document is held in memory

_COMPRESSED = (".gz", ".bz2", ".xz", ".zst")
_MARKED_ENCODINGS = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be", "utf-8")

Direction = tuple[str, str]


class UnknownFormatError(ValueError):
    """The file is in no format that is translated."""


class Content(Protocol):
    """A file's text, as far as it can be read before the direction is chosen."""

    @property
    def stated_directions(self) -> list[tuple[str, str]]:
        """The source and target languages that the file names. One that it does not is empty."""

    @property
    def is_template(self) -> bool:
        """Whether it holds no translation yet."""

    def document(self, job: Job) -> Document: ...


@dataclass(frozen=True)
class _Monolingual:
    read: Callable[[str, Job], Document]
    text: str
    is_template = True

    @property
    def stated_directions(self) -> list[tuple[str, str]]:
        return []

    def document(self, job: Job) -> Document:
        return self.read(self.text, job)


@dataclass(frozen=True)
class Format:
    suffixes: tuple[str, ...]
    read: Callable[[str], Content]
    opening: re.Pattern[str] | None = None  # what only a file of this format begins with
    declaration: re.Pattern[str] | None = None  # finds the encoding that a file declares
    has_character_references: bool = False
    is_bilingual: bool = False


def _markdown(text: str, job: Job) -> Document:
    from mgnmt_fairseq.documents.markdown import read_markdown  # its libraries are slow to import

    return read_markdown(text, job)


def _strings(name: str, declaration: re.Pattern[str] | None = None) -> Format:
    def read(text: str, job: Job) -> Document:
        return strings_document(text, strings.read_strings(text, name), job)

    suffixes = tuple(suffix for suffix, each in strings.SUFFIXES.items() if each == name)
    return Format(suffixes, partial(_Monolingual, read), None, declaration, bool(declaration))


_XML = xml.DECLARED_ENCODING
FORMATS = {
    "po": Format((".po", ".pot"), Catalogue, None, localisation.PO_CHARSET, is_bilingual=True),
    "xliff": Format((".xlf", ".xliff"), Xliff, None, _XML, True, is_bilingual=True),
    "html": Format(
        (".html", ".htm", ".xhtml"),
        partial(_Monolingual, html.read_html),
        html.START,
        html.DECLARED_ENCODING,
        has_character_references=True,
    ),
    "markdown": Format((".md", ".markdown"), partial(_Monolingual, _markdown)),
    "srt": Format((".srt",), partial(_Monolingual, subtitles.read_srt), subtitles.SRT_START),
    "vtt": Format((".vtt",), partial(_Monolingual, subtitles.read_vtt), subtitles.VTT_START),
    "ass": Format((".ass", ".ssa"), partial(_Monolingual, subtitles.read_ass), subtitles.ASS_START),
    "json": _strings("json"),
    "android": _strings("android", _XML),
    "properties": _strings("properties"),
    "fluent": _strings("fluent"),
    "text": Format((".txt", ".text"), partial(_Monolingual, plain_text)),
}

_TOOLKIT = "the Translate Toolkit's {}"
_OKAPI = "Okapi's `tikal -x`"
# For the suffixes of each format that is not translated, its name and a free converter.
_OTHER_FORMATS = {
    ".yml .yaml": ("YAML", _TOOLKIT.format("yaml2po")),
    ".strings": ("an Apple strings file", _TOOLKIT.format("`prop2po --personality=strings`")),
    ".stringsdict .xcstrings": ("an Apple catalogue", "`xcodebuild -exportLocalizations`"),
    ".usfm .sfm": ("USFM", "usfmtc, which writes it as USX, and then itstool"),
    ".rst": ("reStructuredText", "`sphinx-build -b gettext`"),
    ".adoc .asciidoc": ("AsciiDoc", "po4a"),
    ".tex": ("LaTeX", "po4a"),
    ".ts": ("a Qt translation file or TypeScript", "Qt's lconvert, or xgettext"),
    ".resx .resw": ("a .NET resource file", _TOOLKIT.format("resx2po")),
    ".ini": ("an INI file", _TOOLKIT.format("ini2po")),
    ".php": ("PHP", _TOOLKIT.format("php2po")),
    ".csv .tsv": ("a table", _OKAPI),
    ".docx .pptx .xlsx": ("an Office document", _OKAPI),
    ".odt .odp .ods": ("an OpenDocument file", _TOOLKIT.format("odf2xliff")),
    ".pdf": ("a PDF", _OKAPI),
    ".tmx": ("TMX", _OKAPI),
    ".mo": ("a compiled gettext catalogue", "msgunfmt"),
    ".xml .usx .svg .dita": ("XML, but not XLIFF or Android's strings", "itstool"),
}
_ANDROID = regex.compile(r"(?s)\s*(?><!--.*?-->\s*|<[?!][^>]*>\s*)*+<resources[\s/>]")


def named_format(name: str) -> Format | None:
    return next((each for each in FORMATS.values() if f".{extension(name)}" in each.suffixes), None)


def format_of(file: TextFile, is_language: Callable[[str], bool]) -> Format:
    """The format that a file's name says, or its content where the name says too little.

    A name such as news.de is that of plain text, if `is_language` accepts its suffix.
    """
    name = file.member or file.path.name
    named, suffix, head = named_format(name), f".{extension(name)}", file.head()
    if named and named not in (FORMATS["text"], FORMATS["android"]):
        return named
    for each in FORMATS.values():
        if each.opening and each.opening.match(head) and suffix != ".php":
            return each
    if _ANDROID.match(head):
        return FORMATS["android"]
    try:
        found = detection.detect_format(file)
    except ValueError as error:
        raise _refusal(file, suffix, str(error)) from None
    if found in (detection.CorpusFormat.PO, detection.CorpusFormat.XLIFF):
        return FORMATS[found.name.lower()]
    if found is not detection.CorpusFormat.TEXT:
        raise _refusal(file, suffix, f"{file} is a corpus in {found.name.replace('_', ' ')}")
    if named is FORMATS["text"] or (suffix != "." and is_language(suffix[1:])):
        return FORMATS["text"]
    raise _refusal(
        file,
        suffix,
        f"{file} is not named as a format that mgnmt translates: give --format text if it is plain "
        f"text, or else make PO or XLIFF of it, for example with po4a or {_OKAPI}",
    )


def _refusal(file: TextFile, suffix: str, otherwise: str) -> UnknownFormatError:
    for suffixes, (name, converter) in _OTHER_FORMATS.items():
        if suffix in suffixes.split():
            return UnknownFormatError(
                f"{file} is {name}, which mgnmt does not translate: "
                f"make PO or XLIFF of it with {converter}"
            )
    return UnknownFormatError(otherwise)


class InputFile:
    def __init__(self, file: TextFile, file_format: Format) -> None:
        self.format = file_format
        self.holds_original = not file_format.is_bilingual  # text that a translation replaces
        if file_format.declaration:
            file = xml.with_declared_encoding(file, file_format.declaration)
        start = next(file.byte_chunks(), b"")
        self.file, self.modified = file, file.path.stat().st_mtime_ns
        marked = next((e for e in _MARKED_ENCODINGS if start.startswith("\ufeff".encode(e))), None)
        self.encoding, self.mark = marked or file.encoding or "utf-8", "\ufeff" * bool(marked)
        text = _whole_text(file)
        self.declares_encoding = self._declaration_in(text) is not None
        with self._naming_errors():
            self.content = file_format.read(text)

    def directions(self, possible: Sequence[Direction]) -> Sequence[Direction]:
        """Those of the `possible` directions that fit what the file says of its languages."""
        for stated_source, stated_target in self.content.stated_directions:
            # A template often gives the language of its sources as its target.
            sources = [stated_source] if stated_source else [each for each, _ in possible]
            names_source = stated_target and all(misfit(each, stated_target) for each in sources)
            if names_source and (stated_source or self.content.is_template):
                stated_source, stated_target = stated_target, ""
                self.holds_original |= not self.content.is_template
            try:
                possible = find_directions(possible, stated_source, stated_target)
            except ValueError:
                stated = _described((stated_source, stated_target))
                raise ValueError(
                    f"{self.file} says that it is to be translated {stated}, "
                    f"not {' or '.join(map(_described, possible))}"
                ) from None
        return possible

    def document(self, job: Job) -> Document:
        with self._naming_errors():
            return self.content.document(job)

    def encoded(self, text: str) -> bytes:
        """The text in the input's encoding, or in UTF-8 if that lacks one of its characters."""
        errors = "xmlcharrefreplace" if self.format.has_character_references else "strict"
        declared = self._declaration_in(text)
        if declared and self.format is FORMATS["po"] and not self.declares_encoding:
            return text.encode()  # a template, whose header now says UTF-8
        try:
            return (self.mark + text).encode(self.encoding, errors)
        except UnicodeEncodeError:
            logger.warning(f"{self.encoding} cannot hold the translation, so it is in UTF-8")
        if not declared:
            return text.encode("utf-8-sig")  # the mark tells players that it has changed
        return (text[: declared.start(1)] + "UTF-8" + text[declared.end(1) :]).encode()

    def check_output(self, path: Path, overwrites: bool) -> None:
        """Refuses an output that cannot be written, or that would destroy something."""
        if self._is_at(path):
            if self.holds_original:
                raise ValueError(f"the translation would replace the original text of {path}")
            if path.stat().st_mtime_ns != self.modified:
                raise ValueError(f"{path} was changed meanwhile, and is left so: run this again")
        elif not overwrites:
            require_replaceable(path)
            # Our own output may hold the only copy of what people translated in an earlier input.
            if path.is_file() and (theirs := _finished_pairs(TextFile(path, self.file.encoding))):
                self._require_all(theirs, path)
        if path.is_dir():
            raise IsADirectoryError(f"{path} is a folder: name the file to write")
        if path.is_file() or not path.exists():
            try:
                tempfile.TemporaryFile(dir=path.resolve().parent).close()
            except OSError as error:
                raise OSError(f"cannot write {path}: {error.strerror}") from None

    def save(self, text: str, path: Path, overwrites: bool) -> None:
        """Writes all of the translation or nothing."""
        data = self.encoded(text)
        if path.exists() and not path.is_file():  # a pipe or a device must not be replaced
            path.write_bytes(data)
            return
        self.check_output(path, overwrites)  # someone may have edited it during the work
        is_input = self._is_at(path)
        with replacing(path.resolve()) as file:
            if path.exists():
                shutil.copymode(path, file.name)
            if path.suffix in _COMPRESSED:
                with xopen(file, "wb", threads=0, format=path.suffix[1:]) as packed:
                    packed.write(data)
            else:
                file.write(data)
        if not is_input:  # a catalogue that was filled in is still its translators' work
            remember_output(path)

    def _require_all(self, pairs: set[tuple[str, ...]], path: Path) -> None:
        if lost := pairs - _finished_pairs(self.file):
            raise FileExistsError(
                f"{path} has {len(lost):,} finished translations that {self.file} lacks: "
                "choose another name, or give --overwrite to replace it"
            )

    def _is_at(self, path: Path) -> bool:
        return path.is_file() and path.samefile(self.file.path)

    def _declaration_in(self, text: str) -> re.Match[str] | None:
        return self.format.declaration.match(text) if self.format.declaration else None

    @contextmanager
    def _naming_errors(self) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            raise ValueError(f"{self.file}, {error}") from None
        except RecursionError:
            raise ValueError(f"{self.file} is nested too deeply") from None


def _finished_pairs(file: TextFile) -> set[tuple[str, ...]]:
    """The finished translations of a PO or XLIFF file with their sources. Others have none."""
    readers = {FORMATS["po"]: localisation.po_units, FORMATS["xliff"]: localisation.xliff_units}
    try:
        read = readers.get(format_of(file, lambda _: True))
    except UnknownFormatError:
        return set()
    pairs = (tuple(unit.texts.values()) for unit in (read(file) if read else ()) if not unit.flaw)
    return {pair for pair in pairs if all(pair)}


def _described(direction: Direction) -> str:
    sides = zip(("from", "to"), direction, strict=True)
    return " ".join(f"{word} {language}" for word, language in sides if language)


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
