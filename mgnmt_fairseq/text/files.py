"""From bytes to lines, whatever the compression, the encoding and the line ends."""

import bz2
import codecs
import gzip
import json
import lzma
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

MAX_LINE_LENGTH = 1_000_000  # characters

_CHUNK_BYTES = 1 << 18
_OPENERS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
_ADVICE = "give its encoding with --encoding, such as cp1252"


@dataclass(frozen=True)
class TextFile:
    """`encoding` is for a file that is not plainly Unicode, so that files may differ in it."""

    path: Path
    encoding: str | None = None

    def __str__(self) -> str:
        return str(self.path)

    def chunks(self) -> Iterator[str]:
        return decode(self._bytes(), str(self), self.encoding)

    def lines(self) -> Iterator[str]:
        return chain.from_iterable(split_lines(self.chunks(), str(self)))

    def head(self) -> str:
        return next(self.chunks(), "")

    def _bytes(self) -> Iterator[bytes]:
        if not self.path.is_file():
            reason = "is not a regular file" if self.path.exists() else "does not exist"
            raise FileNotFoundError(f"{self} {reason}")
        with self.path.open("rb") as file:
            start = file.read(5)
        opener = next((_OPENERS[magic] for magic in _OPENERS if start.startswith(magic)), open)
        try:
            with opener(self.path, "rb") as file:
                yield from iter(partial(file.read, _CHUNK_BYTES), b"")
        except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
            raise ValueError(f"{self} is damaged or cut short: {error}") from None


def arriving_lines(
    read: Callable[[int], bytes], name: str, encoding: str | None
) -> Iterator[list[str]]:
    """The lines of a stream, in groups of those that have arrived together."""
    return split_lines(decode(iter(partial(read, _CHUNK_BYTES), b""), name, encoding), name)


def decode(chunks: Iterator[bytes], name: str, encoding: str | None) -> Iterator[str]:
    head = next(chunks, b"")
    encoding = _choose_encoding(head, encoding)
    decoder, line = codecs.getincrementaldecoder(encoding)(), 1
    for chunk in chain([head], chunks, [b""]):
        try:
            text = decoder.decode(chunk, final=not chunk)
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):
                good = error.object[: error.start].decode(error.encoding, "replace")
                line += good.count("\n") or good.count("\r")
            shown = encoding.removesuffix("-sig").upper()
            raise ValueError(f"{name}, line {line}: this is not {shown}; {_ADVICE}") from None
        if chunk is head and text.count("\0") >= max(text.count("\n"), 2):
            raise ValueError(f"{name}, line 1: this is not text, or else {_ADVICE}")
        line += text.count("\n") or text.count("\r")
        if text:
            yield text


def split_lines(chunks: Iterator[str], name: str) -> Iterator[list[str]]:
    """A file has one kind of line end. Any other is white space inside a line."""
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


def _choose_encoding(head: bytes, given: str | None) -> str:
    found = json.detect_encoding(head)  # by a byte order mark, or the zero bytes of UTF-16
    if given is None or found != "utf-8":
        return found
    try:
        plainly_utf8 = not codecs.getincrementaldecoder(found)().decode(head).isascii()
    except UnicodeDecodeError:
        plainly_utf8 = False
    return found if plainly_utf8 else given
