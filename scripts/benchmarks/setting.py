"""The data, sizes and weights that all the contestants share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from fairseq import options, tasks
from fairseq.dataclass.utils import convert_namespace_to_omegaconf

from mgnmt_fairseq.flags import flag_name
from mgnmt_fairseq.store.architectures import ARCHITECTURES
from mgnmt_fairseq.store.checkpoints import Checkpoint


@dataclass(frozen=True)
class Setting:
    data: Path
    source: str
    target: str
    size: str
    checkpoint: Path | None
    threads: int
    max_tokens: int

    def stock(self, *flags: str) -> tuple[Any, Any, Any]:
        """The configuration, task and model of a stock Transformer with our layer sizes."""
        preset = ARCHITECTURES[f"mgnmt_{self.size}"]
        shape = [f"--dropout={preset['dropout']}"]
        for name, value in preset.items():
            if name.startswith(("encoder", "decoder")) and value is not False:
                shape.append(flag_name(name) if value is True else f"{flag_name(name)}={value}")
        criterion = "--criterion=label_smoothed_cross_entropy"
        return self._build("--arch=transformer", criterion, *shape, *flags)

    def ours(self, system: str, *flags: str) -> tuple[Any, Any, Any]:
        plugin = ("--task=mirror_translation", "--criterion=mirror_elbo")
        cfg, task, model = self._build(*plugin, f"--arch={system}_{self.size}", *flags)
        if system == "mgnmt" and self.checkpoint:
            model.load_state_dict(Checkpoint.read(self.checkpoint).weights)
        return cfg, task, model

    def _build(self, *flags: str) -> tuple[Any, Any, Any]:
        torch.set_num_threads(self.threads)
        common = [
            *(str(self.data), "-s", self.source, "-t", self.target, "--cpu", "--num-workers=0"),
            *("--share-all-embeddings", "--label-smoothing=0.1", "--clip-norm=1"),
            *("--optimizer=adam", "--lr=1e-6", f"--max-tokens={self.max_tokens}"),
        ]
        args = options.parse_args_and_arch(options.get_training_parser(), [*common, *flags])
        cfg = convert_namespace_to_omegaconf(args)
        task = tasks.setup_task(cfg.task)
        torch.manual_seed(1)
        return cfg, task, task.build_model(cfg.model)
