"""Training on several processes."""

import re
import socket
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
from torch.testing import assert_close

from tests.support import hooks
from tests.support.checkpoints import weights
from tests.support.commands import PLAIN, SMALL_MGNMT, error_of, logs, train


def train_on_two(data, folder, *flags):
    """Without the settings that CPU ranks need. Return the log, and each one's weights."""
    folder.mkdir(exist_ok=True)
    meeting = folder / f"meeting{len(list(folder.iterdir()))}"
    meeting.unlink(missing_ok=True)
    shared = f"--distributed-world-size 2 --distributed-init-method file://{meeting}"

    def run(rank):
        before = partial(hooks.record_weights, folder / f"rank{rank}")
        return train(data, folder, *flags, shared, "--distributed-rank", rank, before=before)

    with ThreadPoolExecutor() as pool:
        log, _ = pool.map(run, (0, 1))
    return log, [torch.load(folder / f"rank{rank}") for rank in (0, 1)]


@pytest.mark.slow
def test_two_ranks_go_through_both_phases_and_a_resume(data, tmp_path):
    flags = (
        f"{SMALL_MGNMT} --dropout 0.1 --update-freq 2 --num-workers 1 --max-tokens 340 --eval-bleu "
        "--mono-start-update 5 --mono-langs en --teacher-refresh pass --optimizer mirror_muon"
    )
    log, (whole, _) = train_on_two(data, tmp_path / "whole", flags, "--max-update 12")
    assert int(re.search(r"parallel text: 600 lines in (\d+) batches", log)[1]) % 2 == 1
    train_on_two(data, tmp_path / "parts", flags, "--max-update 7")
    log, ranks = train_on_two(data, tmp_path / "parts", flags, "--max-update 12")
    assert "@ 7 updates" in log
    assert_close(ranks, [whole, whole], atol=0, rtol=0)


def test_two_ranks_equal_one_with_twice_the_accumulation(data, tmp_path):
    """Monolingual text in one language leaves a translator out of some updates."""
    flags = f"{PLAIN} --translators all --mono-langs en --mono-start-update 4 --max-update 10"
    train_on_two(data, tmp_path / "two", flags)
    train(data, tmp_path / "one", flags, "--update-freq 2")
    assert_close(weights(tmp_path / "two"), weights(tmp_path / "one"), atol=1e-3, rtol=0)

    for folder in ("one", "two"):
        log = train(data, tmp_path / folder, flags, "--update-freq 2 --max-update 13")
    assert "the run had 2 ranks" in log
    assert_close(weights(tmp_path / "two"), weights(tmp_path / "one"), atol=2e-3, rtol=0)


def test_two_ranks_train_z_and_the_lms_in_the_same_updates(data, tmp_path):
    flags = f"{SMALL_MGNMT} --elbo-share 0.25 --mono-ratio 3 --log-interval 1 --max-update 16"
    log, ranks = train_on_two(data, tmp_path, flags)
    assert 3 <= sum("kl" in step for step in logs(log, "train_inner")) <= 5
    assert_close(*ranks, atol=0, rtol=0)


def test_ranks_keep_one_clock(data, tmp_path):
    flags = "--lr-scheduler mirror_budget --budget-minutes 0.02 --warmup-updates 0"
    log, ranks = train_on_two(data, tmp_path, PLAIN, flags)
    assert logs(log, "train")[-1]["progress"] == 1
    assert_close(*ranks, atol=0, rtol=0)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--ddp-backend slowmo", "--ddp-backend slowmo cannot be honoured"),
        ("--zero-sharding os", "--zero-sharding os cannot be honoured"),
        ("--distributed-world-size 2", "start each rank yourself"),
    ],
)
def test_wrong_settings_are_refused_by_name(data, tmp_path, flags, message):
    assert message in error_of(train(data, tmp_path, PLAIN, flags, fails=True))


def test_shards_are_read_as_one_text(data, tmp_path):
    log = train(f"{data}:{data}", tmp_path, SMALL_MGNMT, "--max-update 2")
    assert "parallel text: 1,200 lines" in log
    assert "monolingual en text: 1,600 lines" in log


def test_the_ranks_of_torchrun_train_together(data, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def run(rank, flags="--max-update 2", **more):
        before = partial(hooks.as_under_torchrun, rank, port)
        return train(data, tmp_path, PLAIN, flags, before=before, **more)

    with ThreadPoolExecutor() as pool:
        log, _ = pool.map(run, (0, 1))
    assert "training on 2 devices" in log
    assert "torchrun has started 2" in error_of(run(0, "--distributed-world-size 3", fails=True))
