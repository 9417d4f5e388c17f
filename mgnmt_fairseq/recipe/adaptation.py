"""The existing model that `mgnmt adapt` begins from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import cast

from mgnmt_fairseq.atomic import copy_file
from mgnmt_fairseq.flags import flag_name
from mgnmt_fairseq.prepare.prepared import DATA_BIN, TEXT
from mgnmt_fairseq.prepare.sources import Sources, digest
from mgnmt_fairseq.recipe.passed_flags import PassedFlags
from mgnmt_fairseq.recipe.sizing import ModelSize, Preset
from mgnmt_fairseq.recipe.systems import SYSTEMS, Stage
from mgnmt_fairseq.store.checkpoints import Checkpoint
from mgnmt_fairseq.store.config import ModelConfig
from mgnmt_fairseq.store.folders import refuse_links
from mgnmt_fairseq.store.model_folder import MAIN_CHECKPOINT, Manifest

# Fields of `ModelConfig` that the weights do not depend on, and so may change.
_FREE = ("architecture", "model_languages", "dropout", "attention_dropout", "activation_dropout")
_FIXED = [name for name in ModelConfig.__dataclass_fields__ if name not in _FREE]
_USUAL_LAYERS = 3  # Transformer layers, in each stack, that cost as much as a recurrent one


@dataclass(frozen=True)
class BaseModel:
    folder: Path
    manifest: Manifest
    has_new_valid: bool  # the user has given a valid set, which is taken to be of the new domain

    @classmethod
    def read(cls, folder: Path, has_new_valid: bool) -> "BaseModel":
        manifest = Manifest.read(folder)
        adaptable = [name for name, system in SYSTEMS.items() if system.adaptation]
        if manifest.system not in adaptable:
            raise ValueError(
                f"{folder} is of --system {manifest.system}, and only these can adapt: "
                f"{', '.join(adaptable)}"
            )
        return cls(folder, manifest, has_new_valid)

    @property
    def stages(self) -> Sequence[Stage]:
        return SYSTEMS[self.manifest.system].adaptation

    @property
    def checkpoint(self) -> Path:
        """The weights to start from. A direction may have kept older ones of its own."""
        names = {decoding.checkpoint for decoding in self.manifest.decoding.values()}
        return self.folder / (MAIN_CHECKPOINT if MAIN_CHECKPOINT in names else min(names))

    def sources(
        self,
        mono: Sequence[tuple[str, Path]],
        train: Sequence[Path] = (),
        valid: Sequence[Path] = (),
        test: Sequence[Path] = (),
        encoding: str | None = None,
        insist: bool = False,
        keep_all_pairs: bool = False,
    ) -> Sources:
        """The user's text, with the model's subwords, and its own pairs where none are given."""
        data_bin, languages = self.folder / DATA_BIN, self.manifest.languages
        first, second = ((data_bin / f"dict.{name}.txt").read_bytes() for name in languages)
        found = Sources.find(
            ",".join(languages),
            train or [self._own_text("train")],
            valid or [self._own_text("valid")],
            test,
            mono,
            encoding,
            subwords=self.manifest.subwords,
            vocabulary="joint" if first == second else "separate",
            insist=insist,
            keep_all_pairs=keep_all_pairs,
        )
        return replace(found, known_subwords=data_bin)

    def _own_text(self, split: str) -> Path:
        refuse_links(self.folder / TEXT)
        prefix = self.folder / TEXT / split
        if not (first := Path(f"{prefix}.{self.manifest.languages[0]}")).is_file():
            raise FileNotFoundError(f"{first} is gone: give --{split}")
        return prefix

    def identity(self) -> dict[str, str]:
        """What must be the same for a run to resume."""
        return {"MODEL": digest(self.checkpoint)}

    def refuse_reshaping(self, passed: PassedFlags) -> None:
        fixed = map(flag_name, ("arch", *_FIXED, "source_lm", "target_lm", "fusion_lm"))
        if given := passed.first_of(*fixed):
            raise ValueError(f"{given} cannot be honoured: the model keeps its shape")

    def copy_weights(self, destination: Path) -> None:
        destination.parent.mkdir(parents=True, exist_ok=True)
        copy_file(self.checkpoint, destination)

    @property
    def size(self) -> ModelSize:
        config, width = self._config, self._config.encoder_embed_dim
        is_recurrent = config.backbone == "rnmt"
        return ModelSize(
            cast(Preset, config.architecture.rpartition("_")[2]),
            width,
            2 * width if is_recurrent else config.encoder_ffn_embed_dim,
            _USUAL_LAYERS if is_recurrent else config.encoder_layers,
            _USUAL_LAYERS if is_recurrent else config.decoder_layers,
            least_tokens=0,
        )

    @cached_property
    def _config(self) -> ModelConfig:
        return Checkpoint.read(self.checkpoint).config


def fixed_shape(config: ModelConfig) -> dict[str, str | int | float | bool]:
    """The options that build the network again, without those that training may change."""
    return {name: value for name, value in config.to_flags().items() if name in _FIXED}
