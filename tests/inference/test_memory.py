"""A memory gives back what people wrote, for the same text and for no other."""

import json
from pathlib import Path

import pytest

from mgnmt_fairseq import load
from mgnmt_fairseq.inference.memory import Memory, as_memory, read_memories
from mgnmt_fairseq.inference.results import Result, SplitMessages
from mgnmt_fairseq.text.messages import Inline, Role, written
from tests.support.cli import error_of, mgnmt

MODEL = Path(__file__).parents[1] / "formats/2"
PAIRS = {
    "Open file": "Ouvrir le fichier \t",
    "Café?": "Café\u202f?",
    "Name: ": "Nom\xa0:  ",
    "One\ntwo\n": "Un\ndeux\n",
    "A long line": "Une longue\nligne",
    "Empty": " ",
}


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("Open file", "Ouvrir le fichier"),
        ("  Open\xa0 fi\xadle\n", "  Ouvrir le fichier\n"),
        ("Cafe\u0301?", "Café\u202f?"),
        ("Name: ", "Nom\xa0:  "),
        ("One\ntwo\n", "Un\ndeux\n"),
        ("One\r\ntwo", "Un\ndeux"),
        *[(other, None) for other in ("open file", "Open file.", "Open\tfile", "One two")],
        *[(blank, None) for blank in ("Empty", "", " ")],
    ],
)
def test_only_the_same_text_matches(text, found):
    assert Memory(PAIRS.items()).find(text) == found


def test_a_line_gets_one_line():
    assert Memory(PAIRS.items()).find_line("A long line") == "Une longue ligne"


def test_the_first_corpus_counts_and_within_it_the_commonest_translation(tmp_path):
    first, second = tmp_path / "first.tsv", tmp_path / "second.tsv"
    first.write_text("de\ten\nZu\tClose\nSchließen\tClose\nSchließen\tClose\nJa\tYes\nJo\tYes\n")
    second.write_text("en\tde\n" + "Close\tDicht\n" * 3 + "No\tNein\n")
    memory = as_memory([first, str(second)], ("en", "de"))
    assert [*map(memory.find, ("Close", "Yes", "No"))] == ["Schließen", "Ja", "Nein"]
    assert as_memory(second, ("de", "en")).find("Nein") == "No"
    assert not as_memory(None, ("de", "en"))


def test_the_memory_is_asked_for_a_line_and_then_for_its_sentences():
    memory = Memory([("Yes. No.", "Doch."), ("Come in, please.", "Herein!")])
    bold = Inline("<b>", Role.OPENS), "Come in,", Inline("</b>", Role.CLOSES), " please."
    lines = [["Yes. No."], ["- Come in, please. Sit."], ["Sit."], ["Come in, please."], [""]]
    split = SplitMessages(lines, "en", lambda part: len(written(part)) < 10, memory)
    assert split.sentences == [("Sit.",)]
    results = split.results([Result(("Sitz.",), confidence=0.5)])
    assert [(each.text, each.origin, each.confidence, each.faults) for each in results] == [
        ("Doch.", "memory", None, ()),
        ("- Herein! Sitz.", "model", 0.5, ()),
        ("Sitz.", "model", 0.5, ()),
        ("Herein!", "memory", None, ()),
        ("", "model", None, ()),
    ]
    assert SplitMessages([bold], "en", lambda _: True, memory).sentences == [bold]


def test_a_corpus_serves_the_directions_whose_languages_it_has(tmp_path):
    named, unnamed, other = (tmp_path / f"{name}.tsv" for name in ("named", "unnamed", "other"))
    named.write_text("en\tde\nA dog runs.\tEin Hund rennt.\n")
    unnamed.write_text("Ein Hund rennt.\tA dog runs.\n")
    other.write_text("es\tit\nUn perro corre.\tUn cane corre.\n")
    directions = [("de", "en"), ("en", "de"), ("en", "fr")]

    def found(corpus, directions):
        return [each.find("A dog runs.") for each in read_memories([corpus], directions).values()]

    assert found(named, directions) == [None, "Ein Hund rennt.", None]
    assert found(unnamed, directions[:2]) == [None, "Ein Hund rennt."]
    with pytest.raises(ValueError, match="may be de-en or en-fr"):
        found(unnamed, directions)
    with pytest.raises(ValueError, match=r"other\.tsv"):
        found(other, directions)


def test_python_takes_a_mapping_as_a_memory():
    found = load(MODEL).translate(["Moin! bär vogel."], "de", "en", memory={"Moin!": "Hi!"})
    assert found == ["Hi! bird bear."]


def test_evaluate_counts_the_memorys_lines_and_keeps_an_edited_output(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    memory, test, saved = tmp_path / "memory.tsv", tmp_path / "test.tsv", tmp_path / "2.en-de.txt"
    memory.write_text("en\tde\nHi!\tMoin!\n")
    test.write_text("de\ten\nMoin!\tHi!\nbär vogel.\tbird bear.\n")
    command = ("evaluate", MODEL, "--test", test, "--memory", memory, "--save", tmp_path)
    assert mgnmt(*command).stdout.count("1 of 2 lines came from the memory") == 2
    assert saved.read_text().startswith("Moin!\n")
    first = json.loads(mgnmt(*command, "--json").stdout.splitlines()[0])
    assert (first["lines"], first["lines_from_memory"]) == (2, 1)

    saved.write_text("corrected\n")
    assert "--overwrite" in error_of(*command) and saved.read_text() == "corrected\n"
    assert mgnmt(*command, "--overwrite") and saved.read_text().startswith("Moin!\n")
