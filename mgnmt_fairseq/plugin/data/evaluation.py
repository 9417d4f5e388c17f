"""Sentences to validate on or to translate, none of which may go missing."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from fairseq.data import FairseqDataset
from torch import Tensor

from mgnmt_fairseq.networks.keyed import Direction
from mgnmt_fairseq.networks.mirror import MirrorNetwork
from mgnmt_fairseq.networks.tokens import decoder_input, lengths
from mgnmt_fairseq.plugin.data.corpus import Corpus, CorpusFinder, length_limits
from mgnmt_fairseq.plugin.patches import split_into_batches


def find_evaluation_text(
    finder: CorpusFinder, folder: Path, split: str, direction: Direction
) -> Corpus:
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
    def __init__(self, corpus: Corpus, direction: Direction, length_multiple: int = 1) -> None:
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
