"""How much the KL term weighs."""

from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class KlPenalty:
    """`free_bits` nats a sentence, on average over a batch, cost nothing (Kingma et al. 2016)."""

    weight: float = 1.0
    free_bits: float = 0.0

    def __call__(self, kl: Tensor) -> Tensor:
        """The penalty of a batch, from each sentence's KL."""
        return self.weight * kl.sum().clamp(min=self.free_bits * len(kl))


def annealed_weight(updates: int, anneal_updates: int) -> float:
    """Linear from 0 to 1 (Zheng et al. 2020, Appendix B.3)."""
    return 1.0 if updates >= anneal_updates else updates / anneal_updates
