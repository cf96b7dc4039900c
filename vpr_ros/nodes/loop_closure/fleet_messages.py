"""Writes the messages that robots exchange, and checks and reads those of other robots."""

import array
import hashlib
import json
import math
from dataclasses import replace
from typing import Any

import numpy as np

import vpr_ros.msg as msg
from vpr_ros.core.errors import BadMessage
from vpr_ros.core.keyframe import Keyframe, Session
from vpr_ros.features.appearance import DESCRIPTOR_SIZE
from vpr_ros.features.view import View
from vpr_ros.fleet.exchange import Digest
from vpr_ros.maps.map_file import MapFile
from vpr_ros.nodes.common import conversions

_SIGNATURE_DIGITS = 16  # 64 bits, too many to agree by chance


def signature(file: MapFile) -> str:
    """Equal for two maps if their descriptors can be compared."""
    text = json.dumps(sorted(file.signature.items()))
    return hashlib.sha256(text.encode()).hexdigest()[:_SIGNATURE_DIGITS]


def digest_entry(keyframe: Keyframe, file: MapFile) -> Any:
    entry = msg.FleetKeyframe(
        id=conversions.keyframe_id(keyframe),
        frame_id=keyframe.frame_id,
        zone=keyframe.zone,
        travel=keyframe.travel,
    )
    # Zeros stand for a view that the map has dropped.
    descriptor = file.descriptor_bytes(keyframe) or bytes(DESCRIPTOR_SIZE)
    entry.descriptor = array.array("b", descriptor)
    return entry


def check_digest(message: Any) -> None:
    if message.first_row + len(message.keyframes) > message.total:
        raise BadMessage("malformed digest")
    for entry in message.keyframes:
        if len(entry.descriptor) != DESCRIPTOR_SIZE or not math.isfinite(entry.travel):
            raise BadMessage("malformed digest")


def read_entry(entry: Any) -> Digest:
    identity = entry.id
    keyframe = Keyframe(
        id=identity.keyframe,
        session=Session(identity.session, identity.session_uid, identity.robot),
        camera=identity.camera,
        frame_id=entry.frame_id,
        stamp_ns=conversions.to_ns(identity.stamp),
        travel=entry.travel,
        zone=entry.zone,
    )
    descriptor = np.array(entry.descriptor, np.int8)
    return Digest(keyframe, descriptor, is_dropped=not descriptor.any())


def with_view(digest: Digest, message: Any, code_bytes: int) -> Digest:
    """Add what a FleetView brings. Its local descriptors must be `code_bytes` long."""
    if not message.data:
        return replace(digest, is_dropped=True)
    view = View.from_bytes(message.data.tobytes())
    codes = view.features.points["code"]
    if view.patches is None or codes.shape[1] != code_bytes or not view.is_sane():
        raise BadMessage("malformed view")

    keyframe = digest.keyframe
    if message.keyframe.has_mounting:
        mounting = conversions.to_matrix(message.keyframe.base_t_camera)
        keyframe = replace(keyframe, base_T_camera=mounting)
    return replace(digest, keyframe=keyframe, view=view)


def check_closure(closure: Any) -> None:
    pose, covariance = conversions.to_matrices(closure.match_t_query)
    is_finite = np.isfinite(pose).all() and np.isfinite(covariance).all()
    if closure.pose_kind >= len(conversions.POSE_KINDS) or not is_finite:
        raise BadMessage("malformed closure")
