"""Training a row's model and translating with it, unless that is done already."""

import json
import random
import re
import shlex
import subprocess
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import torch

from mgnmt_fairseq.atomic import replacing
from mgnmt_fairseq.inference.evaluate import read_pairs
from mgnmt_fairseq.inference.token_translator import open_directions
from mgnmt_fairseq.prepare.sources import digest
from mgnmt_fairseq.recipe.plan.systems import SYSTEMS
from mgnmt_fairseq.recipe.run.state import RunState
from mgnmt_fairseq.store.folders import require_same
from mgnmt_fairseq.store.model_folder import RECORD, Manifest

from .catalogue import Model, Row

_TIMED_SENTENCES = 300  # in each direction, when a GPU has translated the rest
_COST_OF_INNER_LMS = 1.05  # with z, over a whole run: they slow only one short stage


@dataclass(frozen=True)
class Measurement:
    outputs: dict[str, list[str]]  # by target language
    core_minutes: float
    seconds_a_thousand: float  # sentences, on one thread of the CPU
    updates: int | None = None  # where they, and not the clock, ended the training


@dataclass(frozen=True)
class Bench:
    data: Path
    domain: Path | None
    work: Path
    languages: Sequence[str]
    split: str
    extra_flags: Sequence[str]
    updates_a_minute: float | None = None  # of one core

    def require_own_work(self) -> None:
        """Results are stored by name, so a folder must never be used for other text or flags."""
        shared: dict[str, object] = {
            "DATA": _digests(self.data),
            "--langs": self.languages,
            "flags": self.extra_flags,
        }
        if self.updates_a_minute:
            shared["--updates-a-minute"] = self.updates_a_minute
        domain = {"--domain": _digests(self.domain)} if self.domain else None
        self.work.mkdir(parents=True, exist_ok=True)
        for name, setting in (("setting.json", shared), ("domain.json", domain)):
            path = self.work / name
            if setting and path.exists():
                require_same(self.work, "results", json.loads(path.read_bytes()), setting)
            elif setting:
                with replacing(path) as file:
                    file.write(json.dumps(setting).encode())

    def texts(self, in_domain: bool = False) -> dict[str, list[str]]:
        pairs = read_pairs(self._folder(in_domain) / self.split, self.languages, None)
        return {name: [pair[side] for pair in pairs] for side, name in enumerate(self.languages)}

    def stored(self, row: Row) -> Measurement | None:
        path = self._path(row)
        return Measurement(**json.loads(path.read_bytes())) if path.exists() else None

    def measured(self, row: Row) -> Measurement:
        return self.stored(row) or self._measure(row)

    def _measure(self, row: Row) -> Measurement:
        folder = self._trained(row.model)
        torch.set_num_threads(1)
        chance = random.Random(0)
        texts = {
            language: [
                " ".join(word for word in line.split() if chance.random() >= row.dropped_words)
                for line in lines
            ]
            for language, lines in self.texts(row.in_domain).items()
        }
        has_gpu = torch.cuda.is_available() and "--cpu" not in self.extra_flags
        outputs, pace = _translate(folder, row, texts, "cuda" if has_gpu else "cpu")
        if has_gpu:
            few = {language: lines[:_TIMED_SENTENCES] for language, lines in texts.items()}
            _, pace = _translate(folder, row, few, "cpu")
        core_minutes = RunState.read(folder).seconds / 60 * row.model.threads
        result = Measurement(outputs, core_minutes, pace, self._updates(row.model))
        self._path(row).parent.mkdir(exist_ok=True)
        with replacing(self._path(row)) as file:
            file.write(json.dumps(asdict(result)).encode())
        return result

    def _trained(self, model: Model) -> Path:
        out, text = self.work / model.name, self._folder(in_domain=bool(model.base))
        if (out / RECORD).exists():
            return out
        command = ["train", "--langs", ",".join(self.languages), "--train", str(text / "train")]
        if model.base:
            command = ["adapt", str(self._trained(model.base))]
        for language in self.languages:
            for path in sorted(text.glob(f"mono.{language}*"))[:1]:
                command += ["--mono", f"{language}={path}"]
        command += ["--valid", str(text / "valid"), "--out", str(out)]
        updates = self._updates(model)
        budget = f"--max-updates {updates}" if updates else f"--minutes {model.minutes}"
        command += shlex.split(f"{budget} --threads {model.threads} {model.flags}")
        subprocess.run(["mgnmt", *command, *self.extra_flags], check=True)
        return out

    def _updates(self, model: Model) -> int | None:
        if not self.updates_a_minute:
            return None
        has_lms = any(s.has_latent and s.kind == "mixed" for s in SYSTEMS[model.system].stages)
        pace = self.updates_a_minute / (_COST_OF_INNER_LMS if has_lms else 1)
        return max(round(pace * model.minutes * model.threads), 1)

    def _folder(self, in_domain: bool) -> Path:
        return self.domain if in_domain and self.domain else self.data

    def _path(self, row: Row) -> Path:
        variant = json.dumps([row.settings, row.dropped_words]) + "domain " * row.in_domain
        name = re.sub(r"[^\w.]+", "-", f"{row.model.name}{variant}{self.split}")
        return self.work / "measured" / f"{name}.json"


def _translate(
    folder: Path, row: Row, texts: Mapping[str, Sequence[str]], device: str
) -> tuple[dict[str, list[str]], float]:
    """The outputs by target language, and the processor's seconds for a thousand of them."""
    manifest, outputs, seconds = Manifest.read(folder), {}, 0.0
    for source, translator in open_directions(folder, manifest, device).items():
        settings = {**manifest.decoding[source].settings, **row.settings}
        if not (settings.get("rerank_backward_weight") or settings.get("rerank_lm_weight")):
            settings.pop("rerank_share", None)  # the row has switched off all that was reranked by
        decoder = translator.decoder(settings)
        began = time.process_time()
        found = translator.translate(
            [translator.source.encode(line) for line in texts[source]], decoder
        )
        seconds += time.process_time() - began
        outputs[translator.direction.target] = [
            translator.target.decode(t.candidates[0].tokens) for t in found
        ]
    return outputs, 1000 * seconds / sum(map(len, outputs.values()))


def _digests(folder: Path) -> list[str]:
    return [digest(path) for path in sorted(folder.iterdir()) if path.is_file()]
