"""The baseline of time to quality: stock fairseq, on the pairs and then with back-translation."""

import json
import os
import shlex
import subprocess
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import click
import torch
from fairseq.data.data_utils import post_process

from mgnmt_fairseq.decoding.search import per_token
from mgnmt_fairseq.store.checkpoints import mean_weights, updates_in
from mgnmt_fairseq.text.scoring import bleu_for

SCORE_EVERY = 250  # updates

_PREPARE = Path(__file__).parents[2] / "examples/prepare.sh"
_SAVE_EVERY, _AVERAGED = 50, 5
# A small Transformer as the literature on little text trains it. No time goes on validation.
_TRAINING = f"""
    --arch transformer --encoder-layers 3 --decoder-layers 3 --share-all-embeddings
    --encoder-embed-dim 128 --encoder-ffn-embed-dim 256 --encoder-attention-heads 4
    --decoder-attention-heads 4 --encoder-normalize-before --decoder-normalize-before
    --criterion label_smoothed_cross_entropy --label-smoothing 0.1
    --optimizer adam --adam-betas '(0.9, 0.98)' --lr-scheduler inverse_sqrt
    --max-tokens 2048 --save-interval-updates {_SAVE_EVERY} --disable-validation
"""
_ON_PAIRS = "--dropout 0.25 --lr 0.005 --warmup-updates 500"
_WITH_PSEUDO_PAIRS = "--dropout 0.15 --lr 0.003 --warmup-updates 300"
_COPIES_OF_REAL_PAIRS = 2
_LENGTH_LIMIT = "--max-len-a 2 --max-len-b 10"
_LENGTH_PENALTIES = (0.6, 0.8, 1.0, 1.2, 1.5, 2.0)
_ON_ONE_CORE = "--cpu --num-workers 0 --required-batch-size-multiple 1"

_updates_in = cache(updates_in)


class Point(NamedTuple):
    core_minutes: float
    bleu: float


class _Candidate(NamedTuple):
    total: float
    subwords: str

    def score(self, length_penalty: float) -> float:
        with_end = len(self.subwords.split()) + 1
        return per_token(self.total, with_end, length_penalty)


@dataclass(frozen=True)
class Stock:
    """One Transformer for each direction. Only training and back-translating count as its time."""

    text: Path
    work: Path
    references: Mapping[str, Sequence[str]]  # keyed by language

    def on_pairs(self, updates: int) -> list[Point]:
        if not (self.work / "prepared").exists():
            _run(_PREPARE, self.text, self._data, *self.references)
            (self.work / "prepared").touch()
        curves = (
            self._curve(self._data, self.work / f"{x}-{y}", x, y, updates, _ON_PAIRS)
            for x, y in self._directions
        )
        return _together(*curves)

    def with_back_translation(self, teacher_updates: int, updates: int) -> list[Point]:
        """Each model of `on_pairs` translates for the other direction, and then trains on."""
        self.on_pairs(teacher_updates)
        folder, curves, translating = self.work / f"after-{teacher_updates}", [], 0.0
        folder.mkdir(exist_ok=True)
        for x, y in self._directions:
            _average(self.work / f"{x}-{y}", teacher_updates, folder / f"{x}-{y}.pt")
        for x, y in self._directions:
            data = folder / f"data.{x}-{y}"
            translating += self._add_pseudo_pairs(folder / f"{y}-{x}.pt", x, y, data)
            start = shlex.join(["--finetune-from-model", str(folder / f"{x}-{y}.pt")])
            flags = f"{_WITH_PSEUDO_PAIRS} {start}"
            curves.append(self._curve(data, folder / f"{x}-{y}", x, y, updates, flags))
        # A checkpoint's training time already includes that of the model that it began from.
        return [Point(translating + minutes, bleu) for minutes, bleu in _together(*curves)]

    @property
    def _data(self) -> Path:
        return self.work / "data"

    @property
    def _directions(self) -> list[tuple[str, str]]:
        first, second = self.references
        return [(first, second), (second, first)]

    def _add_pseudo_pairs(self, teacher: Path, source: str, target: str, data: Path) -> float:
        """Binarise real and pseudo pairs in `data`, and return the minutes of translating."""
        record, subwords = data / "minutes.json", self._data / "subwords"
        if record.exists():
            return float(record.read_text())
        mono, began = subwords / f"mono.{target}", time.monotonic()
        flags = f"--beam 1 --buffer-size 10000 --batch-size 256 {_LENGTH_LIMIT}"
        model = _arguments(self._data, target, source, flags)
        printed = _run("fairseq-interactive", *model, "--path", teacher, "--input", mono)
        minutes = (time.monotonic() - began) / 60

        pseudo = {
            source: "".join(f"{best.subwords}\n" for best, *_ in _candidates(printed)),
            target: mono.read_text(encoding="utf-8"),
        }
        data.mkdir(exist_ok=True)
        for language, text in pseudo.items():
            real = (subwords / f"train.{language}").read_text(encoding="utf-8")
            mixed = _COPIES_OF_REAL_PAIRS * real + text
            (data / f"mixed.{language}").write_text(mixed, encoding="utf-8")
        _run(
            *("fairseq-preprocess", "-s", source, "-t", target, "--destdir", data),
            *("--trainpref", data / "mixed", "--validpref", subwords / "valid"),
            *("--srcdict", subwords / "dict.txt", "--tgtdict", subwords / "dict.txt"),
        )
        record.write_text(str(minutes))
        return minutes

    def _curve(
        self, data: Path, folder: Path, source: str, target: str, updates: int, flags: str
    ) -> list[Point]:
        records = [folder / f"{n}.json" for n in range(SCORE_EVERY, updates + 1, SCORE_EVERY)]
        if not (records[-1].exists() or updates in _checkpoints(folder)):
            flags = f"{_TRAINING} {flags} --max-update {updates}"
            _run("fairseq-train", *_arguments(data, source, target, flags), "--save-dir", folder)
        for record in (record for record in records if not record.exists()):
            seconds = _average(folder, int(record.stem), folder / "mean.pt")
            bleu = self._tuned_bleu(folder / "mean.pt", source, target)
            record.write_text(json.dumps(Point(seconds / 60, bleu)))
        return [Point(*json.loads(record.read_text())) for record in records]

    def _tuned_bleu(self, checkpoint: Path, source: str, target: str) -> float:
        """Valid BLEU at beam 5 and the best length penalty, which our own tuning chooses too."""
        flags = f"--gen-subset valid --nbest 5 --lenpen 0 --batch-size 64 {_LENGTH_LIMIT}"
        model = _arguments(self._data, source, target, flags)
        found = _candidates(_run("fairseq-generate", *model, "--path", checkpoint))

        def bleu_at(penalty: float) -> float:
            best = (max(each, key=lambda it: it.score(penalty)) for each in found)
            outputs = [post_process(each.subwords, "sentencepiece") for each in best]
            return bleu_of(outputs, self.references[target], target)

        return max(map(bleu_at, _LENGTH_PENALTIES))


def bleu_of(outputs: Sequence[str], references: Sequence[str], language: str) -> float:
    return bleu_for(language, references).score(outputs, references).value


def _arguments(data: Path, source: str, target: str, flags: str) -> list[str]:
    return [str(data), "-s", source, "-t", target, *shlex.split(f"{_ON_ONE_CORE} {flags}")]


def _run(*command: str | Path) -> str:
    # fairseq pickles its settings into the checkpoints, which this benchmark has made itself.
    environment = os.environ | {"TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "1"}
    done = subprocess.run(command, capture_output=True, encoding="utf-8", env=environment)
    if done.returncode:
        raise click.ClickException(f"{command[0]} failed:\n{done.stderr}")
    return done.stdout


def _candidates(printed: str) -> list[list[_Candidate]]:
    """The scores and subwords that fairseq has printed for each sentence, in the input's order."""
    found = defaultdict(list)
    for line in printed.split("\n"):
        if line.startswith("H-"):
            number, score, subwords = line.removeprefix("H-").split("\t")
            found[int(number)].append(_Candidate(float(score), subwords))
    return [found[number] for number in sorted(found)]


def _checkpoints(folder: Path) -> dict[int, Path]:
    """Keyed by their updates, which the name of one at the end of an epoch does not give."""
    return {_updates_in(path): path for path in folder.glob("checkpoint*[0-9].pt")}


def _average(folder: Path, updates: int, destination: Path) -> float:
    """Save the mean of the last checkpoints up to `updates`, and return their training seconds."""
    paths, numbers = _checkpoints(folder), range(updates, 0, -_SAVE_EVERY)[:_AVERAGED]
    states = [torch.load(paths[number], weights_only=False) for number in numbers]
    mean = mean_weights([state["model"] for state in states])
    torch.save(states[0] | {"model": mean}, destination)
    return float(states[0]["extra_state"]["previous_training_time"])


def _together(there: Sequence[Point], back: Sequence[Point]) -> list[Point]:
    """The time that both directions take, with the mean of their scores."""
    return [
        Point(one.core_minutes + other.core_minutes, (one.bleu + other.bleu) / 2)
        for one, other in zip(there, back, strict=True)
    ]
