"""Whole updates through fairseq's trainer. Each round has new batches, the same for all."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from fairseq.trainer import Trainer

from benchmarks.arena import Turn, compete, report
from benchmarks.setting import Setting
from mgnmt_fairseq.plugin.data.batch_stream import BatchLimits, BatchStream
from mgnmt_fairseq.plugin.data.corpus import CorpusFinder
from mgnmt_fairseq.store.vocabulary import Vocabulary


def run(setting: Setting, rounds: int, updates: int) -> None:
    contestants = {
        "stock, one direction": partial(_stock, setting, updates, [setting.target]),
        "ours, one direction": partial(_ours, setting, updates, "mirror_transformer"),
        "stock, both directions": partial(
            _stock, setting, updates, [setting.target, setting.source]
        ),
        "MGNMT, parallel": partial(_ours, setting, updates, "mgnmt", "--mono-ratio=0"),
        "MGNMT, monolingual": partial(_ours, setting, updates, "mgnmt", "--mono-only"),
    }
    print(f"\nTraining: {updates} updates a round, of at most {setting.max_tokens} tokens")
    report(
        compete(contestants, rounds),
        {
            "plain Transformer, speed over stock": ("stock, one direction", "ours, one direction"),
            "MGNMT update, time over two stock ones": ("MGNMT, parallel", "stock, both directions"),
            "monolingual update, time over parallel": ("MGNMT, monolingual", "MGNMT, parallel"),
        },
    )


def _stock(setting: Setting, updates: int, targets: Sequence[str]) -> Turn:
    languages = [setting.source, setting.target]
    finder = CorpusFinder({x: Vocabulary.load(setting.data / f"dict.{x}.txt") for x in languages})
    limits = BatchLimits(setting.max_tokens, None, 8, dict.fromkeys(languages, 1024))
    stream = BatchStream("parallel", finder.parallel(setting.data, "train", languages), limits, 1)

    def stepper(target: str) -> Callable[[int], Any]:
        (source,) = set(languages) - {target}
        trainer = _trainer(*setting.stock("-s", source, "-t", target))
        pairs = trainer.task.dataset("train")
        return lambda n: trainer.train_step([pairs.collater([pairs[i] for i in stream[n][1]])])

    return _turn([stepper(target) for target in targets], updates)


def _ours(setting: Setting, updates: int, system: str, *flags: str) -> Turn:
    trainer = _trainer(*setting.ours(system, *flags))
    batches = trainer.task.dataset("train")
    return _turn([lambda number: trainer.train_step([batches[number]])], updates)


def _trainer(cfg: Any, task: Any, model: Any) -> Trainer:
    trainer = Trainer(cfg, task, model, task.build_criterion(cfg.criterion))
    trainer.get_train_iterator(epoch=1)
    return trainer


def _turn(steppers: Sequence[Callable[[int], Any]], updates: int) -> Turn:
    def turn(round_number: int) -> Callable[[], str]:
        numbers = range(round_number * updates, (round_number + 1) * updates)
        tokens = sum(step(number)["sample_size"] for number in numbers for step in steppers)
        return lambda: f"{tokens:,.0f} real tokens predicted in the last round"

    return turn
