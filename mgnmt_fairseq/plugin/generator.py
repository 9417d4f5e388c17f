"""A decoder as a fairseq generator, and fairseq's generation flags as its settings."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields
from typing import Any

import torch
from fairseq.dataclass.configs import GenerationConfig
from torch import Tensor

from mgnmt_fairseq.decoding.config import DecodingConfig, DecodingFlags
from mgnmt_fairseq.decoding.em import EmDecoder, Translation
from mgnmt_fairseq.decoding.search import Hypothesis, NBest, per_token
from mgnmt_fairseq.flags import flag_name
from mgnmt_fairseq.networks.tokens import EOS, PAD, lengths

logger = logging.getLogger(__name__)

Output = list[list[dict[str, Any]]]

GENERATE_ONLY = ("print_step", "retain_iter_history", "prefix_size", "score_reference")
# Flags that fairseq's commands act on themselves, and that no search needs to know of.
_OF_THE_COMMAND = (*GENERATE_ONLY, "sacrebleu", "no_beamable_mm", "no_seed_provided", "_name")
_FAIRSEQ_DEFAULTS = asdict(GenerationConfig())


def decoding_config(of_task: DecodingFlags, given: Mapping[str, Any]) -> DecodingConfig:
    """The task's decoding flags, with the generation flags `given` on top. Others are refused."""
    settings = {each.name: getattr(of_task, each.name) for each in fields(DecodingFlags)}
    for name, value in given.items():
        if name in DecodingConfig.__dataclass_fields__:
            settings[name] = value
        elif name in _OF_THE_COMMAND:
            continue
        elif name not in _FAIRSEQ_DEFAULTS:
            raise ValueError(f"there is no generation option called {name}")
        elif value != _FAIRSEQ_DEFAULTS[name]:
            raise ValueError(f"{flag_name(name)} is not supported by --task mirror_translation")
    return DecodingConfig(**settings)


class MirrorGenerator:
    eos = EOS

    def __init__(self, decoder: EmDecoder) -> None:
        self.decoder = decoder

    def generate(
        self,
        models: Any,
        sample: dict[str, Any],
        prefix_tokens: Tensor | None = None,
        constraints: Tensor | None = None,
    ) -> Output:
        if constraints is not None:
            raise ValueError("--constraints is not supported by --task mirror_translation")
        return self.report(sample, self.decoder(_source_of(sample), prefix_tokens))

    def report(self, sample: dict[str, Any], translations: Sequence[Translation]) -> Output:
        return [_to_fairseq(translation) for translation in translations]


class GatePrinter(MirrorGenerator):
    """--print-gates: logs "G-id", then token:translator's gate/LM's gate for the best output."""

    def __init__(self, decoder: EmDecoder, symbols: Sequence[str]) -> None:
        super().__init__(decoder)
        self.symbols = symbols

    @torch.no_grad()
    def report(self, sample: dict[str, Any], translations: Sequence[Translation]) -> Output:
        output, source = super().report(sample, translations), _source_of(sample)
        labels = [f"G-{number}" for number in sample["id"].tolist()] if "id" in sample else None
        for row, translation in enumerate(translations):
            tokens = translation.candidates[0].tokens
            x, y = source[row : row + 1], tokens.unsqueeze(0).to(source.device)
            gates = output[row][0]["gates"] = self.decoder.ensemble.gates(
                x, y, translation.latents
            )[0]
            pairs = zip(tokens.tolist(), gates.tolist(), strict=True)
            shown = " ".join(f"{self.symbols[token]}:{a:.2f}/{b:.2f}" for token, (a, b) in pairs)
            logger.info(f"{labels[row] if labels else 'G'}\t{shown}")
        return output


class ReferenceScorer(MirrorGenerator):
    """--score-reference: the decoding score of the given translations."""

    def generate(self, models: Any, sample: dict[str, Any], *_: Any, **__: Any) -> Output:
        target = sample.get("target")
        if target is None:
            raise ValueError("--score-reference needs binarised reference translations")
        token_scores = self.decoder.score(_source_of(sample), target)
        scores = per_token(token_scores.sum(1), lengths(target), self.decoder.search.length_penalty)
        references = NBest(target.unsqueeze(1), token_scores.unsqueeze(1), scores.unsqueeze(1))
        return [_to_fairseq(Translation(one, one)) for one in references.unbind()]


def _source_of(sample: dict[str, Any]) -> Tensor:
    """The source with its padding on the right, where fairseq's own datasets pad on the left."""
    tokens = sample["net_input"]["src_tokens"]
    return tokens.gather(1, tokens.eq(PAD).byte().argsort(dim=1, stable=True))


def _to_fairseq(translation: Translation) -> list[dict[str, Any]]:
    def entry(hypothesis: Hypothesis) -> dict[str, Any]:
        return {
            "tokens": hypothesis.tokens,
            "score": hypothesis.token_scores.new_tensor(hypothesis.score),
            "positional_scores": hypothesis.token_scores.clone(),  # fairseq divides it in place
            "attention": None,
            "alignment": None,
        }

    rounds = {
        "steps": len(translation.history) - 1,
        "history": [entry(winner) for winner in translation.history],
    }
    return [entry(candidate) | rounds for candidate in translation.candidates]
