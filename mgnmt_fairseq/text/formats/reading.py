"""Reading the wanted languages from a file of any format."""

from collections.abc import Iterator

from mgnmt_fairseq.text.files import MAX_LINE_LENGTH, TextFile
from mgnmt_fairseq.text.formats import localisation, records, wmt
from mgnmt_fairseq.text.formats.delimited import read_delimited
from mgnmt_fairseq.text.formats.detection import Format, detect_format
from mgnmt_fairseq.text.formats.units import Row, Selection, select_languages
from mgnmt_fairseq.text.formats.workbooks import read_workbook

_TABLES = {
    Format.TEXT: read_delimited,
    Format.JSON_LINES: records.read_json_lines,
    Format.PARQUET: records.read_parquet,
    Format.XLSX: read_workbook,
}
_LABELLED = {
    Format.TMX: localisation.tmx_units,
    Format.XLIFF: localisation.xliff_units,
    Format.PO: localisation.po_units,
    Format.WMT_XML: wmt.wmt_xml_units,
}


def read_rows(file: TextFile, selection: Selection) -> Iterator[Row]:
    for row in _rows(file, selection):
        if max(map(len, row.texts)) > MAX_LINE_LENGTH:
            raise ValueError(f"{file}, line {row.line}: longer than {MAX_LINE_LENGTH:,} characters")
        yield row


def _rows(file: TextFile, selection: Selection) -> Iterator[Row]:
    kind = detect_format(file)
    if kind in _TABLES:
        return _TABLES[kind](file, selection)
    if kind in _LABELLED:
        return select_languages(_LABELLED[kind](file), selection, str(file))
    if kind is Format.ZIP:
        raise ValueError(f"{file} is a zip archive: unpack it")
    if len(selection.languages) > 1 or selection.columns:
        raise ValueError(
            f"{file} is WMT's SGML, which has one language and no columns. "
            "For a file in each language, give the part that their names share"
        )
    return wmt.sgml_rows(file)
