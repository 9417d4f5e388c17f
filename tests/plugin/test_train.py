"""fairseq-train and its relatives on the toy language."""

import re
import shutil
import subprocess

import pytest
import torch

from mgnmt_fairseq.plugin.data.corpus import dictionary_of
from mgnmt_fairseq.plugin.monitoring import CollapseAlarm
from tests.support import tiny, toy_language
from tests.support.checkpoints import load_model, weights
from tests.support.commands import (
    OPTIMISATION,
    PLAIN,
    PLUGIN,
    SMALL_MGNMT,
    accuracy,
    error_of,
    fairseq,
    generate,
    logs,
    train,
)


@pytest.mark.parametrize("direction", ["-s de -t en", "-s en -t de"])
def test_the_language_is_learnt_in_both_directions(data, mgnmt, direction):
    assert accuracy(generate(data, mgnmt, direction, "--em-iterations 3")) > 0.9


def test_the_log_shows_each_term_the_kl_and_bleu(mgnmt):
    printed = (mgnmt.parent / "log").read_text()
    steps, (early, late) = logs(printed, "train_inner"), logs(printed, "valid")
    for term in ("nll_de-en", "nll_en-de", "nll_de", "nll_en"):
        assert steps[-1][term] < steps[0][term]
    assert steps[0]["kl_weight"] == pytest.approx(0.095, abs=0.02)
    assert steps[-1]["kl_weight"] == early["kl_weight"] == 1
    assert late["kl"] > 0.2
    assert 1 <= late["active_units"] <= 4
    assert late["bleu"] == pytest.approx((late["bleu_de-en"] + late["bleu_en-de"]) / 2, abs=0.011)
    assert late["best_bleu"] == max(early["bleu"], late["bleu"]) > 90


def test_words_seen_only_in_monolingual_text_are_learnt(data, mgnmt, tmp_path):
    """In the new English text, every sentence ends in a word that no pair has."""
    sentences = [toy_language.say(words, "en") for words in toy_language.meanings(400, seed=20)]
    (tmp_path / "new.en").write_text("".join(f"{s} {toy_language.NOVEL}\n" for s in sentences))
    only_mono = tmp_path / "data"
    toy_language.binarise_monolingual(tmp_path / "new", "en", data / "dict.en.txt", only_mono)
    shutil.copy(data / "dict.de.txt", only_mono)
    flags = f"--mono-only --finetune-from-model {mgnmt} --max-update 80 --disable-validation"
    printed = train(only_mono, tmp_path, SMALL_MGNMT, flags, "--kl-anneal-updates 100")
    assert logs(printed, "train_inner")[0]["kl_weight"] == 1  # annealing has not begun again

    before, after = load_model(mgnmt), load_model(tmp_path / "checkpoint_last.pt")
    encode = dictionary_of(before.vocabularies["en"]).encode_line
    source = encode("de3 de4 de5", add_if_not_exist=False).long()[None]
    target = encode(f"en4 en3 en5 {toy_language.NOVEL}", add_if_not_exist=False).long()[None]
    for given in ("de", None):
        old, new = (
            tiny.naive_log_probs(model.network.predictor("en", given), target, source).exp()
            for model in (before, after)
        )
        assert old[3, target[0, 3]] < 0.01 < 0.1 < new[3, target[0, 3]]
    for given in ("en", None):  # what predicts German has not moved
        old, new = (model.network.predictor("de", given).state_dict() for model in (before, after))
        assert all(torch.equal(old[name], new[name]) for name in old if "embedding" not in name)


@pytest.mark.parametrize(
    "search", ["sampling --pseudo-sampling-topk 3", "beam --pseudo-beam 3", "em --em-iterations 2"]
)
def test_every_pseudo_search_gives_pairs_that_the_model_agrees_with(data, mgnmt, tmp_path, search):
    flags = f"--mono-only --finetune-from-model {mgnmt} --max-update 4 --word-dropout 0"
    printed = train(data, tmp_path, SMALL_MGNMT, flags, "--pseudo-search", search)
    (epoch,) = logs(printed, "train")
    assert epoch["nll_de-en"] < 0.5 < epoch["nll_en"]


@pytest.mark.parametrize("more", ["", "--bf16 --optimizer mirror_muon --teacher-refresh average"])
def test_resuming_is_exact_across_the_start_of_the_monolingual_phase(data, tmp_path, more):
    flags = f"{SMALL_MGNMT} --dropout 0.1 --mono-start-update 8 --pseudo-search sampling {more}"
    train(data, tmp_path / "whole", flags, "--max-update 14")
    train(data, tmp_path / "parts", flags, "--max-update 11" if more else "--max-update 5")
    train(data, tmp_path / "parts", flags, "--max-update 14 --num-workers 2")
    torch.testing.assert_close(
        weights(tmp_path / "parts"), weights(tmp_path / "whole"), atol=0, rtol=0
    )


def test_z_and_the_lms_learn_in_their_share_of_each_kind_of_update(data, tmp_path):
    """Every fourth update is parallel here, so taking every fourth would miss one kind."""
    flags = f"{SMALL_MGNMT} --elbo-share 0.25 --mono-ratio 3 --log-interval 1"
    steps = logs(train(data, tmp_path / "whole", flags, "--max-update 32"), "train_inner")
    chosen = [number for number, step in enumerate(steps) if "kl" in step]
    assert 7 <= len(chosen) <= 9 and {number % 4 == 0 for number in chosen} == {True, False}
    assert [number for number, step in enumerate(steps) if "nll_en" in step] == chosen

    for updates in (15, 32):
        train(data, tmp_path / "parts", flags, f"--max-update {updates}")
    torch.testing.assert_close(
        weights(tmp_path / "parts"), weights(tmp_path / "whole"), atol=0, rtol=0
    )


def test_translators_can_warm_up_alone_and_the_rest_join_later(data, tmp_path):
    flags = f"{SMALL_MGNMT} --log-interval 1"
    for name, updates in (("start", 1), ("warm", 30)):
        alone = f"--translators-only --mono-ratio 0 --max-update {updates}"
        printed = train(data, tmp_path / name, flags, alone)
    assert not {"kl", "nll_en"} & set(logs(printed, "train_inner")[-1])
    start, warm = weights(tmp_path / "start"), weights(tmp_path / "warm")
    moved = {name for name in start if not torch.equal(start[name], warm[name])}
    assert any("[en-de].encoder" in name for name in moved)
    assert not any(part in name for name in moved for part in ("gru", "from_latent"))

    later = f"--finetune-from-model {tmp_path}/warm/checkpoint_last.pt --max-update 2"
    printed = train(data, tmp_path / "all", flags, later, "--kl-anneal-updates 100")
    assert logs(printed, "train_inner")[-1]["kl_weight"] == 0.01
    assert "untrained" not in printed


def test_monolingual_updates_alone_get_the_scaled_dropout(data, mgnmt, tmp_path):
    def losses(name, dropout):
        flags = f"--finetune-from-model {mgnmt} --lr 0 --max-update 3 --log-interval 1 {dropout}"
        steps = logs(train(data, tmp_path / name, SMALL_MGNMT, flags), "train_inner")
        return [step["nll_loss"] for step in steps]

    quiet = losses("quiet", "--word-dropout 0")
    scaled = losses("scaled", "--word-dropout 0 --dropout 0.5 --mono-dropout-scale 0")
    assert scaled[1] == pytest.approx(quiet[1], abs=0.1)
    assert scaled[0] > quiet[0] + 0.5 and scaled[2] > quiet[2] + 0.5


def test_separate_vocabularies_and_a_monolingual_folder(data, tmp_path):
    text, own, mono = data.parent / "text", tmp_path / "data", tmp_path / "mono"
    fairseq(
        "preprocess",
        f"-s en -t de --trainpref {text}/train --validpref {text}/valid --destdir {own}",
    )
    toy_language.binarise_monolingual(text / "mono", "de", own / "dict.de.txt", mono)
    printed = train(own, tmp_path, SMALL_MGNMT, f"--mono-data {mono} --max-update 4")
    assert "monolingual de text: 800 lines" in printed
    assert "has no monolingual en text" in printed

    failure = train(own, tmp_path, SMALL_MGNMT, f"--mono-data {data}", fails=True)
    assert "train.de-None.de was binarised with another dictionary" in error_of(failure)
    failure = train(own, tmp_path, SMALL_MGNMT, "--share-all-embeddings", fails=True)
    assert "--share-all-embeddings needs one dictionary" in error_of(failure)


@pytest.mark.parametrize("optimizer", ["adam", "mirror_muon"])
def test_training_and_decoding_at_reduced_precision(data, mgnmt, tmp_path, optimizer):
    flags = f"--finetune-from-model {mgnmt} --max-update 6 --word-dropout 0 --optimizer {optimizer}"
    (epoch,) = logs(train(data, tmp_path, SMALL_MGNMT, flags, "--bf16"), "train")
    assert epoch["nll_loss"] < 0.5
    assert weights(tmp_path)["network.posterior.output.weight"].isfinite().all()
    precision = {"adam": "--fp16", "mirror_muon": "--bf16"}[optimizer]
    assert accuracy(generate(data, tmp_path / "checkpoint_last.pt", precision)) > 0.9


@pytest.mark.parametrize("precision", ["--fp16", "--amp"])
def test_a_cpu_refuses_to_train_with_a_loss_scaler(data, tmp_path, precision):
    printed = train(data, tmp_path, PLAIN, precision, "--max-update 1", fails=True)
    assert f"{precision} cannot be honoured: on a CPU" in error_of(printed)


@pytest.mark.parametrize("optimizer", ["adam", "mirror_muon"])
def test_weights_that_are_left_out_stand_still_in_bfloat16(data, mgnmt, tmp_path, optimizer):
    flags = f"--finetune-from-model {mgnmt} --translators-only --bf16 --optimizer {optimizer}"
    train(data, tmp_path, SMALL_MGNMT, flags, "--weight-decay 5 --warmup-updates 1 --max-update 3")
    before, after = weights(mgnmt.parent, "network."), weights(tmp_path, "network.")
    moved = {key for key in before if not before[key].bfloat16().float().equal(after[key].float())}
    is_trained = re.compile(r"translators(?!.*from_latent)|.*embedding")
    assert moved == set(filter(is_trained.match, before))
    tables = {after[key].data_ptr() for key in after if "embedding" in key}
    assert len(tables) == 2  # each language's is saved once, for all the networks that share it


@pytest.mark.parametrize("direction", ["-s de -t en", "-s en -t de"])
def test_validate_repeats_the_figures_of_training(data, mgnmt, direction):
    flags = f"--path {mgnmt} --max-tokens 100 --log-format json --num-workers 0"
    printed = fairseq("validate", data, PLUGIN, direction, flags)
    found, expected = (
        logs(printed, "valid")[-1],
        logs((mgnmt.parent / "log").read_text(), "valid")[-1],
    )
    for key in ("loss", "kl", "nll_de-en", "nll_de", "bleu_en-de"):
        assert found[key] == pytest.approx(expected[key], abs=0.002)


def test_hydra_trains_the_same_model_as_the_flags(data, tmp_path):
    (tmp_path / "run.yaml").write_text(
        f"""
common: {{user_dir: mgnmt_fairseq, cpu: true}}
task: {{_name: mirror_translation, data: {data}, source_lang: en, target_lang: de}}
model: {{_name: mgnmt_tiny, encoder_layers: 1, decoder_layers: 1}}
criterion: {{_name: mirror_elbo}}
optimizer: {{_name: adam, adam_betas: "(0.9, 0.98)"}}
lr_scheduler: {{_name: inverse_sqrt, warmup_updates: 50}}
optimization: {{max_update: 2, lr: [0.01], clip_norm: 1}}
dataset: {{max_tokens: 400, num_workers: 0}}
checkpoint: {{save_dir: {tmp_path}/hydra}}
"""
    )
    command = ["fairseq-hydra-train", "--config-dir", tmp_path, "--config-name", "run"]
    subprocess.run(command, cwd=tmp_path, check=True)
    flags = "--arch mgnmt_tiny --encoder-layers 1 --decoder-layers 1 --max-update 2"
    train(data, tmp_path / "flags", flags, "-s en -t de")
    torch.testing.assert_close(weights(tmp_path / "hydra"), weights(tmp_path / "flags"))
    assert (
        generate(data, tmp_path / "hydra/checkpoint_last.pt", "--gen-subset test1").count("H-") == 1
    )


def test_a_collapse_is_reported_once_and_not_at_the_start(caplog):
    alarm = CollapseAlarm()
    for kl, warnings in [(0.01, 0), (3.0, 0), (0.01, 1), (0.01, 1), (3.0, 1), (0.01, 2)]:
        for _ in range(alarm.WINDOW):
            alarm.observe(kl)
        assert caplog.text.count("has collapsed") == warnings


def test_training_warns_of_a_collapse(data, mgnmt, tmp_path):
    flags = "--free-bits 0 --kl-anneal-updates 0 --mono-ratio 0 --max-update 100 --max-tokens 100"
    assert "has collapsed" in train(data, tmp_path, SMALL_MGNMT, flags)
    assert "has collapsed" not in (mgnmt.parent / "log").read_text()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (f"{SMALL_MGNMT} --mono-ratio 0 --pseudo-search beam", "--pseudo-search cannot be"),
        (f"{SMALL_MGNMT} --pseudo-beam 3", "--pseudo-beam cannot be honoured"),
        (f"{SMALL_MGNMT} --mono-data /no/such/folder", "no data folder /no/such/folder"),
        (f"{SMALL_MGNMT} --word-dropout 1.5", "--word-dropout must be at least 0 and below 1"),
        (f"{SMALL_MGNMT} --curriculum 2", "--curriculum cannot be honoured"),
        (f"{SMALL_MGNMT} --decoder-embed-dim 64", "must be equal"),
        (f"{SMALL_MGNMT} -t xx", "dict.xx.txt is missing"),
        (f"{PLAIN} --counted-embeddings all --source-lm a.pt", "--counted-embeddings cannot be"),
        (f"{PLAIN} --widen", "--widen needs a Transformer with --positions local"),
        (f"{PLAIN} --widen --positions local", "it needs --finetune-from-model"),
        (f"{PLAIN} --free-bits 2", "--free-bits cannot be honoured"),
        (f"{PLAIN} --lm-hidden-dim 8", "--lm-hidden-dim cannot be honoured"),
        (f"{PLAIN} --mono-ratio 1", "needs a en-de translator"),
        ("--arch lstm", "cannot use a lstm model"),
    ],
)
def test_what_cannot_be_honoured_is_refused_before_training(data, tmp_path, flags, message):
    assert message in error_of(train(data, tmp_path, flags, "--max-update 1", fails=True))
    assert not list(tmp_path.glob("*.pt"))


def test_another_criterion_is_refused(data):
    printed = fairseq("train", data, PLUGIN, SMALL_MGNMT, OPTIMISATION, fails=True)
    assert "needs --criterion mirror_elbo or a subclass, not cross_entropy" in error_of(printed)


def test_counted_embeddings_begin_a_run_and_never_replace_what_it_learnt(data, tmp_path):
    flags = f"{PLAIN} --counted-embeddings all --softmax-samples 8 --disable-validation --lr 1e-9"
    assert "counted embeddings from" in train(data, tmp_path, flags, "--max-update 1")
    assert "counted embeddings from" not in train(data, tmp_path, flags, "--max-update 2")
    model = load_model(tmp_path / "checkpoint_last.pt")
    words = {}
    for language, vocabulary in model.vocabularies.items():
        rows = [vocabulary.symbols.index(f"{language}{n}") for n in range(10)]
        words[language] = torch.nn.functional.normalize(
            model.network.embedding(language).weight[rows]
        )
    nearest = (words["de"] @ words["en"].T).argmax(1)
    assert nearest.eq(torch.arange(10)).sum() >= 8
