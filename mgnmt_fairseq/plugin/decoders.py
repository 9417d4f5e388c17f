"""From flags to a decoder. Defaults use the parts that a model has; others are refused."""

from collections.abc import Sequence
from typing import Any

from mgnmt_fairseq.decoding.committee import Committee, Outsiders
from mgnmt_fairseq.decoding.em import EmDecoder
from mgnmt_fairseq.decoding.reranking import Reranker
from mgnmt_fairseq.decoding.search import Search
from mgnmt_fairseq.decoding.strategies import Sample
from mgnmt_fairseq.networks.keyed import Direction
from mgnmt_fairseq.networks.mirror import MirrorNetwork
from mgnmt_fairseq.plugin.flags import or_default, refuse_given, require_range, spelled
from mgnmt_fairseq.plugin.generation_options import build_search, generation_options
from mgnmt_fairseq.plugin.outsiders import OutsiderLoader

_ROUNDS = 3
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
    require_range(options, ("em_iterations", "latent_samples"), 0)
    require_range(options, ("draft_beam",), 1)

    outsiders = Outsiders()
    if loader is None:
        refuse_given(options, ("lm_path", "backward_path"), "training decodes with its own model")
    else:
        outsiders = loader.for_decoding(options, direction, like=next(networks[0].parameters()))
    if options.lm_weight and not options.lm_path:
        raise ValueError("--lm-weight needs --lm-path; the model's own LM has --fusion-weight")

    source, target = direction
    latent, source_lm, own_lm = (
        "latent variable",
        f"{source} language model",
        f"{target} language model",
    )
    any_lm, backward = f"{own_lm} (see --lm-path)", "backward translator (see --backward-path)"
    present = {
        latent: any(net.posterior is not None for net in networks),
        source_lm: all(source in net.language_models for net in networks),
        own_lm: all(target in net.language_models for net in networks),
        backward: all(direction.reversed() in net.translators for net in networks),
        "gates": any(net.gates for net in networks),
    }
    present[any_lm] = present[own_lm] or outsiders.language_model is not None
    present[backward] |= outsiders.backward is not None

    def setting(name: str, default: float, *parts: str) -> Any:
        missing = [part for part in parts if not present[part]]
        if missing and getattr(options, name):
            raise ValueError(f"{spelled(name)} cannot be honoured: the model has no {missing[0]}")
        return or_default(getattr(options, name), 0 if missing else default)

    setting("print_gates", False, "gates")
    rounds = setting("em_iterations", _ROUNDS, latent)
    if rounds == 0:
        refuse_given(options, ["draft_beam"], "without --em-iterations there is no draft")
    if present["gates"]:
        refuse_given(options, ["fusion_weight"], "the model's gates weigh its language model")
    fuses, reranks = rounds and not present["gates"], rounds or options.backward_path
    fusion = setting("fusion_weight", _FUSION_WEIGHT if fuses else 0, own_lm)
    reranker = Reranker(
        forward=setting("rerank_forward_weight", 1),
        target_lm=setting("rerank_lm_weight", 0, any_lm),
        backward=setting("rerank_backward_weight", _BACKWARD_WEIGHT if reranks else 0, backward),
        source_lm=setting("rerank_source_lm_weight", 0, latent, source_lm),
        kl=setting("rerank_kl_weight", 0, latent),
    )
    return EmDecoder(
        Committee(networks, direction, fusion, options.temperature, outsiders),
        search or build_search(options),
        reranker,
        rounds,
        or_default(options.draft_beam, 1),
        setting("latent_samples", 0, latent),
        seed,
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
