"""Excel workbooks."""

import logging
import re
from collections.abc import Iterator
from functools import partial, reduce
from itertools import chain
from typing import IO, TYPE_CHECKING
from zipfile import ZipFile

from mgnmt_fairseq.text.files import MAX_LINE_LENGTH, TextFile, reporting_damage
from mgnmt_fairseq.text.formats.columns import NumberedCells
from mgnmt_fairseq.text.formats.tables import read_table
from mgnmt_fairseq.text.formats.units import OtherLanguagesError, Row, Selection

if TYPE_CHECKING:
    from python_calamine import CalamineSheet

logger = logging.getLogger(__name__)

# calamine holds a whole sheet in memory, with its empty cells.
MAX_UNPACKED_BYTES = 200_000_000
MAX_CELLS = 10_000_000

_CELL_WITH_CONTENT = re.compile(rb"""[<:]c\s[^<>]*?\br=["']([A-Z]{1,3})(\d{1,9})[^<>]*(?<!/)>""")


def read_workbook(file: TextFile, selection: Selection) -> Iterator[Row]:
    """Every visible sheet that has the languages. Among several, a sheet needs a header."""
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
