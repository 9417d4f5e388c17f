"""Choosing the training text from the flags, the model and the files that are there."""

import logging
import re
from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path

from fairseq import utils

from mgnmt_fairseq.flags import or_default, refuse_given
from mgnmt_fairseq.networks.mirror import MirrorNetwork
from mgnmt_fairseq.plugin.data.corpus import BinarisedCorpus, CorpusFinder
from mgnmt_fairseq.plugin.data.training import Favoured, Mixture, TrainingData
from mgnmt_fairseq.plugin.task_config import (
    MONOLINGUAL_FLAGS,
    PSEUDO_FLAGS,
    MirrorTaskConfig,
    has_fixed_translations,
)
from mgnmt_fairseq.training.elbo import terms_for

logger = logging.getLogger(__name__)

# --train-subset train[:900]=0.75 sets three parallel batches in four aside for the first 900 pairs.
_WEIGHTED_SPLIT = re.compile(r"(?P<split>.+)\[:(?P<lines>[1-9]\d*)\]=(?P<share>0\.\d+)")


def folders(paths: str | None) -> list[Path]:
    if not paths:
        raise ValueError("give DATA, a folder that fairseq-preprocess has written")
    found = [Path(path) for path in utils.split_paths(paths)]
    for folder in found:
        if not folder.is_dir():
            raise FileNotFoundError(f"there is no data folder {folder}")
    return found


def find_training_data(
    finder: CorpusFinder,
    cfg: MirrorTaskConfig,
    split: str,
    network: MirrorNetwork,
    length_multiple: int,
) -> TrainingData:
    weighted = _WEIGHTED_SPLIT.fullmatch(split)
    split = weighted["split"] if weighted else split
    # Language models learn from monolingual text alone, unless a ratio asks for both kinds.
    mono_only = cfg.mono_only or (not network.translators and cfg.mono_ratio is None)
    parallel = [] if mono_only else _find_parallel(finder, cfg, split)
    monolingual = _find_monolingual(finder, cfg, split, network, required=mono_only)
    if mono_only:
        refuse_given(cfg, ["mono_start_update"], "there are no parallel updates")
        mixture = Mixture(Fraction(1))
    else:
        ratio = Fraction(str(or_default(cfg.mono_ratio, 1))) if monolingual else Fraction(0)
        mixture = Mixture(ratio / (1 + ratio), or_default(cfg.mono_start_update, 0))
    favoured = None
    if weighted and mono_only:
        raise ValueError(f"--train-subset {weighted[0]} cannot be honoured: no pairs are read")
    if weighted:
        first = _first_lines(parallel, int(weighted["lines"]))
        favoured = Favoured(first, Fraction(weighted["share"]))
    return TrainingData(
        parallel,
        monolingual,
        mixture,
        length_multiple,
        has_fixed_translations(cfg),
        favoured,
        cfg.mono_max_tokens,
        on_gpu=next(network.parameters()).is_cuda,
    )


def find_counted_text(
    finder: CorpusFinder, cfg: MirrorTaskConfig, split: str, network: MirrorNetwork
) -> list[BinarisedCorpus]:
    """The monolingual text of --counted-embeddings, which training itself may leave unread."""
    if cfg.counted_embeddings != "all":
        return []
    split = weighted["split"] if (weighted := _WEIGHTED_SPLIT.fullmatch(split)) else split
    texts = _monolingual_texts(finder, cfg, split, network.languages, True, translates=True)
    return [corpus for text in texts.values() for corpus in text]


def _find_parallel(
    finder: CorpusFinder, cfg: MirrorTaskConfig, split: str
) -> list[BinarisedCorpus]:
    languages, corpora = list(finder.vocabularies), []
    for folder in folders(cfg.data):
        found = finder.parallel(folder, split, languages)
        if not found:
            raise FileNotFoundError(
                f"{folder} has no parallel text {split}.{cfg.source_lang}-{cfg.target_lang}.*: "
                "binarise it with fairseq-preprocess, or give --mono-only"
            )
        for corpus in found:
            logger.info(f"{folder} has {len(corpus):,} lines in {', '.join(sorted(corpus.sides))}")
        corpora += found
    if missing := [name for name in languages if all(name not in text.sides for text in corpora)]:
        raise FileNotFoundError(f"{cfg.data} has no parallel text with a {missing[0]} side")
    return corpora


def _find_monolingual(
    finder: CorpusFinder, cfg: MirrorTaskConfig, split: str, network: MirrorNetwork, required: bool
) -> dict[str, Sequence[BinarisedCorpus]]:
    """The text of each language that the network predicts, if it is there and wanted."""
    # With a third language, pairs need pseudo translations too.
    flags = MONOLINGUAL_FLAGS if cfg.extra_langs else (*MONOLINGUAL_FLAGS, *PSEUDO_FLAGS)
    if cfg.mono_ratio == 0:
        refuse_given(cfg, flags, "--mono-ratio is 0")
        return {}
    required = (
        required or bool(cfg.mono_ratio) or any(getattr(cfg, name) is not None for name in flags)
    )
    if not required and (network.posterior is None or len(network.translators) < 2):
        logger.info("using no monolingual text: --mono-ratio would turn it on")
        return {}
    predicted = [language for language in network.languages if terms_for(network, [language])]
    return _monolingual_texts(finder, cfg, split, predicted, required, bool(network.translators))


def _monolingual_texts(
    finder: CorpusFinder,
    cfg: MirrorTaskConfig,
    split: str,
    languages: Sequence[str],
    required: bool,
    translates: bool,
) -> dict[str, Sequence[BinarisedCorpus]]:
    if cfg.mono_langs:
        if unknown := set(cfg.mono_langs.split(",")) - set(languages):
            raise ValueError(
                f"--mono-langs: the model predicts {', '.join(languages)}, not {min(unknown)}"
            )
        languages = cfg.mono_langs.split(",")

    paths = cfg.mono_data or cfg.data
    texts: dict[str, Sequence[BinarisedCorpus]] = {}
    for language in languages:
        found = [finder.monolingual(folder, split, language) for folder in folders(paths)]
        if corpora := [corpus for corpus in found if corpus is not None]:
            texts[language] = _first_lines(corpora, cfg.mono_max_lines)
        elif cfg.mono_langs or not (translates or cfg.mono_ratio):  # none may be missing
            raise _no_text(paths, split, [language])
        else:
            logger.info(f"{paths} has no monolingual {language} text")
    if required and not texts:
        raise _no_text(paths, split, languages)
    return texts


def _no_text(paths: str | None, split: str, languages: Sequence[str]) -> FileNotFoundError:
    names = " or ".join(f"{split}.{name}-None.{name}" for name in languages)
    return FileNotFoundError(
        f"{paths} has no monolingual text {names}: "
        "binarise it with fairseq-preprocess --only-source"
    )


def _first_lines(
    corpora: Sequence[BinarisedCorpus], lines: int | None
) -> Sequence[BinarisedCorpus]:
    if lines is None:
        return corpora
    heads: list[BinarisedCorpus] = []
    for corpus in corpora:
        heads.append(corpus.head(lines - sum(map(len, heads))))
    return heads
