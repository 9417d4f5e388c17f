"""`mgnmt export`: one direction of a model for CTranslate2, with all that it needs to read text."""

import logging
from collections.abc import Mapping
from pathlib import Path

from mgnmt_fairseq.atomic import copy_file, new_folder
from mgnmt_fairseq.convert.ctranslate2_weights import write_model
from mgnmt_fairseq.networks.keyed import Direction
from mgnmt_fairseq.networks.transformer import TransformerTranslator
from mgnmt_fairseq.store.checkpoints import Checkpoint
from mgnmt_fairseq.store.exported_folder import REVERSE, ExportRecord
from mgnmt_fairseq.store.model_folder import DATA_BIN, RECORD, Manifest, subword_model
from mgnmt_fairseq.store.stock_checkpoints import as_ours
from mgnmt_fairseq.store.subword_files import copy_subword_files, copy_word_files, word_files
from mgnmt_fairseq.store.vocabulary import Vocabulary

logger = logging.getLogger(__name__)

_NOTE = """\
# {source} to {target}

A translator for CTranslate2, written by `mgnmt export`. With mgnmt_fairseq and ctranslate2
installed, this translates text, and takes care of its sentences, numbers, names and tags:

    mgnmt translate THIS_FOLDER --from {source} --to {target} < input.txt > output.txt

CTranslate2 alone takes one sentence's subwords and gives subwords. Split them with
{model}, after the steps in any data-bin/preprocessing.{source}.json,
and search with the settings of mgnmt:

    ctranslate2.Translator("THIS_FOLDER").translate_batch(
        sentences, beam_size=5, length_penalty={length_penalty}, disable_unk=True
    )
"""


def export_model(
    model: Path, source: str, target: str, out: Path, data: Path | None, quantization: str
) -> None:
    """`model` is a model folder or a checkpoint. All of `out` is written, or nothing."""
    folder = model if model.is_dir() else model.parent
    manifest = Manifest.read(folder) if model.is_dir() or (folder / RECORD).is_file() else None
    direction = manifest.find_direction(source, target) if manifest else Direction(source, target)
    if manifest and model.is_dir():
        model = folder / manifest.decoding[direction.source].checkpoint
    checkpoint = Checkpoint.read(model)
    data = data or (folder / DATA_BIN if manifest else checkpoint.data_folder)

    def vocabulary(name: str) -> Vocabulary:
        return Vocabulary.load(data / f"dict.{name}.txt")

    vocabularies = {name: vocabulary(name) for name in direction}
    checkpoint = as_ours(checkpoint, vocabulary, direction)
    with new_folder(out) as staged:
        _write_weights(checkpoint, direction, vocabularies, staged, quantization)
        if manifest is None:
            logger.warning(
                f"{model} has no subword model, so {out} will take subwords, not text: "
                "for text, export the folder that `mgnmt import` makes of it"
            )
        else:
            _write_text_files(folder, manifest, direction, staged)
            has_words = word_files(folder / DATA_BIN, direction.source)[0].is_file()
            if not has_words and (back := manifest.decoding.get(direction.target)):
                reverse = Checkpoint.read(folder / back.checkpoint), direction.reversed()
                _write_weights(*reverse, vocabularies, staged / REVERSE, quantization)


def _write_weights(
    checkpoint: Checkpoint,
    direction: Direction,
    vocabularies: Mapping[str, Vocabulary],
    out: Path,
    quantization: str,
) -> None:
    translator = checkpoint.network(vocabularies).translator(direction)
    if not isinstance(translator, TransformerTranslator):
        raise ValueError(f"{checkpoint.path} is recurrent or gated, which CTranslate2 cannot run")
    source, target = (vocabularies[name].symbols for name in direction)
    write_model(translator, source, target, out, quantization)


def _write_text_files(folder: Path, manifest: Manifest, direction: Direction, out: Path) -> None:
    """The subword models, dictionaries and word lists, the settings, and a note on their use."""
    data_bin = folder / DATA_BIN
    (out / DATA_BIN).mkdir()
    for name in direction:
        copy_subword_files(data_bin, out / DATA_BIN, manifest.subwords, name)
        copy_word_files(data_bin, name, out / DATA_BIN)
        copy_file(data_bin / f"dict.{name}.txt", out / DATA_BIN / f"dict.{name}.txt")

    decoding = manifest.decoding[direction.source]
    record = ExportRecord.of(direction, manifest.subwords, manifest.longest, decoding)
    record.write(out)
    note = _NOTE.format(
        source=direction.source,
        target=direction.target,
        model=subword_model(Path(DATA_BIN), manifest.subwords, direction.source).as_posix(),
        length_penalty=record.settings.get("lenpen", 1.0),
    )
    (out / "README.md").write_text(note, encoding="utf-8")
