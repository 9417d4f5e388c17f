"""Every recipe runs to its end at toy size."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.support.commands import SMALL
from tests.support.shims import fairseq_on_the_path

EXAMPLES = Path(__file__).parent.parent / "examples"
NOT_RECIPES = {"common", "prepare", "analyses", "paper_scale"}
RECIPES = sorted({path.stem for path in EXAMPLES.glob("*.sh")} - NOT_RECIPES)
TOY_SIZE = ["--encoder-embed-dim", "16", "--max-tokens", "200"]


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    text = folder / "text"
    text.mkdir()
    for path in (data.parent / "text").glob("*.??"):
        lines = {"train": 100, "mono": 40, "valid": 3}.get(path.stem)
        if lines:
            (text / path.name).write_text("".join(path.read_text().splitlines(True)[:lines]))

    with fairseq_on_the_path(folder / "bin") as path:

        def script(name, *arguments):
            done = subprocess.run(
                [EXAMPLES / f"{name}.sh", *arguments],
                env=os.environ
                | {"PATH": path, "UPDATES": "4", "PIECES": "80", "SHARES": "50", "KLS": "8"},
                cwd=folder,
                capture_output=True,
                text=True,
            )
            assert done.returncode == 0, (done.stdout + done.stderr)[-4000:]
            return done.stdout

        script("prepare", "text", "data", "de", "en", "fr")
        yield lambda name: (script(name, "data", "out", "de", "en", *TOY_SIZE), folder / "out")


@pytest.mark.parametrize(
    "recipe",
    [
        pytest.param(name, marks=[] if name == "mgnmt" else pytest.mark.slow)
        for name in (*RECIPES, "analyses")
    ],
)
def test_a_recipe_translates_and_scores_the_valid_set(run, recipe):
    if recipe == "analyses":
        run("mgnmt")
    printed, out = run(recipe)
    results = re.findall(r"^(\w+) \w+-(\w+): Generate valid .* BLEU = \d", printed, re.MULTILINE)
    assert results
    if recipe == "analyses":
        assert {"gnmt_noisy", "jbt_50", "kl_8"} <= {name for name, _ in results}
        assert re.search(r"^kl_8: the KL on valid is \d", printed, re.MULTILINE)
    for name, language in results:
        assert (out / f"{name}.{language}").read_text().count("\n") == 3


def test_an_unknown_row_of_the_lm_methods_is_refused(tmp_path):
    done = subprocess.run(
        [EXAMPLES / "lm_methods.sh", tmp_path, tmp_path, "de", "en"],
        env=os.environ | {"ROWS": "gates"},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (2, "ROWS has no row gates\n")


@pytest.mark.slow
def test_the_paper_scale_recipe_runs_at_toy_size(text, tmp_path):
    for split in ("train", "valid", "test", "mono"):
        for language, name in (("en", "en"), ("de", "zh")):
            lines = (text / f"{split}.{language}").read_text().splitlines(True)
            (tmp_path / f"{split}.{name}").write_text(
                "".join(lines[: 3 if split in ("valid", "test") else 100])
            )
    small = f"{SMALL} --lm-hidden-dim 8 --posterior-hidden-dim 8 --max-tokens 100 --num-workers 0"
    with fairseq_on_the_path(tmp_path / "bin") as path:
        printed = subprocess.check_output(
            [EXAMPLES / "paper_scale.sh", "nist", tmp_path, tmp_path / "out", *small.split()],
            env=os.environ | {"PATH": path, "UPDATES": "4"},
            text=True,
        )
    assert "tok:zh" in printed and "tok:13a" in printed
    assert (tmp_path / "out/test.zh-en").read_text().count("\n") == 3
