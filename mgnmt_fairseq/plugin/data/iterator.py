"""The iterator over training batches, and the state that it carries through a resume.

fairseq restores an iterator's state only when a run resumes, so the states of early
stopping and of the teacher are kept here too.
"""

import logging
from functools import partial
from typing import Any

from fairseq.data.iterators import EpochBatchIterator
from fairseq.dataclass.configs import FairseqConfig

from mgnmt_fairseq.plugin.data.training import TrainingData
from mgnmt_fairseq.plugin.patches import early_stopping_state
from mgnmt_fairseq.training.teacher import Teacher

logger = logging.getLogger(__name__)


class Patience:
    """Saves and restores the count towards --patience, which fairseq would begin anew."""

    def __init__(self, run: FairseqConfig) -> None:
        self.run = run
        self.updates = 0
        self.before_validation: dict[str, Any] = {}

    def note_update(self, updates: int) -> None:
        self.updates, self.before_validation = updates, dict(early_stopping_state())

    def state(self, epoch: int, end_of_epoch: bool) -> dict[str, Any]:
        """The count to save. It leaves out a validation that only stopping has caused."""
        dataset, checkpoint = self.run.dataset, self.run.checkpoint
        intervals = [dataset.validate_interval_updates]
        if not end_of_epoch:
            intervals.append(checkpoint.save_interval_updates)
        due = any(interval > 0 and self.updates % interval == 0 for interval in intervals)
        due |= end_of_epoch and epoch % dataset.validate_interval == 0
        return dict(early_stopping_state() if due else self.before_validation)

    def restore(self, state: dict[str, Any]) -> None:
        early_stopping_state().update(state)


class TrainingIterator(EpochBatchIterator):
    def __init__(
        self, data: TrainingData, patience: Patience, teacher: Teacher, **batching: Any
    ) -> None:
        numbers = data.epoch(batching["epoch"])
        super().__init__(
            data,
            partial(_collate, numbers[-1]),
            [[number] for number in numbers],
            num_shards=batching["num_shards"],
            shard_id=batching["shard_id"],
            num_workers=batching["num_workers"],
            epoch=batching["epoch"],
            buffer_size=batching["data_buffer_size"],
            disable_shuffling=True,
        )
        self.patience, self.teacher = patience, teacher

    def state_dict(self) -> dict[str, Any]:
        patience = self.patience.state(self.epoch, self.end_of_epoch())
        own = {"patience": patience, "teacher": self.teacher.state_dict(), "ranks": self.num_shards}
        return super().state_dict() | own

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        ranks = state_dict.get("ranks", self.num_shards)
        if ranks != self.num_shards:
            logger.warning(f"the run had {ranks} ranks, so it will not go on exactly as it would")
            done = state_dict["iterations_in_epoch"] * ranks // self.dataset.batches_per_update
            each = self.dataset.batches_per_update // self.num_shards
            place = min(done * each, len(self) - each)
            state_dict = {**state_dict, "iterations_in_epoch": place}
        super().load_state_dict(state_dict)
        self.patience.restore(state_dict.get("patience", {}))
        self.teacher.load_state_dict(state_dict.get("teacher", {}))


def _collate(last_number: int, samples: list[dict[str, Any]]) -> dict[str, Any]:
    (batch,) = samples
    return {**batch, "ends_epoch": batch["number"] == last_number}
