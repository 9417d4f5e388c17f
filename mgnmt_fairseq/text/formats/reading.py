"""Reading the wanted languages from a file of any format, or from a file for each language."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice, zip_longest

import regex

from mgnmt_fairseq.text.cleaning import clean
from mgnmt_fairseq.text.files import MAX_LINE_LENGTH, TextFile
from mgnmt_fairseq.text.formats import datasets, localisation, strings
from mgnmt_fairseq.text.formats.detection import CorpusFormat, detect_format
from mgnmt_fairseq.text.formats.spreadsheets import read_delimited, read_workbook
from mgnmt_fairseq.text.formats.units import Row, Selection, Unit, announce, select_languages

KEY_AS_SOURCE = "whose source is a key"

_TABLES = {
    CorpusFormat.TEXT: read_delimited,
    CorpusFormat.JSON_LINES: datasets.read_json_lines,
    CorpusFormat.PARQUET: datasets.read_parquet,
    CorpusFormat.XLSX: read_workbook,
}
_LABELLED = {
    CorpusFormat.TMX: localisation.tmx_units,
    CorpusFormat.XLIFF: localisation.xliff_units,
    CorpusFormat.PO: localisation.po_units,
    CorpusFormat.WMT_XML: datasets.wmt_xml_units,
}

_JSON_LINES = re.compile(r"\s*\{.*\}\s*[\r\n]\s*\{")
# A name such as page.title or ERROR_NOT_FOUND. One such as saveButton is also a word in Zulu.
_KEY = re.compile(r"[a-z][A-Za-z\d-]+(?:[._:]+[A-Za-z\d-]{2,}|\.\d+)+|[A-Z\d]{2,}(?:[._][A-Z\d]+)+")
_POSSIBLE_KEY = regex.compile(r"[A-Za-z\d]{2,}(?:[._:/-]+[A-Za-z\d]+|(?<=[a-z])[A-Z][a-z\d]+)++")
_FEWEST_KEYS = 5  # among a file's first rows, to show that it has keys for sources
_SAMPLE_UNITS = 20


def read_rows(files: Sequence[TextFile], selection: Selection) -> Iterator[Row]:
    """The rows of one file with all wanted languages, or of one file for each of two."""
    if len(files) == 1:
        rows = _rows(files[0], selection)
    elif any(keyed := [is_keyed(file) for file in files]):
        if not all(keyed):
            raise ValueError(f"only one of {files[0]} and {files[1]} has keys to pair them by")
        rows = _paired_by_key(files, selection)
    else:
        first, second = (
            _rows(file, replace(selection, languages=[language]))
            for file, language in zip(files, selection.languages, strict=True)
        )
        rows = paired_by_line(first, second, files)
    for row in rows:
        if (longest := max(map(len, row.texts))) > MAX_LINE_LENGTH:
            file = files[[*map(len, row.texts)].index(longest) % len(files)]
            raise ValueError(f"{file}, line {row.line}: longer than {MAX_LINE_LENGTH:,} characters")
        yield row


def _rows(file: TextFile, selection: Selection) -> Iterator[Row]:
    if is_strings_file(file):
        if len(selection.languages) > 1 or selection.columns:
            raise ValueError(
                f"{file} has the strings of one language, and no columns. To pair them by key "
                "with those of another, name the folder of both files, or a quoted pattern"
            )
        return (Row(n, [text]) for n, text in enumerate(strings.texts_by_key(file).values(), 1))
    kind = detect_format(file)
    if kind in _TABLES:
        return _TABLES[kind](file, selection)
    if kind in _LABELLED:
        return select_languages(_without_keys(_LABELLED[kind](file)), selection, str(file))
    if kind is CorpusFormat.ZIP:
        raise ValueError(f"{file} is a zip archive: unpack it")
    if len(selection.languages) > 1 or selection.columns:
        raise ValueError(
            f"{file} is WMT's SGML, which has one language and no columns. "
            "For a file in each language, give the part that their names share"
        )
    return datasets.sgml_rows(file)


def paired_by_line(
    first: Iterator[Row], second: Iterator[Row], files: Sequence[TextFile]
) -> Iterator[Row]:
    """The rows of two files side by side. Blank lines at the end of one are overlooked."""
    rows = enumerate(zip_longest(first, second), 1)
    common = 0
    for number, (one, other) in rows:
        if one and other:
            common = number
            yield Row(one.line, [*one.texts, *other.texts], one.flaw or other.flaw)
        elif (extra := one or other) and clean(extra.texts[0]):
            longest = number + sum(1 for _ in rows)
            longer, shorter = files if one else reversed(files)
            raise ValueError(
                f"{longer}, line {extra.line}: nothing to pair it with. "
                f"It has {longest:,} lines, but {shorter} has {common:,}. "
                "If they are a document and its translation, `mgnmt align` finds the pairs"
            )


def is_strings_file(file: TextFile) -> bool:
    """Whether a file has an app's strings. An ending of .json or .xml is not enough."""
    name = strings.strings_format(file.name)
    if name == "json":
        head = file.head().lstrip()  # one that opens with a comment is refused as invalid later
        return head.startswith(("{", "/")) and not _JSON_LINES.match(head)
    return "<resources" in file.head() if name == "android" else name is not None


def is_keyed(file: TextFile) -> bool:
    """Whether a file has one language's text under keys, as some PO and XLIFF files also do."""
    if is_strings_file(file):
        return True
    kind = detect_format(file)
    units = islice(_LABELLED[kind](file), _SAMPLE_UNITS) if kind in _LABELLED else ()
    return are_keys([unit.source for unit in units], fewest=1)


def are_keys(texts: Sequence[str], fewest: int = _FEWEST_KEYS) -> bool:
    """Whether most of these texts are names that a program gives to its messages."""
    keys = sum(bool(_POSSIBLE_KEY.fullmatch(text.strip())) for text in texts)
    return keys >= fewest and 2 * keys > len(texts)


def _without_keys(units: Iterable[Unit]) -> Iterator[Unit]:
    """Mark the units whose source is a key. A name such as node.js stays in its translation."""
    for unit in units:
        if _KEY.fullmatch(unit.source) and not unit.flaw:
            *_, translation = unit.texts.values()
            if " " in translation and unit.source.lower() not in translation.lower():
                unit = unit._replace(flaw=KEY_AS_SOURCE)
        yield unit


def _paired_by_key(files: Sequence[TextFile], selection: Selection) -> Iterator[Row]:
    """The rows are numbered in the order of the first file, as its lines would be."""
    if selection.columns:
        raise ValueError(f"{files[0]} and {files[1]} are paired by key, and have no columns")
    first, second = map(_texts_by_key, files)
    if common := [key for key in first if key in second]:
        example = [first[common[0]], second[common[0]]]
        announce(f"{files[0]} + {files[1]}", [file.name for file in files], selection, example)
    for number, key in enumerate(first | second, 1):
        flaw = None if key in first and key in second else "whose key only one file has"
        yield Row(number, [first.get(key, ""), second.get(key, "")], flaw)


def _texts_by_key(file: TextFile) -> dict[str, str]:
    if is_strings_file(file):
        return strings.texts_by_key(file)
    units = _LABELLED[detect_format(file)](file)
    return {unit.source: [*unit.texts.values()][-1] for unit in units if not unit.flaw}
