"""The files of a data-bin that turn a language's text into subwords."""

from collections.abc import Iterable
from pathlib import Path

from mgnmt_fairseq.store.folders import load_record
from mgnmt_fairseq.store.model_folder import subword_model
from mgnmt_fairseq.text.preprocessing import Preprocessed, Preprocessing
from mgnmt_fairseq.text.subwords import SCHEMES, Segmenter


def preprocessing_file(data_bin: Path, language: str) -> Path:
    """Only an imported model has one, and only if its text was not plain."""
    return data_bin / f"preprocessing.{language}.json"


def open_subwords(data_bin: Path, scheme: str, language: str, symbols: Iterable[str]) -> Segmenter:
    subwords = SCHEMES[scheme](subword_model(data_bin, scheme, language), symbols)
    if (path := preprocessing_file(data_bin, language)).is_file():
        return Preprocessed(subwords, load_record(path, Preprocessing), language)
    return subwords
