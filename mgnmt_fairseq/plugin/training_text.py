"""Choosing the training text from the flags, the model and the files that are there."""

import logging
from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any

from fairseq import utils

from mgnmt_fairseq.networks.mirror import MirrorNetwork
from mgnmt_fairseq.objectives.terms import terms_for
from mgnmt_fairseq.plugin.corpus import Corpus, CorpusFinder
from mgnmt_fairseq.plugin.flags import or_default, refuse_given
from mgnmt_fairseq.plugin.task_config import MONOLINGUAL_FLAGS
from mgnmt_fairseq.plugin.training_data import Mixture

logger = logging.getLogger(__name__)


def folders(paths: str) -> list[Path]:
    found = [Path(path) for path in utils.split_paths(paths)]
    for folder in found:
        if not folder.is_dir():
            raise FileNotFoundError(f"there is no data folder {folder}")
    return found


def find_parallel(finder: CorpusFinder, cfg: Any, split: str) -> list[Corpus]:
    if cfg.mono_only:
        return []
    source, target = cfg.source_lang, cfg.target_lang
    corpora = []
    for folder in folders(cfg.data):
        corpus = finder.parallel(folder, split, source, target)
        if corpus is None:
            raise FileNotFoundError(
                f"{folder} has no parallel text {split}.{source}-{target}.*: "
                "binarise it with fairseq-preprocess, or give --mono-only"
            )
        corpora.append(corpus)
    return corpora


def find_monolingual(
    finder: CorpusFinder, cfg: Any, split: str, network: MirrorNetwork
) -> dict[str, Sequence[Corpus]]:
    """The text of each language that the network predicts, if it is there and wanted."""
    asked_for = (
        cfg.mono_only or cfg.mono_ratio or any(cfg[n] is not None for n in MONOLINGUAL_FLAGS)
    )
    if cfg.mono_ratio == 0:
        refuse_given(cfg, MONOLINGUAL_FLAGS, "--mono-ratio is 0")
        return {}
    if not asked_for and not network.language_models:
        logger.info("using no monolingual text: --mono-ratio would turn it on")
        return {}

    paths = cfg.mono_data or cfg.data
    languages = [language for language in network.languages if terms_for(network, [language])]
    texts: dict[str, Sequence[Corpus]] = {}
    for language in languages:
        found = [finder.monolingual(folder, split, language) for folder in folders(paths)]
        if corpora := [corpus for corpus in found if corpus is not None]:
            texts[language] = corpora
        else:
            logger.info(f"{paths} has no monolingual {language} text")
    if asked_for and not texts:
        names = " or ".join(f"{split}.{name}-None.{name}" for name in languages)
        raise FileNotFoundError(
            f"{paths} has no monolingual text {names}: "
            "binarise it with fairseq-preprocess --only-source"
        )
    return texts


def mixture(cfg: Any, has_monolingual: bool) -> Mixture:
    if cfg.mono_only:
        return Mixture(Fraction(1))
    ratio = Fraction(str(or_default(cfg.mono_ratio, 1))) if has_monolingual else Fraction(0)
    return Mixture(ratio / (1 + ratio), or_default(cfg.mono_start_update, 0))
