"""`mgnmt import`: a model folder from checkpoints that fairseq-train wrote."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import permutations
from pathlib import Path

import torch

from mgnmt_fairseq.atomic import copy_file, new_folder, replacing
from mgnmt_fairseq.convert.imported_data import (
    binarised_direction,
    binarised_pairs,
    install_preprocessing,
    install_subword_model,
)
from mgnmt_fairseq.networks.keyed import Direction
from mgnmt_fairseq.prepare.prepared import TEXT
from mgnmt_fairseq.recipe.finish.averaging import save_mean
from mgnmt_fairseq.store.architectures import system_of
from mgnmt_fairseq.store.checkpoints import Checkpoint
from mgnmt_fairseq.store.metadata import is_ours
from mgnmt_fairseq.store.model_folder import (
    DATA_BIN,
    MAIN_CHECKPOINT,
    Decoding,
    Manifest,
    subword_model,
)
from mgnmt_fairseq.store.stock_checkpoints import converted, require_stock_transformer
from mgnmt_fairseq.store.subword_files import (
    Tokenizer,
    copy_word_files,
    preprocessing_file,
    word_files,
    write_word_files,
)
from mgnmt_fairseq.store.vocabulary import Vocabulary
from mgnmt_fairseq.text.files import write_lines
from mgnmt_fairseq.text.languages import check_languages, find_language
from mgnmt_fairseq.text.subwords import SCHEMES

logger = logging.getLogger(__name__)

_LONGEST = 200  # subwords in a sentence, which is also where fairseq-generate ends a translation
_PLAIN_PASS = {"em_iterations": 0}
# The --system whose decoding `mgnmt tune` searches, for each family of --arch that has its own.
_SYSTEMS = {name: name.replace("_", "-") for name in ("mgnmt", "mgnmt_rnmt", "gnmt", "gnmt_m_ssl")}


@dataclass(frozen=True)
class Import:
    """A language has a name in the user's files, and a code in ours, which `langs` may change."""

    paths: Sequence[Path]
    data: Path | None = None
    subwords: Sequence[str] = ()  # FILE, or LANG=FILE
    moses: bool | None = None
    truecased: bool = False
    langs: str | None = None

    def write(self, out: Path) -> None:
        with new_folder(out) as folder:
            (folder / DATA_BIN).mkdir()
            decoding = self._write_checkpoints(folder)
            scheme = self._write_subwords(folder / DATA_BIN)
            self._write_text(folder, scheme)
            family = system_of(self._checkpoints[0].config.architecture)
            system, codes = _SYSTEMS.get(family, "transformer"), list(self._codes.values())
            manifest = Manifest(system, codes, scheme, _LONGEST, decoding)
            manifest.write(folder)
        logger.info(f"{out} translates {' and '.join(map(manifest.direction, decoding))}")

    @cached_property
    def _stored(self) -> list[Checkpoint]:
        if len(self.paths) > 2:
            raise ValueError("give one checkpoint, or one for each direction")
        stored = [Checkpoint.read(path) for path in self.paths]
        for checkpoint in stored:
            if not is_ours(checkpoint.weights):
                require_stock_transformer(checkpoint)
            elif self.langs and self.langs.split(",") != checkpoint.config.languages[:2]:
                raise ValueError(f"--langs cannot rename the languages of {checkpoint.path}")
        return stored

    @cached_property
    def _codes(self) -> dict[str, str]:
        """By name, with the first checkpoint's source first."""
        first = self._stored[0]
        names = first.config.languages[:2] if is_ours(first.weights) else first.direction
        codes = self.langs.split(",") if self.langs else None
        if not names and codes and all((self._data / f"dict.{c}.txt").is_file() for c in codes):
            names = codes
        names = names or binarised_direction(self._data)
        if not names:
            raise ValueError(
                f"{first.path} does not record its direction: give it with --langs, "
                f"as the dictionaries in {self._data} are named"
            )
        check_languages(codes or names)
        check_languages(names)  # they name files
        return dict(zip(names, codes or names, strict=True))

    @cached_property
    def _data(self) -> Path:
        beside, of_training = self.paths[0].parent, self._stored[0].data_folder
        for folder in [self.data] if self.data else [beside, beside / DATA_BIN, of_training]:
            if any(folder.glob("dict.*.txt")):
                return folder
        raise FileNotFoundError("cannot find dict.LANG.txt: give --data, the folder that has them")

    @cached_property
    def _vocabularies(self) -> dict[str, Vocabulary]:
        """By code."""
        codes = self._codes.items()
        return {code: Vocabulary.load(self._data / f"dict.{name}.txt") for name, code in codes}

    @cached_property
    def _checkpoints(self) -> list[Checkpoint]:
        """As checkpoints of ours. One that has recorded no direction has that of its place."""
        ours = []
        for stored, default in zip(self._stored, permutations(self._codes), strict=False):
            names = stored.direction or default
            if is_ours(stored.weights):
                ours.append(stored)
            elif set(names) != set(self._codes):
                raise ValueError(f"{stored.path} is of other languages than {self.paths[0]}")
            else:
                direction = Direction(*(self._codes[name] for name in names))
                ours.append(converted(stored, direction, self._vocabularies))
        return ours

    def _write_checkpoints(self, folder: Path) -> dict[str, Decoding]:
        """Without optimizer, and without the paths of the machine that trained them."""
        decoding: dict[str, Decoding] = {}
        for stored, checkpoint in zip(self._stored, self._checkpoints, strict=True):
            directions = list(self._directions_of(checkpoint))
            if not directions:
                raise ValueError(f"{stored.path} has no translator, only language models")
            name = f"{directions[0]}.pt" if decoding else MAIN_CHECKPOINT
            settings = {} if checkpoint.has_trained_latent else _PLAIN_PASS
            for direction in directions:
                if direction.source in decoding:
                    raise ValueError(f"both checkpoints translate {direction}: give only one")
                decoding[direction.source] = Decoding(name, dict(settings), dict(_PLAIN_PASS))
            if checkpoint is stored:
                save_mean([stored.path], folder / name)
            else:
                with replacing(folder / name) as file:
                    torch.save(checkpoint.state, file)
        return decoding

    def _directions_of(self, checkpoint: Checkpoint) -> Iterator[Direction]:
        translators = checkpoint.network(self._vocabularies).translators
        both = (Direction(*pair) for pair in permutations(self._vocabularies))
        return (direction for direction in both if direction in translators)

    def _write_subwords(self, data_bin: Path) -> str:
        """With the dictionaries. Return the name of their scheme."""
        schemes, models = set(), self._subword_models()
        for name, code in self._codes.items():
            vocabulary = self._vocabularies[code]
            copy_file(vocabulary.path, data_bin / f"dict.{code}.txt")
            schemes.add(install_subword_model(models[code], vocabulary, data_bin, code))
            is_from_mgnmt = any(models[code] == subword_model(self._data, s, name) for s in SCHEMES)
            if not is_from_mgnmt or self.moses is not None or self.truecased:
                install_preprocessing(vocabulary, data_bin, code, self.moses, self.truecased)
            elif (recorded := preprocessing_file(self._data, name)).is_file():
                copy_file(recorded, preprocessing_file(data_bin, code))
        if len(schemes) > 1:
            raise ValueError("one language has sentencepiece and the other BPE codes")
        return schemes.pop()

    def _subword_models(self) -> dict[str, Path]:
        """By code. A data-bin of `mgnmt prepare` has its own."""
        codes, models = list(self._codes.values()), dict[str, Path]()
        for value in self.subwords:
            label, _, file = value.partition("=")
            place = find_language(self._codes.get(label, label), codes) if file else None
            for code in codes if place is None else [codes[place]]:
                if code in models:
                    raise ValueError(f"--subwords names two files for {code}: give LANG=FILE")
                models[code] = Path(value if place is None else file).expanduser()
        for name, code in self._codes.items():
            own = filter(Path.is_file, (subword_model(self._data, s, name) for s in SCHEMES))
            if not (found := models.get(code) or next(own, None)):
                raise ValueError(f"give --subwords: the sentencepiece model or BPE codes of {code}")
            models[code] = found
        return models

    def _write_text(self, folder: Path, scheme: str) -> None:
        """Writes the data-bin's pairs for `adapt` and `tune`, and learns the words from them."""
        data_bin, codes = folder / DATA_BIN, self._codes
        tokenizers = {name: Tokenizer(data_bin, scheme, code) for name, code in codes.items()}
        splits = {s: binarised_pairs(self._data, s, tokenizers) for s in ("train", "valid")}
        for split, pairs in splits.items():
            if pairs:
                (folder / TEXT).mkdir(exist_ok=True)
                write_lines([folder / TEXT / f"{split}.{code}" for code in codes.values()], pairs)
                logger.info(f"{split}: {len(pairs):,} pairs from {self._data}")
        if all(word_files(self._data, name)[0].is_file() for name in codes):
            for name, code in codes.items():
                copy_word_files(self._data, name, data_bin, code)
        elif pairs := splits["train"]:
            write_word_files(data_bin, list(codes.values()), [(x, y) for x, y in pairs])
