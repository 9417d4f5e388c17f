"""On one GPU, an update that never waits for the device, in the place of `Trainer.train_step`.

fairseq's step launches kernels weight by weight, and waits for the device to check the gradient
and to log. Here the figures stay on the device until a log line is due.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from fairseq.dataclass.configs import FairseqConfig
from fairseq.logging import metrics
from fairseq.trainer import Trainer
from torch import Tensor

from mgnmt_fairseq.plugin import launch, patches
from mgnmt_fairseq.plugin.criterion import Batch
from mgnmt_fairseq.store.checkpoints import CRITERION, TASK
from mgnmt_fairseq.training.elbo import Example
from mgnmt_fairseq.training.fixed_updates import FixedShapeUpdates, in_fixed_shape


def suits_gpu_trainer(run: FairseqConfig) -> bool:
    """Loss scalers, other optimizers and round trips all wait for the device.

    An extension's code may do so too, or keep state on the host, which a graph would freeze.
    """
    common = run.common
    return (
        not launch.is_on_cpu(common)
        and run.distributed_training.distributed_world_size == 1
        and (run.task._name, run.criterion._name) == (TASK, CRITERION)
        and run.optimizer._name == "mirror_muon"
        and not (common.fp16 or common.amp or common.memory_efficient_bf16 or run.ema.store_ema)
        and not (run.task.dual_learning or run.task.stock_trainer)
        and run.criterion.elbo_share in (None, 1)  # a graph would step the idle LMs too
    )


class GpuTrainer:
    def __init__(self, trainer: Trainer) -> None:
        self.trainer, self.task = trainer, trainer.task
        self.run = trainer.cfg
        self.log_interval = self.run.common.log_interval
        self.max_tokens, self.max_sentences = (
            self.run.dataset.max_tokens,
            self.run.dataset.batch_size,
        )
        self.updates = FixedShapeUpdates(
            self._objective,
            *patches.weights_and_masters(trainer.model, trainer.optimizer),
            trainer.optimizer.optimizer,
            self.run.optimization.clip_norm,
        )
        self._logs: list[Tensor] = []  # of each batch since the last log line
        self._norms: list[Tensor] = []  # of each update's gradient since then

    def train_step(self, samples: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        trainer, number = self.trainer, self.trainer.get_num_updates()
        patches.seed_update(trainer)
        metrics.log_start_time("train_wall", priority=800, round=0)
        for sample in samples:
            batch = self.task.examples.training_batch(sample)
            is_monolingual = len(sample["parts"][0]) == 1
            tokens = (is_monolingual and self.run.task.mono_max_tokens) or self.max_tokens
            max_tokens, max_sentences = (
                limit and limit // len(batch.examples) for limit in (tokens, self.max_sentences)
            )
            for real, example in zip(sample["parts"], batch.examples, strict=True):
                assert isinstance(example, Example)
                longest = max(tokens.size(1) for tokens in real.values())
                fixed = in_fixed_shape(example, longest, max_tokens, max_sentences)
                self._logs.append(self.updates.accumulate(fixed, batch.dropout_scale))
        self._norms.append(self.updates.step(trainer.get_lr()))
        self.task.end_update(number)
        trainer.set_num_updates(number + 1)

        is_last = samples[-1]["ends_epoch"] or number + 1 == self.run.optimization.max_update
        if is_last or (number + 1) % self.log_interval == 0:
            self.log_updates()
        metrics.log_stop_time("train_wall")
        return {}  # fairseq takes None for a skipped update

    def _objective(
        self, example: Example, dropout_scale: float
    ) -> tuple[Tensor, Tensor, Mapping[str, Tensor]]:
        return self.trainer.criterion(self.trainer.model.train(), Batch([example], dropout_scale))

    def log_updates(self) -> None:
        """What fairseq logs after each update, for all the updates since the last call."""
        logs, norms = torch.stack(self._logs).cpu(), torch.stack(self._norms).cpu()
        self._logs, self._norms = [], []
        for log in logs:
            self.task.monitor.observe(self.updates.unpack(log))
        totals, count = self.updates.unpack(logs.sum(0)), len(norms)
        self.trainer.criterion.reduce_metrics([totals])

        tokens, sentences = float(totals["ntokens"]), float(totals["nsentences"])
        metrics.log_speed("wps", tokens, priority=90, round=1)
        metrics.log_speed("ups", count, priority=100, round=2)
        metrics.log_scalar("wpb", tokens / count, count, priority=180, round=1)
        metrics.log_scalar("bsz", sentences / count, count, priority=190, round=1)
        metrics.log_scalar("gnorm", float(norms.mean()), count, priority=400, round=3)
        if limit := self.updates.clip_norm:
            clipped = 100 * float(norms.gt(limit).float().mean())
            metrics.log_scalar("clip", clipped, count, priority=500, round=1)
        if self.trainer.cuda:
            free = torch.cuda.mem_get_info()[0] / 2**30
            metrics.log_scalar("gb_free", free, weight=0, priority=1500, round=1)
