"""An exported folder as a translator of text."""

import json
import shutil
from pathlib import Path

import ctranslate2
import pytest
import torch

import mgnmt_fairseq
from mgnmt_fairseq.decoding.scorers import FORBIDDEN, Constraints
from mgnmt_fairseq.inference.token_translator import open_exported
from mgnmt_fairseq.networks.tokens import PAD, stack
from mgnmt_fairseq.store.model_folder import ExportRecord
from tests.support import cli

FORMATS = Path(__file__).parents[1] / "formats"
LINES = [row.split("\t")[0] for row in cli.lines_of(FORMATS / "2/output.tsv")]


def export(model, out):
    cli.mgnmt("export", model, "--from German --to en --out", out)
    return out


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    return export(FORMATS / "2", tmp_path_factory.mktemp("exported") / "de-en")


@pytest.mark.parametrize("stored", ["1", "2"])
def test_it_translates_and_scores_as_the_plain_pass_does(stored, tmp_path):
    ours = mgnmt_fairseq.load(FORMATS / stored)
    theirs = mgnmt_fairseq.load(export(FORMATS / stored, tmp_path / "out"))
    assert (ours.directions, theirs.directions) == ((("de", "en"), ("en", "de")), (("de", "en"),))
    lines = [*LINES, "", "- <b>bär</b> vogel.\tKuh Pferd maus."]
    expected = ours.translate(lines, "de", "en", fast=True)
    assert cli.translate(tmp_path / "out", lines) == expected

    scores = [each.score(LINES, expected[: len(LINES)], "de", "en") for each in (ours, theirs)]
    assert scores[1] == pytest.approx(scores[0], abs=1e-3)
    best = [each.nbest(LINES, "de", "en", n=2, fast=True)[0] for each in (ours, theirs)]
    assert [c.score for c in best[1]] == pytest.approx([c.score for c in best[0]], abs=1e-2)


def test_numbers_names_spans_and_terms_arrive(exported):
    line = "kuh 1.500,5 hund {name} maus Kolamuvi nashorn www.a.de/b katze."
    translator = mgnmt_fairseq.load(exported)
    (output,) = translator.translate([line], "de", "en", glossary={"nashorn": "RhinoTM"})
    wanted = ["1,500.5", "{name}", "Kolamuvi", "RhinoTM", "www.a.de/b", "cow"]
    assert [output.count(each) for each in wanted] == [1] * len(wanted), output


def test_the_search_meets_constraints_that_the_model_would_not(exported):
    translator = open_exported(exported, ExportRecord.read(exported), "cpu")["de"]
    decoder, size = translator.decoder({"beam": 3}), len(translator.target.vocabulary)
    source = stack([translator.source.encode(line) for line in LINES[:6]])
    free = [each.candidates[0].tokens for each in decoder(source, decoder.search.rules, None)]
    required = torch.tensor([[300 + row, 320, 340 if row else PAD] for row in range(6)])
    penalties = torch.zeros(6, size).scatter(1, stack(free)[:, :1], FORBIDDEN)
    found = decoder(source, decoder.search.rules, Constraints(required, penalties, 2.0))
    for row, translation in enumerate(found):
        best = translation.candidates[0]
        assert all(best.tokens.eq(token).sum() == 1 for token in required[row] if token != PAD)
        assert free[row][0] not in best.tokens
        true_score = translator.backend.log_probs(source[row : row + 1], best.tokens[None]).mean()
        assert best.score == pytest.approx(true_score.item(), abs=1e-3)


def test_evaluate_takes_the_direction_that_it_has(exported, tmp_path):
    (tmp_path / "test.tsv").write_text("hund katze.\tcat dog.\n")
    printed = cli.mgnmt("evaluate", FORMATS / "2", exported, "--test", tmp_path / "test.tsv").stdout
    assert {line.split()[0] for line in printed.splitlines()} == {"de-en"}


def test_what_it_cannot_do_is_refused(exported, tmp_path):
    assert "only from de to en" in cli.error_of("translate", exported, "--from en --to de")
    assert "can only translate" in cli.error_of("tune", exported)
    with pytest.raises(ValueError, match="cpu or cuda"):
        mgnmt_fairseq.load(exported, device="meta")

    copy = shutil.copytree(exported, tmp_path / "copy")
    (copy / "model.bin").write_bytes((exported / "model.bin").read_bytes()[:5000])
    assert "cannot run" in cli.error_of("translate", copy, "--from de --to en")
    record = json.loads((copy / "export.json").read_text())
    (copy / "export.json").write_text(json.dumps(record | {"settings": {"fusion_weight": 0.1}}))
    assert "'fusion_weight'" in cli.error_of("translate", copy, "--from de --to en")
    (copy / "export.json").unlink()
    assert "cannot read text" in cli.error_of("translate", copy, "--from de --to en")


def test_it_runs_on_the_cpu_if_ctranslate2_cannot_use_the_gpu(exported, monkeypatch, caplog):
    real = ctranslate2.Translator

    class WithoutCublas:
        def translate_batch(self, *_, **__):
            raise RuntimeError("Library libcublas.so.12 is not found or cannot be loaded")

    def translator(folder, device, **settings):
        return WithoutCublas() if device == "cuda" else real(folder, device, **settings)

    expected = mgnmt_fairseq.load(exported).translate(LINES, "de", "en")
    monkeypatch.setattr(ctranslate2, "Translator", translator)
    monkeypatch.setattr(ctranslate2, "get_cuda_device_count", lambda: 1)
    assert mgnmt_fairseq.load(exported).translate(LINES, "de", "en") == expected
    assert "runs on the CPU: Library libcublas.so.12" in caplog.text
    with pytest.raises(ValueError, match="libcublas"):
        mgnmt_fairseq.load(exported, device="cuda")
