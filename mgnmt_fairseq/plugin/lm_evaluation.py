"""Sentences for fairseq-eval-lm, which scores the language model of -t at z = 0."""

from functools import partial
from typing import Any

from torch import Tensor

from mgnmt_fairseq.networks.mirror import MirrorNetwork
from mgnmt_fairseq.networks.tokens import decoder_input
from mgnmt_fairseq.plugin.evaluation_data import EvaluationData


class LanguageModelData(EvaluationData):
    def collater(self, samples: list[int]) -> dict[str, Any]:
        batch = super().collater(samples)
        if batch:
            compute = partial(_log_probs, language=self.direction.target)
            batch["net_input"] = {"compute": compute, "src_tokens": decoder_input(batch["target"])}
        return batch


def _log_probs(network: MirrorNetwork, src_tokens: Tensor, language: str) -> tuple[Tensor]:
    language_model = network.language_models[language]
    return (language_model.output_layer.log_probs(language_model(src_tokens, None, None)),)
