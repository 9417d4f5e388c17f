"""One container for every system: translators, language models, and perhaps a posterior and gates.

The gates are the gated shallow fusion of Skorokhodov et al. 2018, section 3.3.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mgnmt_fairseq.networks.embedding import Embedding, OutputLayer
from mgnmt_fairseq.networks.kernels.matmul import Linear
from mgnmt_fairseq.networks.keyed import Direction, Keyed
from mgnmt_fairseq.networks.posterior import Posterior
from mgnmt_fairseq.networks.predictor import Cursor, Predictor

_INITIAL_LOGITS = (3.0, -3.0)  # begin close to the translator alone, which may be trained already


class Gates(nn.Module):
    """Maps the decoder's state [..., width] to the translator's and the LM's gate [..., 2]."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.hidden = Linear(width, width)
        self.output = Linear(width, 2)
        nn.init.normal_(self.output.weight, std=0.01)
        self.output.bias.data.copy_(torch.tensor(_INITIAL_LOGITS))

    def forward(self, states: Tensor) -> Tensor:
        return self.output(F.relu(self.hidden(states))).sigmoid()


class GatedTranslator(Predictor):
    """log p = gate_t * log p_translator + gate_lm * log p_lm, renormalised.

    Renormalising cancels both models' own normalisers, so the gates can scale their states
    instead. That leaves an ordinary predictor, which training and search treat like any other.
    """

    def __init__(self, translator: Predictor, language_model: Predictor, gates: Gates) -> None:
        super().__init__()
        self.translator = translator
        self.language_model = language_model
        self.gates = gates
        self.one_table = translator.output_layer.weight is language_model.output_layer.weight

    @property
    def output_layer(self) -> OutputLayer:
        if self.one_table:
            return self.translator.output_layer
        parts = (self.translator, self.language_model)
        return OutputLayer(torch.cat([part.output_layer.weight for part in parts], dim=1))

    def forward(self, previous: Tensor, source: Tensor | None, z: Tensor | None) -> Tensor:
        return self.states_and_gates(previous, source, z)[0]

    def states_and_gates(
        self, previous: Tensor, source: Tensor | None, z: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        return self.fuse(
            self.translator(previous, source, z), self.language_model(previous, None, z)
        )

    def start(self, source: Tensor | None, z: Tensor | None) -> Cursor:
        return _GatedCursor(
            self, self.translator.start(source, z), self.language_model.start(None, z)
        )

    def fuse(self, of_translator: Tensor, of_language_model: Tensor) -> tuple[Tensor, Tensor]:
        gates = self.gates(of_translator)
        first, second = of_translator * gates[..., :1], of_language_model * gates[..., 1:]
        return first + second if self.one_table else torch.cat([first, second], dim=-1), gates


class _GatedCursor:
    def __init__(self, model: GatedTranslator, translator: Cursor, language_model: Cursor) -> None:
        self.model = model
        self.cursors = (translator, language_model)

    def step(self, tokens: Tensor) -> Tensor:
        return self.model.fuse(*(cursor.step(tokens) for cursor in self.cursors))[0]

    def select(self, sentences: Tensor | None, beams: Tensor) -> None:
        for cursor in self.cursors:
            cursor.select(sentences, beams)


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
