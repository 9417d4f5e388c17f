"""The Transformer as a translator and as a language model, both conditioned on z.

A search steps through its decoder with caches that grow, or on a GPU with caches of a fixed size.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from mgnmt_fairseq.networks.attention import bias_within, padding_mask
from mgnmt_fairseq.networks.embedding import Embedding, OutputLayer
from mgnmt_fairseq.networks.key_value_cache import (
    Compaction,
    FixedCache,
    GrowingCache,
    by_head,
    move_rows,
)
from mgnmt_fairseq.networks.predictor import Cursor, Predictor, follow_beams, keep
from mgnmt_fairseq.networks.tokens import Packing
from mgnmt_fairseq.networks.transformer_layers import EncodedSource, Stack, StackConfig

_STEPS_A_FRAME = 32
_STEPS_BETWEEN_COMPACTIONS = 4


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

    def _encode(self, source: Tensor | None, z: Tensor | None) -> EncodedSource:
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


def start_cursor(decoder: Stack, memory: EncodedSource | None, z: Tensor | None) -> Cursor:
    on_gpu = decoder.input.embedding.weight.is_cuda and not torch.is_grad_enabled()
    return (FixedCursor if on_gpu else GrowingCursor)(decoder, memory, z)


class GrowingCursor:
    """Computes no more than it must: finished sentences leave, and so do abandoned beams' keys."""

    def __init__(self, decoder: Stack, memory: EncodedSource | None, z: Tensor | None) -> None:
        self.decoder = decoder
        self.memory = memory and _laid_out_by_head(memory, decoder.config.heads)
        self.z = z
        self.caches = [GrowingCache(decoder.config.heads) for _ in decoder.layers]
        self.position = 0
        self.ancestry = torch.empty(0)  # [sentences, beams, cached keys]: 0 if visible, else -inf
        self.key_positions = torch.empty(0)  # [sentences, cached keys]

    def step(self, tokens: Tensor) -> Tensor:
        x = self.decoder.embed(tokens, self.z, self.position)
        sentences, beams = tokens.shape
        itself = x.new_full((beams, beams), -math.inf).fill_diagonal_(0).expand(sentences, -1, -1)
        self.ancestry = torch.cat([self.ancestry, itself], dim=2) if self.position else itself
        new = torch.full_like(tokens, self.position)
        self.key_positions = torch.cat([self.key_positions, new], dim=1) if self.position else new
        mask = self.ancestry.unsqueeze(1)
        if self.decoder.config.local:
            mask = mask + self._bias(x)
        self.position += 1
        return self.decoder(x, mask, self.memory, self.caches)

    def _bias(self, x: Tensor) -> Tensor:
        """The bias of the newest queries, as [sentences, heads, 1, cached keys]."""
        heads = self.decoder.config.heads
        by_position = bias_within(self.position + 1, heads, causal=True, like=x)[:, :, -1:]
        positions = self.key_positions[:, None, None].expand(-1, heads, -1, -1)
        return by_position.expand(len(x), -1, -1, -1).gather(3, positions)

    def select(self, sentences: Tensor | None, beams: Tensor) -> None:
        self.ancestry = follow_beams(self.ancestry, sentences, beams)
        if sentences is not None:
            self._keep(sentences)
        if beams.size(1) > 1 and self.position % _STEPS_BETWEEN_COMPACTIONS == 0:
            self._compact()

    def _compact(self) -> None:
        """Drop the keys that no beam sees. That is most of them, since beams share their past."""
        compaction = Compaction(self.ancestry.amax(1).eq(0))
        self.ancestry = compaction(self.ancestry.mT).mT
        self.key_positions = compaction(self.key_positions)
        for cache in self.caches:
            cache.compact(compaction)

    def _keep(self, sentences: Tensor) -> None:
        self.z = keep(self.z, sentences)
        self.key_positions = self.key_positions.index_select(0, sentences)
        if self.memory is not None:
            for layer in self.memory.keys_values:
                move_rows(layer, sentences)
            layers = [layer[: len(sentences)] for layer in self.memory.keys_values]
            self.memory = EncodedSource(layers, self.memory.mask.index_select(0, sentences))
        for cache in self.caches:
            cache.keep(sentences)


def _laid_out_by_head(memory: EncodedSource, heads: int) -> EncodedSource:
    layers = [by_head(layer, heads, layer.size(1)) for layer in memory.keys_values]
    return EncodedSource(layers, memory.mask)


class FixedCursor:
    """Every step has the same shapes, and never waits for the device, until a `_Frame` is full.

    A finished sentence keeps its row until then, and its results are thrown away.
    """

    def __init__(self, decoder: Stack, memory: EncodedSource | None, z: Tensor | None) -> None:
        self.decoder, self.memory, self.z = decoder, memory, z
        self.position = 0
        self.keys = 0  # slots of the caches that are filled
        self.frame: _Frame | None = None
        self.frame_ends = 0  # the position at which the frame is full
        self.rows = torch.empty(0)  # of the frame, for the sentences that are still searched
        self.chosen: Tensor | None = None  # the ancestry of the beams that `select` continued

    def step(self, tokens: Tensor) -> Tensor:
        frame, beams = self.frame, tokens.size(1)
        if frame is None or self.position == self.frame_ends or beams != frame.tokens.size(1):
            frame = self.frame = self._next_frame(tokens)
        elif self.chosen is not None:
            frame.ancestry.index_copy_(0, self.rows, self.chosen)
        frame.tokens.index_copy_(0, self.rows, tokens)
        self.position, self.keys, self.chosen = self.position + 1, self.keys + beams, None
        return frame.step().index_select(0, self.rows)

    def select(self, sentences: Tensor | None, beams: Tensor) -> None:
        assert self.frame is not None
        if sentences is not None:
            self.rows = self.rows[sentences]
        self.chosen = self.frame.ancestry[self.rows.unsqueeze(1), beams]

    def _next_frame(self, tokens: Tensor) -> "_Frame":
        """Make a frame that has only the sentences of `tokens`, and room for more steps."""
        old, weight, keys = self.frame, self.decoder.input.embedding.weight, self.keys
        sentences, beams = tokens.shape
        if old is None:
            caches = [weight.new_empty(sentences, 0, 2 * weight.size(1))] * len(self.decoder.layers)
            ancestry, key_positions = weight.new_empty(sentences, beams, 0), tokens.new_empty(0)
        else:
            caches = [cache[self.rows, :keys] for cache in old.caches]
            ancestry = old.ancestry[self.rows] if self.chosen is None else self.chosen
            key_positions = old.key_positions[:keys]
            self.memory, self.z = (
                self.memory and self.memory.keep(self.rows),
                keep(self.z, self.rows),
            )
        self.rows = torch.arange(sentences, device=tokens.device)
        self.frame_ends = self.position + _STEPS_A_FRAME
        room = _STEPS_A_FRAME * beams + -keys % 16  # attention's kernel wants a multiple
        return _Frame(
            self.decoder,
            self.memory,
            self.z,
            tokens=tokens.clone(),
            caches=[F.pad(cache, (0, 0, 0, room)) for cache in caches],
            ancestry=F.pad(ancestry[:, :, :keys], (0, room), value=-math.inf),
            key_positions=F.pad(key_positions, (0, room)),
            slots=torch.arange(keys, keys + beams, device=tokens.device),
            position=tokens.new_full((1,), self.position),
            position_limit=self.frame_ends,
        )


@dataclass
class _Frame:
    """The state of a decoder, all of it in tensors that `step` changes in place."""

    decoder: Stack
    memory: EncodedSource | None
    z: Tensor | None
    tokens: Tensor  # [sentences, beams]: the input of the next step
    caches: list[Tensor]  # for each layer: [sentences, slots, 2 * width]
    ancestry: Tensor  # [sentences, beams, slots]: 0 where a beam sees a key, else -inf
    key_positions: Tensor  # [slots]
    slots: Tensor  # [beams]: where the next step puts its keys
    position: Tensor  # [1]
    position_limit: int

    def step(self) -> Tensor:
        decoder, (sentences, beams) = self.decoder, self.tokens.shape
        x = decoder.embed_at(self.tokens, self.z, self.position, self.position_limit)
        self.ancestry.scatter_(2, self.slots.view(1, beams, 1).expand(sentences, -1, -1), 0)
        mask = self.ancestry.unsqueeze(1)
        if decoder.config.local:
            self.key_positions.index_copy_(0, self.slots, self.position.expand(beams))
            bias = bias_within(self.position_limit, decoder.config.heads, causal=True, like=x)
            mask = mask + bias.index_select(2, self.position).index_select(3, self.key_positions)
        states = decoder(x, mask, self.memory, [FixedCache(c, self.slots) for c in self.caches])
        self.position += 1
        self.slots += beams
        return states
