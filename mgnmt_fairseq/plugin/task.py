"""The task `mirror_translation`."""

from argparse import ArgumentParser
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from fairseq.data import Dictionary
from fairseq.data.iterators import EpochBatchIterator
from fairseq.dataclass.configs import GenerationConfig
from fairseq.optim import FairseqOptimizer
from fairseq.tasks import FairseqTask, register_task
from fairseq.trainer import Trainer
from torch import Tensor

from mgnmt_fairseq.decoding.config import FOLLOW_THE_SOURCE, build_decoder
from mgnmt_fairseq.networks.kernels.cpu import keep_freed_memory
from mgnmt_fairseq.networks.keyed import Direction
from mgnmt_fairseq.networks.mirror import MirrorNetwork
from mgnmt_fairseq.plugin import launch, patches, task_config
from mgnmt_fairseq.plugin.bleu import BleuValidator, log_bleu
from mgnmt_fairseq.plugin.criterion import Batch, MirrorElbo, MirrorElboConfig
from mgnmt_fairseq.plugin.data.batch_stream import BatchLimits
from mgnmt_fairseq.plugin.data.corpus import (
    BinarisedCorpus,
    CorpusFinder,
    EvaluationData,
    LanguageModelData,
    QuickDictionary,
    Side,
    dictionary_of,
    find_evaluation_text,
    infer_language_pair,
    length_limits,
)
from mgnmt_fairseq.plugin.data.selection import find_counted_text, find_training_data, folders
from mgnmt_fairseq.plugin.data.training import Patience, TrainingData, TrainingIterator
from mgnmt_fairseq.plugin.examples import ExampleMaker
from mgnmt_fairseq.plugin.generator import (
    GatePrinter,
    MirrorGenerator,
    ReferenceScorer,
    decoding_config,
)
from mgnmt_fairseq.plugin.gpu_trainer import GpuTrainer, suits_gpu_trainer
from mgnmt_fairseq.plugin.initialisation import initialise_from_counts, initialise_from_lms
from mgnmt_fairseq.plugin.model import MirrorModel, MirrorModelFlags
from mgnmt_fairseq.plugin.monitoring import TrainingMonitor, drop_bad_gradients, report_progress
from mgnmt_fairseq.plugin.task_config import MirrorTaskConfig, check_task_config
from mgnmt_fairseq.store.checkpoints import TASK
from mgnmt_fairseq.store.external_models import ExternalModelLoader
from mgnmt_fairseq.store.vocabulary import Vocabulary

Sample = Mapping[str, Any]  # a batch of real text, as our datasets give it


@register_task(TASK, dataclass=MirrorTaskConfig)
class MirrorTranslationTask(FairseqTask):
    """Translation in both directions, learnt from parallel and monolingual text."""

    model: MirrorModel
    examples: ExampleMaker

    def __init__(self, cfg: MirrorTaskConfig, **_: Any) -> None:
        super().__init__(cfg)
        check_task_config(cfg)
        self.run = patches.run_config(cfg)
        launch.choose_ddp(self.run)
        self.monitor, self.patience = TrainingMonitor(), Patience(self.run)
        self.folder = folders(cfg.data)[0]
        if cfg.source_lang is None and cfg.target_lang is None:
            cfg.source_lang, cfg.target_lang = infer_language_pair(self.folder)
        self.direction = Direction(cfg.source_lang or "", cfg.target_lang or "")
        self.languages = [*self.direction, *(cfg.extra_langs.split(",") if cfg.extra_langs else [])]
        if "" in self.languages or len(set(self.languages)) < len(self.languages):
            raise ValueError(
                f"-s, -t and --extra-langs must name different languages, not {self.languages}"
            )
        self.vocabularies: dict[str, Vocabulary] = {}
        for language in self.languages:
            self.vocabulary(language)
        self.training_data: TrainingData | None = None
        self.bleu: BleuValidator | None = None
        self.uses_gpu_trainer = False
        self.gpu_trainer: GpuTrainer | None = None
        self.external = ExternalModelLoader(self.vocabularies)
        self.lm_path = patches.take_lm_path(self.run)
        keep_freed_memory()
        # cuDNN compiles its attention anew for each shape, which takes longer than most batches.
        torch.backends.cuda.enable_cudnn_sdp(False)

    @classmethod
    def add_args(cls, parser: ArgumentParser) -> None:
        super().add_args(parser)
        parser.set_defaults(max_len_b=FOLLOW_THE_SOURCE)
        launch.mark_default_world_size(parser)

    @classmethod
    def load_dictionary(cls, filename: str) -> Dictionary:
        return QuickDictionary.load(filename)

    def vocabulary(self, language: str) -> Vocabulary:
        if language not in self.vocabularies:
            self.vocabularies[language] = Vocabulary.load(self.folder / f"dict.{language}.txt")
        return self.vocabularies[language]

    @cached_property
    def source_dictionary(self) -> Dictionary:
        return dictionary_of(self.vocabularies[self.direction.source])

    @cached_property
    def target_dictionary(self) -> Dictionary:
        return dictionary_of(self.vocabularies[self.direction.target])

    @property
    def network(self) -> MirrorNetwork:
        return self.model.network

    @property
    def _lacks_trained_lms(self) -> bool:
        """Whether z and the LMs are untrained, and will stay so in this run."""
        return self.run.criterion.translators_only and self.model.is_translators_only

    def max_positions(self) -> tuple[int, int]:
        return self.cfg.max_source_positions, self.cfg.max_target_positions

    def build_model(self, cfg: MirrorModelFlags, from_checkpoint: bool = False) -> MirrorModel:
        task_config.require_our_model(cfg)
        self.model = super().build_model(cfg, from_checkpoint)
        self.model_cfg = cfg
        if self.run.common.bf16:  # of fairseq's commands, only training would see to it
            self.model.to(torch.bfloat16)
        return self.model

    def build_criterion(self, cfg: MirrorElboConfig, **_: Any) -> MirrorElbo:
        task_config.require_our_criterion(cfg)
        if not self.run.common_eval.path and self.run.optimizer is not None:
            launch.choose_precision(self.run)
        self.examples = ExampleMaker(self.cfg, self.model)
        if self.cfg.eval_bleu:
            self.bleu = BleuValidator(self.cfg, self.network, self.vocabularies)
        return super().build_criterion(cfg)

    def has_sharded_data(self, split: str) -> bool:
        """All the folders of DATA are memory-mapped at once, so no epoch needs a reload."""
        return False

    def load_dataset(
        self, split: str, combine: bool = False, for_training: bool = False, **_: Any
    ) -> None:
        finder = CorpusFinder(self.vocabularies, self.run.dataset.dataset_impl, combine)
        multiple = self.run.dataset.required_seq_len_multiple
        if for_training:
            self.training_data = self._begin_training(finder, split, multiple)
            self.datasets[split] = self.training_data
            return
        direction = self.direction
        if not self.network.translators and direction.source not in self.network.language_models:
            direction = Direction(direction.target, direction.target)
        try:
            corpus = find_evaluation_text(finder, self.folder, split, self.direction)
        except FileNotFoundError:
            if self.run.dataset.disable_validation:  # official fairseq loads valid all the same
                return
            raise
        self.datasets[split] = EvaluationData(corpus, direction, multiple)
        if self.bleu is not None:
            self.bleu.prepare_for(corpus)

    def _begin_training(self, finder: CorpusFinder, split: str, multiple: int) -> TrainingData:
        """Set up what training needs. The trainer calls for its text just after any checkpoint."""
        if not launch.is_on_cpu(self.run.common):
            self.model.cuda()  # with several ranks fairseq does so too late for what follows here
        task_config.refuse_batching_flags(self.run)
        task_config.refuse_initialising_in_vain(self.run, self.model_cfg, self.network)
        if self.cfg.progress_file and self.run.distributed_training.distributed_rank == 0:
            report_progress(Path(self.cfg.progress_file))
        initialise_from_lms(self.model, self.model_cfg)
        data = find_training_data(finder, self.cfg, split, self.network, multiple)
        if self.cfg.counted_embeddings and not self.model.restored:
            texts = find_counted_text(finder, self.cfg, split, self.network)
            initialise_from_counts(self.network, data.parallel, texts)
        if self.cfg.pseudo_search == "em" and self._lacks_trained_lms and not self.cfg.teacher_path:
            raise ValueError("--pseudo-search em cannot be honoured: z and the LMs are untrained")
        self.examples = ExampleMaker(self.cfg, self.model, data)
        self.uses_gpu_trainer = suits_gpu_trainer(self.run)
        return data

    def eval_lm_dataloader(
        self, dataset: EvaluationData, batch_size: int | None, **batching: Any
    ) -> Any:
        language = self.direction.target
        if language not in self.network.language_models or language not in dataset.corpus.sides:
            raise ValueError(
                f"fairseq-eval-lm -t {language} needs both text and an LM in {language}"
            )
        text = BinarisedCorpus({language: dataset.corpus.sides[language]})
        del batching["context_window"]  # fairseq has refused any but 0 by now
        batching |= {"max_sentences": batch_size, "max_positions": self.max_positions()}
        data = LanguageModelData(text, Direction(language, language))
        return self.get_batch_iterator(data, **batching).next_epoch_itr(shuffle=False)

    def build_dataset_for_inference(
        self, src_tokens: Sequence[Tensor], src_lengths: Sequence[int], **_: Any
    ) -> EvaluationData:
        source = self.direction.source
        sizes = np.array([int(length) for length in src_lengths], dtype=np.int64)
        side = Side("the input", src_tokens, sizes, len(self.vocabularies[source]))
        return EvaluationData(BinarisedCorpus({source: side}), self.direction)

    def get_interactive_tokens_and_lengths(self, lines: Sequence[str], encode_fn: Any) -> Any:
        task_config.refuse_what_interactive_ignores(self.run)
        return super().get_interactive_tokens_and_lengths(lines, encode_fn)

    def get_batch_iterator(self, dataset: Any, **batching: Any) -> EpochBatchIterator:
        if not isinstance(dataset, TrainingData):
            if self.run.dataset.num_shards > 1:  # some builds forget to pass these on
                batching["num_shards"] = self.run.dataset.num_shards
                batching["shard_id"] = self.run.dataset.shard_id
            return super().get_batch_iterator(dataset, **batching)

        limits = BatchLimits(
            batching["max_tokens"],
            batching["max_sentences"],
            batching["required_batch_size_multiple"],
            length_limits(self.languages, self.direction, batching["max_positions"]),
        )
        batches_per_update = batching["num_shards"] * self.run.optimization.update_freq[0]
        dataset.plan(limits, self.run.common.seed, batches_per_update)
        return TrainingIterator(dataset, self.patience, self.examples.teacher, **batching)

    def run_update(
        self, trainer: Trainer, train_step: Callable[..., Any], samples: Sequence[Sample]
    ) -> Any:
        """Make one update, by `GpuTrainer` where it suits the run, or else by fairseq's step."""
        if self.uses_gpu_trainer and self.gpu_trainer is None:
            self.gpu_trainer = GpuTrainer(trainer)
        try:
            if self.gpu_trainer is not None:
                return self.gpu_trainer.train_step(samples)
            return train_step(samples, raise_oom=True)  # or fairseq would skip the batch
        except torch.OutOfMemoryError as error:
            raise MemoryError(
                f"the GPU has too little memory for batches of {self.run.dataset.max_tokens} "
                "tokens: halve --max-tokens and double --update-freq, which learns the same"
            ) from error

    def train_step(self, sample: Sample, model: MirrorModel, *args: Any, **kwargs: Any) -> Any:
        batch = self.examples.training_batch(sample)
        loss, sample_size, log = super().train_step(batch, model, *args, **kwargs)
        if not (self.run.common.fp16 or self.run.common.amp):  # their loss scalers see to it
            log = drop_bad_gradients(model, loss, log)
        self.monitor.observe(log)
        return loss, sample_size, log

    def optimizer_step(
        self, optimizer: FairseqOptimizer, model: MirrorModel, update_num: int
    ) -> None:
        ranks = self.run.distributed_training.distributed_world_size
        patches.forget_unused_gradients(model, optimizer, ranks)
        super().optimizer_step(optimizer, model, update_num)
        self.end_update(update_num)

    def end_update(self, update_num: int) -> None:
        if not self.run.criterion.translators_only:  # KL annealing waits for z
            self.model.version.updates.add_(1)
        self.examples.teacher.update_average()
        self.patience.note_update(update_num + 1)

    def valid_step(self, sample: Sample, model: MirrorModel, criterion: MirrorElbo) -> Any:
        (sentences,) = sample["parts"]
        if missing := set(self.network.languages).intersection(self.direction) - set(sentences):
            raise ValueError(f"the validation text has no {' or '.join(sorted(missing))} side")
        batch = Batch([self.examples.complete(sentences)])
        loss, sample_size, log = super().valid_step(batch, model, criterion)
        if self.bleu is not None:
            log |= self.bleu.statistics(sentences, self._lacks_trained_lms)
        return loss, sample_size, log

    def reduce_metrics(
        self, logging_outputs: Sequence[Mapping[str, Any]], criterion: MirrorElbo
    ) -> None:
        super().reduce_metrics(logging_outputs, criterion)
        log_bleu(logging_outputs)

    def build_generator(
        self, models: Sequence[MirrorModel], args: GenerationConfig, **extra: Any
    ) -> MirrorGenerator:
        task_config.refuse_generator_extras(extra)
        task_config.refuse_training_flags(self.run)
        given = vars(args) if not isinstance(args, Mapping) else args
        config = decoding_config(self.cfg, given)
        config.lm_path = config.lm_path or self.lm_path
        networks = [model.network for model in models]
        is_untrained = any(model.is_translators_only for model in models)
        external = self.external.for_decoding(config, self.direction, next(models[0].parameters()))
        decoder = build_decoder(
            networks,
            self.direction,
            config,
            self.run.common.seed,
            external,
            translators_only=is_untrained,
        )
        if given.get("score_reference"):
            task_config.refuse_search_flags(config, args)
            return ReferenceScorer(decoder)
        if config.print_gates:
            return GatePrinter(decoder, self.vocabularies[self.direction.target].symbols)
        return MirrorGenerator(decoder)
