"""What follows from the data and the budget."""

import pytest

from mgnmt_fairseq.pipeline.prepare import Prepared
from mgnmt_fairseq.pipeline.recipe import plan
from mgnmt_fairseq.pipeline.sizing import Budget
from mgnmt_fairseq.pipeline.subword_text import MAX_SUBWORDS, Size
from mgnmt_fairseq.pipeline.systems import SYSTEMS


def planned(pairs, minutes=None, updates=None, threads=2, gpus=0, system="mgnmt"):
    lines = {"train": pairs, "valid": 1000, "mono.de": 5 * pairs, "mono.en": 5 * pairs}
    sizes = {name: Size(count, 17 * count, 50) for name, count in lines.items()}
    data = Prepared(["de", "en"], "sentencepiece", True, 4000, sizes, [], {})
    return plan(SYSTEMS[system].stages, data, Budget(minutes, updates, threads, gpus))


def value(flags, name):
    return float(flags[flags.index(name) + 1])


def test_the_model_grows_only_with_both_text_and_time():
    def width(**request):
        return value(planned(**request).shapes["joint"], "--encoder-embed-dim")

    assert width(pairs=10**6, minutes=60) == width(pairs=1000, minutes=6000, gpus=1) == 128
    assert width(pairs=10**6, minutes=6000, gpus=1) == 512


def test_more_time_goes_to_monolingual_text_and_brings_more_dropout():
    short, long = planned(10_000, minutes=10), planned(10_000, minutes=100)
    assert short.shares["joint"] < 0.5 < long.shares["joint"]
    assert value(short.flags["joint"], "--dropout") < value(long.flags["joint"], "--dropout")


@pytest.mark.parametrize("system", SYSTEMS)
def test_the_stages_share_all_of_a_budget(system):
    stages = planned(10_000, updates=5000, system=system).flags.values()
    assert sum(value(flags, "--max-update") for flags in stages) == pytest.approx(5000, abs=1)


@pytest.mark.parametrize("threads", [1, 2, 6, 7, 64])
def test_every_core_is_used_and_every_sentence_fits_a_monolingual_batch(threads):
    found = planned(100_000, minutes=60, threads=threads)
    assert threads % found.ranks == 0 and found.ranks >= min(threads, 2)
    assert value(found.flags["joint"], "--max-tokens") / 2 > MAX_SUBWORDS
