"""Splitting TSV files, CSV files and Excel workbooks into cells."""

import csv
import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial, reduce
from itertools import chain, islice
from pathlib import PurePath
from typing import IO, TYPE_CHECKING
from zipfile import ZipFile

from mgnmt_fairseq.text.files import MAX_LINE_LENGTH, TextFile, reporting_damage
from mgnmt_fairseq.text.formats.tables import (
    NOT_TEXT,
    SAMPLE_ROWS,
    NumberedCells,
    is_heading,
    read_table,
)
from mgnmt_fairseq.text.formats.units import OtherLanguagesError, Row, Selection

if TYPE_CHECKING:
    from _csv import Reader

_QUOTED = re.compile(r'"(?:[^"]|"")*"')
_CELL = re.compile(rf"(?:^|\t)({_QUOTED.pattern}(?=\t|\Z)|[^\t]*)")
_FAST_ALIGN = " ||| "

if TYPE_CHECKING:
    from python_calamine import CalamineSheet

logger = logging.getLogger(__name__)

# calamine holds a whole sheet in memory, with its empty cells.
MAX_UNPACKED_BYTES = 200_000_000
MAX_CELLS = 10_000_000

_CELL_WITH_CONTENT = re.compile(rb"""[<:]c\s[^<>]*?\br=["']([A-Z]{1,3})(\d{1,9})[^<>]*(?<!/)>""")


def read_delimited(file: TextFile, selection: Selection) -> Iterator[Row]:
    """Read a table. If one language is wanted and nothing shows a table, read plain lines."""
    lines = list(islice(filter(str.strip, file.lines()), SAMPLE_ROWS))
    delimiter = _find_delimiter(lines)
    if len(selection.languages) == 1 and not _is_table(file, lines, delimiter, selection):
        yield from (Row(number, [line]) for number, line in enumerate(file.lines(), 1))
        return
    if lines and not delimiter and len(selection.languages) == 2:
        raise OtherLanguagesError(
            f"{file}, line 1: this is not TSV, CSV or another format with two languages. "
            "For a file in each language, give the part that their names share"
        )
    delimiter = delimiter or ","
    is_csv = delimiter not in ("\t", _FAST_ALIGN)
    quoted = is_csv or (delimiter == "\t" and _follows_csv_quoting(file.lines()))
    advice = f"text with a '{delimiter}' in it needs quotation marks around it" if is_csv else None
    yield from read_table(_rows(file, delimiter, quoted), selection, str(file), if_too_wide=advice)


def _is_table(
    file: TextFile, lines: Sequence[str], delimiter: str | None, selection: Selection
) -> bool:
    """Sentences have commas too, so a CSV file must show itself by its header or its name."""
    if selection.columns or ".csv" in PurePath(file.name).suffixes:
        return True
    if delimiter == "\t":
        return 2 * sum("\t" in line.strip() for line in lines) > len(lines)
    if delimiter in (None, _FAST_ALIGN):
        return delimiter is not None
    cells = lines[0].split(delimiter)
    is_terse = len(cells) > 1 and not any(cell.startswith(" ") for cell in cells)
    return is_terse and any(is_heading(cell, selection.languages[0]) for cell in cells)


def _rows(file: TextFile, delimiter: str, quoted: bool) -> Iterator[NumberedCells]:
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


def _csv_reader(lines: Iterable[str], delimiter: str, strict: bool = False) -> "Reader":
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_LENGTH))
    whole_lines = (line.replace("\r", " ") + "\n" for line in lines)
    return csv.reader(whole_lines, delimiter=delimiter, strict=strict, skipinitialspace=True)


def _find_delimiter(lines: Sequence[str]) -> str | None:
    """A tab if most lines have one; otherwise whichever gives rows of the most even width."""
    for delimiter in ("\t", _FAST_ALIGN):
        if 2 * sum(delimiter in line for line in lines) > len(lines):
            return delimiter

    def evenness(delimiter: str) -> float:
        try:
            rows = list(_csv_reader(lines, delimiter))
        except csv.Error:
            return 0
        widths = Counter(len(row) for row in rows if len(row) > 1)
        return max(widths.values(), default=0) / max(len(rows), 1)

    best = max(";,|", key=evenness)
    return best if evenness(best) > 0.5 else None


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
                signs["bare"] += not NOT_TEXT.fullmatch(cell)
                signs["bare comma"] += "," in cell
            elif not _QUOTED.fullmatch(cell):
                return False
            else:
                signs["escaped"] += any(mark in cell[1:-1] for mark in '"\n\t')
                signs["comma" if "," in cell else "needless"] += 1
        pending = ""
    for_commas = signs["comma"] >= 5 and not (signs["bare comma"] or signs["needless"])
    return not pending and bool(signs["escaped"] or not signs["bare"] or for_commas)


def read_workbook(file: TextFile, selection: Selection) -> Iterator[Row]:
    """Read every visible sheet that has the languages. Among several, each needs a header."""
    try:
        from python_calamine import CalamineWorkbook, SheetVisibleEnum
    except ImportError:
        raise ValueError(f"{file} is xlsx, which needs: pip install python-calamine") from None

    with file.open() as stream:
        _check_size(file, stream)
        stream.seek(0)
        with reporting_damage(file):
            book = CalamineWorkbook.from_filelike(stream)
            names = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
            names = [
                name for name in names if len(names) == 1 or book.get_sheet_by_name(name).height
            ]

    failures = []
    for name in names:
        where = f"{file}, sheet {name}"
        with reporting_damage(file):
            sheet = book.get_sheet_by_name(name)
        try:
            yield from read_table(_cells(sheet, where), selection, where, len(names) > 1)
        except OtherLanguagesError as error:
            failures.append(error)
    if failures and len(failures) == len(names):
        raise failures[0]
    for failure in failures:
        logger.warning(f"passed over {failure}")


def _cells(sheet: "CalamineSheet", where: str) -> Iterator[NumberedCells]:
    for number, values in enumerate(sheet.iter_rows() if sheet.height else (), 1):
        cells = [str(v).removesuffix(".0") if isinstance(v, float) else str(v) for v in values]
        if any(len(cell) > MAX_LINE_LENGTH for cell in cells):
            raise ValueError(f"{where}, line {number}: longer than {MAX_LINE_LENGTH:,} characters")
        if any(cells):
            yield number, cells


def _check_size(file: TextFile, stream: IO[bytes]) -> None:
    with reporting_damage(file):
        archive = ZipFile(stream)
        parts = [part for part in archive.infolist() if part.filename.endswith((".xml", ".rels"))]
        is_too_large = sum(part.file_size for part in parts) > MAX_UNPACKED_BYTES or any(
            _area(archive.open(part)) > MAX_CELLS for part in parts
        )
    if is_too_large:
        raise ValueError(
            f"{file} unpacks to over {MAX_UNPACKED_BYTES // 10**6} MB, or has a sheet that spans "
            f"over {MAX_CELLS:,} cells: save it as CSV"
        )


def _area(sheet: IO[bytes]) -> int:
    """The cells from A1 to the furthest row and column that are in use."""
    width, height, tail = 0, 0, b""
    for chunk in iter(partial(sheet.read, 1 << 20), b""):
        cells = _CELL_WITH_CONTENT.findall(tail + chunk)
        columns = {letters for letters, _ in cells}
        width = max([width, *(reduce(lambda n, c: 26 * n + c - 64, each, 0) for each in columns)])
        height = max(chain([height], (int(row) for _, row in cells)))
        tail = chunk[-200:]
    return width * height
