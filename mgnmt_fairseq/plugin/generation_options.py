"""fairseq's own generation flags: each is turned into part of a search, or refused."""

from collections.abc import Mapping
from dataclasses import asdict
from types import SimpleNamespace
from typing import Any

from fairseq.dataclass.configs import GenerationConfig

from mgnmt_fairseq.decoding.rules import Rules
from mgnmt_fairseq.decoding.search import Search
from mgnmt_fairseq.decoding.strategies import Best, Sample, Strategy
from mgnmt_fairseq.plugin.flags import require_range, spelled
from mgnmt_fairseq.plugin.task_config import DecodingFlags

# The default of --max-len-b under this task: fairseq's 200 would cut long translations.
FOLLOW_THE_SOURCE = -1

GENERATE_ONLY = ("print_step", "retain_iter_history", "prefix_size", "score_reference")

_FAIRSEQ_DEFAULTS = asdict(GenerationConfig())
_HONOURED = {
    *GENERATE_ONLY,
    *("beam", "nbest", "lenpen", "unnormalized", "unkpen", "temperature", "lm_path", "lm_weight"),
    *("min_len", "max_len_a", "max_len_b", "no_repeat_ngram_size"),
    *("sampling", "sampling_topk", "sampling_topp"),
    *("sacrebleu", "no_beamable_mm", "no_seed_provided", "_name"),
}
_OURS = [name for name in DecodingFlags.__dataclass_fields__ if name != "_name"]


def generation_options(task_cfg: Any, given: Mapping[str, Any]) -> SimpleNamespace:
    """fairseq's generation flags and the task's decoding flags, with `given` on top of both."""
    for name, value in given.items():
        if name in _HONOURED or name in _OURS:
            continue
        if name not in _FAIRSEQ_DEFAULTS:
            raise ValueError(f"there is no generation option called {name}")
        if value != _FAIRSEQ_DEFAULTS[name]:
            raise ValueError(f"{spelled(name)} is not supported by --task mirror_translation")
    ours = {name: getattr(task_cfg, name) for name in _OURS}
    return SimpleNamespace(**{**_FAIRSEQ_DEFAULTS, "max_len_b": FOLLOW_THE_SOURCE, **ours, **given})


def build_search(options: Any) -> Search:
    require_range(options, ("beam", "nbest"), 1)
    require_range(options, ("min_len", "max_len_a", "no_repeat_ngram_size"), 0)
    if options.nbest > options.beam:
        raise ValueError(f"--nbest {options.nbest} needs at least --beam {options.nbest}")
    if options.temperature <= 0:
        raise ValueError("--temperature must be above 0")
    if options.unnormalized and options.lenpen != 1:
        raise ValueError("--lenpen cannot be honoured with --unnormalized")
    length_penalty = 0.0 if options.unnormalized else options.lenpen
    return Search(options.beam, length_penalty, _strategy(options), _rules(options))


def _strategy(options: Any) -> Strategy:
    top_k = options.sampling_topk if options.sampling_topk > 0 else None
    top_p = options.sampling_topp if options.sampling_topp > 0 else None
    if options.sampling:
        return Sample(top_k, top_p)
    if top_k or top_p:
        raise ValueError("--sampling-topk and --sampling-topp need --sampling")
    return Best()


def _rules(options: Any) -> Rules:
    slope, offset = options.max_len_a, options.max_len_b
    if offset == FOLLOW_THE_SOURCE:
        slope, offset = (slope, _FAIRSEQ_DEFAULTS["max_len_b"]) if slope else (3.0, 50)
    if not slope and offset < options.min_len:
        raise ValueError(f"--min-len {options.min_len} is above --max-len-b {offset}")
    return Rules(options.min_len, slope, offset, options.unkpen, options.no_repeat_ngram_size)
