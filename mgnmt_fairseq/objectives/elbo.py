"""The evidence lower bound, which without a posterior is the plain likelihood."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from mgnmt_fairseq.networks.dropout import drop_words
from mgnmt_fairseq.networks.mirror import MirrorNetwork
from mgnmt_fairseq.networks.posterior import Gaussian
from mgnmt_fairseq.networks.tokens import decoder_input
from mgnmt_fairseq.objectives.kl import KlPenalty
from mgnmt_fairseq.objectives.terms import Term


class Loss(NamedTuple):
    """Sums over a batch, in nats."""

    total: Tensor
    nll: dict[Term, Tensor]  # unweighted and unsmoothed
    posterior: Gaussian | None


@dataclass(frozen=True)
class Elbo:
    """The negative of Eq. 2, 4 or 5 of Zheng et al. 2020, depending on the terms it is given.

    A network in training sees one sample of z and word dropout; otherwise z is the posterior mean.
    """

    kl_penalty: KlPenalty = field(default_factory=KlPenalty)
    word_dropout: float = 0.0
    label_smoothing: float = 0.0

    def __call__(
        self, network: MirrorNetwork, sentences: Mapping[str, Tensor], terms: Sequence[Term]
    ) -> Loss:
        posterior, z, costs, nll = None, None, [], {}
        if network.posterior is not None:
            posterior = network.posterior(sentences)
            mean = posterior.mean
            z = posterior.at(torch.randn_like(mean)) if network.training else mean
            costs.append(self.kl_penalty(posterior.kl_from_prior()))

        word_dropout = self.word_dropout if network.training else 0.0
        for term in terms:
            predictor = network.predictor(term.language, term.given)
            target = sentences[term.language]
            source = None if term.given is None else drop_words(sentences[term.given], word_dropout)
            states = predictor(drop_words(decoder_input(target), word_dropout), source, z)
            of_target, of_any = predictor.embedding.log_probs_of(target, states)
            vocabulary = len(predictor.embedding.weight)
            # As in fairseq, the smoothing mass goes to the tokens other than the target.
            spread = self.label_smoothing * vocabulary / (vocabulary - 1)
            costs.append(-term.weight * torch.lerp(of_target, of_any, spread).sum())
            nll[term] = -of_target.detach().sum()
        return Loss(torch.stack(costs).sum(), nll, posterior)
