"""Any clean text comes back from its subwords, and from being cut into segments."""

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from mgnmt_fairseq.text.cleaning import clean
from mgnmt_fairseq.text.segments import cut_to_fit, rejoin
from mgnmt_fairseq.text.subwords import SCHEMES, fitted_size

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


@given(st.text("ab .,。犬é\u0301", max_size=200).map(clean), st.integers(1, 30))
def test_segments_fit_and_lose_nothing(line, limit):
    segments = cut_to_fit(line, len, limit)
    assert all(len(segment) <= limit for segment in segments)
    assert rejoin(segments).replace(" ", "") == line.replace(" ", "")


@pytest.mark.parametrize(
    "segments",
    [
        ["Es regnet.", '"Wirklich?"', "Ja, um 3.15 Uhr."],
        ["今天下雨。", "我们在家看书、喝茶。", "他也来了。", "明天见。"],
    ],
)
def test_a_long_line_is_cut_between_its_sentences(segments):
    line = rejoin(segments)
    assert line.count(" ") in (0, 6)
    assert cut_to_fit(line, len, 20) == segments
