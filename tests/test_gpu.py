"""A GPU against the CPU. The tests of `mgnmt` use a GPU too, if there is one."""

import copy
from dataclasses import replace

import pytest
import torch

from mgnmt_fairseq.training.elbo import Elbo, joint_terms
from mgnmt_fairseq.training.fixed_updates import CudaGraphs
from tests.support import hooks, tiny
from tests.support.checkpoints import weights
from tests.support.commands import (
    PLAIN,
    SMALL_LM,
    SMALL_MGNMT,
    accuracy,
    generate,
    logs,
    scores,
    texts,
    train,
)
from tests.support.objectives import training_without_dropout

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

GPU = "--distributed-world-size 1"
PRECISIONS = ["", "--bf16", "--amp", "--fp16 --fp16-init-scale 1"]


@pytest.mark.parametrize("local", [False, True])
def test_the_loss_and_its_gradients_are_those_of_the_cpu(monkeypatch, local):
    monkeypatch.setattr(torch, "randn_like", torch.ones_like)  # each device has its own draws
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    network = training_without_dropout(tiny.mgnmt(config=replace(tiny.STACK, local=local)))
    sentences = {"de": tiny.batch(5, 2, 7), "en": tiny.batch(3, 6, 1)}

    def loss_and_gradients(device):
        moved = copy.deepcopy(network).to(device)
        batch = {language: tokens.to(device) for language, tokens in sentences.items()}
        loss = Elbo(label_smoothing=0.1)(moved, batch, joint_terms(moved)).total
        return [loss, *torch.autograd.grad(loss, list(moved.parameters()))]

    found, expected = loss_and_gradients("cuda"), loss_and_gradients("cpu")
    torch.testing.assert_close(found, expected, check_device=False, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--beam 1 --em-iterations 0",
        "--latent-samples 2 --rerank-kl-weight 1 --rerank-source-lm-weight 1",
        "--prefix-size 1 --no-repeat-ngram-size 2",
        "--score-reference",
    ],
)
def test_the_translations_are_those_of_the_cpu(data, mgnmt, flags):
    found, expected = generate(data, mgnmt, flags, device=GPU), generate(data, mgnmt, flags)
    assert texts(found) == texts(expected)
    assert scores(found) == pytest.approx(scores(expected), abs=0.01)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_model_of_the_cpu_goes_on_learning_and_comes_back(data, mgnmt, tmp_path, precision):
    flags = (
        f"--finetune-from-model {mgnmt} --word-dropout 0 --optimizer mirror_muon --eval-bleu "
        f"--teacher-refresh never --pseudo-search beam {precision}"
    )
    train(data, tmp_path, SMALL_MGNMT, flags, "--max-update 6", device=GPU)
    printed = train(data, tmp_path, SMALL_MGNMT, flags, "--max-update 12", device=GPU)
    assert "Loaded checkpoint" in printed and "gb_free" in printed
    assert logs(printed, "valid")[-1]["bleu"] > 90
    checkpoint = tmp_path / "checkpoint_last.pt"
    assert accuracy(generate(data, checkpoint, precision, device=GPU)) > 0.9
    assert accuracy(generate(data, checkpoint)) > 0.9


def test_a_graph_is_captured_once_for_each_shape_and_replayed_on_new_inputs():
    graphs, calls = CudaGraphs(torch.device("cuda")), []

    def doubled(x):
        calls.append(len(x))
        return 2 * x

    inputs = [torch.rand(size) for size in (3, 5) * 4]
    outputs = [graphs.run("doubled", doubled, x) for x in inputs]
    torch.testing.assert_close(outputs, [2 * x for x in inputs], check_device=False)
    assert calls == [3, 5, 3, 5]


@pytest.mark.parametrize(
    "flags",
    [
        f"{PLAIN} --translators all --finetune-from-model {{}} --mono-ratio 1 "
        "--teacher-refresh never",
        "--arch mirror_rnmt_tiny --encoder-embed-dim 32 --dropout 0 --mono-ratio 0",
        SMALL_LM,
    ],
    ids=["back-translation", "recurrent", "language model"],
)
def test_the_gpus_trainer_trains_as_fairseqs_trainer_does(data, transformers, tmp_path, flags):
    flags = flags.format(transformers)
    flags += " --optimizer mirror_muon --lr 0.002 --log-interval 10 --max-update 60"
    usual = train(data, tmp_path / "usual", flags, "--stock-trainer", device=GPU)
    ours = train(data, tmp_path / "ours", flags, device=GPU)
    for found, expected in zip(*(logs(each, "train_inner") for each in (ours, usual)), strict=True):
        for key in ("loss", "gnorm", "wpb", "lr"):
            assert found[key] == pytest.approx(expected[key], rel=0.03), key


@pytest.mark.parametrize("precision", ["", "--bf16"])
def test_no_update_waits_for_the_gpu_between_log_lines(data, tmp_path, precision):
    flags = f"{SMALL_MGNMT} --optimizer mirror_muon --mono-ratio 0 --dropout 0.1 --max-update 150"
    printed = train(data, tmp_path, flags, precision, device=GPU, before=hooks.forbid_waiting)
    first, *_, last = logs(printed, "train_inner")
    assert last["nll_loss"] < first["nll_loss"] / 2


def test_a_run_resumes_with_the_same_noise_and_momentum(data, tmp_path):
    flags = f"{SMALL_MGNMT} --optimizer mirror_muon --mono-ratio 0 --dropout 0.1"
    train(data, tmp_path / "whole", flags, "--max-update 40", device=GPU)
    for updates in (25, 40):
        train(data, tmp_path / "parts", flags, f"--max-update {updates}", device=GPU)
    found, expected = (
        weights(tmp_path / run, "network.translators.[de-en].decoder.layers.0.feed_forward")
        for run in ("parts", "whole")
    )
    torch.testing.assert_close(found, expected, atol=2e-3, rtol=0)
