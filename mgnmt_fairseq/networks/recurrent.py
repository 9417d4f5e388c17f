"""GRU networks: a sentence encoder and a language model."""

import torch
from torch import Tensor, nn

from mgnmt_fairseq.networks.dropout import Dropout
from mgnmt_fairseq.networks.embedding import Embedding, InputLayer
from mgnmt_fairseq.networks.matmul import Linear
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
    shares = (real / lengths.unsqueeze(1)).to(states.dtype)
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
        x = self.model.input(tokens, self.z).flatten(0, 1).unsqueeze(1)
        before = None if self.hidden is None else self.hidden.flatten(0, 1).unsqueeze(0)
        self.hidden = self.model.gru(x, before)[1].view(*tokens.shape, -1)
        return self.model.output(self.model.dropout(self.hidden))

    def select(self, sentences: Tensor | None, beams: Tensor) -> None:
        assert self.hidden is not None
        self.hidden = follow_beams(self.hidden, sentences, beams)
        self.z = keep(self.z, sentences)
