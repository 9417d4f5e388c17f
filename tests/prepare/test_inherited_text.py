"""How the text of a model and the user's new text come together."""

import pytest

from mgnmt_fairseq.prepare.clean_text import write_clean_text
from mgnmt_fairseq.prepare.sources import Domain, Inheritance, Sources, TextFolder

LANGUAGES = ["de", "en"]


def folder(path, **texts):
    """Each text is a list of numbers, and `mono` is English."""
    path.mkdir()
    text = TextFolder(path, LANGUAGES)
    for stem, numbers in texts.items():
        rows = [(f"Satz {n}", f"sentence {n}") for n in numbers]
        if stem == "mono":
            text.side("en").append(stem, [row[1:] for row in rows])
        else:
            text.append(stem, rows)
    return text


def numbers(text):
    return {
        path.stem: [int(line.split()[1]) for line in path.read_text().splitlines()]
        for path in text.path.glob("*.en")
    }


def test_two_adaptations_lose_no_text_and_a_third_without_any_changes_nothing(tmp_path):
    text, domain = folder(tmp_path / "0", train=[1, 2], valid=[3], mono=[4]), Domain()
    steps = [
        ({"train": [5], "valid": [6]}, Domain(1, False, True)),
        ({"train": [7, 8], "mono": [9, 4, 10]}, Domain(2, True, False)),
        ({"valid": [11], "mono": [9]}, Domain(2, True, True)),
        ({}, Domain(2, True, True)),
    ]
    for step, (given, expected) in enumerate(steps, 1):
        inheritance, text = (
            Inheritance(text, tmp_path, domain),
            folder(tmp_path / str(step), **given),
        )
        domain = inheritance.join(text)
        assert domain == expected
    assert numbers(text) == {
        "train": [7, 8, 5, 1, 2],
        "valid": [11],
        "earlier-valid": [6, 3],
        "mono": [9],
        "earlier-mono": [4, 10],
    }


def test_a_model_whose_text_has_lost_a_line_is_refused(tmp_path):
    text = folder(tmp_path / "old", train=[1, 2])
    (text.path / "train.de").write_text("Satz 2\n")
    with pytest.raises(ValueError, match="have been changed or cut short"):
        Inheritance(text, tmp_path, Domain()).join(folder(tmp_path / "new"))


@pytest.mark.parametrize(("count", "held"), [(0, 0), (99, 0), (100, 10), (2500, 200)])
def test_only_pairs_that_are_new_are_held_out_or_trained_on(tmp_path, count, held):
    old = folder(tmp_path / "old", train=range(30), valid=[30])
    given = folder(tmp_path / "given", train=range(31 + count))
    corpus = {"train": [given.corpus("train")]}
    inheritance = Inheritance(old, tmp_path, Domain())
    sources = Sources(LANGUAGES, corpus, {}, "sentencepiece", True, None, inheritance)
    account = write_clean_text(sources, tmp_path / "new")
    found = numbers(TextFolder(tmp_path / "new", LANGUAGES))
    assert len(found.get("valid", [])) == held
    assert min([*found["train"], *found.get("valid", []), 31]) > 30
    assert len(found["train"]) == count - held
    assert "skipped 31 that the model has already" in account[0]
