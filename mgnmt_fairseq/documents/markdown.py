"""Markdown: prose is translated, and code, addresses and the layout stay as they are.

markdown-it-py parses the file. Its inline tokens become those of HTML, since Markdown may hold HTML
and has the same structure, and each paragraph is written back into the place where it stood.
"""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import regex
import yaml
from markdown_it import MarkdownIt
from markdown_it.parser_inline import RuleFuncInlineType
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token as MarkdownToken
from mdit_py_plugins.admon import admon_plugin
from mdit_py_plugins.dollarmath import dollarmath_plugin

from mgnmt_fairseq.documents.document import (
    OBJECT,
    Document,
    Entry,
    Job,
    concatenated,
    first_line_end,
    line_spans,
    marked_up,
    spliced,
    translation_of,
)
from mgnmt_fairseq.documents.html import (
    TEMPLATE,
    Reader,
    Token,
    html_markup,
    html_tokens,
    template_token,
)
from mgnmt_fairseq.documents.wrapping import unwrapped
from mgnmt_fairseq.text.messages import Inline, Message, Role, written

_Edit = tuple[int, int, Entry[Any]]

_FRONT_MATTER = re.compile(
    r"(?s)(---|\+\+\+)[ \t]*(?:\r\n?|\n)"
    r"(?=(?:\s*#[^\r\n]*[\r\n])*\s*[\w\"'\[][^\s:=]* ?[:=\]])(.*?[\r\n])(?:\1|\.\.\.)(?!\S)"
)
# The blocks of code of Jekyll and Hugo.
_HIGHLIGHTED = re.compile(
    r"(?s)(?<![^\r\n])[ \t]*\{(?:%-?|\{<) *highlight\b"
    r"(?:(?!highlight\b).)*(?:end|/ ?)highlight\b[^\r\n]*"
)
_READ_FIELDS = {"title", "subtitle", "description", "summary"}
# What GitHub and site generators add to Markdown, each named as the kind of token that it becomes.
_EXTENSIONS = regex.compile(
    r"(?m)(?P<break>^(?:\[[ xX]\] |\[!\w+\][+-]?|\[\^[^\]\s]+\]: *|:::.*|: +|\[TOC\]$"
    r"|\[[^\]\n]+\]: +\S+(?: +\".*\")?$))"  # a link's definition, which needs no blank line
    r"|(?P<other>\[\^[^\]\s]+\]|\{[#.:][^{}\n]*\})"  # a footnote's mark, or attributes
    r"|(?P<placeholder>\[\[[^\[\]\n]+\]\](?![(\[])|\{[\w:-]+\}`[^`]+`)"  # a wiki link, or a role
)
_FINISHED = regex.compile(r"[\p{Sentence_Terminal}:][\"'\p{Pf})]*\s*$")
_WORD = regex.compile(rf"[\w{OBJECT}]")
_SYNTAX = re.compile(r"[\\`*\[\]<>~$#+=-]|(?<![^\W_])_|_(?![^\W_])|!$|(?<=\d)[.)](?!\S)")
_STRUCTURE = re.compile(r'(?s)<code>.*?</code>|</?\w+|\b(?:href|src)="[^"]*"')


def read_markdown(text: str, job: Job) -> Document:
    return spliced(text, _Page(text, job).edits())


@cache
def _parser() -> MarkdownIt:
    parser = MarkdownIt("commonmark").enable(["table", "strikethrough"]).disable("text_join")
    parser.use(admon_plugin).use(dollarmath_plugin, allow_space=False, allow_digits=False)
    rules = parser.inline.ruler
    rules.before("escape", "extensions", _extension_rule)
    for name, rule in zip(rules.get_active_rules(), rules.getRules(""), strict=True):
        if name in ("backticks", "link", "image", "autolink", "escape", "math_inline"):
            rules.at(name, _noting_source(rule))
    return parser


def _extension_rule(state: StateInline, silent: bool) -> bool:
    if found := TEMPLATE.match(state.src, state.pos, state.posMax):
        token = template_token(found[0])
    elif found := _EXTENSIONS.match(state.src, state.pos, state.posMax):
        token = Token(found.lastgroup, found[0])
    else:
        return False
    if not silent:
        state.push("extension", "", 0).meta["token"] = token
    state.pos = found.end()
    return True


def _noting_source(rule: RuleFuncInlineType) -> RuleFuncInlineType:
    """markdown-it forgets how an inline element was written, so its last token is told here."""

    def noting(state: StateInline, silent: bool) -> bool:
        start, count = state.pos, len(state.tokens)
        if not rule(state, silent):
            return False
        if not silent and len(state.tokens) > count:
            token = state.tokens[-1]
            token.meta["source"] = state.src[start : state.pos]
            if state.src[start] == "[":
                token.meta["label_end"] = state.md.helpers.parseLinkLabel(state, start) - start
        return True

    return noting


class _Page:
    def __init__(self, text: str, job: Job) -> None:
        self.text, self.job = text, job
        self.lines, self.line_end = list(line_spans(text)), first_line_end(text)
        self.references: dict[str, Any] = {}  # the environment in which markdown-it keeps them
        self.reader = Reader(job.source)
        self.done = 0  # the end of the text that has been located

    def edits(self) -> Iterator[_Edit]:
        front_matter = _FRONT_MATTER.match(self.text)
        skipped = front_matter[0] if front_matter else ""
        if front_matter and front_matter[1] == "---":
            yield from _front_matter_edits(front_matter[2], front_matter.start(2))
        blanked = partial(re.sub, r"[^\r\n]", "")  # the lines keep their numbers
        body = _HIGHLIGHTED.sub(lambda code: blanked(code[0]), self.text[len(skipped) :])
        blocks = _parser().parse(blanked(skipped) + body, self.references)
        for parent, block in zip([None, *blocks], blocks, strict=False):
            if block.type == "html_block":
                yield from self._html_edits(block)
            elif block.type == "inline" and parent and parent.type != "admonition_title_open":
                yield from self._inline_edits(block, parent.type.removesuffix("_open"))

    def _html_edits(self, block: MarkdownToken) -> Iterator[_Edit]:
        if place := self._locate(block, block.content.strip(), is_cell=False):
            start, end, new_line = place
            new_line = new_line if ">" in new_line else "\n"  # only a quotation's marks are no HTML
            content = self.text[start:end].replace(new_line, "\n")
            self.reader.translate = translation_of
            passage = concatenated(self.reader.read(html_tokens(content, self.job)))
            markup = passage.then(html_markup).then(lambda text: text.replace("\n", new_line))
            if passage.messages:
                yield start, end, Entry(markup)

    def _inline_edits(self, block: MarkdownToken, kind: str) -> Iterator[_Edit]:
        is_cell = kind in ("th", "td")
        in_line = (lambda text: text.replace("|", "\\|")) if is_cell else str
        if not (place := self._locate(block, in_line(block.content), is_cell=is_cell)):
            return
        start, end, new_line = place
        tokens = list(self._tokens(block.children or []))
        self.reader.translate = partial(unwrapped, runs_on=_runs_on)
        paragraph = [Token("start", "", "markdown"), *tokens, Token("end", "", "markdown")]
        passage = concatenated(self.reader.read(paragraph))
        render = _parser().render if kind == "paragraph" else _parser().renderInline

        def structure(markdown: str) -> list[str]:
            return sorted(_STRUCTURE.findall(render(markdown, self.references)))

        def write(markdown: str | None, _: object) -> str:
            return in_line(markdown).replace("\n", new_line) if markdown else self.text[start:end]

        if passage.messages:
            spell = partial(_spelled, block.content, _escapes(tokens), structure)
            yield start, end, Entry(passage.then(spell), write, objection=_if_unwritable)

    def _locate(
        self, block: MarkdownToken, content: str, *, is_cell: bool
    ) -> tuple[int, int, str] | None:
        """Where a block's content starts and ends, and the line end and indent that continue it.

        Tokens only know their lines, but each line of content ends its line of the file.
        """
        if not block.map or not content:
            return None
        pieces = [each.strip(" \t") for each in content.split("\n")]
        starts = []
        for piece, (start, end) in zip(pieces, self.lines[block.map[0] :], strict=False):
            find = self.text.find if is_cell else self.text.rfind
            starts.append(find(piece, max(start, self.done), end))
        if -1 in starts:
            return None
        self.done = starts[-1] + len(pieces[-1])
        second = self.text[self.lines[block.map[0] + 1][0] : starts[1]] if starts[1:] else ""
        return starts[0], self.done, self.line_end + second

    def _tokens(self, children: Sequence[MarkdownToken]) -> Iterator[Token]:
        is_in_autolink = False
        for child in children:
            source = child.meta.get("source", child.markup)
            if child.markup == "autolink":
                is_in_autolink = child.type == "link_open"
            if is_in_autolink:
                continue
            if child.markup == "autolink":
                yield Token("placeholder", source)
            elif child.type == "text":
                pieces = regex.split(r"(^ +| +$)", child.content)
                yield from (Token("text", each, text=each) for each in pieces if each)
            elif child.type == "text_special":
                yield Token("text", child.markup, text=child.content)
            elif child.type == "softbreak":
                yield Token("text", "\n", text="\n")
            elif child.type == "hardbreak":
                yield Token("empty", "\\\n" if source else "  \n", "br")
            elif child.type == "html_inline":
                yield from html_tokens(child.content, self.job)
            elif child.type == "extension":
                yield child.meta["token"]
            elif child.type == "image":
                yield self._image(child)
            elif child.type == "link_open":
                yield Token("start", "[", "a")
            elif child.type == "link_close":
                yield Token("end", _destination(source, child.meta["label_end"]), "a")
            elif child.nesting:
                yield Token("start" if child.nesting > 0 else "end", child.markup, child.tag)
            else:
                yield Token("placeholder", source)

    def _image(self, image: MarkdownToken) -> Token:
        source = image.meta["source"]
        destination = _destination(source[1:], 1 + len(image.content))
        alt = concatenated(Reader("").read(self._tokens(image.children or [])))
        markup = alt.then(
            partial(marked_up, escape=lambda text: re.sub(r"[][\\]", r"\\\g<0>", text))
        )
        translated = markup.then(lambda text: f"![{text}{destination}") if alt.messages else None
        return Token("empty", source, "img", translated=translated)


def _destination(link: str, label_end: int) -> str:
    """A link from the end of its text. `[text]` gets a label, so that its text may change."""
    rest = link[label_end:]
    return f"]{link[:label_end]}]" if rest in ("]", "][]") else rest


def _runs_on(line: str, following: str) -> bool:
    """A line break is kept after a sentence, and around a line that has only images or signs."""
    has_words = bool(_WORD.search(line) and _WORD.search(following))
    return has_words and (following.lstrip()[0].islower() or not _FINISHED.search(line))


def _escapes(tokens: Sequence[Token]) -> dict[int, str]:
    """How the author wrote each character that is never written plainly, such as &nbsp;."""
    plain = {character for each in tokens if each.text == each.markup for character in each.text}
    return {
        ord(each.text): each.markup
        for each in tokens
        if len(each.text) == 1 and each.text not in plain and not each.text.isalnum()
    }


def _spelled(
    source: str, escapes: Mapping[int, str], structure: Callable[[str], list[str]], message: Message
) -> str | None:
    """The plainest Markdown for a translation that renders with the same elements as its source."""

    def cautious(text: str) -> str:
        return _SYNTAX.sub(r"\\\g<0>", text).replace("&", "&amp;")

    wanted = structure(source)
    attempts = (
        marked_up(message, lambda text: text.translate(escapes)),
        marked_up(message, cautious),
        marked_up([*map(_emphasis_as_html, message)], cautious),
    )
    return next((each for each in attempts if structure(each) == wanted), None)


def _emphasis_as_html(part: str | Inline) -> str | Inline:
    """Asterisks mark emphasis only beside certain characters, but a tag does so anywhere."""
    if isinstance(part, str) or not part.markup.startswith(("*", "_", "~")) or not part.name:
        return part
    return replace(part, markup=f"<{'/' * (part.role is Role.CLOSES)}{part.name}>")


def _if_unwritable(markdown: str | None) -> str | None:
    return None if markdown else "the translation would break the markup, so the source is kept"


def _front_matter_edits(text: str, offset: int) -> Iterator[_Edit]:
    """Translates the fields that readers see. Front matter that is not valid YAML stays."""
    try:
        root = yaml.compose(text, yaml.SafeLoader)
    except yaml.YAMLError:
        return
    for key, value in root.value if isinstance(root, yaml.MappingNode) else ():
        if str(key.value) in _READ_FIELDS and isinstance(value, yaml.ScalarNode):
            start = value.start_mark.index
            raw = text[start : value.end_mark.index].rstrip()
            passage = translation_of([value.value]).then(written).then(_yaml_scalar)
            if passage.messages and start > key.end_mark.index and not raw.startswith(("&", "!")):
                yield offset + start, offset + start + len(raw), Entry(passage, name=key.value)


def _yaml_scalar(text: str) -> str:
    is_plain = yaml.safe_dump([text], allow_unicode=True, width=2 * len(text) + 9) == f"- {text}\n"
    return text if is_plain else json.dumps(text, ensure_ascii=False)
