"""The models of a server, as one set of directions."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from mgnmt_fairseq import Translator


class Order(NamedTuple):
    """What is wanted for a line."""

    source: str
    target: str
    alternatives: int


class Models:
    def __init__(self, translators: Iterable[tuple[str, "Translator"]], fast: bool = False) -> None:
        """Takes each translator with its name, for messages."""
        self._fast = fast
        self._translators: dict[tuple[str, str], Translator] = {}
        names: dict[tuple[str, str], str] = {}
        for name, translator in translators:
            for direction in translator.directions:
                if direction in names:
                    raise ValueError(
                        f"{names[direction]} and {name} both translate from "
                        f"{' to '.join(direction)}: serve them on two ports"
                    )
                self._translators[direction], names[direction] = translator, name

    def warm_up(self) -> None:
        """A direction's first translation is slow, since it learns about its language."""
        for direction in self.directions:
            self.translate(Order(*direction, 0), ["a {b}"])

    @property
    def directions(self) -> list[tuple[str, str]]:
        return list(self._translators)

    def translate(self, order: Order, lines: list[str]) -> list[list[str]]:
        """For each line, its translation and then any alternatives."""
        direction, count = (order.source, order.target), order.alternatives + 1
        translator = self._translators[direction]
        if count == 1:
            return [[each] for each in translator.translate(lines, *direction, fast=self._fast)]
        found = translator.nbest(lines, *direction, n=count, fast=self._fast)
        return [[each.text for each in best] or [""] for best in found]
