"""Writing a file or a folder so that a kill or a full disk leaves no part of it."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once all of it is on the disk."""
    partial = path.with_name(path.name + ".tmp")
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
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        (staged := Path(scratch) / "folder").mkdir()
        yield staged
        staged.rename(path)


def copy_file(source: Path, destination: Path) -> None:
    """Unlike `shutil.copyfile`, it copies all or nothing, and names a file it cannot write."""
    with source.open("rb") as original, replacing(destination) as copy:
        shutil.copyfileobj(original, copy)
