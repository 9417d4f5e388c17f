"""Opening a checkpoint that one of our own flags or commands names."""

import pickle
from pathlib import Path
from typing import Any

from fairseq import checkpoint_utils


def read_checkpoint(path: Path | str) -> dict[str, Any]:
    if not Path(path).is_file():
        raise FileNotFoundError(f"there is no checkpoint {path}")
    try:
        return checkpoint_utils.load_checkpoint_to_cpu(str(path))
    except (RuntimeError, OSError, EOFError, KeyError, IndexError, pickle.UnpicklingError) as error:
        raise ValueError(
            f"{path} is not a fairseq checkpoint, is cut short, or holds more than plain data"
        ) from error


def load_model(path: Path | str, data: Path | None = None) -> Any:
    """One of our models, with the dictionaries in `data` or else those it was trained with."""
    state = read_checkpoint(path)
    if "version.format" not in state["model"]:
        raise ValueError(f"{path} is not a checkpoint of a mgnmt_fairseq model")
    if data is not None:
        state["cfg"].task.data = str(data)
    try:
        models, _ = checkpoint_utils.load_model_ensemble([str(path)], state=state)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error
    return models[0].eval()
