"""scripts/experiment, on the toy language."""

import re
import shutil

import pytest
from click.testing import CliRunner

from mgnmt_fairseq.plugin.launch import check_with_fairseq
from mgnmt_fairseq.recipe.plan.systems import SYSTEMS
from mgnmt_fairseq.recipe.run.arguments import PassedFlags
from mgnmt_fairseq.recipe.run.state import RunState
from scripts.experiments.__main__ import main
from scripts.experiments.catalogue import EXPERIMENTS
from tests.support import cli, commands


def experiment(*parts):
    result = CliRunner().invoke(main, cli.split(*parts), catch_exceptions=False)
    return result.stderr if result.exit_code else result.stdout


def test_decoding_ablations_are_measured_once_and_tabulated(model, text, tmp_path):
    shutil.copytree(model, tmp_path / EXPERIMENTS["decoding"][0].model.name)
    printed = experiment("decoding", text, tmp_path, "--split test")
    rows = {
        cells[1].strip(): cells[2:]
        for line in printed.splitlines()
        if len(cells := line.split("|")) > 8
    }
    assert float(rows["as tuned"][0]) > 90
    assert "(p < 0.01)" in rows["30% of source words dropped"][0]
    assert "tok:13a" in printed

    shutil.rmtree(tmp_path / EXPERIMENTS["decoding"][0].model.name)
    assert experiment("decoding", text, tmp_path, "--split test") == printed
    assert "holds results for other" in experiment("decoding", text, tmp_path, "-- --dropout 0")


@pytest.mark.slow
def test_adaptation_is_scored_on_the_new_domain_before_and_after(model, text, new_domain, tmp_path):
    shutil.copytree(model, tmp_path / EXPERIMENTS["adaptation"][0].model.name)
    assert "needs --domain" in experiment("adaptation", text, tmp_path)
    rows = "--only mgnmt --only 'mgnmt, adapted' --tokenised -- --max-updates 4"
    printed = experiment("adaptation", text, tmp_path, "--domain", new_domain, rows)
    before, after = (line.split("|") for line in printed.splitlines() if "| mgnmt" in line)
    assert 30 < float(before[2]) < 90
    assert re.fullmatch(r" [\d.]+ \(p (< 0\.01|= [01]\.\d\d)\) ", after[2])
    assert "tok:intl" in printed


@pytest.mark.slow
def test_a_row_is_trained_by_the_mgnmt_command(text, tmp_path):
    flags = f"--only 'no z' --updates-a-minute 0.2 -- {cli.SMALL} {cli.ONE_LAYER}"
    header, _, row, *_ = experiment("retrained", text, tmp_path, flags).splitlines()
    cells = dict(zip(*(map(str.strip, line.split("|")) for line in (header, row)), strict=True))
    assert cells["updates"] == "6" and "| no z " in row
    options = RunState.read(tmp_path / "no-z-30").options
    assert (options["--minutes"], options["--max-updates"]) == (None, 6)
    assert "holds results for other" in experiment(
        "retrained", text, tmp_path, flags.replace("0.2", "1")
    )
    assert (
        "posterior"
        not in (tmp_path / "no-z-30/stages/joint/log").read_text().split("MirrorModel(")[1]
    )


def test_the_flags_of_the_other_retrained_and_adapted_rows_exist(data):
    stages = SYSTEMS["mgnmt"].stages
    (mixed,) = (stage for stage in stages if stage.kind == "mixed")
    adapted = [row for row in EXPERIMENTS["adaptation"] if row.model.base and row.model.flags]
    for row in (*EXPERIMENTS["retrained"][1:], *adapted):
        flags = PassedFlags(row.model.flags.split(), stages).for_stage(mixed)
        assert flags == row.model.flags.split()
        check_with_fairseq(
            [
                str(data),
                *f"{commands.PLUGIN} --arch mgnmt_tiny --criterion mirror_elbo".split(),
                *flags,
            ]
        )
