"""`mgnmt share`: a copy of a model folder that holds none of the user's sentences or paths."""

import logging
from pathlib import Path

from mgnmt_fairseq.atomic import copy_file, new_folder
from mgnmt_fairseq.store.model_folder import DATA_BIN, Manifest
from mgnmt_fairseq.store.subword_files import copy_language_files

logger = logging.getLogger(__name__)


def share_model(folder: Path, out: Path) -> None:
    """Copy only what translating needs. Reading model.json drops the samples of an old one."""
    manifest = Manifest.read(folder)
    with new_folder(out) as staged:
        for name in {name for decoding in manifest.decoding.values() for name in decoding.files}:
            copy_file(folder / name, staged / name)
        copy_language_files(
            folder / DATA_BIN, staged / DATA_BIN, manifest.subwords, manifest.languages
        )
        manifest.write(staged)
    logger.info(
        f"{out} translates {' and '.join(map(manifest.direction, manifest.decoding))}. It holds "
        "none of your sentences, but it lists their words, and a model may recite what it learnt."
    )
