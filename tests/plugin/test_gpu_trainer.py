"""The trainer that a GPU gets, checked without one."""

import pytest
import torch
from torch.optim import adam

from mgnmt_fairseq.plugin.criterion import Batch
from mgnmt_fairseq.plugin.gpu_trainer import suits_gpu_trainer
from mgnmt_fairseq.training.fixed_updates import FixedShapeUpdates, in_fixed_shape
from mgnmt_fairseq.training.muon import Muon
from tests.support import hooks, tiny
from tests.support.commands import PLAIN, SMALL, error_of, logs, train
from tests.support.in_process import build


@pytest.mark.skipif(torch.__version__ < "2.7", reason="fused AdamW refuses the meta device")
@pytest.mark.parametrize(
    "flags",
    [
        "mgnmt_tiny --positions local",
        "mirror_rnmt_tiny",
        "mirror_transformer_tiny --gated-fusion",
    ],
)
def test_an_update_never_waits_for_the_device(data, monkeypatch, flags):
    """On the meta device a tensor has no values, so any attempt to read one fails."""
    monkeypatch.setattr(adam, "_device_dtype_check_for_fused", lambda *_: None)
    fused = torch._fused_adamw_  # the meta device has this kernel only for a rate on the host
    monkeypatch.setattr(torch, "_fused_adamw_", lambda *a, lr, **k: fused(*a, lr=0.01, **k))
    task, model, criterion = build(data, f"{flags} {SMALL * ('rnmt' not in flags)}")
    criterion.anneal_updates, criterion.word_dropout = 10, 0.1
    example = task.examples.complete({"de": tiny.batch(3, 1), "en": tiny.batch(2, 2)})
    weights = [weight for weight in model.to("meta").parameters() if weight.requires_grad]
    matrices, others = ([w for w in weights if (w.dim() == 2) == side] for side in (True, False))

    def objective(example, dropout_scale):
        return criterion(model, Batch([example], dropout_scale))

    updates = FixedShapeUpdates(objective, weights, weights, Muon(matrices, others, 0.9), 1)
    updates.accumulate(in_fixed_shape(example, 4, 16, None), 0.5)
    norm = updates.step(rate=0.01)
    assert all(weight.grad is not None for weight in weights)
    with pytest.raises(RuntimeError, match="meta"):
        float(norm)


def test_it_trains_and_logs_as_fairseqs_trainer_does(data, transformers, tmp_path):
    flags = (
        f"{PLAIN} --translators all --finetune-from-model {transformers} --optimizer mirror_muon "
        "--mono-ratio 1 --teacher-refresh never --update-freq 3 --log-interval 4 --max-update 10"
    )
    usual = train(data, tmp_path / "usual", flags)
    fixed = train(data, tmp_path / "fixed", flags, before=hooks.train_as_on_a_gpu)
    for tag in ("train_inner", "train", "valid"):
        for found, expected in zip(logs(fixed, tag), logs(usual, tag), strict=True):
            assert found.keys() == expected.keys()
            for key in found.keys() - {"wps", "ups", "wall", "train_wall"}:
                assert found[key] == pytest.approx(expected[key], abs=0.01), (tag, key)


@pytest.mark.parametrize("extended", ["task", "criterion"])
def test_the_code_of_an_extension_is_never_captured_in_a_graph(data, monkeypatch, extended):
    task, *_ = build(data, "mgnmt_tiny --optimizer mirror_muon --distributed-world-size 1")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert suits_gpu_trainer(task.run)
    task.run[extended]["_name"] = "mine"
    assert not suits_gpu_trainer(task.run)


def test_running_out_of_device_memory_names_the_remedy(data, tmp_path):
    before = hooks.run_out_of_device_memory
    printed = train(data, tmp_path, PLAIN, "--max-update 2", before=before, fails=True)
    assert "too little memory for batches of 400 tokens: halve --max-tokens" in error_of(printed)
