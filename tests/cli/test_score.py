"""mgnmt score."""

import json

import pytest

import mgnmt_fairseq
from tests.support.cli import error_of, lines_of, mgnmt


def test_mismatched_pairs_score_worst_and_are_not_written(text, model, tmp_path):
    german, english = (lines_of(text / f"test.{name}")[:40] for name in ("de", "en"))
    pairs = [(x, english[n - 1] if n % 5 == 0 else english[n]) for n, x in enumerate(german)]
    rows = [("en", "de"), *(pair[::-1] for pair in pairs), ("dog", "hund " * 5000)]
    (tmp_path / "x").write_text("".join("\t".join(row) + "\n" for row in rows))
    command = ("score", model, tmp_path / "x", "--best 0.7 --out", tmp_path / "best")
    *records, too_long = map(json.loads, mgnmt(*command).stdout.splitlines())

    assert [tuple(record["translation"].values()) for record in records] == pairs
    assert (too_long["line"], too_long["score"]) == (42, None)
    backward = mgnmt_fairseq.load(model).score([pairs[1][1]], [pairs[1][0]], "en", "de")
    assert [records[1]["en-de"]] == pytest.approx(backward, abs=1e-3)
    best = list(zip(lines_of(tmp_path / "best.de"), lines_of(tmp_path / "best.en"), strict=True))
    assert len(best) == 29
    assert set(best) <= set(zip(german, english, strict=True))
    assert "best.de exists" in error_of(*command)
    assert "need each other" in error_of("score", model, tmp_path / "x", "--best 0.5")
