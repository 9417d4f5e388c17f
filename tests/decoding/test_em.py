import statistics
from dataclasses import replace

import pytest
import torch
from torch.distributions import Normal, kl_divergence

from mgnmt_fairseq.decoding.config import DecodingConfig, build_decoder
from mgnmt_fairseq.decoding.em import EmDecoder, Reranker
from mgnmt_fairseq.decoding.ensemble import Ensemble, ExternalModels
from mgnmt_fairseq.decoding.search import Rules, Search
from tests.support import tiny
from tests.support.tiny import DE_EN, EN_DE
from tests.support.tiny import naive_log_likelihood as log_p

BETA = 0.3


@pytest.fixture
def network():
    with torch.no_grad():
        yield tiny.mgnmt()


@pytest.fixture
def decoder(network):
    search = Search(4, length_penalty=0.7, rules=Rules(max_len_a=1, max_len_b=2))
    return EmDecoder(Ensemble([network], DE_EN, BETA), search, Reranker(backward=0.5), rounds=4)


def rounds_of(translation):
    return [tuple(winner.tokens.tolist()) for winner in translation.history]


@pytest.mark.parametrize(
    "weights",
    [
        Reranker(1, 0.5),
        Reranker(0, 1),
        Reranker(1, 0.5, 0.7, 0.2),
        Reranker(0.5, 0, 0, 1),
        Reranker(0.5, 1, target_lm=0.4),
    ],
)
def test_candidates_are_ranked_by_equation_7(network, decoder, weights):
    x = tiny.batch(4)
    (translation,) = replace(decoder, reranker=weights, rounds=1)(x)
    draft = translation.history[0].tokens[None]

    expected = []
    for y in (candidate.tokens[None] for candidate in translation.candidates):
        q = network.posterior({"de": x, "en": y if weights.source_lm or weights.kl else draft})
        forward = log_p(network.translators[DE_EN], y, x, q.mean)
        fluency = log_p(network.language_models["en"], y, z=q.mean)
        forward = weights.forward * (forward + BETA * fluency) + weights.target_lm * fluency
        backward = weights.backward * log_p(network.translators[EN_DE], x, y, q.mean)
        backward += weights.source_lm * log_p(network.language_models["de"], x, z=q.mean)
        backward -= weights.kl * q.kl_from_prior()[0]
        score = forward / y.numel() ** 0.7 + backward / x.numel() ** 0.7
        expected.append(float(score))
    assert len(expected) == 4
    assert expected == sorted(expected, reverse=True)
    assert [c.score for c in translation.candidates] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(("beam", "nbest", "kept"), [(5, 1, 3), (5, 4, 4), (2, 1, 2), (10, 1, 6)])
def test_a_share_of_the_beam_is_reranked_as_it_would_be_in_the_whole(network, beam, nbest, kept):
    source, config = tiny.batch(4, 2, 6), DecodingConfig(em_iterations=0, beam=beam, nbest=nbest)
    reranking = replace(config, rerank_backward_weight=3)
    searched, whole, part = (
        build_decoder([network], DE_EN, each)(source)
        for each in (config, reranking, replace(reranking, rerank_share=0.6))
    )
    for of_search, of_whole, of_part in zip(searched, whole, part, strict=True):
        shortlist = [each.tokens.tolist() for each in of_search.candidates[:kept]]
        expected = [each for each in of_whole.candidates if each.tokens.tolist() in shortlist]
        assert len(of_part.candidates) == kept
        for actual, wanted in zip(of_part.candidates, expected, strict=True):
            assert torch.equal(actual.tokens, wanted.tokens)
            assert actual.score == pytest.approx(wanted.score, abs=1e-4)


def test_a_returning_candidate_is_scored_at_the_new_z(network, decoder):
    source, moved = tiny.batch(*[2, 3, 4, 5] * 3), 0
    by_rounds = [replace(decoder, rounds=rounds)(source) for rounds in (1, 2)]
    for x, first, second in zip(tiny.unpadded(source), *by_rounds, strict=True):
        known = {tuple(candidate.tokens.tolist()) for candidate in first.candidates}
        old_z, new_z = first.latents[0][0], second.latents[0][0]
        for candidate, terms in zip(second.candidates, second.terms, strict=True):
            y = candidate.tokens[None]
            forward = log_p(network.translators[DE_EN], y, x, new_z)
            forward += BETA * log_p(network.language_models["en"], y, z=new_z)
            old, new = (log_p(network.translators[EN_DE], x, y, z) for z in (old_z, new_z))
            backward = float(0.5 * new / x.numel() ** 0.7)
            assert float(terms.sum()) == pytest.approx(backward, abs=1e-3)
            expected = float(forward / y.numel() ** 0.7 + backward)
            assert candidate.score == pytest.approx(expected, abs=1e-3)
            moved += tuple(y[0].tolist()) in known and abs(old - new) > 0.05
    assert moved


def test_noisy_channel_reranking_uses_the_separate_models(network, decoder):
    other, x = tiny.mgnmt(), tiny.batch(4)
    external = ExternalModels(other.language_models["en"], backward=other.translators[EN_DE])
    ensemble = Ensemble([network], DE_EN, external=external)
    search = replace(decoder.search, length_penalty=0)
    (found,) = EmDecoder(ensemble, search, Reranker(backward=1, target_lm=0.3))(x)
    for candidate in found.candidates:
        y = candidate.tokens[None]
        expected = log_p(network.translators[DE_EN], y, x) + log_p(external.backward, x, y)
        expected += 0.3 * log_p(external.language_model, y)
        assert candidate.score == pytest.approx(float(expected), abs=1e-3)


def test_the_draft_is_the_translators_alone_at_z_zero(network, decoder):
    source = tiny.batch(4, 2, 5)
    plain = EmDecoder(Ensemble([network], DE_EN), replace(decoder.search, width=1))
    assert [rounds_of(t)[:1] for t in decoder(source)] == [rounds_of(t) for t in plain(source)]


def test_each_sentence_stops_at_its_first_repeat(decoder):
    histories = [rounds_of(t) for t in decoder(tiny.batch(*[1, 2, 3, 4, 5] * 6))]
    assert len({len(history) for history in histories}) > 1
    for *earlier, last in histories:
        assert len(set(earlier)) == len(earlier)
        assert last in earlier or len(earlier) == decoder.rounds


def test_a_sentence_whose_posterior_hardly_moves_stops_early(network, decoder):
    source = tiny.batch(*[1, 2, 3, 4, 5] * 6)
    exact, shifts = decoder(source), []
    for translation, x in zip(exact, tiny.unpadded(source), strict=True):
        drafts = (winner.tokens[None] for winner in translation.history[:2])
        posteriors = (network.posterior({"de": x, "en": y}) for y in drafts)
        old, new = (Normal(q.mean, q.log_variance.exp().sqrt()) for q in posteriors)
        shifts.append(float(kl_divergence(new, old).sum()))
    tolerance = 1.01 * statistics.median(shift for shift in shifts if shift > 0)
    tolerant = replace(decoder, tolerance=tolerance)(source)
    for full, early, shift in zip(exact, tolerant, shifts, strict=True):
        assert rounds_of(early) == rounds_of(full)[: len(early.history)]
        assert (len(early.history) == 2) == (shift <= tolerance)


@pytest.mark.parametrize("samples", [0, 3])
def test_output_depends_on_neither_batch_nor_padding(decoder, samples):
    decoder = replace(decoder, latent_samples=samples)
    source = tiny.batch(6, 1, 3, 2, 5)
    together = decoder(torch.nn.functional.pad(source, (0, 3), value=1))
    for joint, x in zip(together, tiny.unpadded(source), strict=True):
        (alone,) = decoder(x)
        assert rounds_of(joint) == rounds_of(alone)
        assert joint.candidates[0].score == pytest.approx(alone.candidates[0].score, abs=1e-4)


def test_sampled_latents_follow_the_seed(decoder):
    source = tiny.batch(4, 3)

    def scores(seed):
        return [
            t.candidates[0].score for t in replace(decoder, latent_samples=2, seed=seed)(source)
        ]

    assert scores(1) == scores(1) != scores(2)


def test_an_ensemble_of_twins_is_the_model(network, decoder):
    source = tiny.batch(4, 3)
    twins = replace(decoder, ensemble=Ensemble([network, network], DE_EN, BETA))
    assert [rounds_of(t) for t in twins(source)] == [rounds_of(t) for t in decoder(source)]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_scores_stay_float32_at_reduced_precision(network, decoder, dtype):
    source, target = tiny.batch(4, 3), tiny.batch(2, 5)
    exact = decoder.score(source, target)
    network.to(dtype)
    torch.testing.assert_close(decoder.score(source, target), exact, atol=0.3, rtol=0)
    assert decoder(source)[0].candidates[0].token_scores.dtype == torch.float32


def test_a_batch_that_does_not_fit_is_translated_in_halves(decoder, network):
    source = tiny.batch(4, 2, 6, 3, 5)
    prefix = source[:, :1].clamp(min=4)
    expected = [*map(rounds_of, decoder(source, prefix))]

    def run_out(most):
        def check(_, inputs):
            if len(inputs[0]) > most:
                raise torch.OutOfMemoryError("CUDA out of memory.")

        return network.translators[DE_EN].decoder.input.register_forward_pre_hook(check)

    with run_out(most=2):
        assert [*map(rounds_of, decoder(source, prefix))] == expected
    with run_out(most=0), pytest.raises(torch.OutOfMemoryError):
        decoder(source)
