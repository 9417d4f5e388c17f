"""model.json and export.json: which files of a folder translate, and with what settings.

A folder may be someone else's, so every value that names a file is checked to stay inside it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Annotated

import msgspec

from mgnmt_fairseq.decoding.config import DecodingConfig
from mgnmt_fairseq.networks.keyed import Direction
from mgnmt_fairseq.store.folders import load_record, refuse_links, write_record
from mgnmt_fairseq.text.languages import find_directions
from mgnmt_fairseq.text.subwords import SCHEMES

RECORD, RUN, DATA_BIN = "model.json", "run.json", "data-bin"
EXPORT_RECORD = "export.json"  # in the place of model.json, in a folder of `mgnmt export`
MAIN_CHECKPOINT = "model.pt"  # a direction that has weights of its own keeps them in de-en.pt

Name = Annotated[str, msgspec.Meta(pattern=r"\A[A-Za-z][A-Za-z0-9_-]*\Z")]
CheckpointName = Annotated[str, msgspec.Meta(pattern=r"\A\w[\w.-]*\.pt\Z")]
Settings = dict[str, bool | int | float | str | None]  # by the fields of `DecodingConfig`
Figures = dict[str, int | float | None]  # BLEU, chrF, the shares of `fidelity`, and "sentences"
# Sets of weights for the confidence, keyed by feature. An unfitted model has none.
Confidence = list[dict[str, Annotated[float, msgspec.Meta(ge=-1e6, le=1e6)]]]

MAX_POSITIONS = 2048  # of a source or a translation: CTranslate2 keeps them in a table
WEIGHTS = "model.bin"  # CTranslate2's name
REVERSE = "reverse"  # the other direction, which tells words from names if there is no word list

_SEARCH_SETTINGS = ("lenpen", "min_len", "max_len_a", "max_len_b", "no_repeat_ngram_size")


@dataclass
class Decoding:
    """How one direction translates. The settings are also flags of fairseq-generate."""

    checkpoint: CheckpointName
    settings: Settings = field(default_factory=dict)
    fast_settings: Settings = field(default_factory=dict)
    valid: Figures = field(default_factory=dict)
    # What the model scored on the same sentences before it was last adapted or tuned.
    valid_before: Figures = field(default_factory=dict)
    confidence: Confidence = field(default_factory=list)

    def __post_init__(self) -> None:
        known = {each.name for each in fields(DecodingConfig)}
        for settings in (self.settings, self.fast_settings):
            if unknown := settings.keys() - known:
                raise ValueError(f"{min(unknown)!r} is not a setting of decoding")
            msgspec.convert(settings, DecodingConfig)
        for name in self.files:
            try:
                msgspec.convert(name, CheckpointName)
            except msgspec.ValidationError:
                raise ValueError(f"{name!r} is not a .pt file in the model's folder") from None

    @property
    def files(self) -> set[str]:
        """The checkpoint, and those of any separate LM or backward translator."""
        both = (self.settings, self.fast_settings)
        named = (settings.get(key) for settings in both for key in ("lm_path", "backward_path"))
        return {self.checkpoint, *(str(name) for name in named if name is not None)}


@dataclass
class Manifest:
    system: Name
    languages: Sequence[Name]
    subwords: str
    longest: Annotated[int, msgspec.Meta(ge=1)]  # subwords in a sentence; longer ones are cut
    decoding: dict[str, Decoding]  # by source language; an imported model may have only one

    def __post_init__(self) -> None:
        names = set(self.languages)
        if not (len(names) == len(self.languages) == 2 and set() < self.decoding.keys() <= names):
            raise ValueError("it needs two languages, and the decoding from one or both")
        require_known_scheme(self.subwords)

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        if (folder / EXPORT_RECORD).is_file():
            raise ValueError(
                f"{folder} is an exported model, which can only translate: "
                "give the model folder that it was exported from"
            )
        if (folder / RUN).is_file() and not (folder / RECORD).is_file():
            raise FileNotFoundError(
                f"{folder} has not finished training: run its `mgnmt train` command again"
            )
        if not (folder / RECORD).is_file():
            raise FileNotFoundError(
                f"{folder} is not a folder of `mgnmt train`: it has no {RECORD}"
            )
        refuse_links(folder / RECORD, folder / DATA_BIN)
        manifest = load_record(folder / RECORD, cls)
        refuse_links(*(folder / name for each in manifest.decoding.values() for name in each.files))
        return manifest

    def write(self, folder: Path) -> None:
        write_record(folder / RECORD, self)

    def find_direction(self, source: str, target: str) -> Direction:
        known = [(each, self.target_of(each)) for each in self.decoding]
        return Direction(*find_directions(known, source, target)[0])

    def direction(self, source: str) -> str:
        return f"{source}-{self.target_of(source)}"

    def target_of(self, source: str) -> str:
        return self.languages[1 - self.languages.index(source)]


def require_known_scheme(name: str) -> None:
    if name not in SCHEMES:
        raise ValueError(f"its subwords must be one of {', '.join(SCHEMES)}")


def subword_model(folder: Path, scheme: str, language: str) -> Path:
    return folder / f"{scheme}.{language}.{SCHEMES[scheme].SUFFIX}"


@dataclass
class ExportRecord:
    source: Name
    target: Name
    subwords: str
    longest: Annotated[int, msgspec.Meta(ge=1)]  # subwords in a sentence; longer ones are cut
    settings: Settings = field(default_factory=dict)
    confidence: Confidence = field(default_factory=list)

    def __post_init__(self) -> None:
        require_known_scheme(self.subwords)
        if others := self.settings.keys() - set(_SEARCH_SETTINGS):
            raise ValueError(f"an exported model cannot honour the setting {min(others)!r}")
        msgspec.convert(self.settings, DecodingConfig)

    @classmethod
    def of(
        cls, direction: Direction, subwords: str, longest: int, decoding: Decoding
    ) -> "ExportRecord":
        """Takes the model's fast settings, without those that only turn a part off."""
        in_use = {k: v for k, v in decoding.fast_settings.items() if v or k in _SEARCH_SETTINGS}
        return cls(*direction, subwords, longest, in_use, decoding.confidence)

    @classmethod
    def read(cls, folder: Path) -> "ExportRecord":
        if not (folder / EXPORT_RECORD).is_file():
            raise FileNotFoundError(
                f"{folder} is a CTranslate2 model without {EXPORT_RECORD}, so it cannot read "
                "text: run `mgnmt export` on its model folder"
            )
        refuse_links(*folder.iterdir())
        return load_record(folder / EXPORT_RECORD, cls)

    def write(self, folder: Path) -> None:
        write_record(folder / EXPORT_RECORD, self)


def is_exported(folder: Path) -> bool:
    return (folder / EXPORT_RECORD).is_file() or (folder / WEIGHTS).is_file()
