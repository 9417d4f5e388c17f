"""The folder that a command writes: one writer at a time, and records that carry a version."""

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import msgspec
from filelock import FileLock, Timeout

from mgnmt_fairseq.atomic import replacing
from mgnmt_fairseq.store.migrations import FORMAT, Record, migrate

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

Typed = TypeVar("Typed")

_MARKER = ".mgnmt"  # a folder that has it began empty, so all that it holds is ours
_RECORDS = ("prepared", "model")


@contextmanager
def claim(folder: Path) -> Iterator[None]:
    """Make or reopen a folder of ours. If nothing comes of the work, nothing is left behind."""
    if os.pathsep in str(folder) or "," in str(folder):
        raise ValueError(
            f"fairseq would read {folder} as two paths: use no '{os.pathsep}' or ',' in it"
        )
    marker, existed = folder / _MARKER, folder.exists()
    if existed and not _is_ours(folder) and (not folder.is_dir() or any(folder.iterdir())):
        raise FileExistsError(f"{folder} holds other files: choose a new or empty folder")
    refuse_links(*folder.glob("*"))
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


def refuse_links(*paths: Path) -> None:
    """A link in a folder from someone else could lead a read or a write to any file of the user's.

    Folders among `paths` are searched, and paths that do not exist are passed over.
    """
    for path in paths:
        if path.is_symlink():
            raise ValueError(
                f"{path} is a symbolic link, and mgnmt follows none in its folders: "
                "remove it, or put a copy of the file in its place"
            )
        if path.is_dir():
            refuse_links(*path.iterdir())


def _is_ours(folder: Path) -> bool:
    if (folder / _MARKER).is_dir():
        return True
    try:  # a copy may have left hidden files behind
        return any(read_record(path) for path in folder.glob("*.json") if path.stem in _RECORDS)
    except ValueError:
        return False


def write_record(path: Path, record: "DataclassInstance") -> None:
    text = json.dumps({"mgnmt_format": FORMAT, **asdict(record)}, indent=2, ensure_ascii=False)
    with replacing(path) as file:
        file.write(f"{text}\n".encode(errors="backslashreplace"))


def read_record(path: Path) -> Record:
    """The record in the present format, with its fields unchecked."""
    try:
        record = json.loads(path.read_bytes())
        found = int(record.pop("mgnmt_format"))
        record = migrate(path.name, record, found)
    except (ValueError, LookupError, TypeError, AttributeError):
        raise ValueError(f"{path} was not written by mgnmt, or is damaged") from None
    if found > FORMAT:
        raise ValueError(
            f"{path} has format {found}, and this release reads up to {FORMAT}: "
            "upgrade mgnmt_fairseq"
        )
    return record


def load_record(path: Path, kind: type[Typed]) -> Typed:
    """The record as the dataclass `kind`, with every field checked against its type."""
    try:
        return msgspec.convert(read_record(path), kind)
    except msgspec.ValidationError as error:
        raise ValueError(f"{path} is damaged: {error}") from None


def require_same(
    folder: Path, what: str, old: Mapping[str, object], new: Mapping[str, object]
) -> None:
    """Refuse to go on in a folder that was begun with other options."""
    new = json.loads(json.dumps(new))
    if differing := [name for name in {**old, **new} if old.get(name) != new.get(name)]:
        raise FileExistsError(
            f"{folder} holds {what} made with other {', '.join(differing)}: "
            "repeat the command that began it, or choose another --out"
        )
