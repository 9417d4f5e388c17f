"""Flags of fairseq's commands that this task needs, or cannot honour."""

from collections.abc import Mapping
from typing import Any

from fairseq.dataclass import FairseqDataclass
from fairseq.dataclass.configs import FairseqConfig, GenerationConfig

from mgnmt_fairseq.decoding.config import DecodingConfig, DecodingFlags
from mgnmt_fairseq.flags import refuse_given, refuse_if_set
from mgnmt_fairseq.networks.mirror import MirrorNetwork
from mgnmt_fairseq.plugin.generator import GENERATE_ONLY
from mgnmt_fairseq.plugin.loading import is_our_architecture, is_our_criterion
from mgnmt_fairseq.plugin.model import MirrorModelFlags
from mgnmt_fairseq.plugin.task_config import TRAINING_FLAGS
from mgnmt_fairseq.store.architectures import KNOWN_ARCHITECTURES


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


def refuse_counting_in_vain(
    run: FairseqConfig, model: MirrorModelFlags, network: MirrorNetwork
) -> None:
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
