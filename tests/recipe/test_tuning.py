"""Tuning ranks stored candidates as the decoder would."""

from types import SimpleNamespace

import numpy as np
import pytest

from mgnmt_fairseq.inference.token_translator import open_directions
from mgnmt_fairseq.recipe import tuning
from mgnmt_fairseq.recipe.systems import SYSTEMS
from mgnmt_fairseq.recipe.tuning import Tuner
from mgnmt_fairseq.recipe.validation import TrialModel
from mgnmt_fairseq.recipe.weight_search import GRIDS, CandidateTable, best_weights
from mgnmt_fairseq.store.model_folder import Decoding, Manifest
from mgnmt_fairseq.text.scoring import bleu_for
from tests.support.cli import lines_of

BLEU = bleu_for("en", [])


def test_the_table_predicts_what_the_decoder_gives(model, text):
    translator, lines = (
        open_directions(model, Manifest.read(model), "cpu")["de"],
        lines_of(text / "test.de"),
    )
    weights = {"lenpen": 1.7, "rerank_backward_weight": 0.4, "rerank_lm_weight": 6}
    decoder = translator.decoder({**weights, "fusion_weight": 0.2, "em_iterations": 1})
    found = translator.translate([translator.source.encode(line) for line in lines], decoder)
    outputs = [translator.target.decode(each.candidates[0].tokens) for each in found]

    tuner = Tuner(translator, Decoding("model.pt"), SYSTEMS["mgnmt"].tuned, BLEU)
    table = tuner._table(list(zip(lines, outputs, strict=True)), {"fusion_weight": 0.2})
    assert table.score(weights, BLEU) == pytest.approx(100)
    assert table.score({}, BLEU) < 99


@pytest.mark.parametrize(
    ("seconds", "least", "most"), [(1, 32, 32), (3000, 600, 750), (6000, 1000, 1000)]
)
def test_tuning_fills_its_time_though_a_small_search_is_slow(
    model, monkeypatch, seconds, least, most
):
    """On a clock that charges 30 seconds for a search, and one more for each sentence."""
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)

    def table(pairs, search):
        clock.now += 30 + len(pairs)
        return CandidateTable(*[np.array(pairs)] * 6)

    translator = open_directions(model, Manifest.read(model), "cpu")["de"]
    tuner = Tuner(translator, Decoding("model.pt"), SYSTEMS["mgnmt"].tuned, BLEU)
    monkeypatch.setattr(tuning, "time", clock)
    monkeypatch.setattr(tuner, "_table", table)
    first, _, last = tuner._tables(range(1000), seconds, 1)
    assert least <= len(first) <= most
    assert first.search.tolist() == last.counts.tolist() == list(range(len(first)))


def test_a_useful_weight_is_raised_and_an_idle_one_stays_at_zero():
    """The second candidate is right, and only the backward model knows it."""
    wrong, right = [8, 8, 4, 2, 1, 0, 8, 7, 6, 5], [8, 8, 8, 7, 6, 5, 8, 7, 6, 5]
    table = CandidateTable(
        search=np.array([[-1.0, -1.4]]),
        language_model=np.array([[-2.0, -2.0]]),
        backward=np.array([[-2.0, -1.0]]),
        lengths=np.array([[8, 8]]),
        source_lengths=np.array([[8]]),
        counts=np.array([[wrong, right]]),
    )
    weights, score = best_weights(table, list(GRIDS), BLEU)
    assert weights == {"lenpen": 1, "rerank_backward_weight": 0.75, "rerank_lm_weight": 0}
    assert score == pytest.approx(100)


def test_where_bleu_is_blind_chrf_chooses(model, text):
    """No word of these references is ever matched, though most of its letters are."""
    german, english = (lines_of(text / f"valid.{name}")[:6] for name in ("de", "en"))
    valid = [
        (x, y.replace(" ", "s ").replace(".", "s")) for x, y in zip(german, english, strict=True)
    ]
    tuned = tuning.tune(TrialModel(model, Manifest.read(model), "cpu"), valid)["de"]
    assert tuned.metric == "chrF" and tuned.after > 30 and tuned.decoding.valid["BLEU"] < 5
