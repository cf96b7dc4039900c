"""The exchange between robots.

A receiver asks again for whatever it lacks, so lost messages only cost time.
"""

import array
import secrets
import time
from collections import Counter, OrderedDict, deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from rclpy.node import Node
from rclpy.serialization import serialize_message

import vpr_ros.msg as msg
from vpr_ros.core.closure import Closure
from vpr_ros.core.errors import BadMessage
from vpr_ros.features.local import CODE_BYTES
from vpr_ros.fleet.exchange import WINDOW, Fleet, Peer
from vpr_ros.loop_detector import LoopDetector
from vpr_ros.nodes.common import conversions, qos
from vpr_ros.nodes.common.runtime import steady_timer
from vpr_ros.nodes.loop_closure import fleet_messages
from vpr_ros.nodes.loop_closure.fleet_ledger import Ledger
from vpr_ros.nodes.loop_closure.outputs import Outputs
from vpr_ros.nodes.loop_closure.worker import Worker

_HEARTBEAT_S = 1.0  # An empty digest this often tells newcomers how many keyframes there are.
_ASK_AGAIN_S = 2.0  # A request without an answer for this long is taken to be lost.

# These bound the memory that other robots can take up.
_MAX_PEERS = 64
_MAX_MAP_POSES = 5000
_MAX_WAITING_MESSAGES = 500


@dataclass(frozen=True)
class _Request:
    target: int  # the uid of the robot that is asked
    kind: int
    row: int


class FleetLink:
    """Callbacks only queue messages; everything else runs on the worker's thread."""

    def __init__(
        self, node: Node, detector: LoopDetector, worker: Worker, outputs: Outputs
    ) -> None:
        self._node = node
        self._worker = worker
        self._outputs = outputs
        self._places = detector.places
        self._fleet = Fleet(detector.config, detector.places)

        self._code_bytes = CODE_BYTES[detector.config.local_features]
        self._signature = fleet_messages.signature(self._places.file)
        self._uid = secrets.randbits(63)
        self._announced = len(self._places.viewed)

        self._peers: OrderedDict[int, Peer] = OrderedDict()  # by uid; the last heard comes last
        self._asked_s: dict[_Request, float] = {}
        self._peers_map_poses: OrderedDict[tuple[int, int], Any] = OrderedDict()  # by keyframe
        self._ledger = Ledger()
        self._inbox: deque[Callable[[], None]] = deque(maxlen=_MAX_WAITING_MESSAGES)
        self._counts = Counter({"fleet_malformed": 0, "fleet_bytes_sent": 0, "fleet_views_sent": 0})

        self._prefix = detector.config.fleet_topic.rstrip("/")
        self._publishers: dict[str, Any] = {}
        self._subscriptions: list[Any] = []
        self._join("digests", msg.FleetDigest, self._on_digest)
        self._join("requests", msg.FleetRequest, self._on_request)
        self._join("views", msg.FleetView, self._on_view)
        self._join("closures", msg.LoopClosure, self._on_closure)
        self._join("retractions", msg.LoopClosure, self._on_retraction)
        outputs.history.peers = self._peers_histories
        self._timer = steady_timer(node, _HEARTBEAT_S, partial(self._enqueue, self._send_heartbeat))

    def _join(self, name: str, kind: Any, handle: Callable[[Any], None]) -> None:
        """Publish on one of the fleet's topics, and listen to it."""

        def receive(message: Any) -> None:
            self._enqueue(partial(handle, message))

        topic = f"{self._prefix}/{name}"
        self._publishers[name] = self._node.create_publisher(kind, topic, qos.STREAM_QUEUE)
        subscription = self._node.create_subscription(kind, topic, receive, qos.STREAM_QUEUE)
        self._subscriptions.append(subscription)

    def statistics(self) -> dict[str, object]:
        per_keyframe = self._counts["fleet_bytes_sent"] // max(len(self._places.viewed), 1)
        return {
            **self._counts,
            "fleet_peers": len(self._peers),
            "fleet_bytes_per_keyframe": per_keyframe,
        }

    def _peers_histories(self) -> list[str]:
        return [peer.history_service for peer in list(self._peers.values())]

    def announce_new(self) -> None:
        if self._announced < len(self._places.viewed):
            self._send_digests(self._announced, WINDOW)
            self._announced = len(self._places.viewed)

    def _enqueue(self, task: Callable[[], None]) -> None:
        self._inbox.append(task)
        self._worker.submit(self._work)

    def _work(self) -> None:
        for _ in range(len(self._inbox)):
            try:
                task = self._inbox.popleft()
                task()
            except (BadMessage, ValueError):
                self._counts["fleet_malformed"] += 1

        now = time.monotonic()
        self._asked_s = {
            request: then for request, then in self._asked_s.items() if now - then < _ASK_AGAIN_S
        }
        for uid, peer in self._peers.items():
            self._advance(uid, peer)

    def _advance(self, uid: int, peer: Peer) -> None:
        """Match a peer's next keyframe, and ask for what it takes to go on."""
        row_before = peer.next_row
        progress = self._fleet.advance(peer)
        for closure in progress.retractions:
            message = self._closure_message(closure)
            self._retract_once(message)
            self._send("retractions", message)
        for closure in progress.closures:
            message = self._closure_message(closure)
            if self._publish_once(message):
                self._send("closures", message)

        for row in progress.wanted_rows:
            self._ask(_Request(uid, msg.FleetRequest.VIEW, row))
        if peer.next_row < peer.total and peer.next_row not in peer.digests:
            self._ask(_Request(uid, msg.FleetRequest.DIGESTS, peer.next_row))
        elif peer.next_row > row_before:
            self._worker.submit(self._work)  # The robot's own frames get their turn in between.

    def _closure_message(self, closure: Closure) -> Any:
        message = conversions.closure_message(closure, self._places.topology)
        message.between_robots = True
        for end in (message.query, message.match):
            told = self._peers_map_poses.get(conversions.key_of(end.id))
            if told and not end.has_map_pose:
                end.has_map_pose = True
                end.map_t_camera = told
        return message

    def _send(self, topic: str, message: Any) -> None:
        data = serialize_message(message)
        self._counts["fleet_bytes_sent"] += len(data)
        self._publishers[topic].publish(data)

    def _ask(self, request: _Request) -> None:
        if request in self._asked_s:
            return
        self._asked_s[request] = time.monotonic()
        message = msg.FleetRequest(target=request.target, kind=request.kind, row=request.row)
        self._send("requests", message)

    def _send_heartbeat(self) -> None:
        self._send_digests(first=0, count=0)

    def _send_digests(self, first: int, count: int) -> None:
        digest = msg.FleetDigest(
            sender=self._uid,
            signature=self._signature,
            total=len(self._places.viewed),
            first_row=first,
            history_service=self._outputs.history.service_name,
        )
        for keyframe in self._places.viewed[first : first + count]:
            digest.keyframes.append(fleet_messages.digest_entry(keyframe, self._places.file))
        self._send("digests", digest)

    def _send_view(self, row: int) -> None:
        keyframe = self._places.viewed[row]
        view = msg.FleetView(
            sender=self._uid,
            row=row,
            keyframe=conversions.keyframe_message(keyframe, self._places.topology),
        )
        view.data = array.array("B", self._places.file.view_bytes(keyframe))
        self._counts["fleet_views_sent"] += 1
        self._send("views", view)

    def _on_request(self, request: Any) -> None:
        if request.target != self._uid:
            return
        is_known_kind = request.kind in (request.DIGESTS, request.VIEW)
        if request.row >= len(self._places.viewed) or not is_known_kind:
            raise BadMessage("no such row")

        if request.kind == request.DIGESTS:
            self._send_digests(request.row, WINDOW)
        else:
            self._send_view(request.row)

    def _on_digest(self, digest: Any) -> None:
        if digest.sender == self._uid:
            return
        if digest.signature != self._signature:
            self._counts["fleet_other_descriptors"] += 1
            return
        fleet_messages.check_digest(digest)

        peer = self._peers.setdefault(digest.sender, Peer())
        self._peers.move_to_end(digest.sender)
        if len(self._peers) > _MAX_PEERS:
            self._peers.popitem(last=False)

        peer.total = digest.total
        peer.history_service = digest.history_service
        window = range(peer.next_row, peer.next_row + WINDOW)
        for row, entry in enumerate(digest.keyframes, digest.first_row):
            if row in window and row not in peer.digests:
                peer.digests[row] = fleet_messages.read_entry(entry)

    def _on_view(self, message: Any) -> None:
        peer = self._peers.get(message.sender)
        if peer is None or message.row not in peer.digests:
            return
        if message.keyframe.has_map_pose:
            key = conversions.key_of(message.keyframe.id)
            self._peers_map_poses[key] = message.keyframe.map_t_camera
            if len(self._peers_map_poses) > _MAX_MAP_POSES:
                self._peers_map_poses.popitem(last=False)
        digest = peer.digests[message.row]
        peer.digests[message.row] = fleet_messages.with_view(digest, message, self._code_bytes)

    def _on_closure(self, closure: Any) -> None:
        """One that another robot found: pass it on if it concerns this robot."""
        if self._is_about_own_map(closure):
            fleet_messages.check_closure(closure)
            self._publish_once(closure)

    def _on_retraction(self, closure: Any) -> None:
        if self._is_about_own_map(closure):
            fleet_messages.check_closure(closure)
            self._retract_once(closure)

    def _is_about_own_map(self, closure: Any) -> bool:
        own_uids = {session.uid for session in self._places.file.sessions}
        return closure.query.id.session_uid in own_uids or closure.match.id.session_uid in own_uids

    def _publish_once(self, closure: Any) -> bool:
        """Returns whether it was new."""
        is_new = self._ledger.admit(closure)
        if is_new:
            self._outputs.publish_closure(closure)
        return is_new

    def _retract_once(self, closure: Any) -> None:
        if self._ledger.retract(closure):
            self._outputs.retract(closure)

    def destroy(self) -> None:
        self._outputs.history.peers = list
        self._node.destroy_timer(self._timer)
        for subscription in self._subscriptions:
            self._node.destroy_subscription(subscription)
        for publisher in self._publishers.values():
            self._node.destroy_publisher(publisher)
