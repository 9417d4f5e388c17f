"""What follows from the data and the budget."""

import re
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import pytest

from mgnmt_fairseq.prepare.prepared import Prepared
from mgnmt_fairseq.prepare.subword_text import MAX_SUBWORDS, Size
from mgnmt_fairseq.recipe import advice
from mgnmt_fairseq.recipe.plan.planning import is_too_short_for_a_teacher, plan, scale_of, scheduled
from mgnmt_fairseq.recipe.plan.sizing import Budget, Scale
from mgnmt_fairseq.recipe.plan.systems import SYSTEMS
from mgnmt_fairseq.recipe.run.arguments import PassedFlags, TrainArguments
from mgnmt_fairseq.recipe.run.state import RunState, progress_file
from mgnmt_fairseq.store.progress import Event, append_event


def prepared(pairs, joint=True):
    lines = {"train": pairs, "valid": 1000, "mono.de": 5 * pairs, "mono.en": 5 * pairs}
    sizes = {name: Size(count, 17 * count, 50) for name, count in lines.items()}
    return Prepared(["de", "en"], "sentencepiece", joint, 4000, sizes, [], {})


def planned(
    pairs, minutes=None, updates=None, threads=2, gpus=0, system="mgnmt", joint=True, **machine
):
    scale = Scale.largest(
        prepared(pairs, joint), Budget(minutes, updates, threads, gpus, **machine)
    )
    return plan(scheduled(SYSTEMS[system].stages, scale), scale)


def mixed_steps(found):
    return [step for step in found.steps if step.stage.kind == "mixed"]


def command(step):
    arguments = TrainArguments(Path("out"), ["de", "en"], 1, 1, PassedFlags([], [step.stage]))
    return arguments.for_ranks(step, None, 1, Path("unused"))[0]


def test_the_model_grows_only_with_both_text_and_time():
    def width(**request):
        return planned(**request)["joint"].shape.encoder_embed_dim

    assert width(pairs=10**6, minutes=60) == width(pairs=1000, minutes=6000, gpus=1) == 128
    assert width(pairs=10**6, minutes=6000, gpus=1) == 512


def test_only_the_shortest_runs_get_a_decoder_of_one_layer():
    shapes = [planned(10_000, minutes=minutes)["parallel"].shape for minutes in (1, 5)]
    assert [shape.decoder_layers for shape in shapes] == [1, 2]


def test_a_faster_gpu_gets_a_larger_model():
    slow, fast = (planned(10**6, minutes=60, gpus=1, gpu_speed=speed) for speed in (2e11, 5e13))
    assert slow["joint"].shape.encoder_embed_dim < fast["joint"].shape.encoder_embed_dim


@pytest.mark.parametrize("gpus", [0, 1])
def test_fine_tuning_ends_after_a_few_passes_and_is_validated_only_then(gpus):
    settings = planned(10_000, minutes=600, gpus=gpus)["finetune"].hyperparameters
    passes = settings.max_update * settings.max_tokens / prepared(10_000).sizes["train"].tokens
    assert 1 < passes < 3 and settings.validate_interval_updates > settings.max_update


def test_a_few_minutes_of_a_gpu_are_not_spent_on_starting_stages():
    short, long = (planned(8000, minutes=minutes, gpus=1) for minutes in (2.5, 20))
    assert len(mixed_steps(short)) == 1 and len(mixed_steps(long)) > 4


def test_more_time_buys_more_and_longer_rounds():
    runs = {
        minutes: mixed_steps(planned(5000, minutes=minutes, system="jbt"))
        for minutes in (6, 30, 120)
    }
    counts = [len(rounds) for rounds in runs.values()]
    lengths = [minutes * rounds[0].share for minutes, rounds in runs.items()]
    assert 1 == counts[0] < counts[1] < counts[2] and lengths[0] < lengths[1] < lengths[2]


@pytest.mark.parametrize("system", ["mgnmt", "jbt"])
def test_each_round_goes_on_from_the_fine_tuning_before_it_and_reads_other_text(system):
    steps = planned(5000, minutes=60, system=system).steps
    kinds = [step.stage.kind for step in steps]
    assert len(kinds) > 4 and kinds[:2] == ["parallel", "finetune"]
    assert kinds[2:] == ["mixed", "finetune"] * (len(kinds) // 2 - 1)
    assert all(later.stage.start == step.stage.name for step, later in pairwise(steps))
    mixed = (command(step) for step in steps if step.stage.kind == "mixed")
    seeds = [words[words.index("--seed") + 1] for words in mixed]
    assert len(set(seeds)) == len(seeds)


def widths(data, minutes, gpus=0):
    scale = Scale.largest(data, Budget(minutes, None, 1, gpus), may_widen=True)
    if is_too_short_for_a_teacher(scale):
        return []
    found = plan(scheduled(SYSTEMS["mgnmt"].stages, scale), scale)
    assert sum(step.share for step in found.steps) == pytest.approx(1)
    return [step.shape.encoder_embed_dim for step in found.steps]


def with_much_monolingual_text(pairs):
    data = prepared(pairs)
    more = {f"mono.{name}": Size(10**6, 17 * 10**6, 50) for name in data.languages}
    return replace(data, sizes=data.sizes | more)


def test_a_long_run_with_much_monolingual_text_is_widened_after_a_narrow_round():
    data = with_much_monolingual_text(5000)
    assert set(widths(data, 30)) == set(widths(prepared(5000), 600)) == {128}
    long = widths(data, 600)
    assert long == sorted(long) and long[:4] == [128] * 4 and long[-2:] == [256] * 2


@pytest.mark.parametrize("pairs", [20_000, 50_000, 100_000])
def test_more_time_never_takes_back_translation_or_width_away(pairs):
    data = with_much_monolingual_text(pairs)
    last = [max(widths(data, 20 * 1.2**n), default=0) for n in range(30)]
    assert last == sorted(last) and last[0] == 0 and last[-1] == 256


def test_a_model_starts_wide_where_that_costs_little_of_the_budget():
    data = with_much_monolingual_text(20_000)
    assert set(widths(data, 10, gpus=1)) == set(widths(data, 6000)) == {256}
    assert set(widths(data, 500)) == {128, 256}


def test_a_widened_model_is_expected_to_translate_as_much_slower_as_a_measured_one_did():
    data = replace(with_much_monolingual_text(20_000), symbols=7041)  # as for Europarl
    scale = Scale.largest(data, Budget(500, None, 1, 0), may_widen=True)
    first, *_, last = (scale_of(s, scale) for s in scheduled(SYSTEMS["mgnmt"].stages, scale))
    assert (first.slowness, last.slowness) == pytest.approx((1, 1.78), rel=0.1)


def test_plain_back_translation_keeps_its_first_teacher():
    assert len(mixed_steps(planned(5000, minutes=60, system="bt"))) == 1


@pytest.mark.parametrize("minutes", [10, 20, 60])
def test_z_and_the_lms_learn_only_in_a_part_of_the_last_round(minutes):
    found = planned(5000, minutes=minutes)
    (last,) = (step for step in found.steps if "--translators-only" not in command(step))
    assert last == found.steps[-2]
    words = [*command(last), "--elbo-share", "1"]
    with_lms = float(words[words.index("--elbo-share") + 1]) * last.share
    assert 0.1 < with_lms / sum(step.share for step in mixed_steps(found)) < 0.26


def test_a_model_without_z_gets_no_share_of_updates_for_it():
    found = planned(5000, minutes=10)
    passed = PassedFlags(["--latent-dim", "0"], found.stages)
    arguments = TrainArguments(Path("out"), ["de", "en"], 1, 0, passed)
    (words,) = arguments.for_ranks(found["joint"], 1, 1, Path("rendezvous"))
    assert "--elbo-share" in command(found["joint"]) and "--elbo-share" not in words


@pytest.mark.parametrize("system", ["transformer", "gnmt", "gated-fusion"])
def test_a_long_run_on_the_pairs_alone_ends_with_fine_tuning(system):
    short, long = (planned(10_000, minutes=minutes, system=system).steps for minutes in (2, 60))
    assert [step.stage for step in short] == SYSTEMS[system].stages
    parallel = {step.stage.name: step for step in long if step.stage.kind == "parallel"}
    for step in long[len(short) :]:
        start = parallel.pop(step.stage.start)
        assert step.hyperparameters.dropout < start.hyperparameters.dropout
        assert step.stage.direction == start.stage.direction
        assert step.stage.gated_fusion == start.stage.gated_fusion
    assert not parallel


def test_only_a_long_stage_gets_a_long_momentum():
    short, long = (planned(10_000, updates=n, system="transformer") for n in (300, 3000))
    assert [each["parallel"].hyperparameters.momentum for each in (short, long)] == [0.9, 0.95]


@pytest.mark.parametrize(("speed", "usual_minutes"), [(3e9, 24), (22.5e9, 180)])
def test_a_core_gets_the_plan_of_a_usual_one_that_does_as_much_work(speed, usual_minutes):
    found = planned(10_000, minutes=60, core_speed=speed)
    usual = planned(10_000, minutes=usual_minutes, core_speed=7.5e9)
    assert [s.share for s in found.steps] == pytest.approx([s.share for s in usual.steps])
    assert len(found.steps) != len(planned(10_000, minutes=60, core_speed=7.5e9).steps)


def test_back_translation_does_not_wait_longer_for_a_model_too_small_to_memorise_its_pairs():
    small = Scale.largest(prepared(8000), Budget(300, None, 1, 0))
    scale = replace(small, data=prepared(50_000))
    found = plan(scheduled(SYSTEMS["mgnmt"].stages, scale), scale)
    assert scale.memorable < 0.6
    assert found["parallel"].share * scale.passes == pytest.approx(20)


@pytest.mark.parametrize(
    ("minutes", "passes", "is_too_short"), [(7.5, 17, True), (11.5, 26, False)]
)
def test_back_translation_begins_between_a_budget_where_it_lost_and_one_where_it_gained(
    minutes, passes, is_too_short
):
    scale = Scale.largest(prepared(10_000), Budget(minutes, None, 2, 0))
    assert round(scale.passes) == passes
    assert is_too_short_for_a_teacher(scale) == is_too_short


def test_real_and_pseudo_pairs_get_one_dropout_which_grows_as_the_text_is_read_again():
    first, *_, last = mixed_steps(planned(5000, minutes=240))
    assert first.hyperparameters.dropout < 0.1 < last.hyperparameters.dropout
    assert "--mono-dropout-scale" not in command(last)


def test_a_model_too_small_to_memorise_its_text_gets_less_dropout():
    def dropout(pairs):
        data = prepared(pairs)
        scale = Scale.largest(data, Budget(None, 100, 1, 0))
        ten_passes = round(10 * data.sizes["train"].tokens / scale.batch)
        found = planned(pairs, updates=ten_passes, system="transformer")["parallel"]
        assert found.shape.encoder_embed_dim == 128
        return found.hyperparameters.dropout

    assert dropout(4000) == dropout(8000) > dropout(50_000)


@pytest.mark.parametrize("system", ["mgnmt", "jbt", "lm-init"])
def test_directions_with_one_vocabulary_share_a_network_until_pseudo_pairs_come(system):
    for joint in (True, False):
        for step in planned(10_000, minutes=60, system=system, joint=joint).steps[:-1]:
            assert step.shape.share_networks == (
                joint and step.stage.name.startswith(("lms", "parallel"))
            )


@pytest.mark.parametrize("system", ["mgnmt", "bt", "jbt", "dual"])
def test_pseudo_pairs_are_followed_by_a_few_small_steps_on_real_ones(system):
    *_, mixed, last = planned(10_000, minutes=60, system=system).steps
    assert last.stage.start == mixed.stage.name
    assert last.hyperparameters.mono_ratio == 0
    assert last.hyperparameters.lr < mixed.hyperparameters.lr
    assert last.hyperparameters.dropout < mixed.hyperparameters.dropout
    assert 0 < last.share < 0.1


@pytest.mark.parametrize("system", ["mgnmt", "gnmt-m-ssl"])
def test_fine_tuning_trains_the_translators_alone(system):
    found = planned(10_000, minutes=60, system=system)
    assert "--translators-only" in command(found["finetune"])
    assert "--kl-anneal-updates" not in command(found["finetune"])
    assert "--translators-only" not in command(found["joint"])


def test_bfloat16_is_for_long_runs_on_a_cpu_that_has_it_and_any_on_such_a_gpu():
    def in_bf16(**request):
        return "--bf16" in command(planned(10_000, **request)["joint"])

    assert in_bf16(minutes=60, has_bf16=True)
    assert not in_bf16(minutes=60)
    assert not in_bf16(minutes=1, has_bf16=True)
    assert in_bf16(minutes=0.01, has_bf16=True, gpus=1)
    assert not in_bf16(minutes=60, gpus=1)


@pytest.mark.parametrize("systems", [("mgnmt", "jbt"), ("mgnmt-rnmt", "jbt-rnmt")])
def test_back_translation_gets_the_recipe_of_mgnmt(systems):
    ours, baseline = (planned(10_000, minutes=60, system=system) for system in systems)
    assert ours["parallel"].share == baseline["parallel"].share
    joint, jbt = ours["joint"], baseline["jbt"]
    for name in ("max_tokens", "mono_ratio", "lr"):
        assert getattr(joint.hyperparameters, name) == getattr(jbt.hyperparameters, name)
    assert jbt.shape == replace(joint.shape, lm_hidden_dim=None)


@pytest.mark.parametrize("system", SYSTEMS)
def test_the_stages_share_all_of_a_budget(system):
    steps = planned(10_000, updates=5000, system=system).steps
    assert sum(step.hyperparameters.max_update for step in steps) == pytest.approx(
        5000, abs=len(steps) / 2
    )


@pytest.mark.parametrize("threads", [1, 2, 6, 7, 64])
def test_every_core_is_used_and_every_sentence_fits_a_monolingual_batch(threads):
    found = planned(100_000, minutes=60, threads=threads)
    assert threads % found.ranks == 0 and found.ranks >= min(threads, 2)
    assert found["joint"].hyperparameters.max_tokens / 2 > MAX_SUBWORDS


def test_the_default_budget_grows_with_the_text_and_on_a_slow_machine():
    def minutes(pairs, reads_monolingual=True, **machine):
        scale = Scale.largest(prepared(pairs), Budget(None, None, 2, 0, **machine))
        return advice.default_minutes(scale, reads_monolingual)

    assert minutes(1000) < minutes(10_000) < minutes(10_000, core_speed=2e9)
    assert minutes(10_000, reads_monolingual=False) < minutes(10_000)
    assert mixed_steps(planned(10_000, minutes=minutes(10_000)))
    assert minutes(10**7) == 240
    on_a_gpu = Scale.largest(prepared(1000), Budget(None, None, 2, 1))
    assert advice.default_minutes(on_a_gpu, reads_monolingual=True) == 10


def test_the_passes_that_are_promised_are_about_those_that_a_measured_run_made():
    data = replace(prepared(5644), symbols=3196)  # as large as 5,000 pairs of Multi30k
    scale = Scale.largest(data, Budget(15, None, 1, 0, core_speed=2**33))
    (told,) = advice.before_training(plan(SYSTEMS["transformer"].stages, scale), scale, False)
    assert int(re.search(r"(\d+) passes", told)[1]) == pytest.approx(24, rel=0.15)


def test_a_gpus_idle_time_is_taken_from_the_promised_passes_only_once():
    scale = Scale.largest(prepared(20_000), Budget(3, None, 1, 1))
    (told,) = advice.before_training(plan(SYSTEMS["transformer"].stages, scale), scale, False)
    assert int(re.search(r"(\d+) passes", told)[1]) == pytest.approx(0.9 * scale.passes, rel=0.05)


def outlook(folder, scale, bleus):
    state = RunState({}, plan(SYSTEMS["mgnmt"].stages, scale), seconds=900)
    for stage, bleu in zip(state.plan.stages, bleus, strict=True):
        progress_file(folder, stage.name).parent.mkdir(parents=True)
        event = Event("valid", {"num_updates": 1, "bleu": bleu})
        append_event(progress_file(folder, stage.name), event)
    return advice.after_training(folder, state, scale, SYSTEMS["mgnmt"].stages)


def test_the_last_round_gets_no_credit_for_making_up_for_harmful_fine_tuning(tmp_path):
    scale = Scale.largest(prepared(5000), Budget(15, None, 1, 0))
    told = outlook(tmp_path, scale, (30.6, 29.2, 30.7, 30.1))
    assert "by +0.1, so more text is likely to help more" in told


def test_a_model_that_has_stopped_gaining_is_told_the_budget_of_a_wider_one(tmp_path):
    scale, level = Scale.largest(prepared(50_000), Budget(90, None, 1, 0)), (20, 20, 20, 20)
    minutes = int(re.search(r"--minutes (\d+) would", outlook(tmp_path / "a", scale, level))[1])
    assert (scale.size.width, scale.with_budget(Budget(minutes, None, 1, 0)).size.width) == (
        128,
        256,
    )
    assert "wider" not in outlook(tmp_path / "b", replace(scale, is_fixed=True), level)


def test_the_budget_of_a_wider_model_is_one_that_widens_between_rounds(tmp_path):
    data = with_much_monolingual_text(50_000)
    scale = Scale.largest(data, Budget(90, None, 1, 0), may_widen=True)
    minutes = int(re.search(r"--minutes (\d+) would", outlook(tmp_path, scale, [20] * 4))[1])
    assert set(widths(data, minutes)) == {128, 256} and set(widths(data, minutes / 2)) == {128}


def test_the_budget_that_is_named_for_back_translation_is_enough_for_it():
    scale = Scale.largest(prepared(20_000), Budget(2, None, 1, 0))
    stages = SYSTEMS["mgnmt"].stages
    told = " ".join(advice.before_training(plan(stages[:1], scale), scale, True))
    begins, pays = map(int, re.findall(r"--minutes (\d+)", told))
    assert is_too_short_for_a_teacher(scale) and begins < pays
    assert not is_too_short_for_a_teacher(scale.with_budget(Budget(begins, None, 1, 0)))
