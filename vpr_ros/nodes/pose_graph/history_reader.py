"""Follows one detector's history, page by page."""

import time
from collections.abc import Callable
from typing import Any

from rclpy.node import Node

from vpr_ros.srv import GraphHistory

_ASK_AGAIN_S = 3.0  # A request without an answer for this long is taken to be lost.
_GIVE_UP_S = 15.0  # A detector that has been silent for this long is not waited for any more.


class HistoryReader:
    def __init__(self, node: Node, service: str, on_page: Callable[[Any], None]) -> None:
        self._client = node.create_client(GraphHistory, service)
        self._on_page = on_page
        self._request = GraphHistory.Request()
        self._pending: Any = None
        self._asked_s = 0.0
        self._heard_s = time.monotonic()
        self.has_caught_up = False

    def is_worth_waiting_for(self) -> bool:
        return not self.has_caught_up and time.monotonic() < self._heard_s + _GIVE_UP_S

    def poll(self) -> None:
        if self._pending is not None:
            if time.monotonic() < self._asked_s + _ASK_AGAIN_S:
                return
            self._client.remove_pending_request(self._pending)
            self._pending = None
        if self._client.service_is_ready():
            self._asked_s = time.monotonic()
            self._pending = self._client.call_async(self._request)
            self._pending.add_done_callback(self._on_reply)

    def _on_reply(self, future: Any) -> None:
        page = future.result()
        if future is not self._pending or page is None:
            return
        self._pending = None
        self._heard_s = time.monotonic()
        self._request = GraphHistory.Request(run=page.run, first=page.next)
        self._on_page(page)
        if page.is_complete:
            self.has_caught_up = True
        else:
            self.poll()
