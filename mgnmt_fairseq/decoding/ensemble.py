"""The networks that translate together in one direction, each with latents of its own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from mgnmt_fairseq.decoding.scorers import (
    Fusion,
    PredictorScorer,
    Scorer,
    expectation,
    mean_probability,
)
from mgnmt_fairseq.decoding.search import Search
from mgnmt_fairseq.networks.keyed import Direction
from mgnmt_fairseq.networks.mirror import GatedTranslator, MirrorNetwork
from mgnmt_fairseq.networks.posterior import Gaussian
from mgnmt_fairseq.networks.predictor import Predictor
from mgnmt_fairseq.networks.tokens import decoder_input

# For each network, its values of z as [samples, sentences, latent]. None stands for z = 0.
Latents = Sequence[Tensor | None]


def latents_of(latents: Latents, sentences: Tensor | slice) -> Latents:
    return [None if z is None else z[:, sentences] for z in latents]


@dataclass(frozen=True)
class ExternalModels:
    """Separately trained models. They know nothing of the ensemble's z, and run at their z = 0."""

    language_model: Predictor | None = None
    fusion_weight: float = 0.0
    backward: Predictor | None = None


@dataclass(frozen=True)
class Ensemble:
    """Builds the scorers of Eq. 7 (Zheng et al. 2020) for one network or an ensemble."""

    networks: Sequence[MirrorNetwork]
    direction: Direction
    fusion_weight: float = 0.0
    temperature: float = 1.0
    external: ExternalModels = ExternalModels()

    def posteriors(self, source: Tensor, target: Tensor) -> list[Gaussian | None]:
        """q(z | x, y). A model of three languages first drafts the third side from x."""

        def infer(network: MirrorNetwork) -> Gaussian | None:
            if network.posterior is None:
                return None
            sentences = {self.direction.source: source, self.direction.target: target}
            for third in set(network.languages) - set(sentences):
                scorer = PredictorScorer(network.predictor(third, self.direction.source), source)
                sentences[third] = Search(width=1)(scorer, source).best()
            return network.posterior(sentences)

        return [infer(network) for network in self.networks]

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
        """The decoding score: log p(y | x, z) + beta * log p(y | z), and any outside LM's."""

        def fuse(network: MirrorNetwork, z: Tensor | None) -> Scorer:
            translator = self._translator(network, source, z)
            if not self.fusion_weight:
                return translator
            language_model = network.language_models[self.direction.target]
            return Fusion(translator, PredictorScorer(language_model, z=z), self.fusion_weight)

        scorer, external = self._combine(latents, fuse), self.external
        if external.language_model is None or not external.fusion_weight:
            return scorer
        return Fusion(scorer, PredictorScorer(external.language_model), external.fusion_weight)

    def backward(self, target: Tensor, latents: Latents) -> Scorer:
        """log p(x | y, z)."""
        if self.external.backward is not None:
            return PredictorScorer(self.external.backward, target)
        direction = self.direction.reversed()
        return self._combine(
            latents, lambda net, z: PredictorScorer(net.translator(direction), target, z)
        )

    def language_model(self, language: str, latents: Latents) -> Scorer:
        """log p(x | z) or log p(y | z)."""
        if language == self.direction.target and self.external.language_model is not None:
            return PredictorScorer(self.external.language_model)
        return self._combine(
            latents, lambda net, z: PredictorScorer(net.language_models[language], z=z)
        )

    def gates(self, source: Tensor, target: Tensor, latents: Latents) -> Tensor:
        """The gates [sentences, length, 2] of each token: their mean, if there are several."""
        found = []
        for network, samples in zip(self.networks, latents, strict=True):
            translator = network.translator(self.direction)
            if isinstance(translator, GatedTranslator):
                for z in _each(samples):
                    found.append(translator.states_and_gates(decoder_input(target), source, z)[1])
        return torch.stack(found).float().mean(0)

    def _translator(self, network: MirrorNetwork, source: Tensor, z: Tensor | None) -> Scorer:
        return PredictorScorer(network.translator(self.direction), source, z, self.temperature)

    def _combine(
        self, latents: Latents, build: Callable[[MirrorNetwork, Tensor | None], Scorer]
    ) -> Scorer:
        return mean_probability(
            [
                expectation([build(network, z) for z in _each(samples)])
                for network, samples in zip(self.networks, latents, strict=True)
            ]
        )


def _each(samples: Tensor | None) -> Sequence[Tensor | None]:
    return [None] if samples is None else samples.unbind()
