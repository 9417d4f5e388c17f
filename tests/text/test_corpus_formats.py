"""What is particular to each format, and the choice of its columns and languages."""

import gzip
import json
import logging
import sys
import textwrap

import pytest

from mgnmt_fairseq.text.corpora import Tally
from mgnmt_fairseq.text.files import MAX_LINE_LENGTH
from tests.support.corpus_files import (
    PAIRS,
    escaped,
    jsonl,
    parquet,
    plain_tsv,
    po,
    read,
    read_mono,
    segs,
    table,
    tmx,
    xliff1,
    xliff2,
    xlsx,
    zipped,
)

GERMAN, ENGLISH = ([pair[side] for pair in PAIRS] for side in (0, 1))


@pytest.fixture
def file(tmp_path):
    def write(content, name="corpus"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


def lines(texts):
    return "".join(text + "\n" for text in texts)


def rows(header, row):
    """In `row`, X is the German sentence, Y the English one, and N the row's number."""
    return [header.split(",")] + [
        [{"X": x, "Y": y}.get(cell, cell.replace("N", str(n))) for cell in row.split(",")]
        for n, (x, y) in enumerate(PAIRS)
    ]


TABLES = [
    ("English (United States),German (Germany)", "Y,X", "de,en"),
    ("Englisch,Deutsch", "Y,X", "de,en"),
    ("English,Chinese (Simplified)", "Y,X", "zh,en"),
    ("English words/sentences,German words/sentences", "Y,X", "de,en"),
    ("Key,Description,English (US),Deutsch (Deutschland)", "k_N,note N,Y,X", "de,en"),
    ("German comment,English,German", "note N,Y,X", "de,en"),
    ("EN master copy,Deutscher Satz", "Y,X", "de,en"),
    ("en,mine", "Y,X", "de,en"),
    ("English,Translation", "Y,X", "de,en"),
    ("English,Ourtongue", "Y,X", "xx,en"),
    ("de_id,de-DE,en_id,en-US", "N,X,1N,Y", "de,en"),
    ("No,English,Norwegian", "N,Y,X", "no,en"),
    ("id,eng,ind", "a-N,Y,X", "id,en"),
    ("source,tgt_text,src_text", "web,Y,X", "de,en"),
    ("source,translation,text", "the web,Y,X", "de,en"),
    ("source,target,source_text,target_text", "en,de,Y,X", "de,en"),
    ("source,target,source_lang,target_lang", "Y,X,en,de", "de,en"),
    ("sourceLanguage,source,target", "English,Y,X", "de,en"),
    ("src,tgt,pair", "Y,X,en-de", "de,en"),
    ("lang1,text1,lang2,text2", "eng_Latn,Y,deu_Latn,X", "de,en"),
    ("nr,foo,bar", "N,X,Y", "de,en"),
]


@pytest.mark.parametrize(("header", "row", "langs"), TABLES)
def test_columns_are_chosen_by_heading_and_content(file, header, row, langs):
    headings, *body = rows(header, row)
    records = [dict(zip(headings, each, strict=True)) for each in body]
    for content in (
        table([headings, *body]),
        lines(map(json.dumps, records)),
        parquet(records),
        xlsx([["A title"], [], headings, *body]),
    ):
        assert read(file(content), langs=langs) == PAIRS


@pytest.mark.parametrize(
    ("header", "row", "langs", "message"),
    [
        ("zh-TW,zh-CN,en", "Y,X,Y", "zh,en", "zh could be column 'zh-TW' or column 'zh-CN'"),
        ("No,English", "N,Y", "no,en", "no column is no text"),
        ("source,target,lang", "Y,X,de", "de,en", "does not say which side"),
        ("source,target,src_lang,tgt_lang", "Y,X,en,fr", "de,en", "has no de text; it has en, fr"),
        ("nr,a,b,c", "N,X,Y,X", "de,en", "cannot tell which two columns"),
    ],
)
def test_an_ambiguous_table_is_refused(file, header, row, langs, message):
    with pytest.raises(ValueError, match=message):
        read(file(table(rows(header, row))), langs=langs)


def test_columns_can_be_named_and_are_announced(file, caplog):
    path = file(table(rows("de,Draft,Final #2", "Y,X,Y")))
    with caplog.at_level(logging.INFO, "mgnmt_fairseq.text"):
        assert read(path.with_name("corpus#en=final #2,de=Draft")) == PAIRS
    assert "column 'Draft' as de ('Grüße, Welt!') and column 'Final #2' as en" in caplog.text
    assert read(path.with_name("corpus#de=2,en=3")) == PAIRS
    assert read_mono(path.with_name("corpus#de=Draft")) == GERMAN
    file(table((y, x) for x, y in PAIRS))
    assert read(path.with_name("corpus#de=2,en=1")) == PAIRS
    for settings, message in {
        "de=2,en=3": "there is no column 3",
        "de=2": "name a column for each",
        "de=2,en=2": "cannot be both",
        "de=1,fr=2": "fr is not de, en or encoding",
    }.items():
        with pytest.raises(ValueError, match=message):
            read(path.with_name(f"corpus#{settings}"))


def test_each_row_may_state_its_own_direction(file):
    body = [["en", "de", *PAIRS[0][::-1]], ["de", "en", *PAIRS[1]], ["fr", "en", "un", "one"]]
    tally = Tally()
    assert read(file(table([["from", "to", "source", "target"], *body])), tally=tally) == PAIRS[:2]
    assert tally.skipped == {"in other languages": 1}


def test_a_row_with_extra_tabs_and_a_repeated_header_are_no_pairs(file):
    tally, header = Tally(), ("de", "en")
    content = plain_tsv([header, PAIRS[0], ("1.", "Eins", "1.", "One"), header, *PAIRS[1:]])
    assert read(file(content), tally=tally) == PAIRS
    assert tally.skipped == {"with too many columns": 1}


@pytest.mark.parametrize("pair", [("MP3", "MP3"), ("Nei", "No"), ("Deutsch", "German")])
def test_one_term_is_a_corpus(file, pair):
    assert read(file(plain_tsv([pair]))) == [pair]
    assert read(file(plain_tsv([("de", "en"), pair]))) == [pair]


def test_a_first_sentence_is_no_header_although_its_words_are_language_codes(file):
    pairs = [("Es tut mir leid", "Lo siento de veras"), ("Guten Tag", "Buenos días")]
    assert read(file(table(pairs)), langs="de,es") == pairs


def test_scripts_are_not_mixed_but_regions_are(file):
    def memory(*labels):
        units = (
            tmx([(label, "one")], label).split("<body>")[1].split("</body>")[0] for label in labels
        )
        return file(f"<tmx><body>{''.join(units)}</body></tmx>")

    path = memory("zh-CN", "zh-TW")
    with pytest.raises(ValueError, match="zh could be zh-CN or zh-TW, whose scripts differ"):
        read(path, langs="zh,en")
    assert read(path, langs="zh-Hant,en") == [("zh-TW", "one")]
    assert read(path.with_name("corpus#zh=zh-CN,en=en"), langs="zh,en") == [("zh-CN", "one")]
    assert read(memory("de-DE", "de-AT")) == [("de-DE", "one"), ("de-AT", "one")]


@pytest.mark.parametrize(
    ("marked", "plain"),
    [
        ('auf<ph type="lb">&lt;br/&gt;</ph>zu', "auf zu"),
        ('auf.<x id="1"/>Zu<ph id="2"/>.', "auf. Zu."),
        ("auf<ept>&lt;/li&gt;</ept><bpt>&lt;li&gt;</bpt>zu", "auf zu"),
        (
            '<bpt>&lt;b&gt;</bpt>D<ept>&lt;/b&gt;</ept>a<ph>&amp;</ph>t<g id="1">e</g><pc>i</pc>',
            "Datei",
        ),
        ("打开<ph/>文件", "打开文件"),
        ("auf&#xB;zu&#11;und\x0bab<!-- c -->", "auf zu und ab"),
        ("&lt;f0&gt;Start&lt;/f0&gt;&lt;br1/&gt;mit &lt;F1&gt;", "Start mit <F1>"),
    ],
)
def test_inline_codes_go_without_joining_or_parting_words(file, marked, plain):
    for write in (tmx, xliff1, xliff2):
        assert read(file(write([(marked, "b")]))) == [(plain, "b")]


def test_an_illegal_reference_may_straddle_two_reads(file):
    start = tmx([("|", "b")]).index("|")
    text = "a" * (2**18 - start - 2)
    assert read(file(tmx([(text + "&#xB;c", "b")]))) == [(text + " c", "b")]


def test_xliff_gives_the_sentences_that_are_translated(file):
    def marks(*texts):
        return "".join(f'<mrk mtype="seg" mid="{n}">{text}</mrk>' for n, text in enumerate(texts))

    content = xliff1(
        [("Eins. Zwei.", marks("One.", "Two.")), ("Neu", "Neu")], 'source-language="de"'
    )
    content = content.replace(
        "Zwei.</source>", f"Zwei.</source><seg-source>{marks('Eins.', 'Zwei.')}</seg-source>"
    )
    content = content.replace("<target>Neu", '<target state="needs-translation">Neu')
    assert read(file(content)) == [("Eins.", "One."), ("Zwei.", "Two.")]


@pytest.mark.parametrize(
    ("of_unit", "of_target", "is_pair"),
    [
        ("", 'state="needs-review-translation" state-qualifier="leveraged-mt"', False),
        ("", 'state="needs-adaptation"', False),
        ("", 'state-qualifier="fuzzy-match"', False),
        ("", 'state="x-machine-translated"', False),
        ('xmlns:mq="MQXliff" mq:status="MachineTranslated"', "", False),
        ("", 'state="translated" state-qualifier="mt-suggestion"', True),
        ('approved="yes"', 'state="needs-review-translation"', True),
        ("", 'state="x-checked" state-qualifier="exact-match"', True),
    ],
)
def test_a_draft_in_xliff_1_is_no_pair(file, of_unit, of_target, is_pair):
    content = xliff1([("Ja.", "Yes."), ("Nein.", "No.")]).replace('id="1"', f'id="1" {of_unit}')
    pairs = read(file(content.replace("<target>No", f"<target {of_target}>No")))
    assert pairs == [("Ja.", "Yes."), *[("Nein.", "No.")] * is_pair]


@pytest.mark.parametrize(
    ("state", "is_pair"),
    [
        ('state="initial"', False),
        ('state="translated" subState="mgnmt:needs-review"', False),
        ('state="translated" subState="tool:mt"', False),
        ('state="reviewed" subState="mgnmt:needs-review"', True),
    ],
)
def test_a_draft_in_xliff_2_is_no_pair(file, state, is_pair):
    content = xliff2([("Nein.", "No."), ("Ja.", "Yes.")])
    pairs = read(file(content.replace("<segment>", f"<segment {state}>", 1)))
    assert pairs == [*[("Nein.", "No.")] * is_pair, ("Ja.", "Yes.")]


def test_trados_states_each_sentence_of_a_paragraph(file):
    def marks(*texts):
        return "".join(f'<mrk mtype="seg" mid="{n}">{text}</mrk>' for n, text in enumerate(texts))

    states = '<s:seg id="0" conf="Draft" origin="mt"/><s:seg id="1" conf="Translated"/>'
    content = xliff1([("Ja. Nein.", marks("Yes.", "No."))]).replace(
        "Nein.</source>",
        f"Nein.</source><seg-source>{marks('Ja.', 'Nein.')}</seg-source>"
        f'<s:seg-defs xmlns:s="sdl">{states}</s:seg-defs>',
    )
    assert read(file(content)) == [("Nein.", "No.")]


def test_po_gives_plurals_but_nothing_fuzzy_or_obsolete(file):
    entries = r"""
        msgctxt "menu"
        msgid "a file"
        msgid_plural "%d files"
        msgstr[0] "eine Datei"
        msgstr[1] "%d Dateien"
        #, fuzzy, c-format
        msgid "guess"
        msgstr "geraten"

        msgid "to do"
        msgstr ""

        #, fuzzy
        #~ msgid "old"
        #~ msgstr "alt"

        msgid ""
        "two\n"
        "lines"
        msgstr "zwölf\tZeilen"
    """
    header = po([]).rstrip() + '\n"Content-Type: text/plain; charset=ISO-8859-1\\n"\n'
    tally = Tally()
    assert read(file((header + entries).encode("latin-1")), tally=tally) == [
        ("eine Datei", "a file"),
        ("%d Dateien", "%d files"),
        ("zwölf Zeilen", "two lines"),
    ]
    assert tally.skipped == {"not marked as translated": 1, "with an empty side": 1}


def test_a_workbook_gives_every_sheet_that_has_the_languages(file):
    first = [("en", "de"), *(pair[::-1] for pair in PAIRS[:2])]
    second = [("German", "English"), *PAIRS[2:], (12, "twelve")]
    content = xlsx([["Read me"], ["first"]], first, [], second)
    assert read(file(content)) == [*PAIRS, ("12", "twelve")]
    assert read(file(xlsx(PAIRS))) == PAIRS


def test_parquet_as_hugging_face_serves_it(file):
    fixed = [{"id": n, "translation": {"en": y, "de": x}} for n, (x, y) in enumerate(PAIRS)]
    variable = [{"translation": {"language": ["de", "en"], "translation": pair}} for pair in PAIRS]
    assert read(file(parquet(fixed))) == read(file(parquet(variable))) == PAIRS


def test_a_zip_gives_its_corpora(file):
    opus = {
        "README": "",
        "B.de-en.de": lines(GERMAN),
        "B.de-en.en": lines(ENGLISH),
        "B.de-en.ids": "",
    }
    assert read(file(zipped(opus))) == PAIRS
    assert read_mono(file(zipped(opus)), "en") == ENGLISH
    assert read(file(zipped({"a/m.tmx": tmx(escaped(PAIRS)), "__MACOSX/._m.tmx": ""}))) == PAIRS
    assert read(file(zipped({**opus, "more.de": "a", "more.en": "b"}))) == [*PAIRS, ("a", "b")]


SIDES = {
    "SGML": lambda texts: f'<refset setid="a">\n<doc>\n<p>\n{segs(texts)}</p>\n</doc>\n</refset>\n',
    "JSON lines": lambda texts: lines(json.dumps({"title": "A b", "text": each}) for each in texts),
    "numbered": lambda texts: lines(f"{n}\t{each}" for n, each in enumerate(texts, 1)),
    "a CSV": lambda texts: table([("id", "sentence"), *enumerate(texts)]),
    "Moses' escapes": lambda texts: lines(
        x.replace('"', "&quot;") for x, _ in escaped(zip(texts, texts, strict=True))
    ),
    "BPE": lambda texts: lines(f"{each[0]}@@ {each[1:]}".replace(" @@ ", " ") for each in texts),
}


@pytest.mark.parametrize("form", SIDES)
def test_a_file_in_one_language_gives_its_sentences_alone(file, form):
    german, english = ([each.replace(" @@", "") for each in side] for side in (GERMAN, ENGLISH))
    path = file(SIDES[form](german), "news-src.de.sgm")
    file(SIDES[form](english), "news-ref.en.sgm")
    assert read(path.with_name("news")) == list(zip(german, english, strict=True))
    assert read_mono(path) == german


def test_paragraphs_are_split_into_sentences(file):
    sentences = [
        f"Dr. Weber hat am 3. Mai den {'sehr ' * (n % 4)}kleinen Hund gesehen." for n in range(12)
    ]
    paragraphs = [" ".join(sentences[:6]), " ".join(sentences[6:])]
    for content in (
        lines(sentences),
        lines(paragraphs),
        "\n\n".join(textwrap.fill(each, 72) for each in paragraphs),
        json.dumps({"text": "\n\n".join(paragraphs)}),
    ):
        assert read_mono(file(content)) == sentences


def test_a_bilingual_table_is_no_monolingual_text_unless_it_names_the_language(file):
    assert read_mono(file(plain_tsv([("de", "en"), *PAIRS])), "en") == ENGLISH
    assert read_mono(file(jsonl(PAIRS))) == GERMAN
    with pytest.raises(ValueError, match=r"cannot tell which column holds the text.*FILE#de="):
        read_mono(file(plain_tsv(PAIRS)))


UNREAD = {
    "an HTML page": "<!DOCTYPE html>\n<html><title>404</title></html>",
    "a Git LFS pointer": "version https://git-lfs.github.com/spec/v1\noid sha256:1\nsize 2\n",
    "a PDF": b"%PDF-1.7\n\xe2\xe3",
    "a tar archive": gzip.compress(b"a".ljust(257, b"\0") + b"ustar\x0000"),
    "a Word document": zipped({"word/document.xml": ""}),
    "a subtitle file": "1\n00:00:01,000 --> 00:00:02,000\nHallo\n",
    "JSON, but not an object a line": json.dumps([{"de": "a", "en": "b"}], indent=1),
    "XML with the root <resources>": '<?xml version="1.0"?>\n<resources><string/></resources>',
    "damaged or cut short": zipped({"a.de": "a", "a.en": "b"})[:-30],
}


@pytest.mark.parametrize("name", UNREAD)
def test_a_format_that_is_not_read_is_refused_by_its_name(file, name):
    path = file(UNREAD[name], "x.de")
    file(UNREAD[name], "x.en")
    for attempt in (lambda: read(path), lambda: read_mono(path), lambda: read(path.with_name("x"))):
        with pytest.raises(ValueError, match=f"x.de is {name}"):
            attempt()


def test_the_limits_hold_for_workbooks_and_parquet(file):
    long = "a" * (MAX_LINE_LENGTH + 1)
    for content, message in (
        (xlsx([("de", "en"), (long, "b")]), "line 2: longer than"),
        (xlsx(PAIRS, first_cell=("XFD", 1_048_576)), "spans over 10,000,000 cells"),
        (parquet([{"de": long, "en": "b"}]), "row 1: longer than"),
        (parquet([{"de": long * 5, "en": "b"}]), "a cell is longer than"),
        (parquet([{"de": "a", "en": "b"}])[:-9], "damaged or cut short"),
    ):
        with pytest.raises(ValueError, match=message):
            read(file(content))


def test_a_missing_extra_gets_its_remedy(file, monkeypatch):
    contents = {"pyarrow": parquet([{"de": "a"}]), "python-calamine": xlsx(PAIRS)}
    for module in ("pyarrow.parquet", "python_calamine"):
        monkeypatch.setitem(sys.modules, module, None)
    for package, content in contents.items():
        with pytest.raises(ValueError, match=f"pip install {package}$"):
            read(file(content))
