from functools import partial

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from mgnmt_fairseq.networks.attention import ShortAttention, split_heads
from mgnmt_fairseq.networks.dropout import Dropout, drop_words
from mgnmt_fairseq.networks.kernels import cpu
from mgnmt_fairseq.networks.kernels.matmul import PackedMatrix, linear
from mgnmt_fairseq.networks.kernels.softmax import log_partition, sampled_log_partition
from mgnmt_fairseq.networks.tokens import EOS, PAD, UNK
from mgnmt_fairseq.networks.transformer_layers import FeedForward, StackConfig
from tests.support import tiny


def assert_same_with_gradients(ours, reference, *inputs):
    inputs = [tensor.requires_grad_() for tensor in inputs]
    actual, expected = ours(*inputs), reference(*inputs)
    upstream = torch.randn_like(expected)
    assert_close(actual, expected, atol=1e-3, rtol=1e-4)
    assert_close(
        torch.autograd.grad(actual, inputs, upstream),
        torch.autograd.grad(expected, inputs, upstream),
        atol=1e-3,
        rtol=1e-4,
    )


@pytest.mark.parametrize("rows", [1, 128, 333])
@pytest.mark.parametrize(("inner", "outer"), [(64, 200), (200, 64)])
def test_linear_equals_torch(rows, inner, outer, either_cpu):
    inputs = torch.randn(2, rows, inner), torch.randn(outer, inner), torch.randn(outer)
    assert_same_with_gradients(linear, F.linear, *inputs)


@pytest.mark.skipif(cpu.VECTORS not in ("AVX2", "AVX512"), reason="oneDNN is used on x86 alone")
def test_only_amd_sends_float32_products_to_onednn(either_cpu):
    """On Intel, its compiling for each shape would cost a quarter of an update."""
    x, weight = torch.randn(300, 128), torch.randn(500, 128)
    for product in (partial(linear, weight=weight), PackedMatrix(weight)):
        with torch.profiler.profile() as calls:
            assert_close(product(x), x @ weight.T, atol=1e-3, rtol=1e-4)
        assert any("mkldnn" in call.name for call in calls.events()) == (either_cpu == "amd")


@pytest.mark.parametrize("parts", [[3], [1, 2]], ids=["self", "cross"])
@pytest.mark.parametrize(("sentences", "length"), [(1, 1), (5, 7)])
def test_short_attention_equals_torch(parts, sentences, length):
    heads, head_width = 4, 8
    lengths = [length + 2 * n for n in range(len(parts))]
    projections = [torch.randn(sentences, n, 32 * k) for n, k in zip(lengths, parts, strict=True)]
    mask = torch.randn(sentences, heads, lengths[0], lengths[-1])
    mask[0, :, :, 3:] = -torch.inf

    def reference(*projections):
        each = split_heads(projections, heads, head_width)
        return F.scaled_dot_product_attention(*each, mask).transpose(1, 2).flatten(2)

    ours = partial(ShortAttention.apply, heads, head_width, mask)
    assert_same_with_gradients(ours, reference, *projections)


def test_a_gated_feed_forward_has_the_gradient_of_its_formula():
    block = FeedForward(16, StackConfig(1, 4, 48, activation="swiglu"))

    def reference(x):
        gates, values = block.expand(x).chunk(2, dim=-1)
        return block.contract(F.silu(gates) * values)

    assert_same_with_gradients(block, reference, 3 * torch.randn(2, 5, 16))


@pytest.mark.parametrize("rows", [3, 700])
def test_log_partition_equals_logsumexp(rows, either_cpu):
    inputs = torch.randn(rows, 32), torch.randn(501, 32)
    assert_same_with_gradients(log_partition, lambda x, w: (x @ w.T).logsumexp(1), *inputs)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_log_partition_is_float32_at_any_precision(dtype):
    states, weight = torch.randn(300, 32).to(dtype), torch.randn(501, 32).to(dtype) / 4
    result = log_partition(states.requires_grad_(), weight.requires_grad_())
    assert_close(result, (states.float() @ weight.float().T).logsumexp(1), atol=0.05, rtol=0)
    result.sum().backward()
    assert states.grad.isfinite().all()
    assert weight.grad.isfinite().all()


@pytest.mark.parametrize(("vocabulary", "samples"), [(5, 16), (37, 1), (501, 16), (1024, 4)])
def test_a_sampled_gradient_is_the_exact_one_on_average(vocabulary, samples):
    """With one-hot weights, the gradient of a state is the distribution that it was drawn from."""
    torch.manual_seed(1)
    logits, weight = 3 * torch.randn(vocabulary), torch.eye(vocabulary, requires_grad=True)
    states = logits.repeat(4000, 1).requires_grad_()
    result = sampled_log_partition(states, weight, logits.argmax().expand(4000), samples)
    assert_close(result, logits.logsumexp(0).expand(4000))
    result.mean().backward()
    expected = logits.softmax(0)
    assert_close(4000 * states.grad[:, logits.argmax()], expected.max().expand(4000))
    deviation = (expected / (4000 * samples)).sqrt()  # of independent draws
    assert (states.grad.sum(0) - expected).abs().le(4 * deviation + 1e-4).all()
    assert_close(weight.grad, torch.outer(states.grad.sum(0), logits), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("logit", [-500, -59, 59, 500])
def test_sampling_neither_overflows_nor_underflows(logit):
    states, weight = torch.tensor([[float(logit)]], requires_grad=True), torch.ones(50_000, 1)
    result = sampled_log_partition(states, weight, torch.tensor([4]), 8)
    assert_close(result, (states @ weight.T).logsumexp(1))
    assert_close(torch.autograd.grad(result, states)[0], torch.ones(1, 1))


def test_sampling_passes_on_a_state_that_is_not_finite():
    states = torch.tensor([[1.0, 2.0], [torch.nan, 0.0], [torch.inf, 0.0]])
    result = sampled_log_partition(states, torch.randn(99, 2), torch.tensor([4, 5, 6]), 8)
    assert result.isfinite().tolist() == [True, False, False]


def test_dropout_drops_its_share_and_keeps_the_mean():
    output = Dropout(0.25)(torch.ones(999, 101))
    assert output.eq(0).float().mean() == pytest.approx(0.25, abs=0.01)
    assert output.mean() == pytest.approx(1, abs=0.01)


def test_dropout_treats_every_unit_alike_and_on_its_own():
    torch.manual_seed(1)
    dropped = torch.stack([Dropout(0.25)(torch.ones(6, 8)).eq(0).flatten() for _ in range(4000)])
    assert_close(dropped.float().mean(0), torch.full((48,), 0.25), atol=0.03, rtol=0)
    assert_close(dropped.float().T.corrcoef(), torch.eye(48), atol=0.08, rtol=0)


def test_dropout_follows_the_torch_seed():
    def draws():
        torch.manual_seed(5)
        return [Dropout(0.5)(torch.ones(100)) for _ in range(2)]

    first, again = draws(), draws()
    assert_close(first, again)
    assert not torch.equal(*first)


def test_word_dropout_spares_ends_and_padding():
    tokens = tiny.batch(2000, 1000)
    dropped = drop_words(tokens, 0.3)
    words = tokens.ne(PAD) & tokens.ne(EOS)
    assert torch.equal(dropped[~words], tokens[~words])
    assert dropped[words].eq(UNK).float().mean() == pytest.approx(0.3, abs=0.03)
