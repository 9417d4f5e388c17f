"""The valid set in batches sorted by length. Plain decoders share MGNMT's translator at z = 0."""

import tempfile
from argparse import Namespace
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import ctranslate2
import sacrebleu
import torch
from fairseq.data import Dictionary, data_utils
from torch import Tensor

from benchmarks.arena import Turn, compete, report
from benchmarks.setting import Setting
from mgnmt_fairseq.inference.export import write_model
from mgnmt_fairseq.networks.fairseq_weights import to_fairseq

_BATCH_SIZE = 64
_UNTRAINED_LENGTH = 16  # random weights never end a sentence, so every output gets this many tokens


@dataclass(frozen=True)
class Job:
    setting: Setting
    sentences: int
    weights: Path  # a folder with stock.pt, float32/ and int8/


def run(setting: Setting, rounds: int, sentences: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        job = Job(setting, sentences, Path(folder))
        _save_weights(job)
        contestants = {
            "stock, beam 5": partial(_stock, job),
            "ours, beam 5": partial(_ours, job, em_iterations=0),
            "ours, full EM": partial(_ours, job),
            "ours, greedy": partial(_ours, job, em_iterations=0, beam=1),
            "CTranslate2 float32, beam 5": partial(_ctranslate2, job, "float32"),
            "CTranslate2 int8, beam 5": partial(_ctranslate2, job, "int8"),
        }
        records = compete(contestants, rounds)
    print(f"\nDecoding: up to {sentences} valid sentences in batches of {_BATCH_SIZE}")
    stock, *others = contestants
    ratios = {f"{name}, speed over stock": (stock, name) for name in others if "EM" not in name}
    report(records, ratios | {"full EM, time over one stock pass": ("ours, full EM", stock)})


def _save_weights(job: Job) -> None:
    _, task, model = job.setting.ours("mgnmt")
    translator, symbols = model.network.translator(task.direction), task.target_dictionary.symbols
    stock = to_fairseq(translator.encoder, "encoder") | to_fairseq(translator.decoder, "decoder")
    torch.save(stock, job.weights / "stock.pt")
    for quantization in ("float32", "int8"):
        write_model(translator, symbols, symbols, job.weights / quantization, quantization)


def _stock(job: Job) -> Turn:
    cfg, task, model = job.setting.stock()
    model.load_state_dict(model.state_dict() | torch.load(job.weights / "stock.pt"))
    return _through_fairseq(job, cfg, task, model, {}, left_pad=True)


def _ours(job: Job, **options: int) -> Turn:
    cfg, task, model = job.setting.ours("mgnmt")
    return _through_fairseq(job, cfg, task, model, options, left_pad=False)


def _through_fairseq(
    job: Job, cfg: Any, task: Any, model: Any, options: dict[str, int], left_pad: bool
) -> Turn:
    if job.setting.checkpoint is None:
        options = options | dict.fromkeys(("min_len", "max_len_b"), _UNTRAINED_LENGTH)
    model.prepare_for_inference_(cfg)
    generator = task.build_generator([model], Namespace(**{**cfg.generation, **options}))

    def translate(batch: Sequence[Tensor], dictionary: Dictionary) -> list[list[str]]:
        tokens = data_utils.collate_tokens(batch, dictionary.pad(), left_pad=left_pad)
        lengths = torch.tensor([len(row) for row in batch])
        sample = {"net_input": {"src_tokens": tokens, "src_lengths": lengths}}
        found = task.inference_step(generator, [model], sample)
        return [_pieces(best["tokens"], dictionary) for best, *_ in found]

    return _turn(job, translate)


def _ctranslate2(job: Job, quantization: str) -> Turn:
    translator = ctranslate2.Translator(
        str(job.weights / quantization), intra_threads=job.setting.threads
    )
    limits = ("min_decoding_length", "max_decoding_length")
    options = dict.fromkeys(limits, _UNTRAINED_LENGTH) if job.setting.checkpoint is None else {}

    def translate(batch: Sequence[Tensor], dictionary: Dictionary) -> list[list[str]]:
        pieces = [_pieces(row, dictionary) for row in batch]
        found = translator.translate_batch(pieces, beam_size=5, **options)
        return [result.hypotheses[0] for result in found]

    return _turn(job, translate)


def _pieces(tokens: Tensor, dictionary: Dictionary) -> list[str]:
    return [dictionary[token] for token in tokens.tolist()[:-1]]


def _turn(job: Job, translate: Callable[[Sequence[Tensor], Dictionary], list[list[str]]]) -> Turn:
    setting = job.setting
    dictionary = Dictionary.load(str(setting.data / f"dict.{setting.target}.txt"))
    languages = [setting.source, setting.target]
    sides = [
        data_utils.load_indexed_dataset(str(index.with_suffix("")))
        for language in languages
        for pair in ("-".join(languages), "-".join(languages[::-1]))
        for index in setting.data.glob(f"valid.{pair}.{language}.idx")
    ]
    order = sides[0].sizes[: job.sentences].argsort(kind="stable").tolist()
    sources, references = ([side[line] for line in order] for side in sides)

    def bleu(outputs: list[list[str]]) -> str:
        if setting.checkpoint is None:
            return ""
        text = [data_utils.post_process(" ".join(line), "sentencepiece") for line in outputs]
        wanted = [dictionary.string(row, "sentencepiece") for row in references]
        return f"BLEU {sacrebleu.corpus_bleu(text, [wanted]).score:.2f}"

    def turn(_round: int) -> Callable[[], str]:
        batches = (sources[i : i + _BATCH_SIZE] for i in range(0, len(sources), _BATCH_SIZE))
        return partial(bleu, [line for batch in batches for line in translate(batch, dictionary)])

    return turn
