"""The token layout that every network uses.

A batch of sentences is an integer tensor [sentences, length]. Each row ends in EOS and is padded
on the right. In training, a row may also be all padding, to fill a fixed shape.
The special indices are those of every fairseq dictionary.
"""

from collections.abc import Sequence
from functools import cached_property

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


class Packing:
    """Converts a padded batch [sentences, length, ...] to its real tokens [1, tokens, ...].

    Only attention needs the first, and pseudo translations are two fifths padding.
    """

    _LEAST_PADDING = 0.15

    def __init__(self, real: Tensor) -> None:
        self.real = real
        self.places = real.flatten().nonzero().squeeze(1)

    @cached_property
    def _origins(self) -> Tensor:
        """For each padded place, that of its token, or else of the last one before it."""
        return (self.real.flatten().cumsum(0) - 1).clamp(min=0)

    @classmethod
    def if_worth_it(cls, tokens: Tensor) -> "Packing | None":
        """A packing, given much padding. Never on a GPU, which would wait for the count."""
        if not tokens.is_cpu:
            return None
        real = tokens.ne(PAD)
        return cls(real) if real.float().mean() < 1 - cls._LEAST_PADDING else None

    def pack(self, padded: Tensor) -> Tensor:
        return padded.flatten(0, 1).index_select(0, self.places).unsqueeze(0)

    def unpack(self, packed: Tensor) -> Tensor:
        """What stands at the padding is finite, and of no meaning."""
        if not packed.requires_grad:  # one pass, but with a slow gradient
            return packed.squeeze(0).index_select(0, self._origins).unflatten(0, self.real.shape)
        padded = packed.new_zeros(self.real.numel(), packed.size(2))
        return padded.index_copy_(0, self.places, packed.squeeze(0)).unflatten(0, self.real.shape)
