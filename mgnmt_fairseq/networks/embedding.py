"""A language's embedding table: at a network's input, and under the softmax at its output."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mgnmt_fairseq.networks.dropout import Dropout
from mgnmt_fairseq.networks.kernels.matmul import Linear, PackedMatrix, linear
from mgnmt_fairseq.networks.kernels.softmax import (
    CPU_CHUNK_ROWS,
    log_partition,
    sampled_log_partition,
)
from mgnmt_fairseq.networks.tokens import PAD

MOST_LOGITS = 1 << 25  # that decoding computes at once: 128 MB in float32


class Embedding(nn.Module):
    def __init__(self, vocabulary_size: int, width: int, tied: bool = True) -> None:
        super().__init__()
        self.width = width
        self.weight = _table(vocabulary_size, width)
        self.untied_weight = None if tied else _table(vocabulary_size, width)

    @property
    def output_layer(self) -> "OutputLayer":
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


@dataclass(frozen=True)
class OutputLayer:
    """A softmax over the rows of `weight` [vocabulary, width], in float32."""

    weight: Tensor
    gradient_samples: int = 0  # tokens drawn to estimate the normaliser's gradient; 0 is exact

    def log_probs(self, states: Tensor) -> Tensor:
        """[..., width] to [..., vocabulary]."""
        return linear(states, self.weight).log_softmax(-1, dtype=torch.float32)

    def log_probs_of(self, tokens: Tensor, states: Tensor) -> tuple[Tensor, Tensor]:
        """Each token's log-probability, and the mean over the vocabulary at its position.

        Both are shaped like `tokens`, with 0 at padding. Label smoothing needs the second.
        """
        is_real, states = tokens.flatten().ne(PAD), states.flatten(0, -2)
        if tokens.is_cpu:  # padding is skipped, where a GPU would have to wait for its count
            real = is_real.nonzero().squeeze(1)
            scores = self._log_probs_of(tokens.flatten()[real], states.index_select(0, real))
            scores = scores.new_zeros(2, tokens.numel()).index_copy(1, real, scores)
        else:
            scores = self._log_probs_of(tokens.flatten(), states).where(is_real, 0)
        return scores[0].view_as(tokens), scores[1].view_as(tokens)

    def _log_probs_of(self, tokens: Tensor, states: Tensor) -> Tensor:
        chosen = F.embedding(tokens, self.weight)
        logits = torch.stack(
            [(states.float() * chosen).sum(1), states.float() @ self.weight.float().mean(0)]
        )
        if self.gradient_samples:
            samples = self.gradient_samples
            return logits - sampled_log_partition(states, self.weight, tokens, samples)
        return logits - log_partition(states, self.weight)

    def log_likelihood(
        self, tokens: Tensor, states: Tensor, smoothing: float
    ) -> tuple[Tensor, Tensor]:
        """Each sentence's log-likelihood, with label smoothing and without."""
        of_token, of_any = (scores.sum(1) for scores in self.log_probs_of(tokens, states))
        # As in fairseq, the smoothing mass goes to the tokens other than the target.
        spread = smoothing * len(self.weight) / (len(self.weight) - 1)
        return torch.lerp(of_token, of_any, spread), of_token


class FrozenOutputLayer:
    """A quicker `OutputLayer` for decoding. It gives no gradient, and sees no later update."""

    def __init__(self, layer: OutputLayer) -> None:
        self.layer = layer
        self._logits = PackedMatrix(layer.weight)

    def log_probs(self, states: Tensor) -> Tensor:
        """[..., width] to [..., vocabulary]."""
        if not states.is_cpu:
            return self.layer.log_probs(states)
        logits = self._logits(states.detach().flatten(0, -2)).float()
        return torch.log_softmax(logits, 1, out=logits).unflatten(0, states.shape[:-1])

    def log_probs_of(self, tokens: Tensor, states: Tensor) -> Tensor:
        """Each token's log-probability, with 0 at padding.

        On a CPU, equal states share one softmax: an LM has them wherever candidates begin alike.
        """
        if not states.is_cpu or states.dtype != torch.float32:
            rows = max(MOST_LOGITS // (tokens.size(1) * len(self.layer.weight)), 1)
            chunks = zip(tokens.split(rows), states.split(rows), strict=True)
            return torch.cat([self.layer.log_probs_of(*chunk)[0] for chunk in chunks])
        is_real = tokens.ne(PAD)
        wanted, (distinct, places) = tokens[is_real], _distinct_rows(states.detach()[is_real])
        scores, chunk_of = states.new_empty(len(wanted)), places // CPU_CHUNK_ROWS
        for number, chunk in enumerate(distinct.split(CPU_CHUNK_ROWS)):
            here = chunk_of.eq(number)
            scores[here] = self.log_probs(chunk)[places[here] % CPU_CHUNK_ROWS, wanted[here]]
        return scores.new_zeros(tokens.shape).masked_scatter_(is_real, scores)


def _distinct_rows(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """The result of `unique(dim=0, return_inverse=True)` in another order, found much faster."""
    as_bytes = matrix.numpy().view(f"V{matrix.size(1) * matrix.element_size()}").ravel()
    _, firsts, places = np.unique(as_bytes, return_index=True, return_inverse=True)
    return matrix[torch.from_numpy(firsts)], torch.from_numpy(places)
