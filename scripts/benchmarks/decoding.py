"""Translating the valid set: as users do, and as one plain pass over batches sorted by length."""

import importlib.util
import subprocess
import sys
import tempfile
from argparse import Namespace
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import sacrebleu
import torch
from fairseq.data import data_utils
from torch import Tensor

import mgnmt_fairseq
from benchmarks.arena import Turn, compete, report
from benchmarks.setting import Setting
from mgnmt_fairseq.decoding.config import DecodingConfig, build_decoder
from mgnmt_fairseq.networks.kernels.cpu import keep_freed_memory
from mgnmt_fairseq.networks.tokens import PAD, lengths, stack
from mgnmt_fairseq.plugin.data.corpus import CorpusFinder
from mgnmt_fairseq.prepare.prepared import TEXT

_BATCH_SIZES = {"cpu": 64, "cuda": 256}
_MGNMT = [sys.executable, "-c", "from mgnmt_fairseq.cli.main import main; main()"]

Translate = Callable[[Sequence[Tensor]], list[list[str]]]  # a batch to each output's subwords


@dataclass(frozen=True)
class Job:
    setting: Setting
    sentences: int
    exported: Path  # a folder for float32/ and int8/

    def lines(self, language: str) -> list[str]:
        text = (self.setting.folder / TEXT / f"valid.{language}").read_text(encoding="utf-8")
        return text.split("\n")[:-1][: self.sentences]

    def command(self, name: str, *flags: str) -> list[str]:
        source, target = self.setting.direction
        return [*_MGNMT, name, str(self.setting.folder), "--from", source, "--to", target, *flags]

    def pieces(self, tokens: Tensor) -> list[str]:
        return [self.setting.vocabulary.symbols[token] for token in tokens.tolist()[:-1]]


def run(setting: Setting, rounds: int, sentences: int) -> None:
    ratios = {
        "speed over stock, at fixed lengths": ("stock, fixed lengths", "ours, fixed lengths"),
        "tuned translate(), time over the plain pass": ("translate()", "ours, beam 5"),
        "mgnmt translate, time over --fast": ("mgnmt translate", "mgnmt translate --fast"),
    }
    with tempfile.TemporaryDirectory() as folder:
        job = Job(setting, sentences, Path(folder))
        contestants = {
            "stock, fixed lengths": partial(_stock, job),
            "ours, fixed lengths": partial(_ours, job, fixed_lengths=True),
            "ours, beam 5": partial(_ours, job),
            "translate()": partial(_translator, job),
            "mgnmt translate": partial(_command, job),
            "mgnmt translate --fast": partial(_command, job, "--fast"),
        }
        if importlib.util.find_spec("ctranslate2"):
            for kind in ("float32", "int8"):
                flags = ("--quantization", kind, "--out", str(job.exported / kind))
                subprocess.run(job.command("export", *flags), check=True)
                contestants[f"CTranslate2 {kind}"] = partial(_ctranslate2, job, kind)
            ratios["beam 5, speed over CTranslate2 float32"] = "CTranslate2 float32", "ours, beam 5"
        else:
            print("CTranslate2 is not installed, so it takes no part")
        records = compete(contestants, rounds)
    print(f"\nDecoding {setting.direction}: up to {sentences} valid sentences")
    report(records, ratios)


def _fixed_length(batch: Sequence[Tensor]) -> dict[str, int]:
    """Stock fairseq has no local positions, so it gets random weights and is told when to end."""
    return dict.fromkeys(("min_len", "max_len_b"), sum(map(len, batch)) // len(batch))


def _stock(job: Job) -> Turn:
    cfg, task, model = job.setting.stock()
    model.to(job.setting.device).prepare_for_inference_(cfg)

    def translate(batch: Sequence[Tensor]) -> list[list[str]]:
        generator = task.build_generator([model], Namespace(beam=5, **_fixed_length(batch)))
        tokens = data_utils.collate_tokens(batch, PAD, left_pad=True).to(job.setting.device)
        sample = {"net_input": {"src_tokens": tokens, "src_lengths": lengths(tokens)}}
        found = task.inference_step(generator, [model], sample)
        return [job.pieces(best["tokens"]) for best, *_ in found]

    return _in_batches(job, translate, is_scored=False)


def _ours(job: Job, fixed_lengths: bool = False) -> Turn:
    setting = job.setting
    torch.set_num_threads(setting.threads)
    keep_freed_memory()
    network = setting.checkpoint.network({}).to(setting.device)

    def translate(batch: Sequence[Tensor]) -> list[list[str]]:
        config = DecodingConfig(em_iterations=0)
        if fixed_lengths:
            config.min_len = config.max_len_b = _fixed_length(batch)["min_len"]
        found = build_decoder([network], setting.direction, config)(stack(batch).to(setting.device))
        return [job.pieces(each.candidates[0].tokens) for each in found]

    return _in_batches(job, translate, is_scored=not fixed_lengths)


def _ctranslate2(job: Job, kind: str) -> Turn:
    import ctranslate2

    setting = job.setting
    translator = ctranslate2.Translator(
        str(job.exported / kind), setting.device, intra_threads=setting.threads
    )

    def translate(batch: Sequence[Tensor]) -> list[list[str]]:
        found = translator.translate_batch(list(map(job.pieces, batch)), beam_size=5)
        return [result.hypotheses[0] for result in found]

    return _in_batches(job, translate, is_scored=True)


def _translator(job: Job) -> Turn:
    setting = job.setting
    torch.set_num_threads(setting.threads)
    keep_freed_memory()
    translator = mgnmt_fairseq.load(setting.folder, device=setting.device)
    work = partial(translator.translate, job.lines(setting.direction.source), *setting.direction)
    return Turn(lambda _round: work, partial(_bleu, job.lines(setting.direction.target)))


def _command(job: Job, *flags: str) -> Turn:
    """The whole process, with its start-up."""
    source, target = job.setting.direction
    command = job.command("translate", *flags, *["--cpu"] * (job.setting.device == "cpu"))
    path = job.exported / "input"
    path.write_text("".join(f"{line}\n" for line in job.lines(source)), encoding="utf-8")

    def work() -> list[str]:
        with path.open("rb") as stdin:
            printed = subprocess.check_output(command, stdin=stdin, stderr=subprocess.DEVNULL)
        return printed.decode().split("\n")[:-1]

    return Turn(lambda _round: work, partial(_bleu, job.lines(target)))


def _in_batches(job: Job, translate: Translate, is_scored: bool) -> Turn:
    setting, size = job.setting, _BATCH_SIZES[job.setting.device]
    finder = CorpusFinder(dict.fromkeys(setting.direction, setting.vocabulary))
    (valid,) = finder.parallel(setting.data, "valid", setting.direction)
    side = valid.sides[setting.direction.source]
    order = side.sizes[: job.sentences].argsort(kind="stable").tolist()
    sources = [side.sentences[line] for line in order]
    wanted = valid.sides[setting.direction.target].sentences

    def work() -> list[list[str]]:
        batches = (sources[start : start + size] for start in range(0, len(sources), size))
        return [pieces for batch in batches for pieces in translate(batch)]

    def describe(outputs: list[list[str]]) -> str:
        references = [_joined(job.pieces(wanted[line])) for line in order]
        return _bleu(references, list(map(_joined, outputs))) if is_scored else ""

    return Turn(lambda _round: work, describe)


def _joined(pieces: Sequence[str]) -> str:
    return str(data_utils.post_process(" ".join(pieces), "sentencepiece"))


def _bleu(references: Sequence[str], outputs: Sequence[str]) -> str:
    return f"BLEU {sacrebleu.corpus_bleu(outputs, [references], force=True).score:.2f}"
