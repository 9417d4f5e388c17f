"""What `prepare` adds so that a model learns to copy, and so that names can be told."""

import random

import pytest

from mgnmt_fairseq.atomic import copy_file
from mgnmt_fairseq.prepare.placeholder_pairs import LEAST_PAIRS, placeholder_pairs
from mgnmt_fairseq.prepare.prepared import Prepared
from mgnmt_fairseq.text.subwords import PLACEHOLDER, PLACEHOLDER_SYMBOLS, SCHEMES
from mgnmt_fairseq.text.words import ordinary_words
from tests.support.cli import lines_of, mgnmt

LATIN = [first + second + "ta" for first in "bdfgk" for second in "aeiou"]


def corpus(words, space, count):
    """The second side has each word's own translation, in the reverse order."""
    chance = random.Random(0)
    rows = [[*chance.sample(range(len(words)), 5)] for _ in range(count)]
    return [
        (
            " ".join(LATIN[word] for word in row) + f" {number}",
            f"{number}" + space + space.join(words[word] for word in reversed(row)),
        )
        for number, row in enumerate(rows)
    ]


@pytest.mark.parametrize(
    ("words", "space"),
    [([f"{word}s" for word in LATIN], " "), ([chr(0x4E00 + n) for n in range(len(LATIN))], "")],
)
def test_a_placeholder_stands_for_the_same_words_on_both_sides(tmp_path, words, space):
    pairs, scheme = corpus(words, space, 400), SCHEMES["sentencepiece"]
    scheme.learn([*LATIN, *words], 330, tmp_path / "model")
    variants, fragments = placeholder_pairs(pairs, len(pairs), [scheme(tmp_path / "model", [])] * 2)
    with_placeholders = list(variants.values())
    assert len(with_placeholders) == 80 and set(variants) <= set(pairs) and fragments
    assert (
        len(
            {
                placeholder
                for first, _ in with_placeholders
                for placeholder in PLACEHOLDER.findall(first)
            }
        )
        == 8
    )
    assert max(len(PLACEHOLDER.findall(first)) for first, _ in with_placeholders) > 2
    translations = dict(zip(LATIN, words, strict=True))
    for first, second in with_placeholders + fragments:
        expected = [translations.get(word, word) for word in reversed(first.lower().split())]
        assert second.lower() == space.join(expected)


def test_only_train_gets_placeholders_and_keeps_its_size(tmp_path):
    pairs = corpus([f"{word}s" for word in LATIN], " ", LEAST_PAIRS + 20)
    for split, rows in (("train", pairs[20:]), ("valid", pairs[:20])):
        for side, language in enumerate(("de", "en")):
            (tmp_path / f"{split}.{language}").write_text("".join(f"{r[side]}\n" for r in rows))
    out = tmp_path / "out"
    mgnmt(
        "prepare --langs de,en --train",
        tmp_path / "train",
        "--valid",
        tmp_path / "valid",
        "--out",
        out,
    )
    train = lines_of(out / "subwords/train.de")
    assert Prepared.read(out).sizes["train"].lines == LEAST_PAIRS < len(train) < 1.07 * LEAST_PAIRS
    assert sum("<slot" in line for line in train) == 200
    assert "<slot" not in (out / "subwords/valid.de").read_text()
    assert lines_of(out / "text/train.de") == [first for first, _ in pairs[20:]]
    assert f"{PLACEHOLDER_SYMBOLS[-1]} 1" in lines_of(out / "data-bin/dict.en.txt")
    assert set(lines_of(out / "data-bin/words.de.txt")) == set(LATIN)


def test_ordinary_words_have_their_usual_case_and_leave_out_names():
    pairs = [("Ein Hund sieht Okonkwo.", "A dog sees Okonkwo."), ("Da ist ein Hund.", "A dog.")]
    monolingual = ["Sie trifft Brandt mit einem roten Schal."]
    words = ordinary_words(pairs, monolingual, "de")
    assert {"ein", "Hund", "sieht", "trifft", "Schal"} <= set(words)
    assert not {"Ein", "Okonkwo", "Brandt"} & set(words)


def test_a_copy_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "a").write_text("a")
    with pytest.raises(OSError, match=r"cannot write .*gone/b"):
        copy_file(tmp_path / "a", tmp_path / "gone/b")


def test_the_list_of_words_does_not_spell_out_a_sentence():
    assert ordinary_words([], ["the secret code is zebra"], "en") == sorted(
        ["the", "secret", "code", "is", "zebra"]
    )
