"""Translating the valid set: greedily, to compare candidates, or as `mgnmt evaluate` would."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from torch import Tensor

from mgnmt_fairseq.inference.results import fit
from mgnmt_fairseq.inference.token_translator import TokenTranslator
from mgnmt_fairseq.inference.translator import Translator
from mgnmt_fairseq.prepare.prepared import TEXT
from mgnmt_fairseq.prepare.subword_text import MAX_SUBWORDS
from mgnmt_fairseq.recipe.run.arguments import GREEDY_DECODING
from mgnmt_fairseq.store.model_folder import Decoding, Figures, Manifest
from mgnmt_fairseq.text.corpora import Pair
from mgnmt_fairseq.text.files import read_lines
from mgnmt_fairseq.text.scoring import chrf, fidelity, scores

CONFIDENCE_SENTENCES = 200  # More of valid did not improve the fit.


@dataclass(frozen=True)
class Comparison:
    """The scores of old and new weights or settings on the same sentences."""

    metric: str
    sentences: int
    before: float
    after: float

    def is_loss(self, allowance: float = 0) -> bool:
        """Whether the old ones are to stay. Choosing, tuning and adapting all go by this."""
        return self.after < self.before - allowance

    def __str__(self) -> str:
        return (
            f"{self.metric} on {self.sentences:,} valid sentences went from "
            f"{self.before:.1f} to {self.after:.1f}"
        )


@dataclass(frozen=True)
class ShownTranslation:
    source: str
    rounds: list[str]  # the draft, any later rounds of EM, and last of all what the user gets
    reference: str


@dataclass(frozen=True)
class TrialModel:
    """A model folder with `manifest` in place of its model.json, which need not exist yet."""

    folder: Path
    manifest: Manifest
    device: str | None
    # Keyed by each direction's checkpoint, and shared with the models of `with_decoding`.
    opened: dict[tuple[str, ...], Translator] = field(default_factory=dict, compare=False)

    def with_decoding(self, source: str, decoding: Decoding) -> "TrialModel":
        decodings = {**self.manifest.decoding, source: decoding}
        return replace(self, manifest=replace(self.manifest, decoding=decodings))

    def translator(self) -> Translator:
        checkpoints = tuple(each.checkpoint for each in self.manifest.decoding.values())
        if checkpoints not in self.opened:
            self.opened[checkpoints] = Translator(self.folder, self.device, self.manifest)
        return self.opened[checkpoints].retuned(self.manifest)

    def measure(self, source: str, pairs: Sequence[Pair], fast: bool = False) -> Figures:
        """`pairs` are each a line in `source` and its reference."""
        lines, references = [line for line, _ in pairs], [reference for _, reference in pairs]
        outputs = self._translate(source, lines, fast)
        quality = scores(outputs, references, self.manifest.target_of(source))
        found = {name: score.value for name, score in quality.items()} | fidelity(
            lines, outputs, references
        )
        return {**{k: v and round(v, 4) for k, v in found.items()}, "sentences": len(pairs)}

    def fast_score(self, source: str, pairs: Sequence[Pair], metric: str) -> float:
        return self.measure(source, pairs, fast=True)[metric] or 0

    def with_confidence(self, valid: Sequence[Pair]) -> "TrialModel":
        """Fits each direction's confidence. `valid` is in the order of the model's languages."""
        model, translator, metric = self, self.translator(), chrf().scorer
        sample = random.Random(0).sample(valid, min(len(valid), CONFIDENCE_SENTENCES))
        for source, target in translator.directions:
            lines, references = zip(*oriented(sample, self.manifest, source), strict=True)
            found = translator.translate_messages(lines, source, target, confidence=True)
            rated = [each for each in zip(found, references, strict=True) if each[0].features]
            weights = fit(
                [result.features for result, _ in rated],
                [
                    metric.sentence_score(result.text, [right]).score / 100
                    for result, right in rated
                ],
            )
            decoding = replace(self.manifest.decoding[source], confidence=weights)
            model = model.with_decoding(source, decoding)
        return model

    def samples(self, source: str, pairs: Sequence[Pair]) -> list[ShownTranslation]:
        settings, lines = self.manifest.decoding[source].settings, [line for line, _ in pairs]
        translator = self.translator().token_translator(source)
        found = translator.translate(_encoded(translator, lines), translator.decoder(settings))
        drafts = [[translator.target.decode(s.tokens) for s in each.history[:-1]] for each in found]
        finals = self._translate(source, lines, fast=False)
        return [
            ShownTranslation(line, [*draft, final], reference)
            for (line, reference), draft, final in zip(pairs, drafts, finals, strict=True)
        ]

    def _translate(self, source: str, lines: Sequence[str], fast: bool) -> list[str]:
        target = self.manifest.target_of(source)
        results = self.translator().translate_messages(lines, source, target, fast=fast)
        return [result.text for result in results]


def greedy_outputs(translator: TokenTranslator, lines: Sequence[str]) -> list[str]:
    return unmasked_outputs(translator, lines, GREEDY_DECODING)


def unmasked_outputs(
    translator: TokenTranslator, lines: Sequence[str], settings: Mapping[str, object]
) -> list[str]:
    """Gives each line to the model as it is, as training does."""
    found = translator.translate(_encoded(translator, lines), translator.decoder(settings))
    return [translator.target.decode(each.candidates[0].tokens) for each in found]


def stored_valid(folder: Path, languages: Sequence[str]) -> list[Pair]:
    first, second = (folder / TEXT / f"valid.{language}" for language in languages)
    if not (first.is_file() and second.is_file()):
        raise FileNotFoundError(f"{first} or {second} is gone: give --valid")
    return list(zip(read_lines(first), read_lines(second), strict=True))


def oriented(pairs: Sequence[Pair], manifest: Manifest, source: str) -> list[Pair]:
    """Pairs in the order of the model's languages, turned so that `source` comes first."""
    return list(pairs) if source == manifest.languages[0] else [(y, x) for x, y in pairs]


def _encoded(translator: TokenTranslator, lines: Sequence[str]) -> list[Tensor]:
    return [translator.source.encode(line)[-MAX_SUBWORDS:] for line in lines]
