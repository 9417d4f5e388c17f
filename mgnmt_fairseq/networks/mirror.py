"""One container for every system: translators, language models and an optional posterior."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import nn

from mgnmt_fairseq.networks.embedding import Embedding
from mgnmt_fairseq.networks.gates import GatedTranslator, Gates
from mgnmt_fairseq.networks.keyed import Direction, Keyed
from mgnmt_fairseq.networks.posterior import Posterior
from mgnmt_fairseq.networks.predictor import Predictor


class MirrorNetwork(nn.Module):
    """With two translators, two language models and a posterior, this is MGNMT.

    With `gates`, each translator is fused with the language model of its target. The language
    models are then frozen, and so is the posterior that they were trained with.
    """

    def __init__(
        self,
        translators: Mapping[Direction, Predictor],
        language_models: Mapping[str, Predictor],
        posterior: Posterior | None = None,
        gates: Mapping[Direction, Gates] | None = None,
    ) -> None:
        super().__init__()
        self.translators = Keyed(translators)
        self.language_models = Keyed(language_models)
        self.posterior = posterior
        self.gates = Keyed(gates or {})
        if self.gates:
            self.language_models.requires_grad_(False)
            if posterior is not None:
                posterior.requires_grad_(False)

    @property
    def languages(self) -> list[str]:
        translated = {language for direction in self.translators for language in direction}
        return sorted(translated.union(self.language_models))

    def translator(self, direction: Direction) -> Predictor:
        """The translator as it is trained and decoded: with its gates, if it has any."""
        if direction not in self.translators:
            known = ", ".join(map(str, self.translators)) or "nothing"
            raise ValueError(f"the model cannot translate {direction}: it translates {known}")
        translator = self.translators[direction]
        if not self.gates:
            return translator
        language_model = self.language_models[direction.target]
        return GatedTranslator(translator, language_model, self.gates[direction])

    def predictor(self, language: str, given: str | None) -> Predictor:
        if given is None:
            return self.language_models[language]
        return self.translator(Direction(given, language))

    def embedding(self, language: str) -> Embedding:
        """The table by which the translators read and write `language`."""
        direction = next(each for each in self.translators if language in each)
        tables = [m for m in self.translators[direction].modules() if isinstance(m, Embedding)]
        return tables[0 if language == direction.source else -1]

    def train(self, mode: bool = True) -> "MirrorNetwork":
        super().train(mode)
        if self.gates:
            self.language_models.eval()
        return self


@contextmanager
def as_teacher(network: nn.Module) -> Iterator[None]:
    """Use a network in the middle of its training, without dropout or gradients."""
    was_training = network.training
    network.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        network.train(was_training)
