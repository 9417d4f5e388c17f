"""A sentence while parts of it are being hidden, and the masked sentence that it ends as."""

from bisect import bisect_right
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from enum import IntEnum, auto
from itertools import accumulate, pairwise

import regex

from mgnmt_fairseq.text.checks import Checker, Fault
from mgnmt_fairseq.text.literals import Shortcut
from mgnmt_fairseq.text.messages import Inline, Message, Part, Role, merged, partners, written
from mgnmt_fairseq.text.subwords import PLACEHOLDERS
from mgnmt_fairseq.text.words import Alphabet, Style

# In a draft, a character for private use keeps the place of each placeholder or tag.
FIRST_HIDDEN = 0x100000
HIDDEN = r"[\U00100000-\U0010ffff]"
_HIDDEN = regex.compile(f"({HIDDEN})")
_WORDS_MEET = regex.compile(rf"[\w\p{{Terminal_Punctuation}}](?:[^\W\p{{Lo}}]|{HIDDEN})")

Edit = tuple[int, int, str]  # A start, an end, and the text that replaces what is between them.


class Kind(IntEnum):
    """What a placeholder stands for. Several that are joined have the last of their kinds."""

    NAME = auto()  # It follows the sentence into capitals.
    TERM = auto()
    VARIABLE = auto()
    NUMBER = auto()
    TOKEN = auto()  # Whatever touched it would become part of it, as with a path or a link.


class Markup(Inline):
    """An inline part that the masker has found in the text, and gives back as text."""


@dataclass(frozen=True)
class Placeholder:
    parts: Message
    kind: Kind


@dataclass(frozen=True)
class Tag:
    """An inline part with its `offset` and its spaces, which it gets when it is taken out."""

    inline: Inline
    offset: int = -1
    space_before: bool = False
    space_after: bool = False
    parts_words: bool = False  # It took the place of a space, as a dash or a line break does.

    @property
    def part(self) -> Part:
        return self.inline.markup if isinstance(self.inline, Markup) else self.inline


@dataclass(frozen=True)
class Masked:
    """`text` has the n-th of `PLACEHOLDERS` for its n-th placeholder, as far as there are any."""

    text: str
    placeholders: tuple[Placeholder, ...]
    tags: tuple[Tag, ...]
    style: Style
    shortcut: Shortcut | None
    checker: Checker


class Draft:
    def __init__(self, sentence: Message, alphabet: Alphabet) -> None:
        self.alphabet, self.tags = alphabet, list[Tag]()
        self.hidden: list[Placeholder | Tag] = []
        self.text = "".join(map(self._flattened, sentence))

    def hide(self, what: Placeholder | Tag) -> str:
        self.hidden.append(what)
        return chr(FIRST_HIDDEN + len(self.hidden) - 1)

    def hide_tag(self, markup: str, role: Role = Role.STANDALONE, name: str = "") -> str:
        return self.hide(Tag(Markup(self.alphabet.decode(markup), role, f" {name}")))

    def hide_text(self, text: str, kind: Kind) -> str:
        """Makes one placeholder of `text` and of all that is hidden in it."""
        return self.hide(Placeholder(merged(self._parts(text)), kind))

    def placeholders(self, text: str) -> list[Placeholder]:
        hidden = map(self._behind, _HIDDEN.findall(text))
        return [each for each in hidden if isinstance(each, Placeholder)]

    def sub(self, pattern: regex.Pattern[str], change: Callable[[regex.Match[str]], str]) -> None:
        self.edit((each.start(), each.end(), change(each)) for each in pattern.finditer(self.text))

    def edit(self, edits: Iterable[Edit]) -> None:
        """Applies edits that are in order. A tag inside one moves to its edge."""
        edits = [(start, end, new) for start, end, new in edits if new != self.text[start:end]]
        if not edits:
            return
        ends = [0, *(end for _, end, _ in edits)]
        shifts = [0, *accumulate(len(new) - (end - start) for start, end, new in edits)]

        def moved(tag: Tag) -> Tag:
            done, offset = bisect_right(ends, tag.offset) - 1, tag.offset
            if done < len(edits) and offset > edits[done][0]:
                start, _, new = edits[done]
                offset = start + len(new) * (tag.inline.role is not Role.OPENS)
            return replace(tag, offset=offset + shifts[done])

        self.tags = [*map(moved, self.tags)]
        kept = (self.text[at:start] + new for at, (start, _, new) in zip(ends, edits, strict=False))
        self.text = "".join(kept) + self.text[ends[-1] :]

    def copy(self, spans: Iterable[tuple[int, int]], kind: Kind | None = None) -> None:
        """Hides each span behind a placeholder, by default of the kind of those within it."""
        self.edit([edit for span in list(spans) for edit in self.copied(*span, kind)])

    def take_out_tags(self) -> None:
        """Moves the hidden tags from the text to `tags`, and leaves single spaces behind."""
        if not any(isinstance(self._behind(char), Tag) for char in _HIDDEN.findall(self.text)):
            return
        earlier, self.tags = self.tags, []
        self.edit((tag.offset, tag.offset, self.hide(tag)) for tag in earlier)
        pieces, plain = _HIDDEN.split(self.text), ""
        for index, piece in enumerate(pieces):
            if index % 2 == 0 or not isinstance(tag := self._behind(piece), Tag):
                plain += piece.lstrip(" ") if plain[-1:] in ("", " ") else piece
            elif tag.offset >= 0:
                self.tags.append(replace(tag, offset=len(plain)))
            else:
                before, after = pieces[index - 1][-1:], pieces[index + 1][:2]
                if before == " " and after in (".", ",", ". ", ", "):
                    plain = plain.rstrip()
                # A pair of tags within a word, as in <b>B</b>old, does not part it.
                role, last = tag.inline.role, self.tags[-1:] if not before else []
                is_in_word = role is not Role.STANDALONE and plain[-1:].isalnum()
                is_in_word &= all(each.inline.role is role for each in last)
                parts = not is_in_word and bool(plain and _WORDS_MEET.match(plain[-1] + after))
                self.tags.append(
                    Tag(tag.inline, len(plain), before == " ", after[:1] == " ", parts)
                )
                plain += " " * parts
        self.text = plain.rstrip()

    def finished(
        self, style: Style, shortcut: Shortcut | None, waived: Collection[Fault]
    ) -> Masked:
        symbols, placeholders = iter(PLACEHOLDERS), tuple(self.placeholders(self.text))
        text = _HIDDEN.sub(lambda _: next(symbols, PLACEHOLDERS[-1]), self.text)
        checker = Checker(text, [written(each.parts) for each in placeholders], waived)
        return Masked(text, placeholders, tuple(self.tags), style, shortcut, checker)

    def copied(self, start: int, end: int, kind: Kind | None) -> Iterator[Edit]:
        """The tags within the span go with it, as in 10<sup>2</sup>. A half of a pair cuts it."""
        near = [tag for tag in self.tags if start <= tag.offset <= end]
        inner = {at for at, tag in enumerate(near) if start < tag.offset < end}
        pairs = partners([tag.inline for tag in near])
        halves = {at for at in inner - set(pairs) if near[at].inline.role is not Role.STANDALONE}
        if not halves:
            inner |= {pairs[at] for at in inner if at in pairs}
        taken = [] if halves else [near[at] for at in sorted(inner)]
        self.tags = [tag for tag in self.tags if not any(tag is each for each in taken)]
        for low, high in pairwise(
            sorted({start, end, *(near[at].offset for at in inner if halves)})
        ):
            text = self.text[low:high]
            for tag in reversed(taken):
                before, after = text[: tag.offset - low], text[tag.offset - low :]
                after = after.removeprefix(" " * tag.parts_words)
                space = " " * (tag.space_after and after[:1] not in ("", " "))
                text = before + self.hide(tag) + space + after
            kinds = [each.kind for each in self.placeholders(text)]
            spaces = len(text) - len(text.lstrip(" ")), len(text) - len(text.rstrip(" "))
            if text.strip(" "):
                hidden = self.hide_text(text.strip(" "), kind or max(kinds, default=Kind.TOKEN))
                yield low + spaces[0], high - spaces[1], hidden

    def _flattened(self, part: Part) -> str:
        if isinstance(part, str):  # The user's own characters for private use are copied.
            return _HIDDEN.sub(lambda char: self.hide(Placeholder([char[0]], Kind.TERM)), part)
        is_read = part.role is Role.PLACEHOLDER
        return self.hide(Placeholder([part], Kind.VARIABLE) if is_read else Tag(part))

    def _parts(self, text: str) -> Iterator[Part]:
        for index, piece in enumerate(_HIDDEN.split(text)):
            if index % 2 == 0:
                yield self.alphabet.decode(piece)
            elif isinstance(hidden := self._behind(piece), Tag):
                yield hidden.part
            else:
                yield from hidden.parts

    def _behind(self, char: str) -> Placeholder | Tag:
        return self.hidden[ord(char) - FIRST_HIDDEN]
