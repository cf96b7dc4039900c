"""The maps of a node that was given no file: one for each run, of which the last few are kept.

A mark beside each shows that it is the node's own. Whoever else writes to the map, or runs a node
on it, takes that mark away. No file without one is ever deleted.
"""

import time
from contextlib import closing, suppress
from pathlib import Path

from vpr_ros.core.errors import MapError
from vpr_ros.maps.database import Database
from vpr_ros.maps.writer_lock import WriterLock

_MARK = ".kept"
_COMPANIONS = ("-wal", "-shm", "-journal", _MARK)


class KeptMaps:
    def __init__(self, folder: Path, count: int) -> None:
        """Names this run's map, which does not exist yet. Raises OSError."""
        self._folder = folder
        self._count = count
        folder.mkdir(parents=True, exist_ok=True)
        # A robot's clock may start in 1970, so a number gives the order.
        number = 1 + max(map(_number, self._own()), default=0)
        while not self._reserve(number):
            number += 1

    def _reserve(self, number: int) -> bool:
        self.path = self._folder / f"{number:04}_{time.strftime('%Y-%m-%d_%H-%M-%S')}.vpr"
        if self.path.exists():
            return False
        with suppress(FileExistsError):
            _beside(self.path, _MARK).touch(exist_ok=False)
            return True
        return False

    def _own(self) -> list[Path]:
        """The newest first."""
        marks = self._folder.glob(f"[0-9]*_*.vpr{_MARK}")
        return sorted((mark.with_suffix("") for mark in marks), key=_number, reverse=True)

    def tidy(self) -> None:
        """Delete the oldest maps and the empty ones. One that is being written does not count."""
        kept = 0
        for path in self._own():
            if not path.exists():  # The user has moved it.
                release(path)
                continue
            with suppress(MapError):  # It has a writer, or it is damaged and may be salvaged.
                lock = WriterLock(path)
                try:
                    is_empty = _is_empty(path)
                    kept += not is_empty
                    if is_empty or kept > self._count:
                        _delete(path)
                finally:
                    lock.release()


def release(path: Path) -> None:
    """If this is a kept map, it is the user's from now on."""
    with suppress(OSError):
        _beside(path.resolve(), _MARK).unlink()


def _is_empty(path: Path) -> bool:
    if not path.stat().st_size:
        return True
    with closing(Database(path, writable=False, schema=[])) as database:
        return not database.read("SELECT id FROM keyframes LIMIT 1")


def _delete(path: Path) -> None:
    for suffix in ("", *_COMPANIONS):
        _beside(path, suffix).unlink(missing_ok=True)


def _beside(path: Path, suffix: str) -> Path:
    return path.with_name(path.name + suffix)


def _number(path: Path) -> int:
    return int(path.name.partition("_")[0])
