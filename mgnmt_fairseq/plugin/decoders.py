"""From flags to a decoder. Defaults use the parts that a model has; others are refused."""

import logging
from collections.abc import Sequence
from typing import Any

from mgnmt_fairseq.decoding.committee import Committee, Outsiders
from mgnmt_fairseq.decoding.em import EmDecoder
from mgnmt_fairseq.decoding.reranking import Reranker
from mgnmt_fairseq.decoding.search import Search
from mgnmt_fairseq.decoding.strategies import Sample
from mgnmt_fairseq.networks.keyed import Direction
from mgnmt_fairseq.networks.mirror import MirrorNetwork
from mgnmt_fairseq.plugin.flags import or_default, refuse_given, refuse_if_set, require_range
from mgnmt_fairseq.plugin.generation_options import build_search, generation_options
from mgnmt_fairseq.plugin.outsiders import OutsiderLoader

logger = logging.getLogger(__name__)

_ROUNDS = 3
_TOLERANCE = 0.2
_FUSION_WEIGHT = 0.1
_BACKWARD_WEIGHT = 0.5
_PSEUDO_BEAM = 2


def build_decoder(
    networks: Sequence[MirrorNetwork],
    direction: Direction,
    options: Any,
    seed: int,
    loader: OutsiderLoader | None = None,
    search: Search | None = None,
) -> EmDecoder:
    for network in networks:
        network.translator(direction)
    require_range(options, ("em_iterations", "em_tolerance", "latent_samples"), 0)
    require_range(options, ("draft_beam",), 1)

    outsiders = _outsiders(options, direction, loader, networks[0])
    lacking = _lacking_parts(networks, direction, outsiders)
    for name, part in lacking.items():
        refuse_if_set(options, [name], f"the model has no {part}")

    def setting(name: str, default: float) -> Any:
        return or_default(getattr(options, name), 0 if name in lacking else default)

    rounds = setting("em_iterations", _ROUNDS)
    if rounds == 0:
        refuse_given(options, ("draft_beam", "em_tolerance"), "there are no --em-iterations")
    fusion = setting("fusion_weight", _FUSION_WEIGHT if rounds else 0)
    reranks = rounds or options.backward_path
    reranker = Reranker(
        forward=setting("rerank_forward_weight", 1),
        backward=setting("rerank_backward_weight", _BACKWARD_WEIGHT if reranks else 0),
        source_lm=setting("rerank_source_lm_weight", 0),
        kl=setting("rerank_kl_weight", 0),
        target_lm=setting("rerank_lm_weight", 0),
    )
    return EmDecoder(
        Committee(networks, direction, fusion, options.temperature, outsiders),
        search or build_search(options),
        reranker,
        rounds,
        setting("draft_beam", 1),
        setting("latent_samples", 0),
        seed,
        setting("em_tolerance", _TOLERANCE),
    )


def build_pseudo_decoder(network: MirrorNetwork, direction: Direction, cfg: Any) -> EmDecoder:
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
        return build_decoder(
            [network], direction, generation_options(cfg, {}), 1, search=Search(width)
        )
    search = {
        "greedy": Search(1),
        "sampling": Search(1, strategy=Sample(cfg.pseudo_sampling_topk)),
        "beam": Search(width),
    }[cfg.pseudo_search or "greedy"]
    return EmDecoder(Committee([network], direction), search)


def _outsiders(
    options: Any, direction: Direction, loader: OutsiderLoader | None, network: MirrorNetwork
) -> Outsiders:
    if options.lm_weight and not options.lm_path:
        raise ValueError("--lm-weight needs --lm-path; the model's own LM has --fusion-weight")
    if options.lm_path and not (options.lm_weight or options.rerank_lm_weight):
        logger.warning("the LM of --lm-path has weight 0: see --lm-weight and --rerank-lm-weight")
    if loader is None:
        refuse_given(options, ("lm_path", "backward_path"), "training decodes with its own model")
        return Outsiders()
    return loader.for_decoding(options, direction, like=next(network.parameters()))


def _lacking_parts(
    networks: Sequence[MirrorNetwork], direction: Direction, outsiders: Outsiders
) -> dict[str, str]:
    """The flags that cannot be used, each with the part that it would need."""
    source, target = direction
    latent = any(net.posterior is not None for net in networks)
    gates = any(net.gates for net in networks)
    source_lm, target_lm = (
        all(name in net.language_models for net in networks) for name in direction
    )
    backward = all(direction.reversed() in net.translators for net in networks)
    latent_flags = (
        "em_iterations",
        "latent_samples",
        "rerank_source_lm_weight",
        "rerank_kl_weight",
    )
    needs = [
        (latent_flags, latent, "latent variable"),
        (["print_gates"], gates, "gates"),
        (["fusion_weight"], target_lm, f"{target} language model"),
        (["fusion_weight"], not gates, "fixed weight: its gates weigh the language model"),
        (["rerank_source_lm_weight"], source_lm, f"{source} language model"),
        (["rerank_lm_weight"], target_lm or outsiders.language_model, "LM: give --lm-path"),
        (
            ["rerank_backward_weight"],
            backward or outsiders.backward,
            "backward translator: give --backward-path",
        ),
    ]
    return {name: part for names, present, part in needs if not present for name in names}
