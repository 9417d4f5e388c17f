"""Opening a file to translate, and saving the result in the same format and encoding."""

import logging
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from xopen import xopen

from mgnmt_fairseq.atomic import remember_output, replacing, require_replaceable
from mgnmt_fairseq.documents.document import Document, Job
from mgnmt_fairseq.documents.formats import (
    FORMATS,
    Format,
    UnknownFormatError,
    format_of,
)
from mgnmt_fairseq.text.files import TextFile
from mgnmt_fairseq.text.formats import localisation, xml_stream
from mgnmt_fairseq.text.languages import find_directions, misfit

logger = logging.getLogger(__name__)

MAX_LENGTH = 50_000_000  # characters: a document is held in memory

_COMPRESSED = (".gz", ".bz2", ".xz", ".zst")
_MARKED_ENCODINGS = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be", "utf-8")

Direction = tuple[str, str]


class InputFile:
    def __init__(self, file: TextFile, file_format: Format) -> None:
        self.format = file_format
        self.holds_original = not file_format.is_bilingual  # text that a translation replaces
        if file_format.declaration:
            file = xml_stream.with_declared_encoding(file, file_format.declaration)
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
