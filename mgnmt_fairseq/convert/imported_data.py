"""From someone's data-bin and subword model to the data-bin and text of a model folder."""

import logging
import math
import re
import struct
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

from mgnmt_fairseq.atomic import copy_file, replacing
from mgnmt_fairseq.networks.tokens import UNK
from mgnmt_fairseq.store.folders import write_record
from mgnmt_fairseq.store.model_folder import subword_model
from mgnmt_fairseq.store.subword_files import Tokenizer, preprocessing_file
from mgnmt_fairseq.store.vocabulary import SPECIAL_SYMBOLS, Vocabulary
from mgnmt_fairseq.text.cleaning import clean
from mgnmt_fairseq.text.files import TextFile
from mgnmt_fairseq.text.preprocessing import Preprocessing, is_tokenised
from mgnmt_fairseq.text.subwords import PLACEHOLDER_SYMBOLS, SCHEMES, SentencePiece

logger = logging.getLogger(__name__)

_MOST_PAIRS = 100_000  # of a split: enough for a list of words, and to rehearse while adapting
_PROBED_WORDS = 500
_LEAST_SHARE_WHOLE = 0.9  # of the dictionary's frequent words, which its subwords leave whole
_MERGE = re.compile(r"([^ ]+ [^ ]+)( \d+)?")  # fastBPE adds a count
_VERSION = "#version: 0.2"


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
    """Empty if binarising has lost some of it."""
    symbols = [tokenizer.vocabulary.symbols[token] for token in tokens]
    if UNK in tokens or not set(PLACEHOLDER_SYMBOLS).isdisjoint(symbols):
        return ""
    return clean(tokenizer.subwords.join(s for s in symbols if s not in SPECIAL_SYMBOLS))
