"""model.json: which files of a model folder translate, and with what settings."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mgnmt_fairseq.store.folders import read_record, write_record
from mgnmt_fairseq.text.subwords import SCHEMES

RECORD, RUN, DATA_BIN = "model.json", "run.json", "data-bin"


@dataclass
class Decoding:
    """Of one direction. Settings are flags of fairseq-generate, and files are in the folder."""

    checkpoint: str
    settings: dict[str, Any] = field(default_factory=dict)
    fast_settings: dict[str, Any] = field(default_factory=dict)
    valid: dict[str, Any] = field(default_factory=dict)  # what tuning measured


@dataclass
class Manifest:
    system: str
    languages: Sequence[str]
    subwords: str
    longest: int  # subwords in a sentence; longer ones are cut
    decoding: dict[str, Decoding]  # by source language

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        if (folder / RUN).is_file() and not (folder / RECORD).is_file():
            raise FileNotFoundError(
                f"{folder} has not finished training: run its `mgnmt train` command again"
            )
        if not (folder / RECORD).is_file():
            raise FileNotFoundError(
                f"{folder} is not a folder of `mgnmt train`: it has no {RECORD}"
            )
        record = read_record(folder / RECORD)
        try:
            decoding = {name: Decoding(**each) for name, each in record.pop("decoding").items()}
            return cls(**record, decoding=decoding)
        except (KeyError, TypeError, AttributeError) as error:
            raise ValueError(f"{folder / RECORD} is damaged: {error}") from None

    def write(self, folder: Path) -> None:
        write_record(folder / RECORD, self)


def subword_model(folder: Path, scheme: str, language: str) -> Path:
    return folder / f"{scheme}.{language}.{SCHEMES[scheme].SUFFIX}"
