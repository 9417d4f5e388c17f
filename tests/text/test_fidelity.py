# ruff: noqa: RUF001
import pytest
from babel.numbers import format_decimal, parse_decimal
from hypothesis import given
from hypothesis import strategies as st

from mgnmt_fairseq.text.checks import longest_repeat, loops, text_without_loops
from mgnmt_fairseq.text.literals import literals_in
from mgnmt_fairseq.text.numerals import localise, numbers_in
from mgnmt_fairseq.text.scoring import fidelity

LANGUAGES = st.sampled_from(["de", "en", "hi", "de_CH"])


@pytest.mark.parametrize(
    "marked",
    [
        "See |https://a.org/x?b=(c)&d=1|, (|www.a.de/b|).",
        "请访问|https://a.cn/b|了解，写信给|mailto:a.b+c@d.org|吧",
        "|%s|, |%1$s|, |%(name)d|, |%.2f|, |%1|, 50%ig, 5 % de, |${a}|, |{{b}}|, |{n, one {c}}|",
        '|<a href="http://a.b/>">|a|</a>| < b > c|<br/>| |&amp;| R&D |&#39;| |`ls -l`|',
        "|``a ` b``|, Done.|\\n|Next, C:\\n, \\times",
        "|👨\u200d👩\u200d👧🇩🇪 1\ufe0f\u20e3| a |👍🏽| 1 #",
    ],
)
def test_literals_in_end_where_a_reader_sees_them_end(marked):
    assert literals_in(marked.replace("|", "")) == marked.split("|")[1::2]


@given(st.decimals(0, 10**9, places=2), LANGUAGES, LANGUAGES)
def test_a_number_keeps_its_value_in_the_other_language(value, source, target):
    written = format_decimal(value, locale=source)
    localised = localise(written, source, target, is_measured=True)
    assert parse_decimal(localised, locale=target) == value
    assert numbers_in(localised) == numbers_in(written)


@pytest.mark.parametrize("text", ["3.10.2020", "3.15", "1984", "007"])
def test_what_is_no_german_quantity_is_left_alone(text):
    assert localise(text, "de", "en") == text


@pytest.mark.parametrize(
    ("output", "source", "mended"),
    [
        ("a dog dog dog runs", "ein Hund rennt", "a dog runs"),
        ("dog dog", "Hund", "dog"),
        ("no, no, no, no, no!", "nein, nein, nein!", "no, no, no!"),
        ("a man in red and a man in red and a man in red.", "ein Mann in Rot", "a man in red."),
        ("Ca Ja JaCa Ja jog", "Ja", "Ca Ja JaCa"),
        ("a man on a bench on a bench", "ein Mann auf einer Bank", "a man on a bench"),
        ("the house of the king", "kralın evi", None),
        ("Jajajajaja", "Ja", "Jaja"),
        ("他说他说他说他说了", "he said it", "他说了"),
        ("nous nous levons", "we get up", None),
        ("very very very big", "sehr sehr sehr groß", None),
        ("1 000 000 000 people", "eine Milliarde Menschen", None),
    ],
)
def test_only_repeats_beyond_the_sources_are_loops(output, source, mended):
    assert loops(output, source) == bool(mended)
    assert text_without_loops(output, source) == (mended or output)


@pytest.mark.parametrize(("letters", "length"), [("", 0), ("abc", 0), ("abca", 1), ("abxcabx", 3)])
def test_a_sources_own_repeats_are_measured(letters, length):
    assert longest_repeat(letters) == length


@pytest.mark.parametrize(
    ("text", "value"), [("3万元", 30_000), ("4.2亿", 420_000_000), ("2億5千万30", 250_000_030)]
)
def test_myriads_count_at_their_value(text, value):
    assert numbers_in(text) == [str(value)]


def test_shares_count_each_number_and_span():
    sources = ["1.500 und 7 und ٣", "%s <b>Hund</b> {x1}", "Ja"]
    outputs = ["1,500 and 77 and 3", "%s dog</b> {x1}", "yes yes yes"]
    assert list(fidelity(sources, outputs, outputs).values()) == [2 / 3, 3 / 4, 1 / 3]
    assert list(fidelity(["Hund"], ["dog"], ["dog"]).values()) == [None, None, 0]


@pytest.mark.parametrize(
    ("source", "right", "wrong"),
    [
        ("bei –5 °C", "at -5 °C", "at 5 °C"),
        (".5 mg", "0,5 mg", "5 mg"),
        ("mit 5 mg/ml", "with 5 mg/ml", "with 5 mg"),
        ("mit 2 g", "with 2 g", "with 2"),
        ("192.168.178.100", "192.168.178.100", "192,168,178,100"),
        ("+49 170 123 456", "+49 170 123 456", "+49,170,123,456"),
        ("0,25 0,50 1,00", "0.25 0.50 1.00", "0.50 0.25 1.00"),
        ("10 000 Euro", "10,000 euros", "10 euros"),
    ],
)
def test_a_number_is_kept_only_with_its_sign_unit_and_order(source, right, wrong):
    shares = [fidelity([source], [output], [right])["numbers kept"] for output in (right, wrong)]
    assert shares == [1, 0]


def test_the_reference_shows_which_unknown_syntaxes_must_be_kept():
    shares = fidelity(["T+ki na7a ¤x¤ -v"], ["The man -v"], ["The man ¤x¤ -v"])
    assert (shares["protected spans kept"], shares["numbers kept"]) == (0.5, None)
