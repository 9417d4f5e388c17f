"""mgnmt train and mgnmt tune."""

import html
import json
import re
import shutil
import subprocess
from dataclasses import replace

import pytest
import torch

import mgnmt_fairseq
from mgnmt_fairseq.recipe.finish.report import as_flags, publish
from mgnmt_fairseq.recipe.finish.tuning import Tuner
from mgnmt_fairseq.recipe.finish.validation import TrialModel
from mgnmt_fairseq.recipe.plan.systems import SYSTEMS
from mgnmt_fairseq.recipe.run.state import RunState, stage_history
from mgnmt_fairseq.store.model_folder import Manifest
from mgnmt_fairseq.text.scoring import fidelity, scores
from tests.support import cli, commands, toy_text
from tests.support.checkpoints import weights
from tests.support.cli import error_of, lines_of, mgnmt, sources, translate
from tests.support.shims import fairseq_on_the_path


def manifest(folder):
    return json.loads((folder / "model.json").read_text())


def valid_loss(folder, stage):
    """Of the two translators, at the end of the stage."""
    last = stage_history(folder, stage)[-1]
    assert last.kind == "valid"
    return (last.values["nll_de-en"] + last.values["nll_en-de"]) / 2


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


def test_the_report_has_a_verdict_curves_and_samples(model):
    page = (model / "report.html").read_text()
    assert page.count("<svg") == 3
    assert ">final<" in page
    for text in (page, (model.parent / "printed").read_text()):
        assert "in de-en and en-de the output should serve as drafts" in text


def test_the_report_shows_a_draft_and_no_markup_from_the_text(model, tmp_path):
    copy = shutil.copytree(model, tmp_path / "copy")
    trial = TrialModel(copy, Manifest.read(copy), "cpu")
    with_em = replace(trial.manifest.decoding["de"], settings={"em_iterations": 1})
    publish(trial.with_decoding("de", with_em), [("hund <script> katze.", "cat <script> dog.")])
    page = (copy / "report.html").read_text()
    assert ">draft<" in page and html.escape("<script>") in page and "<script" not in page


def test_a_run_too_short_for_back_translation_spends_all_its_time_on_the_pairs(text, tmp_path):
    out = tmp_path / "short"
    printed = cli.train(text, out, "--minutes 0.001").stderr
    assert re.search(r"too few to repay back-translation.* begins at about --minutes \d", printed)
    assert f"more time should help: mgnmt adapt {out} --minutes" in printed
    *_, command = lines_of(out / "commands.sh")
    assert "stages/parallel" in command and "--counted-embeddings all" in command
    by_default, plain = (
        commands.generate(out / "data-bin", out / "model.pt", flags, "--max-len-b 5")
        for flags in ("", "--em-iterations 0")
    )
    assert commands.scores(by_default) == commands.scores(plain)  # untrained LMs take no part

    mgnmt("adapt", out, "--minutes 0.001 --max-tokens 400 --out", tmp_path / "longer")
    assert [stage.name for stage in RunState.read(tmp_path / "longer").plan.stages] == ["parallel"]


def test_the_user_is_told_what_monolingual_text_gained(model):
    told = r"en-de: training with monolingual text (helped|gained nothing): greedy BLEU on 16 valid"
    for path in (model.parent / "printed", model / "report.html"):
        assert re.search(told, path.read_text())
        assert "of the budget and the same fine-tuning" in path.read_text()


def test_the_reported_score_is_the_one_that_evaluate_gives(model):
    translator = mgnmt_fairseq.load(model)
    for source, target in (("de", "en"), ("en", "de")):
        lines, references = (lines_of(model / f"text/valid.{name}") for name in (source, target))
        outputs = translator.translate(lines, source, target)
        expected = {name: s.value for name, s in scores(outputs, references, target).items()}
        expected |= {**fidelity(lines, outputs, references), "sentences": 16}
        assert manifest(model)["decoding"][source]["valid"] == pytest.approx(expected, abs=1e-3)


def test_a_shared_copy_translates_the_same_without_the_users_sentences(model, text, tmp_path):
    mgnmt("share", model, "--out", tmp_path / "shared")
    ours, theirs = (mgnmt_fairseq.load(folder) for folder in (model, tmp_path / "shared"))
    for direction in ours.directions:
        lines = lines_of(text / f"valid.{direction[0]}")
        assert theirs.nbest(lines, *direction) == ours.nbest(lines, *direction)
    needed = [path for path in (tmp_path / "shared").rglob("*") if path.is_file()]
    assert not [path for path in needed if path.suffix in (".bin", ".idx", ".log", ".html")]
    private = [*lines_of(text / "valid.de"), *lines_of(text / "valid.en"), str(text.parent)]
    for path in needed:
        content = path.read_bytes()
        assert not [line for line in private if line.encode() in content], path


def test_fairseq_generate_gives_the_same_translations(model, tmp_path):
    shutil.copytree(model, tmp_path / "m")
    flags = as_flags(manifest(model)["decoding"]["de"]["settings"])
    printed = commands.generate(
        tmp_path / "m/data-bin", tmp_path / "m/model.pt", flags, "--post-process sentencepiece"
    )
    assert commands.texts(printed, "D") == translate(model, lines_of(model / "text/valid.de"))


@pytest.mark.slow
def test_the_logged_commands_train_the_same_weights(text, tmp_path):
    out = tmp_path / "l'été (1) = 2"
    cli.train(text, out, "--max-updates 5")
    expected = weights(out / "stages/finetune")
    shutil.rmtree(out / "stages")
    shutil.rmtree(out / "data-bin")
    with fairseq_on_the_path(tmp_path / "bin") as path:
        subprocess.run(["bash", "-e", out / "commands.sh"], env={"PATH": path}, check=True)
    torch.testing.assert_close(weights(out / "stages/finetune"), expected, atol=0, rtol=0)


@pytest.mark.parametrize(
    "system",
    [
        pytest.param(name, marks=pytest.mark.slow if "-rnmt" in name else [])
        for name in SYSTEMS
        if name != "mgnmt"
    ],
)
def test_every_system_trains_all_its_stages_and_translates_both_ways(
    prepared, text, tmp_path, system
):
    # Recurrent translators learn the toy sooner, and the last stage must have something left.
    size = "--max-updates 45" if "rnmt" in system else f"--max-updates 60 {cli.ONE_LAYER}"
    flags = f"--system {system} --lr 0.012 --dropout 0 {cli.SMALL} {size}"
    rarely = "--save-interval-updates 50 --validate-interval-updates 50"
    mgnmt("train --data", prepared, "--out", tmp_path, flags, rarely)

    for stage in SYSTEMS[system].stages:
        steps = [e.values for e in stage_history(tmp_path, stage.name) if e.kind == "train"]
        assert steps[-1]["progress"] == 1
        if stage.kind == "finetune":  # it has too few updates to show a gain
            continue
        if stage.start:
            assert valid_loss(tmp_path, stage.name) < valid_loss(tmp_path, stage.start) - 0.02
        else:
            assert steps[-1]["nll_loss"] < steps[0]["nll_loss"] - 0.3
    translator = mgnmt_fairseq.load(tmp_path)
    for source, target in (("de", "en"), ("en", "de")):
        assert set(SYSTEMS[system].tuned) <= set(manifest(tmp_path)["decoding"][source]["settings"])
        right, wrong = (toy_text.say([0, 1, 2], language) for language in (target, source))
        likely, unlikely = translator.score([wrong, wrong], [right, wrong], source, target)
        assert likely > unlikely
        lines, references = (lines_of(text / f"test.{name}") for name in (source, target))
        own, other = (
            translator.score(given, references, source, target)
            for given in (lines, lines[1:] + lines[:1])
        )
        # A model that ignored its source would find a reference as likely after any other line.
        assert sum(a > b + 0.01 for a, b in zip(own, other, strict=True)) > 0.75 * len(lines)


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
    assert result.stdout.count("犬") == 1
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
    assert decoding["valid_before"]["BLEU"] < 90
    assert "de-en, before" in (tmp_path / "m/report.html").read_text()


def test_tune_keeps_settings_that_it_cannot_beat(model, tmp_path, monkeypatch):
    def harmful(self, pairs, *_):
        short = {"max_len_b": 1}
        return replace(self.decoding, settings=short, fast_settings=short), len(pairs)

    monkeypatch.setattr(Tuner, "tune", harmful)
    folder = shutil.copytree(model, tmp_path / "m")
    assert "so the old settings stay" in mgnmt("tune", folder).stderr
    for source, old in manifest(model)["decoding"].items():
        assert manifest(folder)["decoding"][source] == {**old, "valid_before": old["valid"]}
