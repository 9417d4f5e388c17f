"""XLIFF 1.2 and 2: missing targets are written, and marked as machine translation to review."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from xml.sax.saxutils import escape

import regex

from mgnmt_fairseq.documents.document import Document, Part, Passage, first_line_end
from mgnmt_fairseq.documents.inline import Code, Piece, Role, inline_passage
from mgnmt_fairseq.documents.messages import in_argument_order, with_shortcut
from mgnmt_fairseq.documents.xml_tree import Node, Text, parse
from mgnmt_fairseq.text.formats.localisation import MACHINE_TRANSLATED

_LANGUAGE_ATTRIBUTES = {1: ("source-language", "target-language"), 2: ("srcLang", "trgLang")}
_UNTRANSLATED_STATES = ("new", "needs-translation", "initial")
_CLOSED_STATES = ("final", "signed-off", "reviewed")

_CONTAINERS = ("g", "mrk", "pc")  # whose content is text. That of any other element is markup.
_HALVES = {
    **dict.fromkeys(("bpt", "bx", "sc", "sm"), Role.OPENS),
    **dict.fromkeys(("ept", "ex", "ec", "em"), Role.CLOSES),
    "it": Role.MARK,
}
_HTML_TAG = regex.compile(r"<(/?)([A-Za-z][\w:-]*)[^<>]*>")
_LINE_BREAK = regex.compile(r"(?i)(?:x-|xlf:)?(?:[lp]b|br|tab)|<br\b[^<>]*>|\\[nrt]|\s+")
_INDENT = regex.compile(r"\n[ \t]+")


class Xliff:
    def __init__(self, text: str) -> None:
        self.tree, self.line_end = parse(text), first_line_end(text)
        (self.root,) = self.tree.elements
        if self.root.name != "xliff":
            raise ValueError(f"line {self.root.line_number}: <{self.root.tag}> is not <xliff>")
        self.version = 2 if self.root.attributes.get("version", "").startswith("2") else 1
        files = [each for each in self.root.elements if each.name == "file"]
        self.labelled = [self.root] if self.version == 2 else files
        self.passages: dict[Node, Passage] = {}  # by the element that each is the content of

    @property
    def stated_directions(self) -> list[tuple[str, str]]:
        source, target = _LANGUAGE_ATTRIBUTES[self.version]
        return [
            (a.get(source, ""), a.get(target, "")) for a in (n.attributes for n in self.labelled)
        ]

    def document(self, source: str, target: str) -> Document:
        label = _LANGUAGE_ATTRIBUTES[self.version][1]
        for holder in self.labelled:
            filled = [self._fill(*each) for each in _segments(holder)]
            if any(filled) and not holder.attributes.get(label):
                holder.set(label, target.replace("_", "-"))
        return Document(self._parts(self.tree))

    def _parts(self, node: Node) -> Iterator[Part]:
        yield node.start_tag
        if node in self.passages:
            yield self.passages[node]
        else:
            for child in node.children:
                yield from self._parts(child) if isinstance(child, Node) else [child.markup]
        yield node.end_tag

    def _fill(self, segment: Node, keeps_space: bool) -> bool:
        """Whether the segment, or the trans-unit of version 1, lacked a translation."""
        source, old = (
            segment.child("seg-source") or segment.child("source"),
            segment.child("target"),
        )
        if source is None or not source.value.strip():
            return False
        marked = segment if self.version == 2 else old
        state = marked.attributes.get("state") if marked else None
        if state in _CLOSED_STATES or segment.attributes.get("approved") == "yes":
            return False
        target = old or _new_target(source)
        pairs = _missing(source, target, copies_count=state not in _UNTRANSLATED_STATES)
        for original, translation in pairs:
            translation.open_up()
            self.passages[translation] = self._passage(original, keeps_space)
        if pairs:
            if old is None:
                _insert_after(source, target, segment)
            for name, value in MACHINE_TRANSLATED[self.version].items():
                (segment if self.version == 2 else target).set(name, value)
        return bool(pairs)

    def _passage(self, source: Node, keeps_space: bool) -> Passage:
        keeps_space = keeps_space or source.attributes.get("xml:space") == "preserve"
        pieces = _protected_spans_joined(list(_pieces(source)))
        if not keeps_space:
            pieces = _unindented(pieces)
        ordered = any(n.attributes.get("canReorder", "yes") != "yes" for n in source.descendants())
        passage = inline_passage(pieces, self._escaped, source.line_number, ordered=ordered)
        if source.elements:
            return passage
        return with_shortcut(passage).then(partial(in_argument_order, source.value))

    def _escaped(self, text: str) -> str:
        return escape(text).replace("\n", self.line_end)


def _segments(
    node: Node, translate: bool = True, keeps_space: bool = False
) -> Iterator[tuple[Node, bool]]:
    """Those to translate, each with whether its white space counts. Both are inherited."""
    translate = node.attributes.get("translate", "yes" if translate else "no") != "no"
    keeps_space = node.attributes.get("xml:space", "preserve" * keeps_space) == "preserve"
    if node.name in ("trans-unit", "segment"):
        if translate:
            yield node, keeps_space
    elif node.name in ("xliff", "file", "body", "group", "bin-unit", "unit"):
        for child in node.elements:
            yield from _segments(child, translate, keeps_space)


def _sentences(node: Node) -> dict[str | None, Node]:
    """Those that version 1.2 marks within a paragraph."""
    marks = (each for each in node.descendants() if each.attributes.get("mtype") == "seg")
    return {mark.attributes.get("mid"): mark for mark in marks}


def _missing(source: Node, target: Node, *, copies_count: bool) -> list[tuple[Node, Node]]:
    """The elements of the target that lack a translation, each after its source."""

    def lacks(original: Node, translation: Node) -> bool:
        if not translation.value.strip():
            return True
        return not copies_count and translation.value == original.value

    originals, translations = _sentences(source), _sentences(target)
    pairs = [(originals[key], each) for key, each in translations.items() if key in originals]
    return [pair for pair in pairs or [(source, target)] if lacks(*pair)]


def _new_target(source: Node) -> Node:
    tag = source.tag.removesuffix(source.name) + "target"
    target = Node(tag, {}, source.line_number, f"<{tag}>", f"</{tag}>")
    for name, value in source.attributes.items():
        if name == "xml:space" or name.startswith("xmlns"):
            target.set(name, value)
    return target


def _insert_after(source: Node, target: Node, parent: Node) -> None:
    """On a line of its own, if the source is."""
    place = parent.children.index(source)
    before = "".join(child.markup for child in parent.children[:place])
    gap = regex.search(r"(?r)(?:\r\n|\r|\n)?[ \t]*\Z", before)[0]
    parent.children[place + 1 : place + 1] = [Text(gap, gap), target]


def _pieces(node: Node) -> Iterator[Piece]:
    for is_text, children in groupby(node.children, lambda child: isinstance(child, Text)):
        if is_text:
            yield "".join(child.value for child in children)
            continue
        for child in children:
            assert isinstance(child, Node)
            if child.name not in _CONTAINERS or _is_protected(child) or not child.end_tag:
                yield _code(child)
            else:
                is_sentence = child.attributes.get("mtype") == "seg"
                yield Code(child.start_tag, Role.BREAK if is_sentence else Role.OPENS)
                yield from _pieces(child)
                yield Code(child.end_tag, Role.BREAK if is_sentence else Role.CLOSES)


def _is_protected(node: Node) -> bool:
    return node.attributes.get("mtype") == "protected" or node.attributes.get("translate") == "no"


def _code(node: Node) -> Code:
    """What an element is to its sentence follows from its name, or from what it stands for."""
    get = node.attributes.get
    if node.name in _HALVES:
        key = get("startRef") or get("rid") or get("id")
        is_word = node.name == "sm" and _is_protected(node)
        return Code(node.markup, Role.WORD if is_word else _HALVES[node.name], f"#{key}")
    hints = [node.value, *(get(name, "") for name in ("equiv-text", "disp", "ctype", "subType"))]
    if any(map(_LINE_BREAK.fullmatch, hints)):
        return Code(node.markup, Role.BREAK)
    if tag := next(filter(None, map(_HTML_TAG.fullmatch, hints)), None):
        return Code(node.markup, Role.CLOSES if tag[1] else Role.OPENS, tag[2])
    is_empty_pair = node.name in _CONTAINERS and not node.children
    return Code(node.markup, Role.MARK if is_empty_pair else Role.WORD)


def _protected_spans_joined(pieces: Sequence[Piece]) -> list[Piece]:
    """All from an `<sm translate="no">` to its `<em>` is one word."""
    joined: list[Piece] = []
    span: Code | None = None
    for piece in pieces:
        if span:
            markup = escape(piece) if isinstance(piece, str) else piece.markup
            joined[-1] = span = replace(span, markup=span.markup + markup)
            if isinstance(piece, Code) and piece.name == span.name:
                span = None
        else:
            joined.append(piece)
            if isinstance(piece, Code) and piece.role is Role.WORD and piece.name:
                span = piece
    return joined


def _unindented(pieces: Sequence[Piece]) -> list[Piece]:
    """An indented line of the file goes on with the sentence before it."""
    return [_INDENT.sub(" ", piece) if isinstance(piece, str) else piece for piece in pieces]
