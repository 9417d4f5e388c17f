"""The Transformer as a translator and as a language model, both conditioned on z."""

from torch import Tensor

from mgnmt_fairseq.networks.attention import Packing, padding_mask
from mgnmt_fairseq.networks.embedding import Embedding
from mgnmt_fairseq.networks.output import OutputLayer
from mgnmt_fairseq.networks.predictor import Cursor, Predictor
from mgnmt_fairseq.networks.transformer_cursors import start_cursor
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
        return start_cursor(self.decoder, self._encode(source, z), z)

    def _encode(self, source: Tensor | None, z: Tensor | None) -> Memory:
        assert source is not None
        embedded = self.encoder.embed(source, z)
        mask = padding_mask(source, embedded.dtype)
        packing = Packing.if_worth_it(source)
        encoded = self.encoder(
            packing.pack(embedded) if packing else embedded, mask, packing=packing
        )
        return self.decoder.build_memory(encoded, mask, packing)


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
        return start_cursor(self.decoder, None, z)
