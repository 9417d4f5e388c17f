import pytest
import torch
from torch.distributions import Normal, kl_divergence

from mgnmt_fairseq.decoding.em import EmDecoder
from mgnmt_fairseq.decoding.ensemble import Ensemble
from mgnmt_fairseq.decoding.search import Search
from mgnmt_fairseq.networks.dropout import Dropout
from mgnmt_fairseq.training.elbo import Elbo, KlPenalty, annealed_weight, terms_for
from mgnmt_fairseq.training.teacher import best_translations, complete
from tests.support import tiny
from tests.support.objectives import expected_loss, has_gradient, training_without_dropout
from tests.support.tiny import DE_EN, EN_DE


@pytest.fixture
def network():
    return training_without_dropout(tiny.mgnmt())


@pytest.fixture
def pairs():
    return {"de": tiny.batch(3, 6, 1), "en": tiny.batch(5, 2, 4)}


def greedy(network):
    return lambda direction: EmDecoder(Ensemble([network], direction), Search(1))


def completed(network, real):
    def translate(direction, source):
        return best_translations(greedy(network)(direction), source)

    return complete(real, network.languages, translate)


@pytest.mark.parametrize(
    ("real", "terms"),
    [
        (["de", "en"], [("en", "de"), ("en", None), ("de", "en"), ("de", None)]),
        (["en"], [("en", "de"), ("en", None)]),
        (["de"], [("de", "en"), ("de", None)]),
    ],
    ids=["equation 2", "equation 4", "equation 5"],
)
@pytest.mark.parametrize(("kl_weight", "smoothing"), [(1.0, 0.0), (0.3, 0.1)])
def test_the_loss_equals_the_equation(network, pairs, real, terms, kl_weight, smoothing):
    torch.manual_seed(7)
    loss = Elbo(KlPenalty(kl_weight), 0, smoothing)(network, pairs, terms_for(network, real))
    expected = expected_loss(network, pairs, terms, 1 / 2, 7, kl_weight, smoothing)
    torch.testing.assert_close(loss.total, expected)
    parameters = list(network.posterior.output.parameters())
    torch.testing.assert_close(
        torch.autograd.grad(loss.total, parameters),
        torch.autograd.grad(expected, parameters),
        atol=1e-3,
        rtol=1e-3,
    )


@pytest.mark.parametrize("direction", [DE_EN, EN_DE], ids=["equation 4", "equation 5"])
def test_monolingual_text_trains_only_what_predicts_it(network, pairs, direction):
    pseudo, real = direction
    sentences = completed(network, {real: pairs[real]})
    Elbo()(network, sentences, terms_for(network, [real])).total.backward()

    assert has_gradient(network.translators[direction])
    assert has_gradient(network.language_models[real])
    assert has_gradient(network.posterior.readers[pseudo])
    assert has_gradient(network.posterior.readers[real])
    assert not has_gradient(network.translators[direction.reversed()])
    assert not has_gradient(network.language_models[pseudo])


def test_pseudo_translations_are_made_without_dropout(pairs):
    network = tiny.mgnmt()
    expected = [y[0].tolist() for y in tiny.unpadded(completed(network, {"en": pairs["en"]})["de"])]
    for module in network.train().modules():
        if isinstance(module, Dropout):
            module.rate = 0.9
    sentences = completed(network, {"en": pairs["en"]})
    assert [row[0].tolist() for row in tiny.unpadded(sentences["de"])] == expected
    assert network.training


def test_the_kl_is_that_of_two_gaussians_and_spares_the_embeddings(network, pairs):
    q = network.posterior(pairs)
    expected = kl_divergence(Normal(q.mean, q.log_variance.exp().sqrt()), Normal(0, 1)).sum(1)
    torch.testing.assert_close(q.kl_from_prior(), expected)
    q.kl_from_prior().sum().backward()
    assert network.language_models["de"].output_layer.weight.grad is None


@pytest.mark.parametrize(("free_bits", "penalty", "gradient"), [(1, 2.0, 0.5), (3, 3.0, 0.0)])
def test_free_bits_lift_the_pressure_below_their_level(free_bits, penalty, gradient):
    kl = torch.tensor([0.5, 3.5], requires_grad=True)
    cost = KlPenalty(0.5, free_bits)(kl, torch.tensor(len(kl)))
    cost.backward()
    assert (cost.item(), kl.grad.tolist()) == (penalty, [gradient] * 2)


def test_annealing_is_linear():
    assert [annealed_weight(torch.tensor(update), 4) for update in (0, 1, 4, 9)] == [0, 0.25, 1, 1]
    assert annealed_weight(torch.tensor(0), 0) == 1


def test_word_dropout_acts_in_training_only(network, pairs):
    def loss(rate):
        torch.manual_seed(1)
        return Elbo(word_dropout=rate)(network, pairs, terms_for(network, pairs)).total

    assert loss(0.5) != loss(0)
    network.eval()
    assert loss(0.5) == loss(0)
