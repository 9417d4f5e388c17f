"""How far a run has come: its place in the batches, and its count towards --patience.

fairseq restores its iterator's state exactly when a run resumes, so both are kept there.
"""

import logging
import sys
from typing import Any

from fairseq.data.iterators import EpochBatchIterator

from mgnmt_fairseq.plugin.data.training import TrainingData

logger = logging.getLogger(__name__)


class Patience:
    """fairseq keeps the best score, and the validations since, on a function of its script."""

    def __init__(self, run: Any) -> None:
        self.run = run
        self.updates = 0
        self.before_validation: dict[str, Any] = {}

    def note_update(self, updates: int) -> None:
        self.updates, self.before_validation = updates, dict(self._count())

    def state(self, epoch: int, end_of_epoch: bool) -> dict[str, Any]:
        """Without the validation that comes of stopping, which an unbroken run would not have."""
        dataset, checkpoint = self.run.dataset, self.run.checkpoint
        intervals = [dataset.validate_interval_updates]
        if not end_of_epoch:
            intervals.append(checkpoint.save_interval_updates)
        due = any(interval > 0 and self.updates % interval == 0 for interval in intervals)
        due |= end_of_epoch and epoch % dataset.validate_interval == 0
        return dict(self._count() if due else self.before_validation)

    def restore(self, state: dict[str, Any]) -> None:
        self._count().update(state)

    @staticmethod
    def _count() -> dict[str, Any]:
        for name in ("__main__", "fairseq_cli.train"):
            if function := getattr(sys.modules.get(name), "should_stop_early", None):
                return vars(function)
        return {}


class TrainingIterator(EpochBatchIterator):
    def __init__(self, data: TrainingData, patience: Patience, **batching: Any) -> None:
        super().__init__(
            data,
            data.collater,
            [[number] for number in data.epoch(batching["epoch"])],
            num_shards=batching["num_shards"],
            shard_id=batching["shard_id"],
            num_workers=batching["num_workers"],
            epoch=batching["epoch"],
            buffer_size=batching["data_buffer_size"],
            disable_shuffling=True,
        )
        self.patience = patience

    def state_dict(self) -> dict[str, Any]:
        patience = self.patience.state(self.epoch, self.end_of_epoch())
        return {**super().state_dict(), "patience": patience, "ranks": self.num_shards}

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
