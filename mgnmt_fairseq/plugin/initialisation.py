"""The first weights of a run: from pre-trained language models, or from counts over the text.

The files of --source-lm, --target-lm and --fusion-lm are read once, so a checkpoint stands alone.
"""

import logging
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mgnmt_fairseq.flags import refuse_given
from mgnmt_fairseq.networks.mirror import MirrorNetwork
from mgnmt_fairseq.networks.predictor import Predictor
from mgnmt_fairseq.networks.tokens import PAD
from mgnmt_fairseq.networks.transfer import body_of, differences, receivers, transfer
from mgnmt_fairseq.plugin.data.corpus import BinarisedCorpus
from mgnmt_fairseq.plugin.model import MirrorModel, MirrorModelFlags
from mgnmt_fairseq.store.architectures import system_of
from mgnmt_fairseq.store.external_models import load_language_model
from mgnmt_fairseq.training.counted_embeddings import counted_embeddings

logger = logging.getLogger(__name__)

# More text than this would take longer than it gains.
_MOST_TOKENS = 8_000_000  # of each language
_MOST_PAIRED_TOKENS = 1_000_000
_LONGEST_LINE = 1024  # tokens: aligning a pair takes the square of that in memory
_BATCH_CELLS = 200_000  # lines times the square of their length, in one batch


def initialise_from_lms(model: MirrorModel, cfg: MirrorModelFlags) -> None:
    """Fill those parts of `model` that did not come from a checkpoint."""
    network, vocabularies = model.network, model.vocabularies
    source, target, *_ = vocabularies
    given = {source: cfg.source_lm, target: cfg.target_lm}
    paths = {language: path for language, path in given.items() if path}

    if model.restored:
        if paths:
            logger.info("the weights come from the checkpoint, so the LM files are not read")
    elif paths:
        lms = {name: load_language_model(paths[name], name, vocabularies[name]) for name in paths}
        if cfg.share_all_embeddings:
            _require_one_table(lms, paths)
        _fill_network(network, lms, paths)
        model.version.lm_initialised.fill_(1)
    elif system_of(model.config.architecture) == "lm_init_transformer":
        raise ValueError(f"--arch {cfg._name} needs --source-lm, --target-lm or both")
    if network.gates:
        _fill_gated_lms(model, cfg, paths)


def _fill_gated_lms(model: MirrorModel, cfg: MirrorModelFlags, paths: Mapping[str, str]) -> None:
    network = model.network
    if network.posterior is not None:
        refuse_given(cfg, ["fusion_lm"], "a model with z gates language models of its own")
        if "language_models" not in model.restored:
            raise ValueError(
                "--gated-fusion freezes the LMs and the posterior of a model with z: "
                "train it without gates first, and then give --finetune-from-model"
            )
    for language in () if "language_models" in model.restored else network.language_models:
        path = cfg.fusion_lm or paths.get(language)
        if path is None:
            raise ValueError(
                f"--gated-fusion needs a trained {language} LM: give --target-lm or --fusion-lm"
            )
        language_model = load_language_model(path, language, model.vocabularies[language])
        receiver = body_of(network.language_models[language])
        _fill(language_model, path, f"frozen {language} language model", receiver)
    if not model.version.lm_initialised:
        logger.warning(
            "gated fusion without LM initialisation did harm in Skorokhodov et al. 2018: "
            "consider --source-lm and --target-lm"
        )


def _fill_network(
    network: MirrorNetwork, lms: Mapping[str, Predictor], paths: Mapping[str, str]
) -> None:
    filled: set[nn.Parameter] = set()
    for language, language_model in lms.items():
        parts = list(receivers(network, language, language_model))
        if not parts:
            kind = type(language_model).__name__
            raise ValueError(f"no part of the model can start from {paths[language]}, a {kind}")
        for name, receiver in parts:
            filled.update(_fill(language_model, paths[language], name, receiver))
    fresh = [name for name, p in network.named_parameters() if p.requires_grad and p not in filled]
    logger.info(f"not transferred: {', '.join(dict.fromkeys(map(_part_name, fresh))) or 'nothing'}")


def _fill(language_model: Predictor, path: str, name: str, receiver: Any) -> list[nn.Parameter]:
    if found := differences(language_model, receiver):
        raise ValueError(f"{path} does not fit the {name}: it has {'; '.join(found)}")
    if receiver.input.tag is not None and body_of(language_model).input.tag is None:
        raise ValueError(f"{path} does not fit the {name}: pre-train it with --share-networks too")
    untied = [
        part.input.embedding.untied_weight is not None
        for part in (body_of(language_model), receiver)
    ]
    if untied == [True, False] and not name.endswith("encoder"):
        raise ValueError(f"{path} has an output table of its own: give --untie-output-embeddings")
    filled = transfer(language_model, receiver)
    logger.info(f"transferred {sum(p.numel() for p in filled):,} weights from {path} to the {name}")
    return filled


def _require_one_table(lms: Mapping[str, Predictor], paths: Mapping[str, str]) -> None:
    first, *others = (body_of(lm).input.embedding.weight for lm in lms.values())
    if not all(torch.equal(first, other) for other in others):
        raise ValueError(
            f"the LMs in {' and '.join(paths.values())} have different embeddings, and "
            "--share-all-embeddings has room for one table: pre-train both LMs in one run with it"
        )


def _part_name(parameter: str) -> str:
    """A short name for a parameter's part, such as "translators.de-en.decoder.cross_attention"."""
    path = re.sub(r"layers\.\d+\.|input\.|[][]", "", parameter).split(".")[:-1]
    return ".".join(path[: 4 if path[0] == "translators" else 3])


@torch.no_grad()
def initialise_from_counts(
    network: MirrorNetwork,
    parallel: Sequence[BinarisedCorpus],
    monolingual: Sequence[BinarisedCorpus],
) -> None:
    first, second = network.languages
    one, other = (_running_text(name, [*parallel, *monolingual]) for name in (first, second))
    pairs = [(each[first], each[second]) for each in _batches(parallel, _MOST_PAIRED_TOKENS)]
    tables = network.embedding(first), network.embedding(second)
    random = tables[0].weight.float().cpu(), tables[1].weight.float().cpu()
    counted = counted_embeddings((one, other), pairs, random, is_shared=tables[0] is tables[1])
    for table, values in zip(tables, counted, strict=True):
        for weight in table.parameters():
            weight.copy_(values)
            if torch.distributed.is_initialized():  # unlike machines would round differently
                torch.distributed.broadcast(weight.data, src=0)
    logger.info(f"counted embeddings from {len(one):,} {first} and {len(other):,} {second} tokens")


def _running_text(language: str, corpora: Sequence[BinarisedCorpus]) -> Tensor:
    sides = [
        BinarisedCorpus({language: text.sides[language]})
        for text in corpora
        if language in text.sides
    ]
    batches = (batch[language] for batch in _batches(sides, _MOST_TOKENS))
    return torch.cat([tokens[tokens.ne(PAD)].int() for tokens in batches])


def _batches(corpora: Sequence[BinarisedCorpus], most_tokens: int) -> Iterator[dict[str, Tensor]]:
    """Evenly spaced lines with about `most_tokens` or fewer, in batches of like length."""
    tokens = sum(text.tokens for text in corpora)
    for corpus in corpora:
        lines = np.arange(0, len(corpus), max(tokens / most_tokens, 1)).astype(int)
        lines = lines[corpus.sizes(lines) <= _LONGEST_LINE]
        lines = lines[corpus.sizes(lines).argsort(kind="stable")]
        while len(lines):
            count = math.ceil(_BATCH_CELLS / int(corpus.sizes(lines[-1:])[0]) ** 2)
            yield corpus.batch(lines[-count:].tolist(), length_multiple=1)
            lines = lines[:-count]
