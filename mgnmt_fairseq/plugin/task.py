"""The task `mirror_translation`."""

import logging
from argparse import ArgumentParser
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from fairseq.data import Dictionary
from fairseq.data.iterators import EpochBatchIterator
from fairseq.tasks import FairseqTask, register_task
from torch import Tensor

from mgnmt_fairseq.networks.keyed import Direction
from mgnmt_fairseq.networks.mirror import MirrorNetwork
from mgnmt_fairseq.objectives import pseudo_pairs
from mgnmt_fairseq.plugin import run_checks, training_text
from mgnmt_fairseq.plugin.allocator import keep_freed_memory
from mgnmt_fairseq.plugin.batch_stream import BatchLimits
from mgnmt_fairseq.plugin.bleu import BleuValidator, log_bleu
from mgnmt_fairseq.plugin.compat import run_config
from mgnmt_fairseq.plugin.corpus import Corpus, CorpusFinder, Side, infer_language_pair
from mgnmt_fairseq.plugin.decoders import build_decoder, build_pseudo_decoder
from mgnmt_fairseq.plugin.evaluation_data import EvaluationData
from mgnmt_fairseq.plugin.generation_options import FOLLOW_THE_SOURCE, generation_options
from mgnmt_fairseq.plugin.generator import MirrorGenerator, ReferenceScorer
from mgnmt_fairseq.plugin.model import MirrorModel
from mgnmt_fairseq.plugin.task_config import MirrorTaskConfig, check_task_config
from mgnmt_fairseq.plugin.training_data import TrainingData
from mgnmt_fairseq.plugin.vocabulary import Vocabulary

logger = logging.getLogger(__name__)

_FEWEST_UPDATES_OF_A_TEACHER = 100


@register_task("mirror_translation", dataclass=MirrorTaskConfig)
class MirrorTranslationTask(FairseqTask):
    """Translation in both directions, learnt from parallel and monolingual text."""

    model: MirrorModel

    def __init__(self, cfg: Any, **_: Any) -> None:
        super().__init__(cfg)
        check_task_config(cfg)
        self.run = run_config(cfg)
        self.folder = training_text.folders(cfg.data)[0]
        if cfg.source_lang is None and cfg.target_lang is None:
            cfg.source_lang, cfg.target_lang = infer_language_pair(self.folder)
        self.direction = Direction(cfg.source_lang, cfg.target_lang)
        self.languages = list(self.direction)
        if None in self.languages or len(set(self.languages)) < len(self.languages):
            raise ValueError(f"-s and -t must name two languages, not {self.direction}")
        self.vocabularies: dict[str, Vocabulary] = {}
        for language in self.languages:
            self.vocabulary(language)
        self.bleu: BleuValidator | None = None
        keep_freed_memory()

    @classmethod
    def add_args(cls, parser: ArgumentParser) -> None:
        super().add_args(parser)
        parser.set_defaults(max_len_b=FOLLOW_THE_SOURCE)

    def vocabulary(self, language: str) -> Vocabulary:
        if language not in self.vocabularies:
            self.vocabularies[language] = Vocabulary.load(self.folder / f"dict.{language}.txt")
        return self.vocabularies[language]

    @property
    def source_dictionary(self) -> Dictionary:
        return self.vocabularies[self.direction.source].dictionary

    @property
    def target_dictionary(self) -> Dictionary:
        return self.vocabularies[self.direction.target].dictionary

    @property
    def network(self) -> MirrorNetwork:
        return self.model.network

    def max_positions(self) -> tuple[int, int]:
        return self.cfg.max_source_positions, self.cfg.max_target_positions

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> MirrorModel:
        run_checks.require_our_model(cfg)
        self.model = super().build_model(cfg, from_checkpoint)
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
            self.datasets[split] = self._training_data(finder, split, multiple)
            return
        source, target = self.direction
        corpus = (
            finder.parallel(self.folder, split, source, target)
            or finder.one_side(self.folder, f"{split}.{self.direction}", source)
            or finder.monolingual(self.folder, split, source)
        )
        if corpus is None:
            raise FileNotFoundError(f"{self.folder} has no text {split}.{self.direction}.{source}")
        self.datasets[split] = EvaluationData(corpus, self.direction, multiple)

    def _training_data(self, finder: CorpusFinder, split: str, multiple: int) -> TrainingData:
        run_checks.prepare_for_training(self.run)
        parallel = training_text.find_parallel(finder, self.cfg, split)
        monolingual = training_text.find_monolingual(finder, self.cfg, split, self.network)
        for language in monolingual:
            for other in set(self.network.languages) - {language}:
                build_pseudo_decoder(self.network, Direction(language, other), self.cfg)
        mixture = training_text.mixture(self.cfg, bool(monolingual))
        age = int(self.model.version.updates) + mixture.start
        if monolingual and age < _FEWEST_UPDATES_OF_A_TEACHER:
            logger.warning(
                "an untrained model will translate the monolingual text: "
                "give --mono-start-update, or --finetune-from-model"
            )
        return TrainingData(parallel, monolingual, mixture, multiple)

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
            dict(zip(self.direction, batching["max_positions"], strict=True)),
        )
        batches_per_update = batching["num_shards"] * self.run.optimization.update_freq[0]
        dataset.plan(limits, self.run.common.seed, batches_per_update)
        return EpochBatchIterator(
            dataset,
            dataset.collater,
            [[number] for number in dataset.epoch(batching["epoch"])],
            num_shards=batching["num_shards"],
            shard_id=batching["shard_id"],
            num_workers=batching["num_workers"],
            epoch=batching["epoch"],
            buffer_size=batching["data_buffer_size"],
            disable_shuffling=True,
        )

    def complete(self, real: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Add pseudo translations for the languages that a batch lacks."""
        decoder_for = partial(build_pseudo_decoder, self.network, cfg=self.cfg)
        return pseudo_pairs.complete(self.network, real, decoder_for)

    def optimizer_step(self, optimizer: Any, model: Any, update_num: int) -> None:
        super().optimizer_step(optimizer, model, update_num)
        self.model.version.updates.add_(1)

    def valid_step(self, sample: dict[str, Any], model: Any, criterion: Any) -> Any:
        (sentences,) = sample["parts"]
        if missing := set(self.network.languages) - set(sentences):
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
        given = vars(args) if not isinstance(args, Mapping) else args
        options = generation_options(self.cfg, given)
        networks = [model.network for model in models]
        decoder = build_decoder(networks, self.direction, options, self.run.common.seed)
        if options.score_reference:
            run_checks.refuse_search_flags(options)
            return ReferenceScorer(decoder)
        return MirrorGenerator(decoder)
