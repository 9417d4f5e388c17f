"""Getting plain sentences back from text that was escaped, cut into subwords or set in paragraphs.

Each such decision is made for a whole file, from its first lines: one odd line is just text.
This module also knows the lines that corpora have in place of sentences.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from html import unescape

import regex

from mgnmt_fairseq.text.files import MAX_LINE_LENGTH
from mgnmt_fairseq.text.languages import primary_code

SAMPLE_LINES = 1000

_LONGEST_SENTENCE = 1000  # characters; a longer line is taken for a paragraph in any file
_MOSES_ESCAPE = re.compile(r"&(?:apos|quot|amp|lt|gt|#91|#93|#124|#39);")
_BPE_JOINT = re.compile(r"(?<=\S)@@(?: |$)")
_SENTENCE_END = regex.compile(r"\p{Sentence_Terminal}[\p{Pe}\p{Pf}\p{Pi}\"']*\s*$")

_TAG = re.compile(r"</\w+>|<\w+ [\w:]+ ?=[^<>]*>|<range>")
_HEADER_FIELD = re.compile(
    r"<(url|keywords|speaker|talkid|title|description|reviewer|translator|transcript|author|date"
    r"|docid|genre|language|licen[cs]e)(?: [^<>]*)?>(?:.*</\1>)?",
    re.IGNORECASE,
)
# What databases, spreadsheets and data frames write in an empty cell, even if it was tokenised.
_NO_VALUE = re.compile(
    r"(?i:(?:_ ?)+(?:null|none|empty|missing|untranslated)(?: ?_)+)|\\N|NULL|NaN|<NA>"
    r"|#(?:N/A|VALUE!|REF!|NAME\?|NULL!|ERROR!)"
)
# These are also words, so they stand for nothing only beside a whole sentence.
_PERHAPS_NO_VALUE = re.compile(
    r"\W*(?:null|none|nil|nan|n/?a|empty|blank|missing|undefined|untranslated|todo|tbd|0)?\W*",
    re.IGNORECASE,
)
_LONGEST_NO_VALUE, _SHORTEST_SENTENCE = 24, 20  # characters


def is_tag(text: str) -> bool:
    """Whether a line is a tag between documents, as in Europarl or a dump of Wikipedia."""
    return bool(_TAG.fullmatch(text))


def is_metadata(text: str) -> bool:
    """Whether a line is a field of a document's header, as IWSLT has before each talk."""
    return bool(_HEADER_FIELD.fullmatch(text))


def stands_for_nothing(text: str, translation: str = "") -> bool:
    """Whether a cell is empty, or says that it is."""
    if len(text) > _LONGEST_NO_VALUE:
        return False
    if not text or _NO_VALUE.fullmatch(text):
        return not (text == translation and text.isalpha())  # a glossary may keep NULL as it is
    return len(translation) >= _SHORTEST_SENTENCE and bool(_PERHAPS_NO_VALUE.fullmatch(text))


@dataclass(frozen=True)
class _Preprocessing:
    name: str
    shows_in: Callable[[Sequence[str]], bool]
    undo: Callable[[str], str]


def _is_escaped(lines: Sequence[str]) -> bool:
    """Escaping leaves none of these marks bare, unlike text that is about HTML."""
    has_bare = any(re.search('[&<>"]', _MOSES_ESCAPE.sub("", line)) for line in lines)
    return not has_bare and any(map(_MOSES_ESCAPE.search, lines))


_PREPROCESSING = (
    _Preprocessing(
        "subwords marked with @@",
        lambda lines: 10 * sum(bool(_BPE_JOINT.search(line)) for line in lines) > len(lines),
        lambda line: _BPE_JOINT.sub("", line),
    ),
    _Preprocessing(
        "subwords marked with ▁",
        lambda lines: 2 * sum(line.startswith("▁") for line in lines) > len(lines),
        lambda line: line.replace(" ", "").replace("▁", " "),
    ),
    _Preprocessing(
        "escapes such as &apos; or &amp;",
        _is_escaped,
        lambda line: _MOSES_ESCAPE.sub(lambda m: unescape(m[0]), line).replace(" @-@ ", "-"),
    ),
)


def restorer(sample: Sequence[str], name: str, note: Callable[[str], None]) -> Callable[[str], str]:
    """A function that undoes whatever another toolkit has done to the text of `sample`."""
    lines, steps = [line for line in sample if line.strip()], []
    for step in _PREPROCESSING:
        if step.shows_in(lines):
            note(f"{name} has {step.name}: reading it as plain text, without them")
            lines = [step.undo(line) for line in lines]
            steps.append(step.undo)

    def restore(line: str) -> str:
        for undo in steps:
            line = undo(line)
        return line

    return restore


def as_sentences(
    texts: Iterable[str],
    sample: Sequence[str],
    language: str,
    name: str,
    note: Callable[[str], None],
) -> Iterator[str]:
    """Monolingual `texts`, which begin with `sample`, a sentence at a time."""
    from sentencex import segment

    code, wrapped = primary_code(language), is_wrapped(sample)
    filled = [text[:_LONGEST_SENTENCE] for text in sample if text.strip()]
    several = sum(len(segment(code, text.strip())) > 1 for text in filled)
    has_paragraphs = wrapped or 3 * several > len(filled)
    if has_paragraphs:
        note(f"{name} has paragraphs: splitting them into sentences")
    for text in unwrapped(texts) if wrapped else texts:
        for line in text.split("\n"):
            if line.strip() and (has_paragraphs or len(line) > _LONGEST_SENTENCE):
                yield from filter(str.strip, segment(code, line))
            else:
                yield line


def is_wrapped(lines: Sequence[str]) -> bool:
    """Whether most lines stop in mid-sentence at about one width, as in an e-mail or a book."""
    lengths = sorted(len(line) for line in lines if line.strip())
    if len(lengths) < 4 or len(lengths) == len(lines):  # paragraphs have blank lines between them
        return False
    width = lengths[len(lengths) * 9 // 10]
    full = sum(0.8 * width <= len(line) and not _SENTENCE_END.search(line[-9:]) for line in lines)
    has_sentences = 10 * sum(bool(re.search(r"[.!?] |\u3002.", line)) for line in lines) > len(
        lengths
    )
    return 30 <= width <= 130 and has_sentences and 2 * full >= len(lengths)


def unwrapped(lines: Iterable[str]) -> Iterator[str]:
    """The paragraphs of wrapped text. A very long one is cut at the end of a sentence."""
    paragraph = ""
    for line in lines:
        paragraph += " " + line.strip()
        is_long = len(paragraph) > 10 * _LONGEST_SENTENCE and _SENTENCE_END.search(line)
        if not line.strip() or is_long or len(paragraph) > MAX_LINE_LENGTH:
            yield paragraph
            paragraph = ""
    if paragraph:
        yield paragraph
