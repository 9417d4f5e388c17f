"""mgnmt translate --input FILE --output FILE, with the stored model of the toy language."""

import gzip
import json
import os
import re
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pytest

from mgnmt_fairseq import Translator, load
from mgnmt_fairseq.cli import translate
from mgnmt_fairseq.documents import files
from mgnmt_fairseq.documents.document import Job
from mgnmt_fairseq.documents.files import named_format
from mgnmt_fairseq.inference import documents as progress
from mgnmt_fairseq.inference.results import Result
from mgnmt_fairseq.text.files import TextFile
from mgnmt_fairseq.text.formats.localisation import xliff_units
from tests.support.cli import error_of, mgnmt

MODEL = Path(__file__).parents[1] / "formats/2"
HEADER = 'msgid ""\nmsgstr "Language: en\\n"\n"Content-Type: text/plain; charset={}\\n"\n\n'
PO = HEADER + 'msgid "bär vogel."\nmsgstr ""\n'
PO_DONE = HEADER + '#, fuzzy\nmsgid "bär vogel."\nmsgstr "bird bear."\n'
SRT = "1\r\n00:00:01,000 --> 00:00:03,000\r\n<i>{}</i>\r\n"
XLIFF = {
    1: '<xliff version="1.2"><file source-language="de-AT"><body>'
    "<trans-unit><source>bär vogel.</source></trans-unit></body></file></xliff>",
    2: '<xliff version="2.0" srcLang="de"><file><unit>'
    "<segment><source>bär vogel.</source></segment></unit></file></xliff>",
}


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
    monkeypatch.chdir(tmp_path)


def without_notes(data):
    return re.sub(rb"# mgnmt: .*\n", b"", data)


def translated(name, data, flags=""):
    Path(name).write_bytes(data)
    Path("out").unlink(missing_ok=True)
    mgnmt("translate", MODEL, f"--input {name} --output out {flags}")
    return Path("out").read_bytes()


@pytest.mark.parametrize(
    ("encoding", "mark", "flags"),
    [
        ("utf-8", "", ""),
        ("utf-8", "\ufeff", ""),
        ("utf-16-le", "\ufeff", ""),
        ("utf-16-be", "\ufeff", ""),
        ("cp1252", "", "--encoding cp1252"),
    ],
)
def test_subtitles_keep_their_encoding(encoding, mark, flags):
    before, after = (
        (mark + SRT.format(text)).encode(encoding) for text in ("bird bear.", "bär vogel.")
    )
    assert translated("film", before, f"--to de {flags}") == after


def test_a_catalogue_says_its_own_language_and_encoding():
    before, after = (text.format("ISO-8859-1").encode("latin-1") for text in (PO, PO_DONE))
    assert without_notes(translated("a.po", before)) == after
    template = PO.format("CHARSET").encode("latin-1")
    output = translated("a.pot", template, "--encoding latin-1")
    assert b"charset=UTF-8" in output and "bär".encode() in output


def test_a_translation_that_the_encoding_cannot_hold_arrives_all_the_same():
    def saved(name, text, encoding=None):
        Path(name).write_bytes(text.encode("latin-1"))
        file = files.InputFile(TextFile(Path(name), encoding), named_format(name))
        return without_notes(file.encoded(file.document(Job("de", "en")).translated([["птица"]])))

    expected = PO_DONE.format("UTF-8").replace("bird bear.", "птица")
    assert saved("a.po", PO.format("ISO-8859-1")) == expected.encode()
    assert (
        saved("a.srt", SRT.format("bär"), "latin-1").decode("utf-8-sig").endswith("птица</i>\r\n")
    )
    xliff = saved("a.xlf", '<?xml version="1.0" encoding="ISO-8859-1"?>' + XLIFF[1])
    assert b"<source>b\xe4r" in xliff and b">&#1087;&#1090;" in xliff


@pytest.mark.parametrize("version", XLIFF)
def test_what_awaits_review_is_not_read_as_training_text(version):
    translated("a.xlf", XLIFF[version].encode())
    (unit,) = xliff_units(TextFile(Path("out")))
    assert (unit.texts["en"], unit.flaw) == ("bird bear.", "not marked as translated")


def test_plain_text_keeps_its_line_ends_and_may_be_compressed():
    Path("a.txt.gz").write_bytes(gzip.compress("bär vogel.\r\n\r\n maus fisch.".encode()))
    mgnmt("translate", MODEL, "--from de --input a.txt.gz --output b.gz")
    printed = mgnmt("translate", MODEL, "--from de --input a.txt.gz").stdout_bytes
    assert (
        gzip.decompress(Path("b.gz").read_bytes()) == printed == b"bird bear.\r\n\r\n fish mouse."
    )


def test_a_catalogue_can_be_filled_in_where_it_is():
    Path("real.po").write_text(PO.format("UTF-8"))
    Path("real.po").chmod(0o640)
    Path("a.po").symlink_to("real.po")
    result = mgnmt("translate", MODEL, "--input a.po --output a.po")
    assert "marked for review: 1" in result.stderr
    assert without_notes(Path("real.po").read_bytes()) == PO_DONE.format("UTF-8").encode()
    assert Path("a.po").is_symlink() and Path("real.po").stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize(
    ("name", "text"), [("a.pot", PO.format("UTF-8")), ("a.srt", SRT.format("bär"))]
)
def test_only_an_unchanged_output_of_ours_is_replaced(name, text):
    Path(name).write_text(text)
    command = ("translate", MODEL, f"--to en --input {name} --output")
    for _ in range(2):
        mgnmt(*command, "out")
    draft = Path("out").read_text()
    Path("out").write_text(corrected := draft.replace("bear", "grizzly"))
    assert corrected != draft and "give --overwrite" in error_of(*command, "out")
    assert Path("out").read_text() == corrected
    mgnmt(*command, "out --overwrite")
    assert Path("out").read_text() == draft


def test_an_output_is_kept_if_it_alone_holds_what_people_translated():
    Path("a.pot").write_text(PO.format("UTF-8"))
    Path("a.po").write_text(PO.format("UTF-8") + '\nmsgid "maus"\nmsgstr "mouse"\n')
    for _ in range(2):
        mgnmt("translate", MODEL, "--input a.po --output out")
    assert "1 finished translations" in error_of("translate", MODEL, "--input a.pot --output out")


def test_no_input_is_replaced():
    Path("a.srt").write_text(SRT.format("bär"))
    Path("terms.tsv").write_text("bär\tgrizzly\n")
    command = ("translate", MODEL, "--to en --input a.srt --output")
    assert "replace the original" in error_of(*command, "./a.srt --overwrite")
    assert "did not write it" in error_of(*command, "terms.tsv --glossary terms.tsv")
    Path("a.po").write_text(PO.format("UTF-8"))
    mgnmt("translate", MODEL, "--input a.po --output a.po")  # it is still the translators' file
    assert "did not write it" in error_of(*command, "a.po")


def test_a_folder_is_translated_with_one_load_and_one_bad_file_stops_no_other(monkeypatch):
    texts = {"a.md": "# bär vogel.", "b/c.pot": PO.format("UTF-8"), "b/d.de": "bär vogel."}
    for name, text in {**texts, "e.yml": "a: b", "f.json": "{", ".git/g.txt": "bär"}.items():
        Path("in", name).parent.mkdir(parents=True, exist_ok=True)
        Path("in", name).write_text(text)
    loads = []
    monkeypatch.setattr(translate, "load", lambda *a, **k: loads.append(a) or load(*a, **k))
    for _ in range(2):  # the second run must not take the outputs of the first for inputs
        error = error_of("translate", MODEL, "--to en --input in --output in/en")
        assert "1 of 4 files were not translated" in error
    outputs = {str(p.relative_to("in/en")): p.read_text() for p in Path("in/en").rglob("*.*")}
    assert outputs.keys() == {"a.md", "b/c.po", "b/d.de"} and len(loads) == 2
    assert all("bird bear." in text for text in outputs.values())


def test_a_template_may_name_the_language_of_its_sources():
    template = PO.format("UTF-8").replace("Language: en", "Language: de")
    output = translated("a.po", template.encode(), "--to en").decode()
    assert "Language: en" in output and 'msgstr "bird bear."' in output
    template = XLIFF[1].replace('"de-AT"', '"de" target-language="de"')
    assert b'target-language="en"' in translated("a.xlf", template.encode())


def test_a_reviewer_is_told_the_confidence():
    printed = mgnmt("translate", MODEL, "--to en --json", stdin="bär vogel.\n").stdout
    note = f"model, confidence {json.loads(printed)['confidence']:.2f} (uncalibrated)".encode()
    assert b"# mgnmt: " + note in translated("a.po", PO.format("UTF-8").encode())
    assert note + b"</note>" in translated("a.xlf", XLIFF[2].encode())


def test_a_memory_comes_before_the_model():
    Path("memory.tsv").write_text("de\ten\nbär vogel.\tOur own words.\n")
    output = translated("a.po", PO.format("UTF-8").encode(), "--memory memory.tsv").decode()
    assert "# mgnmt: memory" in output and 'msgstr "Our own words."' in output
    command = ("translate", MODEL, "--to en --json --memory memory.tsv")
    lines = mgnmt(*command, stdin="bär vogel.\nmaus fisch.\n").stdout.splitlines()
    found = [(each["translation"], each["origin"]) for each in map(json.loads, lines)]
    assert found == [("Our own words.", "memory"), ("fish mouse.", "model")]


@pytest.mark.parametrize("mishap", ["failure", "edit"])
def test_nothing_is_lost_to_what_happens_meanwhile(mishap, monkeypatch):
    def translate_messages(_self, lines, *_, **__):
        if lines and mishap == "failure":
            raise OSError("no memory")
        os.utime("a.po", (0, 0))
        return [*map(Result, lines)]

    monkeypatch.setattr(Translator, "translate_messages", translate_messages)
    Path("a.po").write_text(PO.format("UTF-8"))
    error = error_of("translate", MODEL, "--input a.po --output a.po")
    assert {"failure": "no memory", "edit": "changed meanwhile"}[mishap] in error
    assert os.listdir() == ["a.po"] and Path("a.po").read_text() == PO.format("UTF-8")


@pytest.mark.parametrize(
    ("name", "text", "flags", "message"),
    [
        ("a.po", PO.format("UTF-8") + '\nmsgid "cut', "", "a.po, line 8: this is not valid PO"),
        ("a.po", "words", "", "a.po, line 1: this is not valid PO"),
        ("a.po", PO_DONE.format("UTF-8"), "--to de", "to be translated to en, not from en to de"),
        ("a.po", PO.format("UTF-8").replace(": en", ": fr"), "", "to be translated to fr"),
        ("a.xlf", XLIFF[1][:-9], "", "a.xlf, line 1: unreadable XML"),
        ("a.xlf", '<!DOCTYPE xliff [<!ENTITY e "x">]>' + XLIFF[1], "", "the entity e"),
        ("a.xlf", "<xliff>" + "<g>" * 300, "", "nested over 256 deep"),
        ("a.srt", "words", "--to en", "a.srt, line 1: subtitles begin"),
        ("a.tmx", "<tmx><body/></tmx>", "", "a.tmx is TMX"),
        ("a.yml", "en:\n  a: b", "", "is YAML, which mgnmt does not translate"),
        ("a.strings", '"a" = "b";', "", "prop2po"),
        ("a.usfm", "\\id GEN", "", "is USFM"),
        ("a.xml", "<?xml version='1.0'?><book/>", "", "itstool"),
        ("notes", "words", "", "give --format text"),
        ("a.json", '{"a": }', "--to en", "a.json, line 1: this is not valid JSON"),
        ("a.ftl", "a = b\nc", "--to en", "a.ftl, line 2: this is not valid Fluent"),
        ("a.md", "words", "--join-lines", "--join-lines is for plain text"),
        ("a.txt", "words", "--replace-drafts", "are for PO and XLIFF"),
        ("a.pdf", "%PDF-1.4", "", "is a PDF"),
        ("a.txt", "words", "", "say which way"),
        ("a.po", PO.format("UTF-8").replace("bär", "bear"), "", "say which way"),
        ("a.txt", "words", "--to en --output no/b.txt", "cannot write no/b.txt"),
        ("a.txt", "words", "--to en --json", "--json is for lines on standard input"),
    ],
)
def test_bad_input_is_refused_by_its_cause(name, text, flags, message):
    Path(name).write_text(text)
    assert message in error_of("translate", MODEL, f"--input {name} {flags}")


def test_a_file_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(files, "MAX_LENGTH", 5)
    Path("a.txt").write_text("maus fisch.")
    assert "has over 5 characters" in error_of("translate", MODEL, "--input a.txt")


def test_progress_is_shown_and_warnings_name_the_line_of_the_file(monkeypatch):
    minutes = count(step=60)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: next(minutes)))
    Path("a.srt").write_text(SRT.format("bär.") + "\n" + SRT.format("maus fisch " * 40))
    printed = mgnmt("translate", MODEL, "--to en --input a.srt --output b.srt").stderr
    assert "translated 2 of 2 messages" in printed
    assert "b.srt, line 7: a sentence is too long" in printed
    assert "translated 2 lines" in mgnmt("translate", MODEL, "--to en", stdin="bär\nkuh\n").stderr
