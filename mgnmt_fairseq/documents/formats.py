"""Which format a file has, and what to tell the user about a format that is not translated."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import regex

from mgnmt_fairseq.documents import html, subtitles
from mgnmt_fairseq.documents.document import Document, Job
from mgnmt_fairseq.documents.messages import strings_document
from mgnmt_fairseq.documents.po import Catalogue
from mgnmt_fairseq.documents.wrapping import plain_text
from mgnmt_fairseq.documents.xliff import Xliff
from mgnmt_fairseq.text.files import TextFile
from mgnmt_fairseq.text.formats import detection, localisation, strings, xml_stream
from mgnmt_fairseq.text.formats.file_names import extension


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


_XML = xml_stream.DECLARED_ENCODING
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
    if found in (detection.Format.PO, detection.Format.XLIFF):
        return FORMATS[found.name.lower()]
    if found is not detection.Format.TEXT:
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
