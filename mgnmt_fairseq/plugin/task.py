"""The task `mirror_translation`."""

from argparse import ArgumentParser
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from fairseq.data import Dictionary
from fairseq.data.iterators import EpochBatchIterator
from fairseq.tasks import FairseqTask, register_task
from torch import Tensor

from mgnmt_fairseq.decoding.config import FOLLOW_THE_SOURCE, build_decoder
from mgnmt_fairseq.networks.keyed import Direction
from mgnmt_fairseq.networks.mirror import MirrorNetwork
from mgnmt_fairseq.plugin import ranks, run_checks
from mgnmt_fairseq.plugin.allocator import keep_freed_memory
from mgnmt_fairseq.plugin.bad_batches import BadBatchGuard
from mgnmt_fairseq.plugin.bleu import BleuValidator, log_bleu
from mgnmt_fairseq.plugin.data.batch_stream import BatchLimits
from mgnmt_fairseq.plugin.data.corpus import (
    Corpus,
    CorpusFinder,
    Side,
    infer_language_pair,
    length_limits,
)
from mgnmt_fairseq.plugin.data.dictionary import QuickDictionary, dictionary_of
from mgnmt_fairseq.plugin.data.evaluation import (
    EvaluationData,
    LanguageModelData,
    find_evaluation_text,
)
from mgnmt_fairseq.plugin.data.iterator import Patience, TrainingIterator
from mgnmt_fairseq.plugin.data.selection import find_training_data, folders
from mgnmt_fairseq.plugin.data.training import TrainingData
from mgnmt_fairseq.plugin.dual_learning import DualLearning
from mgnmt_fairseq.plugin.generator import (
    GatePrinter,
    MirrorGenerator,
    ReferenceScorer,
    decoding_config,
)
from mgnmt_fairseq.plugin.lm_initialisation import initialise_from_lms
from mgnmt_fairseq.plugin.model import MirrorModel
from mgnmt_fairseq.plugin.patches import run_config, take_lm_path
from mgnmt_fairseq.plugin.task_config import MirrorTaskConfig, check_task_config
from mgnmt_fairseq.plugin.teacher import Teacher
from mgnmt_fairseq.plugin.training_log import report_progress
from mgnmt_fairseq.store.external_models import ExternalModelLoader
from mgnmt_fairseq.store.vocabulary import Vocabulary


@register_task("mirror_translation", dataclass=MirrorTaskConfig)
class MirrorTranslationTask(FairseqTask):
    """Translation in both directions, learnt from parallel and monolingual text."""

    model: MirrorModel
    teacher: Teacher

    def __init__(self, cfg: Any, **_: Any) -> None:
        super().__init__(cfg)
        check_task_config(cfg)
        self.run = run_config(cfg)
        ranks.choose_ddp(self.run)
        self.guard, self.patience = BadBatchGuard(), Patience(self.run)
        self.folder = folders(cfg.data)[0]
        if cfg.source_lang is None and cfg.target_lang is None:
            cfg.source_lang, cfg.target_lang = infer_language_pair(self.folder)
        self.direction = Direction(cfg.source_lang, cfg.target_lang)
        self.languages = [*self.direction, *(cfg.extra_langs.split(",") if cfg.extra_langs else [])]
        if None in self.languages or len(set(self.languages)) < len(self.languages):
            raise ValueError(
                f"-s, -t and --extra-langs must name different languages, not {self.languages}"
            )
        self.vocabularies: dict[str, Vocabulary] = {}
        for language in self.languages:
            self.vocabulary(language)
        self.training_data: TrainingData | None = None
        self.bleu: BleuValidator | None = None
        self.dual_learning: DualLearning | None = None
        self.external = ExternalModelLoader(self.vocabularies)
        self.lm_path = take_lm_path(self.run)
        keep_freed_memory()

    @classmethod
    def add_args(cls, parser: ArgumentParser) -> None:
        super().add_args(parser)
        parser.set_defaults(max_len_b=FOLLOW_THE_SOURCE)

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

    def max_positions(self) -> tuple[int, int]:
        return self.cfg.max_source_positions, self.cfg.max_target_positions

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> MirrorModel:
        run_checks.require_our_model(cfg)
        self.model = super().build_model(cfg, from_checkpoint)
        self.model_cfg = cfg
        self.teacher = Teacher(self.cfg, self.model, cfg._name)
        if self.run.common.bf16:  # of fairseq's commands, only training would see to it
            self.model.to(torch.bfloat16)
        return self.model

    def build_criterion(self, cfg: Any, **_: Any) -> Any:
        run_checks.require_our_criterion(cfg)
        if self.cfg.eval_bleu:
            self.bleu = BleuValidator(self.cfg, self.network, self.vocabularies)
        return super().build_criterion(cfg)

    def has_sharded_data(self, split: str) -> bool:
        """All the folders of DATA are memory-mapped at once, so no epoch needs a reload."""
        return False

    def load_dataset(self, split: str, combine: bool = False, **kwargs: Any) -> None:
        finder = CorpusFinder(self.vocabularies, self.run.dataset.dataset_impl, combine)
        multiple = self.run.dataset.required_seq_len_multiple
        # Only the trainer passes this argument; other commands may evaluate on "train" too.
        if "data_selector" in kwargs:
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
        """The trainer loads its text just after any checkpoint, and before the first update."""
        run_checks.refuse_batching_flags(self.run)
        if self.cfg.progress_file and self.run.distributed_training.distributed_rank == 0:
            report_progress(Path(self.cfg.progress_file))
        initialise_from_lms(
            self.model, self.model_cfg, bool(self.run.checkpoint.finetune_from_model)
        )
        data = find_training_data(finder, self.cfg, split, self.network, multiple)
        if self.cfg.dual_learning:
            self.dual_learning = DualLearning(self.cfg, self.model, data.monolingual)
        self.teacher.prepare(data.monolingual, data.mixture.start)
        return data

    def eval_lm_dataloader(
        self, dataset: EvaluationData, batch_size: int | None, **batching: Any
    ) -> Any:
        language = self.direction.target
        if language not in self.network.language_models or language not in dataset.corpus.sides:
            raise ValueError(
                f"fairseq-eval-lm -t {language} needs both text and an LM in {language}"
            )
        text = Corpus({language: dataset.corpus.sides[language]})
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
        return EvaluationData(Corpus({source: side}), self.direction)

    def get_interactive_tokens_and_lengths(self, lines: Sequence[str], encode_fn: Any) -> Any:
        run_checks.refuse_what_interactive_ignores(self.run)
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
        return TrainingIterator(dataset, self.patience, **batching)

    def train_step(self, sample: dict[str, Any], model: Any, *args: Any, **kwargs: Any) -> Any:
        loss, sample_size, log = super().train_step(sample, model, *args, **kwargs)
        if not (self.run.common.fp16 or self.run.common.amp):  # their loss scalers see to it
            log = self.guard.checked_log(model, loss, log)
        return loss, sample_size, log

    def optimizer_step(self, optimizer: Any, model: Any, update_num: int) -> None:
        if self.run.distributed_training.distributed_world_size > 1:
            ranks.forget_unused_gradients(model)
        super().optimizer_step(optimizer, model, update_num)
        if not self.run.criterion.translators_only:  # KL annealing waits for z
            self.model.version.updates.add_(1)
        self.teacher.follow()
        self.patience.note_update(update_num + 1)

    def valid_step(self, sample: dict[str, Any], model: Any, criterion: Any) -> Any:
        (sentences,) = sample["parts"]
        if missing := set(self.network.languages).intersection(self.direction) - set(sentences):
            raise ValueError(f"the validation text has no {' or '.join(sorted(missing))} side")
        loss, sample_size, log = super().valid_step(sample, model, criterion)
        if self.bleu is not None:
            log |= self.bleu.statistics(sentences)
        return loss, sample_size, log

    def reduce_metrics(self, logging_outputs: Sequence[Mapping[str, Any]], criterion: Any) -> None:
        super().reduce_metrics(logging_outputs, criterion)
        log_bleu(logging_outputs)

    def build_generator(self, models: Sequence[MirrorModel], args: Any, **extra: Any) -> Any:
        run_checks.refuse_generator_extras(extra)
        run_checks.refuse_training_flags(self.run)
        given = vars(args) if not isinstance(args, Mapping) else args
        config = decoding_config(self.cfg, given)
        config.lm_path = config.lm_path or self.lm_path
        networks = [model.network for model in models]
        external = self.external.for_decoding(config, self.direction, next(models[0].parameters()))
        decoder = build_decoder(networks, self.direction, config, self.run.common.seed, external)
        if given.get("score_reference"):
            run_checks.refuse_search_flags(config, args)
            return ReferenceScorer(decoder)
        if config.print_gates:
            return GatePrinter(decoder, self.vocabularies[self.direction.target].symbols)
        return MirrorGenerator(decoder)
