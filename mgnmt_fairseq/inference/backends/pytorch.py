"""The back end for a model folder, which can use every part of a mirror model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from mgnmt_fairseq.decoding.config import DecodingConfig, build_decoder
from mgnmt_fairseq.decoding.em import TERMS, EmDecoder, Translation
from mgnmt_fairseq.decoding.scorers import Constraints
from mgnmt_fairseq.decoding.search import Rules, Search, per_token
from mgnmt_fairseq.networks.keyed import Direction
from mgnmt_fairseq.networks.mirror import MirrorNetwork
from mgnmt_fairseq.networks.tokens import lengths, stack
from mgnmt_fairseq.store.external_models import ExternalModelLoader


@dataclass(frozen=True)
class TorchDecoder:
    em: EmDecoder

    @property
    def search(self) -> Search:
        return self.em.search

    def __call__(
        self, source: Tensor, rules: Rules, constraints: Constraints | None
    ) -> list[Translation]:
        decoder = replace(self.em, search=replace(self.em.search, rules=rules))
        return decoder(source, constraints=constraints)

    def score_parts(
        self, source: Tensor, found: Translation, ranks: Sequence[int]
    ) -> list[dict[str, float]]:
        is_fused = self.em.ensemble.fusion_weight or self.em.ensemble.external.fusion_weight
        unfused = self._unfused_scores(source, found, ranks) if is_fused else {}
        all_parts = []
        for rank in ranks:
            terms = [] if found.terms is None else found.terms[rank].tolist()
            added = {name: term for name, term in zip(TERMS, terms, strict=False) if term}
            added.pop("forward", None)
            of_search = found.candidates[rank].score - sum(added.values())
            parts = {"translator": of_search}
            if is_fused:
                parts = {"translator": unfused[rank], "fusion": of_search - unfused[rank]}
            all_parts.append(parts | added)
        return all_parts

    @torch.no_grad()
    def _unfused_scores(
        self, source: Tensor, found: Translation, ranks: Sequence[int]
    ) -> dict[int, float]:
        x = source.expand(len(ranks), -1)
        y = stack([found.candidates[rank].tokens for rank in ranks]).to(source.device)
        latents = [None if z is None else z.expand(-1, len(ranks), -1) for z in found.latents]
        totals = self.em.ensemble.translator(x, latents).score(y).sum(1)
        scores = per_token(totals, lengths(y), self.em.search.length_penalty)
        return dict(zip(ranks, (self.em.reranker.forward * scores).tolist(), strict=True))


@dataclass(frozen=True)
class TorchBackend:
    folder: Path  # The paths in a decoder's settings are relative to it.
    direction: Direction
    network: MirrorNetwork
    external: ExternalModelLoader

    @property
    def device(self) -> torch.device:
        return next(self.network.parameters()).device

    def decoder(self, config: DecodingConfig) -> TorchDecoder:
        uses_lm = config.lm_path and (config.lm_weight or config.rerank_lm_weight)
        lm_path = str(self.folder / str(config.lm_path)) if uses_lm else None
        config = replace(config, lm_path=lm_path)
        like = next(self.network.parameters())
        external = self.external.for_decoding(config, self.direction, like)
        decoder = build_decoder([self.network], self.direction, config, external=external)
        return TorchDecoder(decoder)

    def log_probs(self, source: Tensor, target: Tensor) -> Tensor:
        return self._plain.score(source, target)

    @cached_property
    def _plain(self) -> EmDecoder:
        return self.decoder(DecodingConfig(em_iterations=0)).em
