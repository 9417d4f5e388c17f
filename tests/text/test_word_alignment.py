import random

from mgnmt_fairseq.text.word_alignment import WordTable


def test_each_word_is_linked_to_its_translation_in_any_word_order():
    chance = random.Random(0)
    rows = [chance.sample(range(30), chance.randint(1, 8)) for _ in range(300)]
    table = WordTable([([f"x{n}" for n in row], [f"y{n}" for n in row[::-1]]) for row in rows])
    assert {(x, y) for x, y, _ in table.linked(10)} == {(f"x{n}", f"y{n}") for n in range(30)}
    assert table.dice("x3", "y3") > 0.7 > 0.1 > table.dice("x3", "y4")


def test_words_seen_once_and_empty_sentences_give_no_links():
    table = WordTable([(["Hund"], ["dog"]), ([], ["cat"])])
    assert table.dice("Hund", "dog") == 0 and not list(table.linked(0.1))
    assert not list(WordTable([]).linked(0.1))
