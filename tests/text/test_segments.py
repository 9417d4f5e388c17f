# ruff: noqa: RUF001
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mgnmt_fairseq.text.cleaning import clean
from mgnmt_fairseq.text.segments import cut_to_fit, rejoin, split_sentences

BITS = [*'ab A.?!,\t\n。犬"()-1é', "<b>", "</b>", "<p>", "%s", "🐕", "http://a.b/c?D.E"]


@given(st.lists(st.sampled_from(BITS), max_size=30).map("".join), st.sampled_from(["de", "xx"]))
def test_a_line_is_taken_apart_without_loss(line, language):
    parts = split_sentences(line, language)
    assert "".join(parts) == line and len(parts) % 2
    assert all(part == part.strip() and "\t" not in part for part in parts[1::2])
    assert sum(part.count(BITS[-1]) for part in parts) == line.count(BITS[-1])


@pytest.mark.parametrize(
    ("language", "marked"),
    [
        ("de", "|Am 3. Mai kam Dr. Weber, z. B. mit ca. 20 Kindern.|  |Warum?| |Darum!|"),
        ("de", "  - |Ein Hund.|\t12\t|Eine Katze|\n2) |Eine Maus| "),
        ("de", "|Er sagt: „Es regnet.| |Wir bleiben.“| |„Wo?“, fragt sie.|"),
        ("en", "<li>|<b>It rains.</b>| |<i>We stay.</i> 🐕|</li>"),
        ("en", "|John F. Kennedy saw www.a.org/B?C.D there.| |{name} did not.|"),
        ("fr", "|M. Prodi et Mme. Roy sont là.| |« Oui. »|"),
        ("zh", "|今天下雨。||“我们在家！”||好吗？|"),
        ("hi", "|यह घर है।| |वह पेड़ है।|"),
        ("de", """|Es regnet.| |"Wirklich?"| |Ja, um 3.15 Uhr, zum 3. Mal.|"""),
        ("de", "|es regnet.| |wir gehen, z. b. ca. um drei.|"),
        ("nl", "|Hij koopt o.a. fruit, bv. appels.| |Zij niet.|"),
        ("zh", "|今天下雨。||我们在家看书、喝茶。||他也来了。|"),
        ("zh", "1、|打开设置。|"),
        ("en", "|It rains|\\n|We stay|"),
        ("qqq", "|Uno dos.| |Tres cuatro.|"),
    ],
)
def test_sentences_are_told_from_their_layout(language, marked):
    assert split_sentences(marked.replace("|", ""), language) == marked.split("|")


def test_the_cells_of_a_table_are_translated_alone():
    assert split_sentences("| A dog|`a|b`| 7 | A cat |", "en")[1::2] == ["A dog", "A cat"]


@given(st.text("ab .,。犬é\u0301", max_size=200).map(clean), st.integers(1, 30))
def test_parts_fit_and_lose_nothing(line, limit):
    parts = cut_to_fit(line, lambda text: len(text) <= limit)
    assert all(len(part) <= limit for part in parts[1::2])
    assert "".join(parts) == line


@pytest.mark.parametrize(
    "parts",
    [
        ["今天下雨了所以我们都不出门、", "在家里看书喝茶聊天"],
        ["Kosten von genau", "1 000 000,50 Euro"],
        ["Am 3. Mai, sagt er,", "kam Dr. A. Weber"],
    ],
)
def test_a_long_line_is_cut_at_its_best_places(parts):
    line = (" " if parts[0].isascii() else "").join(parts)
    assert cut_to_fit(line, lambda text: len(text) <= 20)[1::2] == parts


@pytest.mark.parametrize(
    ("parts", "translations", "joined"),
    [
        (["", "ฉันไป", "", "ตลาด", ""], ["ฉันไป", "ตลาด"], "ฉันไปตลาด"),
        (["", "ฉันไป", " ", "ตลาด", ""], ["ฉันไป", "ตลาด"], "ฉันไป ตลาด"),
        (["", "ฉันไป", "", "ตลาด", ""], ["I go", "to market"], "I go to market"),
        (["", "I go", " ", "to market", ""], ["ฉันไป", "ตลาด"], "ฉันไปตลาด"),
        (["", "I go.", " ", "He comes.", ""], ["ฉันไป", "เขามา"], "ฉันไป เขามา"),
        ([" ", "Rain.", " ", "Snow.", "\t"], ["雨。", "雪。"], " 雨。雪。\t"),
        (["", "雨。", "", "雪。", ""], ["Rain.", "Snow."], "Rain. Snow."),
    ],
)
def test_parts_are_joined_as_their_script_wants(parts, translations, joined):
    assert rejoin([[p] if p else [] for p in parts], [[t] for t in translations]) == (joined,)
