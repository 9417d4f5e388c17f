"""Whole updates through fairseq's trainer. Each round has new batches, the same for all."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from fairseq.trainer import Trainer

from benchmarks.arena import Turn, compete, report, wait_for_device
from benchmarks.setting import Built, Setting
from mgnmt_fairseq.networks.kernels.matmul import linear
from mgnmt_fairseq.plugin.data.batch_stream import BatchLimits, BatchStream
from mgnmt_fairseq.plugin.data.corpus import CorpusFinder
from mgnmt_fairseq.recipe.plan.sizing import ModelSize

# A trainer, and what makes its batch number n.
Learner = tuple[Trainer, Callable[[int], Any]]


def run(setting: Setting, rounds: int, updates: int) -> None:
    source, target = setting.direction
    contestants = {
        "stock, one direction": partial(_stock, setting, updates, [target]),
        "ours, one direction": partial(_ours, setting.our_transformer, updates),
        "stock, both directions": partial(_stock, setting, updates, [target, source]),
        "MGNMT, parallel": partial(_ours, partial(setting.mgnmt, "--mono-ratio=0"), updates),
    }
    records = compete(contestants, rounds)
    print(f"\nTraining: {updates} updates a round")
    report(
        records,
        {
            "plain Transformer, speed over stock": ("stock, one direction", "ours, one direction"),
            "MGNMT update, time over two stock ones": ("MGNMT, parallel", "stock, both directions"),
        },
    )
    numbers = range(updates, (rounds + 1) * updates)
    reached = _useful_operations(setting, numbers) / sum(records["ours, one direction"].seconds)
    peak = _matrix_product_rate(setting)
    share = f"{reached / peak:.0%} of a large matrix product's {peak / 1e9:,.0f}"
    print(f"plain Transformer: {reached / 1e9:,.0f} GFLOP/s, {share}")


def _parallel_batches(setting: Setting) -> BatchStream:
    languages = list(setting.direction)
    finder = CorpusFinder(dict.fromkeys(languages, setting.vocabulary))
    limits = BatchLimits(setting.max_tokens, None, 1, dict.fromkeys(languages, 1024))
    return BatchStream("parallel", finder.parallel(setting.data, "train", languages), limits, 1)


def _stock(setting: Setting, updates: int, targets: Sequence[str]) -> Turn:
    stream = _parallel_batches(setting)

    def learner(target: str) -> Learner:
        (source,) = set(setting.direction) - {target}
        trainer = _trainer(setting.stock("-s", source, "-t", target))
        pairs = trainer.task.dataset("train")
        return trainer, lambda n: pairs.collater([pairs[line] for line in stream[n][1]])

    return _turn([learner(target) for target in targets], updates)


def _ours(build: Callable[[], Built], updates: int) -> Turn:
    trainer = _trainer(build())
    batches = trainer.task.dataset("train")
    return _turn([(trainer, lambda n: batches[n] | {"ends_epoch": False})], updates)


def _trainer(built: Built) -> Trainer:
    cfg, task, model = built
    trainer = Trainer(cfg, task, model, task.build_criterion(cfg.criterion))
    trainer.get_train_iterator(epoch=1)
    return trainer


def _turn(learners: Sequence[Learner], updates: int) -> Turn:
    def turn(round_number: int) -> Callable[[], None]:
        numbers = range(round_number * updates, (round_number + 1) * updates)
        steps = [(trainer, batch(number)) for number in numbers for trainer, batch in learners]

        def work() -> None:
            for trainer, batch in steps:
                trainer.train_step([batch])

        return work

    return Turn(turn)


def _useful_operations(setting: Setting, numbers: range) -> float:
    """Of the linear layers on real tokens: a multiplication and an addition, in three products."""
    config, stream = setting.config, _parallel_batches(setting)
    width, ffn = config.encoder_embed_dim, config.encoder_ffn_embed_dim
    size = ModelSize("tiny", width, ffn, config.encoder_layers, config.decoder_layers, 0)
    batches = (stream[number] for number in numbers)
    tokens = sum(
        side.sizes[rows].sum() / 2 for text, rows in batches for side in text.sides.values()
    )
    return float(6 * size.multiplications(len(setting.vocabulary)) * tokens)


def _matrix_product_rate(setting: Setting) -> float:
    """Operations a second in a large product, at the precision of training."""
    size, dtype = (8192, torch.bfloat16) if setting.device == "cuda" else (1024, torch.float32)
    matrix, seconds = torch.randn(size, size, device=setting.device, dtype=dtype), []
    for _ in range(10):
        wait_for_device()
        began = time.perf_counter()
        linear(matrix, matrix)
        wait_for_device()
        seconds.append(time.perf_counter() - began)
    return 2 * size**3 / min(seconds)
