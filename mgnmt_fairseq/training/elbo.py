"""The evidence lower bound, which without a posterior is the plain likelihood."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import torch
from torch import Tensor

from mgnmt_fairseq.networks.dropout import drop_words
from mgnmt_fairseq.networks.gates import GatedTranslator
from mgnmt_fairseq.networks.mirror import MirrorNetwork
from mgnmt_fairseq.networks.posterior import Gaussian
from mgnmt_fairseq.networks.tokens import PAD, count_sentences, decoder_input
from mgnmt_fairseq.training.terms import Term


@dataclass(frozen=True)
class KlPenalty:
    """`free_bits` nats a sentence, on average over a batch, cost nothing (Kingma et al. 2016)."""

    weight: Tensor | float = 1.0
    free_bits: float = 0.0

    def __call__(self, kl: Tensor, sentences: Tensor) -> Tensor:
        """The penalty of a batch, from each row's KL and the number of real sentences."""
        return self.weight * kl.sum().clamp(min=self.free_bits * sentences)


def annealed_weight(updates: Tensor, anneal_updates: int) -> Tensor | float:
    """Linear from 0 to 1 (Zheng et al. 2020, Appendix B.3)."""
    return (updates / anneal_updates).clamp(max=1) if anneal_updates else 1.0


class Loss(NamedTuple):
    """Sums over a batch, in nats. All but `total` are for the log."""

    total: Tensor
    nll: dict[Term, Tensor]  # unweighted and unsmoothed
    posterior: Gaussian | None = None
    gates: Tensor | None = None  # the translator's and the LM's, summed over tokens


@dataclass(frozen=True)
class Elbo:
    """The negative of Eq. 2, 4 or 5 of Zheng et al. 2020, depending on the terms it is given.

    A network in training sees one sample of z and word dropout; otherwise z is the posterior mean.
    With `translators_only` there is neither z nor a term of a language model.
    """

    kl_penalty: KlPenalty = field(default_factory=KlPenalty)
    word_dropout: float = 0.0
    label_smoothing: float = 0.0
    translators_only: bool = False
    softmax_samples: int = 0

    def __call__(
        self, network: MirrorNetwork, sentences: Mapping[str, Tensor], terms: Sequence[Term]
    ) -> Loss:
        posterior, z, costs = None, None, []
        if self.translators_only:
            terms = [term for term in terms if term.given is not None]
        elif network.posterior is not None:
            posterior = network.posterior(sentences)
            mean = posterior.mean
            z = posterior.at(torch.randn_like(mean)) if network.training else mean
            count = count_sentences(next(iter(sentences.values())))
            costs.append(self.kl_penalty(posterior.kl_from_prior(), count))

        nll, gate_sums = {}, []
        for term in terms:
            source = None if term.given is None else sentences[term.given]
            smoothed, plain, gates = self.likelihood(
                network, term, sentences[term.language], source, z
            )
            costs.append(-term.weight * smoothed.sum())
            nll[term] = -plain.detach().sum()
            if gates is not None:
                gate_sums.append(gates)
        gates = torch.stack(gate_sums).sum(0) if gate_sums else None
        return Loss(torch.stack(costs).sum(), nll, posterior, gates)

    def likelihood(
        self,
        network: MirrorNetwork,
        term: Term,
        target: Tensor,
        source: Tensor | None,
        z: Tensor | None = None,
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """A term for each sentence, with label smoothing and without; and its summed gates."""
        predictor = network.predictor(term.language, term.given)
        rate = self.word_dropout if network.training else 0.0
        source = None if source is None else drop_words(source, rate)
        previous, gate_sum = drop_words(decoder_input(target), rate), None
        if isinstance(predictor, GatedTranslator):
            states, gates = predictor.states_and_gates(previous, source, z)
            gate_sum = (gates.detach().float() * target.ne(PAD).unsqueeze(2)).sum((0, 1))
        else:
            states = predictor(previous, source, z)
        samples = self.softmax_samples if network.training else 0
        output = replace(predictor.output_layer, gradient_samples=samples)
        return *output.log_likelihood(target, states, self.label_smoothing), gate_sum


@dataclass(frozen=True)
class Example:
    """A batch in each language, real or translated, and the terms that predict the real ones."""

    sentences: Mapping[str, Tensor]
    terms: Sequence[Term]

    def loss(self, network: MirrorNetwork, elbo: Elbo) -> Loss:
        return elbo(network, self.sentences, self.terms)
