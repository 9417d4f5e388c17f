"""Untidy files give the pairs of a clean one, and broken ones a message with file and line."""

import bz2
import gzip
import io
import json
import lzma
import unicodedata
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from lxml import etree
from xopen import xopen

from mgnmt_fairseq.text.cleaning import clean
from mgnmt_fairseq.text.corpora import ParallelCorpus, Tally
from mgnmt_fairseq.text.files import MAX_LINE_LENGTH, arriving_lines, write_lines
from mgnmt_fairseq.text.languages import find_language
from tests.support.corpus_files import (
    PAIRS,
    escaped,
    jsonl,
    plain_tsv,
    po,
    read,
    table,
    tmx,
    wmt_xml,
    xliff1,
    xliff2,
)


def zstd(content):
    compressed = io.BytesIO()
    with xopen(compressed, "wb", format="zst", threads=0) as file:
        file.write(content)
    return compressed.getvalue()


FORMATS = {
    "tsv": plain_tsv,
    "tsv with a header": lambda pairs: plain_tsv([("DE", "en-GB"), *pairs]),
    "tsv of a spreadsheet": lambda pairs: table(pairs, delimiter="\t"),
    "tsv with further columns": lambda pairs: plain_tsv(
        (f"doc{n}", x, y, "0.9") for n, (x, y) in enumerate(pairs)
    ),
    "csv": table,
    "csv with a title and names": lambda pairs: table(
        [
            ["My memory"],
            [],
            ["id", "English", "note", "Deutsch"],
            *(("1", y, "a note", x) for x, y in pairs),
        ]
    ),
    "csv of source and target": lambda pairs: table(
        [("target", "source"), *((y, x) for x, y in pairs)]
    ),
    "semicolons": lambda pairs: table(pairs, delimiter=";"),
    "tmx": lambda pairs: tmx(escaped(pairs), "de-DE", "EN"),
    "xliff 1.2": lambda pairs: xliff1(escaped(pairs)),
    "xliff 2": lambda pairs: xliff2(escaped(pairs)),
    "po": po,
    "wmt": lambda pairs: wmt_xml(escaped(pairs)),
    "jsonl": lambda pairs: jsonl(pairs, ensure_ascii=False),
    "flat jsonl": lambda pairs: "".join(
        json.dumps({"id": 1, "de": x, "en": y}) + "\n" for x, y in pairs
    ),
}
SAVINGS = {
    "clean": str.encode,
    "BOM": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "UTF-32": lambda text: text.encode("utf-32"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "stray line ends": lambda text: (
        text.replace("Ein ", "Ein\r").replace("he ", "he\u2028").replace("ist ", "ist\x85").encode()
    ),
    "no last newline": lambda text: text[:-1].encode(),
    "decomposed": lambda text: unicodedata.normalize("NFD", text).encode(),
    "gz": lambda text: gzip.compress(text.encode()),
    "bz2": lambda text: bz2.compress(text.encode()),
    "zstd": lambda text: zstd(text.encode()),
    "xz": lambda text: lzma.compress(text.encode("utf-16")),
}


@pytest.mark.parametrize("saving", SAVINGS)
def test_every_format_reads_the_same_however_it_is_saved(tmp_path, saving):
    path = tmp_path / "mémoire [1].dat"
    for name, write in FORMATS.items():
        path.write_bytes(SAVINGS[saving](write(PAIRS)))
        assert read(path) == PAIRS, name

    for side, suffix in enumerate(("DE.gz", "en")):
        text = "".join(pair[side] + "\n" for pair in PAIRS)
        (tmp_path / f"mes données [1].{suffix}").write_bytes(SAVINGS[saving](text))
    assert read(tmp_path / "mes données [1]") == PAIRS


sentences = st.text(min_size=1).map(lambda text: clean(f"ein {text} Wort"))


@given(st.lists(st.tuples(sentences, sentences), min_size=1, max_size=4))
def test_any_text_survives_any_format_that_can_hold_it(tmp_path_factory, pairs):
    path = tmp_path_factory.getbasetemp() / "any text"
    writers = [jsonl, lambda rows: table([("de", "en"), *rows]), plain_tsv]
    if not any(character in str(pairs) for character in ("\\ufffe", "\\uffff")):  # XML bars them
        writers.append(lambda rows: tmx(escaped(rows)))
    for write in writers:
        path.write_bytes(write(pairs).encode())
        assert read(path) == pairs


@given(
    st.sampled_from(
        [
            b"",
            b"<tmx>",
            b'{"',
            b"de\ten\n",
            b"de,en\n",
            b"\x1f\x8b",
            b"<xliff>",
            b'msgid "',
            b"PK\3\4",
            b"PAR1\x15",
        ]
    ),
    st.binary(),
)
def test_any_bytes_are_read_or_refused_by_name(tmp_path_factory, start, rest):
    path = tmp_path_factory.getbasetemp() / "any bytes"
    path.write_bytes(start + rest)
    try:
        assert all(x == clean(x) != "" != y for x, y in read(path))
    except ValueError as error:
        assert str(path) in str(error)


@given(st.lists(st.text("aü \u2028")), st.sampled_from(["\n", "\r\n"]), st.integers(4, 9))
def test_lines_do_not_depend_on_how_a_stream_is_cut(lines, end, size):
    stream = io.BytesIO("".join(line + end for line in lines).encode())
    groups = arriving_lines(lambda _: stream.read(size), "the input", None)
    assert [line for group in groups for line in group] == lines


def test_a_pair_with_an_empty_side_is_skipped_as_a_pair(tmp_path):
    (tmp_path / "x.de").write_text("eins\n\ndrei\nvier\n")
    (tmp_path / "x.en").write_text("one\ntwo\n \nfour\n\n")
    tally = Tally()
    assert read(tmp_path / "x", tally=tally) == [("eins", "one"), ("vier", "four")]
    assert str(tally) == "read 4, kept 2; skipped 2 with an empty side"


@pytest.mark.parametrize(
    "pairs",
    [
        [('"Ja, gern."', '"Yes, please."'), ("Er ging.", "He left.")],
        [('"Ja, gern.', 'Yes, please."'), ("Er ging.", "He left.")],
        [('"Ja, gern.', "Yes, please."), ('Er ging."', "He left.")],
    ],
)
def test_quotation_marks_of_a_plain_tsv_are_text(tmp_path, pairs):
    (tmp_path / "x").write_text(plain_tsv(pairs))
    assert read(tmp_path / "x") == pairs


@pytest.mark.parametrize("space", "\n\t")
def test_a_line_break_or_tab_in_a_quoted_cell_is_a_space(tmp_path, space):
    for delimiter in ",\t":
        (tmp_path / "x").write_text(
            table([(f"zwei{space}Zeilen", "two lines"), ("a b", "c d")], delimiter=delimiter)
        )
        assert read(tmp_path / "x") == [("zwei Zeilen", "two lines"), ("a b", "c d")]


def test_tmx_markup_goes_and_its_text_stays(tmp_path):
    marked = (
        'Ein <bpt i="1">&lt;b&gt;</bpt>fettes<ept i="1">&lt;/b&gt;</ept> <hi>&w;</hi><ph>{1}</ph>.'
    )
    prologue = '<?xml version="1.0" encoding="ISO-8859-1"?><!DOCTYPE tmx [<!ENTITY w "Wört">]>'
    (tmp_path / "x").write_bytes(
        tmx([(marked, "A bold word.")], prologue=prologue).encode("latin-1")
    )
    assert read(tmp_path / "x") == [("Ein fettes Wört.", "A bold word.")]


def test_an_encoding_is_applied_unless_there_is_a_byte_order_mark(tmp_path):
    (tmp_path / "x.de").write_bytes("eins\nGrüße\n".encode("cp1252"))
    (tmp_path / "x.en").write_bytes("one\ncafé\n".encode("utf-8-sig"))
    assert read(tmp_path / "x", "cp1252") == [("eins", "one"), ("Grüße", "café")]
    assert read(tmp_path / "x#encoding=cp1252", "utf-8") == read(tmp_path / "x", "cp1252")
    with pytest.raises(ValueError, match=r"x\.de, line 2: this is not UTF-8.*--encoding"):
        read(tmp_path / "x")


def test_utf16_without_a_byte_order_mark_needs_its_name(tmp_path):
    (tmp_path / "x").write_bytes(plain_tsv(PAIRS).encode("utf-16-be"))
    assert read(tmp_path / "x", "utf-16-be") == PAIRS
    with pytest.raises(ValueError, match="--encoding"):
        read(tmp_path / "x")


def test_utf8_is_never_read_as_a_legacy_encoding(tmp_path):
    (tmp_path / "x").write_text(("a" * 999 + "\tb\n") * 300 + "für\tfor\n", encoding="utf-8")
    with pytest.raises(ValueError, match="is UTF-8, not cp1252"):
        read(tmp_path / "x", "cp1252")


LAUGHS = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(10))
BROKEN = {
    "empty": ("", "is empty"),
    "only a header": ("de\ten\n", "is empty"),
    "another language": ("fr\ten\nun\tone\n", "line 1: no column is de"),
    "another language in TMX": (tmx([("un", "one")], "fr"), "has no de text; it has en, fr"),
    "one language": ("Ein Satz.\nNoch einer, ja.\nEnde.\n", "line 1: this is not TSV"),
    "an unquoted comma": ("de,en\neins,one\nja, gern,yes\n", "line 3: 3 columns instead of 2"),
    "an open quote": ('de,en\na,b\nc,d\n"eins,one\nzwei,two\n', "line 4: unbalanced"),
    "cut XML": (tmx([("a", "b")])[:-8], r"line \d: unreadable XML"),
    "cut JSON": (jsonl(PAIRS)[:-5], "line 5: not one JSON object"),
    "cut gzip": (gzip.compress(plain_tsv(PAIRS).encode())[:-9], "cut short"),
    "a long line": ("a\tb\n" + "a" * (MAX_LINE_LENGTH + 1), "line 2: longer than"),
    "deep JSON": ('{"de": ' + "[" * 100_000, "line 1: nested deeper than 100"),
    "deep XML": (tmx([("<hi>" * 300 + "</hi>" * 300, "b")]), r"line \d: unreadable XML.*depth"),
    "deep XLIFF": (xliff1([("<g>" * 300 + "</g>" * 300, "b")]), "unreadable XML.*depth"),
    "a huge PO entry": ('msgid ""\n' + f'"{"a" * 10_000}"\n' * 500, "line 1: no entry ends in"),
    "cut PO": (po(PAIRS) + 'msgid "a"\n', "line 26: this entry is cut short"),
    "invalid PO": (po(PAIRS) + "nonsense", "line 22: this entry is not valid PO"),
    "PO of other languages": (po(PAIRS, "fr"), "has no de text; it has en, fr"),
    "a huge unit": (tmx([("<ph/>" * 1_000_000, "b")]), "no <tu> ends in"),
    "entities that multiply": (
        tmx([("&e10;", "b")], prologue=f'<!DOCTYPE tmx [<!ENTITY e0 "ha">{LAUGHS}]>'),
        "unreadable XML",
    ),
}


@pytest.mark.parametrize("case", BROKEN)
def test_a_broken_file_is_refused_by_name(tmp_path, case):
    content, message = BROKEN[case]
    (tmp_path / "broken").write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(ValueError, match=f"broken.*{message}"):
        read(tmp_path / "broken")


def test_an_external_entity_is_never_opened(tmp_path):
    (tmp_path / "secret").write_text("secret")
    (tmp_path / "tmx.dtd").write_text('<!ENTITY s "secret">')
    for doctype in (f'[<!ENTITY s SYSTEM "{tmp_path}/secret">]', f'SYSTEM "{tmp_path}/tmx.dtd"'):
        (tmp_path / "x").write_text(tmx([("a &s;", "b")], prologue=f"<!DOCTYPE tmx {doctype}>"))
        with pytest.raises(ValueError, match="Entity 's' not defined"):
            read(tmp_path / "x")


def test_nor_by_an_lxml_that_cannot_tell_external_entities_from_internal(tmp_path, monkeypatch):
    """Version 4 takes "internal" for True."""
    parser = etree.XMLPullParser
    monkeypatch.setattr(
        etree, "XMLPullParser", lambda **options: parser(**{**options, "resolve_entities": True})
    )
    (tmp_path / "secret").write_text("<unreadable")
    entity = f'SYSTEM "{tmp_path}/secret">'
    for declared, text in ((f"<!ENTITY s {entity}", "&s;"), (f"<!ENTITY % s {entity}%s;", "a")):
        (tmp_path / "x").write_text(tmx([(text, "b")], prologue=f"<!DOCTYPE tmx [{declared}]>"))
        with pytest.raises(ValueError, match="needs the external entity"):
            read(tmp_path / "x")


@pytest.mark.parametrize("cell", ["__NULL__", "_ _ NULL _ _", "\\N", "#N/A", "nan", "[none]", "-"])
def test_a_cell_that_stands_for_nothing_is_empty(tmp_path, cell):
    words = [("Null", "Zero"), ("Keine", "None"), ("NULL", "NULL"), ("k. A.", "N/A")]
    (tmp_path / "x").write_text(plain_tsv([*words, (cell, "A woman reads a book outside.")]))
    assert read(tmp_path / "x") == words


def test_verses_that_either_side_has_merged_are_joined(tmp_path):
    (tmp_path / "x.de").write_text("A. B.\n<range>\nC.\nD.\nE. F.\n<range>\n")
    (tmp_path / "x.en").write_text("a.\nb. c.\n<range>\nd.\ne.\n\n")
    assert read(tmp_path / "x") == [("A. B. C.", "a. b. c."), ("D.", "d.")]


def test_the_header_of_a_talk_is_left_out_but_not_formatted_text(tmp_path):
    lines = ["<url>http://a.example/1</url>", '<reviewer href="a">A</reviewer>', "<b>Ja</b>"]
    (tmp_path / "x").write_text(plain_tsv([("de", "en"), *zip(lines, lines, strict=True)]))
    assert read(tmp_path / "x") == [("<b>Ja</b>", "<b>Ja</b>")]


@pytest.mark.parametrize("key", ["page.a_dog", "ERROR_NO_DOG", "dogLabel", "Menu/Dog"])
@pytest.mark.parametrize("write", ["po", "xliff 2", "tmx"])
def test_sources_that_are_keys_are_refused(tmp_path, key, write):
    (tmp_path / "x").write_text(FORMATS[write]([(f"Hund {n}", f"{key}{n}") for n in range(10, 16)]))
    with pytest.raises(ValueError, match="the sources are keys"):
        read(tmp_path / "x")


def test_a_key_among_sentences_is_left_out_but_not_a_name(tmp_path):
    kept = [*PAIRS, ("mit node.js", "node.js"), ("Datei _speichern", "Sa_ve")]
    (tmp_path / "x").write_text(po([*kept, ("Ein Hund", "page.title")]))
    assert read(tmp_path / "x") == kept


def test_a_column_of_ids_is_not_indonesian(tmp_path):
    (tmp_path / "x").write_text("id,English,Indonesian\n1,dog,anjing\n")
    corpus = ParallelCorpus.find(tmp_path / "x", ["id", "en"], None)
    assert list(corpus.pairs(Tally())) == [("anjing", "dog")]


def test_unequal_and_missing_sides_are_refused(tmp_path):
    (tmp_path / "x.de").write_text("eins\nzwei\ndrei\n")
    with pytest.raises(FileNotFoundError, match=r"no \S+x\.en; there is x\.de"):
        read(tmp_path / "x")
    (tmp_path / "x.en").write_text("one\n")
    with pytest.raises(ValueError, match=r"x\.de, line 2: .* 3 lines, but \S+x\.en has 1"):
        read(tmp_path / "x")


@pytest.mark.parametrize(
    ("wanted", "labels", "place"),
    [
        ("de", ["id", "text_de"], 1),
        ("de", ["de-AT", "deu"], 1),
        ("de", ["de_score", "German (de)"], 1),
        ("pt-BR", ["pt-PT", "pt", "pt_br"], 2),
        ("pt-BR", ["pt-PT"], None),
        ("zh", ["zh-Hans-CN"], 0),
        ("src", ["tgt", "src"], 1),
        ("sr-Latn", ["sr-Cyrl-RS", "sr-Latn-RS"], 1),
        ("sr-Latn", ["sr", "sr@latin"], 1),
        ("zh-TW", ["Chinese (Simplified)", "Chinese (Traditional)"], 1),
        ("zh-Hans", ["zh-TW", "zh-CN"], 1),
        ("zh", ["English", "简体中文"], 1),
        ("pt-BR", ["Portuguese (Portugal)", "Brazilian Portuguese"], 1),
        ("en-US", ["English (United Kingdom)", "English (United States)"], 1),
        ("sv-SE", ["Swedish (sv)"], 0),
        ("ar", ["es-AR", "arb_Arab"], 1),
        ("no", ["nn", "nb-NO"], 1),
        ("yo", ["english", "yoruba"], 1),
        ("nyn", ["English", "Nyankole"], 1),
        ("de", ["Sentence in English", "germanText"], 1),
        ("German", ["en", "de"], 1),
        ("x1", ["x2", "X1"], 1),
        ("x1", ["x2"], None),
    ],
)
def test_the_label_of_a_language(wanted, labels, place):
    assert find_language(wanted, labels) == place


def test_a_language_that_two_labels_fit_equally_is_refused():
    with pytest.raises(ValueError, match="zh could be zh-CN or zh-TW"):
        find_language("zh", ["en", "zh-CN", "zh-TW"])


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
@pytest.mark.parametrize("length", [1, 100_000])
def test_a_failed_write_names_its_file(tmp_path, length):
    (tmp_path / "x.en").symlink_to("/dev/full")
    with pytest.raises(OSError, match=r"cannot write \S+x\.en: No space left"):
        write_lines([tmp_path / "x.de", tmp_path / "x.en"], [["a", "b" * length]])
