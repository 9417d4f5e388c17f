"""Pairs from TSV and CSV files."""

import csv
import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from mgnmt_fairseq.text.files import MAX_LINE_LENGTH, TextFile
from mgnmt_fairseq.text.languages import find_language, is_language

logger = logging.getLogger(__name__)

_SAMPLE_ROWS = 200
_TITLE_ROWS = 10  # at most, above a header
_QUOTED = re.compile(r'"(?:[^"]|"")*"')
_CELL = re.compile(rf"(?:^|\t)({_QUOTED.pattern}(?=\t|\Z)|[^\t]*)")
_SOURCE_HEADING = re.compile(r"(source|src|original|input)[ _]?(text|sentence|segment)?", re.I)
_TARGET_HEADING = re.compile(
    r"(target|tgt|trg|translation|translated|output|reference)[ _]?(text|sentence|segment)?", re.I
)
_NOT_TEXT = re.compile(r"[\W\d_]*|\S*[\d/_]\S*")  # numbers, dates, identifiers and addresses

Row = list[str]


def read_table(file: TextFile, languages: Sequence[str]) -> Iterator[tuple[str, str]]:
    delimiter = _find_delimiter(file)
    quoted = delimiter != "\t" or _follows_csv_quoting(file.lines())
    sample = [row for _, row in islice(_rows(file, delimiter, quoted), _SAMPLE_ROWS)]
    header = _find_header(file, sample, languages)
    if header is None:
        start, width, columns = 0, _usual_width(sample), _text_columns(file, sample)
        first, second = (
            f"column {c + 1} as {name}" for c, name in zip(columns, languages, strict=True)
        )
        logger.info(f"{file} has no header: reading {first} and {second}")
    else:
        start, width, columns = header[0] + 1, len(sample[header[0]]), header[1]

    for line, row in islice(_rows(file, delimiter, quoted), start, None):
        if delimiter != "\t" and any(cell.strip() for cell in row[width:]):
            raise ValueError(
                f"{file}, line {line}: {len(row)} columns instead of {width}; "
                f"text with a '{delimiter}' in it needs quotation marks around it"
            )
        first, second = (row[column] if column < len(row) else "" for column in columns)
        yield first, second


def _rows(file: TextFile, delimiter: str, quoted: bool) -> Iterator[tuple[int, Row]]:
    """Each row with the line that it begins on."""
    if not quoted:
        yield from enumerate((line.split(delimiter) for line in file.lines()), 1)
        return
    reader, line = _csv_reader(file.lines(), delimiter, strict=True), 1
    try:
        for row in reader:
            yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"{file}, line {line}: unbalanced quotation marks ({error})") from None


def _csv_reader(lines: Iterable[str], delimiter: str, strict: bool = False) -> Any:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_LENGTH))
    whole_lines = (line.replace("\r", " ") + "\n" for line in lines)
    return csv.reader(whole_lines, delimiter=delimiter, strict=strict, skipinitialspace=True)


def _find_delimiter(file: TextFile) -> str:
    """A tab if most lines have one; otherwise whichever gives rows of the most even width."""
    lines = list(islice(filter(str.strip, file.lines()), _SAMPLE_ROWS))
    if 2 * sum("\t" in line for line in lines) > len(lines):
        return "\t"

    def evenness(delimiter: str) -> float:
        try:
            rows = list(_csv_reader(lines, delimiter))
        except csv.Error:
            return 0
        widths = Counter(len(row) for row in rows if len(row) > 1)
        return max(widths.values(), default=0) / len(rows)

    best = max(";,|", key=evenness)
    if evenness(best) <= 0.5:
        raise ValueError(
            f"{file}, line 1: this is not TSV, CSV, TMX or JSONL. For a file in each language, "
            "give the part that their names share"
        )
    return best


def _follows_csv_quoting(lines: Iterable[str]) -> bool:
    """Whether a TSV is a spreadsheet's, whose cells may be wrapped in quotation marks.

    That takes no mark out of place, and some sign that plain text would hardly give.
    """
    signs: Counter[str] = Counter()
    pending, marks = "", 0
    for line in lines:
        pending += line
        marks += line.count('"')
        if marks % 2:  # a cell that goes on in the next line, or a lone mark
            if len(pending) > MAX_LINE_LENGTH:
                return False
            pending += "\n"
            continue
        cells = _CELL.findall(pending)
        if any("\t" in cell and ("\n" in cell or len(cells) == 1) for cell in cells):
            return False  # a quotation that opens in one cell and closes in another
        for cell in filter(None, cells):
            if '"' not in cell:
                signs["bare"] += not _NOT_TEXT.fullmatch(cell)
                signs["bare comma"] += "," in cell
            elif not _QUOTED.fullmatch(cell):
                return False
            else:
                signs["escaped"] += any(mark in cell[1:-1] for mark in '"\n\t')
                signs["comma" if "," in cell else "needless"] += 1
        pending = ""
    for_commas = signs["comma"] >= 5 and not (signs["bare comma"] or signs["needless"])
    return not pending and bool(signs["escaped"] or not signs["bare"] or for_commas)


def _find_header(
    file: TextFile, sample: Sequence[Row], languages: Sequence[str]
) -> tuple[int, Sequence[int]] | None:
    """Its place among the rows, and the column of each language."""
    for place, row in enumerate(sample[:_TITLE_ROWS]):
        cells = [cell.strip() for cell in row]
        # A column of numbers called "id" is not Indonesian.
        below = next((each for each in sample[place + 1 :] if len(each) >= len(row)), cells)
        labels = [
            "" if b.isdigit() and c.lower() == "id" else c
            for c, b in zip(cells, below, strict=False)
        ]
        named = [find_language(language, labels) for language in languages]
        generic = [
            next((column for column, cell in enumerate(cells) if heading.fullmatch(cell)), None)
            for heading in (_SOURCE_HEADING, _TARGET_HEADING)
        ]
        for first, second in (named, generic):
            if first is not None and second is not None and first != second:
                return place, (first, second)
        if len({cell.lower() for cell in cells if is_language(cell)}) > 1:
            missing = languages[0] if named[0] is None else languages[1]
            raise ValueError(
                f"{file}, line {place + 1}: no column is {missing}, only {', '.join(cells)}"
            )
        if sum(map(bool, cells)) >= max(_usual_width(sample), 2) and not cells[0].startswith("#"):
            break  # a full row, so no title
    return None


def _text_columns(file: TextFile, sample: Sequence[Row]) -> Sequence[int]:
    """The first two columns that hold sentences."""
    width = _usual_width(sample)
    if width == 2:
        return 0, 1

    def holds_text(column: int) -> bool:
        cells = [row[column].strip() for row in sample if len(row) >= width]
        is_label = len(set(cells)) * 10 <= len(cells) and all(" " not in cell for cell in cells)
        return not is_label and 2 * sum(not _NOT_TEXT.fullmatch(c) for c in cells) > len(cells)

    columns = [column for column in range(width) if holds_text(column)]
    if len(columns) < 2:
        raise ValueError(
            f"{file}, line 1: cannot tell which two columns hold the text; "
            "add a header that names the languages"
        )
    return columns[:2]


def _usual_width(sample: Sequence[Row]) -> int:
    widths = Counter(len(row) for row in sample if len(row) > 1)
    return max(widths, key=widths.__getitem__, default=2)
