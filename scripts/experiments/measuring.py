"""Training a row's model and translating with it, unless that is done already."""

import json
import random
import re
import shlex
import subprocess
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import torch

from mgnmt_fairseq.atomic import replacing
from mgnmt_fairseq.pipeline.evaluate import read_pairs
from mgnmt_fairseq.pipeline.model_folder import RECORD, Manifest
from mgnmt_fairseq.pipeline.one_way import open_ways
from mgnmt_fairseq.pipeline.run_state import RunState

from .catalogue import Model, Row


@dataclass(frozen=True)
class Measurement:
    outputs: dict[str, list[str]]  # by target language
    core_minutes: float
    seconds_a_thousand: float  # sentences, on one thread


@dataclass(frozen=True)
class Bench:
    data: Path
    work: Path
    languages: Sequence[str]
    split: str
    extra_flags: Sequence[str]

    def texts(self) -> dict[str, list[str]]:
        pairs = read_pairs(self.data / self.split, self.languages, None)
        return {name: [pair[side] for pair in pairs] for side, name in enumerate(self.languages)}

    def stored(self, row: Row) -> Measurement | None:
        path = self._path(row)
        return Measurement(**json.loads(path.read_bytes())) if path.exists() else None

    def measure(self, row: Row) -> None:
        folder = self.work / row.model.name
        if not (folder / RECORD).exists():
            self._train(row.model, folder)
        torch.set_num_threads(1)
        manifest, texts = Manifest.read(folder), self.texts()
        outputs, seconds, chance = {}, 0.0, random.Random(0)
        for source, way in open_ways(folder, manifest, "cpu").items():
            decoder = way.decoder({**manifest.decoding[source].settings, **row.settings})
            lines = [
                " ".join(word for word in line.split() if chance.random() >= row.dropped_words)
                for line in texts[source]
            ]
            began = time.process_time()
            found = way.translate([way.source.encode(line) for line in lines], decoder)
            seconds += time.process_time() - began
            outputs[way.direction.target] = [
                way.target.decode(t.candidates[0].tokens) for t in found
            ]
        core_minutes = RunState.read(folder).seconds / 60 * row.model.threads
        result = Measurement(
            outputs, core_minutes, 1000 * seconds / sum(map(len, outputs.values()))
        )
        self._path(row).parent.mkdir(exist_ok=True)
        with replacing(self._path(row)) as file:
            file.write(json.dumps(asdict(result)).encode())

    def _train(self, model: Model, folder: Path) -> None:
        command = ["mgnmt", "train", "--langs", ",".join(self.languages), "--out", str(folder)]
        command += ["--train", str(self.data / "train"), "--valid", str(self.data / "valid")]
        for language in self.languages:
            for path in sorted(self.data.glob(f"mono.{language}*"))[:1]:
                command += ["--mono", f"{language}={path}"]
        command += shlex.split(f"--minutes {model.minutes} --threads {model.threads} {model.flags}")
        subprocess.run([*command, *self.extra_flags], check=True)

    def _path(self, row: Row) -> Path:
        variant = json.dumps([row.settings, row.dropped_words])
        name = re.sub(r"[^\w.]+", "-", f"{row.model.name}{variant}{self.split}")
        return self.work / "measured" / f"{name}.json"
