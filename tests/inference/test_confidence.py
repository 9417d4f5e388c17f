"""The confidence of a translation: its fit, and what a model without one gives."""

import math
import random
from dataclasses import replace

import numpy as np
import pytest

from mgnmt_fairseq.inference.confidence import DEFAULT_WEIGHTS, ScoredSentence, estimate, fit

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
    estimates = [estimate(each, fitted) for each in features]
    assert estimates == pytest.approx(qualities, abs=0.04)

    # Exported, the model has no backward score, and is still right on average.
    one_way = [estimate(each, fitted) for each in random_features(3000, has_backward=False)]
    assert np.mean(one_way) == pytest.approx(np.mean(qualities), abs=0.01)
    assert np.std(one_way) < 0.2 * np.std(estimates)


@pytest.mark.parametrize("quality", [0.0, 0.3, 1.0])
def test_a_tiny_valid_set_moves_the_level_and_keeps_the_order(quality):
    fitted = fit([SURE.features] * 2, [quality] * 2)
    unsure = replace(SURE, forward=[-3.0] * 3)
    assert estimate(SURE.features, fitted) == pytest.approx(quality, abs=0.05)
    assert 0 <= estimate(unsure.features, fitted) < estimate(SURE.features, fitted) <= 1


def test_a_model_without_a_backward_translator_gets_no_weight_for_one():
    (weights,) = fit(random_features(20, has_backward=False), [0.5] * 20)
    assert weights.keys() == DEFAULT_WEIGHTS[0].keys() - {"backward"}


def test_weights_for_unknown_features_give_way_to_the_defaults():
    assert estimate(SURE.features, [{"of a later release": 1.0}]) == estimate(SURE.features, [])
