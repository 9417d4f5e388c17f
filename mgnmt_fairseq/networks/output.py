"""From decoder states to probabilities of tokens."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from mgnmt_fairseq.networks.kernels.matmul import linear
from mgnmt_fairseq.networks.kernels.packed import PackedMatrix
from mgnmt_fairseq.networks.kernels.softmax import (
    CPU_CHUNK_ROWS,
    expected_row,
    log_partition,
    sampled_log_partition,
)
from mgnmt_fairseq.networks.tokens import PAD


@dataclass(frozen=True)
class OutputLayer:
    """A softmax over the rows of `weight` [vocabulary, width], in float32.

    With a `consistency_weight`, the second half of a batch must repeat the first. Each token then
    also learns the other half's prediction, and pays the mean of the two KLs between them.
    """

    weight: Tensor
    gradient_samples: int = 0  # tokens drawn to estimate the normaliser's gradient; 0 is exact
    consistency_weight: float = 0.0

    def log_probs(self, states: Tensor) -> Tensor:
        """[..., width] to [..., vocabulary]."""
        return linear(states, self.weight).log_softmax(-1, dtype=torch.float32)

    def log_probs_of(self, tokens: Tensor, states: Tensor) -> Tensor:
        """Each token's log-probability, with 0 at padding."""
        return self._padded_scores(tokens, states, smoothing=0)[1]

    def log_likelihood(
        self, tokens: Tensor, states: Tensor, smoothing: float
    ) -> tuple[Tensor, Tensor]:
        """Each sentence's log-likelihood: as it is trained, and plain."""
        trained, plain = self._padded_scores(tokens, states, smoothing).sum(-1)
        return trained, plain

    def _padded_scores(self, tokens: Tensor, states: Tensor, smoothing: float) -> Tensor:
        flat, states = tokens.flatten(), states.flatten(0, -2)
        if tokens.is_cpu:  # padding is skipped, where a GPU would have to wait for its count
            real = flat.ne(PAD).nonzero().squeeze(1)
            scores = self._scores(flat[real], states.index_select(0, real), smoothing)
            scores = scores.new_zeros(2, len(flat)).index_copy(1, real, scores)
        else:
            scores = self._scores(flat, states, smoothing).where(flat.ne(PAD), 0)
        return scores.unflatten(1, tokens.shape)

    def _scores(self, tokens: Tensor, states: Tensor, smoothing: float) -> Tensor:
        """[2, tokens]: each one's term of the objective, and its log-probability."""
        weight, samples, expected = self.weight, self.gradient_samples, None
        if samples:
            normaliser, expected = sampled_log_partition(states, weight, tokens, samples)
        else:
            normaliser = log_partition(states, weight)
        of_token = (states.float() * F.embedding(tokens, weight)).sum(1)
        # As in fairseq, the smoothing mass goes to the tokens other than the target.
        spread = smoothing * len(weight) / (len(weight) - 1)
        trained = torch.lerp(of_token, states.float() @ weight.float().mean(0), spread)
        if self.consistency_weight:
            own = expected_row(states, weight) if expected is None else expected
            # Over both halves this sums to the two KLs, in which the normalisers cancel.
            divergence = (states * (own - own.roll(len(own) // 2, 0))).sum(1)
            trained = trained - self.consistency_weight * divergence
        return torch.stack([trained, of_token]) - normaliser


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
            return self.layer.log_probs_of(tokens, states)
        is_real = tokens.ne(PAD)
        wanted, (distinct, places) = tokens[is_real], _distinct_rows(states.detach()[is_real])
        scores, chunk_of = states.new_empty(len(wanted)), places // CPU_CHUNK_ROWS
        for number, chunk in enumerate(distinct.split(CPU_CHUNK_ROWS)):
            here = chunk_of.eq(number)
            scores[here] = self.log_probs(chunk)[places[here] % CPU_CHUNK_ROWS, wanted[here]]
        return scores.new_zeros(tokens.shape).masked_scatter_(is_real, scores)


def _distinct_rows(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """As `unique(dim=0, return_inverse=True)`, but in any order and far sooner."""
    as_bytes = matrix.numpy().view(f"V{matrix.size(1) * matrix.element_size()}").ravel()
    _, firsts, places = np.unique(as_bytes, return_index=True, return_inverse=True)
    return matrix[torch.from_numpy(firsts)], torch.from_numpy(places)
