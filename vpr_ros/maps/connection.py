"""One connection to a map's SQLite file."""

import os
import sqlite3
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vpr_ros.core.errors import MapError

# How long reading, and the last commit, wait for another program's lock. It is SQLite's default.
PATIENCE_MS = 5000
# An error's text may quote a damaged part of the file, which Python then cannot decode.
UNREADABLE = (sqlite3.Error, UnicodeDecodeError)
# The two version bytes in SQLite's header, and their value in write-ahead mode.
_VERSION_BYTES = slice(18, 20)
_WRITE_AHEAD_VERSION = b"\2\2"


class Connection:
    """Threads take turns on it. A path of None makes a file that vanishes with the process."""

    def __init__(self, path: Path | None) -> None:
        if path and not path.is_file():
            raise MapError(f"map {path} does not exist")
        self.lock = threading.RLock()
        try:
            self.sqlite = sqlite3.connect(
                _address(path) if path else "",
                timeout=PATIENCE_MS / 1000,
                uri=True,
                isolation_level=None,
                check_same_thread=False,
            )
        except sqlite3.Error as error:
            raise MapError(f"cannot open map {path}: {error}") from error

    def execute(self, query: str, values: Sequence[Any] = ()) -> list[Any]:
        with self.lock:
            return self.sqlite.execute(query, values).fetchall()

    def wait_for_locks(self, patience_ms: int) -> None:
        self.execute(f"PRAGMA busy_timeout = {patience_ms}")

    def close(self) -> None:
        with self.lock:
            self.sqlite.close()


def _address(path: Path) -> str:
    path = path.resolve()
    # A map that was copied from a running or killed writer is still marked for write-ahead mode,
    # which needs files beside it. If it or its folder is write-protected, it is read without those,
    # as a file that nobody changes.
    is_writable = os.access(path, os.W_OK) and os.access(path.parent, os.W_OK)
    has_log = Path(f"{path}-wal").exists()
    if not is_writable and not has_log and _is_marked_write_ahead(path):
        return f"{path.as_uri()}?immutable=1"

    # Even a reader asks for write access: it may have to finish or undo a killed writer's commit.
    return f"{path.as_uri()}?mode=rw"


def _is_marked_write_ahead(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(_VERSION_BYTES.stop)[_VERSION_BYTES] == _WRITE_AHEAD_VERSION
