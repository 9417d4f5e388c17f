"""The flags of the task, and the checks of them and of fairseq's own flags.

The decoding flags are among the task's, since fairseq's own set of those cannot be extended.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Optional

from fairseq.dataclass import FairseqDataclass
from fairseq.dataclass.configs import FairseqConfig, GenerationConfig

from mgnmt_fairseq.decoding.config import DecodingConfig, DecodingFlags
from mgnmt_fairseq.flags import flag, refuse_given, refuse_if_set, require_choice, require_range
from mgnmt_fairseq.networks.mirror import MirrorNetwork
from mgnmt_fairseq.plugin.generator import GENERATE_ONLY
from mgnmt_fairseq.plugin.model import MirrorModelFlags
from mgnmt_fairseq.plugin.patches import is_our_architecture, is_our_criterion
from mgnmt_fairseq.store.architectures import KNOWN_ARCHITECTURES


@dataclass
class MirrorTaskConfig(DecodingFlags, FairseqDataclass):
    data: Optional[str] = flag(None, "folder written by fairseq-preprocess, or several as A:B")
    source_lang: Optional[str] = flag(None, "source language", argparse_alias="-s")
    target_lang: Optional[str] = flag(None, "target language", argparse_alias="-t")
    extra_langs: Optional[str] = flag(None, "further languages of the model, as fr or fr,cs")
    max_source_positions: int = flag(1024, "most tokens in a source sentence")
    max_target_positions: int = flag(1024, "most tokens in a target sentence")

    mono_data: Optional[str] = flag(None, "folders of monolingual text, as A:B (default: DATA)")
    mono_langs: Optional[str] = flag(None, "use the monolingual text of these only, as de,en")
    mono_max_lines: Optional[int] = flag(None, "use this many lines of each language at most")
    mono_max_tokens: Optional[int] = flag(None, "tokens in its batches (default: --max-tokens)")
    mono_ratio: Optional[float] = flag(None, "monolingual updates for each parallel one")
    mono_start_update: Optional[int] = flag(None, "parallel updates before the first of them")
    mono_dropout_scale: Optional[float] = flag(None, "share of the usual dropout that they get")
    mono_only: bool = flag(False, "train on monolingual text alone")
    pseudo_search: Optional[str] = flag(None, "greedy (default), sampling, beam, em or copy")
    pseudo_beam: Optional[int] = flag(None, "beam of --pseudo-search beam or em (default: 2)")
    pseudo_sampling_topk: Optional[int] = flag(None, "sample from this many likeliest tokens")
    tag_pseudo_source: Optional[bool] = flag(None, "begin each pseudo translation with <s>")
    teacher_refresh: Optional[str] = flag(None, "update (default), average, pass or never")
    teacher_path: Optional[str] = flag(None, "checkpoint of a frozen model that translates instead")

    counted_embeddings: Optional[str] = flag(None, "begin from counts over pairs, or all text")

    dual_learning: Optional[bool] = flag(None, "learn from round trips instead of pseudo pairs")
    reward_lm: Optional[str] = flag(None, "checkpoint of its frozen LMs, or two as SOURCE:TARGET")
    dual_candidates: Optional[int] = flag(None, "K translations of each sentence (default: 2)")
    dual_lm_weight: Optional[float] = flag(None, "the LM's share of the reward (default: 0.005)")

    stock_trainer: bool = flag(False, "on a GPU, leave each update to fairseq's own trainer")
    progress_file: Optional[str] = flag(None, "append logged figures and warnings, as JSON lines")

    eval_bleu: bool = flag(False, "validate every direction with sacreBLEU")
    eval_bleu_args: Optional[str] = flag(None, 'its decoding flags as JSON: {"beam": 1}')
    eval_bleu_remove_bpe: Optional[str] = flag(
        None, "subword scheme to undo (default: as the dictionary suggests)", argparse_const="@@ "
    )
    eval_bleu_detok: Optional[str] = flag(None, "detokeniser to apply next, such as moses")
    eval_bleu_detok_args: Optional[str] = flag(None, "its flags as JSON")
    eval_bleu_print_samples: bool = flag(False, "log a translation from each batch")


TEACHER_FLAGS = ("teacher_refresh", "teacher_path")
_DUAL_FLAGS = ("reward_lm", "dual_candidates", "dual_lm_weight")
PSEUDO_FLAGS = (
    "pseudo_search",
    "pseudo_beam",
    "pseudo_sampling_topk",
    "tag_pseudo_source",
    *TEACHER_FLAGS,
)
MONOLINGUAL_FLAGS = (
    "mono_data",
    "mono_langs",
    "mono_max_lines",
    "mono_max_tokens",
    "mono_start_update",
    "mono_dropout_scale",
    "dual_learning",
)
TRAINING_FLAGS = (
    *MONOLINGUAL_FLAGS,
    *PSEUDO_FLAGS,
    "mono_ratio",
    "mono_only",
    "counted_embeddings",
    "eval_bleu",
    "progress_file",
    "stock_trainer",
)


def has_fixed_translations(cfg: MirrorTaskConfig) -> bool:
    """Whether the teacher will always give a batch the same translations."""
    is_frozen = bool(cfg.teacher_path) or cfg.teacher_refresh == "never"
    return is_frozen and cfg.pseudo_search != "sampling"


def check_task_config(cfg: MirrorTaskConfig) -> None:
    require_range(cfg, ("mono_ratio", "mono_start_update"), 0)
    require_range(cfg, ("pseudo_beam", "pseudo_sampling_topk"), 1)
    require_range(cfg, ("mono_max_lines", "mono_max_tokens"), 1)
    require_range(cfg, ("dual_candidates",), 2)
    if not 0 <= (cfg.mono_dropout_scale or 0) <= 1:
        raise ValueError(f"--mono-dropout-scale must be from 0 to 1, not {cfg.mono_dropout_scale}")
    require_range(cfg, ("dual_lm_weight",), 0, 1)
    require_choice(cfg, "pseudo_search", ("greedy", "sampling", "beam", "em", "copy"))
    require_choice(cfg, "teacher_refresh", ("update", "average", "pass", "never"))
    require_choice(cfg, "counted_embeddings", ("pairs", "all"))
    if cfg.extra_langs or cfg.mono_only:
        refuse_given(cfg, ["counted_embeddings"], "it counts the pairs of two languages")
    if cfg.teacher_path:
        refuse_given(cfg, ["teacher_refresh"], "the teacher of --teacher-path is frozen")
    if cfg.pseudo_search == "copy":
        refuse_given(cfg, TEACHER_FLAGS, "copies need no teacher")
    if not cfg.dual_learning:
        refuse_given(cfg, _DUAL_FLAGS, "it needs --dual-learning")
    elif not cfg.reward_lm:
        raise ValueError("--dual-learning needs --reward-lm: frozen LMs give part of the reward")
    else:
        refuse_given(cfg, PSEUDO_FLAGS, "--dual-learning makes no pseudo pairs")
    if cfg.pseudo_search not in ("beam", "em"):
        refuse_given(cfg, ["pseudo_beam"], "it needs --pseudo-search beam or em")
    if cfg.pseudo_search != "sampling":
        refuse_given(cfg, ["pseudo_sampling_topk"], "it needs --pseudo-search sampling")
    if cfg.mono_only:
        refuse_given(cfg, ["mono_ratio", "mono_start_update"], "--mono-only is given")
    if not cfg.eval_bleu:
        names = ("args", "remove_bpe", "detok", "detok_args", "print_samples")
        refuse_if_set(cfg, [f"eval_bleu_{name}" for name in names], "it needs --eval-bleu")


def require_our_model(cfg: FairseqDataclass) -> None:
    name = getattr(cfg, "_name", None) or cfg.arch
    if not is_our_architecture(name):
        raise ValueError(
            f"--task mirror_translation cannot use a {name} model: "
            f"--arch must be {KNOWN_ARCHITECTURES}"
        )


def require_our_criterion(cfg: FairseqDataclass) -> None:
    name = getattr(cfg, "_name", None) or cfg.criterion
    if not is_our_criterion(name):
        raise ValueError(
            f"--task mirror_translation needs --criterion mirror_elbo or a subclass, not {name}"
        )


def refuse_batching_flags(run: FairseqConfig) -> None:
    if len(set(run.optimization.update_freq)) > 1:
        raise ValueError("--update-freq takes one value with --task mirror_translation")
    ordering = ("curriculum", "grouped_shuffling", "update_ordered_indices_seed")
    refuse_if_set(run.dataset, ordering, "the task orders the batches itself")
    refuse_if_set(run.optimization, ["skip_remainder_batch"], "epochs have no partial update")


def refuse_what_interactive_ignores(run: FairseqConfig) -> None:
    refuse_if_set(run.generation, GENERATE_ONLY, "use fairseq-generate for that")
    if run.dataset.num_shards > 1:
        raise ValueError("--num-shards cannot be honoured: use fairseq-generate for that")


def refuse_training_flags(run: FairseqConfig) -> None:
    if run.common_eval.path:  # a command line, and not the flags that a checkpoint has saved
        refuse_if_set(run.task, TRAINING_FLAGS, "it is a flag of training")


def refuse_initialising_in_vain(
    run: FairseqConfig, model: MirrorModelFlags, network: MirrorNetwork
) -> None:
    """Refuse the flags that would have no effect on the first weights."""
    if run.checkpoint.finetune_from_model:
        refuse_given(model, ("source_lm", "target_lm"), "--finetune-from-model sets those weights")
    else:
        refuse_if_set(model, ["widen"], "it needs --finetune-from-model")
    flags = ["counted_embeddings"]
    if run.checkpoint.finetune_from_model or model.source_lm or model.target_lm:
        refuse_given(run.task, flags, "the embeddings come from a checkpoint")
    if not network.translators:
        refuse_given(run.task, flags, "the model has no translator")


def refuse_generator_extras(extra: Mapping[str, Any]) -> None:
    for name in ("prefix_allowed_tokens_fn", "seq_gen_cls"):
        if extra.get(name) is not None:
            raise ValueError(f"{name} is not supported by --task mirror_translation")


def refuse_search_flags(config: DecodingConfig, generation: GenerationConfig) -> None:
    reason = "--score-reference does not search"
    names = [name for name in DecodingFlags.__dataclass_fields__ if name.startswith("rerank_")]
    refuse_given(
        config, [*names, "draft_beam", "em_tolerance", "backward_path", "print_gates"], reason
    )
    refuse_if_set(generation, ("sampling", "prefix_size", "no_repeat_ngram_size", "unkpen"), reason)
