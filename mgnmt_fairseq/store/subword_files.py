"""The files of a data-bin that turn a language's text into subwords."""

from collections.abc import Iterable
from pathlib import Path

from mgnmt_fairseq.atomic import copy_file
from mgnmt_fairseq.store.folders import load_record
from mgnmt_fairseq.store.model_folder import subword_model
from mgnmt_fairseq.text.preprocessing import Preprocessed, Preprocessing
from mgnmt_fairseq.text.subwords import SCHEMES, Subwords


def preprocessing_file(data_bin: Path, language: str) -> Path:
    """Only an imported model has one, and only if its text was not plain."""
    return data_bin / f"preprocessing.{language}.json"


def open_subwords(data_bin: Path, scheme: str, language: str, symbols: Iterable[str]) -> Subwords:
    subwords = SCHEMES[scheme](subword_model(data_bin, scheme, language), symbols)
    if (path := preprocessing_file(data_bin, language)).is_file():
        return Preprocessed(subwords, load_record(path, Preprocessing), language)
    return subwords


def copy_subword_files(data_bin: Path, out: Path, scheme: str, language: str) -> None:
    optional = filter(Path.is_file, [preprocessing_file(data_bin, language)])
    for path in (subword_model(data_bin, scheme, language), *optional):
        copy_file(path, out / path.name)
