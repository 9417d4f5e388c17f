"""Sentences a second through `mgnmt serve`, for one client and for sixteen."""

import asyncio
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import aiohttp

from benchmarks.setting import Setting
from mgnmt_fairseq.text.files import read_lines

_CLIENTS = (1, 16)
_MOST_SENTENCES = 320  # a lone client is slow


def run(setting: Setting, rounds: int, count: int) -> None:
    lines = read_lines(setting.folder / f"text/valid.{setting.direction.source}")
    sentences = list(dict.fromkeys(lines))[: min(count, _MOST_SENTENCES)]
    command = [str(Path(sys.executable).with_name("mgnmt")), "serve", str(setting.folder)]
    command += ["--port=0", *["--cpu"] * (setting.device == "cpu")]
    print(f"\nServing {len(sentences)} sentences, one a request; median of {rounds} rounds")
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            url = server.stdout.readline().strip() or sys.exit("the server did not start")
            asyncio.run(_compare(url, setting.direction, sentences, rounds))
        finally:
            server.terminate()


async def _compare(url: str, direction: Sequence[str], lines: Sequence[str], rounds: int) -> None:
    await _ask(url, direction, lines, max(_CLIENTS))  # fills the caches for both alike
    speeds: dict[int, list[float]] = {clients: [] for clients in _CLIENTS}
    alone: list[str] = []
    changed = swapped = 0
    for _ in range(rounds):
        for clients in _CLIENTS:
            start = time.perf_counter()
            answers = await _ask(url, direction, lines, clients)
            speeds[clients].append(len(lines) / (time.perf_counter() - start))
            alone = alone or answers
            others = [answer for answer, own in zip(answers, alone, strict=True) if answer != own]
            changed, swapped = changed + len(others), swapped + sum(a in alone for a in others)
    one, many = (statistics.median(speeds[clients]) for clients in _CLIENTS)
    for clients, each in speeds.items():
        spread = f"{min(each):.0f} to {max(each):.0f}"
        print(f"{clients:2} at once: {statistics.median(each):5.0f} sentences a second ({spread})")
    print(f"ratio {many / one:.1f}; all {len(lines) * rounds * len(_CLIENTS):,} requests answered")
    print(f"{changed} answers differ from a lone client's, and {swapped} are another sentence's")


async def _ask(url: str, direction: Sequence[str], lines: Sequence[str], clients: int) -> list[str]:
    """Each client sends the next sentence when it has its last answer. A lost one is an error."""
    waiting, answers = iter(lines), {}
    fields = dict(zip(("source", "target"), direction, strict=True))

    async def client() -> None:
        async with aiohttp.ClientSession(raise_for_status=True) as session:
            for line in waiting:
                async with session.post(f"{url}translate", json={"q": line, **fields}) as response:
                    answers[line] = (await response.json())["translatedText"]

    await asyncio.gather(*(client() for _ in range(clients)))
    return [answers[line] for line in lines]
