"""Extending a model's subwords to a new text."""

import io

import pytest
import sentencepiece

from mgnmt_fairseq.prepare.new_subwords import LEAST_COUNT, SubwordSamples, extend_subwords
from mgnmt_fairseq.text.subwords import PLACEHOLDER_SYMBOLS, PLACEHOLDERS, SCHEMES

OLD = ["the council has to vote on the report", "we thank the members for a good debate"] * 40
NEW = ["the skateboarder has a cœur", "a skateboarder , 2024 !"] * LEAST_COUNT + ["seldom 猫"]


def learn_unigram(lines, size, model):
    """With sentencepiece's own defaults, as an imported model may have them."""
    written = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines),
        model_writer=written,
        vocab_size=size,
        hard_vocab_limit=False,
        minloglevel=2,
    )
    model.write_bytes(written.getvalue())
    learnt = sentencepiece.SentencePieceProcessor(model_proto=written.getvalue())
    return [learnt.id_to_piece(index) for index in range(3, len(learnt))]


@pytest.fixture(params=[*SCHEMES, "unigram"])
def extended(request, tmp_path):
    """The old subwords and the new, the old symbols, and the added ones."""
    name, path = request.param.replace("unigram", "sentencepiece"), tmp_path / "model"
    learn = learn_unigram if request.param == "unigram" else SCHEMES[name].learn
    symbols = learn(OLD, 310 if request.param == "sentencepiece" else 100, path)
    before = SCHEMES[name](path, symbols)
    added = extend_subwords(name, path, symbols, SubwordSamples(set("".join(NEW)), NEW, OLD))
    return before, SCHEMES[name](path, [*symbols, *added]), symbols, added


def test_new_characters_and_frequent_words_get_subwords_of_their_own(extended):
    before, after, symbols, added = extended
    assert len(before.split("skateboarder")) > 4
    assert len(after.split("skateboarder")) == len(after.split("cœur")) == 1
    assert len(after.split("seldom")) > 1 and len(after.split("2024")) >= 4
    for line in NEW:
        assert {*after.split(line)} <= {*symbols, *added} - {"<0xC5>", "<0xE7>"}
        assert after.join(after.split(line)) == line


def test_the_old_text_is_split_as_it_was(extended):
    before, after, *_ = extended
    assert [*map(after.split, OLD[:2])] == [*map(before.split, OLD[:2])]


def test_a_new_subword_stands_for_the_old_ones_that_spelt_it(extended):
    before, after, symbols, added = extended
    (word,) = after.split("skateboarder")
    assert added[word] == before.split("skateboarder")
    assert added.keys().isdisjoint(symbols)
    assert {part for parts in added.values() for part in parts} <= {*symbols, "<unk>"}


@pytest.mark.parametrize("extended", SCHEMES, indirect=True)
def test_slots_are_still_found(extended):
    _, after, *_ = extended
    assert after.split(f"skateboarder {PLACEHOLDERS[2]}") == [
        *after.split("skateboarder"),
        PLACEHOLDER_SYMBOLS[2],
    ]
