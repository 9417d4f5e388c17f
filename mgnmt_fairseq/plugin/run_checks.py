"""Flags of fairseq's commands that this task needs, or cannot honour."""

from collections.abc import Mapping
from typing import Any

from mgnmt_fairseq.plugin.architectures import ARCHITECTURES, KNOWN_ARCHITECTURES
from mgnmt_fairseq.plugin.flags import refuse_given, spelled
from mgnmt_fairseq.plugin.task_config import DecodingFlags


def require_our_model(cfg: Any) -> None:
    name = getattr(cfg, "_name", None) or cfg.arch
    if name not in ARCHITECTURES:
        raise ValueError(
            f"--task mirror_translation cannot use a {name} model: "
            f"--arch must be {KNOWN_ARCHITECTURES}"
        )


def require_our_criterion(cfg: Any) -> None:
    name = getattr(cfg, "_name", None) or cfg.criterion
    if name != "mirror_elbo":
        raise ValueError(f"--task mirror_translation needs --criterion mirror_elbo, not {name}")


def prepare_for_training(run: Any) -> None:
    if len(set(run.optimization.update_freq)) > 1:
        raise ValueError("--update-freq takes one value with --task mirror_translation")
    ordering = ("curriculum", "grouped_shuffling", "update_ordered_indices_seed")
    _refuse_if_set(run.dataset, ordering, "the task orders the batches itself")
    _refuse_if_set(run.optimization, ["skip_remainder_batch"], "epochs have no partial update")


def refuse_what_interactive_ignores(run: Any) -> None:
    names = ("print_step", "retain_iter_history", "prefix_size", "score_reference")
    _refuse_if_set(run.generation, names, "use fairseq-generate for that")


def refuse_generator_extras(extra: Mapping[str, Any]) -> None:
    for name in ("prefix_allowed_tokens_fn", "seq_gen_cls"):
        if extra.get(name) is not None:
            raise ValueError(f"{name} is not supported by --task mirror_translation")


def refuse_search_flags(options: Any) -> None:
    reason = "--score-reference does not search"
    names = [name for name in DecodingFlags.__dataclass_fields__ if name.startswith("rerank_")]
    refuse_given(options, [*names, "draft_beam", "backward_path", "print_gates"], reason)
    _refuse_if_set(options, ("sampling", "prefix_size", "no_repeat_ngram_size", "unkpen"), reason)


def _refuse_if_set(cfg: Any, names: Any, reason: str) -> None:
    for name in names:
        if getattr(cfg, name, None):
            raise ValueError(f"{spelled(name)} cannot be honoured: {reason}")
