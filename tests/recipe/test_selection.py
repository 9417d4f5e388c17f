"""Which weights a run keeps, on checkpoints of one number and with scores that the test sets."""

import math
from argparse import Namespace
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from mgnmt_fairseq.prepare.subword_text import Size
from mgnmt_fairseq.recipe.finish.selection import WeightChooser, Weights, affordable_sentences
from mgnmt_fairseq.recipe.plan.systems import SYSTEMS, finetuning_of
from mgnmt_fairseq.recipe.run.state import progress_file
from mgnmt_fairseq.store.checkpoints import save_mean
from mgnmt_fairseq.store.progress import Event, append_event

# By stage and file: the updates made, and the one weight.
CHECKPOINTS = {
    "parallel": {"last": (5, 2)},
    "parallel-finetune": {"last": (2, 4)},
    "round-1-finetune": {"last": (2, 30)},
    "round-1": {"last": (2, 28)},
    "jbt": {"1_1": (1, 7), "best": (1, 7), **{f"1_{n}": (n, n) for n in (8, 9, 10, 11)}}
    | {"last": (11, 11)},
    "finetune": {"last": (2, 15)},
}


@pytest.fixture
def run(tmp_path):
    for stage, files in CHECKPOINTS.items():
        (tmp_path / "stages" / stage).mkdir(parents=True)
        for name, (updates, value) in files.items():
            tied = torch.tensor([float(value)])
            model = {"one": tied, "other": tied, "count": torch.tensor(updates)}
            config = {"data": f"{tmp_path}/data-bin", "model": Namespace(lm="/home/me/lm.pt")}
            state = {"cfg": config, "model": model, "optimizer_history": [{"num_updates": updates}]}
            torch.save(state, tmp_path / "stages" / stage / f"checkpoint_{name}.pt")
    return tmp_path


def saved(weights, folder):
    save_mean(weights.checkpoints, folder / "model.pt")
    return torch.load(folder / "model.pt", weights_only=False)


def chosen(run, ideals, starting=None, in_domain=True, stages=SYSTEMS["jbt"].stages):
    """The weight that each direction keeps, where the nearer its ideal the better."""

    def value(weights):
        return saved(weights, run)["model"]["one"].item()

    scorer = SimpleNamespace(
        scores=lambda weights, sources, _: [-((value(weights) - ideals[s]) ** 2) for s in sources],
        metrics=dict.fromkeys(ideals, SimpleNamespace(name="BLEU")),
        manifest=SimpleNamespace(direction=str),
        valid=range(10),
    )
    selection = WeightChooser(run, scorer, Size(10, 100), math.inf, starting or {}, in_domain)
    choices = selection.choose(stages[2 if starting or not in_domain else 0 :], [*ideals])
    return [value(choice.weights) for choice in choices.values()]


@pytest.mark.parametrize("ideal", [2, 3, 4, 7, 9.5, 11, 13, 15])
def test_the_checkpoints_and_means_of_every_stage_compete(run, ideal):
    assert chosen(run, {"de": ideal, "en": ideal}) == [ideal, ideal]


def test_a_gain_in_one_direction_does_not_hide_a_loss_in_the_other(run):
    assert chosen(run, {"de": 20, "en": 2}) == [11, 4]
    starting = Weights("the starting weights", (run / "stages/parallel/checkpoint_last.pt",))
    assert chosen(run, {"de": 2, "en": 20}, {"de": starting, "en": starting}) == [2, 11]


@pytest.mark.parametrize(
    ("earlier", "bleu", "expected"),
    [("round-1-finetune", 20.2, 15), ("round-1-finetune", 22, 30), ("round-1", 22, 28)],
)
def test_an_earlier_round_competes_only_if_it_was_clearly_better(run, earlier, bleu, expected):
    *first, mixed, last = SYSTEMS["jbt"].stages
    early = replace(mixed, name="round-1", round=1)
    stages = [*first, early, finetuning_of(early), replace(mixed, round=2), last]
    for stage, score in {earlier: bleu, "finetune": 20}.items():
        append_event(progress_file(run, stage), Event("valid", {"num_updates": 2, "bleu": score}))
    assert chosen(run, {"de": 30, "en": 30}, stages=stages) == [expected, expected]


def test_valid_of_another_domain_does_not_choose_the_least_adapted_checkpoint(run):
    assert chosen(run, {"de": 2, "en": 2}, in_domain=False) == [9.5, 9.5]


def test_a_kept_checkpoint_has_its_ties_but_no_teacher_and_no_absolute_path(run):
    state = saved(Weights("", tuple(sorted(run.glob("stages/jbt/checkpoint_1_1?.pt")))), run)
    assert list(state["model"]) == ["one", "other", "count"] and state["model"]["count"] == 11
    assert state["model"]["one"].data_ptr() == state["model"]["other"].data_ptr()
    assert state["cfg"] == {"data": "data-bin", "model": Namespace(lm="lm.pt")}


def test_all_of_valid_is_scored_when_there_is_time():
    for seconds in (200, math.inf):
        assert affordable_sentences(Size(1014, 19_000), seconds, 5) == 1014


def test_longer_sentences_and_less_time_make_the_sample_smaller_but_never_empty():
    usual, long = (affordable_sentences(Size(1014, tokens), 60, 5) for tokens in (19_000, 38_000))
    assert 1014 > usual > long > affordable_sentences(Size(1014, 19_000), -5, 5) > 0
