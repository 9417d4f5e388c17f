"""GRU networks: a sentence encoder and a language model."""

import torch
from torch import Tensor, nn

from mgnmt_fairseq.networks.dropout import Dropout
from mgnmt_fairseq.networks.embedding import Embedding, InputLayer
from mgnmt_fairseq.networks.kernels.matmul import Linear, linear
from mgnmt_fairseq.networks.output import OutputLayer
from mgnmt_fairseq.networks.predictor import Cursor, Predictor, follow_beams, keep


class BiGRU(nn.Module):
    """Reads each sentence both ways, unaffected by its padding.

    Two GRUs and an index reversal, because packed sequences are slow on the CPU and need their
    lengths on the host.
    """

    def __init__(self, input_width: int, hidden_width: int) -> None:
        super().__init__()
        self.rightward = nn.GRU(input_width, hidden_width, batch_first=True)
        self.leftward = nn.GRU(input_width, hidden_width, batch_first=True)

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        """[sentences, length, input width] to [sentences, length, 2 * hidden width]."""
        positions = torch.arange(x.size(1), device=x.device)
        mirrored = ((lengths.unsqueeze(1) - 1 - positions) % x.size(1)).unsqueeze(2)

        def reverse(sequence: Tensor) -> Tensor:
            return sequence.gather(1, mirrored.expand_as(sequence))

        return torch.cat([self.rightward(x)[0], reverse(self.leftward(reverse(x))[0])], dim=2)


def mean_over_words(states: Tensor, lengths: Tensor) -> Tensor:
    """[sentences, length, width] to [sentences, width], leaving out padding."""
    real = torch.arange(states.size(1), device=states.device) < lengths.unsqueeze(1)
    shares = (real / lengths.clamp(min=1).unsqueeze(1)).to(states.dtype)
    return (states * shares.unsqueeze(2)).sum(1)


class GruLanguageModel(Predictor):
    """p(y | z) (Zheng et al. 2020, Eq. 12-13)."""

    def __init__(
        self, embedding: Embedding, hidden_width: int, latent_dim: int, dropout: float
    ) -> None:
        super().__init__()
        self.input = InputLayer(embedding, latent_dim, dropout)
        self.gru = nn.GRU(embedding.width, hidden_width, batch_first=True)
        self.dropout = Dropout(dropout)
        self.output = Linear(hidden_width, embedding.width)

    @property
    def output_layer(self) -> OutputLayer:
        return self.input.embedding.output_layer

    def forward(self, previous: Tensor, source: Tensor | None, z: Tensor | None) -> Tensor:
        hidden, _ = self.gru(self.input(previous, z))
        return self.output(self.dropout(hidden))

    def start(self, source: Tensor | None, z: Tensor | None) -> Cursor:
        return _GruCursor(self, z)


class _GruCursor:
    def __init__(self, model: GruLanguageModel, z: Tensor | None) -> None:
        self.model = model
        self.z = z
        self.hidden: Tensor | None = None  # [sentences, beams, hidden width]

    def step(self, tokens: Tensor) -> Tensor:
        x = self.model.input(tokens, self.z)
        if self.hidden is None:
            self.hidden = x.new_zeros(*tokens.shape, self.model.gru.hidden_size)
        self.hidden = _gru_step(self.model.gru, x, self.hidden)
        return self.model.output(self.model.dropout(self.hidden))

    def select(self, sentences: Tensor | None, beams: Tensor) -> None:
        assert self.hidden is not None
        self.hidden = follow_beams(self.hidden, sentences, beams)
        self.z = keep(self.z, sentences)


def _gru_step(gru: nn.GRU, x: Tensor, hidden: Tensor) -> Tensor:
    """One position of `gru`, with our faster matrix products."""
    input_weight, hidden_weight, input_bias, hidden_bias = gru.parameters()
    sizes = [2 * gru.hidden_size, gru.hidden_size]
    input_gates, input_new = linear(x, input_weight, input_bias).split(sizes, dim=-1)
    hidden_gates, hidden_new = linear(hidden, hidden_weight, hidden_bias).split(sizes, dim=-1)
    reset, update = (input_gates + hidden_gates).sigmoid_().chunk(2, dim=-1)
    return torch.lerp(input_new.addcmul(reset, hidden_new).tanh_(), hidden, update)
