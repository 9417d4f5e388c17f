"""From a batch of real text to what the criterion scores: pairs, pseudo pairs or round trips."""

import logging
from collections.abc import Iterable, Mapping
from functools import lru_cache, partial
from typing import Any, cast

import torch
from fairseq import utils
from torch import Tensor

from mgnmt_fairseq.decoding.config import build_decoder
from mgnmt_fairseq.decoding.em import EmDecoder
from mgnmt_fairseq.decoding.ensemble import Ensemble
from mgnmt_fairseq.decoding.search import Sample, Search
from mgnmt_fairseq.flags import or_default, refuse_given
from mgnmt_fairseq.networks.keyed import Direction
from mgnmt_fairseq.networks.mirror import MirrorNetwork
from mgnmt_fairseq.plugin.criterion import Batch
from mgnmt_fairseq.plugin.data.training import TrainingData
from mgnmt_fairseq.plugin.generator import decoding_config
from mgnmt_fairseq.plugin.model import MirrorModel
from mgnmt_fairseq.plugin.task_config import PSEUDO_FLAGS, TEACHER_FLAGS, MirrorTaskConfig
from mgnmt_fairseq.store.architectures import system_of
from mgnmt_fairseq.store.external_models import load_language_model, load_translators
from mgnmt_fairseq.store.vocabulary import require_one_dictionary
from mgnmt_fairseq.training import teacher
from mgnmt_fairseq.training.dual import DualLearning
from mgnmt_fairseq.training.elbo import Example, terms_for
from mgnmt_fairseq.training.teacher import Refresh, Teacher

logger = logging.getLogger(__name__)

_PSEUDO_BEAM = 2
_CPU_SEARCH_TOKENS, _GPU_SEARCH_TOKENS = 6000, 128_000  # in one search of bulk translation
_GPU_BYTES_A_TOKEN = 1 << 18  # of a search: four times an estimate for Transformer base
_KEPT_POOLS = 500  # of a frozen teacher's translations: about 200 MB at a CPU's batch sizes
_LEAST_TEACHER_UPDATES = 100  # a model with fewer has nothing to teach
_DUAL_CANDIDATES, _DUAL_LM_WEIGHT = 2, 0.005  # He et al. 2016


class ExampleMaker:
    """Runs every search that training needs, before the loss. Without `data`, it only validates."""

    def __init__(
        self, cfg: MirrorTaskConfig, model: MirrorModel, data: TrainingData | None = None
    ) -> None:
        self.network, self.data = model.network, data
        self.tags_pseudo_source = bool(cfg.tag_pseudo_source)
        self.mono_dropout_scale = or_default(cfg.mono_dropout_scale, 1.0)
        # A sentence stands in for its own translation, which is how GNMT-M-SSL learns by default.
        chosen = cfg.pseudo_search or cfg.teacher_path or cfg.teacher_refresh
        is_gnmt_m_ssl = system_of(model.config.architecture) == "gnmt_m_ssl"
        self.copies = chosen == "copy" if chosen else is_gnmt_m_ssl

        self.dual_learning, external = None, None
        if data is not None:
            if cfg.dual_learning:
                self.dual_learning = _build_dual_learning(cfg, model, data.monolingual)
            external = self._check_and_load_teacher(cfg, model, data)
        self.teacher = Teacher(
            self.network,
            partial(_pseudo_decoder, cfg),
            cast(Refresh, cfg.teacher_refresh or "update"),
            external,
        )
        self._translated_pool = lru_cache(_KEPT_POOLS)(self._translate_pool)

    def training_batch(self, sample: Mapping[str, Any]) -> Batch:
        parts = sample["parts"]
        if len(parts[0]) > 1:
            return Batch([self.complete(real) for real in parts])
        if self.dual_learning is not None:
            trips = [self.dual_learning.set_out(self.network, real) for real in parts]
            return Batch(trips, self.mono_dropout_scale)
        if sample["begun_pass"] is not None:
            self.teacher.begin_pass(sample["begun_pass"])
        if self.data is not None and self.data.in_bulk:
            if torch.distributed.is_initialized():
                # Ranks that translated at different updates would take turns to wait.
                for pool in self.data.pools_ahead(sample["number"]):
                    self._translated_pool(*pool)
            examples = [self._from_pool(*place) for place in self.data.locate(sample["number"])]
        else:
            examples = [self.complete(real) for real in parts]
        return Batch(examples, self.mono_dropout_scale)

    def complete(self, real: Mapping[str, Tensor]) -> Example:
        """Add a sentence in each language that `real` lacks."""
        terms, languages = terms_for(self.network, real), self.network.languages
        if not self.network.translators:
            return Example(real, terms)
        if self.copies and len(real) == 1:
            # Translating x into itself has one factorisation, p(x|z) p(x|x,z), of full weight.
            copies = len(languages) - 1
            terms = [term._replace(weight=1 / copies if term.given else 1.0) for term in terms]
        return Example(teacher.complete(real, languages, self._translate), terms)

    def _translate(self, direction: Direction, source: Tensor) -> Tensor:
        output = source if self.copies else self.teacher.translate(direction, source)
        return teacher.tagged(output) if self.tags_pseudo_source else output

    @property
    def _device(self) -> torch.device:
        return next(self.network.parameters()).device

    def _from_pool(self, language: str, pool: int, place: int) -> Example:
        sentences = {
            name: tokens.to(self._device, torch.long, non_blocking=True)
            for name, tokens in self._translated_pool(language, pool)[place].items()
        }
        return Example(sentences, terms_for(self.network, [language]))

    def _translate_pool(self, language: str, pool: int) -> list[dict[str, Tensor]]:
        assert self.data is not None
        batches, search_tokens = self.data.pool(language, pool), _CPU_SEARCH_TOKENS
        if self._device.type != "cpu":
            memory = torch.cuda.get_device_properties(self._device).total_memory
            search_tokens = min(memory // _GPU_BYTES_A_TOKEN, _GPU_SEARCH_TOKENS)
        completed = teacher.complete_in_bulk(
            language,
            batches,
            self.network.languages,
            self._translate,
            search_tokens,
            self.data.length_multiple,
        )
        return [{name: tokens.int() for name, tokens in batch.items()} for batch in completed]

    def _check_and_load_teacher(
        self, cfg: MirrorTaskConfig, model: MirrorModel, data: TrainingData
    ) -> MirrorNetwork | None:
        """Refuse what could not translate `data`, and return any network of --teacher-path."""
        languages = self.network.languages
        directions = [Direction(x, y) for x in data.monolingual for y in languages if x != y]
        if not self.network.translators:
            refuse_given(cfg, PSEUDO_FLAGS, "language models need no translations")
            return None
        if self.copies:
            require_one_dictionary(model.vocabularies, "--pseudo-search copy")
            return None
        if not directions:
            refuse_given(cfg, TEACHER_FLAGS, "there is no monolingual text")
            return None

        external = None
        if cfg.teacher_path:
            external = load_translators(cfg.teacher_path, directions, model.vocabularies)
            external.to(next(model.parameters()))
        elif not model.restored and data.mixture.start < _LEAST_TEACHER_UPDATES:
            logger.warning(
                "an untrained model will translate the monolingual text: "
                "give --mono-start-update, or --finetune-from-model"
            )
        for direction in directions:
            _pseudo_decoder(cfg, external or self.network, direction)
        return external


def _pseudo_decoder(
    cfg: MirrorTaskConfig, network: MirrorNetwork, direction: Direction
) -> EmDecoder:
    """The decoder of --pseudo-search. Its length limit bounds the cost of an endless output."""
    if direction not in network.translators:
        raise ValueError(
            f"learning from {direction.source} text needs a {direction} translator: "
            "give --translators all, or --teacher-path"
        )
    beam = Search(or_default(cfg.pseudo_beam, _PSEUDO_BEAM))
    if cfg.pseudo_search == "em":
        if network.posterior is None:
            raise ValueError("--pseudo-search em needs a model with a latent variable")
        return build_decoder([network], direction, decoding_config(cfg, {}), search=beam)
    search = {
        "greedy": Search(1),
        "sampling": Search(1, strategy=Sample(cfg.pseudo_sampling_topk)),
        "beam": beam,
    }[cfg.pseudo_search or "greedy"]
    return EmDecoder(Ensemble([network], direction), search)


def _build_dual_learning(
    cfg: MirrorTaskConfig, model: MirrorModel, monolingual: Iterable[str]
) -> DualLearning:
    network = model.network
    if len(network.translators) != 2 or network.language_models or network.posterior:
        raise ValueError(
            "--dual-learning needs two plain translators, without z or LMs of their own: "
            "--arch mirror_transformer_* or mirror_rnmt_*, with --translators all"
        )
    paths = utils.split_paths(cfg.reward_lm)
    if len(paths) > 2:
        raise ValueError("--reward-lm takes one checkpoint, or two as SOURCE:TARGET")
    path_of = {cfg.source_lang: paths[0], cfg.target_lang: paths[-1]}
    language_models = {
        target: load_language_model(path_of[target], target, model.vocabularies[target])
        for source, target in network.translators
        if source in monolingual
    }
    for language_model in language_models.values():
        language_model.to(next(model.parameters()))
    search = Search(or_default(cfg.dual_candidates, _DUAL_CANDIDATES))
    return DualLearning(language_models, search, or_default(cfg.dual_lm_weight, _DUAL_LM_WEIGHT))
