"""The terms of an objective, and the evidence lower bound, which without z is their likelihood."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import torch
from torch import Tensor

from mgnmt_fairseq.networks.dropout import drop_words
from mgnmt_fairseq.networks.mirror import GatedTranslator, MirrorNetwork
from mgnmt_fairseq.networks.posterior import Gaussian
from mgnmt_fairseq.networks.tokens import PAD, count_sentences, decoder_input


class Term(NamedTuple):
    """log p(language | given, z). Without `given`, a language model's term."""

    language: str
    given: str | None
    weight: float

    @property
    def name(self) -> str:
        return self.language if self.given is None else f"{self.given}-{self.language}"


def joint_terms(network: MirrorNetwork) -> list[Term]:
    """The terms of log p(x, y | z) (Zheng et al. 2020, Eq. 1).

    Each language that the network translates from gives one factorisation, p(x|z) p(y|x,z), and
    the objective is their mean: hence MGNMT's 1/2, and 1/3 with three languages. Without z there
    is no KL to weigh them against, so they are summed. LMs that gates have frozen have no term.
    """
    factorisations = len({direction.source for direction in network.translators})
    weight = 1.0 if network.posterior is None else 1 / factorisations
    return [
        *(Term(target, source, weight) for source, target in network.translators),
        *(
            Term(language, None, weight)
            for language in network.language_models
            if not network.gates
        ),
    ]


def terms_for(network: MirrorNetwork, real: Collection[str]) -> list[Term]:
    """The terms that predict real text: all for a pair (Eq. 2), half for one side (Eq. 4-5)."""
    return [term for term in joint_terms(network) if term.language in real]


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
