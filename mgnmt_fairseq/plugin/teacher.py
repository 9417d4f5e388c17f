"""Who makes the pseudo translations: the model, its past or its average, or another model."""

import copy
import logging
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from mgnmt_fairseq.decoding.config import build_decoder
from mgnmt_fairseq.decoding.em import EmDecoder
from mgnmt_fairseq.decoding.ensemble import Ensemble
from mgnmt_fairseq.decoding.search import Search
from mgnmt_fairseq.decoding.strategies import Sample
from mgnmt_fairseq.flags import or_default, refuse_given
from mgnmt_fairseq.networks.keyed import Direction
from mgnmt_fairseq.networks.mirror import MirrorNetwork
from mgnmt_fairseq.plugin.data.training import TrainingData
from mgnmt_fairseq.plugin.generator import decoding_config
from mgnmt_fairseq.plugin.model import MirrorModel
from mgnmt_fairseq.plugin.task_config import (
    PSEUDO_FLAGS,
    TEACHER_FLAGS,
    MirrorTaskConfig,
    repeats_itself,
)
from mgnmt_fairseq.store.architectures import system_of
from mgnmt_fairseq.store.checkpoints import load_translators
from mgnmt_fairseq.store.vocabulary import require_one_dictionary
from mgnmt_fairseq.training import pseudo_pairs
from mgnmt_fairseq.training.pseudo_store import PseudoStore
from mgnmt_fairseq.training.terms import Term, terms_for

logger = logging.getLogger(__name__)

_FEWEST_UPDATES = 100
_AVERAGED_UPDATES = 200


class Teacher:
    def __init__(self, cfg: Any, model: MirrorModel, architecture: str) -> None:
        self.cfg = cfg
        self.model = model
        self.network: MirrorNetwork = model.network
        # A sentence stands in for its own translation, which is how GNMT-M-SSL learns by default.
        chosen = cfg.pseudo_search or cfg.teacher_path or cfg.teacher_refresh
        self.copies = chosen == "copy" if chosen else system_of(architecture) == "gnmt_m_ssl"
        self.takes_snapshots = cfg.teacher_refresh in ("average", "pass", "never")
        self.is_average = cfg.teacher_refresh == "average"
        self.store = PseudoStore(self._translate) if repeats_itself(cfg) else None
        self.translate = self.store or self._translate

    def prepare(self, languages: Iterable[str], updates_to_wait: int) -> None:
        """Get ready to translate monolingual text in `languages`, or refuse."""
        student, vocabularies = self.model.network, self.model.vocabularies
        if not self.takes_snapshots:
            self.model.teacher_weights = {}
        if not student.translators:
            refuse_given(self.cfg, PSEUDO_FLAGS, "language models need no translations")
            return
        if self.copies:
            require_one_dictionary(vocabularies, "--pseudo-search copy")
            return

        directions = [Direction(x, y) for x in languages for y in student.languages if x != y]
        if not directions:
            refuse_given(self.cfg, TEACHER_FLAGS, "there is no monolingual text")
            return
        if self.cfg.teacher_path:
            self.network = load_translators(self.cfg.teacher_path, directions, vocabularies)
        for direction in directions:
            build_pseudo_decoder(self.network, direction, self.cfg)
        age = int(self.model.version.updates)
        is_warmed_up = self.model.restored and not age  # --translators-only adds no age
        if not (self.cfg.teacher_path or is_warmed_up) and age + updates_to_wait < _FEWEST_UPDATES:
            logger.warning(
                "an untrained model will translate the monolingual text: "
                "give --mono-start-update, or --finetune-from-model"
            )
        if self.model.teacher_weights:
            self._snapshot(self.model.teacher_weights)

    def notice(self, begun_pass: int | None) -> None:
        """Take a snapshot if a pass over the monolingual text begins, and one is due."""
        due = begun_pass == 0 or (begun_pass is not None and self.cfg.teacher_refresh == "pass")
        if self.takes_snapshots and due:
            self._snapshot(self.model.network.state_dict())

    def read_ahead(self, sample: Mapping[str, Any], data: TrainingData) -> None:
        """Have a frozen teacher translate a monolingual batch together with its neighbours."""
        for part, real in enumerate(sample["parts"]):
            ((language, source),) = real.items()
            if self.store is None or not _has_room_to_spare(source.device):
                return
            others = (other for other in self.model.network.languages if other != language)
            for direction in (Direction(language, other) for other in others):
                if self.store.would_add(direction, source):
                    batches = [each[language] for each in data.neighbours(sample["number"], part)]
                    self.store.add(direction, batches, source.device)

    @torch.no_grad()
    def follow(self) -> None:
        """After an update. A moving average translates better than weights that are in motion."""
        if self.is_average and self.model.teacher_weights:
            pairs = zip(self.network.parameters(), self.model.network.parameters(), strict=True)
            for average, weight in pairs:
                average.lerp_(weight.float(), 1 / _AVERAGED_UPDATES)

    def lesson(self, real: Mapping[str, Tensor]) -> tuple[dict[str, Tensor], list[Term]]:
        """Sentences in all the languages of the model, and the terms to train on them."""
        student = self.model.network
        terms = terms_for(student, real)
        if not student.translators:
            return dict(real), terms
        if self.copies and len(real) == 1:
            # Translating x into itself has one factorisation, p(x|z) p(x|x,z), of full weight.
            copies = len(student.languages) - 1
            terms = [term._replace(weight=1 / copies if term.given else 1.0) for term in terms]
        return pseudo_pairs.complete(real, student.languages, self.translate), terms

    def _translate(self, direction: Direction, source: Tensor) -> Tensor:
        output = source
        if not self.copies:
            if self.cfg.teacher_path:
                self.network.to(next(self.model.parameters()))
            decoder = build_pseudo_decoder(self.network, direction, self.cfg)
            output = pseudo_pairs.best_translations(decoder, source)
        return pseudo_pairs.tagged(output) if self.cfg.tag_pseudo_source else output

    def _snapshot(self, weights: Mapping[str, Tensor]) -> None:
        if self.network is self.model.network:
            self.network = copy.deepcopy(self.network).requires_grad_(False).eval()
            if self.is_average:  # 16 bits would round its steps away
                self.network.float()
        self.network.load_state_dict(weights)
        self.model.teacher_weights = self.network.state_dict()


def _has_room_to_spare(device: torch.device) -> bool:
    """A step of the search takes a GPU as long for a thousand sentences as for a hundred."""
    return device.type != "cpu"


_PSEUDO_BEAM = 2


def build_pseudo_decoder(
    network: MirrorNetwork, direction: Direction, cfg: MirrorTaskConfig
) -> EmDecoder:
    """The decoder of --pseudo-search. Its length limit bounds the cost of an endless output."""
    if direction not in network.translators:
        raise ValueError(
            f"learning from {direction.source} text needs a {direction} translator: "
            "give --translators all, or --teacher-path"
        )
    width = or_default(cfg.pseudo_beam, _PSEUDO_BEAM)
    if cfg.pseudo_search == "em":
        if network.posterior is None:
            raise ValueError("--pseudo-search em needs a model with a latent variable")
        return build_decoder([network], direction, decoding_config(cfg, {}), search=Search(width))
    search = {
        "greedy": Search(1),
        "sampling": Search(1, strategy=Sample(cfg.pseudo_sampling_topk)),
        "beam": Search(width),
    }[cfg.pseudo_search or "greedy"]
    return EmDecoder(Ensemble([network], direction), search)
