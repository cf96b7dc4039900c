"""Keeps a map to one writer."""

import fcntl
import os
import struct
from pathlib import Path

from vpr_ros.core.errors import MapError

# One byte is locked, clear of those that SQLite locks. On NFS, flock would take the whole file and
# so block the writer's own SQLite. The lock belongs to the descriptor and not to the process, so
# it outlives the closing of any other.
_LOCKED_BYTE = 0
_LOCK = struct.pack("hhqqi4x", fcntl.F_WRLCK, os.SEEK_SET, _LOCKED_BYTE, 1, 0)  # a struct flock

# A second writer in this process must be refused before it opens the file. Closing any descriptor
# of a file drops all the process's POSIX locks on it, which the first writer's SQLite needs.
_locked: set[Path] = set()


class WriterLock:
    """Creates the file if need be. Holds until it is released, or the process dies."""

    def __init__(self, path: Path) -> None:
        self._path = path.resolve()
        taken = MapError(f"another process or detector is writing to map {path}")
        if self._path in _locked:
            raise taken
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        except OSError as error:
            raise MapError(f"cannot open map {path} for writing: {error.strerror}") from error
        try:
            fcntl.fcntl(self._descriptor, fcntl.F_OFD_SETLK, _LOCK)
        except BlockingIOError as error:
            os.close(self._descriptor)
            raise taken from error
        _locked.add(self._path)

    def release(self) -> None:
        os.close(self._descriptor)
        _locked.discard(self._path)
