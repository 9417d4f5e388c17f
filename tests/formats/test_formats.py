"""Folders that `mgnmt train` made of the toy language, in each format. Never make them anew."""

import json
import shutil
from pathlib import Path

import pytest
from fairseq import tasks
from fairseq.checkpoint_utils import load_checkpoint_to_cpu

import mgnmt_fairseq
import mgnmt_fairseq.plugin
from mgnmt_fairseq.inference.token_translator import open_directions
from mgnmt_fairseq.prepare.prepared import Prepared
from mgnmt_fairseq.recipe.run.state import RunState, stage_history
from mgnmt_fairseq.store.migrations import FORMAT
from mgnmt_fairseq.store.model_folder import Manifest
from tests.support.cli import mgnmt
from tests.support.commands import generate, scores, texts

FOLDERS = sorted(path.parent for path in Path(__file__).parent.glob("*/model.json"))
TAG = "<script>"
STAGES = ["parallel", "joint", "finetune"]
FLAGS = (
    "--beam 4 --lenpen 1 --em-iterations 1 --em-tolerance 0 --draft-beam 1 --latent-samples 0 "
    "--fusion-weight 0.1 --rerank-forward-weight 1 --rerank-backward-weight 0.5 "
    "--rerank-lm-weight 0 --rerank-source-lm-weight 0 --rerank-kl-weight 0 "
    "--post-process sentencepiece"
)

every_format = pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)


def stored(folder):
    """Columns: the source; fairseq-generate's output and its score; the translator's output."""
    return list(
        zip(
            *(line.split("\t") for line in (folder / "output.tsv").read_text().splitlines()),
            strict=True,
        )
    )


@every_format
def test_the_checkpoint_gives_its_output(folder):
    _, outputs, expected_scores, _ = stored(folder)
    printed = generate(folder / "data-bin", folder / "model.pt", FLAGS)
    assert texts(printed, "D") == list(outputs)
    assert scores(printed) == pytest.approx(list(map(float, expected_scores)), abs=1e-3)


@every_format
def test_the_checkpoint_opens_with_a_loader_imported_before_the_plugin(folder):
    state = load_checkpoint_to_cpu(str(folder / "model.pt"), {"data": str(folder / "data-bin")})
    task = tasks.setup_task(state["cfg"].task)
    model = task.build_model(state["cfg"].model)
    assert model.state_dict().keys() == state["model"].keys()
    assert task.build_criterion(state["cfg"].criterion).label_smoothing == 0.1


@every_format
def test_the_folder_opens_and_gives_its_output(folder):
    sources, _, _, outputs = stored(folder)
    manifest = Manifest.read(folder)
    model = open_directions(folder, manifest, "cpu")["de"]
    decoder = model.decoder(manifest.decoding["de"].settings)
    found = model.translate([*map(model.source.encode, sources)], decoder)
    assert [model.target.decode(each.candidates[0].tokens) for each in found] == list(outputs)

    translations = mgnmt_fairseq.load(folder).translate(sources, "de", "en", beam=5)
    for source, translation, output in zip(sources, translations, outputs, strict=True):
        # These models learnt to translate the tag as a word, but a user gets it back.
        assert translation.count(TAG) == 1 if TAG in source else translation == output
    assert Prepared.read(folder).sizes["valid"].lines == len(sources)
    assert RunState.read(folder).finished == STAGES


@every_format
def test_the_folder_can_be_adapted(folder, text, tmp_path):
    sources, *_ = stored(folder)
    corpus = f"--train {text}/train --valid {text}/valid --mono de={text}/mono.de"
    mgnmt("adapt", folder, corpus, "--max-updates 2 --lr 1e-9 --out", tmp_path)
    greedy = (
        mgnmt_fairseq.load(each).translate(sources, "de", "en", beam=1, fast=True)
        for each in (folder, tmp_path)
    )
    assert next(greedy) == next(greedy)


@every_format
def test_the_folder_can_be_tuned_and_then_holds_no_valid_sentence(folder, text, tmp_path):
    sources, *_ = stored(folder)
    copy = shutil.copytree(folder, tmp_path / "copy")
    mgnmt("tune", copy, "--valid", text / "valid")
    record, page = ((copy / name).read_text() for name in ("model.json", "report.html"))
    assert json.loads(record)["mgnmt_format"] == FORMAT
    assert not any(line in record for line in sources)
    assert "Samples from de" in page and "train pairs in" in page


def test_a_killed_run_of_format_1_resumes_with_its_plan_and_its_curves(tmp_path):
    killed = Path(__file__).parent / "unfinished" / "1"
    flags = json.loads((killed / "run.json").read_text())["options"]["flags for fairseq"]
    out = shutil.copytree(killed, tmp_path / "run")
    printed = mgnmt("train --max-updates 12 --data", killed, "--out", out, *flags).stderr
    assert "Resuming stage 1 of 3" in printed
    assert RunState.read(out).finished == STAGES
    logged = [e.values["num_updates"] for e in stage_history(out, "parallel") if e.kind == "train"]
    assert logged == list(range(1, 9))
    _, joint, finetune = (out / "commands.sh").read_text().splitlines()
    assert "--teacher-refresh never" in joint and "--translators-only" in finetune
    assert len(mgnmt_fairseq.load(out).translate(["hund."], "de", "en")) == 1
