"""HTML: the text between the tags is translated. Tags, scripts and styles stay byte for byte."""

import html
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from html.parser import HTMLParser
from itertools import accumulate, pairwise
from typing import Literal, NamedTuple

from mgnmt_fairseq.documents.document import Document, Part
from mgnmt_fairseq.documents.inline import (
    Code,
    Piece,
    Role,
    inline_passage,
    is_translatable,
)

START = re.compile(r"(?i)\s*(<\?xml[^>]*>\s*)?<(!doctype html|html[\s>])")
DECLARED_ENCODING = re.compile(r"""(?is).{0,1024}?<meta[^>]*charset=["']?([\w.-]+)""")


def _names(names: str) -> frozenset[str]:
    return frozenset(names.split())


_RAW_TEXT = _names("script style textarea xmp iframe noembed noframes")
_UNTRANSLATED = _RAW_TEXT | _names("code kbd samp var pre svg math")
_VOID = _names("area base br col embed hr img input link meta source track wbr")
# Any other element ends a sentence.
_INLINE = _names(
    "a abbr b bdi bdo big cite code data del dfn em font i img ins kbd mark math q s samp small "
    "span strike strong sub sup svg time tt u var wbr"
)
_PARAGRAPH_ENDERS = _names(
    "address article aside blockquote dd details div dl dt fieldset figcaption figure footer form "
    "h1 h2 h3 h4 h5 h6 header hr li main menu nav ol p pre section table td th tr ul"
)
# For each element whose end tag may be left out, the start tags that end it.
_ENDED_BY = {
    "p": _PARAGRAPH_ENDERS,
    "li": _names("li"),
    "option": _names("option optgroup"),
    "head": _names("body"),
    **dict.fromkeys(("dt", "dd"), _names("dt dd")),
    **dict.fromkeys(("td", "th"), _names("td th tr tbody tfoot")),
    "tr": _names("tr tbody tfoot"),
    **dict.fromkeys(("thead", "tbody"), _names("tbody tfoot")),
}
_ROLES = {"start": Role.OPENS, "end": Role.CLOSES}
_SPACES = re.compile(r"[ \t\r\n\f]+")


class _Token(NamedTuple):
    kind: Literal["start", "empty", "end", "text", "other"]
    position: tuple[int, int]  # line and column
    name: str = ""
    translate: bool | None = None  # what a start tag says, if anything


class _Tokenizer(HTMLParser):
    CDATA_CONTENT_ELEMENTS = tuple(_RAW_TEXT)  # type: ignore[misc]

    def __init__(self) -> None:
        super().__init__()
        self.tokens = [_Token("other", self.getpos())]

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        values = {name: value or "" for name, value in reversed(attrs)}
        translate = {"no": False, "yes": True, "": True}.get(values.get("translate", "?").lower())
        if translate is None and "notranslate" in values.get("class", "").split():
            translate = False
        if tag in _RAW_TEXT or (translate is None and tag in _UNTRANSLATED):
            translate = False
        self.tokens.append(
            _Token("empty" if tag in _VOID else "start", self.getpos(), tag, translate)
        )

    def handle_startendtag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.tokens.append(_Token("empty", self.getpos(), tag))

    def handle_endtag(self, tag: str) -> None:
        self.tokens.append(_Token("end", self.getpos(), tag))

    def handle_data(self, data: str) -> None:
        if self.tokens[-1].kind != "text":
            self.tokens.append(_Token("text", self.getpos()))

    def handle_comment(self, data: str) -> None:
        self.tokens.append(_Token("other", self.getpos()))

    handle_decl = handle_pi = unknown_decl = handle_comment  # type: ignore[assignment]


def _tokens(text: str) -> Iterator[tuple[_Token, str]]:
    """Each with its own part of `text`. A tag or script that never ends is the last."""
    tokenizer = _Tokenizer()
    try:
        tokenizer.feed(text + "\n")  # without the line end, it would wait for the rest of "R&D"
    except AssertionError:  # its way of refusing a section such as <![x[
        raise ValueError(f"line {tokenizer.getpos()[0]}: this is not valid HTML") from None
    tokens = [*tokenizer.tokens, _Token("other", tokenizer.getpos())]
    line_starts = [0, *accumulate(len(line) + 1 for line in text.split("\n"))]
    offsets = [line_starts[line - 1] + column for line, column in (t.position for t in tokens)]
    for token, (start, end) in zip(tokens, pairwise([*offsets, len(text)]), strict=True):
        if start < min(end, len(text)):
            yield token, text[start:end]


@dataclass(frozen=True)
class _Element:
    name: str
    translate: bool
    first_piece: int  # counted from the start of the document


def read_html(text: str) -> Document:
    reader = _Reader()
    for token, markup in _tokens(text):
        reader.add(token, markup)
    reader.end_run()
    return Document(reader.parts)


class _Reader:
    """Gathers runs of text and inline elements, and makes a passage of each."""

    def __init__(self) -> None:
        self.parts: list[Part] = []
        self.run: list[Piece] = []  # its text is still escaped
        self.run_start, self.line_number = 0, 1  # the number of its first piece, and its line
        self.stack = [_Element("", True, -1)]
        self.open_names = Counter[str]()

    def add(self, token: _Token, markup: str) -> None:
        while token.kind in ("start", "empty") and token.name in _ENDED_BY.get(self.top.name, ()):
            self._pop()
        is_block = bool(token.name) and token.name not in _INLINE and self.top.translate
        if is_block or self._is_next_link(token):
            self.end_run()
        if not self.run:
            self.line_number = token.position[0]
        self.run += self._pieces(token, markup)
        if token.kind == "start":
            self._push(token)
        elif token.kind == "end" and self.open_names[token.name]:
            self._close(token.name)
        if token.name and token.name not in _INLINE and (is_block or self.top.translate):
            self.end_run()

    @property
    def top(self) -> _Element:
        return self.stack[-1]

    def _pieces(self, token: _Token, markup: str) -> list[Piece]:
        if not self.top.translate:
            return [Code(markup, Role.BREAK)]
        if token.kind == "text":
            return [part for part in markup.partition(markup.strip() or markup) if part]
        return [Code(markup, _ROLES.get(token.kind, Role.MARK), token.name)]

    def _is_next_link(self, token: _Token) -> bool:
        """Links with only white space between them are a menu, not a sentence."""
        before = [each for each in self.run[-2:] if not (isinstance(each, str) and each.isspace())]
        is_after_link = any(
            isinstance(last, Code) and (last.role, last.name) == (Role.CLOSES, "a")
            for last in before[-1:]
        )
        return is_after_link and (token.kind, token.name) == ("start", "a")

    def _push(self, token: _Token) -> None:
        translate = self.top.translate if token.translate is None else token.translate
        place = self.run_start + len(self.run) - 1
        if translate and not self.top.translate:  # translate="yes" within translate="no"
            self.end_run()
        self.stack.append(_Element(token.name, translate, place))
        self.open_names[token.name] += 1

    def _pop(self) -> _Element:
        self.open_names[self.top.name] -= 1
        return self.stack.pop()

    def _close(self, name: str) -> None:
        while (element := self._pop()).name != name:
            pass
        start = element.first_piece - self.run_start  # negative if a run has ended within it
        if element.translate == self.top.translate:
            is_number = name == "sup" and not is_translatable(self.run[start:])
            if is_number and start >= 0 and element.translate:
                self._join_from(start, Role.MARK)  # a footnote's number is not read
        elif start >= 0 and not element.translate:
            self._join_from(start, Role.MARK if name == "svg" else Role.WORD)
        else:
            self.end_run()

    def _join_from(self, start: int, role: Role) -> None:
        self.run[start:] = [Code("".join(map(_as_written, self.run[start:])), role)]

    def end_run(self) -> None:
        run, self.run = self.run, []
        self.run_start += len(run)
        pieces = [_unescaped(each) if isinstance(each, str) else each for each in run]
        if not is_translatable(pieces):
            self.parts += map(_as_written, run)
            return
        start, end = _core(run)
        before, after = ("".join(map(_as_written, side)) for side in (run[:start], run[end:]))
        passage = inline_passage(pieces[start:end], _escaped, self.line_number)
        self.parts += [before, passage, after]


def _core(run: Sequence[Piece]) -> tuple[int, int]:
    """Where a run's sentences start and end. The white space and tags around keep their layout."""

    def is_outer(piece: Piece, binding: Role) -> bool:
        return piece.isspace() if isinstance(piece, str) else piece.role not in (binding, Role.WORD)

    start, end = 0, len(run)
    tags = Counter(piece.name for piece in run if isinstance(piece, Code))
    while True:
        first, last = run[start], run[end - 1]
        if is_outer(first, Role.OPENS):
            start += 1
        elif is_outer(last, Role.CLOSES):
            end -= 1
        elif isinstance(first, Code) and isinstance(last, Code) and first.name == last.name:
            if not first.name or tags[first.name] != 2:
                return start, end
            start, end = start + 1, end - 1
        else:
            return start, end


def _as_written(piece: Piece) -> str:
    return piece if isinstance(piece, str) else piece.markup


def _unescaped(text: str) -> str:
    return _SPACES.sub(" ", html.unescape(text.replace("</>", "")))  # which browsers skip


def _escaped(text: str) -> str:
    return html.escape(text, quote=False).replace("\xa0", "&nbsp;")
