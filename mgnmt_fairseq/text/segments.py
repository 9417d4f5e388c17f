"""Taking a line apart into sentences, cutting those that are too long, and joining the results.

A layout is a list of odd length that joins up to the text. The sentences stand at its odd indices,
and the gaps between them, which are not translated, at the even ones.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

import regex
import sentencex

from mgnmt_fairseq.text.cleaning import visible
from mgnmt_fairseq.text.literals import LITERAL, may_have_literals, without_literals
from mgnmt_fairseq.text.messages import Inline, Message, Role, merged, written
from mgnmt_fairseq.text.scripts import UNSPACED, WIDE_PUNCTUATION

# In a line's shadow, which has the line's length, these hide the spans that no cut may fall in.
_WORDLIKE, _MARKUP = "X", "\x1f"
# While a message is split, a noncharacter keeps the place of each inline part. Text has none.
_INLINE = dict(zip(Role, "\ufdd8\ufdd9\ufdda\ufddb\ufddc", strict=True))
_ROLES = {char: role for role, char in _INLINE.items()}
_ANY_INLINE = regex.compile(f"([{''.join(_ROLES)}])")
_SHADOWS = {Role.PLACEHOLDER: _WORDLIKE, Role.BREAK: "\t"}
_BREAK = regex.compile(  # a block's tag, or a line break as source code writes it
    r"</?(?:p|div|li|[ou]l|d[dlt]|t[dhr]|t(?:able|head|body)|h[1-6]|title|blockquote|option)\b"
    r"|\\[nrt]$",
    regex.IGNORECASE,
)
# Three spaces part columns, as in a program's help.
_BLOCK = regex.compile(r"(?:(?! {3})[^\t\n\v\f\x85\u2028\u2029])+")
_LIST_MARKS = regex.compile(
    r"(?:\s*(?:[-*+>#\p{Pd}\u2022\u2023\u2043\u00b7\u25a0-\u25ff]+|\[[ xX]\]|"
    r"\d{1,3}(?:\.\d{1,3})*[.)]|\d{1,2}(?:\.\d{1,2}){2,}|\(?(?:\d{1,3}|[a-z]|[ivx]{2,4})\)|\[\d+\])"
    r"[^\S\x1f]+|\s*(?:[\u2022\u30fb]|\d{1,2}[\u3001\uff09](?!\d)|\uff08\d{1,2}\uff09)"
    r"|\s*-(?=\p{Lu}(?![,=]| -|  |$)))*"
)
_QUOTE_OR_BRACKET = regex.compile(r"[\"\p{Pi}\p{Pf}\p{Ps}\p{Pe}]|(?<!\w)'|'(?!\w)")
# Where sentencex cuts in languages whose abbreviations it does not know, and should not.
_NO_SENTENCE_START = regex.compile(
    r"(?<=(?:\b\p{Lu}|\b(?:MM|Mme|Mlle|Mr|Mrs|Ms|Dr|Dra|Prof|Sr|Sra|St))\. +)"
    r"|(?<=\b(?i:[aiz]u?m|zur|vom|beim|ins|de[mnrs]|die|das|(?:sein|ihr)e[mnrs]?) \d{1,3}\. )"
    r"|(?<=\b\d\d?\. )(?=\d)|(?<=[.?!])(?=[^\s\p{Han}])|[\p{Ll},;:]"
)
# A sentence may start in lower case after a word too long for an abbreviation, or as others do.
_SMALL_START = regex.compile(r"(?<=(?:\p{L}{6} ?\.|[?!]) )\p{Ll}")
_ANY_SMALL_START = regex.compile(r"(?<=(?:[^\s\d.]{2} ?\.|[?!]) \W?)\p{Ll}")
# What belongs to the next sentence, though it stands before the sentence's first word.
_OPENERS = regex.compile(
    r"(?r)(?:(?<=\s)(?:[\"'\p{Pi}\p{Pf}]+|\u00ab )|\p{Ps}"
    r"|(?<=[\u3002\uff01\uff1f])\p{Pi}|<[^/<>][^<>]*(?<!/)>|(?<=\s)\*+"
    rf"|{_INLINE[Role.OPENS]})*"
)
# Of the cuts in a long sentence, the best first: after a clause, between words, and at last
# between characters. None follows a full stop, which here ends an abbreviation.
_CUTS = [
    regex.compile(pattern)
    for pattern in (
        r"(?!\.)\p{Terminal_Punctuation}(?: |(?<=[^\p{ASCII}])(?=\w))",
        r"(?<![\d.]) |(?<=\d) (?=\w{5})(?!\d)|\u200b",
        r"\d[\d.,]*|\X",
        r"(?s).",
    )
]
_INNER_END = regex.compile(r"[\p{Sentence_Terminal};\u037e\u0f0d\u17d4\u2026]\W{0,200}\w")
_CJK = rf"\p{{Han}}\p{{Hiragana}}\p{{Katakana}}{WIDE_PUNCTUATION}"
_BOTH_CJK = regex.compile(rf"[{_CJK}]{{2}}|[\u3001\u3002\uff01\uff0c\uff1f].")
_BOTH_UNSPACED = regex.compile(rf"[{UNSPACED}]{{2}}")
_LETTER = regex.compile(r"\p{L}")


def has_words(text: str) -> bool:
    return _LETTER.search(without_literals(text)) is not None


def split_sentences(line: str, language: str) -> list[str]:
    """`language` is a bare code, such as de. Indents, list marks, tabs and breaks are gaps."""
    shadow = _shadow(line)
    places: list[tuple[int, int]] = []
    for block in _BLOCK.finditer(shadow):
        marks = _LIST_MARKS.match(shadow, *block.span())
        start = marks.end() if marks else block.start()
        starts = _sentence_starts(line[start : block.end()], shadow[start : block.end()], language)
        places += pairwise([start, *(start + each for each in starts), block.end()])
    return _with_gaps(line, places)


def cut_to_fit(sentence: str, fits: Callable[[str], bool]) -> list[str]:
    """Cuts a sentence in halves until each part `fits` or cannot be cut."""
    if fits(sentence):
        return ["", sentence, ""]
    shadow = _shadow(sentence)
    inside = {at for span in LITERAL.finditer(sentence) for at in range(*span.span())[1:]}

    def halves(start: int, end: int) -> Iterator[tuple[int, int]]:
        if not fits(sentence[start:end].strip()):
            margin = 0.1 * (end - start)
            for rank, pattern in enumerate(_CUTS, start=1):
                ends = (cut.end() for cut in pattern.finditer(shadow, start, end))
                low, high = (start + margin, end - margin) if rank < len(_CUTS) else (start, end)
                if cuts := [cut for cut in ends if low < cut < high and cut not in inside]:
                    middle = min(cuts, key=lambda cut: abs(2 * cut - start - end))
                    yield from (*halves(start, middle), *halves(middle, end))
                    return
        yield start, end

    return _with_gaps(sentence, list(halves(0, len(sentence))))


def split_message(
    message: Message, language: str, fits: Callable[[Message], bool] = lambda _: True
) -> tuple[list[Message], bool]:
    """Splits a message into sentences, and says whether any was cut further because of `fits`."""
    inlines = [part for part in message if isinstance(part, Inline)]
    line = "".join(visible(p) if isinstance(p, str) else _INLINE[p.role] for p in message)
    if not has_words(line):
        return [message if line.strip() else merged([line])], False

    def part_fits(part: str) -> bool:
        return fits(
            _inflated(part, (Inline("", _ROLES[char]) for char in _ANY_INLINE.findall(part)))
        )

    indent, *rest = split_sentences(line, language)
    layout = [indent]
    for sentence, gap in zip(rest[::2], rest[1::2], strict=True):
        before, *parts = cut_to_fit(sentence, part_fits)
        layout[-1] += before
        layout += parts
        layout[-1] += gap
    unused = iter(inlines)
    return [_inflated(part, unused) for part in layout], len(layout) > 1 + len(rest)


def rejoin(layout: Sequence[Message], translations: Sequence[Message]) -> Message:
    """Puts the translations between the gaps, with a space there only if their script has one."""
    parts = list(layout[0])
    for index, translation in enumerate(translations):
        if index:
            before, gap, after = map(written, layout[2 * index - 1 : 2 * index + 2])
            target = written(translations[index - 1])[-1:] + written(translation)[:1]
            is_space = tuple(layout[2 * index]) in ((), (" ",))
            parts += [_gap(gap, before[-1:] + after[:1], target)] if is_space else layout[2 * index]
        parts += translation
    return merged([*parts, *layout[-1]] if translations else parts)


def _inflated(text: str, inlines: Iterator[Inline]) -> Message:
    return merged(next(inlines) if part in _ROLES else part for part in _ANY_INLINE.split(text))


def _gap(gap: str, source: str, target: str) -> str:
    """`source` and `target` are the two characters around the gap on either side."""
    if len(source + target) < 4:
        return gap
    if _BOTH_CJK.match(target):
        return gap if _BOTH_CJK.match(source) else ""
    if _BOTH_UNSPACED.match(target):  # where a space ends a clause
        is_clause_end = not source[0].isalnum() and not _BOTH_UNSPACED.match(source)
        return " " if is_clause_end else gap if _BOTH_UNSPACED.match(source) else ""
    return " "


def _shadow(line: str) -> str:
    def hide(span: regex.Match[str]) -> str:
        if _BREAK.match(span[0]):
            return "\t" * len(span[0])
        if span.lastgroup in ("tag", "emoji"):
            return _MARKUP * len(span[0])
        return (_WORDLIKE + "x" * len(span[0]))[: len(span[0])]

    if not may_have_literals(line):
        return line
    shadow = LITERAL.sub(hide, line)
    shadow = _ANY_INLINE.sub(lambda char: _SHADOWS.get(_ROLES[char[0]], _MARKUP), shadow)
    is_table_row = shadow.lstrip().startswith("|")
    return shadow.replace("|", "\t") if is_table_row else shadow.replace(" | ", " \t ")


def _sentence_starts(text: str, shadow: str, language: str) -> Iterator[int]:
    """Where each sentence after the first starts.

    Quotation marks are hidden from the splitter, because a model would drop quoted sentences too.
    """
    if not _INNER_END.search(shadow):
        return
    bare = _QUOTE_OR_BRACKET.sub(" ", shadow).replace(_MARKUP, " ").replace("*", " ")
    small = _ANY_SMALL_START if regex.match(r"\W*\p{Ll}", bare) else _SMALL_START
    bare, end = small.sub(lambda letter: letter[0].upper()[0], bare), 0
    for sentence in sentencex.segment(language, bare):
        first = bare.find(sentence.strip(), end)
        if 0 < end <= first and not _NO_SENTENCE_START.match(bare, first):
            openers = _OPENERS.match(text, end, first)
            yield openers.start() if openers else first
        end = max(end, first + len(sentence.strip()))


def _with_gaps(text: str, places: Sequence[tuple[int, int]]) -> list[str]:
    """Makes the layout. A part without words joins the gaps, and so does white space."""
    parts, done = [], 0
    for start, end in places:
        if has_words(part := text[start:end]):
            start, part = end - len(part.lstrip()), part.strip()
            parts += [text[done:start], part]
            done = start + len(part)
    return [*parts, text[done:]]
