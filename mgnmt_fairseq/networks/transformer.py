"""The Transformer as a translator and as a language model, both conditioned on z."""

import math

import torch
from torch import Tensor

from mgnmt_fairseq.networks.attention import KeyValueCache, Packing, padding_mask
from mgnmt_fairseq.networks.embedding import Embedding
from mgnmt_fairseq.networks.locality import bias_within
from mgnmt_fairseq.networks.output import OutputLayer
from mgnmt_fairseq.networks.predictor import Cursor, Predictor, follow_beams, keep
from mgnmt_fairseq.networks.transformer_layers import Memory, Stack, StackConfig


class TransformerTranslator(Predictor):
    """p(y | x, z) (Zheng et al. 2020, Appendix B.2)."""

    def __init__(
        self,
        source_embedding: Embedding,
        target_embedding: Embedding,
        encoder: StackConfig,
        decoder: StackConfig,
        latent_dim: int = 0,
    ) -> None:
        super().__init__()
        self.encoder = Stack(source_embedding, encoder, latent_dim, reads_source=False)
        self.decoder = Stack(target_embedding, decoder, latent_dim, reads_source=True)

    @property
    def output_layer(self) -> OutputLayer:
        return self.decoder.input.embedding.output_layer

    def forward(self, previous: Tensor, source: Tensor | None, z: Tensor | None) -> Tensor:
        return self.decoder(self.decoder.embed(previous, z), memory=self._encode(source, z))

    def start(self, source: Tensor | None, z: Tensor | None) -> Cursor:
        return _TransformerCursor(self.decoder, self._encode(source, z), z)

    def _encode(self, source: Tensor | None, z: Tensor | None) -> Memory:
        assert source is not None
        embedded = self.encoder.embed(source, z)
        mask = padding_mask(source, embedded.dtype)
        packing = Packing.if_worth_it(source)
        encoded = self.encoder(
            packing.pack(embedded) if packing else embedded, mask, packing=packing
        )
        return self.decoder.remember(encoded, mask, packing)


class TransformerLanguageModel(Predictor):
    """p(y | z): a decoder without a source."""

    def __init__(self, embedding: Embedding, config: StackConfig, latent_dim: int = 0) -> None:
        super().__init__()
        self.decoder = Stack(embedding, config, latent_dim, reads_source=False)

    @property
    def output_layer(self) -> OutputLayer:
        return self.decoder.input.embedding.output_layer

    def forward(self, previous: Tensor, source: Tensor | None, z: Tensor | None) -> Tensor:
        return self.decoder(self.decoder.embed(previous, z))

    def start(self, source: Tensor | None, z: Tensor | None) -> Cursor:
        return _TransformerCursor(self.decoder, None, z)


class _TransformerCursor:
    def __init__(self, decoder: Stack, memory: Memory | None, z: Tensor | None) -> None:
        self.decoder = decoder
        self.memory = memory
        self.z = z
        self.caches = [KeyValueCache() for _ in decoder.layers]
        self.position = 0
        self.ancestry = torch.empty(0)  # [sentences, beams, cached keys]: 0 if visible, else -inf
        self.key_positions = torch.empty(0)

    def step(self, tokens: Tensor) -> Tensor:
        x = self.decoder.embed(tokens, self.z, self.position)
        sentences, beams = tokens.shape
        itself = x.new_full((beams, beams), -math.inf).fill_diagonal_(0).expand(sentences, -1, -1)
        self.ancestry = torch.cat([self.ancestry, itself], dim=2) if self.position else itself
        mask = self.ancestry.unsqueeze(1)
        if self.decoder.config.local:
            mask = mask + self._advance_bias(x)
        self.position += 1
        return self.decoder(x, mask, self.memory, self.caches)

    def _advance_bias(self, x: Tensor) -> Tensor:
        """Note where the new keys stand, and return [1, heads, 1, cached keys]."""
        new = torch.full((x.size(1),), self.position, device=x.device)
        self.key_positions = torch.cat([self.key_positions, new]) if self.position else new
        bias = bias_within(self.position + 1, self.decoder.config.heads, causal=True, like=x)
        return bias[:, :, -1:, self.key_positions]

    def select(self, sentences: Tensor | None, beams: Tensor) -> None:
        self.ancestry = follow_beams(self.ancestry, sentences, beams)
        if sentences is None:
            return
        self.z = keep(self.z, sentences)
        if self.memory is not None:
            self.memory = self.memory.keep(sentences)
        for cache in self.caches:
            cache.keep(sentences)
