import pytest
import torch
from torch import nn

from mgnmt_fairseq.training.muon import Muon, orthogonalised


def nearest_orthogonal(x):
    left, _, right = torch.linalg.svd(x, full_matrices=False)
    return left @ right


@pytest.mark.parametrize("in_bf16", [False, True])
@pytest.mark.parametrize("scale", [1e-5, 1, 1e5])
def test_singular_values_come_near_one_and_the_directions_stay(in_bf16, scale, monkeypatch):
    monkeypatch.setattr("mgnmt_fairseq.training.muon.is_fast_in_bfloat16", lambda device: in_bf16)
    torch.manual_seed(1)
    x = scale * torch.randn(3, 8, 20) * torch.logspace(0, -1.5, 8).unsqueeze(1)
    left, _, right = torch.linalg.svd(x, full_matrices=False)
    inner = left.mT @ orthogonalised(x).float() @ right.mT
    values = inner.diagonal(dim1=1, dim2=2)
    assert values.min() > 0.65 and values.max() < 1.16
    torch.testing.assert_close(inner, values.diag_embed(), atol=0.2 if in_bf16 else 1e-3, rtol=0)


@pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="the oracle came with torch 2.9")
def test_it_follows_torchs_muon_for_matrices_and_adamw_for_the_rest(monkeypatch):
    """Each approximates the orthogonal matrix in its own way, so both are made exact here."""
    monkeypatch.setattr("mgnmt_fairseq.training.muon.orthogonalised", nearest_orthogonal)
    converging = {"ns_coefficients": (15 / 8, -10 / 8, 3 / 8), "ns_steps": 20}
    torch.manual_seed(1)
    shapes = [(16, 32), (32, 16), (8, 8), (16,)]
    ours = [nn.Parameter(torch.ones(shape)) for shape in shapes]
    theirs = [nn.Parameter(torch.ones(shape)) for shape in shapes]
    settings = {"lr": 0.1, "weight_decay": 0.1}
    optimizers = [
        Muon(ours[:3], ours[3:], momentum=0.9, **settings),
        torch.optim.Muon(
            theirs[:3], momentum=0.9, adjust_lr_fn="match_rms_adamw", **converging, **settings
        ),
        torch.optim.AdamW(theirs[3:], **settings),
    ]
    for _ in range(4):
        for one, other in zip(ours, theirs, strict=True):
            one.grad = torch.randn_like(one)
            other.grad = one.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    assert (ours[0] - 1).abs().max() > 0.1
    torch.testing.assert_close(ours, theirs, atol=0.01, rtol=0)


@pytest.mark.parametrize("rank", [0, 1, 5, 16])
def test_a_wide_matrix_gets_the_steps_of_a_square_one(rank, monkeypatch):
    """Even where squaring it loses most to rounding: in directions that it barely has."""
    monkeypatch.setattr("mgnmt_fairseq.training.muon.is_fast_in_bfloat16", lambda device: False)
    wide = torch.randn(3, 16, rank) * torch.logspace(0, -5, rank) @ torch.randn(3, rank, 48)
    square = nn.functional.pad(wide, (0, 0, 0, 32))
    expected = orthogonalised(square)[:, :16]
    torch.testing.assert_close(orthogonalised(wide), expected, atol=1e-3, rtol=0)
