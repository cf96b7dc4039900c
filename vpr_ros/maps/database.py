"""The map file as an SQLite database: opening it safely, and writing it without making anyone wait.

While a map is written, it is in SQLite's write-ahead mode, in which readers and the writer do not
block each other. The log is emptied into the file after each commit, and the last connection to
close leaves that mode. So at rest, the one file is the whole map.
"""

import sqlite3
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vpr_ros.core.atomic import new_file
from vpr_ros.core.errors import MapError, one_line
from vpr_ros.maps.connection import PATIENCE_MS, UNREADABLE, Connection
from vpr_ros.maps.writer_lock import WriterLock

APPLICATION_ID = 0x56505231  # "VPR1"
FORMAT_VERSION = 2
_COMMIT_EVERY_S = 0.4  # With the commit itself, a crash then costs at most the last second.
_LOCKED = "is locked"  # Before Python 3.11, only its text tells this error from others.
_LOG_SUFFIXES = ("-wal", "-journal")
_SIZE = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
_FREE = "SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size"
_SALVAGE_HINT = "`vpr map salvage` saves what is left of a damaged map"


@dataclass(frozen=True)
class Statement:
    query: str
    values: Sequence[Any] = ()


@dataclass(frozen=True)
class Usage:
    """How full the file was after a commit."""

    saved: int  # calls of `write` by then
    used_bytes: int  # without the free pages


class Database:
    def __init__(self, path: Path | None, writable: bool, schema: list[Statement]) -> None:
        """A path of None makes a scratch map. `schema` fills a file that is empty."""
        self.path = path
        self.writable = writable
        self.problem = ""  # why the latest commit failed
        self.saved = 0  # how many calls of `write` are on disk
        self.size_bytes = 0
        self.usage = Usage(saved=0, used_bytes=0)
        self.queued = 0  # calls of `write`
        self._name = str(path or "the scratch map")
        self._unsaved: deque[list[Statement]] = deque()
        self._is_a_map = False
        self._closing = threading.Event()
        self._committer: threading.Thread | None = None

        self._writer_lock = WriterLock(path) if path and writable else None
        self._reader = Connection(path)
        # With a connection of its own, a commit to a slow disk holds up no read. A scratch map
        # cannot have two, and needs none: SQLite never waits for its file to reach the disk.
        self._writer = Connection(path) if path and writable else self._reader
        try:
            self._open(schema)
        except BaseException:
            self.close()
            raise
        if writable:
            self._committer = threading.Thread(
                target=self._keep_committing, name="map writer", daemon=True
            )
            self._committer.start()

    def _open(self, schema: list[Statement]) -> None:
        self.read("PRAGMA trusted_schema = OFF")
        self.read(f"PRAGMA query_only = {int(not self.writable)}")
        if self.writable and self._is_empty():
            self._create(schema)

        if self.value("PRAGMA application_id") != APPLICATION_ID:
            raise MapError(f"{self._name} is not a vpr_ros map")
        if self.format > FORMAT_VERSION:
            raise MapError(
                f"{self._name} has format {self.format}, "
                f"newer than this release's {FORMAT_VERSION}: upgrade"
            )
        self._is_a_map = True
        self.size_bytes = self.value(_SIZE)
        self.usage = Usage(self.saved, self.size_bytes - self.value(_FREE))

    @property
    def format(self) -> int:
        """That of the file as it is now."""
        return int(self.value("PRAGMA user_version"))

    def _is_empty(self) -> bool:
        if self.value("PRAGMA page_count"):
            return False
        # SQLite takes a file of one byte for an empty one.
        return self.path is None or self.path.stat().st_size == 0

    def _create(self, schema: list[Statement]) -> None:
        marks = [
            Statement(f"PRAGMA application_id = {APPLICATION_ID}"),
            Statement(f"PRAGMA user_version = {FORMAT_VERSION}"),
        ]
        self.write(marks + schema)
        if not self.commit(PATIENCE_MS):
            raise MapError(self.problem)

    def prepare_to_write(self) -> None:
        """Enter write-ahead mode before a reader gets in the way, or refuse a protected file."""
        with self._writer.lock:
            try:
                self._writer.wait_for_locks(0)
                self._writer.execute("PRAGMA journal_mode = WAL")
                _apply([], self._writer.sqlite)
            except UNREADABLE as error:
                # If a reader is there already, each commit tries again.
                if _LOCKED not in str(error):
                    raise MapError(f"cannot write {self._name}: {error}") from error

    def read(self, query: str, *values: Any) -> list[Any]:
        """The rows."""
        try:
            return self._reader.execute(query, values)
        except UNREADABLE as error:
            cause = f"is damaged or not a map ({_SALVAGE_HINT})"
            if _LOCKED in str(error):
                cause = "another program holds"
            raise MapError(f"cannot read {self._name}, which {cause}: {error}") from error

    def damaged(self, what: str) -> MapError:
        return MapError(f"map {self.path} is damaged: {what}; {_SALVAGE_HINT}")

    def value(self, query: str, *values: Any) -> Any:
        """The first cell of the first row, or None."""
        rows = self.read(query, *values)
        return rows[0][0] if rows else None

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
        """Queue statements that belong together.

        Returns a ticket: they are on disk once `saved` has reached that number.
        """
        self._unsaved.append(statements)
        self.queued += 1
        return self.queued

    def commit(self, patience_ms: int = 0) -> bool:
        """Write what is queued. On failure it stays queued, and the map stays as it was."""
        with self._writer.lock:
            groups = list(self._unsaved)
            if not groups:
                return True
            try:
                self._writer.wait_for_locks(patience_ms)
                # A new file gets its marks first. Killed after this line, it would have none.
                if self._is_a_map:
                    self._writer.execute("PRAGMA journal_mode = WAL")
                _apply(groups, self._writer.sqlite)
            except Exception as error:  # The thread that commits must outlive any of them.
                self.problem = f"cannot write {self._name}: {one_line(error)}"
                return False

            for _ in groups:
                self._unsaved.popleft()
            self.saved += len(groups)
            self.problem = ""
            self._empty_log()
            return True

    def _empty_log(self) -> None:
        """If a reader or a full disk keeps a commit in the log, it is safe there until the next."""
        with suppress(*UNREADABLE):
            ((self.size_bytes,),) = self._writer.execute(_SIZE)
            ((free_bytes,),) = self._writer.execute(_FREE)
            self.usage = Usage(self.saved, self.size_bytes - free_bytes)
            self._writer.wait_for_locks(0)
            self._writer.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def _keep_committing(self) -> None:
        while not self._closing.wait(_COMMIT_EVERY_S):
            self.commit()

    def save_as(self, path: Path) -> None:
        """Copy the map, with what could not be written to its own file, to a path that is new."""
        with new_map(path) as draft:
            self.copy_to(draft)

    def copy_to(self, draft: Path) -> None:
        source = self._writer
        with source.lock, closing(sqlite3.connect(draft, isolation_level=None)) as copy:
            # A backup would wait for a lock for ever. A read gives up in time, or else holds one.
            source.wait_for_locks(PATIENCE_MS)
            source.execute("BEGIN")
            try:
                source.execute(_SIZE)
                source.sqlite.backup(copy)
            finally:
                source.sqlite.rollback()
            copy.execute("PRAGMA journal_mode = DELETE")
            _apply(list(self._unsaved), copy)

    def close(self) -> None:
        """Afterwards `problem` says whether anything was left unwritten."""
        self._closing.set()
        if self._committer:
            self._committer.join()
            self.commit(PATIENCE_MS)
            if self.path and _LOCKED in self.problem:
                self._rescue(self.path)

        if self._reader is not self._writer:
            self._reader.close()
        if self._is_a_map:
            self._leave_write_ahead_mode()
        self._writer.close()
        if self._writer_lock:
            self._writer_lock.release()
            self._writer_lock = None

    def _leave_write_ahead_mode(self) -> None:
        """This fails while another connection is open, which then does it in its turn."""
        with suppress(*UNREADABLE):
            self._writer.execute("PRAGMA query_only = 0")
            self._writer.wait_for_locks(0)
            self._writer.execute("PRAGMA journal_mode = DELETE")

    def _rescue(self, path: Path) -> None:
        """Another program has held the map to the end, so what is queued goes into a copy."""
        now = time.strftime("%Y%m%d-%H%M%S")
        copy = path.with_stem(f"{path.stem}-rescued-{now}")
        try:
            self.save_as(copy)
            self.problem += f"; the whole map is saved as {copy}"
        except MapError as error:
            self.problem += f"; {error}"


@contextmanager
def new_map(path: Path) -> Iterator[Path]:
    """Yields a path to write a map to, which becomes `path` once it is whole."""
    refusal = f"cannot save the map as {path}"
    try:
        with new_file(path) as draft:
            for suffix in _LOG_SUFFIXES:
                log = Path(f"{path}{suffix}")
                if log.exists() and log.stat().st_size:  # SQLite would apply it to the new map.
                    raise MapError(f"{refusal}: {log} belongs to an earlier map of that name")
            yield draft
            if Path(f"{draft}-wal").exists():
                raise MapError(f"{refusal}: there is no room to move its log into it")
    except OSError as error:
        raise MapError(f"{refusal}: {error.strerror}") from error
    except UNREADABLE as error:
        raise MapError(f"{refusal}: {error}") from error


def _apply(groups: list[list[Statement]], connection: sqlite3.Connection) -> None:
    """All statements, or none."""
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        for group in groups:
            for statement in group:
                connection.execute(statement.query, statement.values)
