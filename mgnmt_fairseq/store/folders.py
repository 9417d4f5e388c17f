"""The folder that a command writes: one writer at a time, and records that carry a version."""

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from mgnmt_fairseq.atomic import replacing

FORMAT = 1

_MARKER = ".mgnmt"  # a folder that has it began empty, so all that it holds is ours
_RECORDS = ("prepared", "model")


@contextmanager
def claim(folder: Path) -> Iterator[None]:
    """Make or reopen a folder of ours. If nothing comes of the work, nothing is left behind."""
    if ":" in str(folder) or "," in str(folder):
        raise ValueError(f"fairseq would read {folder} as two paths: use no ':' or ',' in it")
    marker, existed = folder / _MARKER, folder.exists()
    if existed and not _is_ours(folder) and (not folder.is_dir() or any(folder.iterdir())):
        raise FileExistsError(f"{folder} holds other files: choose a new or empty folder")
    marker.mkdir(parents=True, exist_ok=True)
    lock = FileLock(marker / "lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise OSError(f"{folder} is in use by another mgnmt command") from None
    try:
        yield
    finally:
        if list(folder.iterdir()) == [marker]:
            shutil.rmtree(marker if existed else folder, ignore_errors=True)
        lock.release()


def _is_ours(folder: Path) -> bool:
    if (folder / _MARKER).is_dir():
        return True
    try:  # a copy may have left hidden files behind
        return any(read_record(path) for path in folder.glob("*.json") if path.stem in _RECORDS)
    except ValueError:
        return False


def write_record(path: Path, record: Any) -> None:
    text = json.dumps({"mgnmt_format": FORMAT, **asdict(record)}, indent=2, ensure_ascii=False)
    with replacing(path) as file:
        file.write(f"{text}\n".encode(errors="backslashreplace"))


def read_record(path: Path) -> dict[str, Any]:
    try:
        record = json.loads(path.read_bytes())
        found = int(record.pop("mgnmt_format"))
    except (ValueError, LookupError, TypeError, AttributeError):
        raise ValueError(f"{path} was not written by mgnmt, or is damaged") from None
    if found > FORMAT:
        raise ValueError(
            f"{path} has format {found}, and this release reads up to {FORMAT}: "
            "upgrade mgnmt_fairseq"
        )
    return dict(record)


def require_same(folder: Path, what: str, old: Mapping[str, Any], new: Mapping[str, Any]) -> None:
    """Refuse to go on in a folder that was begun with other options."""
    new = json.loads(json.dumps(new))
    if differing := [name for name in {**old, **new} if old.get(name) != new.get(name)]:
        raise FileExistsError(
            f"{folder} holds {what} made with other {', '.join(differing)}: "
            "repeat the command that began it, or choose another --out"
        )
