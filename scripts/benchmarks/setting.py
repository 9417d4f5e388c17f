"""What all the contestants share: a model folder's data, shape, batch size and weights."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import torch
from fairseq import options, tasks
from fairseq.dataclass.configs import FairseqConfig
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from fairseq.models import BaseFairseqModel

from mgnmt_fairseq.flags import flag_name
from mgnmt_fairseq.networks.kernels import cpu
from mgnmt_fairseq.networks.keyed import Direction
from mgnmt_fairseq.recipe.run.arguments import SOFTMAX_SAMPLES
from mgnmt_fairseq.store.checkpoints import Checkpoint
from mgnmt_fairseq.store.config import ModelConfig
from mgnmt_fairseq.store.model_folder import DATA_BIN
from mgnmt_fairseq.store.vocabulary import Vocabulary

Built = tuple[FairseqConfig, tasks.FairseqTask, BaseFairseqModel]


@dataclass(frozen=True)
class Setting:
    folder: Path
    device: str
    threads: int

    def __str__(self) -> str:
        config, on_gpu = self.config, self.device == "cuda"
        machine = torch.cuda.get_device_name() if on_gpu else f"{self.threads} x {cpu.VECTORS}"
        return (
            f"{machine}, torch {torch.__version__}; width {config.encoder_embed_dim}, "
            f"{config.encoder_layers} + {config.decoder_layers} layers, "
            f"{len(self.vocabulary):,} subwords, batches of {self.max_tokens:,} tokens"
        )

    @property
    def data(self) -> Path:
        return self.folder / DATA_BIN

    @cached_property
    def checkpoint(self) -> Checkpoint:
        return Checkpoint.read(self.folder / "model.pt")

    @property
    def config(self) -> ModelConfig:
        return self.checkpoint.config

    @property
    def direction(self) -> Direction:
        return Direction(*self.config.languages)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary.load(self.data / f"dict.{self.direction.source}.txt")

    @property
    def max_tokens(self) -> int:
        """Of a whole update, which the run may have shared among processes."""
        ranks = self.checkpoint.section("distributed_training")["distributed_world_size"]
        return int(ranks * self.checkpoint.section("dataset")["max_tokens"])

    def stock(self, *flags: str) -> Built:
        """A stock Transformer with the model's layer sizes, as fairseq's examples train one."""
        sizes = ("--encoder", "--decoder", "--dropout", "--share-all")
        shape = [flag for flag in shape_flags(self.config) if flag.startswith(sizes)]
        training = ["--criterion=label_smoothed_cross_entropy", "--optimizer=adam"]
        precision = ["--fp16", "--fp16-init-scale=1"] * (self.device == "cuda")
        return self._build("--arch=transformer", *shape, *training, *precision, *flags)

    def our_transformer(self) -> Built:
        """The model's translator for one direction, without z."""
        plain = replace(
            self.config,
            architecture="mirror_transformer_tiny",
            translators="forward",
            language_models="none",
            latent_dim=0,
            share_networks=False,
            language_tags=False,
        )
        return self._ours(plain)

    def mgnmt(self, *flags: str) -> Built:
        cfg, task, model = self._ours(self.config, "--word-dropout=0", *flags)
        model.load_state_dict(self.checkpoint.weights)
        return cfg, task, model

    def _ours(self, config: ModelConfig, *flags: str) -> Built:
        plugin = ("--task=mirror_translation", "--criterion=mirror_elbo", "--optimizer=mirror_muon")
        for_device = "--bf16" if self.device == "cuda" else f"--softmax-samples={SOFTMAX_SAMPLES}"
        return self._build(*plugin, *shape_flags(config), for_device, *flags)

    def _build(self, *flags: str) -> Built:
        torch.set_num_threads(self.threads)
        source, target = self.direction
        common = [
            *(str(self.data), "-s", source, "-t", target, "--distributed-world-size=1"),
            *("--label-smoothing=0.1", "--clip-norm=1", "--weight-decay=0.1", "--lr=1e-6"),
            *(f"--max-tokens={self.max_tokens}", "--required-batch-size-multiple=1"),
            *["--cpu"] * (self.device == "cpu"),
        ]
        args = options.parse_args_and_arch(options.get_training_parser(), [*common, *flags])
        cfg = convert_namespace_to_omegaconf(args)
        task = tasks.setup_task(cfg.task)
        torch.manual_seed(1)
        return cfg, task, task.build_model(cfg.model)


def shape_flags(config: ModelConfig) -> list[str]:
    given = ((flag_name(name), v) for name, v in config.to_flags().items() if v is not False)
    flags = (name if value is True else f"{name}={value}" for name, value in given)
    return [f"--arch={config.architecture}", *flags]
