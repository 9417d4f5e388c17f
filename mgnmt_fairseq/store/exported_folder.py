"""export.json: what a folder of `mgnmt export` needs, beside CTranslate2's files, to read text."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import msgspec

from mgnmt_fairseq.decoding.config import DecodingConfig
from mgnmt_fairseq.networks.keyed import Direction
from mgnmt_fairseq.store.folders import load_record, refuse_links, write_record
from mgnmt_fairseq.store.model_folder import (
    EXPORT_RECORD,
    Confidence,
    Decoding,
    Name,
    Settings,
    require_known_scheme,
)

MAX_POSITIONS = 2048  # of a source or a translation: CTranslate2 keeps them in a table
WEIGHTS = "model.bin"  # CTranslate2's name
REVERSE = "reverse"  # the other direction, which tells words from names if there is no word list

_SEARCH_SETTINGS = ("lenpen", "min_len", "max_len_a", "max_len_b", "no_repeat_ngram_size")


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
