"""Declaring and checking command-line flags."""

import math
from collections.abc import Iterable
from dataclasses import field
from typing import Any


def flag(default: Any, help_text: str, **metadata: Any) -> Any:
    return field(default=default, metadata={"help": help_text, **metadata})


def spelled(name: str) -> str:
    return "--" + name.replace("_", "-")


def refuse_given(cfg: Any, names: Iterable[str], reason: str) -> None:
    """Refuse those of the flags `names`, all None by default, that the user has set."""
    given = [spelled(name) for name in names if getattr(cfg, name, None) is not None]
    if given:
        raise ValueError(f"{', '.join(given)} cannot be honoured: {reason}")


def refuse_if_set(cfg: Any, names: Iterable[str], reason: str) -> None:
    """The same for flags, such as fairseq's, whose default is false or 0."""
    refuse_given(cfg, [name for name in names if getattr(cfg, name, None)], reason)


def require_range(cfg: Any, names: Iterable[str], low: float, below: float = math.inf) -> None:
    for name in names:
        value = getattr(cfg, name, None)
        if value is not None and not low <= value < below:
            upper = "" if below == math.inf else f" and below {below}"
            raise ValueError(f"{spelled(name)} must be at least {low}{upper}, not {value}")


def require_choice(cfg: Any, name: str, choices: Iterable[str]) -> None:
    value = getattr(cfg, name, None)
    if value is not None and value not in choices:
        raise ValueError(f"{spelled(name)} must be one of {', '.join(choices)}, not {value}")


def or_default(value: Any, default: Any) -> Any:
    return default if value is None else value
