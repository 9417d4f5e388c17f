"""What differs on Windows, tried by setting the values that differ."""

import os
import sys

import pytest

from mgnmt_fairseq.prepare.fairseq_commands import keep_ranks_on_loopback
from mgnmt_fairseq.store.folders import claim


def test_only_the_platforms_own_separator_is_refused_in_a_path(tmp_path, monkeypatch):
    for separator, other in (":;", ";:"):
        monkeypatch.setattr(os, "pathsep", separator)
        with claim(tmp_path / f"C{other}model"):
            assert (tmp_path / f"C{other}model").is_dir()
        with (
            pytest.raises(ValueError, match="as two paths"),
            claim(tmp_path / f"C{separator}model"),
        ):
            pass


@pytest.mark.parametrize(
    ("platform", "name"), [("linux", "lo"), ("darwin", "lo0"), ("win32", None)]
)
def test_gloo_is_given_an_interface_that_the_platform_has(monkeypatch, platform, name):
    monkeypatch.delenv("GLOO_SOCKET_IFNAME")
    monkeypatch.setattr(sys, "platform", platform)
    keep_ranks_on_loopback()
    assert os.environ.get("GLOO_SOCKET_IFNAME") == name
