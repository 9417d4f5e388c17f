"""The models that --lm-path and --backward-path name, each read once."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from mgnmt_fairseq.decoding.committee import Outsiders
from mgnmt_fairseq.networks.keyed import Direction
from mgnmt_fairseq.networks.predictor import Predictor
from mgnmt_fairseq.plugin.checkpoints import load_translators
from mgnmt_fairseq.plugin.pretrained_lm import load_language_model
from mgnmt_fairseq.plugin.vocabulary import Vocabulary


class OutsiderLoader:
    def __init__(self, vocabularies: Mapping[str, Vocabulary]) -> None:
        self.vocabularies = vocabularies
        self._loaded: dict[tuple[str, str | Direction], Predictor] = {}

    def language_model(self, path: str, language: str) -> Predictor:
        if (path, language) not in self._loaded:
            vocabulary = self.vocabularies[language]
            self._loaded[path, language] = load_language_model(path, language, vocabulary)
        return self._loaded[path, language]

    def translator(self, path: str, direction: Direction) -> Predictor:
        if (path, direction) not in self._loaded:
            network = load_translators(path, [direction], self.vocabularies)
            self._loaded[path, direction] = network.translator(direction)
        return self._loaded[path, direction]

    def for_decoding(self, options: Any, direction: Direction, like: Tensor) -> Outsiders:
        """On the device and at the precision of `like`."""
        language_model = backward = None
        if options.lm_path:
            language_model = self.language_model(options.lm_path, direction.target).to(like)
        if options.backward_path:
            backward = self.translator(options.backward_path, direction.reversed()).to(like)
        return Outsiders(language_model, options.lm_weight, backward)
