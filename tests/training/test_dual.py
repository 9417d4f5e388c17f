from itertools import product

import pytest
import torch

from mgnmt_fairseq.decoding.search import Rules, Search
from mgnmt_fairseq.networks.tokens import EOS
from mgnmt_fairseq.training.dual import DualLearning
from mgnmt_fairseq.training.elbo import Elbo
from tests.support import tiny
from tests.support.objectives import training_without_dropout
from tests.support.tiny import DE_EN, EN_DE
from tests.support.tiny import naive_log_likelihood as log_p

ALPHA = 0.3
EVERY_SENTENCE = [
    torch.tensor([[*words, EOS]]) for count in (1, 2) for words in product([0, 3, 4], repeat=count)
]


@pytest.mark.parametrize("spare_candidates", [0, 3])
def test_the_gradient_is_the_policy_gradient_over_all_translations(spare_candidates):
    network = training_without_dropout(tiny.mgnmt(vocabulary=5, latent=0))
    language_model = tiny.mgnmt(vocabulary=5).language_models["en"]
    there, back = network.translators[DE_EN], network.translators[EN_DE]
    source = tiny.batch(3, 1, vocabulary=5)

    surrogate = 0  # whose gradient is that of He et al. 2016, Eq. 6-7, with a baseline
    for x in tiny.unpadded(source):
        forward = torch.stack([log_p(there, y, x) for y in EVERY_SENTENCE])
        backward = torch.stack([log_p(back, x, y) for y in EVERY_SENTENCE])
        fluency = torch.stack([log_p(language_model, y) for y in EVERY_SENTENCE])
        policy = forward.detach().softmax(0)
        reward = (ALPHA * fluency + (1 - ALPHA) * backward).detach()
        surrogate += policy @ ((reward - policy @ reward) * forward + (1 - ALPHA) * backward)

    search = Search(len(EVERY_SENTENCE) + spare_candidates, rules=Rules(max_len_a=0, max_len_b=2))
    trips = DualLearning({"en": language_model}, search, ALPHA).set_out(network, {"de": source})
    loss = trips.loss(network, Elbo())
    parameters = list(network.translators.parameters())
    torch.testing.assert_close(
        torch.autograd.grad(loss.total, parameters),
        torch.autograd.grad(-surrogate, parameters),
        atol=1e-4,
        rtol=1e-3,
    )
