"""`mgnmt import`: a model folder from the checkpoints and the data-bin of fairseq-train."""

import logging
import math
import re
import struct
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice, permutations
from pathlib import Path

import torch

from mgnmt_fairseq.atomic import copy_file, new_folder, replacing
from mgnmt_fairseq.networks.keyed import Direction
from mgnmt_fairseq.networks.tokens import UNK
from mgnmt_fairseq.prepare.prepared import TEXT
from mgnmt_fairseq.store.architectures import system_of
from mgnmt_fairseq.store.checkpoints import Checkpoint, is_ours, save_mean
from mgnmt_fairseq.store.folders import write_record
from mgnmt_fairseq.store.model_folder import (
    DATA_BIN,
    MAIN_CHECKPOINT,
    Decoding,
    Manifest,
    subword_model,
)
from mgnmt_fairseq.store.stock_checkpoints import (
    converted,
    require_stock_transformer,
    without_extension,
)
from mgnmt_fairseq.store.subword_files import (
    Tokenizer,
    copy_word_files,
    preprocessing_file,
    word_files,
    write_word_files,
)
from mgnmt_fairseq.store.vocabulary import SPECIAL_SYMBOLS, Vocabulary
from mgnmt_fairseq.text.cleaning import clean
from mgnmt_fairseq.text.files import TextFile, write_lines
from mgnmt_fairseq.text.languages import check_languages, find_language
from mgnmt_fairseq.text.subwords import (
    PLACEHOLDER_SYMBOLS,
    SCHEMES,
    Preprocessing,
    SentencePiece,
    is_tokenised,
)

logger = logging.getLogger(__name__)


_LONGEST = 200  # subwords in a sentence, which is also where fairseq-generate ends a translation
_PLAIN_PASS = {"em_iterations": 0}
# The --system whose decoding `mgnmt tune` searches, for each family of --arch that has its own.
_SYSTEMS = {name: name.replace("_", "-") for name in ("mgnmt", "mgnmt_rnmt", "gnmt", "gnmt_m_ssl")}


_MOST_PAIRS = 100_000  # of a split: enough for a list of words, and to rehearse while adapting
_PROBED_WORDS = 500
_LEAST_SHARE_WHOLE = 0.9  # of the dictionary's frequent words, which its subwords leave whole
_MERGE = re.compile(r"([^ ]+ [^ ]+)( \d+)?")  # fastBPE adds a count
_VERSION = "#version: 0.2"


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
        """Our code for each of the user's language names, with the first checkpoint's source
        first.
        """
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
        """The dictionaries, keyed by our language codes."""
        codes = self._codes.items()
        return {code: Vocabulary.load(self._data / f"dict.{name}.txt") for name, code in codes}

    @cached_property
    def _checkpoints(self) -> list[Checkpoint]:
        """The checkpoints in our format. One without a recorded direction gets it from its
        place.
        """
        ours = []
        for stored, default in zip(self._stored, permutations(self._codes), strict=False):
            names = stored.direction or default
            if is_ours(stored.weights):
                ours.append(without_extension(stored))
            elif set(names) != set(self._codes):
                raise ValueError(f"{stored.path} is of other languages than {self.paths[0]}")
            else:
                direction = Direction(*(self._codes[name] for name in names))
                ours.append(converted(stored, direction, self._vocabularies))
        return ours

    def _write_checkpoints(self, folder: Path) -> dict[str, Decoding]:
        """Write the weights without the optimizer, and without the paths of the machine."""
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
        """Copy the subword models and the dictionaries, and return the name of their scheme."""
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
        """Find each language's subword model. A data-bin of `mgnmt prepare` has its own."""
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


def install_subword_model(path: Path, vocabulary: Vocabulary, data_bin: Path, language: str) -> str:
    """Copy it, check that it made the dictionary's symbols, and return the name of its scheme."""
    if not path.is_file():
        raise FileNotFoundError(f"there is no subword model {path}")
    is_sentencepiece = any(symbol.startswith("▁") for symbol in vocabulary.symbols[:1000])
    scheme = "sentencepiece" if is_sentencepiece else "subword-nmt"
    copy = subword_model(data_bin, scheme, language)
    if is_sentencepiece:
        SentencePiece(path)  # so that a refusal names the user's file
        copy_file(path, copy)
    else:
        with replacing(copy) as file:
            file.write("".join(f"{line}\n" for line in _codes(path, vocabulary)).encode())

    subwords = SCHEMES[scheme](copy, vocabulary.symbols)
    words = ((subwords.word_of(symbol) or "", symbol) for symbol in vocabulary.symbols)
    probed = list(islice((pair for pair in words if pair[0].isalpha()), _PROBED_WORDS))
    broken = [word for word, symbol in probed if subwords.split(word) != [symbol]]
    if len(broken) > (1 - _LEAST_SHARE_WHOLE) * len(probed):
        raise ValueError(
            f"{path} did not make the subwords of {vocabulary.path}: it splits "
            f"{len(broken)} of {len(probed)} that are whole there, such as {broken[0]!r}"
        )
    return scheme


def _codes(path: Path, vocabulary: Vocabulary) -> list[str]:
    """The lines of subword-nmt's format, from its own or fastBPE's."""
    refusal = f"{path} does not hold BPE codes, which the symbols of {vocabulary.path} call for"
    try:
        lines = [line.strip(" ") for line in TextFile(path, None).lines() if line.strip()]
    except ValueError:
        raise ValueError(refusal) from None
    header = lines[:1] if lines and lines[0] in (_VERSION, "#version: 0.1") else []
    merges = [_MERGE.fullmatch(line) for line in lines[len(header) :]]
    if not (merges and all(merges)):
        raise ValueError(refusal)
    is_fastbpe = any(merge and merge[2] for merge in merges)
    return [*([_VERSION] if is_fastbpe else header), *(merge[1] for merge in merges if merge)]


def install_preprocessing(
    vocabulary: Vocabulary, data_bin: Path, language: str, moses: bool | None, truecased: bool
) -> None:
    counts = vocabulary.counts
    moses = is_tokenised(counts) if moses is None else moses
    if moses is None:
        raise ValueError(
            f"{vocabulary.path} does not show whether its text was tokenised before it was "
            "split into subwords: give --tokenizer moses or --tokenizer none"
        )
    steps = Preprocessing.evident_from(counts, moses)
    if truecased and steps.case == "lower":
        raise ValueError(f"--truecased cannot be honoured: {vocabulary.path} has no capitals")
    steps = replace(steps, case="true") if truecased else steps
    logger.info(f"the model's {language}: {steps}")
    if steps != Preprocessing():
        write_record(preprocessing_file(data_bin, language), steps)


def binarised_direction(data: Path) -> list[str] | None:
    """The one that fairseq-train takes from the names of the files, without -s and -t."""
    pairs = {path.name.split(".")[1] for path in data.glob("*.*-*.*.idx")}
    found = [pair.split("-") for pair in pairs if not pair.endswith("-None")]
    return found[0] if len(found) == 1 and len(found[0]) == 2 else None


def binarised_pairs(data: Path, split: str, tokenizers: Mapping[str, Tokenizer]) -> list[list[str]]:
    """A sample of a split as plain text, in the order of `tokenizers`, which are by -s and -t."""
    try:
        return list(_pairs(data, split, tokenizers)) if any(data.glob(f"{split}.*.idx")) else []
    except (ValueError, AssertionError, LookupError, struct.error) as error:
        raise ValueError(
            f"cannot read the binarised {split} of {data} ({error}): "
            "give --data a folder with only the dictionaries"
        ) from None


def _pairs(data: Path, split: str, tokenizers: Mapping[str, Tokenizer]) -> Iterator[list[str]]:
    from mgnmt_fairseq.plugin.data.corpus import CorpusFinder  # fairseq takes seconds to import

    vocabularies = {name: Vocabulary.load(data / f"dict.{name}.txt") for name in tokenizers}
    for corpus in CorpusFinder(vocabularies).parallel(data, split, list(tokenizers)):
        sides = [(corpus.sides[name], tokenizer) for name, tokenizer in tokenizers.items()]
        count = len(sides[0][0].sizes)
        for place in range(0, count, math.ceil(count / _MOST_PAIRS) or 1):
            pair = [_text(side.sentences[place].tolist(), tokenizer) for side, tokenizer in sides]
            if all(pair):
                yield pair


def _text(tokens: Sequence[int], tokenizer: Tokenizer) -> str:
    """Join tokens into plain text, which is empty if binarising has lost some of it."""
    symbols = [tokenizer.vocabulary.symbols[token] for token in tokens]
    if UNK in tokens or not set(PLACEHOLDER_SYMBOLS).isdisjoint(symbols):
        return ""
    return clean(tokenizer.subwords.join(s for s in symbols if s not in SPECIAL_SYMBOLS))
