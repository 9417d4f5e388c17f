"""mgnmt translate --input FILE --output FILE, with the stored model of the toy language."""

import gzip
import os
from pathlib import Path

import pytest

from mgnmt_fairseq import Translator
from mgnmt_fairseq.documents import files, progress
from mgnmt_fairseq.documents.direction import choose_direction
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
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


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
    assert translated("a.po", before) == after
    template = PO.format("CHARSET").encode("latin-1")
    assert translated("a.pot", template, "--encoding latin-1") == PO_DONE.format("UTF-8").encode()


def test_a_translation_that_the_encoding_cannot_hold_arrives_all_the_same():
    def saved(name, text, encoding=None):
        Path(name).write_bytes(text.encode("latin-1"))
        file = files.InputFile(Path(name), encoding)
        return file.encoded(file.document("de", "en").translated(["птица"]))

    expected = PO_DONE.format("UTF-8").replace("bird bear.", "птица")
    assert saved("a.po", PO.format("ISO-8859-1")) == expected.encode()
    assert saved("a.srt", SRT.format("bär"), "latin-1").decode("utf-8-sig").endswith("птица\r\n")
    xliff = saved("a.xlf", '<?xml version="1.0" encoding="ISO-8859-1"?>' + XLIFF[1])
    assert b"<source>b\xe4r" in xliff and b">&#1087;&#1090;" in xliff


@pytest.mark.parametrize("version", XLIFF)
def test_what_awaits_review_is_not_read_as_training_text(version):
    translated("a.xlf", XLIFF[version].encode())
    (unit,) = xliff_units(TextFile(Path("out")))
    assert (unit.texts["en"], unit.flaw) == ("bird bear.", "not marked as translated")


def test_plain_text_keeps_its_line_ends_and_may_be_compressed():
    Path("a.gz").write_bytes(gzip.compress("bär vogel.\r\n\r\n maus fisch.".encode()))
    mgnmt("translate", MODEL, "--from de --input a.gz --output b.gz")
    printed = mgnmt("translate", MODEL, "--from de --input a.gz").stdout_bytes
    assert (
        gzip.decompress(Path("b.gz").read_bytes()) == printed == b"bird bear.\r\n\r\n fish mouse."
    )


def test_a_catalogue_can_be_filled_in_where_it_is():
    Path("real.po").write_text(PO.format("UTF-8"))
    Path("real.po").chmod(0o640)
    Path("a.po").symlink_to("real.po")
    result = mgnmt("translate", MODEL, "--input a.po --output a.po")
    assert "marked for review: 1" in result.stderr
    assert Path("real.po").read_text() == PO_DONE.format("UTF-8")
    assert Path("a.po").is_symlink() and Path("real.po").stat().st_mode & 0o777 == 0o640


def test_nothing_is_lost_to_an_output_that_exists():
    Path("a.srt").write_text(SRT.format("bär"))
    command = ("translate", MODEL, "--to en --input")
    assert "replace the original" in error_of(*command, "a.srt --output ./a.srt")
    Path("a.pot").write_text(PO.format("UTF-8"))
    for _ in range(2):  # our own translations may be replaced
        mgnmt(*command, "a.pot --output en.po")
    Path("en.po").write_text(reviewed := PO_DONE.format("UTF-8").replace("#, fuzzy\n", ""))
    assert "would be lost" in error_of(*command, "a.pot --output en.po")
    assert "would be lost" in error_of(*command, "a.srt --output en.po")
    assert Path("en.po").read_text() == reviewed


@pytest.mark.parametrize("mishap", ["failure", "edit"])
def test_nothing_is_lost_to_what_happens_meanwhile(mishap, monkeypatch):
    def translate(_self, lines, *_, **__):
        if lines and mishap == "failure":
            raise OSError("no memory")
        os.utime("a.po", (0, 0))
        return lines

    monkeypatch.setattr(Translator, "translate", translate)
    Path("a.po").write_text(PO.format("UTF-8"))
    error = error_of("translate", MODEL, "--input a.po --output a.po")
    assert {"failure": "no memory", "edit": "changed meanwhile"}[mishap] in error
    assert os.listdir() == ["a.po"] and Path("a.po").read_text() == PO.format("UTF-8")


@pytest.mark.parametrize(
    ("name", "text", "flags", "message"),
    [
        ("a.po", PO.format("UTF-8") + '\nmsgid "cut', "", "a.po, line 8: this is not valid PO"),
        ("a.po", "words", "", "a.po, line 1: this is not valid PO"),
        ("a.po", PO.format("UTF-8"), "--to de", "to be translated to en, not to de"),
        ("a.xlf", XLIFF[1][:-9], "", "a.xlf, line 1: unreadable XML"),
        ("a.xlf", '<!DOCTYPE xliff [<!ENTITY e "x">]>' + XLIFF[1], "", "the entity e"),
        ("a.xlf", "<xliff>" + "<g>" * 300, "", "nested over 256 deep"),
        ("a.srt", "words", "", "a.srt, line 1: subtitles begin"),
        ("a.tmx", "<tmx><body/></tmx>", "", "a.tmx is TMX, not PO"),
        ("a.pdf", "%PDF-1.4", "", "is a PDF"),
        ("a.txt", "words", "", "say which way"),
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


def test_a_model_with_one_direction_needs_no_languages():
    one = [("de", "en")]
    assert choose_direction(one, None, None, []) == ("de", "en")
    with pytest.raises(ValueError, match="to de: it translates only from de to en"):
        choose_direction(one, None, "de", [])
    with pytest.raises(ValueError, match="to fr, but the model translates only from de to en"):
        choose_direction(one, None, None, [("de", "en"), ("de", "fr")])


def test_progress_is_shown_and_warnings_name_the_line_of_the_file(monkeypatch):
    monkeypatch.setattr(progress, "_GROUP_LENGTH", 1)
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", 0)
    Path("a.srt").write_text(SRT.format("bär") + "\n" + SRT.format("maus fisch " * 40))
    printed = mgnmt("translate", MODEL, "--to en --input a.srt --output b.srt").stderr
    assert "translated 1 of 2 lines" in printed and "line 7: a sentence is too long" in printed
    assert "translated 1 lines" in mgnmt("translate", MODEL, "--to en", stdin="bär\nkuh\n").stderr
