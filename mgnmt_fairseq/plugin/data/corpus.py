"""Binarised text: finding it, checking it against its dictionary, and batching it to evaluate."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations, repeat
from pathlib import Path
from typing import Any

import numpy as np
import torch
from fairseq.data import Dictionary, FairseqDataset, data_utils
from fairseq.tokenizer import tokenize_line
from torch import Tensor

from mgnmt_fairseq.networks.keyed import Direction
from mgnmt_fairseq.networks.mirror import MirrorNetwork
from mgnmt_fairseq.networks.tokens import PAD, UNK, decoder_input, lengths
from mgnmt_fairseq.plugin.patches import mapped_tokens, split_into_batches
from mgnmt_fairseq.store.vocabulary import Vocabulary


class QuickDictionary(Dictionary):
    def encode_line(
        self,
        line: str,
        line_tokenizer: Callable[[str], list[str]] = tokenize_line,
        add_if_not_exist: bool = True,
        consumer: Callable[[str, int], object] | None = None,
        append_eos: bool = True,
        reverse_order: bool = False,
    ) -> Tensor:
        """Encode a line without a call in Python for each token, where fairseq makes three.

        `consumer` is told only of unknown symbols, since counting those is its one use in fairseq.
        """
        symbols = line.split() if line_tokenizer is tokenize_line else line_tokenizer(line)
        if reverse_order:
            symbols = symbols[::-1]
        if add_if_not_exist:
            indices = list(map(self.add_symbol, symbols))
        else:
            indices = list(map(self.indices.get, symbols, repeat(self.unk_index)))
        if consumer and self.unk_index in indices:
            for symbol, index in zip(symbols, indices, strict=True):
                if index == self.unk_index:
                    consumer(symbol, index)
        return torch.from_numpy(np.array(indices + [self.eos_index] * append_eos, np.int32))


def dictionary_of(vocabulary: Vocabulary) -> Dictionary:
    """A fresh one for each user, since fairseq-generate adds words to a dictionary as it scores."""
    return QuickDictionary.load(str(vocabulary.path))


@dataclass(frozen=True)
class Side:
    """The sentences of one language. From a file, they stay memory-mapped."""

    origin: str
    sentences: Any  # maps an index to tokens
    sizes: np.ndarray
    vocabulary_size: int

    def repeats(self, other: "Side") -> bool:
        """Whether both hold one text, judging by every length and by a sample of the lines."""
        if not np.array_equal(self.sizes, other.sizes):
            return False
        return all(self.sentences[line].equal(other.sentences[line]) for line in self.sample())

    def sample(self) -> range:
        return range(0, len(self.sizes), len(self.sizes) // 1000 + 1)

    def batch(self, indices: list[int], length_multiple: int) -> Tensor:
        sizes = self.sizes[indices]
        columns = np.arange(-(-sizes.max() // length_multiple) * length_multiple)
        is_real = columns < sizes[:, None]
        if mapped := mapped_tokens(self.sentences):
            text, offsets = mapped
            found = text[(offsets[indices, None] // text.itemsize + columns)[is_real]]
        else:
            found = np.concatenate([self.sentences[index].numpy() for index in indices])
        padded = np.full(is_real.shape, PAD, dtype=np.int64)
        # A literal "<pad>" in the text was binarised as padding, which only ends may hold.
        padded[is_real] = np.where(found == PAD, UNK, found)
        tokens = torch.from_numpy(padded)
        self.check_range(tokens)
        return tokens

    def check_range(self, tokens: Tensor) -> None:
        if (largest := int(tokens.max())) >= self.vocabulary_size:
            raise ValueError(
                f"{self.origin} holds token {largest}, but the dictionary has only "
                f"{self.vocabulary_size}: binarise it again with this dictionary (--srcdict)"
            )


@dataclass(frozen=True)
class BinarisedCorpus:
    """Line-aligned text in one or more languages."""

    sides: Mapping[str, Side]

    def __post_init__(self) -> None:
        if len({len(side.sizes) for side in self.sides.values()}) > 1:
            counts = [f"{side.origin} has {len(side.sizes):,}" for side in self.sides.values()]
            raise ValueError(f"parallel text of unequal line counts: {' but '.join(counts)}")

    def __len__(self) -> int:
        return len(next(iter(self.sides.values())).sizes)

    @property
    def tokens(self) -> int:
        """The number of tokens on the side that has the most."""
        return max(int(side.sizes.sum()) for side in self.sides.values())

    def head(self, lines: int) -> "BinarisedCorpus":
        sides = self.sides.items()
        return BinarisedCorpus(
            {name: replace(side, sizes=side.sizes[:lines]) for name, side in sides}
        )

    def is_aligned_with(self, other: "BinarisedCorpus") -> bool:
        shared = self.sides.keys() & other.sides.keys()
        return bool(shared) and all(self.sides[name].repeats(other.sides[name]) for name in shared)

    def sizes(self, indices: np.ndarray) -> np.ndarray:
        """The length of each line's longest side."""
        return np.max([side.sizes[indices] for side in self.sides.values()], axis=0)

    def fits(self, indices: np.ndarray, limits: Mapping[str, int]) -> np.ndarray:
        sides = self.sides.items()
        return np.all([side.sizes[indices] <= limits[language] for language, side in sides], axis=0)

    def batch(self, indices: list[int], length_multiple: int) -> dict[str, Tensor]:
        sides = self.sides.items()
        return {language: side.batch(indices, length_multiple) for language, side in sides}


@dataclass(frozen=True)
class CorpusFinder:
    vocabularies: Mapping[str, Vocabulary]
    dataset_impl: str | None = None
    combine: bool = False

    def parallel(self, folder: Path, split: str, languages: Sequence[str]) -> list[BinarisedCorpus]:
        """The pairs among `languages`. Those that share a side are joined into one text."""
        corpora: list[BinarisedCorpus] = []
        for first, second in combinations(languages, 2):
            pair = self._pair(folder, split, first, second)
            if pair is None:
                continue
            for place, earlier in enumerate(corpora):
                if earlier.is_aligned_with(pair):
                    corpora[place] = BinarisedCorpus({**pair.sides, **earlier.sides})
                    break
            else:
                corpora.append(pair)
        return corpora

    def _pair(self, folder: Path, split: str, first: str, second: str) -> BinarisedCorpus | None:
        for pair in (f"{first}-{second}", f"{second}-{first}"):
            one, other = (self._side(folder, f"{split}.{pair}", name) for name in (first, second))
            if one is not None and other is not None:
                return BinarisedCorpus({first: one, second: other})
        return None

    def monolingual(self, folder: Path, split: str, language: str) -> BinarisedCorpus | None:
        return self.one_side(folder, f"{split}.{language}-None", language)

    def one_side(self, folder: Path, stem: str, language: str) -> BinarisedCorpus | None:
        side = self._side(folder, stem, language)
        return None if side is None else BinarisedCorpus({language: side})

    def _side(self, folder: Path, stem: str, language: str) -> Side | None:
        vocabulary = self.vocabularies[language]
        path = str(folder / f"{stem}.{language}")
        sentences = data_utils.load_indexed_dataset(
            path, dictionary_of(vocabulary), self.dataset_impl, self.combine
        )
        if sentences is None:
            return None
        beside = folder / vocabulary.path.name
        if beside != vocabulary.path and beside.is_file():
            difference = Vocabulary.load(beside).difference_from(vocabulary.fingerprint)
            if difference:
                raise ValueError(
                    f"{path} was binarised with another dictionary: {difference}. "
                    f"Binarise it again with --srcdict {vocabulary.path}"
                )
        side = Side(path, sentences, sentences.sizes, len(vocabulary))
        for line in side.sample():  # so that a wrong dictionary is refused now, not days later
            side.check_range(side.sentences[line])
        return side


def length_limits(
    languages: Iterable[str], direction: Direction, max_positions: tuple[int, int]
) -> dict[str, int]:
    """The limits of the source and target, and the stricter of them for any other language."""
    named = dict(zip(direction, max_positions, strict=True))
    return {language: named.get(language, min(max_positions)) for language in languages}


def infer_language_pair(folder: Path) -> tuple[str, str]:
    """The pair that the files in `folder` are named after."""
    languages = [path.name.split(".")[1] for path in folder.glob("dict.*.txt")]
    pairs = [
        (first, second)
        for first in languages
        for second in languages
        if any(folder.glob(f"*.{first}-{second}.*"))
    ]
    if len(pairs) != 1:
        raise ValueError(f"give -s and -t: {folder} holds {len(pairs)} language pairs")
    return pairs[0]


def find_evaluation_text(
    finder: CorpusFinder, folder: Path, split: str, direction: Direction
) -> BinarisedCorpus:
    """Text with both sides if there is any; otherwise the source alone, or the target for an LM."""
    for corpus in finder.parallel(folder, split, list(finder.vocabularies)):
        if corpus.sides.keys() >= set(direction):
            return corpus
    found = (
        finder.one_side(folder, f"{split}.{direction}", direction.source)
        or finder.monolingual(folder, split, direction.source)
        or finder.monolingual(folder, split, direction.target)
    )
    if found is None:
        raise FileNotFoundError(f"{folder} has no text {split}.{direction}.{direction.source}")
    return found


class EvaluationData(FairseqDataset):
    def __init__(
        self, corpus: BinarisedCorpus, direction: Direction, length_multiple: int = 1
    ) -> None:
        self.corpus = corpus
        self.direction = direction
        self.length_multiple = length_multiple
        self.sizes = corpus.sizes(np.arange(len(corpus)))

    def __len__(self) -> int:
        return len(self.corpus)

    def __getitem__(self, index: int) -> int:
        return index

    def size(self, index: int) -> int:
        return int(self.sizes[index])

    num_tokens = size

    def ordered_indices(self) -> np.ndarray:
        return self.sizes.argsort(kind="stable")

    def filter_indices_by_size(
        self, indices: np.ndarray, max_sizes: tuple[int, int]
    ) -> tuple[np.ndarray, list[int]]:
        limits = length_limits(self.corpus.sides, self.direction, max_sizes)
        fits = self.corpus.fits(indices, limits)
        return indices[fits], indices[~fits].tolist()

    def batch_by_size(
        self,
        indices: np.ndarray,
        max_tokens: int | None = None,
        max_sentences: int | None = None,
        required_batch_size_multiple: int = 1,
    ) -> list[np.ndarray]:
        sizes = self.sizes[indices]
        if max_tokens is not None:  # a sentence over the budget gets a batch to itself
            sizes = sizes.clip(max=max_tokens)
        return split_into_batches(
            indices, sizes, max_tokens, max_sentences, required_batch_size_multiple
        )

    def collater(self, samples: list[int]) -> dict[str, Any]:
        if not samples:
            return {}
        sentences = self.corpus.batch(samples, self.length_multiple)
        if self.direction.source not in sentences:
            raise ValueError(f"the text to translate has no {self.direction.source} side")
        source, target = sentences[self.direction.source], sentences.get(self.direction.target)
        return {
            "id": torch.tensor(samples),
            "nsentences": len(samples),
            "ntokens": int(lengths(source if target is None else target).sum()),
            "net_input": {"src_tokens": source, "src_lengths": lengths(source)},
            "target": target,
            "parts": [sentences],
        }


class LanguageModelData(EvaluationData):
    def collater(self, samples: list[int]) -> dict[str, Any]:
        batch = super().collater(samples)
        if batch:
            compute = partial(_log_probs, language=self.direction.target)
            batch["net_input"] = {"compute": compute, "src_tokens": decoder_input(batch["target"])}
        return batch


def _log_probs(network: MirrorNetwork, src_tokens: Tensor, language: str) -> tuple[Tensor]:
    language_model = network.language_models[language]
    return (language_model.output_layer.log_probs(language_model(src_tokens, None, None)),)
