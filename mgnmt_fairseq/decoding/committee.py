"""The networks that translate together in one direction, each with latents of its own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from mgnmt_fairseq.decoding.scorers import Fusion, PredictorScorer, Scorer, ensemble, expectation
from mgnmt_fairseq.networks.keyed import Direction
from mgnmt_fairseq.networks.mirror import MirrorNetwork
from mgnmt_fairseq.networks.posterior import Gaussian

# For each network, its values of z as [samples, sentences, latent]. None stands for z = 0.
Latents = Sequence[Tensor | None]


@dataclass(frozen=True)
class Committee:
    """Builds the scorers of Eq. 7 (Zheng et al. 2020) for one network or an ensemble."""

    networks: Sequence[MirrorNetwork]
    direction: Direction
    fusion_weight: float = 0.0
    temperature: float = 1.0

    def posteriors(self, source: Tensor, target: Tensor) -> list[Gaussian | None]:
        pair = {self.direction.source: source, self.direction.target: target}
        return [None if net.posterior is None else net.posterior(pair) for net in self.networks]

    def priors(self, source: Tensor) -> list[Gaussian | None]:
        def standard(latent_dim: int) -> Gaussian:
            zeros = torch.zeros(len(source), latent_dim, device=source.device)
            return Gaussian(zeros, zeros)

        return [
            None if net.posterior is None else standard(net.posterior.latent_dim)
            for net in self.networks
        ]

    def translator(self, source: Tensor, latents: Latents) -> Scorer:
        """log p(y | x, z)."""
        return self._combine(latents, lambda net, z: self._translator(net, source, z))

    def fused(self, source: Tensor, latents: Latents) -> Scorer:
        """The decoding score: log p(y | x, z) + beta * log p(y | z)."""

        def fuse(network: MirrorNetwork, z: Tensor | None) -> Scorer:
            translator = self._translator(network, source, z)
            if not self.fusion_weight:
                return translator
            language_model = network.language_models[self.direction.target]
            return Fusion(translator, PredictorScorer(language_model, z=z), self.fusion_weight)

        return self._combine(latents, fuse)

    def backward(self, target: Tensor, latents: Latents) -> Scorer:
        """log p(x | y, z)."""
        direction = self.direction.reversed()
        return self._combine(
            latents, lambda net, z: PredictorScorer(net.translators[direction], target, z)
        )

    def language_model(self, language: str, latents: Latents) -> Scorer:
        """log p(x | z) or log p(y | z)."""
        return self._combine(
            latents, lambda net, z: PredictorScorer(net.language_models[language], z=z)
        )

    def _translator(self, network: MirrorNetwork, source: Tensor, z: Tensor | None) -> Scorer:
        return PredictorScorer(network.translators[self.direction], source, z, self.temperature)

    def _combine(
        self, latents: Latents, build: Callable[[MirrorNetwork, Tensor | None], Scorer]
    ) -> Scorer:
        return ensemble(
            [
                expectation([build(network, z) for z in ([None] if samples is None else samples)])
                for network, samples in zip(self.networks, latents, strict=True)
            ]
        )
