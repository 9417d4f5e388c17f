from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

from mgnmt_fairseq.networks.embedding import Embedding
from mgnmt_fairseq.networks.transfer import differences, transfer, widen
from mgnmt_fairseq.networks.transformer import TransformerLanguageModel, TransformerTranslator
from mgnmt_fairseq.store.assembly import build_network
from mgnmt_fairseq.store.config import ModelConfig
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


def network(width, ffn=48, **flags):
    sizes = {f"{side}_ffn_embed_dim": ffn for side in ("encoder", "decoder")}
    settings = {"model_languages": "de,en", "positions": "local", "encoder_embed_dim": width}
    config = ModelConfig.from_flags("mgnmt_tiny", settings | sizes | flags)
    return build_network(config, dict.fromkeys(config.languages, tiny.VOCABULARY)).eval()


@pytest.mark.parametrize(
    "flags",
    [
        {"activation_fn": "swiglu", "share_all_embeddings": True, "share_networks": True},
        {"lm_type": "transformer", "untie_output_embeddings": True},
    ],
)
@pytest.mark.parametrize(("width", "ffn"), [(32, 144), (48, 100)])
def test_a_widened_network_computes_what_the_narrow_one_does(flags, width, ffn):
    narrow, wide = tiny.scramble(network(16, **flags)), network(width, ffn, **flags)
    widen(narrow.state_dict(), wide)
    x, y, z = tiny.batch(4), tiny.batch(6), torch.randn(1, 16)
    for given, source in (("de", x), (None, None)):
        expected, found = (
            tiny.naive_log_probs(each.predictor("en", given), y, source, z)
            for each in (narrow, wide)
        )
        assert_close(found, expected, atol=1e-4, rtol=1e-4)
    sentences = {"de": x, "en": y}
    assert_close(wide.posterior(sentences), narrow.posterior(sentences), atol=1e-4, rtol=1e-4)


def test_the_copies_of_a_unit_learn_differently_and_every_rank_gets_the_same():
    narrow, wide, other = network(16), network(32), network(32)
    for each in (wide, other):
        widen(narrow.state_dict(), each)
    assert_close(wide.state_dict(), other.state_dict(), atol=0, rtol=0)
    translator = wide.translators[tiny.DE_EN]
    tiny.naive_log_likelihood(translator, tiny.batch(6), tiny.batch(4)).backward()
    first, second = translator.encoder.layers[0].feed_forward.block.contract.weight.grad[:2]
    assert (first - second).norm() > 0.01 * first.norm()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"width": 24}, "must be a multiple of its width, 16"),
        ({"width": 32, "ffn": 24}, "a part of it is wider"),
        ({"width": 32, "encoder_layers": 4}, "other layers"),
    ],
)
def test_a_network_that_is_no_wider_copy_is_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        widen(network(16).state_dict(), network(**changes))
