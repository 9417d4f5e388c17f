"""The confidence of a translation: its fit, and what a model without one gives."""

import math
import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from mgnmt_fairseq import load
from mgnmt_fairseq.inference.results import DEFAULT_WEIGHTS, ScoredSentence, estimate, fit
from mgnmt_fairseq.inference.token_translator import TokenTranslator
from tests.support.cli import lines_of

MODEL = Path(__file__).parents[1] / "formats/2"
PAIRS = [line.split("\t")[:2] for line in lines_of(MODEL / "output.tsv")]
SURE = ScoredSentence("Ein Hund", "A dog", "Ein Hund", "A dog", [-0.1] * 3, [-0.1] * 3)


def random_features(count, has_backward=True):
    rng = random.Random(0)

    def sentence():
        source, translation = ("a" * rng.randint(5, 80) for _ in range(2))
        forward, backward = ([-3 * rng.random() for _ in range(6)] for _ in range(2))
        read = source[rng.randrange(5) :]
        return ScoredSentence(
            source, translation, read, translation, forward, backward if has_backward else None
        )

    return [sentence().features for _ in range(count)]


def test_the_fit_finds_what_predicts_the_quality():
    features = random_features(3000)
    qualities = [1 / (1 + math.exp(-2 - 1.5 * each["backward"])) for each in features]
    fitted = fit(features, qualities)
    estimates = [estimate(each, fitted)[0] for each in features]
    assert np.abs(np.subtract(estimates, qualities)).mean() < 0.1 * np.std(qualities)

    # Exported, the model has no backward score, and is still right on average.
    one_way = [estimate(each, fitted)[0] for each in random_features(3000, has_backward=False)]
    assert np.mean(one_way) == pytest.approx(np.mean(qualities), abs=0.01)
    assert np.std(one_way) < 0.2 * np.std(estimates)


@pytest.mark.parametrize("quality", [0.0, 0.3, 1.0])
def test_a_tiny_valid_set_moves_the_level_and_keeps_the_order(quality):
    fitted = fit([SURE.features] * 2, [quality] * 2)
    unsure = replace(SURE, forward=[-3.0] * 3)
    (low, _), (high, _) = (estimate(each.features, fitted) for each in (unsure, SURE))
    assert high == pytest.approx(quality, abs=0.05) and 0 <= low < high <= 1


def test_a_model_without_a_backward_translator_gets_no_weight_for_one():
    (weights,) = fit(random_features(20, has_backward=False), [0.5] * 20)
    assert weights.keys() == DEFAULT_WEIGHTS[0].keys() - {"backward"}


def test_weights_for_unknown_features_give_way_to_the_defaults():
    assert estimate(SURE.features, [{"of a later release": 1.0}]) == estimate(SURE.features, [])


def rated(folder, lines):
    return load(folder).translate_messages(lines, "de", "en", confidence=True)


def test_an_older_model_ranks_its_translations_and_says_that_it_is_uncalibrated():
    sound, garbled, blank = rated(MODEL, [PAIRS[0][0], "ndhu zeatk rbä glevo.", " "])
    assert 0 < garbled.confidence < sound.confidence < 1 and not sound.is_calibrated
    assert sound.text == PAIRS[0][1] and blank.confidence is None


def test_training_fits_the_confidence(model):
    (result,) = rated(model, ["hund katze."])
    assert result.is_calibrated and 0 < result.confidence <= 1


def test_nothing_is_scored_for_those_who_do_not_ask(monkeypatch):
    monkeypatch.delattr(TokenTranslator, "log_probs")
    (result,) = load(MODEL).translate_messages([PAIRS[0][0]], "de", "en")
    assert (result.text, result.confidence) == (PAIRS[0][1], None)
