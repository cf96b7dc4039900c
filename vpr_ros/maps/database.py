"""The map file as an SQLite database: opening it safely, and writing it without ever waiting for the disk."""

import fcntl
import os
import sqlite3
import threading
from collections import deque
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from vpr_ros.errors import MapError

APPLICATION_ID = 0x56505231  # "VPR1"
FORMAT_VERSION = 1
_COMMIT_EVERY_S = 0.4

Statement = tuple[str, Sequence[Any]]


class Database:
    """A rollback journal, not a write-ahead log, so that the one file is the whole map after every commit."""

    def __init__(self, path: Path | None, writable: bool, schema: list[Statement]) -> None:
        """A path of None makes a scratch map, in a file that vanishes with the process."""
        self.path, self.writable = path, writable
        self.problem = ""  # why the latest commit failed
        self._name = str(path or "the scratch map")
        self._lock = threading.RLock()
        self._unsaved: deque[list[Statement]] = deque()
        self._queued = self.saved = 0
        self._closing = threading.Event()
        self._writer: threading.Thread | None = None
        self._holder = _hold(path) if path and writable else None
        if path and not path.is_file():
            raise MapError(f"map {path} does not exist")
        # Even a reader asks for write access, because it may have to roll back what a killed writer left half done.
        target = f"{path.resolve().as_uri()}?mode=rw" if path else ""
        self._connection = sqlite3.connect(target, uri=True, isolation_level=None, check_same_thread=False)
        try:
            self._check_format(schema)
            self.size_bytes = self._size()
        except MapError:
            self.close()
            raise
        if writable:
            self._writer = threading.Thread(target=self._keep_committing, name="map writer", daemon=True)
            self._writer.start()

    def _check_format(self, schema: list[Statement]) -> None:
        self.read("PRAGMA trusted_schema = OFF")
        self.read(f"PRAGMA query_only = {int(not self.writable)}")
        if self.writable and self.read("PRAGMA page_count")[0][0] == 0 and not (self.path and self.path.stat().st_size):
            marks = [f"PRAGMA application_id = {APPLICATION_ID}", f"PRAGMA user_version = {FORMAT_VERSION}"]
            self.write([*((mark, ()) for mark in marks), *schema])
            if not self.commit():
                raise MapError(self.problem)
        if self.read("PRAGMA application_id")[0][0] != APPLICATION_ID:
            raise MapError(f"{self._name} is not a vpr_ros map")
        if (version := self.read("PRAGMA user_version")[0][0]) > FORMAT_VERSION:
            raise MapError(f"{self._name} has format {version}, newer than this release's {FORMAT_VERSION}: upgrade")

    def read(self, query: str, *values: Any) -> list[Any]:
        try:
            with self._lock:
                return self._connection.execute(query, values).fetchall()
        except (sqlite3.Error, UnicodeDecodeError) as error:
            raise MapError(f"cannot read {self._name}, which is damaged, busy or not a map: {error}") from error

    def write(self, statements: list[Statement]) -> int:
        """Queue statements that belong together. They are on disk once `saved` reaches the number returned."""
        self._unsaved.append(statements)
        self._queued += 1
        return self._queued

    def commit(self) -> bool:
        """Write what is queued. On failure it stays queued, and the file stays as it was."""
        with self._lock:
            count = len(self._unsaved)
            if not count:
                return True
            try:
                self._connection.execute("BEGIN IMMEDIATE")
                for number in range(count):
                    for statement in self._unsaved[number]:
                        self._connection.execute(*statement)
                self._connection.execute("COMMIT")
            except sqlite3.Error as error:
                self._connection.rollback()
                self.problem = f"cannot write {self._name}: {error}"
                return False
            for _ in range(count):
                self._unsaved.popleft()
            self.saved, self.problem = self.saved + count, ""
            self.size_bytes = self._size()
            return True

    def _keep_committing(self) -> None:
        while not self._closing.wait(_COMMIT_EVERY_S):
            self.commit()

    def _size(self) -> int:
        return int(self.read("PRAGMA page_count")[0][0] * self.read("PRAGMA page_size")[0][0])

    def save_as(self, path: Path) -> None:
        """Copy the map, with what could not be written to its own file, to a path that must be new."""
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch(exist_ok=False)
        except OSError as error:
            raise MapError(f"cannot save the map as {path}: {error.strerror}") from error
        try:
            with self._lock, closing(sqlite3.connect(path)) as copy, copy:
                self._connection.backup(copy)
                for statement in [statement for group in list(self._unsaved) for statement in group]:
                    copy.execute(*statement)
        except sqlite3.Error as error:
            path.unlink()
            raise MapError(f"cannot save the map as {path}: {error}") from error

    def close(self) -> None:
        """Afterwards `problem` says whether anything was left unwritten."""
        self._closing.set()
        if self._writer:
            self._writer.join()
            self.commit()
        self._connection.close()
        if self._holder is not None:
            os.close(self._holder)
            self._holder = None


def _hold(path: Path) -> int:
    """Create the file if need be, and become its only writer until the descriptor closes or the process dies."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        holder = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    except OSError as error:
        raise MapError(f"cannot open map {path} for writing: {error.strerror}") from error
    try:
        fcntl.flock(holder, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError as error:
        os.close(holder)
        raise MapError(f"another process is writing to map {path}") from error
    return holder
