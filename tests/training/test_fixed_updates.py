"""The updates that a GPU gets, run on the CPU against the ordinary dynamic ones."""

import copy
import random
from dataclasses import replace

import pytest
import torch

from mgnmt_fairseq.networks.kernels import softmax
from mgnmt_fairseq.training.elbo import Elbo, Example, KlPenalty, terms_for
from mgnmt_fairseq.training.fixed_updates import FixedShapeUpdates, in_fixed_shape
from mgnmt_fairseq.training.muon import Muon
from tests.support import tiny
from tests.support.objectives import training_without_dropout


def example_of(network, *real):
    sentences = {"de": tiny.batch(10, 2, 7), "en": tiny.batch(3, 6, 1)}
    return Example(sentences, terms_for(network, real))


def muon_for(network):
    weights = list(network.parameters())
    matrices, others = ([w for w in weights if (w.dim() == 2) == side] for side in (True, False))
    return Muon(matrices, others, momentum=0.9, lr=0.02, weight_decay=0.1)


def updates_of(network, elbo):
    def objective(example, _dropout_scale):
        loss = example.loss(network, elbo).total
        return loss, loss.new_tensor(7), {"loss": loss.detach()}

    weights = list(network.parameters())
    return FixedShapeUpdates(objective, weights, weights, muon_for(network), clip_norm=1)


@pytest.fixture
def network(monkeypatch):
    monkeypatch.setattr(torch, "randn_like", torch.ones_like)  # draws would follow the shape
    return training_without_dropout(tiny.mgnmt(config=replace(tiny.STACK, local=True)))


@pytest.mark.parametrize("free_bits", [0, 1000])
def test_padding_to_a_fixed_shape_changes_neither_loss_nor_gradient(network, free_bits):
    example, elbo = example_of(network, "de", "en"), Elbo(KlPenalty(1, free_bits), 0, 0.1)
    padded = in_fixed_shape(example, 11, max_tokens=100, max_sentences=None)
    assert {tokens.shape for tokens in padded.sentences.values()} == {(9, 12)}
    found, expected = (
        [loss, *torch.autograd.grad(loss, list(network.parameters()))]
        for loss in (each.loss(network, elbo).total for each in (padded, example))
    )
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


def test_batches_of_every_length_come_in_a_few_shapes():
    chance, shapes = random.Random(0), set()
    for longest in range(9, 129):
        rows = chance.randint(1, 2048 // longest)
        lengths = {"de": longest, "en": chance.randint(1, longest)}
        example = Example({name: torch.zeros(rows, size) for name, size in lengths.items()}, [])
        padded = in_fixed_shape(example, longest, 2048, None).sentences
        assert padded["de"].shape == padded["en"].shape and padded["de"].numel() < 1.25 * 2048
        shapes.add(padded["de"].shape)
    assert len(shapes) == 16


def test_the_weights_are_those_of_ordinary_updates(network):
    elbo, ordinary = Elbo(label_smoothing=0.1), copy.deepcopy(network)
    updates, optimizer = updates_of(network, elbo), muon_for(ordinary)
    for kinds in ([("de", "en")], [("de",), ("en",)], [("en",)]):
        examples = [example_of(network, *real) for real in kinds]
        for example in examples:
            updates.accumulate(example, 1)
        norm = updates.step(rate=0.02)

        optimizer.zero_grad()
        (sum(each.loss(ordinary, elbo).total for each in examples) / (7 * len(kinds))).backward()
        expected = torch.nn.utils.clip_grad_norm_(ordinary.parameters(), 1)
        optimizer.step()
        assert float(norm) == pytest.approx(float(expected), rel=1e-2)
    # Adam turns the rounding noise in the gradient of a key's bias, truly 0, into whole steps.
    for (name, found), wanted in zip(
        network.named_parameters(), ordinary.parameters(), strict=True
    ):
        if not name.endswith("key_value.bias"):
            torch.testing.assert_close(found, wanted, atol=2e-3, rtol=0)


def test_a_batch_that_is_not_finite_is_counted_and_leaves_no_trace(network):
    updates = updates_of(network, Elbo(KlPenalty(weight=torch.inf)))
    log = updates.unpack(updates.accumulate(example_of(network, "de", "en"), 1))
    assert log == {"loss": 0, "bad_batches": 1}
    assert updates.step(rate=0.02) == 0
    assert all(weight.isfinite().all() for weight in network.parameters())


def test_the_gpus_softmax_is_logsumexp():
    inputs = [torch.randn(rows, 4, requires_grad=True) for rows in (5, 9)]
    found, expected = (
        [value, *torch.autograd.grad(value, inputs, torch.arange(5.0))]
        for value in (
            softmax.GpuLogPartition.apply(*inputs),
            (inputs[0] @ inputs[1].T).logsumexp(1),
        )
    )
    torch.testing.assert_close(found, expected)


def test_the_gpus_softmax_takes_the_mixed_types_of_amp():
    inputs = [torch.randn(rows, 4, requires_grad=True) for rows in (5, 9)]
    with torch.autocast("cpu", torch.bfloat16):
        value = softmax.GpuLogPartition.apply(*inputs)
    exact = (inputs[0] @ inputs[1].T).logsumexp(1)
    found, expected = (torch.autograd.grad(each.sum(), inputs) for each in (value, exact))
    torch.testing.assert_close(found, expected, atol=0.05, rtol=0.05)
