"""A connection for reading that comes back after it was lost."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from vpr_ros.core.errors import StoreError, VprError
from vpr_ros.fleet.store import schema, search
from vpr_ros.fleet.store.connection import Connection, connect, reporting, silence

T = TypeVar("T")

_PATIENCE_S = 10.0  # Nothing that a frame asks for should take this long.


class Link:
    def __init__(self, address: str, signature: Mapping[str, str]) -> None:
        self._address = address
        self._signature = signature
        self._connection: Connection | None = None
        self._failure = ""  # of the latest call

    @property
    def problem(self) -> str:
        """Why the store is not answering, or else empty. It never waits."""
        return self._failure or silence(self._connection)

    def ask(self, question: Callable[[Connection], T]) -> T:
        """Raises MapError. A connection that was dropped since the last call is made anew."""
        earlier = self._connection
        try:
            return self._attempt(question)
        except StoreError:
            if earlier is None or not earlier.was_dropped:
                raise
        return self._attempt(question)

    def read(self, query: str, **values: Any) -> list[tuple]:
        return self.ask(
            lambda connection: connection.execute(query, values, binary=True).fetchall()
        )

    def _attempt(self, question: Callable[[Connection], T]) -> T:
        try:
            with reporting(self._address):
                answer = question(self._connection or self._connect())
        except BaseException as error:
            self.close()
            self._failure = str(error) if isinstance(error, VprError) else ""
            raise
        self._failure = ""
        return answer

    def _connect(self) -> Connection:
        self._connection = connect(self._address, _PATIENCE_S)
        schema.read_signature(self._connection, self._signature)
        search.prepare(self._connection)
        return self._connection

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None
