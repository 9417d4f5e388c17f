"""From files to lines and back, whatever the compression, the encoding and the line ends."""

import codecs
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import chain
from pathlib import Path, PurePath
from typing import IO, TextIO
from zipfile import ZipFile

MAX_LINE_LENGTH = 1_000_000  # characters

_CHUNK_BYTES = 1 << 18
_BYTE_ORDER_MARKS = {  # UTF-32 first, because its mark begins with that of UTF-16
    (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE): "utf-32",
    (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE): "utf-16",
    (codecs.BOM_UTF8,): "utf-8-sig",
}
_ADVICE = "give its encoding with --encoding, such as cp1252 or utf-16-le"


@dataclass(frozen=True)
class TextFile:
    """A file, perhaps compressed. A byte order mark overrides `encoding`."""

    path: Path
    encoding: str | None = None
    member: str | None = None  # the file's name inside `path`, if that is a zip archive

    def __str__(self) -> str:
        return f"{self.path}/{self.member}" if self.member else str(self.path)

    @property
    def name(self) -> str:
        return PurePath(self.member or self.path).name

    def chunks(self) -> Iterator[str]:
        return decode(self.byte_chunks(), str(self), self.encoding)

    def lines(self) -> Iterator[str]:
        return chain.from_iterable(split_lines(self.chunks(), str(self)))

    def head(self) -> str:
        """The start of the file, to tell its format by: bad bytes are replaced, not refused."""
        start = next(self.byte_chunks(), b"")
        return start.decode(_encoding_of(start, self.encoding), "replace")

    def byte_chunks(self) -> Iterator[bytes]:
        with self.open() as file, reporting_damage(self):
            yield from iter(partial(file.read, _CHUNK_BYTES), b"")

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        from xopen import xopen

        if not self.path.is_file():
            reason = "is not a regular file" if self.path.exists() else "does not exist"
            raise FileNotFoundError(f"{self} {reason}")
        with ExitStack() as stack:
            if self.member:
                with reporting_damage(self):
                    file = stack.enter_context(self._archive().open(self.member))
            else:
                named = stack.enter_context(self.path.open("rb"))
                # Given no name, xopen goes by the content: browsers unpack a file but keep ".gz".
                file = stack.enter_context(open(named.fileno(), "rb", closefd=False))
            with reporting_damage(self):
                file = stack.enter_context(xopen(file, "rb", threads=0))
            yield file

    def members(self) -> list[str]:
        """The names of the files in this zip archive."""
        with self.open() as stream, reporting_damage(self):
            return [member.filename for member in ZipFile(stream).infolist() if not member.is_dir()]

    def _archive(self) -> ZipFile:
        status = self.path.stat()
        return _open_archive(self.path, (status.st_ino, status.st_size, status.st_mtime_ns))


@lru_cache(maxsize=1)
def _open_archive(path: Path, _version: object) -> ZipFile:
    """Reading a zip's directory anew for each of its members would take quadratic time."""
    return ZipFile(path)


@contextmanager
def reporting_damage(file: TextFile) -> Iterator[None]:
    """Name the file in whatever a decompressor or a parser raises: each has its own classes."""
    try:
        yield
    except Exception as error:
        raise ValueError(f"{file} is damaged or cut short: {error}") from None


def arriving_lines(
    read: Callable[[int], bytes], name: str, encoding: str | None
) -> Iterator[list[str]]:
    """The lines of a stream, in groups of those that have arrived together."""
    return split_lines(decode(iter(partial(read, _CHUNK_BYTES), b""), name, encoding), name)


def decode(chunks: Iterator[bytes], name: str, encoding: str | None) -> Iterator[str]:
    head = next(chunks, b"")
    encoding = _encoding_of(head, encoding)
    decoder, line = codecs.getincrementaldecoder(encoding)(), 1
    unconfirmed = not codecs.lookup(encoding).name.startswith("utf")
    for chunk in chain([head], chunks, [b""]):
        if unconfirmed and not chunk.isascii():
            _refuse_utf8(chunk, name, encoding)
            unconfirmed = False
        try:
            text = decoder.decode(chunk, final=not chunk)
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):
                good = error.object[: error.start].decode(encoding, "replace")
                line += good.count("\n") or good.count("\r")
            shown = encoding.removesuffix("-sig").upper()
            raise ValueError(f"{name}, line {line}: this is not {shown}; {_ADVICE}") from None
        if chunk is head and text.count("\0") >= max(text.count("\n"), 2):
            raise ValueError(f"{name}, line 1: this is not text, or else {_ADVICE}")
        line += text.count("\n") or text.count("\r")
        if text:
            yield text


def _encoding_of(start: bytes, given: str | None) -> str:
    marked = (name for marks, name in _BYTE_ORDER_MARKS.items() if start.startswith(marks))
    return next(marked, given or "utf-8")


def _refuse_utf8(chunk: bytes, name: str, encoding: str) -> None:
    """Most legacy encodings accept any bytes, and would turn "für" into "fÃ¼r" unnoticed."""
    try:
        text = codecs.getincrementaldecoder("utf-8")().decode(chunk)
    except UnicodeDecodeError:
        return
    if not text.isascii():
        raise ValueError(
            f"{name} is UTF-8, not {encoding}: give --encoding utf-8. Where files differ, "
            f"name the encoding of each other one as FILE#encoding={encoding}"
        )


def split_lines(chunks: Iterator[str], name: str) -> Iterator[list[str]]:
    """Yield the lines of each chunk. Only the file's usual kind of line end ends a line."""
    end, rest, count = None, "", 0
    for chunk in chunks:
        rest += chunk
        end = end or _line_end(rest)
        lines = rest.split(end) if end else [rest]
        for number, line in enumerate(lines, count + 1):
            if len(line) > MAX_LINE_LENGTH:
                raise ValueError(
                    f"{name}, line {number}: longer than {MAX_LINE_LENGTH:,} characters"
                )
        rest = lines.pop()
        count += len(lines)
        if lines:
            yield [line.removesuffix("\r") for line in lines]
    if rest and not (end == "\r" and rest == "\n"):
        yield [rest.removesuffix("\r")]


def _line_end(start: str) -> str | None:
    if start[:-1].count("\r") > 10 * start.count("\n"):  # the last one may be half of a CRLF
        return "\r"
    return "\n" if "\n" in start else None


def read_lines(path: Path) -> Iterator[str]:
    """The lines of a file that `write_lines` wrote."""
    with path.open(encoding="utf-8", newline="\n") as file:
        yield from (line.removesuffix("\n") for line in file)


def write_lines(paths: Sequence[Path], rows: Iterable[Sequence[str]]) -> int:
    """Write aligned files, and return the number of lines in each."""
    count = 0
    with ExitStack() as stack:
        writers = [stack.enter_context(line_writer(path)) for path in paths]
        for row in rows:
            count += 1
            for write, line in zip(writers, row, strict=True):
                write(line)
    return count


@contextmanager
def line_writer(path: Path) -> Iterator[Callable[[str], None]]:
    """A function that adds a line to a new file. Its errors name the file, as Python's do not."""

    def failure(error: OSError) -> OSError:
        return OSError(f"cannot write {path}: {error.strerror}")

    def write(line: str) -> None:
        try:
            file.write(line + "\n")
        except OSError as error:
            raise failure(error) from None

    file: TextIO = path.open("w", encoding="utf-8", newline="\n")
    try:
        yield write
    finally:
        try:
            file.close()
        except OSError as error:
            raise failure(error) from None
