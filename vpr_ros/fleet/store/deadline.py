"""A connection that gives up on a silent server.

The kernel of a frozen server still answers, so no timeout of TCP or of the server would fire.
"""

import selectors
import time
from collections.abc import Generator
from contextlib import suppress
from typing import Any

import psycopg


class ImpatientConnection(psycopg.Connection):
    patience_s: float  # for which no byte may move while an answer is awaited
    was_dropped = False  # by the server or the link, as opposed to given up
    _waits_since_s: float | None = None

    @property
    def silent_s(self) -> float:
        """For how long it has been waiting now. Any thread may ask."""
        since_s = self._waits_since_s
        return 0.0 if since_s is None else time.monotonic() - since_s

    def wait(self, gen: Generator[Any, Any, Any], *_: Any, **__: Any) -> Any:
        """Every exchange of psycopg passes through here. `gen` yields what its socket must allow.

        After Ctrl-C, psycopg's own would go on waiting, for the server to cancel the statement.
        """
        try:
            events = next(gen)
            while True:
                events = gen.send(self._ready(events))
        except StopIteration as end:
            return end.value
        except KeyboardInterrupt:
            self.close()
            raise
        finally:
            self.was_dropped |= self.broken
            self._waits_since_s = None
            with suppress(psycopg.Error):  # Its own clean-up fails once the link is gone.
                gen.close()

    def _ready(self, events: int) -> int:
        self._waits_since_s = time.monotonic()
        with selectors.PollSelector() as selector:
            selector.register(self.fileno(), events)
            for _, ready in selector.select(self.patience_s):
                return ready
        self.close()
        raise psycopg.OperationalError(f"the server has not answered for {self.patience_s:.0f} s")
