"""Time and memory of fairseq's own commands as the text grows tenfold. Needs Linux."""

import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from fairseq.data.indexed_dataset import MMapIndexedDataset

from benchmarks.setting import Setting, shape_flags
from mgnmt_fairseq.prepare.fairseq_commands import PLUGIN


def run(setting: Setting) -> None:
    source, target = languages = setting.direction
    plugin = [*PLUGIN.split(), "-s", source, "-t", target]
    print("\nScale: memory is the peak that is not mapped from files")
    for times in (1, 10, 100):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            for language in languages:
                shutil.copy(setting.data / f"dict.{language}.txt", folder)
            stems = [f"train.{language}-None.{language}" for language in languages]
            lines = sum(_repeat(setting.data / stem, folder / stem, times) for stem in stems)
            training = [
                *(*shape_flags(setting.config), "--criterion=mirror_elbo"),
                *("--mono-only", f"--finetune-from-model={setting.checkpoint.path}", "--no-save"),
                *("--optimizer=adam", "--lr=1e-6", "--max-update=10", "--disable-validation"),
                *(f"--max-tokens={setting.max_tokens}", f"--save-dir={folder}"),
            ]
            figures = _watch("train", [name, *plugin, *training], "Start iterating over samples")
            print(f"training on {lines:,} monolingual lines: {figures}")
            if times <= 10:
                (index,) = setting.data.glob(f"valid.*-*.{source}.idx")
                stem = f"test.{source}-{target}.{source}"
                lines = _repeat(index.with_suffix(""), folder / stem, times)
                decoding = [f"--path={setting.checkpoint.path}", "--batch-size=64"]
                figures = _watch("generate", [name, *plugin, *decoding], f"{stem}\n")
                print(f"translating {lines:,} lines: {figures}")


def _repeat(original: Path, copy: Path, times: int) -> int:
    text = MMapIndexedDataset(str(original))
    Path(f"{copy}.bin").write_bytes(Path(f"{original}.bin").read_bytes() * times)
    with MMapIndexedDataset.Index.writer(f"{copy}.idx", text._index.dtype) as index:
        index.write(np.tile(text.sizes, times).tolist())
    return len(text) * times


def _watch(command: str, flags: list[str], started_when: str) -> str:
    executable = Path(sys.executable).with_name(f"fairseq-{command}")
    with tempfile.NamedTemporaryFile("r") as log, open(log.name, "w") as sink:
        begin, started, peak = time.perf_counter(), 0.0, 0
        arguments = [str(executable), *flags, "--cpu", "--num-workers=0"]
        process = subprocess.Popen(arguments, stdout=sink, stderr=sink)
        while process.poll() is None:
            for line in Path(f"/proc/{process.pid}/status").read_text().splitlines():
                if line.startswith("RssAnon"):
                    peak = max(peak, int(line.split()[1]))
            if not started and started_when in Path(log.name).read_text():
                started = time.perf_counter()
            time.sleep(0.05)
        if process.returncode:
            sys.exit(log.read())
    work = time.perf_counter() - started
    return f"start-up {started - begin:.1f} s, then {work:.1f} s, {peak / 1024:.0f} MB"
