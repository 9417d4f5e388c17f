from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

from mgnmt_fairseq.networks.embedding import Embedding
from mgnmt_fairseq.networks.transfer import differences, transfer
from mgnmt_fairseq.networks.transformer import TransformerLanguageModel, TransformerTranslator
from tests.support import tiny


def pair(config, tied=True):
    tables = [Embedding(tiny.VOCABULARY, tiny.WIDTH, tied) for _ in range(3)]
    language_model = tiny.scramble(TransformerLanguageModel(tables[0], config))
    return language_model, tiny.scramble(TransformerTranslator(*tables[1:], config, config, 3))


@pytest.mark.parametrize("pre_norm", [True, False])
@pytest.mark.parametrize("tied", [True, False])
def test_after_transfer_the_decoder_predicts_as_the_lm(pre_norm, tied):
    language_model, translator = pair(replace(tiny.STACK, pre_norm=pre_norm), tied)
    transfer(language_model, translator.decoder)
    x, y = tiny.batch(4), tiny.batch(6)
    expected = tiny.naive_log_probs(language_model, y)
    assert_close(
        tiny.naive_log_probs(translator, y, x),
        expected,
        atol=1e-4 * (not pre_norm),
        rtol=0 if pre_norm else 1e-4,
    )

    tiny.naive_log_likelihood(translator, y, x).backward()  # and it can learn to read the source
    assert translator.decoder.layers[0].cross_attention.block.output.weight.grad.any()


def test_after_transfer_the_encoder_is_the_lm_without_its_mask():
    language_model, translator = pair(tiny.STACK)
    transfer(language_model, translator.encoder)
    x, encoder = tiny.batch(4), translator.encoder
    expected = language_model(x, None, None)
    assert_close(encoder(encoder.embed(x, None)), expected)
    assert not torch.allclose(encoder(encoder.embed(x, None), torch.zeros(1, 1, 1, 5)), expected)


def test_differences_are_named():
    language_model, _ = pair(replace(tiny.STACK, layers=3, heads=4))
    _, translator = pair(tiny.STACK)
    assert differences(language_model, translator.decoder) == ["depth 3, not 2", "heads 4, not 2"]
    local, _ = pair(replace(tiny.STACK, local=True))
    assert differences(local, translator.decoder) == ["--positions local, not sinusoidal"]
