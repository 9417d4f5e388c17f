"""Tuning ranks stored candidates as the decoder would."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import mgnmt_fairseq
from mgnmt_fairseq.recipe.finish import tuning
from mgnmt_fairseq.recipe.finish.tuning import Tuner, retune
from mgnmt_fairseq.recipe.finish.validation import TrialModel
from mgnmt_fairseq.recipe.finish.weight_search import (
    GRIDS,
    CandidateTable,
    Tabulator,
    Trial,
    best_weights,
    cheapest_of_the_best,
)
from mgnmt_fairseq.recipe.plan.systems import SYSTEMS
from mgnmt_fairseq.store.model_folder import Decoding, Manifest
from mgnmt_fairseq.text.scoring import bleu_for
from tests.support.cli import lines_of

BLEU = bleu_for("en", [])
WRONG, RIGHT = [8, 8, 4, 2, 1, 0, 8, 7, 6, 5], [8, 8, 8, 7, 6, 5, 8, 7, 6, 5]  # BLEU's counts


def two_candidates(backward, right=(1,)):
    """The search prefers the first by 0.4 nats. Each of `right` is a sentence's right one."""

    def each(*row):
        return np.array([row] * len(right))

    counts = np.array([[WRONG, RIGHT] if place else [RIGHT, WRONG] for place in right])
    return CandidateTable(
        each(-1.0, -1.4), each(-2.0, -2.0), each(*backward), each(8, 8), each(8), counts
    )


@pytest.mark.parametrize("share", [{}, {"rerank_share": 0.4}])
def test_the_table_predicts_what_the_decoder_gives(model, text, share):
    translator, lines = mgnmt_fairseq.load(model, device="cpu"), lines_of(text / "test.de")
    lines += [f"<b>{lines[0]}</b> {lines[1]}", "42"]
    weights = {"lenpen": 1.7, "rerank_backward_weight": 0.4, "rerank_lm_weight": 6, **share}
    manifest = Manifest.read(model)
    manifest.decoding["de"].settings = {**weights, "fusion_weight": 0.2, "em_iterations": 1}
    outputs = mgnmt_fairseq.Translator(model, "cpu", manifest).translate(lines, "de", "en")

    reranking = {"rerank_backward_weight": 1.0, "rerank_lm_weight": 1.0}
    settings = {"fusion_weight": 0.2, "em_iterations": 1, **reranking}
    table = Tabulator(translator, "de", BLEU)(list(zip(lines, outputs, strict=True)), settings)
    assert table.score(weights, BLEU) == pytest.approx(100)
    assert table.score({}, BLEU) < 99
    assert table.score(weights | {"rerank_share": 1 if share else 0.4}, BLEU) < 100


@pytest.mark.parametrize(
    ("seconds", "least", "most"), [(1, 32, 32), (1500, 600, 750), (3000, 1000, 1000)]
)
def test_tuning_fills_its_time_though_a_small_search_is_slow(monkeypatch, seconds, least, most):
    """On a clock that charges 30 seconds for a search, and one more for each sentence."""
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)

    searched = []

    def table(pairs, search):
        clock.now += 30 + len(pairs)
        searched.extend(pairs)
        return two_candidates((-2.0, -2.0), [0] * len(pairs))

    monkeypatch.setattr(tuning, "time", clock)
    tuner = Tuner(table, Decoding("model.pt"), ["lenpen", "rerank_backward_weight"], BLEU)
    _, done = tuner.tune(range(1000), seconds, 1)
    assert least <= done <= most
    assert searched == list(range(done))


def test_a_useful_weight_is_raised_and_an_idle_one_stays_at_zero():
    """The second candidate is right, and only the backward model knows it."""
    table = two_candidates(backward=(-2.0, -1.0))
    weights, score = best_weights(table, list(GRIDS), BLEU)
    assert weights == {"lenpen": 1, "rerank_backward_weight": 0.75, "rerank_lm_weight": 0}
    assert score == pytest.approx(100)


def test_the_grid_grows_until_the_best_weight_is_inside():
    """Each step beyond the grid's 3 wins one more sentence, and 8 wins them all."""
    gaps = (0.14, 0.11, 0.08, 0.07, 0.05)
    table = CandidateTable.joined([two_candidates(backward=(-2.0, -2.0 + gap)) for gap in gaps])
    weights, score = best_weights(table, ["rerank_backward_weight"], BLEU)
    assert 8 < weights["rerank_backward_weight"] < 15 and score == pytest.approx(100)


@pytest.mark.parametrize(
    ("won", "lost", "others", "reranks"),
    [(11, 10, 0, False), (20, 10, 0, True), (5, 0, 4000, False)],
)
def test_dearer_decoding_must_gain_more_than_chance_and_than_its_price(won, lost, others, reranks):
    changed = two_candidates(backward=(-2.0, -1.0), right=[1] * won + [0] * lost)
    table = CandidateTable.joined([changed, two_candidates((-2.0, -2.0), [0] * (1 + others))])
    plain, reranked = (
        Trial({"em_iterations": 0, **weights}, table.score(weights, BLEU), table.winners(weights))
        for weights in ({}, {"rerank_backward_weight": 1})
    )
    assert reranked.score > plain.score
    assert cheapest_of_the_best([reranked, plain], BLEU) is (reranked if reranks else plain)


@pytest.mark.parametrize(
    ("wins", "backward", "chosen"),
    [
        (lambda settings: 10, -2.0, {}),
        (lambda settings: 10, -1.0, {"rerank_backward_weight": 0.75, "rerank_share": 0.6}),
        (lambda settings: 20 + 20 * bool(settings["em_iterations"]), -2.0, {"em_iterations": 1}),
        (
            lambda settings: 40 - round(50 * abs(settings["fusion_weight"] - 0.6)),
            -2.0,
            {"fusion_weight": 0.6},
        ),
    ],
)
def test_tuning_switches_on_only_what_helps(wins, backward, chosen):
    """`wins` is for how many of 40 sentences a search puts the right candidate first."""

    def table(pairs, settings):
        right = [0] * wins(settings) + [1] * (len(pairs) - wins(settings))
        rows = [two_candidates((-2.0, backward if place else -2.0), [place]) for place in right]
        return CandidateTable.joined(rows)

    names = [*SYSTEMS["mgnmt"].tuned, "em_iterations"]
    tuner = Tuner(table, Decoding("model.pt"), names, BLEU)
    decoding, _ = tuner.tune(range(40), float("inf"), 1)
    assert decoding.settings == dict.fromkeys(names, 0) | {"lenpen": 1} | chosen


@pytest.mark.parametrize(("right", "share"), [(2, 0.6), (3, None)])
def test_the_whole_beam_is_reranked_only_if_its_end_matters(right, share):
    """Only the backward model knows that the candidate of rank `right` is the right one."""
    is_right = np.tile(np.arange(5) == right, (40, 1))
    search, eights = np.tile(-1 - 0.1 * np.arange(5), (40, 1)), np.full((40, 5), 8)
    counts = np.where(is_right[:, :, None], RIGHT, WRONG)
    table = CandidateTable(search, -eights, is_right - 2.0, eights, eights[:, :1], counts)
    tuned_before = Decoding("model.pt", {"rerank_backward_weight": 1, "rerank_share": 0.2})
    tuner = Tuner(lambda pairs, settings: table, tuned_before, SYSTEMS["bt"].tuned, BLEU)
    decoding, _ = tuner.tune(range(40), float("inf"), 1)
    assert table.score(decoding.settings, BLEU) == pytest.approx(100)
    assert decoding.settings.get("rerank_share") == share


def test_where_bleu_is_blind_chrf_chooses(model, text):
    """No word of these references is ever matched, though most of its letters are."""
    german, english = (lines_of(text / f"valid.{name}")[:6] for name in ("de", "en"))
    valid = [
        (x, y.replace(" ", "s ").replace(".", "s")) for x, y in zip(german, english, strict=True)
    ]
    tuned = tuning.tune(TrialModel(model, Manifest.read(model), "cpu"), valid)["de"]
    assert tuned.metric == "chrF" and tuned.after > 30 and tuned.decoding.valid["BLEU"] < 5


def stored_model(folder):
    folder = shutil.copytree(Path(__file__).parents[1] / "formats/2", folder / "model")
    rows = [row.split("\t") for row in lines_of(folder / "output.tsv")]
    return TrialModel(folder, Manifest.read(folder), "cpu"), [(row[0], row[-1]) for row in rows]


def test_the_console_says_what_there_was_no_time_for_and_what_masking_costs(tmp_path, caplog):
    """These references are the model's own outputs, in which it translates a tag as a word."""
    model, valid = stored_model(tmp_path)
    with caplog.at_level("INFO"):
        tuning.tune(model, valid, seconds=0.01)
    assert "de-en: there was no time to try EM decoding or fusion" in caplog.text
    assert "de-en: protecting numbers, names and markup costs" in caplog.text


def test_tuning_gives_an_older_model_its_conventions(tmp_path):
    model, valid = stored_model(tmp_path)
    (text := model.folder / "text").mkdir()
    (text / "train.de").write_text("„hund katze“\n" * 9, encoding="utf-8")
    (text / "train.en").write_text("«cat dog»\n" * 9, encoding="utf-8")
    retune(model.folder, valid[:4], "cpu")
    assert mgnmt_fairseq.load(model.folder).translate(['"hund katze'], "de", "en")[0][0] == "«"
