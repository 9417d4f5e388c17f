"""Reading the log of a stage, which fairseq writes as JSON."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_ENTRY = re.compile(r"\| INFO \| (train_inner|valid) \| (\{.*\})")
_WARNING = re.compile(r"\| WARNING \| mgnmt_fairseq\S* \| (.*)")


class Entry(NamedTuple):
    is_valid: bool
    values: dict[str, float]


class StageLog:
    def __init__(self, path: Path, only_new: bool = False) -> None:
        self.path = path
        self.offset = path.stat().st_size if only_new and path.exists() else 0

    def news(self) -> Iterator[Entry | str]:
        """The entries and warnings since the last call."""
        if not self.path.exists():
            return
        with self.path.open("rb") as file:
            file.seek(self.offset)
            complete = file.read().rpartition(b"\n")[0]
        self.offset += len(complete)
        for line in complete.decode(errors="replace").splitlines():
            if warning := _WARNING.search(line):
                yield warning[1]
            elif found := _ENTRY.search(line):
                try:
                    values = {
                        k.removeprefix("valid_"): float(v) for k, v in json.loads(found[2]).items()
                    }
                except (ValueError, TypeError):  # a line that a kill has cut
                    continue
                yield Entry(found[1] == "valid", values)

    def entries(self) -> list[Entry]:
        """Updates that were lost to a kill, and done again, appear once."""
        found = (entry for entry in self.news() if isinstance(entry, Entry))
        latest = {(entry.values["num_updates"], entry.is_valid): entry for entry in found}
        return [latest[key] for key in sorted(latest)]
