"""Any clean text comes back from its subwords."""

# ruff: noqa: RUF001
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from mgnmt_fairseq.text.cleaning import clean
from mgnmt_fairseq.text.subwords import PLACEHOLDER_SYMBOLS, PLACEHOLDERS, SCHEMES, fitted_size

AWKWARD = "a </s> <pad> <unk> <s> b@@ @@ c@ ▁ ▁d</w> <0x41> #fairseq:overwrite"
texts = st.lists(st.sampled_from(AWKWARD.split()) | st.text()).map(lambda w: clean(" ".join(w)))


@pytest.fixture(scope="module", params=SCHEMES)
def learnt(request, tmp_path_factory):
    scheme, model = SCHEMES[request.param], tmp_path_factory.mktemp("subwords") / "model"
    symbols = scheme.learn(["Der Hund rennt.", "The dog runs.", AWKWARD] * 20, 400, model)
    return scheme(model, symbols), symbols


@given(line=texts)
@example(line=AWKWARD + " 犬 🐕")
def test_the_round_trip_is_exact_and_meets_no_special_symbol(learnt, line):
    subwords, _ = learnt
    pieces = subwords.split(line)
    assert subwords.join(pieces) == line
    assert " ".join(pieces).split() == pieces
    assert not {"<s>", "</s>", "<pad>", "<unk>"} & set(pieces)


def test_seen_characters_need_no_unknown_subword(learnt):
    subwords, symbols = learnt
    assert {"▁Hund", "Hund"} & set(symbols)
    assert set(subwords.split("Hunger Then god @ < snurrt")) <= set(symbols)
    assert len(set(symbols)) == len(symbols) <= 400


def test_bytes_cannot_put_a_line_break_or_half_a_character_in_the_output(tmp_path):
    scheme = SCHEMES["sentencepiece"]
    scheme.learn(["a b"], 300, tmp_path / "model")
    assert scheme(tmp_path / "model", []).join(["▁a", "<0x0A>", "<0xE2>", "b"]) == "a b"


def test_the_size_grows_with_the_text_up_to_a_limit():
    assert fitted_size(10**5) < fitted_size(1_300_000) == 4000 < fitted_size(10**11) == 32_000


def test_a_slot_is_one_subword_wherever_it_stands(learnt):
    subwords, _ = learnt
    pieces = subwords.split(f"{PLACEHOLDERS[3]} Hund ({PLACEHOLDERS[0]}) <slot1>")
    assert [piece for piece in pieces if piece in PLACEHOLDER_SYMBOLS] == ["<slot3>", "<slot0>"]
    assert (
        subwords.join(pieces).replace(" ", "") == f"{PLACEHOLDERS[3]}Hund({PLACEHOLDERS[0]})<slot1>"
    )


@pytest.mark.parametrize("scheme", SCHEMES.values())
def test_a_model_that_cannot_be_written_is_named(scheme, tmp_path):
    with pytest.raises(OSError, match=r"cannot write .*gone/model"):
        scheme.learn(["a b"], 300, tmp_path / "gone/model")


@given(st.lists(st.sampled_from(["Fuß", "ball", "дом", " ", "é"])), st.data())
def test_stray_invisible_characters_change_nothing(parts, data):
    strays = st.sampled_from(["", "\xad", "\u200b", "\u2060", "\ufeff"])
    assert clean("".join(part + data.draw(strays) for part in parts)) == clean("".join(parts))


@pytest.mark.parametrize(
    "line",
    ["می\u200cخواهم", "ශ්\u200dරී", "ខ្ញុំ\u200bទៅ", "ฉัน\u200bไป", "ᠮᠣᠩᠭᠣᠯ\u202fᠤᠨ", "👩\u200d🚀"],
)
def test_invisible_characters_that_mean_something_stay(learnt, line):
    subwords, _ = learnt
    pieces = subwords.split(clean(line))
    assert subwords.join(" ".join(pieces).split()) == line
