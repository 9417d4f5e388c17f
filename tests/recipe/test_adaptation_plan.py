"""What `mgnmt adapt` plans for each system and each kind of text, without training."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from mgnmt_fairseq.prepare.prepared import NEW_PAIRS, Prepared
from mgnmt_fairseq.prepare.sources import Domain
from mgnmt_fairseq.prepare.subword_text import Size
from mgnmt_fairseq.recipe.adapt.base_model import BaseModel
from mgnmt_fairseq.recipe.adapt.planning import AvailableText, adaptation_scale, plan_adaptation
from mgnmt_fairseq.recipe.plan.sizing import Budget
from mgnmt_fairseq.recipe.plan.systems import SYSTEMS
from mgnmt_fairseq.recipe.run.arguments import PassedFlags
from mgnmt_fairseq.store.config import ModelConfig
from mgnmt_fairseq.store.model_folder import Decoding, Manifest


def base_model(name, sources=("de", "en")):
    system = SYSTEMS[name]
    is_one_way = system.stages[-1].direction != "both"
    settings = {"lm_path": "lms.pt"} if system.decoding_lms else {}
    decoding = {s: Decoding(f"{s}.pt" if is_one_way else "model.pt", settings) for s in sources}
    base = BaseModel(Path("model"), Manifest(name, ["de", "en"], "sentencepiece", 50, decoding))
    flags = {"translators": "forward" if is_one_way else "all", "model_languages": "de,en"}
    config = ModelConfig.from_flags(f"{system.stages[-1].family}_tiny", flags)
    state = {"optimizer_history": [{"num_updates": 1000}]}
    checkpoint = SimpleNamespace(config=config, state=state)
    vars(base)["checkpoints"] = dict.fromkeys(base.stage_names.values(), checkpoint)
    return base


def planned(base, pairs=0, mono=False, updates=1000):
    """The steps, for a model with 20,000 pairs and monolingual text. A line has 20 tokens."""
    lines = {"train": 20_000 + pairs, "valid": 100, "mono.de": 50_000, "mono.en": 50_000}
    lines |= {NEW_PAIRS: pairs} if pairs else {}
    sizes = {name: Size(count, 20 * count, 40) for name, count in lines.items()}
    data = Prepared(["de", "en"], "sentencepiece", True, 4000, sizes, [], {}, Domain(pairs, mono))
    passed = PassedFlags(["--max-tokens", "1000"], SYSTEMS["mgnmt"].stages)
    scale = adaptation_scale(base, data, Budget(None, updates, 1, 0))
    return plan_adaptation(base, scale, AvailableText.found(data), passed).steps


@pytest.mark.parametrize("mono", [False, True])
@pytest.mark.parametrize("pairs", [0, 1000])
@pytest.mark.parametrize("name", SYSTEMS)
def test_every_system_spends_the_budget_on_what_it_is_given(name, pairs, mono):
    steps = planned(base_model(name), pairs, mono)
    assert sum(step.hyperparameters.max_update for step in steps) == pytest.approx(1000, abs=2)
    assert all(step.stage.start and step.shape is None for step in steps)
    assert all(bool(step.hyperparameters.train_subset) == bool(pairs) for step in steps)
    mixes_by_itself = any(stage.kind == "mixed" for stage in SYSTEMS[name].stages)
    assert any(step.stage.kind == "mixed" for step in steps) == (mono or mixes_by_itself)
    assert (steps[0].stage.kind == "lms") == bool(SYSTEMS[name].decoding_lms)


@pytest.mark.parametrize(("pairs", "weight"), [(10, 0.03), (500, 0.3), (5000, 0.75)])
def test_new_pairs_are_read_thirty_times_but_leave_room_for_the_old(pairs, weight):
    (step,) = planned(base_model("transformer"), pairs)
    assert step.hyperparameters.train_subset == f"train[:{pairs}]={weight}"


@pytest.mark.parametrize(("pairs", "ratio"), [(0, 6), (10, 6), (250, 4), (5000, 1)])
def test_new_monolingual_text_gives_way_to_new_pairs(pairs, ratio):
    (step,) = planned(base_model("mgnmt"), pairs, mono=True)
    assert step.hyperparameters.mono_ratio == ratio


def test_a_run_much_shorter_than_the_last_has_a_lower_rate():
    rates = [
        planned(base_model("transformer"), updates=n)[0].hyperparameters.lr
        for n in (2000, 1000, 250, 1)
    ]
    # Fine-tuning takes up to an eighth of the updates from a longer run.
    assert rates == pytest.approx([0.01, 0.01, 0.005, 0.002], rel=0.07)


def test_a_model_of_one_direction_takes_pairs_but_cannot_back_translate():
    base = base_model("gnmt", sources=["en"])
    assert [step.stage.direction for step in planned(base, pairs=500)] == ["backward"]
    with pytest.raises(ValueError, match="translates only en-de, and learning from monolingual"):
        planned(base, mono=True)
