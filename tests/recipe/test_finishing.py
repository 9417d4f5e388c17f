"""Which sentences of valid choose between checkpoints."""

import math

from mgnmt_fairseq.recipe.finishing import _judged_sample

VALID = [(f"Satz {number}", f"sentence {number}") for number in range(1014)]


def test_all_of_valid_judges_when_there_is_time():
    for seconds in (200, math.inf):
        assert sorted(_judged_sample(VALID, 19_000, seconds)) == sorted(VALID)


def test_longer_sentences_and_less_time_make_the_sample_smaller_but_never_empty():
    usual, long = (len(_judged_sample(VALID, tokens, 60)) for tokens in (19_000, 38_000))
    assert len(VALID) > usual > long > len(_judged_sample(VALID, 19_000, -5)) > 0
