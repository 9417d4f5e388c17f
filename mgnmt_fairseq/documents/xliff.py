"""XLIFF 1.2 and 2: missing targets are written, marked for review, and given a note."""

import html
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from xml.sax.saxutils import escape

import regex

from mgnmt_fairseq.documents.document import (
    Document,
    Entry,
    Job,
    Ordered,
    Passage,
    Review,
    commonest,
    first_line_end,
    fixed,
    gathered,
    marked_up,
)
from mgnmt_fairseq.documents.messages import HTML_TAG, Syntax, program_message
from mgnmt_fairseq.text.formats.localisation import MACHINE_TRANSLATED, XliffState, xliff_state
from mgnmt_fairseq.text.formats.xml import Node, Text, parse
from mgnmt_fairseq.text.languages import misfit
from mgnmt_fairseq.text.messages import Inline, Message, Part, Role

_LANGUAGE_ATTRIBUTES = {1: ("source-language", "target-language"), 2: ("srcLang", "trgLang")}
_NOTE_AUTHOR = {1: "from", 2: "category"}  # the attribute that says "mgnmt" in our notes

_CONTAINERS = ("g", "mrk", "pc")  # The content of these is text, and that of all others markup.
_HALVES = {
    **dict.fromkeys(("bpt", "bx", "sc", "sm"), Role.OPENS),
    **dict.fromkeys(("ept", "ex", "ec", "em"), Role.CLOSES),
    "it": Role.STANDALONE,
}
_LINE_BREAK = regex.compile(r"(?i)(?:x-|xlf:)?(?:[lp]b|br|tab)|<br\b[^<>]*>|\\[nrt]|\s+")
_INDENT = regex.compile(r"\n[ \t]+")


@dataclass(frozen=True)
class _Segment:
    """A <segment> of version 2, or a <trans-unit> of version 1.2."""

    node: Node
    source: Node
    target: Node  # a new element if the file has none
    keeps_space: bool

    @property
    def state(self) -> XliffState:
        return xliff_state(self.node.attributes, self.target.attributes)

    @property
    def pairs(self) -> list[tuple[Node, Node]]:
        return _sentence_pairs(self.source, self.target)

    def missing(self, job: Job, is_relabelled: bool) -> list[tuple[Node, Node]]:
        """The pairs whose target needs a translation."""
        if is_relabelled or (job.replaces_drafts and self.state is XliffState.DRAFT):
            return self.pairs
        if self.state is XliffState.CLOSED:
            return []
        is_new = self.state is XliffState.UNTRANSLATED
        return [
            (s, t) for s, t in self.pairs if not t.value.strip() or (is_new and s.value == t.value)
        ]


class Xliff:
    def __init__(self, text: str) -> None:
        self.tree, self.line_end = parse(text), first_line_end(text)
        (root,) = self.tree.elements
        if root.name != "xliff":
            raise ValueError(f"line {root.line_number}: <{root.tag}> is not <xliff>")
        self.version = 2 if root.attributes.get("version", "").startswith("2") else 1
        files = [root] if self.version == 2 else [n for n in root.elements if n.name == "file"]
        # For each element that names languages, the segments of each of its units.
        self.files = {file: dict(_units(file)) for file in files}
        self.segments = [
            s for units in self.files.values() for unit in units.values() for s in unit
        ]

    @property
    def stated_directions(self) -> list[tuple[str, str]]:
        source, target = _LANGUAGE_ATTRIBUTES[self.version]
        return [(f.attributes.get(source, ""), f.attributes.get(target, "")) for f in self.files]

    @property
    def is_template(self) -> bool:
        return all(s.target.value.strip() in ("", s.source.value.strip()) for s in self.segments)

    def document(self, job: Job) -> Document:
        """It edits the tree, so it can be called only once."""
        label = _LANGUAGE_ATTRIBUTES[self.version][1]
        finished = self._finished() if job.reuses_entries else {}
        entries: dict[Node, Entry[list[str]]] = {}
        for file, units in self.files.items():
            language = file.attributes.get(label)
            is_relabelled = bool(language and not misfit(job.target, language))
            for unit, segments in units.items():
                missing = [(s, *pair) for s in segments for pair in s.missing(job, is_relabelled)]
                if not missing:
                    continue
                if is_relabelled or not language:
                    file.set(label, job.target_tag)
                stored = {} if is_relabelled else finished
                # A template's own targets are the better source, since its sources may be keys.
                passage = gathered(
                    self._passage(
                        s, target if is_relabelled and target.value.strip() else source, stored, job
                    )
                    for s, source, target in missing
                )
                write = partial(self._written, unit, missing, job.target_tag)
                name = unit.attributes.get("id", "")
                entries[unit] = Entry(passage, write, name, partial(_too_long, unit))
        return Document(_pieces(self.tree, entries))

    def _finished(self) -> dict[str, str]:
        """The commonest finished translation of each source, both with their inline elements."""
        return commonest(
            (source.content, target.content)
            for segment in self.segments
            for source, target in segment.pairs
            if segment.state >= XliffState.TRANSLATED and target.value.strip()
        )

    def _passage(
        self, segment: _Segment, source: Node, finished: Mapping[str, str], job: Job
    ) -> Passage[str]:
        if source.content in finished:
            return fixed(finished[source.content], is_recalled=True)
        parts = _literals_in_joined(list(_parts(source)))
        if not segment.keeps_space and source.attributes.get("xml:space") != "preserve":
            parts = [_INDENT.sub(" ", p) if isinstance(p, str) else p for p in parts]
        if any(n.attributes.get("canReorder", "yes") != "yes" for n in source.descendants()):
            parts = [p if isinstance(p, str) else Ordered(p.markup, p.role, p.name) for p in parts]
        return program_message(parts, Syntax(), job).then(self._markup)

    def _markup(self, message: Message) -> str:
        return marked_up(message, lambda text: escape(text).replace("\n", self.line_end))

    def _written(
        self,
        unit: Node,
        missing: Sequence[tuple[_Segment, Node, Node]],
        language: str,
        translations: Sequence[str],
        review: Review,
    ) -> str:
        for (segment, _, target), markup in zip(missing, translations, strict=True):
            target.open_up()
            target.children = [Text("", markup)]
            if segment.target not in segment.node.children:
                _insert(segment.target, segment.node, segment.source)
            if not misfit(language, segment.target.attributes.get("xml:lang", language)):
                segment.target.set("xml:lang", language)
            for name, value in MACHINE_TRANSLATED[self.version].items():
                if value == "mt-suggestion" and review.origin == "memory":
                    value = "tm-suggestion"
                (segment.node if self.version == 2 else segment.target).set(name, value)
        self._add_note(unit, missing[0][0].target, review)
        return unit.markup

    def _add_note(self, unit: Node, target: Node, review: Review) -> None:
        """Writes the review into our note of an earlier run, or else into a new one."""
        author = _NOTE_AUTHOR[self.version]
        holder = unit if self.version == 1 else unit.child("notes")
        if holder is None:
            holder = _element("notes", unit)
            names = ("originalData", "segment", "ignorable")
            _insert(holder, unit, next(n for n in unit.elements if n.name in names), before=True)
        note = next((n for n in holder.elements if n.attributes.get(author) == "mgnmt"), None)
        if note is None:
            note = _element("note", unit)
            note.set(author, "mgnmt")
            if holder.elements:
                _insert(note, holder, target if self.version == 1 else holder.elements[-1])
            else:
                holder.children.append(note)
        for node in (holder, note):
            node.open_up()
        note.children = [Text("", escape("; ".join(review.notes)))]


def _pieces(
    node: Node, entries: Mapping[Node, Entry[list[str]]]
) -> Iterator[str | Entry[list[str]]]:
    if node in entries:
        yield entries[node]
        return
    yield node.start_tag
    for child in node.children:
        yield from _pieces(child, entries) if isinstance(child, Node) else [child.markup]
    yield node.end_tag


def _units(
    node: Node, translate: bool = True, keeps_space: bool = False
) -> Iterator[tuple[Node, list[_Segment]]]:
    """The units to translate. Elements inherit `translate` and `xml:space` from their parents."""
    translate = node.attributes.get("translate", "yes" if translate else "no") != "no"
    keeps_space = node.attributes.get("xml:space", "preserve" * keeps_space) == "preserve"
    if node.name in ("trans-unit", "unit") and translate:
        segments = []
        for each in [n for n in node.elements if n.name == "segment"] or [node]:
            source = each.child("seg-source") or each.child("source")
            if source and source.value.strip():
                target = each.child("target") or _new_target(source)
                segments.append(_Segment(each, source, target, keeps_space))
        yield node, segments
    elif node.name in ("xliff", "file", "body", "group", "bin-unit"):
        for child in node.elements:
            yield from _units(child, translate, keeps_space)


def _sentences(node: Node) -> dict[str | None, Node]:
    """The sentences that version 1.2 marks within a paragraph, by their ids."""
    marks = (each for each in node.descendants() if each.attributes.get("mtype") == "seg")
    return {mark.attributes.get("mid"): mark for mark in marks}


def _sentence_pairs(source: Node, target: Node) -> list[tuple[Node, Node]]:
    """Each marked sentence of the source with that of the target, or else the two wholes."""
    originals, translations = _sentences(source), _sentences(target)
    pairs = [(originals[key], each) for key, each in translations.items() if key in originals]
    return pairs or [(source, target)]


def _new_target(source: Node) -> Node:
    target = _element("target", source)
    for name, value in source.attributes.items():
        if name == "xml:space" or name.startswith("xmlns"):
            target.set(name, value)
    return target


def _insert(node: Node, parent: Node, neighbour: Node, *, before: bool = False) -> None:
    """Puts a node after or before its neighbour, on a line of its own if that is on one."""
    place = parent.children.index(neighbour)
    preceding = "".join(child.markup for child in parent.children[:place])
    space = regex.search(r"(?r)(?:\r\n|\r|\n)?[ \t]*\Z", preceding)[0]
    gap = Text(space, space)
    parent.children[place : place + 1] = (
        [node, gap, neighbour] if before else [neighbour, gap, node]
    )


def _element(name: str, sibling: Node) -> Node:
    """A new element with the namespace prefix of `sibling`."""
    tag = sibling.tag.removesuffix(sibling.name) + name
    return Node(tag, {}, sibling.line_number, f"<{tag}>", f"</{tag}>")


def _too_long(unit: Node, targets: Sequence[str]) -> str | None:
    """The objection to targets that exceed the unit's `maxwidth`, if that is in characters."""
    limit = unit.attributes.get("maxwidth", "")
    if limit.isdecimal() and unit.attributes.get("size-unit") == "char":
        length = sum(len(html.unescape(HTML_TAG.sub("", each))) for each in targets)
        if length > int(limit):
            return f"the translation has {length} characters, but its field holds only {limit}"
    return None


def _parts(node: Node) -> Iterator[Part]:
    for is_text, children in groupby(node.children, lambda child: isinstance(child, Text)):
        if is_text:
            yield "".join(child.value for child in children)
            continue
        for child in children:
            assert isinstance(child, Node)
            if child.name not in _CONTAINERS or _is_protected(child) or not child.end_tag:
                yield _inline(child)
            else:
                is_sentence = child.attributes.get("mtype") == "seg"
                yield Inline(child.start_tag, Role.BREAK if is_sentence else Role.OPENS)
                yield from _parts(child)
                yield Inline(child.end_tag, Role.BREAK if is_sentence else Role.CLOSES)


def _is_protected(node: Node) -> bool:
    return node.attributes.get("mtype") == "protected" or node.attributes.get("translate") == "no"


def _inline(node: Node) -> Inline:
    """An element's role in its sentence follows from its name, or from what it stands for."""
    get = node.attributes.get
    if node.name in _HALVES:
        key = get("startRef") or get("rid") or get("id")
        is_word = node.name == "sm" and _is_protected(node)
        return Inline(node.markup, Role.PLACEHOLDER if is_word else _HALVES[node.name], f"#{key}")
    hints = [node.value, *(get(name, "") for name in ("equiv-text", "disp", "ctype", "subType"))]
    if any(map(_LINE_BREAK.fullmatch, hints)):
        return Inline(node.markup, Role.BREAK)
    if tag := next(filter(None, map(HTML_TAG.fullmatch, hints)), None):
        return Inline(node.markup, Role.CLOSES if tag["closes"] else Role.OPENS, tag["name"])
    is_empty_pair = node.name in _CONTAINERS and not node.children
    return Inline(node.markup, Role.STANDALONE if is_empty_pair else Role.PLACEHOLDER)


def _literals_in_joined(parts: Message) -> list[Part]:
    """Makes one placeholder of everything from an `<sm translate="no">` to its `<em>`."""
    joined: list[Part] = []
    span: Inline | None = None
    for part in parts:
        if span:
            markup = escape(part) if isinstance(part, str) else part.markup
            joined[-1] = span = replace(span, markup=span.markup + markup)
            if isinstance(part, Inline) and part.name == span.name:
                span = None
        else:
            joined.append(part)
            if isinstance(part, Inline) and part.role is Role.PLACEHOLDER and part.name:
                span = part
    return joined
