"""Keeps what the detector has published for back ends, and serves it to one that starts late."""

import secrets
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rclpy.node import Node
from rclpy.serialization import deserialize_message, serialize_message

import vpr_ros.msg as msg
from vpr_ros.srv import GraphHistory

_PAGE = 300  # messages: about 200 KB, which holds up the node's callbacks for some 30 ms
# A map that is only read does not grow, so its history must not either. This is about 100 MB.
_MOST_WHILE_LOCALIZING = 100_000
_KINDS = {"keyframes": msg.Keyframe, "closures": msg.LoopClosure, "retractions": msg.LoopClosure}


@dataclass(frozen=True, slots=True)
class _Entry:
    field: str  # of the reply
    data: bytes  # A message takes ten times as much memory.


class History:
    def __init__(self, node: Node, is_localizing: bool) -> None:
        self.peers: Callable[[], list[str]] = list
        self._node = node
        self._is_bounded = is_localizing
        self._run = secrets.randbits(63)
        self._lock = threading.Lock()
        self._entries: list[_Entry] = []
        self._forgotten = 0
        self._service = node.create_service(GraphHistory, "~/graph_history", self._on_request)
        self.service_name: str = node.resolve_service_name("~/graph_history")

    def publish(self, field: str, publisher: Any, message: Any) -> None:
        """`field` names the list of the reply that the message belongs in."""
        data = serialize_message(message)
        with self._lock:
            self._entries.append(_Entry(field, data))
            if self._is_bounded and len(self._entries) > _MOST_WHILE_LOCALIZING:
                del self._entries[:_PAGE]
                self._forgotten += _PAGE
        publisher.publish(data)

    def _on_request(self, request: Any, response: Any) -> Any:
        with self._lock:
            first = request.first if request.run == self._run else 0
            start = min(max(first - self._forgotten, 0), len(self._entries))
            page = self._entries[start : start + _PAGE]
            response.next = self._forgotten + start + len(page)
            response.is_complete = start + len(page) == len(self._entries)

        response.run = self._run
        response.peers = self.peers()
        for entry in page:
            message = deserialize_message(entry.data, _KINDS[entry.field])
            getattr(response, entry.field).append(message)
        return response

    def destroy(self) -> None:
        self._node.destroy_service(self._service)
