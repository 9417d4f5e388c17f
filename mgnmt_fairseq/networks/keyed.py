"""Modules looked up by language or by direction."""

from collections.abc import Iterator, Mapping
from typing import Generic, NamedTuple, TypeVar

from torch import nn


class Direction(NamedTuple):
    source: str
    target: str

    def __str__(self) -> str:
        return f"{self.source}-{self.target}"

    def reversed(self) -> "Direction":
        return Direction(self.target, self.source)


Key = TypeVar("Key", str, Direction)
Value = TypeVar("Value", bound=nn.Module)


class Keyed(nn.Module, Generic[Key, Value]):
    """A typed `ModuleDict` in sorted order, so that swapping -s and -t moves no parameter."""

    def __init__(self, modules: Mapping[Key, Value]) -> None:
        super().__init__()
        self._by_key: dict[Key, Value] = {key: modules[key] for key in sorted(modules)}
        for key, module in self._by_key.items():
            # Bracketed, as a bare language code can be a method of Module: Tongan is "to".
            self.add_module(f"[{key}]", module)

    def __getitem__(self, key: Key) -> Value:
        return self._by_key[key]

    def __contains__(self, key: Key) -> bool:
        return key in self._by_key

    def __iter__(self) -> Iterator[Key]:
        return iter(self._by_key)

    def __len__(self) -> int:
        return len(self._by_key)
