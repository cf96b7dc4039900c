"""A connection for reading that comes back after it was lost."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from vpr_ros.store import schema, search
from vpr_ros.store.connection import Connection, connect, reporting

_TIMEOUT = "SET statement_timeout = '10s'"  # Nothing that a frame asks for should take this long.


class Link:
    def __init__(self, address: str, signature: Mapping[str, str]) -> None:
        self._address = address
        self._signature = signature
        self._connection: Connection | None = None

    @contextmanager
    def open(self) -> Iterator[Connection]:
        """Raises MapError. After any error, the next call connects anew."""
        try:
            with reporting(self._address):
                if self._connection is None:
                    self._connection = connect(self._address)
                    self._connection.execute(_TIMEOUT)
                    schema.read_signature(self._connection, self._signature)
                    search.prepare(self._connection)
                yield self._connection
        except BaseException:
            self.close()
            raise

    def read(self, query: str, **values: Any) -> list[tuple]:
        with self.open() as connection:
            return connection.execute(query, values, binary=True).fetchall()

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None
