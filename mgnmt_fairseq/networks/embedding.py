"""A language's embedding table, at the input and at the output of a network."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mgnmt_fairseq.networks.dropout import Dropout
from mgnmt_fairseq.networks.kernels.matmul import Linear
from mgnmt_fairseq.networks.output import OutputLayer


class Embedding(nn.Module):
    def __init__(self, vocabulary_size: int, width: int, tied: bool = True) -> None:
        super().__init__()
        self.width = width
        self.weight = _table(vocabulary_size, width)
        self.untied_weight = None if tied else _table(vocabulary_size, width)

    @property
    def output_layer(self) -> OutputLayer:
        return OutputLayer(self.weight if self.untied_weight is None else self.untied_weight)

    def forward(self, tokens: Tensor) -> Tensor:
        return F.embedding(tokens, self.weight) * math.sqrt(self.width)

    def extra_repr(self) -> str:
        return f"{len(self.weight)}, {self.width}"


class InputLayer(nn.Module):
    """Embeds tokens and adds a projection of z. At z = 0, or None, the latent leaves no trace."""

    def __init__(self, embedding: Embedding, latent_dim: int, dropout: float) -> None:
        super().__init__()
        self.embedding = embedding
        self.dropout = Dropout(dropout)
        self.tag: nn.Parameter | None = None  # of the language, where one network serves several
        self.from_latent = None
        if latent_dim:
            self.from_latent = Linear(latent_dim, embedding.width, bias=False)
            # z is pure noise at first, and must not drown the words.
            nn.init.normal_(self.from_latent.weight, std=0.02)

    def forward(self, tokens: Tensor, z: Tensor | None, positions: Tensor | None = None) -> Tensor:
        """Tokens [sentences, length] and z [sentences, latent] to [sentences, length, width]."""
        x = self.embedding(tokens)
        if positions is not None:
            x = x + positions
        if self.tag is not None:
            x = x + self.tag
        if z is not None and self.from_latent is not None:
            x = x + self.from_latent(z.to(x.dtype)).unsqueeze(1)
        return self.dropout(x)


def _table(rows: int, width: int) -> nn.Parameter:
    return nn.Parameter(torch.randn(rows, width) / math.sqrt(width))
