"""Writes a new file so that it is whole or absent.

That holds even if the process is killed or the power fails.
"""

import errno
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def new_file(path: Path) -> Iterator[Path]:
    """Yields a path to write to, which becomes `path` at the end of the block.

    An existing file is never replaced.
    """
    _refuse_existing(path)
    with staging_folder(path.parent, path.name) as folder:
        draft = folder / "unfinished"
        yield draft
        _refuse_existing(path)
        move_into_place(draft, path)


@contextmanager
def staging_folder(parent: Path, name: str) -> Iterator[Path]:
    """A folder for drafts, on the file system of `parent`.

    Only a process that is killed leaves it behind.
    """
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f"{name}.unfinished-", dir=parent) as folder:
        yield Path(folder)


def move_into_place(draft: Path, path: Path) -> None:
    """The contents reach the disk before the name does."""
    _sync(draft)
    draft.replace(path)
    _sync(path.parent)


def _refuse_existing(path: Path) -> None:
    if os.path.lexists(path):
        raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(path))


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
