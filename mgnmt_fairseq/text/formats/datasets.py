"""The formats in which research corpora are published.

Hugging Face keeps them in JSON lines and Parquet. WMT's test sets are SGML with a file for each
language, and since 2021 XML with both.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate, chain, islice
from xml.sax.saxutils import unescape

from mgnmt_fairseq.text.files import MAX_LINE_LENGTH, TextFile, reporting_damage
from mgnmt_fairseq.text.formats.tables import SAMPLE_ROWS, read_table
from mgnmt_fairseq.text.formats.units import UNSTATED, Row, Selection, Unit, select_languages
from mgnmt_fairseq.text.formats.xml import elements

MAX_DEPTH = 100

_STRING = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"?')
_BATCH_ROWS = 64

Record = tuple[int, Mapping[str, object]]  # with its line or row

_SEGMENT_TAG = re.compile(r"(</?seg\b[^<>]*>)", re.IGNORECASE)


def read_json_lines(file: TextFile, selection: Selection) -> Iterator[Row]:
    return _read_records(_json_records(file), selection, str(file))


def read_parquet(file: TextFile, selection: Selection) -> Iterator[Row]:
    return _read_records(_parquet_records(file), selection, str(file))


def _read_records(records: Iterator[Record], selection: Selection, name: str) -> Iterator[Row]:
    """Read records such as {"translation": {"de": ...}}, or else a table headed by their keys."""
    sample = list(islice(records, SAMPLE_ROWS))
    if any(_translations(record) for _, record in sample) and not _names_a_key(sample, selection):
        units = (Unit(line, _translations(record)) for line, record in chain(sample, records))
        return select_languages(units, selection, name)
    keys = list(dict.fromkeys(key for _, record in sample for key, _ in _flatten(record)))
    fields = ((line, dict(_flatten(record))) for line, record in chain(sample, records))
    rows = ((line, [texts.get(key, "") for key in keys]) for line, texts in fields)
    return read_table(chain([(1, keys)], rows), selection, name, needs_header=True)


def _names_a_key(sample: Iterable[Record], selection: Selection) -> bool:
    return any(key in record for _, record in sample for key in selection.columns.values())


def _translations(record: Mapping[str, object]) -> dict[str, str]:
    """The text by language of Hugging Face's Translation or TranslationVariableLanguages."""
    found = record.get("translation")
    if not isinstance(found, dict):
        return {}
    languages, texts = found.get("language"), found.get("translation")
    if isinstance(languages, list) and isinstance(texts, list):
        found = dict(zip(map(str, languages), texts, strict=False))
    return {label: text for label, text in found.items() if isinstance(text, str)}


def _flatten(record: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        elif isinstance(value, str):
            yield prefix + key, value


def _json_records(file: TextFile) -> Iterator[Record]:
    for number, line in enumerate(file.lines(), 1):
        line = line.replace("\ufeff", "")  # files that were joined keep their byte order marks
        if not line.strip():
            continue
        if line.count("[") + line.count("{") > MAX_DEPTH and _depth(line) > MAX_DEPTH:
            raise ValueError(f"{file}, line {number}: nested deeper than {MAX_DEPTH} levels")
        try:
            record = json.loads(line, strict=False, parse_int=str, parse_float=str)
        except json.JSONDecodeError as error:
            raise ValueError(
                f"{file}, line {number}: not one JSON object a line ({error.msg})"
            ) from None
        if not isinstance(record, dict):
            raise ValueError(f"{file}, line {number}: not one JSON object a line")
        yield number, record


def _depth(line: str) -> int:
    brackets = re.findall(r"[][{}]", _STRING.sub("", line))
    return max(accumulate(1 if bracket in "[{" else -1 for bracket in brackets), default=0)


def _parquet_records(file: TextFile) -> Iterator[Record]:
    for number, record in enumerate(_parquet_rows(file), 1):
        texts = chain((text for _, text in _flatten(record)), _translations(record).values())
        if any(len(text) > MAX_LINE_LENGTH for text in texts):
            raise ValueError(f"{file}, row {number}: longer than {MAX_LINE_LENGTH:,} characters")
        yield number, record


def _parquet_rows(file: TextFile) -> Iterator[Mapping[str, object]]:
    try:
        from pyarrow.parquet import ParquetFile
    except ImportError:
        raise ValueError(f"{file} is Parquet, which needs: pip install pyarrow") from None

    with file.open() as stream:
        with reporting_damage(file):
            table = ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
        schema, metadata = table.schema, table.metadata
        places = [n for n in range(len(schema)) if schema.column(n).logical_type.type == "STRING"]
        paths = [schema.column(place).path for place in places]
        if any(path.count(".") >= MAX_DEPTH for path in paths):
            raise ValueError(f"{file}: nested deeper than {MAX_DEPTH} levels")
        for group in map(metadata.row_group, range(metadata.num_row_groups)):
            # Known before anything is unpacked. A character takes at most four bytes.
            sizes = (group.column(place).total_uncompressed_size for place in places)
            if max(sizes, default=0) > 4 * MAX_LINE_LENGTH * max(group.num_rows, 1):
                raise ValueError(f"{file}: a cell is longer than {MAX_LINE_LENGTH:,} characters")
        with reporting_damage(file):
            for batch in table.iter_batches(_BATCH_ROWS, columns=paths, use_threads=False):
                yield from batch.to_pylist()


def wmt_xml_units(file: TextFile) -> Iterator[Unit]:
    """The source and the first reference in each language; never a system's output."""
    for document in elements(file, ["doc"]):
        units: dict[str, tuple[int, dict[str, str]]] = {}
        for side in (*document.iterfind("{*}src"), *document.iterfind("{*}ref")):
            for place, segment in enumerate(side.iter("{*}seg"), 1):
                _, texts = units.setdefault(segment.get("id", str(place)), (segment.sourceline, {}))
                if text := "".join(segment.itertext()):
                    texts.setdefault(side.get("lang", UNSTATED), text)
        yield from (Unit(line, texts) for line, texts in units.values())


def sgml_rows(file: TextFile) -> Iterator[Row]:
    """These files have a bare & or < in their text, so an XML parser would refuse them."""
    text: str | None = None
    start = 0
    for number, line in enumerate(file.lines(), 1):
        for place, part in enumerate(_SEGMENT_TAG.split(line + " ")):
            if place % 2 == 0:
                text = None if text is None else text + part
            elif part.endswith("/>"):
                yield Row(number, [""])
            elif part.startswith("</") == (text is None):
                raise ValueError(f"{file}, line {number}: <seg> and </seg> do not match")
            elif text is None:
                text, start = "", number
            else:
                yield Row(start, [unescape(text, {"&quot;": '"', "&apos;": "'"})])
                text = None
        if text and len(text) > MAX_LINE_LENGTH:
            raise ValueError(f"{file}, line {start}: longer than {MAX_LINE_LENGTH:,} characters")
    if text is not None:
        raise ValueError(f"{file}, line {start}: this <seg> never ends")
