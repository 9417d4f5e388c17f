from collections import Counter
from itertools import product

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from mgnmt_fairseq.decoding.scorers import Fusion, PredictorScorer, expectation, mean_probability
from mgnmt_fairseq.decoding.search import Rules, Sample, Search, top_sums
from mgnmt_fairseq.networks.embedding import FrozenOutputLayer, OutputLayer
from mgnmt_fairseq.networks.tokens import EOS, PAD, UNK
from tests.support import tiny


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def translate(search, source, network, **kwargs):
    scorer = PredictorScorer(network.translators[tiny.DE_EN], source)
    return search(scorer, source, **kwargs).unbind()


@pytest.mark.parametrize("length_penalty", [0.0, 1.0, 2.0])
def test_a_wide_beam_ranks_all_sentences_as_enumeration_does(length_penalty):
    network, source = tiny.mgnmt(vocabulary=6), tiny.batch(3, 1, vocabulary=6)
    sentences = [
        (*words, EOS) for count in (1, 2, 3) for words in product([0, 3, 4, 5], repeat=count)
    ]
    search = Search(len(sentences), length_penalty, rules=Rules(max_len_a=0, max_len_b=3))

    for found, x in zip(translate(search, source, network), tiny.unpadded(source), strict=True):
        translator = network.translators[tiny.DE_EN]
        expected = {
            y: float(tiny.naive_log_likelihood(translator, torch.tensor([y]), x))
            / len(y) ** length_penalty
            for y in sentences
        }
        assert tuple(found[0].tokens.tolist()) == max(expected, key=expected.get)
        assert {tuple(h.tokens.tolist()): h.score for h in found} == pytest.approx(
            expected, abs=1e-4
        )


@settings(max_examples=30)
@given(
    seed=st.integers(0, 1000),
    sizes=st.lists(st.integers(0, 6), min_size=1, max_size=4),
    search=st.builds(
        Search,
        width=st.integers(1, 14),
        length_penalty=st.sampled_from([0.0, 0.6, 1.0, 2.0]),
        rules=st.builds(
            Rules,
            min_len=st.integers(0, 3),
            max_len_a=st.sampled_from([0.0, 1.5]),
            max_len_b=st.integers(0, 5),
            no_repeat_ngram_size=st.integers(0, 2),
        ),
    ),
)
def test_any_search_gives_distinct_sentences_ranked_by_their_true_scores(seed, sizes, search):
    torch.manual_seed(seed)
    network, source = tiny.mgnmt(), tiny.batch(*sizes)
    translator = network.translators[tiny.DE_EN]
    for found, x in zip(translate(search, source, network), tiny.unpadded(source), strict=True):
        outputs, scores = [tuple(h.tokens.tolist()) for h in found], [h.score for h in found]
        assert 1 <= len(set(outputs)) == len(outputs) <= search.width
        assert scores == sorted(scores, reverse=True)
        limit = search.rules.limits(torch.tensor(x.size(1)))
        for y, score in zip(outputs, scores, strict=True):
            assert y.index(EOS) == len(y) - 1 and PAD not in y
            assert search.rules.min_len <= len(y) - 1 <= limit
            total = float(tiny.naive_log_likelihood(translator, torch.tensor([y]), x))
            assert score == pytest.approx(total / len(y) ** search.length_penalty, abs=1e-3)
        (alone,) = translate(search, x, network)
        assert [h.score for h in alone] == pytest.approx(scores, abs=1e-3)


def test_width_one_takes_the_likeliest_token_at_each_step():
    network, source = tiny.mgnmt(), tiny.batch(4)
    ((found,),) = translate(Search(1, rules=Rules(min_len=0)), source, network)
    log_probs = tiny.naive_log_probs(network.translators[tiny.DE_EN], found.tokens[None], source)
    log_probs[:, PAD] = -torch.inf
    assert len(found.tokens) > 2
    assert torch.equal(found.tokens[:-1], log_probs.argmax(1)[:-1])


def test_composed_scorers_step_as_they_score():
    networks, source = [tiny.mgnmt(), tiny.mgnmt()], tiny.batch(5, 2, 3)
    latents = torch.randn(2, 3, tiny.LATENT)

    def fused(network, z):
        translator = PredictorScorer(network.translators[tiny.DE_EN], source, z, temperature=0.8)
        return Fusion(translator, PredictorScorer(network.language_models["en"], z=z), 0.3)

    scorer = mean_probability(
        [expectation([fused(network, z) for z in latents]) for network in networks]
    )
    found = Search(3)(scorer, source)
    for rank in range(3):
        expected = scorer.score(found.tokens[:, rank])
        assert_close(found.token_scores[:, rank], expected, atol=1e-4, rtol=1e-4)


def test_each_sentence_has_its_own_length_limits():
    rules = Rules(min_len=3, max_len_a=1, max_len_b=1, unk_penalty=torch.inf)
    found = translate(Search(4, length_penalty=5, rules=rules), tiny.batch(2, 6), tiny.mgnmt())
    for candidates, limit in zip(found, (4, 8), strict=True):
        words = [len(candidate.tokens) - 1 for candidate in candidates]
        assert min(words) >= 3
        assert max(words) == limit
        assert not any(UNK in candidate.tokens for candidate in candidates)


def test_a_prefix_is_followed_as_far_as_it_goes():
    prefix = torch.tensor([[7, 8, 9], [5, EOS, PAD]])
    first, second = translate(Search(3), tiny.batch(3, 3), tiny.mgnmt(), prefix=prefix)
    assert [candidate.tokens[:3].tolist() for candidate in first] == [[7, 8, 9]] * 3
    assert [candidate.tokens.tolist() for candidate in second] == [[5, EOS]]


@pytest.mark.parametrize("size", [1, 2, 3])
def test_no_ngram_repeats(size):
    network, source = tiny.mgnmt(), tiny.batch(5, 4)

    def most_repeats(rules):
        outputs = [
            c.tokens for each in translate(Search(3, rules=rules), source, network) for c in each
        ]
        return max(
            max(Counter(map(tuple, y.unfold(0, size, 1).tolist())).values()) for y in outputs
        )

    assert most_repeats(Rules(min_len=8)) > 1
    assert most_repeats(Rules(min_len=8, no_repeat_ngram_size=size)) == 1


@pytest.mark.parametrize(
    ("strategy", "expected"),
    [
        (Sample(), [0.1, 0.0, 0.5, 0.15, 0.25]),
        (Sample(top_k=3), [0, 0, 0.5 / 0.9, 0.15 / 0.9, 0.25 / 0.9]),
        (Sample(top_p=0.7), [0, 0, 2 / 3, 0, 1 / 3]),
    ],
)
def test_samples_follow_the_distribution(strategy, expected):
    scores = torch.tensor([[[0.1, 0.0, 0.5, 0.15, 0.25]]]).log()
    tokens = strategy.propose(scores, torch.zeros(1, 1), 20_000)[0].tokens[0]
    shares = tokens.bincount(minlength=5) / len(tokens)
    assert shares.tolist() == pytest.approx(expected, abs=0.012)
    assert shares.eq(0).tolist() == [share == 0 for share in expected]


def test_sampled_sentences_are_many_and_carry_their_own_scores():
    network, source = tiny.mgnmt(), tiny.batch(4)
    (found,) = translate(Search(8, 0.0, Sample()), source, network)
    assert len(found) == 8
    assert len({tuple(candidate.tokens.tolist()) for candidate in found}) > 4
    for y in found:
        expected = tiny.naive_log_likelihood(
            network.translators[tiny.DE_EN], y.tokens[None], source
        )
        assert y.score == pytest.approx(float(expected), abs=1e-3)


@pytest.mark.parametrize("beams", [1, 5])
@pytest.mark.parametrize("vocabulary", [50, 4096, 4100])
def test_top_sums_equals_torchs_top_k(beams, vocabulary):
    scores, totals = torch.randn(7, beams, vocabulary), torch.randn(7, beams)
    scores[0, -1, -3:] += 10
    scores[1, 0, 5:20] += 10
    totals[2, 1:] = -torch.inf
    expected = (scores + totals.unsqueeze(2)).flatten(1).topk(10)
    assert_close(top_sums(scores, totals, 10), tuple(expected))


def test_looking_for_finished_sentences_rarely_changes_nothing():
    network, source = tiny.mgnmt(), tiny.batch(1, 6, 2, 4)
    scorer = PredictorScorer(network.translators[tiny.DE_EN], source)
    expected = Search(3)(scorer, source)
    found = Search(3, steps_between_checks=4)(
        PredictorScorer(network.translators[tiny.DE_EN], source), source
    )
    assert torch.equal(found.tokens, expected.tokens)


def test_broken_weights_are_an_error_and_not_an_empty_translation():
    network = tiny.mgnmt()
    network.translators[tiny.DE_EN].output_layer.weight.fill_(torch.nan)
    with pytest.raises(FloatingPointError, match="finite"):
        translate(Search(2), tiny.batch(3), network)


@pytest.mark.parametrize("sentences", [2, 150])
def test_the_frozen_output_layer_is_the_softmax(sentences, either_cpu):
    """With few rows and with several chunks of them, some of which repeat."""
    weight, states = torch.randn(300, 8), torch.randn(sentences, 5, 8)
    states[1::2, :2] = states[::2, :2]
    tokens = tiny.batch(*[4, 2] * (sentences // 2), vocabulary=300)
    layer, expected = FrozenOutputLayer(OutputLayer(weight)), (states @ weight.T).log_softmax(2)
    assert_close(layer.log_probs(states), expected)
    chosen = expected.gather(2, tokens.unsqueeze(2)).squeeze(2).where(tokens.ne(PAD), 0)
    assert_close(layer.log_probs_of(tokens, states), chosen)


def test_a_search_sees_the_latest_weights():
    """Optimizers write through `.data`, which leaves no trace that a cache could check."""
    network, source = tiny.mgnmt(), tiny.batch(*[3] * 50)
    translator = network.translators[tiny.DE_EN]
    translate(Search(3), source, network)
    translator.output_layer.weight.data.mul_(0.5)
    best = translate(Search(3, length_penalty=0), source, network)[0][0]
    expected = tiny.naive_log_likelihood(translator, best.tokens[None], source[:1])
    assert best.score == pytest.approx(float(expected), abs=1e-3)
