"""A dictionary that makes fairseq-preprocess faster, and its files no different."""

from collections.abc import Callable

import numpy as np
import torch
from fairseq.data import Dictionary
from fairseq.tokenizer import tokenize_line
from torch import Tensor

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
        """Makes the tensor in one call, where fairseq spends a call on each token."""
        symbols = line_tokenizer(line)[:: -1 if reverse_order else 1]
        indices = list(map(self.add_symbol if add_if_not_exist else self.index, symbols))
        if consumer:
            for symbol, index in zip(symbols, indices, strict=True):
                consumer(symbol, index)
        return torch.from_numpy(np.array(indices + [self.eos_index] * append_eos, np.int32))


def dictionary_of(vocabulary: Vocabulary) -> Dictionary:
    """A fresh one for each user, since fairseq-generate adds words to a dictionary as it scores."""
    return QuickDictionary.load(str(vocabulary.path))
