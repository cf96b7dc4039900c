"""Keeps a map to one writer."""

import fcntl
import os
from pathlib import Path

from vpr_ros.core.errors import MapError

# A second writer in this process must be refused before it opens the file. Closing any descriptor
# of a file drops all the process's POSIX locks on it, which the first writer's SQLite needs.
_claimed: set[Path] = set()


class WriterClaim:
    """Creates the file if need be. Holds until it is released, or the process dies."""

    def __init__(self, path: Path) -> None:
        self._path = path.resolve()
        taken = MapError(f"another process or detector is writing to map {path}")
        if self._path in _claimed:
            raise taken
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        except OSError as error:
            raise MapError(f"cannot open map {path} for writing: {error.strerror}") from error
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            os.close(self._descriptor)
            raise taken from error
        _claimed.add(self._path)

    def release(self) -> None:
        os.close(self._descriptor)
        _claimed.discard(self._path)
