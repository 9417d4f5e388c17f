import pytest

from mgnmt_fairseq.inference.token_translator import open_directions
from mgnmt_fairseq.store.model_folder import Manifest


@pytest.mark.parametrize(
    ("size", "counts"), [(2, [200, 100]), (20, [125, 125, 50]), (9000, [1] * 300)]
)
def test_a_batch_is_bounded_in_sentences_and_in_tokens(model, size, counts):
    translator = open_directions(model, Manifest.read(model), "cpu")["de"]
    batches = list(translator.batches([size] * 300))
    assert list(map(len, batches)) == counts
    assert [place for batch in batches for place in batch] == list(range(300))


def test_a_wide_beam_gets_fewer_sentences(model):
    translator = open_directions(model, Manifest.read(model), "cpu")["de"]
    sentences = max(map(len, translator.batches([2] * 300, beam=1000)))
    assert 2**24 < sentences * 1000 * len(translator.target.vocabulary) <= 2**25
