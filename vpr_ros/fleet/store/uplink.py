"""Pushes a map while it grows, on a thread of its own, so that detection never waits for a link."""

import logging
import threading
import time

from vpr_ros.core.errors import ConfigError, MapError, StoreError, one_line
from vpr_ros.fleet.store import schema
from vpr_ros.fleet.store.connection import Connection, connected, silence
from vpr_ros.fleet.store.push import Push
from vpr_ros.maps.map_file import MapFile

_PUSH_EVERY_S = 1.0
_RETRY_EVERY_S = 2.0
_LAST_PUSH_S = 10.0  # What is left after this long waits in the file for the next start.
_USUAL_BACKLOG = 100  # keyframes. A link that keeps up leaves those of a second or two.
_log = logging.getLogger(__name__)


def check_store(address: str, signature: dict[str, str]) -> None:
    """Refuses a store that cannot be used. One that cannot be reached now may be later."""
    schema.check_searchable(signature)
    try:
        with connected(address) as connection:
            if schema.exists(connection):
                schema.read_signature(connection, signature)
    except StoreError:
        return
    except MapError as error:
        raise ConfigError(f"parameter store: {error}") from error


class Uplink:
    def __init__(self, address: str, file: MapFile) -> None:
        self._failure = ""  # of the latest attempt
        self._connection: Connection | None = None
        self._address = address
        self._file = file
        self._push: Push | None = None
        self._closing = threading.Event()
        self._deadline_s = float("inf")
        self._thread = threading.Thread(target=self._run, name="uplink", daemon=True)
        self._thread.start()

    @property
    def problem(self) -> str:
        """Why the map is not reaching the store, and how much of it waits. It never waits."""
        cause = self._failure or silence(self._connection)
        waiting = self.waiting_keyframes
        if not cause and waiting > _USUAL_BACKLOG:
            return f"{waiting} keyframes wait to be pushed"
        return cause and f"the map is not being pushed, and {waiting} keyframes wait: {cause}"

    @property
    def waiting_keyframes(self) -> int:
        """Those that the store is not known to have."""
        push = self._push
        return len(self._file.keyframes) - (push.done_keyframes if push else 0)

    def _run(self) -> None:
        while True:
            is_last = self._closing.is_set()
            try:
                self._keep_pushing()
                return
            except Exception as error:  # The thread must outlive any of them.
                is_news = not self._failure
                self._failure = one_line(error)
                if is_news:
                    _log.warning("%s", self.problem)
            if is_last:
                return
            self._closing.wait(_RETRY_EVERY_S)

    def _keep_pushing(self) -> None:
        with connected(self._address) as connection:
            self._connection = connection
            self._push = Push(connection, self._file)
            while True:
                is_last = self._closing.is_set()
                self._push.catch_up(should_stop=lambda: time.monotonic() > self._deadline_s)
                self._failure = ""
                if is_last:
                    return
                self._closing.wait(_PUSH_EVERY_S)

    def close(self) -> None:
        """Call this before the file is closed."""
        self._file.database.commit()
        self._deadline_s = time.monotonic() + _LAST_PUSH_S
        self._closing.set()
        self._thread.join(_LAST_PUSH_S)
        if self.problem or self.waiting_keyframes:
            _log.warning(
                "The store may lack the end of this map. The next start or `vpr map push` sends it."
            )
