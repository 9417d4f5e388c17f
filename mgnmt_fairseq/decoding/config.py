"""The typed settings of decoding, and the decoder that they describe."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Optional, TypeVar

from mgnmt_fairseq.decoding.em import EmDecoder, Reranker, shortlist_size
from mgnmt_fairseq.decoding.ensemble import Ensemble, ExternalModels
from mgnmt_fairseq.decoding.search import Best, Rules, Sample, Search, Strategy
from mgnmt_fairseq.flags import flag, or_default, refuse_given, refuse_if_set, require_range
from mgnmt_fairseq.networks.keyed import Direction
from mgnmt_fairseq.networks.mirror import MirrorNetwork

logger = logging.getLogger(__name__)

Number = TypeVar("Number", int, float)

# The default of --max-len-b, which makes the limit grow with the source.
FOLLOW_THE_SOURCE = -1
_FAIRSEQ_MAX_LEN_B = 200

DEFAULT_ROUNDS = 3
_TOLERANCE = 0.2
_FUSION_WEIGHT = 0.1
_BACKWARD_WEIGHT = 0.5


@dataclass
class DecodingFlags:
    """The flags that we add to fairseq's. None is the default that suits the model's parts."""

    em_iterations: Optional[int] = flag(None, "most rounds after the draft; 0 is one plain pass")
    em_tolerance: Optional[float] = flag(None, "a sentence is done once q(z) moves fewer nats")
    draft_beam: Optional[int] = flag(None, "beam of the draft (default: 1)")
    latent_samples: Optional[int] = flag(None, "K samples of z a round (default: 0, its mean)")
    fusion_weight: Optional[float] = flag(None, "weight of the model's own LM in the search")
    rerank_forward_weight: Optional[float] = flag(None, "weight of the search's score")
    rerank_lm_weight: Optional[float] = flag(None, "weight of log p(y|z), or of --lm-path's LM")
    rerank_backward_weight: Optional[float] = flag(None, "weight of log p(x|y,z)")
    rerank_source_lm_weight: Optional[float] = flag(None, "weight of log p(x|z)")
    rerank_kl_weight: Optional[float] = flag(None, "weight of -KL(q(z|x,y) || p(z))")
    rerank_share: Optional[float] = flag(None, "share of the beam that is reranked (default: 1)")
    backward_path: Optional[str] = flag(None, "checkpoint of a separate model for log p(x|y)")
    print_gates: Optional[bool] = flag(None, "log the gates of each output token")


@dataclass
class DecodingConfig(DecodingFlags):
    """Our decoding flags, and those of fairseq's that shape a search, under fairseq's names."""

    beam: int = 5
    nbest: int = 1
    lenpen: float = 1.0
    unnormalized: bool = False
    unkpen: float = 0.0
    temperature: float = 1.0
    min_len: int = 1
    max_len_a: float = 0.0
    max_len_b: int = FOLLOW_THE_SOURCE
    no_repeat_ngram_size: int = 0
    sampling: bool = False
    sampling_topk: int = -1
    sampling_topp: float = -1.0
    lm_path: str | None = None
    lm_weight: float = 0.0


def build_decoder(
    networks: Sequence[MirrorNetwork],
    direction: Direction,
    config: DecodingConfig,
    seed: int = 1,
    external: ExternalModels | None = None,
    search: Search | None = None,
    translators_only: bool = False,
) -> EmDecoder:
    """Defaults use the parts that the networks have. A setting for any other part is refused.

    `external` holds the models that `config` names, and `search` replaces the one it describes.
    `translators_only` says that z and the LMs are untrained, so that they count as missing.
    """
    for network in networks:
        network.translator(direction)
    require_range(config, ("em_iterations", "em_tolerance", "latent_samples"), 0)
    require_range(config, ("draft_beam",), 1)

    _check_external(config, external)
    external = external or ExternalModels()
    lacking = _unusable_flags(networks, direction, external, translators_only)
    for name, part in lacking.items():
        refuse_if_set(config, [name], f"the model has no {part}")

    def setting(name: str, default: Number) -> Number:
        return or_default(getattr(config, name), 0 if name in lacking else default)

    rounds = setting("em_iterations", DEFAULT_ROUNDS)
    if rounds == 0:
        refuse_given(config, ("draft_beam", "em_tolerance"), "there are no --em-iterations")
    fusion = setting("fusion_weight", _FUSION_WEIGHT if rounds else 0)
    reranks = rounds or config.backward_path
    reranker = Reranker(
        forward=setting("rerank_forward_weight", 1),
        backward=setting("rerank_backward_weight", _BACKWARD_WEIGHT if reranks else 0),
        source_lm=setting("rerank_source_lm_weight", 0),
        kl=setting("rerank_kl_weight", 0),
        target_lm=setting("rerank_lm_weight", 0),
    )
    search = search or build_search(config)
    return EmDecoder(
        Ensemble(networks, direction, fusion, config.temperature, external),
        search,
        _with_shortlist(reranker, config, search.width),
        rounds,
        setting("draft_beam", 1),
        setting("latent_samples", 0),
        seed,
        setting("em_tolerance", _TOLERANCE),
    )


def _with_shortlist(reranker: Reranker, config: DecodingConfig, beam: int) -> Reranker:
    if reranker.is_idle:
        refuse_given(config, ["rerank_share"], "nothing is reranked")
    if (share := config.rerank_share) is None:
        return reranker
    if not 0 < share <= 1:
        raise ValueError(f"--rerank-share must be above 0 and at most 1, not {share}")
    return replace(reranker, shortlist=max(shortlist_size(share, beam), config.nbest))


def _check_external(config: DecodingConfig, external: ExternalModels | None) -> None:
    if config.lm_weight and not config.lm_path:
        raise ValueError("--lm-weight needs --lm-path; the model's own LM has --fusion-weight")
    if config.lm_path and not (config.lm_weight or config.rerank_lm_weight):
        logger.warning("the LM of --lm-path has weight 0: see --lm-weight and --rerank-lm-weight")
    if external is None:
        refuse_given(config, ("lm_path", "backward_path"), "training decodes with its own model")


def _unusable_flags(
    networks: Sequence[MirrorNetwork],
    direction: Direction,
    external: ExternalModels,
    translators_only: bool,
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
    untrained = "trained z or LMs, since it has had only --translators-only"
    needs = [
        ([*latent_flags, "fusion_weight"], not translators_only, untrained),
        (["rerank_lm_weight"], not translators_only or external.language_model, untrained),
        (latent_flags, latent, "latent variable"),
        (["print_gates"], gates, "gates"),
        (["fusion_weight"], target_lm, f"{target} language model"),
        (["fusion_weight"], not gates, "fixed weight: its gates weigh the language model"),
        (["rerank_source_lm_weight"], source_lm, f"{source} language model"),
        (["rerank_lm_weight"], target_lm or external.language_model, "LM: give --lm-path"),
        (
            ["rerank_backward_weight"],
            backward or external.backward,
            "backward translator: give --backward-path",
        ),
    ]
    return {name: part for names, present, part in needs if not present for name in names}


def build_search(config: DecodingConfig) -> Search:
    require_range(config, ("beam", "nbest"), 1)
    require_range(config, ("min_len", "max_len_a", "no_repeat_ngram_size"), 0)
    if config.nbest > config.beam:
        raise ValueError(f"--nbest {config.nbest} needs at least --beam {config.nbest}")
    if config.temperature <= 0:
        raise ValueError("--temperature must be above 0")
    if config.unnormalized and config.lenpen != 1:
        raise ValueError("--lenpen cannot be honoured with --unnormalized")
    length_penalty = 0.0 if config.unnormalized else config.lenpen
    return Search(config.beam, length_penalty, _strategy(config), _rules(config))


def _strategy(config: DecodingConfig) -> Strategy:
    top_k = config.sampling_topk if config.sampling_topk > 0 else None
    top_p = config.sampling_topp if config.sampling_topp > 0 else None
    if config.sampling:
        return Sample(top_k, top_p)
    if top_k or top_p:
        raise ValueError("--sampling-topk and --sampling-topp need --sampling")
    return Best()


def _rules(config: DecodingConfig) -> Rules:
    slope, offset = config.max_len_a, config.max_len_b
    if offset == FOLLOW_THE_SOURCE:
        slope, offset = (slope, _FAIRSEQ_MAX_LEN_B) if slope else (3.0, 50)
    if not slope and offset < config.min_len:
        raise ValueError(f"--min-len {config.min_len} is above --max-len-b {offset}")
    return Rules(config.min_len, slope, offset, config.unkpen, config.no_repeat_ngram_size)
