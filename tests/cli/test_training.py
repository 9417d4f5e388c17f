"""mgnmt train and mgnmt tune."""

import html
import json
import re
import shutil
import subprocess

import pytest
import torch

import mgnmt_fairseq
from mgnmt_fairseq.recipe.averaging import keep_best
from mgnmt_fairseq.recipe.run_state import stage_history
from mgnmt_fairseq.recipe.systems import SYSTEMS
from mgnmt_fairseq.recipe.tuning import as_flags
from tests.support import cli, commands, toy_text
from tests.support.checkpoints import weights
from tests.support.cli import error_of, lines_of, mgnmt, sources, translate
from tests.support.shims import fairseq_on_the_path


def manifest(folder):
    return json.loads((folder / "model.json").read_text())


@pytest.fixture(scope="module")
def prepared(text, tmp_path_factory):
    folder = tmp_path_factory.mktemp("prepared")
    mgnmt("prepare", sources(text), "--out", folder)
    return folder


def test_progress_and_tensorboard_show_every_stage(model):
    printed = (model.parent / "printed").read_text()
    assert re.search(r"\d\d% parallel, update \d+: valid BLEU de-en", printed)
    assert re.search(r"100% finetune, update \d+: valid BLEU de-en", printed)
    assert " left\n" in printed
    for stage in ("parallel", "joint", "finetune"):
        (events,) = (model.parent / "board" / stage / "valid").iterdir()
        assert b"bleu_en-de" in events.read_bytes()


def test_the_report_has_curves_and_samples_and_no_markup_from_the_text(model):
    page = (model / "report.html").read_text()
    assert page.count("<svg") == 3
    assert ">draft<" in page and ">final<" in page
    assert html.escape(toy_text.MARKUP) in page and toy_text.MARKUP not in page


def test_fairseq_generate_gives_the_same_translations(model, tmp_path):
    shutil.copytree(model, tmp_path / "m")
    flags = as_flags(manifest(model)["decoding"]["de"]["settings"])
    printed = commands.generate(
        tmp_path / "m/data-bin", tmp_path / "m/model.pt", flags, "--post-process sentencepiece"
    )
    assert commands.texts(printed, "D") == translate(model, lines_of(model / "text/valid.de"))


def test_the_logged_commands_train_the_same_weights(text, tmp_path):
    out = tmp_path / "l'été (1) = 2"
    cli.train(text, out, "--max-updates 5")
    expected = weights(out / "stages/finetune")
    shutil.rmtree(out / "stages")
    shutil.rmtree(out / "data-bin")
    with fairseq_on_the_path(tmp_path / "bin") as path:
        subprocess.run(["bash", "-e", out / "commands.sh"], env={"PATH": path}, check=True)
    torch.testing.assert_close(weights(out / "stages/finetune"), expected, atol=0, rtol=0)


@pytest.mark.parametrize("system", [name for name in SYSTEMS if name != "mgnmt"])
def test_every_system_trains_all_its_stages_and_translates_both_ways(prepared, tmp_path, system):
    layers = "" if "rnmt" in system else cli.ONE_LAYER
    flags = f"--system {system} --max-updates 60 --lr 0.03 {cli.SMALL} {layers}"
    rarely = "--save-interval-updates 50 --validate-interval-updates 50"
    mgnmt("train --data", prepared, "--out", tmp_path, flags, rarely)

    for stage in SYSTEMS[system].stages:
        steps = [e.values for e in stage_history(tmp_path, stage.name) if e.kind == "train"]
        assert steps[-1]["progress"] == 1
        if not stage.start:
            assert steps[-1]["nll_loss"] < steps[0]["nll_loss"] - 0.3
    translator = mgnmt_fairseq.load(tmp_path)
    for source, target in (("de", "en"), ("en", "de")):
        assert set(SYSTEMS[system].tuned) <= set(manifest(tmp_path)["decoding"][source]["settings"])
        right, wrong = (toy_text.say([0, 1, 2], language) for language in (target, source))
        likely, unlikely = translator.score([wrong, wrong], [right, wrong], source, target)
        assert likely > unlikely


def test_a_users_own_lm_keeps_the_recipe_at_its_positions(prepared, tmp_path):
    shared = "--share-all-embeddings --share-networks --max-update 1"
    commands.train(prepared / "data-bin", tmp_path / "lm", commands.SMALL_LM, shared)
    flags = f"--system transformer --max-updates 2 {cli.SMALL} {commands.SMALL}"
    lm = f"--target-lm {tmp_path}/lm/checkpoint_last.pt"
    mgnmt("train --data", prepared, "--out", tmp_path / "out", flags, lm)
    assert weights(tmp_path / "out" / "stages" / "parallel")["version.lm_initialised"] == 1


def test_minutes_end_a_run_without_monolingual_text(text, tmp_path):
    flags = (
        f"--minutes 0.01 --subwords subword-nmt --vocabulary separate {cli.SMALL} {cli.ONE_LAYER}"
    )
    mgnmt("train", sources(text, mono=False), "--out", tmp_path, flags, "--update-freq 50")
    assert [stage.name for stage in (tmp_path / "stages").iterdir()] == ["parallel"]
    last = stage_history(tmp_path, "parallel")[-2].values
    assert last["progress"] == 1 and last["num_updates"] < 200

    result = mgnmt("translate", tmp_path, "--from de --to en --fast", stdin="hund 犬.\n")
    assert "never seen" in result.stderr
    assert not any(mark in result.stdout for mark in ("<unk>", "@@"))


def test_a_finished_model_is_kept_and_another_is_refused(model, text):
    before = (model / "model.pt").stat().st_mtime_ns
    flags = f"{cli.UNTIL_LEARNT} --tensorboard-logdir {model.parent}/board"
    assert "Training" not in cli.train(text, model, flags).stderr
    assert (
        "a model made with other --seed"
        in cli.train(text, model, flags, "--seed 2", fails=True).stderr
    )
    assert (model / "model.pt").stat().st_mtime_ns == before


def test_a_run_that_fairseq_refused_can_begin_again_with_other_flags(text, tmp_path):
    failure = cli.train(text, tmp_path, "--max-updates 2 --word-dropout 2", fails=True)
    assert "Error: fairseq-train: --word-dropout must be at least 0" in failure.stderr
    assert "has not finished" in error_of("translate", tmp_path, "--from de --to en")
    cli.train(text, tmp_path, "--max-updates 2 --pseudo-search copy")
    joint, _ = lines_of(tmp_path / "commands.sh")[-2:]
    assert "--pseudo-search copy" in joint and "--teacher-refresh" not in joint


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "give a budget"),
        ("--minutes 1 --minuts 5", "unrecognized arguments: --minuts"),
        ("--minutes 1 --save-dir x", "--save-dir cannot be honoured"),
        ("--minutes 1 --fusion-weight 1", "--fusion-weight cannot be honoured"),
        ("--minutes 1 --pseudo-search beam", "no stage makes pseudo pairs"),
        ("--minutes 1 --arch gnmt_base", "--arch must be a size of mgnmt"),
        ("--minutes 1 --system bt", "needs monolingual text"),
        ("--minutes 1 --system gnmt-m-ssl --vocabulary separate", "needs --vocabulary joint"),
        ("--minutes 1 --cpu --fp16", "--fp16 cannot be honoured: it needs a GPU"),
        ("--minutes 1 --data .", "--langs cannot be honoured"),
    ],
)
def test_what_cannot_be_honoured_is_refused_before_any_work(text, tmp_path, flags, message):
    assert message in error_of("train", sources(text, mono=False), f"--out {tmp_path}/out", flags)
    assert not list(tmp_path.iterdir())


def test_an_averaged_or_fine_tuned_checkpoint_is_kept_only_if_it_is_better(tmp_path):
    for name, updates, value in [
        ("1_1", 1, 9.0),
        *((f"1_{n}", n, n) for n in (8, 9, 10, 11)),
        ("last", 11, 11),
        ("best", 1, 9.0),
        ("finetuned", 2, 15),
    ]:
        tied = torch.tensor([float(value)])
        model = {"one": tied, "other": tied, "count": torch.tensor(updates), "teacher.one": tied}
        state = {
            "cfg": {"data": f"{tmp_path}/data-bin"},
            "model": model,
            "optimizer_history": [{"num_updates": updates}],
        }
        torch.save(state, tmp_path / f"checkpoint_{name}.pt")
    kept = tmp_path / "model.pt"
    for ideal in (9, 11, 13, 15, 9.5):
        keep_best(
            tmp_path,
            kept,
            lambda ideal=ideal: -abs(torch.load(kept)["model"]["one"].item() - ideal),
            tmp_path / "checkpoint_finetuned.pt",
        )
        state = torch.load(kept)
        assert state["model"]["one"] == ideal
    assert list(state["model"]) == ["one", "other", "count"] and state["model"]["count"] == 11
    assert state["model"]["one"].data_ptr() == state["model"]["other"].data_ptr()
    assert state["cfg"] == {"data": "data-bin"}


def test_tune_reads_another_valid_set_and_may_choose_zero(model, text, tmp_path):
    shutil.copytree(model, tmp_path / "m")
    shutil.copy(text / "test.de", tmp_path / "plain.de")
    plain = translate(model, lines_of(text / "test.de"), "--fast")
    (tmp_path / "plain.en").write_text("\n".join(plain))
    record = manifest(model)
    record["decoding"]["de"]["settings"] |= {"fusion_weight": 3, "rerank_lm_weight": 3}
    (tmp_path / "m/model.json").write_text(json.dumps(record))
    state = torch.load(tmp_path / "m/model.pt", weights_only=False)
    for part in ("weight", "bias"):  # so that the LM can only do harm
        state["model"][f"network.language_models.[en].output.{part}"] *= -10
    torch.save(state, tmp_path / "m/model.pt")

    mgnmt("tune", tmp_path / "m", "--valid", tmp_path / "plain")
    decoding = manifest(tmp_path / "m")["decoding"]["de"]
    assert decoding["valid"]["sentences"] == 60 and decoding["valid"]["BLEU"] > 95
    assert decoding["settings"]["fusion_weight"] == decoding["settings"]["rerank_lm_weight"] == 0
