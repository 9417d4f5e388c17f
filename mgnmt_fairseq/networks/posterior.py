"""The inference model q(z | x, y)."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

from mgnmt_fairseq.networks.embedding import Embedding
from mgnmt_fairseq.networks.kernels.matmul import Linear
from mgnmt_fairseq.networks.keyed import Keyed
from mgnmt_fairseq.networks.recurrent import BiGRU, mean_over_words
from mgnmt_fairseq.networks.tokens import PAD, lengths


class Gaussian(NamedTuple):
    """Diagonal Gaussians [sentences, latent], in float32."""

    mean: Tensor
    log_variance: Tensor

    def at(self, noise: Tensor) -> Tensor:
        """The sample that standard normal `noise` stands for, differentiably."""
        return self.mean + noise * (0.5 * self.log_variance).exp()

    def keep(self, sentences: list[int]) -> "Gaussian":
        return Gaussian(self.mean[sentences], self.log_variance[sentences])

    def kl_from(self, other: "Gaussian") -> Tensor:
        """KL(self || other) in nats, for each sentence."""
        shift = (self.mean - other.mean) * (-0.5 * other.log_variance).exp()
        return Gaussian(shift, self.log_variance - other.log_variance).kl_from_prior()

    def kl_from_prior(self) -> Tensor:
        """KL(q || N(0, I)) in nats, for each sentence."""
        return 0.5 * (self.mean.square() + self.log_variance.expm1() - self.log_variance).sum(-1)


class SentenceReader(nn.Module):
    """A sentence as one vector (Zheng et al. 2020, Eq. 20-21)."""

    def __init__(self, embedding: Embedding, hidden_width: int) -> None:
        super().__init__()
        self.embedding = embedding
        self.gru = BiGRU(embedding.width, hidden_width)
        self.width = 2 * hidden_width

    def forward(self, tokens: Tensor) -> Tensor:
        with torch.no_grad():  # the KL term must not pull on the translators' embeddings
            embedded = self.embedding(tokens)
        sizes = lengths(tokens)
        return mean_over_words(self.gru(embedded, sizes), sizes)


class Posterior(nn.Module):
    """Zheng et al. 2020, Eq. 22, over one sentence in each language."""

    def __init__(self, readers: Mapping[str, SentenceReader], latent_dim: int) -> None:
        super().__init__()
        self.latent_dim = latent_dim
        self.readers = Keyed(readers)
        self.output = Linear(sum(reader.width for reader in readers.values()), 2 * latent_dim)

    def forward(self, sentences: Mapping[str, Tensor]) -> Gaussian:
        summaries = [self.readers[language](sentences[language]) for language in self.readers]
        moments = self.output(torch.cat(summaries, dim=1)).float()
        # A row of padding gets the prior, so that it adds nothing to the KL.
        is_padding = next(iter(sentences.values()))[:, :1].eq(PAD)
        return Gaussian(*moments.masked_fill(is_padding, 0).chunk(2, dim=1))
