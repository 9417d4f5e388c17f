"""The existing model that `mgnmt adapt` begins from, and its weights with rows for new subwords."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import cast

import torch
from torch import Tensor

from mgnmt_fairseq.atomic import replacing
from mgnmt_fairseq.flags import flag_name
from mgnmt_fairseq.prepare import prepared
from mgnmt_fairseq.prepare.prepared import DATA_BIN, TEXT, Prepared
from mgnmt_fairseq.prepare.sources import Domain, Inheritance, Sources, TextFolder, digest
from mgnmt_fairseq.recipe.plan.sizing import ModelSize, Preset
from mgnmt_fairseq.recipe.plan.systems import BASE, SYSTEMS
from mgnmt_fairseq.recipe.run.arguments import PassedFlags
from mgnmt_fairseq.recipe.run.state import RunState, last_checkpoint
from mgnmt_fairseq.store.assembly import build_network
from mgnmt_fairseq.store.checkpoints import (
    NETWORK_PREFIX,
    Checkpoint,
    Metadata,
    check_weights,
    saved_fingerprint,
)
from mgnmt_fairseq.store.config import ModelConfig
from mgnmt_fairseq.store.folders import refuse_links
from mgnmt_fairseq.store.model_folder import MAIN_CHECKPOINT, RUN, Manifest
from mgnmt_fairseq.store.vocabulary import Vocabulary

# Fields of `ModelConfig` that the weights do not depend on, and so may change.
_FREE = ("architecture", "model_languages", "dropout", "attention_dropout", "activation_dropout")
_FIXED = [name for name in ModelConfig.__dataclass_fields__ if name not in _FREE]
_USUAL_LAYERS = 3  # Transformer layers, in each stack, that cost as much as a recurrent one


@dataclass(frozen=True)
class BaseModel:
    """The model to adapt. Each of its checkpoints gets a folder among the new run's stages."""

    folder: Path
    manifest: Manifest

    @classmethod
    def read(cls, folder: Path) -> "BaseModel":
        refuse_links(folder / TEXT)
        manifest = Manifest.read(folder)
        if manifest.system not in SYSTEMS:
            raise ValueError(f"{folder} is of an unknown --system {manifest.system}")
        return cls(folder, manifest)

    @cached_property
    def stage_names(self) -> dict[str, str]:
        """The stage that stands for each checkpoint file. The main checkpoint comes first."""
        decodings = self.manifest.decoding.values()
        translators = {decoding.checkpoint for decoding in decodings}
        main = MAIN_CHECKPOINT if MAIN_CHECKPOINT in translators else min(translators)
        others = sorted({name for decoding in decodings for name in decoding.files} - {main})
        return {main: BASE, **{name: f"{BASE}-{n}" for n, name in enumerate(others, 2)}}

    def stage_of(self, source: str) -> str:
        """The stage whose weights translate from `source`."""
        return self.stage_names[self.manifest.decoding[source].checkpoint]

    @cached_property
    def checkpoints(self) -> dict[str, Checkpoint]:
        """The model's checkpoints, keyed by the names of their stages."""
        return {new: Checkpoint.read(self.folder / old) for old, new in self.stage_names.items()}

    @cached_property
    def _run_on_pairs(self) -> RunState | None:
        """The run that made the model, if its record is there and it had no mixed stage."""
        if not all((self.folder / name).exists() for name in (RUN, prepared.RECORD)):
            return None
        state = RunState.read(self.folder)
        return None if any(stage.kind == "mixed" for stage in state.plan.stages) else state

    @property
    def parallel_tokens(self) -> float:
        """The tokens that a run on the pairs alone has trained on, or 0 after any other run."""
        return self._run_on_pairs.parallel_tokens(self.folder) if self._run_on_pairs else 0

    @property
    def passes_without_mixing(self) -> float:
        """The passes of a run on the pairs alone. They are infinite after any other run."""
        if not self.parallel_tokens:
            return math.inf
        return self.parallel_tokens / Prepared.read(self.folder).sizes["train"].tokens

    @property
    def dropout_before_finetuning(self) -> float:
        """A checkpoint names only the dropout of its last stage, which may be fine-tuning."""
        steps = self._run_on_pairs.plan.steps if self._run_on_pairs else []
        return max((step.hyperparameters.dropout for step in steps), default=0)

    def sources(
        self,
        mono: Sequence[tuple[str, Path]] = (),
        train: Sequence[Path] = (),
        valid: Sequence[Path] = (),
        test: Sequence[Path] = (),
        encoding: str | None = None,
        insist: bool = False,
        keep_all_pairs: bool = False,
    ) -> Sources:
        """The user's text, with the model's own text and subwords."""
        data_bin, languages = self.folder / DATA_BIN, self.manifest.languages
        vocabularies = _vocabularies(self.folder, languages)
        for checkpoint in self.checkpoints.values():
            known = {name: vocabularies[name] for name in checkpoint.config.languages}
            check_weights(checkpoint.weights, known, str(checkpoint.path))
        first, second = (vocabulary.symbols for vocabulary in vocabularies.values())
        found = Sources.find(
            ",".join(languages),
            train,
            valid,
            test,
            mono,
            encoding,
            subwords=self.manifest.subwords,
            vocabulary="joint" if first == second else "separate",
            insist=insist,
            keep_all_pairs=keep_all_pairs,
        )
        has_record = (self.folder / prepared.RECORD).exists()
        domain = Prepared.read(self.folder).domain if has_record else None
        text = TextFolder(self.folder / TEXT, languages)
        return replace(found, inheritance=Inheritance(text, data_bin, domain or Domain()))

    def identity(self) -> dict[str, str]:
        """What must be the same for a run to resume."""
        return {"MODEL": digest(self.checkpoints[BASE].path)}

    def refuse_reshaping(self, passed: PassedFlags) -> None:
        fixed = map(flag_name, ("arch", *_FIXED, "source_lm", "target_lm", "fusion_lm"))
        if given := passed.first_of(*fixed):
            raise ValueError(f"{given} cannot be honoured: the model keeps its shape")

    def write_starting_weights(self, out: Path) -> None:
        """Copy the checkpoints into their stages, with rows for the subwords that `out` has
        added.
        """
        missing = [name for name in self.checkpoints if not last_checkpoint(out, name).exists()]
        for stage in missing:
            vocabularies = _vocabularies(out, self.manifest.languages)
            parts = {name: prepared.added_subwords(out, name) for name in vocabularies}
            source = self.checkpoints[stage].path
            save_grown(source, last_checkpoint(out, stage), vocabularies, parts)

    @property
    def size(self) -> ModelSize:
        config = self.checkpoints[BASE].config
        width, is_recurrent = config.encoder_embed_dim, config.backbone == "rnmt"
        return ModelSize(
            cast(Preset, config.architecture.rpartition("_")[2]),
            width,
            2 * width if is_recurrent else config.encoder_ffn_embed_dim,
            _USUAL_LAYERS if is_recurrent else config.encoder_layers,
            _USUAL_LAYERS if is_recurrent else config.decoder_layers,
            least_tokens=0,
        )


def fixed_shape(config: ModelConfig) -> dict[str, str | int | float | bool]:
    """The options that build the network again, without those that training may change."""
    return {name: value for name, value in config.to_flags().items() if name in _FIXED}


def _vocabularies(folder: Path, languages: Sequence[str]) -> dict[str, Vocabulary]:
    return {name: Vocabulary.load(folder / DATA_BIN / f"dict.{name}.txt") for name in languages}


def save_grown(
    source: Path,
    destination: Path,
    vocabularies: Mapping[str, Vocabulary],
    parts: Mapping[str, Mapping[str, Sequence[str]]],
) -> None:
    """`parts` has, by language, the old subwords of each new one. Its row starts as their mean."""
    checkpoint = Checkpoint.read(source)
    config, old, weights = checkpoint.config, dict(checkpoint.weights), checkpoint.weights
    sizes = {name: len(saved_fingerprint(old, name)) for name in config.languages}
    grown: dict[int, Tensor] = {}  # by the address of the old table, so that tied ones stay tied
    for language in config.languages:
        vocabulary = vocabularies[language]
        added = vocabulary.symbols[sizes[language] :]
        rows = [[*map(vocabulary.index, parts[language][symbol])] for symbol in added]
        for key in _tables_of(language, config, sizes):
            table = old[key]
            if table.data_ptr() not in grown:
                means = [table[each].mean(0, keepdim=True) for each in rows]
                grown[table.data_ptr()] = torch.cat([table, *means])
            weights[key] = grown[table.data_ptr()]
    fingerprints = Metadata(vocabularies, local_positions=False).state_dict(prefix="version.")
    weights.update({k: v for k, v in fingerprints.items() if "dictionary" in k and k in old})
    destination.parent.mkdir(parents=True, exist_ok=True)
    with replacing(destination) as file:
        torch.save(checkpoint.state, file)


def _tables_of(language: str, config: ModelConfig, sizes: Mapping[str, int]) -> list[str]:
    """The keys of the weights whose shape depends on the size of this language's dictionary."""
    with torch.device("meta"):
        usual, larger = (
            build_network(config, {**sizes, language: size}).state_dict(prefix=NETWORK_PREFIX)
            for size in (sizes[language], sizes[language] + 1)
        )
    return [key for key in usual if usual[key].shape != larger[key].shape]
