"""The exchange between robots. A receiver asks again for whatever it lacks, so lost messages only cost time."""

import array
import hashlib
import json
import math
import secrets
import time
from collections import Counter, OrderedDict, deque
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from rclpy.node import Node
from rclpy.serialization import serialize_message

import vpr_ros.msg as msg
from vpr_ros.apps.fleet import WINDOW, Digest, Fleet, Peer
from vpr_ros.core.errors import BadMessage
from vpr_ros.core.keyframe import Keyframe, Session
from vpr_ros.features.appearance import DESCRIPTOR_SIZE
from vpr_ros.features.local import CODE_BYTES
from vpr_ros.features.view import View
from vpr_ros.loop_detector import LoopDetector
from vpr_ros.nodes import conversions
from vpr_ros.nodes.runtime import steady_timer
from vpr_ros.nodes.worker import Worker

_ASK_AGAIN_S = 2.0
_MAX_PEERS = 64
_REMEMBERED_CLOSURES = 100_000


class FleetLink:
    """Callbacks only queue messages; everything else runs on the pipeline's thread."""

    def __init__(self, node: Node, detector: LoopDetector, worker: Worker, closures: Any) -> None:
        self._node, self._worker, self._closures = node, worker, closures
        self._places, self._fleet = detector.places, Fleet(detector.config, detector.places)
        self._code_bytes = CODE_BYTES[detector.config.local_features]
        self._signature = hashlib.sha256(
            json.dumps(sorted(self._places.file.signature.items())).encode()
        ).hexdigest()[:16]
        self._uid, self._announced = secrets.randbits(63), len(self._places.viewed)
        self._peers: OrderedDict[int, Peer] = OrderedDict()
        self._asked: dict[tuple[int, int, int], float] = {}
        self._published: OrderedDict[tuple[tuple[int, int], int], None] = OrderedDict()
        self._inbox: deque[Callable[[], None]] = deque(maxlen=500)
        self._counts = Counter({"fleet_malformed": 0, "fleet_bytes_sent": 0, "fleet_views_sent": 0})
        topics = {
            "digests": (msg.FleetDigest, self._on_digest),
            "requests": (msg.FleetRequest, self._on_request),
            "views": (msg.FleetView, self._on_view),
            "closures": (msg.LoopClosure, self._on_closure),
        }
        prefix = detector.config.fleet_topic.rstrip("/")
        self._out = {
            name: node.create_publisher(kind, f"{prefix}/{name}", 100)
            for name, (kind, _) in topics.items()
        }
        self._in = [
            node.create_subscription(kind, f"{prefix}/{name}", partial(self._enqueue, handle), 100)
            for name, (kind, handle) in topics.items()
        ]
        self._timer = steady_timer(
            node, 1.0, partial(self._enqueue, lambda _: self._send_digests(0, 0), None)
        )

    def statistics(self) -> dict[str, object]:
        per_keyframe = self._counts["fleet_bytes_sent"] // max(len(self._places.viewed), 1)
        return {
            **self._counts,
            "fleet_peers": len(self._peers),
            "fleet_bytes_per_keyframe": per_keyframe,
        }

    def announce_new(self) -> None:
        if self._announced < len(self._places.viewed):
            self._send_digests(self._announced, WINDOW)
            self._announced = len(self._places.viewed)

    def _enqueue(self, handle: Callable[[Any], None], message: Any) -> None:
        self._inbox.append(partial(handle, message))
        self._worker.submit(self._work)

    def _work(self) -> None:
        for _ in range(len(self._inbox)):
            try:
                self._inbox.popleft()()
            except (BadMessage, ValueError):
                self._counts["fleet_malformed"] += 1
        now = time.monotonic()
        self._asked = {
            request: then for request, then in self._asked.items() if now - then < _ASK_AGAIN_S
        }
        for uid, peer in self._peers.items():
            before = peer.next_row
            progress = self._fleet.advance(peer)
            for closure in progress.closures:
                if self._publish_once(
                    message := conversions.closure_message(closure, self._places.topology)
                ):
                    self._send("closures", message)
            for row in progress.wanted_rows:
                self._ask(uid, msg.FleetRequest.VIEW, row)
            if peer.next_row < peer.total and peer.next_row not in peer.digests:
                self._ask(uid, msg.FleetRequest.DIGESTS, peer.next_row)
            elif peer.next_row > before:
                self._worker.submit(self._work)  # The robot's own frames get their turn in between.

    def _send(self, topic: str, message: Any) -> None:
        data = serialize_message(message)
        self._counts["fleet_bytes_sent"] += len(data)
        self._out[topic].publish(data)

    def _ask(self, target: int, kind: int, row: int) -> None:
        if (target, kind, row) not in self._asked:
            self._asked[target, kind, row] = time.monotonic()
            self._send("requests", msg.FleetRequest(target=target, kind=kind, row=row))

    def _send_digests(self, first: int, count: int) -> None:
        digest = msg.FleetDigest(
            sender=self._uid,
            signature=self._signature,
            total=len(self._places.viewed),
            first_row=first,
        )
        for k in self._places.viewed[first : first + count]:
            entry = msg.FleetKeyframe(
                id=conversions.keyframe_id(k), frame_id=k.frame_id, travel=k.travel
            )
            entry.descriptor = array.array("b", self._places.file.descriptor_bytes(k))
            digest.keyframes.append(entry)
        self._send("digests", digest)

    def _on_request(self, request: Any) -> None:
        if request.target != self._uid:
            return
        if request.row >= len(self._places.viewed) or request.kind not in (
            request.DIGESTS,
            request.VIEW,
        ):
            raise BadMessage("no such row")
        if request.kind == request.DIGESTS:
            self._send_digests(request.row, WINDOW)
            return
        keyframe = self._places.viewed[request.row]
        view = msg.FleetView(
            sender=self._uid,
            row=request.row,
            keyframe=conversions.keyframe_message(keyframe, self._places.topology),
        )
        view.data = array.array("B", self._places.file.view_bytes(keyframe))
        self._counts["fleet_views_sent"] += 1
        self._send("views", view)

    def _on_digest(self, digest: Any) -> None:
        if digest.sender == self._uid:
            return
        if digest.signature != self._signature:
            self._counts["fleet_other_descriptors"] += 1
            return
        entries = digest.keyframes
        if digest.first_row + len(entries) > digest.total or not all(
            len(entry.descriptor) == DESCRIPTOR_SIZE and math.isfinite(entry.travel)
            for entry in entries
        ):
            raise BadMessage("malformed digest")
        peer = self._peers[digest.sender] = self._peers.pop(digest.sender, Peer())
        if len(self._peers) > _MAX_PEERS:
            self._peers.popitem(last=False)
        peer.total = digest.total
        for row, entry in enumerate(entries, digest.first_row):
            if peer.next_row <= row < peer.next_row + WINDOW and row not in peer.digests:
                name = entry.id
                session, stamp_ns = (
                    Session(name.session, name.session_uid, name.robot),
                    conversions.to_ns(name.stamp),
                )
                keyframe = Keyframe(
                    name.keyframe, session, name.camera, entry.frame_id, stamp_ns, entry.travel
                )
                peer.digests[row] = Digest(keyframe, np.array(entry.descriptor, np.int8))

    def _on_view(self, message: Any) -> None:
        peer = self._peers.get(message.sender)
        if peer is None or message.row not in peer.digests:
            return
        digest = peer.digests[message.row]
        view = View.from_bytes(message.data.tobytes())
        if (
            view.patches is None
            or view.features.points["code"].shape[1] != self._code_bytes
            or not view.is_sane()
        ):
            raise BadMessage("malformed view")
        keyframe = digest.keyframe
        if message.keyframe.has_mounting:
            mounting = conversions.to_matrix(message.keyframe.base_t_camera)
            keyframe = replace(keyframe, base_T_camera=mounting)
        peer.digests[message.row] = replace(digest, keyframe=keyframe, view=view)

    def _on_closure(self, closure: Any) -> None:
        """One that another robot found: pass it on if it concerns this robot."""
        sessions = {session.uid for session in self._places.file.sessions}
        if {closure.query.id.session_uid, closure.match.id.session_uid} & sessions:
            pose, covariance = conversions.to_matrices(closure.match_t_query)
            if closure.pose_kind > closure.POSE_METRIC or not (
                np.isfinite(pose).all() and np.isfinite(covariance).all()
            ):
                raise BadMessage("malformed closure")
            self._publish_once(closure)

    def _publish_once(self, closure: Any) -> bool:
        """Both robots may find the same closure."""
        key = conversions.key_of(closure.query.id), closure.match.id.session_uid
        if key in self._published:
            return False
        self._published[key] = None
        if len(self._published) > _REMEMBERED_CLOSURES:
            self._published.popitem(last=False)
        self._closures.publish(closure)
        return True

    def destroy(self) -> None:
        self._node.destroy_timer(self._timer)
        for subscription in self._in:
            self._node.destroy_subscription(subscription)
        for publisher in self._out.values():
            self._node.destroy_publisher(publisher)
