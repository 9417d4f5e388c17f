"""The flags of the task. Decoding flags are among them, as fairseq's own set cannot be extended."""

from dataclasses import dataclass
from typing import Any, Optional

from fairseq.dataclass import FairseqDataclass

from mgnmt_fairseq.plugin.flags import flag, refuse_given, require_choice, require_range


@dataclass
class DecodingFlags(FairseqDataclass):
    """None leaves the choice to `decoders.py`, which knows what parts the model has."""

    em_iterations: Optional[int] = flag(None, "most rounds after the draft; 0 is one plain pass")
    draft_beam: Optional[int] = flag(None, "beam of the draft (default: 1)")
    latent_samples: Optional[int] = flag(None, "K samples of z a round (default: 0, its mean)")
    fusion_weight: Optional[float] = flag(None, "weight of the model's own LM in the search")
    rerank_forward_weight: Optional[float] = flag(None, "weight of the search's score")
    rerank_backward_weight: Optional[float] = flag(None, "weight of log p(x|y,z)")
    rerank_source_lm_weight: Optional[float] = flag(None, "weight of log p(x|z)")
    rerank_kl_weight: Optional[float] = flag(None, "weight of -KL(q(z|x,y) || p(z))")


@dataclass
class MirrorTaskConfig(DecodingFlags):
    data: Optional[str] = flag(None, "folder written by fairseq-preprocess, or several as A:B")
    source_lang: Optional[str] = flag(None, "source language", argparse_alias="-s")
    target_lang: Optional[str] = flag(None, "target language", argparse_alias="-t")
    max_source_positions: int = flag(1024, "most tokens in a source sentence")
    max_target_positions: int = flag(1024, "most tokens in a target sentence")

    mono_data: Optional[str] = flag(None, "folders of monolingual text, as A:B (default: DATA)")
    mono_ratio: Optional[float] = flag(None, "monolingual updates for each parallel one")
    mono_start_update: Optional[int] = flag(None, "parallel updates before the first of them")
    mono_only: bool = flag(False, "train on monolingual text alone")
    pseudo_search: Optional[str] = flag(None, "greedy (default), sampling, beam or em")
    pseudo_beam: Optional[int] = flag(None, "beam of --pseudo-search beam or em (default: 2)")
    pseudo_sampling_topk: Optional[int] = flag(None, "sample from this many likeliest tokens")

    eval_bleu: bool = flag(False, "validate every direction with sacreBLEU")
    eval_bleu_args: Optional[str] = flag(None, 'its decoding flags as JSON: {"beam": 1}')
    eval_bleu_remove_bpe: Optional[str] = flag(
        None, "subword scheme to undo (default: as the dictionary suggests)", argparse_const="@@ "
    )
    eval_bleu_detok: Optional[str] = flag(None, "detokeniser to apply next, such as moses")
    eval_bleu_detok_args: Optional[str] = flag(None, "its flags as JSON")
    eval_bleu_print_samples: bool = flag(False, "log a translation from each batch")


PSEUDO_FLAGS = ("pseudo_search", "pseudo_beam", "pseudo_sampling_topk")
MONOLINGUAL_FLAGS = ("mono_data", "mono_start_update", *PSEUDO_FLAGS)


def check_task_config(cfg: Any) -> None:
    require_range(cfg, ("mono_ratio", "mono_start_update"), 0)
    require_range(cfg, ("pseudo_beam", "pseudo_sampling_topk"), 1)
    require_choice(cfg, "pseudo_search", ("greedy", "sampling", "beam", "em"))
    if cfg.pseudo_search not in ("beam", "em"):
        refuse_given(cfg, ["pseudo_beam"], "it needs --pseudo-search beam or em")
    if cfg.pseudo_search != "sampling":
        refuse_given(cfg, ["pseudo_sampling_topk"], "it needs --pseudo-search sampling")
    if cfg.mono_only:
        refuse_given(cfg, ["mono_ratio", "mono_start_update"], "--mono-only is given")
    if not cfg.eval_bleu:
        names = ("args", "remove_bpe", "detok", "detok_args")
        refuse_given(cfg, [f"eval_bleu_{name}" for name in names], "it needs --eval-bleu")
        if cfg.eval_bleu_print_samples:
            raise ValueError("--eval-bleu-print-samples needs --eval-bleu")
