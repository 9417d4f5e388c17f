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
    the objective is their mean: hence MGNMT's 1/2.
    """
    weight = 1 / max(len({direction.source for direction in network.translators}), 1)
    return [
        *(Term(target, source, weight) for source, target in network.translators),
        *(Term(language, None, weight) for language in network.language_models),
    ]


def terms_for(network: MirrorNetwork, real: Collection[str]) -> list[Term]:
    """The terms that predict real text: all for a pair (Eq. 2), half for one side (Eq. 4-5)."""
    return [term for term in joint_terms(network) if term.language in real]
