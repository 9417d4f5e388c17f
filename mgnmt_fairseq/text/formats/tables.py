"""Reading the wanted languages from rows of cells, whatever format they came in."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

from mgnmt_fairseq.text.formats.columns import (
    SOURCE,
    TARGET,
    Column,
    NumberedCells,
    find_columns,
    heading_misfit,
)
from mgnmt_fairseq.text.formats.units import (
    UNSTATED,
    OtherLanguagesError,
    Row,
    Selection,
    Unit,
    announce,
    select_languages,
)
from mgnmt_fairseq.text.languages import parse_label

SAMPLE_ROWS = 200
TOO_WIDE = "with too many columns"

# The headings of columns that state the languages of a row.
_LANGUAGE = "(?:lang|language|locale|lng)(?:code|id)?"
_SOURCE_LANGUAGE = f"(?:{SOURCE}|from)(?:{_LANGUAGE})?|{_LANGUAGE}(?:{SOURCE}|from|[1a])|sl"
_TARGET_LANGUAGE = f"(?:{TARGET}|to)(?:{_LANGUAGE})?|{_LANGUAGE}(?:{TARGET}|to|[2b])|tl"
_DIRECTION = f"(?:{_LANGUAGE})?(?:pair|direction)|lp|langs|languages|{_LANGUAGE}"


def read_table(
    rows: Iterable[NumberedCells],
    selection: Selection,
    name: str,
    needs_header: bool = False,
    if_too_wide: str | None = None,
) -> Iterator[Row]:
    """A row with too many cells is skipped, or refused with the advice `if_too_wide`.

    `name` is that of the file, for messages.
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
