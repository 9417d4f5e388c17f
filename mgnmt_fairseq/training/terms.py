"""The likelihood terms of an objective."""

from collections.abc import Collection
from typing import NamedTuple

from mgnmt_fairseq.networks.mirror import MirrorNetwork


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
