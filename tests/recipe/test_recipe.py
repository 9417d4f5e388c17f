"""What follows from the data and the budget."""

import pytest

from mgnmt_fairseq.prepare.prepared import Prepared
from mgnmt_fairseq.prepare.subword_text import MAX_SUBWORDS, Size
from mgnmt_fairseq.recipe.planning import plan
from mgnmt_fairseq.recipe.sizing import Budget, Scale
from mgnmt_fairseq.recipe.systems import SYSTEMS


def prepared(pairs, joint=True):
    lines = {"train": pairs, "valid": 1000, "mono.de": 5 * pairs, "mono.en": 5 * pairs}
    sizes = {name: Size(count, 17 * count, 50) for name, count in lines.items()}
    return Prepared(["de", "en"], "sentencepiece", joint, 4000, sizes, [], {})


def planned(
    pairs, minutes=None, updates=None, threads=2, gpus=0, system="mgnmt", joint=True, **machine
):
    budget = Budget(minutes, updates, threads, gpus, **machine)
    return plan(SYSTEMS[system].stages, prepared(pairs, joint), budget)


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


def test_a_slow_core_gets_the_plan_of_a_shorter_run():
    slow, fast = (planned(10_000, minutes=60, core_speed=speed) for speed in (3e9, 7.5e9))
    assert slow.shares == pytest.approx(planned(10_000, minutes=24, core_speed=7.5e9).shares)
    assert slow.shares["parallel"] > 2 * fast.shares["parallel"]


def test_a_probe_that_promises_more_than_a_usual_core_is_not_believed():
    assert planned(10_000, minutes=60, core_speed=2e10) == planned(10_000, minutes=60)


def test_the_teacher_gets_a_third_of_a_long_run_but_no_more_than_it_can_use():
    long, longer = (planned(10_000, updates=updates) for updates in (9000, 30_000))
    assert long.shares["parallel"] == pytest.approx(1 / 3)
    flags = longer.flags["parallel"]
    tokens = value(flags, "--max-update") * value(flags, "--max-tokens") * longer.ranks
    assert tokens == pytest.approx(100 * 17 * 10_000, rel=0.01)


def test_text_that_is_seen_less_often_gets_less_dropout():
    scales = [
        value(planned(10_000, minutes=minutes).flags["joint"], "--mono-dropout-scale")
        for minutes in (60, 600)
    ]
    assert 0 < scales[0] < scales[1] <= 1


def test_a_model_too_small_to_memorise_its_text_gets_less_dropout():
    def dropout(pairs):
        data = prepared(pairs)
        scale = Scale.largest(data, Budget(None, 100, 1, 0))
        ten_passes = round(10 * data.sizes["train"].tokens / scale.batch)
        found = planned(pairs, updates=ten_passes, system="transformer")
        assert value(found.shapes["parallel"], "--encoder-embed-dim") == 128
        return value(found.flags["parallel"], "--dropout")

    assert dropout(4000) == dropout(8000) > dropout(50_000)


@pytest.mark.parametrize("system", ["mgnmt", "jbt", "lm-init"])
def test_directions_with_one_vocabulary_share_a_network_until_pseudo_pairs_come(system):
    for joint in (True, False):
        shapes = planned(10_000, minutes=60, system=system, joint=joint).shapes
        for name, shape in shapes.items():
            assert ("--share-networks" in shape) == (joint and name in ("lms", "parallel"))


@pytest.mark.parametrize("system", ["mgnmt", "bt", "jbt", "dual"])
def test_pseudo_pairs_are_followed_by_a_few_small_steps_on_real_ones(system):
    found, (*_, mixed, last) = planned(10_000, minutes=60, system=system), SYSTEMS[system].stages
    assert f"--finetune-from-model {{{mixed.name}}}" in last.flags
    assert value(found.flags[last.name], "--mono-ratio") == 0
    assert value(found.shapes[last.name], "--lr") < value(found.shapes[mixed.name], "--lr")
    assert value(found.flags[last.name], "--dropout") < value(found.flags[mixed.name], "--dropout")
    assert 0 < found.shares[last.name] < 0.1


@pytest.mark.parametrize("system", ["mgnmt", "gnmt-m-ssl"])
def test_fine_tuning_trains_the_translators_alone(system):
    flags = planned(10_000, minutes=60, system=system).flags
    assert "--translators-only" in flags["finetune"]
    assert "--kl-anneal-updates" not in flags["finetune"]
    assert "--translators-only" not in flags["joint"]


def test_bfloat16_is_for_long_runs_on_a_cpu_that_has_it():
    def in_bf16(**request):
        return "--bf16" in planned(10_000, **request).flags["joint"]

    assert in_bf16(minutes=60, has_bf16=True)
    assert not in_bf16(minutes=60)
    assert not in_bf16(minutes=1, has_bf16=True)
    assert not in_bf16(minutes=60, has_bf16=True, gpus=1)


@pytest.mark.parametrize("systems", [("mgnmt", "jbt"), ("mgnmt-rnmt", "jbt-rnmt")])
def test_back_translation_gets_the_recipe_of_mgnmt(systems):
    ours, baseline = (planned(10_000, minutes=60, system=system) for system in systems)
    assert ours.shares["parallel"] == baseline.shares["parallel"]
    for name in ("--max-tokens", "--mono-ratio"):
        assert value(ours.flags["joint"], name) == value(baseline.flags["jbt"], name)
    # The networks are the same, but for the name of the preset and MGNMT's LMs.
    assert set(baseline.shapes["jbt"][2:]) <= set(ours.shapes["joint"])


@pytest.mark.parametrize("system", SYSTEMS)
def test_the_stages_share_all_of_a_budget(system):
    stages = planned(10_000, updates=5000, system=system).flags.values()
    assert sum(value(flags, "--max-update") for flags in stages) == pytest.approx(5000, abs=1)


@pytest.mark.parametrize("threads", [1, 2, 6, 7, 64])
def test_every_core_is_used_and_every_sentence_fits_a_monolingual_batch(threads):
    found = planned(100_000, minutes=60, threads=threads)
    assert threads % found.ranks == 0 and found.ranks >= min(threads, 2)
    assert value(found.flags["joint"], "--max-tokens") / 2 > MAX_SUBWORDS
