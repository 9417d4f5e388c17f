"""Writing files and folders without loss: whole or not at all, and never over a user's work."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock, Timeout

_PARTIAL = ".mgnmt.tmp"  # ends the names of unfinished files, so that none is taken for a user's


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once all of it is on the disk."""
    partial = path.with_name(f".{path.name}{_PARTIAL}")
    try:
        # Made afresh: writing to a link that someone has left here would change another file.
        partial.unlink(missing_ok=True)
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except (OSError, RuntimeError) as error:  # torch.save hides the OSError behind one of its own
        cause = error if isinstance(error, OSError) else error.__context__
        if not isinstance(cause, OSError):
            raise
        raise OSError(f"cannot write {path}: {cause.strerror}") from None
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """An empty folder that becomes `path` once all of it is written."""
    if path.exists():
        raise FileExistsError(f"{path} exists: remove it, or choose another folder")
    path.parent.mkdir(parents=True, exist_ok=True)
    _remove_abandoned_folders(path.parent)
    with (
        tempfile.TemporaryDirectory(_PARTIAL, ".", path.parent) as scratch,
        FileLock(Path(scratch) / "lock"),
    ):
        (staged := Path(scratch) / "folder").mkdir()
        yield staged
        staged.rename(path)


def _remove_abandoned_folders(parent: Path) -> None:
    """Remove what killed commands have left. A command that is still running holds its lock."""
    for staged in list(parent.glob(f".*{_PARTIAL}/folder")):
        if not staged.parent.is_symlink():
            with suppress(Timeout, OSError), FileLock(staged.with_name("lock"), timeout=0):
                shutil.rmtree(staged.parent)


def copy_file(source: Path, destination: Path) -> None:
    """Unlike `shutil.copyfile`, it copies all or nothing, and names a file it cannot write."""
    with source.open("rb") as original, replacing(destination) as copy:
        shutil.copyfileobj(original, copy)


def require_replaceable(path: Path) -> None:
    """Refuse an output file that has content, unless `remember_output` saw that very content."""
    if not path.is_file() or not path.stat().st_size:
        return
    with suppress(OSError):
        if _receipt(path).read_text() == _digest(path.read_bytes()):
            return
    raise FileExistsError(
        f"{path} exists, and mgnmt did not write it or it has been edited since: "
        "choose another name, or give --overwrite to replace it"
    )


def remember_output(path: Path) -> None:
    """Note the file's checksum, so that a later command may replace it while it is unchanged."""
    with suppress(OSError):  # without the note, the later command asks for --overwrite
        _receipt(path).parent.mkdir(parents=True, exist_ok=True)
        _receipt(path).write_text(_digest(path.read_bytes()))


def _receipt(path: Path) -> Path:
    """Checksums are kept in the user's state folder, since outputs often lie in a source tree."""
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return Path(state, "mgnmt", "outputs", _digest(bytes(path.resolve())))


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
