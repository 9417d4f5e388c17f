"""GRU networks: a sentence encoder, a language model, and a translator with attention.

The translator is that of Zheng et al. 2020, Eq. 14-18.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from mgnmt_fairseq.networks.attention import padding_mask
from mgnmt_fairseq.networks.dropout import Dropout
from mgnmt_fairseq.networks.embedding import Embedding, InputLayer, OutputLayer
from mgnmt_fairseq.networks.kernels.matmul import Linear, linear
from mgnmt_fairseq.networks.predictor import Cursor, Predictor, follow_beams, keep
from mgnmt_fairseq.networks.tokens import lengths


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


class _Source(NamedTuple):
    values: Tensor  # [sentences, length, 2 * hidden width]
    keys: Tensor  # [sentences, 1, length, hidden width]
    mask: Tensor  # [sentences, 1, length]


class RecurrentTranslator(Predictor):
    """A BiGRU encoder, and a decoder of two GRUs with additive attention between them.

    The output also reads the context and the last word, not the state alone as in Eq. 14.
    """

    def __init__(
        self,
        source_embedding: Embedding,
        target_embedding: Embedding,
        hidden_width: int,
        latent_dim: int,
        dropout: float,
    ) -> None:
        super().__init__()
        width, context_width = target_embedding.width, 2 * hidden_width
        self.source_input = InputLayer(source_embedding, latent_dim, dropout)
        self.target_input = InputLayer(target_embedding, latent_dim, dropout)
        self.dropout = Dropout(dropout)
        self.encoder = BiGRU(source_embedding.width, hidden_width)
        self.initial_state = Linear(context_width, hidden_width)
        self.word_cell = nn.GRUCell(width, hidden_width)
        self.query = Linear(hidden_width, hidden_width)
        self.key = Linear(context_width, hidden_width)
        self.energy = Linear(hidden_width, 1)
        self.context_cell = nn.GRUCell(context_width, hidden_width)
        self.readout = Linear(hidden_width + context_width + width, width)
        self.norm = nn.LayerNorm(width)

    @property
    def output_layer(self) -> OutputLayer:
        return self.target_input.embedding.output_layer

    def forward(self, previous: Tensor, source: Tensor | None, z: Tensor | None) -> Tensor:
        encoded, state = self.encode(source, z)
        words, features = self.target_input(previous, z), []
        for word in words.split(1, dim=1):
            state, context = self.advance(state, word, encoded)
            features.append(torch.cat([state, context], dim=2))
        return self.read_out(torch.cat(features, dim=1), words)

    def start(self, source: Tensor | None, z: Tensor | None) -> Cursor:
        return _RecurrentCursor(self, *self.encode(source, z), z)

    def encode(self, source: Tensor | None, z: Tensor | None) -> tuple[_Source, Tensor]:
        """The encoded source and the decoder's first state [sentences, 1, hidden width]."""
        assert source is not None
        sizes = lengths(source)
        values = self.dropout(self.encoder(self.source_input(source, z), sizes))
        mask = padding_mask(source, values.dtype).squeeze(1)
        state = self.initial_state(mean_over_words(values, sizes)).tanh().unsqueeze(1)
        return _Source(values, self.key(values).unsqueeze(1), mask), state

    def advance(self, state: Tensor, word: Tensor, source: _Source) -> tuple[Tensor, Tensor]:
        """Eq. 15-17 on [sentences, beams, width]: the next state, and the context it read."""
        state = self.word_cell(word.flatten(0, 1), state.flatten(0, 1)).view_as(state)
        energies = self.energy((self.query(state).unsqueeze(2) + source.keys).tanh_()).squeeze(3)
        context = (energies + source.mask).softmax(2) @ source.values
        return self.context_cell(context.flatten(0, 1), state.flatten(0, 1)).view_as(state), context

    def read_out(self, states_and_contexts: Tensor, words: Tensor) -> Tensor:
        features = torch.cat([self.dropout(states_and_contexts), words], dim=2)
        return self.norm(self.readout(features).tanh())


class _RecurrentCursor:
    def __init__(
        self, model: RecurrentTranslator, source: _Source, state: Tensor, z: Tensor | None
    ) -> None:
        self.model = model
        self.source = source
        self.state = state
        self.z = z

    def step(self, tokens: Tensor) -> Tensor:
        words = self.model.target_input(tokens, self.z)
        self.state, context = self.model.advance(self.state, words, self.source)
        return self.model.read_out(torch.cat([self.state, context], dim=2), words)

    def select(self, sentences: Tensor | None, beams: Tensor) -> None:
        self.state = follow_beams(self.state, sentences, beams)
        self.z = keep(self.z, sentences)
        if sentences is not None:
            self.source = _Source(*(part[sentences] for part in self.source))
