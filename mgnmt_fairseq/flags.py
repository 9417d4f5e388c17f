"""Declaring the fields of a configuration as flags, and refusing values by their flag's name."""

import math
from collections.abc import Iterable
from dataclasses import field
from typing import Any, TypeVar

Value = TypeVar("Value")


def flag(default: Any, help_text: str, **metadata: Any) -> Any:
    """A dataclass field with the metadata from which fairseq makes a command-line flag."""
    return field(default=default, metadata={"help": help_text, **metadata})


def flag_name(field_name: str) -> str:
    return "--" + field_name.replace("_", "-")


def refuse_given(config: object, names: Iterable[str], reason: str) -> None:
    """Refuse those of the flags `names`, all None by default, that the user has set."""
    given = [flag_name(name) for name in names if getattr(config, name, None) is not None]
    if given:
        raise ValueError(f"{', '.join(given)} cannot be honoured: {reason}")


def refuse_if_set(config: object, names: Iterable[str], reason: str) -> None:
    """Refuse those of the flags `names`, all false or 0 by default, that the user has set."""
    refuse_given(config, [name for name in names if getattr(config, name, None)], reason)


def require_range(
    config: object, names: Iterable[str], low: float, below: float = math.inf
) -> None:
    for name in names:
        value = getattr(config, name, None)
        if value is not None and not low <= value < below:
            upper = "" if below == math.inf else f" and below {below}"
            raise ValueError(f"{flag_name(name)} must be at least {low}{upper}, not {value}")


def require_choice(config: object, name: str, choices: Iterable[str]) -> None:
    value = getattr(config, name, None)
    if value is not None and value not in choices:
        raise ValueError(f"{flag_name(name)} must be one of {', '.join(choices)}, not {value}")


def or_default(value: Value | None, default: Value) -> Value:
    return default if value is None else value
