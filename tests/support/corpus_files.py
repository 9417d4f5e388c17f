"""Writing the same pairs in every format that a corpus may have."""

import csv
import io
import json
import zipfile
from xml.sax.saxutils import escape

from mgnmt_fairseq.text.corpora import MonolingualCorpus, ParallelCorpus, Tally

PAIRS = [
    ("Grüße, Welt!", "Hello, world!"),
    ('"Nein", sagte er; dann ging er.', '"No," he said; then he left.'),
    ('"Ein offenes Zitat', '"An open quotation'),
    ("Das ist </s> & <pad> @@ ▁.", "This is </s> & <pad> @@ ▁."),
    ("Ein Café.", "A café."),
]


def read(path, encoding=None, tally=None, langs="de,en"):
    return list(ParallelCorpus.find(path, langs.split(","), encoding).pairs(tally or Tally()))


def read_mono(path, language="de"):
    parts = MonolingualCorpus.find(path, [language], None).parts(Tally())
    return [sentence for _, sentences in parts for sentence in sentences]


def table(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n", **dialect).writerows(rows)
    return text.getvalue()


def plain_tsv(rows):
    return "".join("\t".join(row) + "\n" for row in rows)


def tmx(pairs, first="de", second="en", prologue='<?xml version="1.0" encoding="UTF-8"?>'):
    units = "".join(
        f'<tu><tuv xml:lang="{second}"><seg>{y}</seg></tuv>\n'
        f'<tuv xml:lang="{first}"><seg>{x}</seg></tuv></tu>\n'
        for x, y in pairs
    )
    return f'{prologue}\n<tmx version="1.4"><header/><body>\n{units}</body></tmx>\n'


def escaped(pairs):
    return [(escape(x), escape(y)) for x, y in pairs]


def jsonl(pairs, **options):
    return "".join(
        json.dumps({"translation": {"en": y, "de": x}}, **options) + "\n" for x, y in pairs
    )


def xliff1(pairs, languages='source-language="de" target-language="en"'):
    units = "".join(
        f'<trans-unit id="{n}"><source>{x}</source><target>{y}</target>\n'
        "<alt-trans><source>alt</source><target>old</target></alt-trans></trans-unit>\n"
        for n, (x, y) in enumerate(pairs)
    )
    return (
        '<xliff version="1.2" xmlns="urn:oasis:names:tc:xliff:document:1.2">\n'
        f"<file {languages}><body><group>\n{units}</group></body></file></xliff>\n"
    )


def xliff2(pairs):
    segments = "".join(
        f"<segment><source>{y}</source><target>{x}</target></segment>\n"
        "<ignorable><source> </source></ignorable>"
        for x, y in pairs
    )
    return (
        '<xliff xmlns="urn:oasis:names:tc:xliff:document:2.0" srcLang="en-US" trgLang="de">\n'
        f'<file id="f"><unit id="1">\n{segments}</unit></file></xliff>\n'
    )


def po(pairs, language="de"):
    def quoted(text):
        return json.dumps(text, ensure_ascii=False)

    header = f'# A title\nmsgid ""\nmsgstr ""\n"Language: {language}\\n"\n\n'
    return header + "".join(
        f"#: a.c:1\nmsgid {quoted(y)}\nmsgstr {quoted(x)}\n\n" for x, y in pairs
    )


def segs(texts):
    return "".join(f'<seg id="{n}">{text}</seg>\n' for n, text in enumerate(texts, 1))


def wmt_xml(pairs):
    german, english = zip(*pairs, strict=True)
    return (
        f'<dataset><collection><doc id="a"><src lang="en"><p>{segs(english)}</p></src>\n'
        f'<hyp lang="de">{segs(english)}</hyp><ref lang="de">{segs(german)}</ref>\n'
        f'<ref lang="de">{segs(german[::-1])}</ref></doc></collection></dataset>\n'
    )


def zipped(members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return content.getvalue()


def xlsx(*sheets, first_cell=("A", 1)):
    """Each sheet is a list of rows. The first cell of all may lie elsewhere than at A1."""

    def cell(row, column, value):
        letter, number = first_cell if (row, column) == (1, 0) else ("ABCDEF"[column], row)
        if isinstance(value, str):
            return f'<c r="{letter}{number}" t="inlineStr"><is><t>{escape(value)}</t></is></c>'
        return f'<c r="{letter}{number}"><v>{value}</v></c>'

    def sheet(rows):
        cells = (
            f'<row r="{r}">{"".join(cell(r, c, value) for c, value in enumerate(row))}</row>'
            for r, row in enumerate(rows, 1)
        )
        return f"<worksheet><sheetData>{''.join(cells)}</sheetData></worksheet>"

    def relationships(kind, targets):
        kind = f"http://schemas.openxmlformats.org/officeDocument/2006/relationships/{kind}"
        each = (
            f'<Relationship Id="r{n}" Type="{kind}" Target="{t}"/>' for n, t in enumerate(targets)
        )
        return f"<Relationships>{''.join(each)}</Relationships>"

    paths = [f"worksheets/sheet{n}.xml" for n in range(len(sheets))]
    listed = "".join(
        f'<sheet name="S{n}" sheetId="{n + 1}" r:id="r{n}"/>' for n in range(len(paths))
    )
    return zipped(
        {
            "_rels/.rels": relationships("officeDocument", ["xl/workbook.xml"]),
            "xl/workbook.xml": f'<workbook xmlns:r="r"><sheets>{listed}</sheets></workbook>',
            "xl/_rels/workbook.xml.rels": relationships("worksheet", paths),
            **{f"xl/{path}": sheet(rows) for path, rows in zip(paths, sheets, strict=True)},
        }
    )


def parquet(records):
    import pyarrow
    import pyarrow.parquet

    content = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), content)
    return content.getvalue()


def write_tree(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, "utf-8")
    return folder
