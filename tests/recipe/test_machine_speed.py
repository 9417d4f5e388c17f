"""The speed probe, under a clock that the test moves."""

import itertools

import pytest
import torch

from mgnmt_fairseq.networks.kernels.cpu import usable_cores
from mgnmt_fairseq.recipe.plan import sizing


def measured(monkeypatch, seconds_a_pass):
    clock = itertools.count(step=seconds_a_pass)
    monkeypatch.setattr(sizing.time, "perf_counter", lambda: next(clock))
    return sizing.of_a_core()


def test_the_speed_follows_the_clock_but_not_its_jitter(monkeypatch):
    usual, jittery, slow = (measured(monkeypatch, seconds) for seconds in (0.03, 0.031, 0.12))
    assert usual == jittery == pytest.approx(4 * slow)


def test_a_burst_of_speed_does_not_count(monkeypatch):
    steady = measured(monkeypatch, 0.04)
    clock = itertools.accumulate(itertools.chain([0.01] * 4, itertools.repeat(0.04)))
    monkeypatch.setattr(sizing.time, "perf_counter", lambda: next(clock))
    assert sizing.of_a_core() == steady


def test_measuring_leaves_the_threads_and_the_random_state_alone():
    threads, state = torch.get_num_threads(), torch.get_rng_state()
    torch.set_num_threads(2)
    try:
        sizing.of_a_core()
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(threads)
    assert torch.equal(torch.get_rng_state(), state)


def test_a_cpu_quota_limits_the_cores(monkeypatch):
    """joblib reads this variable where it reads the quota and the affinity."""
    monkeypatch.setattr(torch, "get_num_threads", lambda: 64)
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    assert usable_cores() == 1
