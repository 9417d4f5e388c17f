"""HTML: text and the attributes that people read are translated, and all else stays as it is."""

import html
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from html.parser import HTMLParser
from itertools import accumulate, pairwise
from typing import Literal, NamedTuple

from babel import Locale, UnknownLocaleError

from mgnmt_fairseq.documents.document import (
    Document,
    Entry,
    Job,
    Passage,
    concatenated,
    fixed,
    gathered,
    is_translatable,
    marked_up,
    readable,
    translation_of,
    with_nested,
)
from mgnmt_fairseq.text.languages import misfit
from mgnmt_fairseq.text.messages import Inline, Message, Part, Role, partners

START = re.compile(r"(?i)\s*(<\?xml[^>]*>\s*)?<(!doctype html|html[\s>])")
DECLARED_ENCODING = re.compile(r"""(?is).{0,1024}?<meta[^>]*charset=["']?([\w.-]+)""")


def _names(names: str) -> frozenset[str]:
    return frozenset(names.split())


_RAW_TEXT = _names("script style textarea xmp iframe noembed noframes")
_UNTRANSLATED = _RAW_TEXT | _names("code kbd samp var pre svg math rt rp")
_VOID = _names("area base br col embed hr img input link meta source track wbr")
_UNREAD = _names("svg rt rp")  # Any other untranslated element is a word of its sentence.
# Any element but these ends a sentence.
_INLINE = _names(
    "a abbr b bdi bdo big cite code data del dfn em font i img ins kbd mark math q rb rp rt ruby s "
    "samp small span strike strong sub sup svg time tt u var wbr"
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
    **dict.fromkeys(("rt", "rp"), _names("rb rt rp")),
    "head": _names("body"),
    **dict.fromkeys(("dt", "dd"), _names("dt dd")),
    **dict.fromkeys(("td", "th"), _names("td th tr tbody tfoot")),
    "tr": _names("tr tbody tfoot"),
    **dict.fromkeys(("thead", "tbody"), _names("tbody tfoot")),
}
_READ_ATTRIBUTES = _names(
    "alt title placeholder label aria-label aria-description aria-placeholder"
)
_READ_METADATA = re.compile(r"(?i)(og:|twitter:)?(description|title|image:alt)|keywords")
_ATTRIBUTE = re.compile(r"""\s([^\s"'<>/=]+)\s*=\s*("[^"]*"|'[^']*'|[^\s>]+)""")
_SPACES = re.compile(r"[ \t\r\n\f]+")
# The variables, statements and comments of Django, Jinja, Liquid, Mustache and ERB.
TEMPLATE = re.compile(
    r"(?s)(\{\{\{?(?:(?!</|\{\{).){0,2000}?\}\}+|\{%(?:(?!</script|\{%).){0,2000}?%\}"
    r"|\{#(?:(?!</style|\{#).){0,2000}?#\}|<%(?:(?!<%).){0,2000}?%>)"
)
_TEMPLATE_VARIABLE = re.compile(r"\{\{(?![#/^<%!]|\s*(else|end)\b)|<%=|<\?=")
_MENTION_OR_ADDRESS = re.compile(r"[@#]\S+|https?://\S+")


@dataclass(frozen=True)
class Token:
    """A piece of HTML, or of Markdown, which has the same structure."""

    kind: Literal["start", "end", "empty", "text", "placeholder", "break", "other"]
    markup: str
    name: str = ""  # of its element
    text: str = ""  # what a token of text reads as
    attributes: Mapping[str, str] = field(default_factory=dict)
    translated: Passage[str] | None = None  # its new markup, if that holds text of its own


_ROLES = {
    "start": Role.OPENS,
    "end": Role.CLOSES,
    "placeholder": Role.PLACEHOLDER,
    "break": Role.BREAK,
}


def read_html(text: str, job: Job) -> Document:
    runs = Reader(job.source).read(html_tokens(text, job))
    return Document(Entry(run.then(html_markup)) for run in runs)


def html_markup(message: Message, *, quote: str = "") -> str:
    def escaped(text: str) -> str:
        text = html.escape(text, quote=False).replace("\xa0", "&nbsp;")
        return text.replace(quote, html.escape(quote)) if quote else text

    return marked_up(message, escaped)


class _Tokenizer(HTMLParser):
    """Finds where each token starts. Its markup then runs up to the next token."""

    CDATA_CONTENT_ELEMENTS = tuple(_RAW_TEXT)  # type: ignore[misc]

    def __init__(self) -> None:
        super().__init__()
        self.found: list[tuple[tuple[int, int], Token]] = []
        self.add(Token("other", ""))

    def add(self, token: Token) -> None:
        self.found.append((self.getpos(), token))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        values = {name: value or "" for name, value in reversed(attrs)}
        self.add(Token("empty" if tag in _VOID else "start", "", tag, attributes=values))

    def handle_endtag(self, tag: str) -> None:
        position, last = self.found[-1]
        if position == self.getpos() and last.name == tag:  # the tag closes itself
            self.found[-1] = position, replace(last, kind="empty")
        else:
            self.add(Token("end", "", tag))

    def handle_data(self, data: str) -> None:
        if self.found[-1][1].kind != "text":
            self.add(Token("text", ""))

    def handle_comment(self, data: str) -> None:
        self.add(Token("other", ""))

    handle_decl = handle_pi = unknown_decl = handle_comment  # type: ignore[assignment]


def html_tokens(text: str, job: Job) -> Iterator[Token]:
    """The tokens whose markup makes up `text`. A tag or a script that never ends is the last."""
    tokenizer = _Tokenizer()
    # The parser must not see a template's quotation marks and angle brackets.
    hidden = TEMPLATE.sub(lambda found: re.sub("[<>\"']", " ", found[0]), text)
    try:
        tokenizer.feed(hidden + "\n")  # without the line end, it would wait for the rest of "R&D"
    except AssertionError:  # its way of refusing a section such as <![x[
        raise ValueError(f"line {tokenizer.getpos()[0]}: this is not valid HTML") from None
    tokenizer.add(Token("other", ""))
    line_starts = [0, *accumulate(len(line) + 1 for line in text.split("\n"))]
    offsets = [line_starts[line - 1] + column for (line, column), _ in tokenizer.found]
    tokens = [
        replace(token, markup=text[start:end])
        for (_, token), (start, end) in zip(
            tokenizer.found, pairwise([*offsets, len(text)]), strict=True
        )
        if text[start:end]
    ]
    for token, following in pairwise([*tokens, Token("other", "")]):
        if token.kind == "text":
            yield from _text_tokens(token.markup)
        elif token.kind in ("start", "empty"):
            token = _with_submitted_value(token, following)
            yield _with_translated_attributes(_with_language(token, job))
        else:
            yield template_token(token.markup) if token.markup.startswith("<?=") else token


def _text_tokens(markup: str) -> Iterator[Token]:
    for number, piece in enumerate(TEMPLATE.split(markup)):
        if number % 2:
            yield template_token(piece)
            continue
        for each in filter(None, piece.partition(piece.strip() or piece) if piece else ()):
            text = html.unescape(each.replace("</>", ""))  # browsers skip that tag
            yield Token("text", each, text=_SPACES.sub(" ", text))


def template_token(markup: str) -> Token:
    """A variable is a word of its sentence, and no sentence runs across a statement."""
    return Token("placeholder" if _TEMPLATE_VARIABLE.match(markup) else "break", markup)


def _written_attributes(tag: str) -> dict[str, tuple[int, int]]:
    """Where the value of each attribute stands in a start tag, with its quotation marks."""
    hidden = TEMPLATE.sub(lambda found: "x" * len(found[0]), tag)
    return {each[1].lower(): each.span(2) for each in _ATTRIBUTE.finditer(hidden)}


def _with_attribute(token: Token, name: str, value: str) -> Token:
    tag, new = token.markup, f'"{html.escape(value)}"'
    if name in (spans := _written_attributes(tag)):
        start, end = spans[name]
    else:
        start = end = len(tag[:-1].removesuffix("/").rstrip())
        new = f" {name}={new}"
    return replace(token, markup=tag[:start] + new + tag[end:])


def _with_submitted_value(token: Token, following: Token) -> Token:
    """A form submits the text of an <option> that has no value, so that text becomes its value."""
    if token.name != "option" or "value" in token.attributes or following.kind != "text":
        return token
    text = "".join(each.text or each.markup for each in _text_tokens(following.markup)).strip(" ")
    return _with_attribute(token, "value", text) if is_translatable([text]) else token


def _with_language(token: Token, job: Job) -> Token:
    """Gives the target's language and direction to the page, and to what names the source's."""
    names = [name for name in ("lang", "xml:lang") if name in token.attributes]
    language = token.attributes[names[0]] if names else ""
    is_ours = token.name == "html" or (language and misfit(job.source, language))
    if not job.target or not is_ours or "{" in language or _says_translate(token) is False:
        return token
    for name in names or ["lang"]:
        token = _with_attribute(token, name, job.target_tag)
    direction = _text_direction(job.target)
    if direction and token.attributes.get("dir", "ltr").lower() in {"ltr", "rtl"} - {direction}:
        token = _with_attribute(token, "dir", direction)
    return token


def _text_direction(language: str) -> str | None:
    try:
        return Locale.parse(language.replace("-", "_")).text_direction
    except (ValueError, UnknownLocaleError):
        return None


def _with_translated_attributes(token: Token) -> Token:
    get, tag = token.attributes.get, token.markup
    names = set(_READ_ATTRIBUTES & token.attributes.keys())
    if token.name == "meta" and _READ_METADATA.fullmatch(get("name") or get("property", "")):
        names.add("content")
    # The label of a submit button is also its value, which the form sends if it has a name.
    buttons = ("button", "reset") if get("name") else ("button", "reset", "submit")
    if token.name == "input" and get("type", "").lower() in buttons:
        names.add("value")
    if not names or token.name in ("link", "style"):  # their title names a style sheet
        return token
    passages, done = [], 0
    for start, end in sorted(s for name, s in _written_attributes(tag).items() if name in names):
        passages += [fixed(tag[done:start]), _attribute_value(tag[start:end])]
        done = end
    return replace(token, translated=gathered([*passages, fixed(tag[done:])]).then("".join))


def _attribute_value(markup: str) -> Passage[str]:
    quote, inner = (markup[0], markup[1:-1]) if markup[0] in "\"'" else ('"', markup)
    value = concatenated(Reader("").read(_text_tokens(inner)))
    quoted = value.then(partial(html_markup, quote=quote)).then(lambda text: quote + text + quote)
    return quoted if value.messages else fixed(markup)


def _says_translate(token: Token) -> bool | None:
    """Whether a start tag's attributes ask for translation or forbid it, if they do either."""
    get = token.attributes.get
    unsaid = False if "notranslate" in get("class", "").split() else None
    return {"no": False, "yes": True, "": True}.get(get("translate", "?").lower(), unsaid)


class _Element(NamedTuple):
    name: str
    translate: bool
    first_piece: int  # counted from the start of the document


class _Piece(NamedTuple):
    part: Part
    markup: str


class Reader:
    """Gathers tokens into runs of text and inline elements, and makes a passage of each run."""

    def __init__(
        self, source: str, translate: Callable[[Message], Passage[Message]] = translation_of
    ) -> None:
        self.source, self.translate = source, translate
        self.passages: list[Passage[Message]] = []
        self.run: list[_Piece] = []
        self.run_start = 0  # the number of pieces before the run
        self.nested: dict[Inline, Passage[Message]] = {}  # the run's tags with text of their own
        self.stack = [_Element("", True, -1)]
        self.open_names = Counter[str]()

    def read(self, tokens: Iterable[Token]) -> list[Passage[Message]]:
        """A passage for each run. The elements that are left open stay open for the next call."""
        for token in tokens:
            self._add(token)
        self._end_run()
        passages, self.passages = self.passages, []
        return passages

    @property
    def _top(self) -> _Element:
        return self.stack[-1]

    def _add(self, token: Token) -> None:
        while token.kind in ("start", "empty") and token.name in _ENDED_BY.get(self._top.name, ()):
            self._close()
        closes = token.kind == "end" and self.open_names[token.name] > 0
        while closes and self._top.name != token.name:
            self._close()
        is_block = token.kind == "break" or (bool(token.name) and token.name not in _INLINE)
        starts_block = is_block and self._top.translate
        if starts_block or self._is_next_link(token):
            self._end_run()
        self._append(token)
        if token.kind == "start":
            self._open(token)
        elif closes:
            self._close()
        if starts_block or (is_block and self._top.translate):
            self._end_run()

    def _append(self, token: Token) -> None:
        if token.kind == "text" and self._top.translate:
            self.run.append(_Piece(token.text, token.markup))
            return
        role = _ROLES.get(token.kind, Role.STANDALONE) if self._top.translate else Role.BREAK
        inline = Inline(token.markup, role, token.name)
        self.run.append(_Piece(inline, token.markup))
        if token.translated and self._translates(token):
            self.nested[inline] = token.translated.then(lambda tag: [replace(inline, markup=tag)])

    def _translates(self, token: Token) -> bool:
        """Whether an element is to be translated. One in a third language is a quotation."""
        if (said := _says_translate(token)) is not None:
            return said
        language = token.attributes.get("lang", "")
        names_language = self.source and token.name != "html" and language and "{" not in language
        return self._top.translate and not (names_language and not misfit(self.source, language))

    def _is_next_link(self, token: Token) -> bool:
        """Links with only white space between them are a menu, not a sentence."""
        if (token.kind, token.name) != ("start", "a"):
            return False
        before = [each.part for each in self.run[-2:] if not each.markup.isspace()]
        return any(
            isinstance(last, Inline) and (last.role, last.name) == (Role.CLOSES, "a")
            for last in before[-1:]
        )

    def _open(self, token: Token) -> None:
        is_asked = _says_translate(token) and token.name not in _RAW_TEXT
        translate = self._translates(token) and bool(is_asked or token.name not in _UNTRANSLATED)
        place = self.run_start + len(self.run) - 1
        if translate and not self._top.translate:  # translate="yes" within translate="no"
            self._end_run()
        self.stack.append(_Element(token.name, translate, place))
        self.open_names[token.name] += 1

    def _close(self) -> None:
        element = self.stack.pop()
        name = element.name
        self.open_names[name] -= 1
        start = element.first_piece - self.run_start  # negative if a run has ended within it
        if element.translate != self._top.translate:
            if start >= 0 and not element.translate:
                self._join_from(start, Role.STANDALONE if name in _UNREAD else Role.PLACEHOLDER)
            else:
                self._end_run()
        elif start >= 0 and element.translate and name in ("a", "sup"):
            content = [each.part for each in self.run[start:]]
            if name == "sup" and not is_translatable(content):
                self._join_from(start, Role.STANDALONE)  # a footnote's number is not read
            elif name == "a" and _MENTION_OR_ADDRESS.fullmatch(readable(content)):
                self._join_from(start, Role.PLACEHOLDER)

    def _join_from(self, start: int, role: Role) -> None:
        markup = "".join(each.markup for each in self.run[start:])
        self.run[start:] = [_Piece(Inline(markup, role), markup)]

    def _end_run(self) -> None:
        run, nested, self.run, self.nested = self.run, self.nested, [], {}
        self.run_start += len(run)
        parts = [each.part for each in run]
        kept = [Inline(m, Role.BREAK) if isinstance(part, str) else part for part, m in run]
        if is_translatable(parts):
            start, end = _core(parts)
            sentences = self.translate(parts[start:end])
            passage = concatenated([fixed(kept[:start]), sentences, fixed(kept[end:])])
        else:
            passage = fixed(kept)
        if run:
            self.passages.append(with_nested(passage, nested))


def _core(run: Sequence[Part]) -> tuple[int, int]:
    """Where a run's sentences start and end. The white space and tags around keep their layout."""
    other_half = partners(run)

    def is_outer(index: int) -> bool:
        if isinstance(part := run[index], str):
            return part.isspace()
        return part.role is not Role.PLACEHOLDER and not start <= other_half.get(index, -1) < end

    start, end = 0, len(run)
    while True:
        if is_outer(start):
            start += 1
        elif is_outer(end - 1):
            end -= 1
        elif other_half.get(start) == end - 1:
            start, end = start + 1, end - 1
        else:
            return start, end
