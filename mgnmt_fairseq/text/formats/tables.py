"""Reading the wanted languages from rows of cells: finding the header, and choosing the columns."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import chain, islice

from mgnmt_fairseq.text.formats.units import (
    UNSTATED,
    OtherLanguagesError,
    Row,
    Selection,
    Unit,
    announce,
    select_languages,
)
from mgnmt_fairseq.text.languages import misfit, parse_label

# Numbers, dates, identifiers and addresses.
NOT_TEXT = re.compile(r"[\W\d_]*|(?=[!-~]*\Z).*?(?:[\d/_]|\w[.:]\w).*", re.DOTALL)

_MOST_TITLE_ROWS = 10  # above a header
_MOST_STRAY_WORDS = 3  # in a heading, besides its language
_TEXT = "(?:text|sentence|sent|segment|string|phrase|term|content|body|satz)s?"
SOURCE = "(?:source|src|original|input|quell|ausgangs)"
TARGET = "(?:target|tgt|trg|translation|translated|output|reference|ref|ziel|übersetzung)"
# Patterns of headings without their spaces and punctuation, the surest first.
_SOURCE_HEADINGS = (f"{SOURCE}{_TEXT}|{_TEXT}{SOURCE}|msgid", f"{SOURCE}|{_TEXT}[1a]?")
_TARGET_HEADINGS = (f"{TARGET}{_TEXT}|{_TEXT}{TARGET}|msgstr", f"{TARGET}|{_TEXT}[2b]")
_LONE_HEADINGS = (_TEXT, f"{SOURCE}?{_TEXT}|article|paragraph|document|caption")
_PLACEHOLDER_HEADING = r"(?:col|column|field|unnamed|spalte)\d+"

NumberedCells = tuple[int, Sequence[str]]

SAMPLE_ROWS = 200
TOO_WIDE = "with too many columns"

# The headings of columns that state the languages of a row.
_LANGUAGE = "(?:lang|language|locale|lng)(?:code|id)?"
_SOURCE_LANGUAGE = f"(?:{SOURCE}|from)(?:{_LANGUAGE})?|{_LANGUAGE}(?:{SOURCE}|from|[1a])|sl"
_TARGET_LANGUAGE = f"(?:{TARGET}|to)(?:{_LANGUAGE})?|{_LANGUAGE}(?:{TARGET}|to|[2b])|tl"
_DIRECTION = f"(?:{_LANGUAGE})?(?:pair|direction)|lp|langs|languages|{_LANGUAGE}"


class ColumnKind(IntEnum):
    """What a column holds, from the most likely to be wanted to the least."""

    SENTENCES = 0
    CATEGORIES = 1  # a few values, repeated
    IDENTIFIERS = 2
    NUMBERS = 3


@dataclass(frozen=True)
class Column:
    place: int
    heading: str  # empty in a table without a header
    cells: Sequence[str]  # those of the first rows that are not blank

    def __str__(self) -> str:
        return f"column {self.heading!r}" if self.heading else f"column {self.place + 1}"

    def is_headed(self, pattern: str) -> bool:
        return bool(re.fullmatch(pattern, re.sub(r"[\W_]", "", self.heading.lower())))

    def cell(self, row: Sequence[str]) -> str:
        return row[self.place] if self.place < len(row) else ""

    @property
    def content(self) -> ColumnKind:
        if self.cells and not any(char.isalpha() for cell in self.cells for char in cell):
            return ColumnKind.NUMBERS
        if 2 * sum(not NOT_TEXT.fullmatch(cell) for cell in self.cells) <= len(self.cells):
            return ColumnKind.IDENTIFIERS
        is_repetitive = len(self.cells) > 1 and len(set(self.cells)) <= max(len(self.cells) / 10, 1)
        return ColumnKind.CATEGORIES if is_repetitive else ColumnKind.SENTENCES

    @property
    def may_hold_text(self) -> bool:
        """A handful of terms may all look like identifiers, as "MP3" does."""
        worst = ColumnKind.IDENTIFIERS if len(self.cells) < 5 else ColumnKind.CATEGORIES
        return self.content <= worst


def is_heading(cell: str, language: str) -> bool:
    """Whether a cell could head a column of text in this language."""
    fit = misfit(language, cell)
    return bool(fit and not fit[0]) or Column(0, cell, ()).is_headed("|".join(_LONE_HEADINGS))


def _usual_width(rows: Iterable[Sequence[str]]) -> int:
    widths = Counter(len(row) for row in rows if len(row) > 1)
    return max(widths, key=widths.__getitem__, default=1)


def find_columns(
    sample: Sequence[NumberedCells], selection: Selection, name: str, needs_header: bool
) -> tuple[int, list[Column], list[Column]]:
    """How many rows come before the text, all columns, and the column of each language."""
    rows = [[cell.strip() for cell in cells] for _, cells in sample]
    width = _usual_width(rows)
    filled = _usual_width([cell for cell in row if cell] for row in rows)
    for place, row in enumerate(rows[: _MOST_TITLE_ROWS + 1]):
        columns = _columns(row, rows[place + 1 :])
        where = f"{name}, line {sample[place][0]}"
        if chosen := _by_headings(columns, selection, where):
            return place + 1, columns, chosen
        if sum(map(bool, row)) >= filled and not row[0].startswith("#"):
            if needs_header or _looks_like_header(columns, selection):
                return place + 1, columns, _by_content(columns, selection, where, strict=True)
            break  # a full row, so no title
    columns = _columns([""] * width, rows)
    return 0, columns, _by_content(columns, selection, name, strict=False)


def _columns(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> list[Column]:
    return [
        Column(place, heading, [row[place] for row in rows if row[place:] and row[place]])
        for place, heading in enumerate(headings)
    ]


def _by_headings(
    columns: Sequence[Column], selection: Selection, where: str
) -> list[Column] | None:
    """The column of each language, if the headings tell."""
    if selection.columns:
        names = [selection.columns[language].lower() for language in selection.languages]
        headed = {column.heading.lower(): column for column in reversed(columns)}
        return [headed[name] for name in names] if set(names) <= set(headed) else None

    named = [_named_after(language, columns) for language in selection.languages]
    patterns = [_SOURCE_HEADINGS, _TARGET_HEADINGS] if len(named) == 2 else [_LONE_HEADINGS]
    generic = [_headed(each, columns) for each in patterns]
    if len(named) == 1:  # one heading alone must be no more than a name
        named = [[c for c in named[0] if is_heading(c.heading, selection.languages[0])]]
    elif any(named) and not all(named):
        named = _completed(named, columns, [column for each in generic for column in each])
    for candidates in (named, generic):
        if all(candidates) and (len(candidates) == 1 or candidates[0] != candidates[1]):
            return _unrivalled(candidates, selection, where)
    _refuse_other_languages(columns, named, selection, where)
    return None


def _named_after(language: str, columns: Sequence[Column]) -> list[Column]:
    """The columns that fit a language best: `No` is not Norwegian if it holds row numbers."""
    return _best(
        ((fit[0] > 0, column.content, *fit), column)
        for column in columns
        if (fit := heading_misfit(language, column.heading)) and column.may_hold_text
    )


def _best(ranked: Iterable[tuple[tuple[int, ...], Column]]) -> list[Column]:
    """The columns that share the lowest rank."""
    ranked = list(ranked)
    lowest = min((rank for rank, _ in ranked), default=None)
    return [column for rank, column in ranked if rank == lowest]


def heading_misfit(language: str, heading: str) -> tuple[int, int] | None:
    """How badly a heading fits a language. The sentence "Es regnet" does not name Spanish."""
    fit = misfit(language, heading)
    if not fit or not fit[0] or " " not in heading:
        return fit
    names = (word for word in re.findall(r"\w+", heading) if word.isupper() or len(word) > 3)
    is_named = any(misfit(language, name) for name in names)
    return fit if is_named and fit[0] <= _MOST_STRAY_WORDS and heading[-1] not in ".!?" else None


def _headed(patterns: Sequence[str], columns: Sequence[Column]) -> list[Column]:
    return _best(
        ((column.content, rank), column)
        for rank, pattern in enumerate(patterns)
        for column in columns
        if column.is_headed(pattern) and column.may_hold_text
    )


def _completed(
    named: Sequence[list[Column]], columns: Sequence[Column], generic: Sequence[Column]
) -> list[list[Column]]:
    """Where one language is named, as in `English,Translation`, the other has what is left."""
    found = named[0] or named[1]
    label = parse_label(found[0].heading)
    others = [c for c in columns if c not in found and c.content == ColumnKind.SENTENCES]
    unnamed = [column for column in others if not parse_label(column.heading)]
    # A bare code could be the first term of a list, as the Dutch "en" is.
    is_prose = 2 * sum(" " in cell for cell in found[0].cells) > len(found[0].cells)
    is_code = is_prose and found[0].heading.isalpha() and not found[0].heading.istitle()
    is_sure = (len(found[0].heading) > 3 or is_code) and label and not label.stray_words
    rest = [c for c in unnamed if c in generic] or (unnamed if is_sure else [])
    if len(found) > 1 or (others != unnamed and not any(c in generic for c in rest)):
        rest = []
    return [each or rest for each in named]


def _unrivalled(
    candidates: Sequence[list[Column]], selection: Selection, where: str
) -> list[Column]:
    for language, rivals in zip(selection.languages, candidates, strict=True):
        if len(rivals) > 1:
            raise ValueError(
                f"{where}: {language} could be {' or '.join(map(str, rivals))}; "
                f"name the columns as {selection.how_to_name}"
            )
    return [rivals[0] for rivals in candidates]


def _refuse_other_languages(
    columns: Sequence[Column], named: Sequence[list[Column]], selection: Selection, where: str
) -> None:
    labels = (parse_label(column.heading) for column in columns)
    distinct = {label for label in labels if label and not label.stray_words}
    if len(distinct) > 1 and not all(named):
        missing = selection.languages[[*map(bool, named)].index(False)]
        raise OtherLanguagesError(
            f"{where}: no column is {missing} text, only {_headings(columns)}; "
            f"check --langs, or name the columns as {selection.how_to_name}"
        )


def _looks_like_header(columns: Sequence[Column], selection: Selection) -> bool:
    """Whether a row whose headings have chosen no columns is a header, as `id,foo,bar` is."""
    for language in selection.columns:  # given by number
        if any(is_heading(c.heading, language) or c.is_headed(SOURCE) for c in columns):
            return True
    over_numbers = any(
        column.content == ColumnKind.NUMBERS and len(column.cells) > 1 and column.heading.isalpha()
        for column in columns
    )
    return over_numbers or all(column.is_headed(_PLACEHOLDER_HEADING) for column in columns)


def _by_content(
    columns: Sequence[Column], selection: Selection, where: str, strict: bool
) -> list[Column]:
    """The columns that the user has numbered, or else those that hold sentences, in order."""
    wanted = len(selection.languages)
    if selection.columns:
        numbered = {str(column.place + 1): column for column in columns}
        names = [selection.columns[language] for language in selection.languages]
        if missing := [name for name in names if name not in numbered]:
            raise OtherLanguagesError(
                f"{where}: there is no column {missing[0]}, only {_headings(columns)}"
            )
        return [numbered[name] for name in names]
    found = [column for column in columns if column.content == ColumnKind.SENTENCES]
    if len(found) < wanted:
        found = [column for column in columns if column.cells and column.may_hold_text]
    if len(found) < wanted or (len(found) > wanted and (strict or wanted == 1)):
        count = "two columns hold" if wanted == 2 else "column holds"
        raise OtherLanguagesError(
            f"{where}: cannot tell which {count} the text, of {_headings(columns)}; "
            f"give headings or numbers as {selection.how_to_name}"
        )
    return found[:wanted]


def _headings(columns: Sequence[Column]) -> str:
    examples = (c.heading or f"{c.place + 1} ({''.join(c.cells[:1])[:20]!r})" for c in columns[:20])
    return ", ".join(examples)


def read_table(
    rows: Iterable[NumberedCells],
    selection: Selection,
    name: str,
    needs_header: bool = False,
    if_too_wide: str | None = None,
) -> Iterator[Row]:
    """Yield each row's text in the wanted languages. Messages call the file `name`.

    A row with too many cells is skipped, or refused with the advice `if_too_wide`.
    """
    rows = iter(rows)
    sample = list(islice(rows, SAMPLE_ROWS))
    if not any(cell.strip() for _, cells in sample for cell in cells):
        return iter(())
    start, columns, chosen = find_columns(sample, selection, name, needs_header)
    if len(chosen) == 2 and chosen[0] == chosen[1]:
        raise ValueError(f"{name}: {chosen[0]} cannot be both {' and '.join(selection.languages)}")
    header = sample[start - 1][1] if start else None

    def flaw_of(line: int, cells: Sequence[str]) -> str | None:
        is_too_wide = any(map(str.strip, cells[len(columns) :]))
        if is_too_wide and if_too_wide:
            raise ValueError(
                f"{name}, line {line}: {len(cells)} columns instead of {len(columns)}; "
                f"{if_too_wide}"
            )
        return TOO_WIDE if is_too_wide else None

    # Tables that were joined repeat their header.
    body = ((line, cells) for line, cells in chain(sample[start:], rows) if cells != header)
    found = ((line, cells, flaw_of(line, cells)) for line, cells in body)
    stated = _language_columns(columns, chosen, selection, name)
    if any(stated):
        units = (
            Unit(line, _labelled_texts(cells, chosen, stated), flaw) for line, cells, flaw in found
        )
        return select_languages(units, selection, f"{name}, {chosen[0]} and {chosen[1]}")
    if not (selection.may_guess or selection.columns or _are_named(chosen, selection)):
        raise OtherLanguagesError(f"{name} does not say what its languages are")
    examples = ([column.cell(cells) for column in chosen] for _, cells in sample[start:])
    example = next((texts for texts in examples if all(texts)), [""] * len(chosen))
    announce(name, [*map(str, chosen)], selection, example)
    return (Row(line, [c.cell(cells) for c in chosen], flaw) for line, cells, flaw in found)


def _are_named(chosen: Sequence[Column], selection: Selection) -> bool:
    return all(map(heading_misfit, selection.languages, (column.heading for column in chosen)))


def _language_columns(
    columns: Sequence[Column], chosen: Sequence[Column], selection: Selection, name: str
) -> list[Column | None]:
    """The columns that state the source's language and the target's, row by row."""
    if len(chosen) == 1 or selection.columns:
        return []
    if any(
        heading_misfit(lang, c.heading) for lang, c in zip(selection.languages, chosen, strict=True)
    ):
        return []

    def is_language(cell: str) -> bool:
        label = parse_label(cell)
        return bool(label and not label.stray_words) or cell in selection.languages

    def find(pattern: str) -> Column | None:
        headed = (c for c in columns if c.is_headed(pattern) and c not in chosen)
        return next((c for c in headed if any(is_language(_split(x)[0]) for x in c.cells)), None)

    stated = [find(_SOURCE_LANGUAGE), find(_TARGET_LANGUAGE)]
    if any(stated) or not (direction := find(_DIRECTION)):
        return stated
    halves = _split(direction.cells[0])
    if len(halves) != 2 or not halves[1].islower():
        raise ValueError(
            f"{name}: {direction} does not say which side it is about; "
            f"name the columns as {selection.how_to_name}"
        )
    return [direction, direction]


def _labelled_texts(
    cells: Sequence[str], chosen: Sequence[Column], stated: Sequence[Column | None]
) -> dict[str, str]:
    labels = [column.cell(cells).strip() if column else UNSTATED for column in stated]
    if stated[0] is stated[1]:
        labels = _split(labels[0])
    return {label: column.cell(cells) for label, column in zip(labels, chosen, strict=False)}


def _split(direction: str) -> list[str]:
    """The two halves of `en-de`, `en2de` or `en-US>de-DE`."""
    return re.split(r"\s*(?:-?>|→|2|\|)\s*|[-_ ](?=[a-z]{2,3}(?![a-z]))", direction, maxsplit=1)
