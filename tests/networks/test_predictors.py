from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

from mgnmt_fairseq.networks import transformer
from mgnmt_fairseq.networks.embedding import Embedding
from mgnmt_fairseq.networks.keyed import Keyed
from mgnmt_fairseq.networks.mirror import GatedTranslator, Gates
from mgnmt_fairseq.networks.recurrent import BiGRU, GruLanguageModel, RecurrentTranslator
from mgnmt_fairseq.networks.tokens import decoder_input
from mgnmt_fairseq.networks.transformer import TransformerLanguageModel, TransformerTranslator
from mgnmt_fairseq.networks.transformer_layers import FeedForward
from tests.support import tiny
from tests.support.tiny import LATENT, STACK


def gated(table, lm_table):
    translator = TransformerTranslator(table, table, STACK, STACK, LATENT)
    gates = Gates(tiny.WIDTH)
    gates.output.bias.data.zero_()
    return GatedTranslator(translator, GruLanguageModel(lm_table, 10, LATENT, 0.1), gates)


POST_NORM = replace(STACK, pre_norm=False, activation="gelu")
LOCAL = replace(STACK, local=True, heads=4, activation="swiglu")
PREDICTORS = {
    "pre-norm": lambda table: TransformerTranslator(table, table, STACK, STACK, LATENT),
    "post-norm": lambda table: TransformerTranslator(table, table, POST_NORM, POST_NORM, LATENT),
    "local": lambda table: TransformerTranslator(table, table, LOCAL, LOCAL, LATENT),
    "local-lm": lambda table: TransformerLanguageModel(table, LOCAL, LATENT),
    "transformer-lm": lambda table: TransformerLanguageModel(table, STACK, LATENT),
    "rnmt": lambda table: RecurrentTranslator(table, table, 10, LATENT, 0.1),
    "gated": lambda table: gated(table, Embedding(tiny.VOCABULARY, tiny.WIDTH)),
    "gated-one-table": lambda table: gated(table, table),
    "gru-lm": lambda table: GruLanguageModel(table, 10, LATENT, 0.1),
}


@pytest.fixture(params=PREDICTORS)
def predictor(request):
    with torch.no_grad():
        yield tiny.scramble(PREDICTORS[request.param](Embedding(tiny.VOCABULARY, tiny.WIDTH)))


@pytest.fixture
def fresh_memory_is_nan():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("caches", ["growing", "fixed"])
def test_steps_equal_teacher_forcing_while_beams_and_sentences_change(
    predictor, caches, fresh_memory_is_nan, monkeypatch
):
    if caches == "fixed":  # as on a GPU
        monkeypatch.setattr(transformer, "start_cursor", transformer.FixedCursor)
    source, z = tiny.batch(5, 2, 7), torch.randn(3, LATENT)
    cursor = predictor.start(source, z)
    history = torch.full((3, 1, 1), 2)
    for step in range(130):  # long enough for the caches to grow
        states = cursor.step(history[:, :, -1])
        for beam in range(history.size(1)):
            expected = predictor(history[:, beam], source, z)[:, -1]
            assert_close(states[:, beam], expected, atol=1e-4, rtol=1e-4)

        kept = torch.tensor([2, 0]) if step == 4 else None
        if kept is not None:
            source, z, history = source[kept], z[kept], history[kept]
        beams = torch.randint(history.size(1), (len(source), 3))
        cursor.select(kept, beams)
        history = torch.stack([past[chosen] for past, chosen in zip(history, beams, strict=True)])
        history = torch.cat([history, torch.randint(4, 12, (len(source), 3, 1))], dim=2)


def test_padding_and_neighbours_change_nothing(predictor):
    source, target, z = tiny.batch(6, 1, 3), tiny.batch(2, 7, 4), torch.randn(3, LATENT)
    states = predictor(decoder_input(target), source, z)
    together = predictor.output_layer.log_probs_of(target, states)[0].sum(1)
    alone = [
        tiny.naive_log_likelihood(predictor, y, x, latent[None])
        for x, y, latent in zip(tiny.unpadded(source), tiny.unpadded(target), z, strict=True)
    ]
    assert_close(together, torch.stack(alone), atol=1e-4, rtol=1e-4)


def test_z_matters_and_zero_is_its_absence(predictor):
    source, previous = tiny.batch(4), tiny.batch(3)
    without = predictor(previous, source, None)
    assert_close(predictor(previous, source, torch.zeros(1, LATENT)), without)
    assert not torch.allclose(predictor(previous, source, torch.ones(1, LATENT)), without)


@pytest.mark.parametrize("name", ["gated", "gated-one-table"])
def test_gated_scores_are_the_papers_sum_renormalised(name):
    model = tiny.scramble(PREDICTORS[name](Embedding(tiny.VOCABULARY, tiny.WIDTH)))
    x, y = tiny.batch(4), tiny.batch(5)
    gates = model.gates(model.translator(decoder_input(y), x, None))[0]
    mixed = gates[:, :1] * tiny.naive_log_probs(model.translator, y, x)
    mixed += gates[:, 1:] * tiny.naive_log_probs(model.language_model, y)
    fused = model.output_layer.log_probs(model(decoder_input(y), x, None))[0]
    assert not torch.allclose(gates.sum(1), torch.ones(6))  # two gates, not g and 1 - g
    assert_close(fused, mixed.log_softmax(1), atol=1e-4, rtol=1e-4)
    assert_close(fused.exp().sum(1), torch.ones(6))


def test_rnmt_follows_equations_15_to_17():
    model = tiny.scramble(PREDICTORS["rnmt"](Embedding(tiny.VOCABULARY, tiny.WIDTH)))
    x, previous = tiny.batch(4), tiny.batch(3)
    values = model.encoder(model.source_input(x, None), torch.tensor([5]))[0]
    state, expected = model.initial_state(values.mean(0)).tanh(), []
    for word in model.target_input(previous, None)[0]:
        state = model.word_cell(word, state)
        energies = torch.cat(
            [model.energy((model.query(state) + model.key(v)).tanh()) for v in values]
        )
        context = energies.softmax(0) @ values
        state = model.context_cell(context, state)
        expected.append(model.norm(model.readout(torch.cat([state, context, word])).tanh()))
    assert_close(model(previous, x, None)[0], torch.stack(expected), atol=1e-4, rtol=1e-4)


def test_bigru_equals_torchs_on_packed_sequences():
    ours, reference = BiGRU(5, 3), torch.nn.GRU(5, 3, batch_first=True, bidirectional=True)
    leftward = {f"{name}_reverse": value for name, value in ours.leftward.state_dict().items()}
    reference.load_state_dict(ours.rightward.state_dict() | leftward)
    x, lengths = torch.randn(3, 6, 5), torch.tensor([6, 4, 1])
    packed = torch.nn.utils.rnn.pack_padded_sequence(x, lengths, batch_first=True)
    expected, _ = torch.nn.utils.rnn.pad_packed_sequence(reference(packed)[0], batch_first=True)
    real = torch.arange(6) < lengths[:, None]
    assert_close(ours(x, lengths)[real], expected[real])


@pytest.mark.parametrize("ffn_width", [256, 768, 2048])
def test_gates_add_few_weights_to_a_feed_forward_layer(ffn_width):
    def weights(activation):
        layer = FeedForward(128, replace(STACK, ffn_width=ffn_width, activation=activation))
        return sum(weight.numel() for weight in layer.parameters())

    assert 1 <= weights("swiglu") / weights("relu") < 1.15


def test_a_language_may_be_named_like_a_method():
    tongan = torch.nn.Linear(1, 1)
    assert Keyed({"to": tongan}).to(torch.float64)["to"].weight.dtype == torch.float64
