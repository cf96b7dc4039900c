"""The map file as an SQLite database: opening it safely, and writing it without making anyone wait.

While a map is written, it is in SQLite's write-ahead mode, in which readers and the writer never block each other.
The log is emptied into the file after each commit, and the last connection to close leaves that mode. So at rest, the
one file is the whole map, and it can be read where nothing may be written.
"""

import os
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from vpr_ros.core.atomic import new_file
from vpr_ros.core.errors import MapError, one_line
from vpr_ros.maps.claim import WriterClaim

APPLICATION_ID = 0x56505231  # "VPR1"
FORMAT_VERSION = 1
_COMMIT_EVERY_S = 0.4
_PATIENCE_MS = 5000  # how long reading, and the last commit, wait for another program's lock
_LOCKED = "is locked"  # Before Python 3.11, only its text tells this error from others.
_LOG_SUFFIXES = ("-wal", "-journal")
_SIZE = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"

Statement = tuple[str, Sequence[Any]]


class Database:
    def __init__(self, path: Path | None, writable: bool, schema: list[Statement]) -> None:
        """A path of None makes a scratch map, in a file that vanishes with the process."""
        self.path = path
        self.writable = writable
        self.problem = ""  # why the latest commit failed
        self.saved = 0  # how many calls of `write` are on disk
        self.size_bytes = 0
        self._name = str(path or "the scratch map")
        self._queued = 0
        self._unsaved: deque[list[Statement]] = deque()
        self._is_a_map = False
        self._closing = threading.Event()
        self._committer: threading.Thread | None = None

        self._claim = WriterClaim(path) if path and writable else None
        self._reader = _Connection(path)
        # With a connection of its own, a commit to a slow disk holds up no read. A scratch map cannot have two, and
        # needs none: SQLite never waits for its file to reach the disk.
        self._writer = _Connection(path) if path and writable else self._reader
        try:
            self._check_format(schema)
            self.size_bytes = self.read(_SIZE)[0][0]
        except BaseException:
            self.close()
            raise
        if writable:
            self._committer = threading.Thread(
                target=self._keep_committing, name="map writer", daemon=True
            )
            self._committer.start()

    def _check_format(self, schema: list[Statement]) -> None:
        self.read("PRAGMA trusted_schema = OFF")
        self.read(f"PRAGMA query_only = {int(not self.writable)}")
        if (
            self.writable
            and self.read("PRAGMA page_count")[0][0] == 0
            and not (self.path and self.path.stat().st_size)
        ):
            marks = [
                f"PRAGMA application_id = {APPLICATION_ID}",
                f"PRAGMA user_version = {FORMAT_VERSION}",
            ]
            self.write([*((mark, ()) for mark in marks), *schema])
            if not self.commit(_PATIENCE_MS):
                raise MapError(self.problem)
        if self.read("PRAGMA application_id")[0][0] != APPLICATION_ID:
            raise MapError(f"{self._name} is not a vpr_ros map")
        version = self.read("PRAGMA user_version")[0][0]
        if version > FORMAT_VERSION:
            raise MapError(
                f"{self._name} has format {version}, newer than this release's {FORMAT_VERSION}: upgrade"
            )
        self._is_a_map = True

    def prepare_to_write(self) -> None:
        """Enter write-ahead mode before a reader can get in the way, and refuse a file that cannot be written."""
        with self._writer.lock:
            try:
                self._writer.execute("PRAGMA busy_timeout = 0")
                self._writer.execute("PRAGMA journal_mode = WAL")
                _apply([], self._writer.sqlite)
            except sqlite3.Error as error:
                if _LOCKED not in str(error):  # A reader is there already. Each commit tries again.
                    raise MapError(f"cannot write {self._name}: {error}") from error

    def read(self, query: str, *values: Any) -> list[Any]:
        try:
            return self._reader.execute(query, values)
        except (sqlite3.Error, UnicodeDecodeError) as error:
            if _LOCKED in str(error):
                raise MapError(
                    f"cannot read {self._name}, which another program holds: {error}"
                ) from error
            raise MapError(
                f"cannot read {self._name}, which is damaged or not a map: {error}"
            ) from error

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        """All reads in this block see the same commit."""
        with self._reader.lock:
            self.read("BEGIN")
            try:
                yield
            finally:
                self._reader.sqlite.rollback()

    def write(self, statements: list[Statement]) -> int:
        """Queue statements that belong together. They are on disk once `saved` reaches the number returned."""
        self._unsaved.append(statements)
        self._queued += 1
        return self._queued

    def commit(self, patience_ms: int = 0) -> bool:
        """Write what is queued. On failure it stays queued, and the map stays as it was."""
        writer = self._writer
        with writer.lock:
            groups = list(self._unsaved)
            if not groups:
                return True
            try:
                writer.execute(f"PRAGMA busy_timeout = {patience_ms}")
                if (
                    self._is_a_map
                ):  # A new file gets its marks first: this mode alone would leave it a foreign one.
                    writer.execute("PRAGMA journal_mode = WAL")
                _apply(groups, writer.sqlite)
            except Exception as error:  # The thread that commits must outlive any of them.
                self.problem = f"cannot write {self._name}: {one_line(error)}"
                return False
            for _ in groups:
                self._unsaved.popleft()
            self.saved += len(groups)
            self.problem = ""
            # The commit is safe in the log. If a reader or a full disk keeps it there, the next one takes it along.
            with suppress(sqlite3.Error):
                self.size_bytes = writer.execute(_SIZE)[0][0]
                writer.execute("PRAGMA busy_timeout = 0")
                writer.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            return True

    def _keep_committing(self) -> None:
        while not self._closing.wait(_COMMIT_EVERY_S):
            self.commit()

    def save_as(self, path: Path) -> None:
        """Copy the map, with what could not be written to its own file, to a path that must be new."""
        with new_map(path) as draft:
            self.copy_to(draft)

    def copy_to(self, draft: Path) -> None:
        with self._writer.lock, closing(sqlite3.connect(draft, isolation_level=None)) as copy:
            # A backup would wait for a lock for ever. This read gives up in time, and then keeps others from taking it.
            self._writer.execute(f"PRAGMA busy_timeout = {_PATIENCE_MS}")
            self._writer.execute("BEGIN")
            try:
                self._writer.execute(_SIZE)
                self._writer.sqlite.backup(copy)
            finally:
                self._writer.sqlite.rollback()
            copy.execute("PRAGMA journal_mode = DELETE")
            _apply(list(self._unsaved), copy)

    def close(self) -> None:
        """Afterwards `problem` says whether anything was left unwritten."""
        self._closing.set()
        if self._committer:
            self._committer.join()
            if not self.commit(_PATIENCE_MS) and self.path and _LOCKED in self.problem:
                self._rescue(self.path)
        if self._reader is not self._writer:
            self._reader.close()
        if self._is_a_map:
            with suppress(
                sqlite3.Error
            ):  # It fails while another connection is open, which then does it in its turn.
                self._writer.execute("PRAGMA query_only = 0")
                self._writer.execute("PRAGMA busy_timeout = 0")
                self._writer.execute("PRAGMA journal_mode = DELETE")
        self._writer.close()
        if self._claim:
            self._claim.release()
            self._claim = None

    def _rescue(self, path: Path) -> None:
        """Another program has held the map to the end, so what is queued goes into a copy."""
        copy = path.with_stem(f"{path.stem}-rescued-{time.strftime('%Y%m%d-%H%M%S')}")
        try:
            self.save_as(copy)
            self.problem += f"; the whole map is saved as {copy}"
        except MapError as error:
            self.problem += f"; {error}"


@contextmanager
def new_map(path: Path) -> Iterator[Path]:
    """Yields a path to write a map to, which becomes `path` once it is whole."""
    try:
        with new_file(path) as draft:
            for log in (Path(f"{path}{suffix}") for suffix in _LOG_SUFFIXES):
                if log.exists() and log.stat().st_size:  # SQLite would apply it to the new map.
                    raise MapError(
                        f"cannot save the map as {path}: {log} belongs to an earlier map of that name"
                    )
            yield draft
            if Path(f"{draft}-wal").exists():
                raise MapError(
                    f"cannot save the map as {path}: there is no room to move its log into it"
                )
    except OSError as error:
        raise MapError(f"cannot save the map as {path}: {error.strerror}") from error
    except sqlite3.Error as error:
        raise MapError(f"cannot save the map as {path}: {error}") from error


class _Connection:
    """A connection that threads take turns on."""

    def __init__(self, path: Path | None) -> None:
        if path and not path.is_file():
            raise MapError(f"map {path} does not exist")
        self.lock = threading.RLock()
        try:
            self.sqlite = sqlite3.connect(
                _address(path),
                _PATIENCE_MS / 1000,
                uri=True,
                isolation_level=None,
                check_same_thread=False,
            )
        except sqlite3.Error as error:
            raise MapError(f"cannot open map {path}: {error}") from error

    def execute(self, query: str, values: Sequence[Any] = ()) -> list[Any]:
        with self.lock:
            return self.sqlite.execute(query, values).fetchall()

    def close(self) -> None:
        with self.lock:
            self.sqlite.close()


def _address(path: Path | None) -> str:
    if path is None:
        return ""
    path = path.resolve()
    # A map that was copied from a running or killed writer is still marked for write-ahead mode, which needs files
    # beside it. If it or its folder is write-protected, it is read as a file that nobody changes, without those.
    is_protected = not (os.access(path, os.W_OK) and os.access(path.parent, os.W_OK))
    if is_protected and not Path(f"{path}-wal").exists() and _is_marked_write_ahead(path):
        return f"{path.as_uri()}?immutable=1"
    # Even a reader asks for write access, because it may have to finish or undo what a killed writer left half done.
    return f"{path.as_uri()}?mode=rw"


def _is_marked_write_ahead(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(20)[18:] == b"\2\2"  # the two version bytes of SQLite's header


def _apply(groups: list[list[Statement]], connection: sqlite3.Connection) -> None:
    """All statements, or none."""
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        for group in groups:
            for query, values in group:
                connection.execute(query, values)
