"""The file of --progress-file: a JSON object a line, for each thing that a run reports."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal

import msgspec


@dataclass(frozen=True)
class Event:
    """`values` are those of a log line of training or validation, under the same keys."""

    kind: Literal["train", "valid", "warning"]
    values: dict[str, float] = field(default_factory=dict)
    message: str = ""


def append_event(path: Path, event: Event) -> None:
    with path.open("a", encoding="utf-8") as file:
        file.write(f"{json.dumps(asdict(event))}\n")


class EventReader:
    """Follows the file while a run writes it."""

    def __init__(self, path: Path, skip_existing: bool = False) -> None:
        self.path = path
        self._offset = path.stat().st_size if skip_existing and path.exists() else 0

    def new_events(self) -> Iterator[Event]:
        if not self.path.exists():
            return
        with self.path.open("rb") as file:
            file.seek(self._offset)
            complete = file.read().rpartition(b"\n")[0]
        self._offset += len(complete)
        for line in complete.splitlines():
            try:
                yield msgspec.convert(json.loads(line), Event)
            except ValueError:  # a line that a kill has cut
                continue
