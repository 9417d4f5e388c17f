"""The model that `mgnmt adapt` begins from."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, cast

from mgnmt_fairseq.atomic import replacing
from mgnmt_fairseq.flags import flag_name
from mgnmt_fairseq.prepare.prepared import DATA_BIN, TEXT
from mgnmt_fairseq.prepare.sources import Sources, digest
from mgnmt_fairseq.recipe.passed_flags import PassedFlags
from mgnmt_fairseq.recipe.run_state import read_prepared
from mgnmt_fairseq.recipe.sizing import ModelSize, Preset
from mgnmt_fairseq.recipe.systems import SYSTEMS, Stage
from mgnmt_fairseq.store.checkpoints import Checkpoint
from mgnmt_fairseq.store.config import ModelConfig
from mgnmt_fairseq.store.model_folder import MAIN_CHECKPOINT, Manifest

# What the weights do not depend on, and so may change.
_FREE = ("architecture", "model_languages", "dropout", "attention_dropout", "activation_dropout")
_FIXED = [name for name in ModelConfig.__dataclass_fields__ if name not in _FREE]
_USUAL_LAYERS = 3  # a recurrent model costs about as much as these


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

    def sources(self, **text: Any) -> Sources:
        """`text` is for `Sources.find`. Where it has no parallel text, the model's own is used."""
        data = read_prepared(self.folder)
        if list(data.languages) != list(self.manifest.languages):
            raise ValueError(f"{self.folder} is damaged: its records name different languages")
        for split in ("train", "valid"):
            own = self.folder / TEXT / split
            if split not in text and not Path(f"{own}.{data.languages[0]}").is_file():
                raise FileNotFoundError(f"{own}.{data.languages[0]} is gone: give --{split}")
            text.setdefault(split, [own])
        vocabulary = "joint" if data.joint else "separate"
        found = Sources.find(
            ",".join(data.languages), subwords=data.subwords, vocabulary=vocabulary, **text
        )
        return replace(found, known_subwords=self.folder / DATA_BIN)

    def identity(self) -> dict[str, str]:
        return {"MODEL": digest(self.checkpoint)}

    def refuse_reshaping(self, passed: PassedFlags) -> None:
        fixed = map(flag_name, ("arch", *_FIXED, "source_lm", "target_lm", "fusion_lm"))
        if given := passed.first_of(*fixed):
            raise ValueError(f"{given} cannot be honoured: the model keeps its shape")

    def copy_weights(self, destination: Path) -> None:
        destination.parent.mkdir(parents=True, exist_ok=True)
        with self.checkpoint.open("rb") as source, replacing(destination) as file:
            shutil.copyfileobj(source, file)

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
