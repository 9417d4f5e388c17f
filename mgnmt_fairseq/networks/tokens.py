"""The token layout that every network uses.

A batch of sentences is an integer tensor [sentences, length]. Each row ends in EOS and is padded
on the right. In training, a row may also be all padding, to fill a fixed shape.
The special indices are those of every fairseq dictionary.
"""

from collections.abc import Sequence

from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

BOS = 0
PAD = 1
EOS = 2
UNK = 3


def stack(sentences: Sequence[Tensor]) -> Tensor:
    return pad_sequence(list(sentences), batch_first=True, padding_value=PAD)


def lengths(tokens: Tensor) -> Tensor:
    return tokens.ne(PAD).sum(-1)


def trim(tokens: Tensor) -> Tensor:
    """Drop the columns that hold only padding."""
    return tokens[..., : int(lengths(tokens).max())]


def decoder_input(tokens: Tensor) -> Tensor:
    """The token before each position, with EOS standing for the start of the sentence."""
    return F.pad(tokens[:, :-1], (1, 0), value=EOS)


def count_sentences(tokens: Tensor) -> Tensor:
    """The rows that are not all padding."""
    return tokens[:, 0].ne(PAD).sum()
