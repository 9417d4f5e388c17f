from dataclasses import replace

import torch
from torch.testing import assert_close

from mgnmt_fairseq.networks.attention import bias_within, padding_mask
from mgnmt_fairseq.networks.embedding import Embedding
from mgnmt_fairseq.networks.tokens import PAD
from mgnmt_fairseq.networks.transformer_layers import Stack
from tests.support import tiny


def test_heads_look_around_behind_ahead_and_everywhere_in_turn():
    (bias,) = bias_within(5, heads=8, causal=False, like=torch.empty(0))
    assert bias[:4, 2].tolist() == [
        [-0.5, -0.25, 0, -0.25, -0.5],
        [-1.5, 0, -1.5, -3, -4.5],
        [-4.5, -3, -1.5, 0, -1.5],
        [0, 0, 0, 0, 0],
    ]
    assert torch.equal(bias[4:], bias[:4])


def test_an_encoder_knows_the_order_of_words_but_not_where_they_begin():
    config = replace(tiny.STACK, local=True)
    encoder = tiny.scramble(Stack(Embedding(tiny.VOCABULARY, tiny.WIDTH), config, 0, False))

    def encoded(*words):
        tokens = torch.tensor([words])
        return encoder(encoder.embed(tokens, None), padding_mask(tokens, torch.float32))[0]

    assert_close(encoded(PAD, PAD, 4, 5, 6)[2:], encoded(4, 5, 6))
    assert not torch.allclose(encoded(6, 5, 4)[1], encoded(4, 5, 6)[1], atol=0.01)
