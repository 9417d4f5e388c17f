"""--dual-learning: round trips in place of pseudo pairs."""

from collections.abc import Iterable, Mapping
from typing import Any

from fairseq import utils
from torch import Tensor

from mgnmt_fairseq.decoding.search import Search
from mgnmt_fairseq.flags import or_default
from mgnmt_fairseq.networks.keyed import Direction
from mgnmt_fairseq.networks.mirror import MirrorNetwork
from mgnmt_fairseq.plugin.model import MirrorModel
from mgnmt_fairseq.store.external_models import load_language_model
from mgnmt_fairseq.training.dual import RoundTrip
from mgnmt_fairseq.training.elbo import Elbo, Loss

# He et al. 2016.
_CANDIDATES = 2
_LM_WEIGHT = 0.005


class DualLearning:
    def __init__(self, cfg: Any, model: MirrorModel, monolingual: Iterable[str]) -> None:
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
        self.directions = {direction.source: direction for direction in network.translators}
        self.language_models = {
            name: load_language_model(path_of[name], name, model.vocabularies[name])
            for name in (self.directions[language].target for language in monolingual)
        }
        search = Search(or_default(cfg.dual_candidates, _CANDIDATES))
        self.round_trip = RoundTrip(search, or_default(cfg.dual_lm_weight, _LM_WEIGHT))

    def loss(self, network: MirrorNetwork, real: Mapping[str, Tensor], noise: Elbo) -> Loss:
        ((language, source),) = real.items()
        direction: Direction = self.directions[language]
        language_model = self.language_models[direction.target].to(next(network.parameters()))
        return self.round_trip(network, direction, source, language_model, noise)
