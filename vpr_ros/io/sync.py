"""Pairs each image with what the other sensors measured at its stamp. Not thread-safe."""

import math
from collections import Counter
from collections.abc import Collection
from functools import partial
from typing import Any

import numpy as np

from vpr_ros.core import transforms
from vpr_ros.core.camera import Calibration
from vpr_ros.core.errors import BadMessage
from vpr_ros.core.frame import Fix, Frame
from vpr_ros.io.images import decode_depth, decode_image
from vpr_ros.io.tf_tree import TfTree, frame_name
from vpr_ros.io.timeline import PoseTimeline, Timeline, pose_values, stamp_ns

__all__ = ["Synchronizer", "is_rectified", "stamp_ns"]

ROLES = (
    "camera_info",
    "depth",
    "right_image",
    "right_camera_info",
    "odom",
    "tf",
    "tf_static",
    "fix",
)
FIX_TOLERANCE_NS = (
    10**9
)  # receivers report about once a second, and the position is only a coarse one
UNKNOWN_FIX_SIGMA_M = 10.0


def is_rectified(topic: str) -> bool:
    return any(part.startswith("image_rect") for part in topic.split("/"))


class Synchronizer:
    def __init__(
        self,
        tolerance_s: float,
        rectified: dict[int, bool],
        base_frame: str = "",
        base_T_camera: np.ndarray | None = None,
    ) -> None:
        self.odom_frame = ""
        self.base_frame = frame_name(base_frame)
        self.counts: Counter[str] = Counter()
        self.problems: dict[str, str] = {}  # by role; an entry goes when its stream works again
        self._tolerance_ns = round(tolerance_s * 1e9)
        self._rectified = rectified
        self._base_T_camera = base_T_camera
        self._calibrations: dict[tuple[str, int], Calibration | None] = {}
        self._images: dict[str, Timeline[Any]] = {
            "depth": Timeline(30),
            "right_image": Timeline(30),
        }
        self._odometry = PoseTimeline(4000)
        self._fixes: Timeline[Fix] = Timeline(200)
        self._tf = TfTree()

    def add(self, role: str, msg: Any, camera: int = 0) -> None:
        if role not in ROLES:
            raise ValueError(f"unknown role {role!r}")
        try:
            if role in self._images:
                self._images[role].add(stamp_ns(msg.header), msg)
            elif role == "odom":
                self._add_odometry(msg)
            elif role == "fix":
                self._add_fix(msg)
            elif role in ("tf", "tf_static"):
                self._tf.add(msg, static=role == "tf_static")
            else:
                self._add_calibration(role, msg, camera)
        except (BadMessage, AttributeError, TypeError, ValueError, IndexError) as error:
            self.reject(role, str(error))

    def reject(self, role: str, cause: str) -> None:
        """Count a malformed message."""
        self._fail(role, f"bad_{role}", cause)

    def missing(self, image_msg: Any, expected: Collection[str], camera: int = 0) -> set[str]:
        """The expected roles that could still arrive for this image, but have not."""
        stamp = stamp_ns(image_msg.header)

        def is_settled(role: str) -> bool:
            if role in ("depth", "right_image", "right_camera_info") and camera:
                return True
            if role in ("camera_info", "right_camera_info"):
                return (role, camera) in self._calibrations
            if role in ("tf", "tf_static"):
                return (
                    not self.base_frame
                    or self._mounting(image_msg.header.frame_id, stamp, camera) is not None
                )
            if not stamp:
                return True
            if role == "fix":
                return (
                    self._fixes.reached(stamp)
                    or self._fixes.nearest(stamp, FIX_TOLERANCE_NS) is not None
                )
            if role == "odom":
                return self._odometry.reached(stamp)
            return self._images[role].reached(stamp, self._tolerance_ns)

        return {role for role in expected if not is_settled(role)}

    def frame(self, image_msg: Any, camera: int = 0, arrival_ns: int = 0) -> Frame:
        stamp, frame_id = stamp_ns(image_msg.header), frame_name(image_msg.header.frame_id)
        if not stamp:
            stamp = arrival_ns
            self._fail(
                "image", "zero_stamp", "the image's stamp is zero, so its time of arrival is used"
            )
        depth = None if camera else self._registered_depth(frame_id, stamp)
        right = None if camera else self._paired("right_image", stamp)
        odom_T_base = self._odometry.pose_at(stamp, self._tolerance_ns)
        self._check_pairing("odom", self._odometry, odom_T_base, stamp)
        fix = self._fixes.nearest(stamp, FIX_TOLERANCE_NS)
        self._check_pairing("fix", self._fixes, fix, stamp)
        base_T_camera = self._mounting(frame_id, stamp, camera)
        if base_T_camera is not None:
            self.problems.pop("tf_static", None)
        elif self.base_frame:
            self._fail(
                "tf_static",
                "no_mounting",
                f"tf has no transform from {self.base_frame!r} to {frame_id!r}",
            )
        return Frame(
            stamp_ns=stamp,
            image=partial(decode_image, image_msg),
            camera=camera,
            frame_id=frame_id,
            calibration=self._calibrations.get(("camera_info", camera)),
            depth=None if depth is None else partial(decode_depth, depth),
            right_image=None if right is None else partial(decode_image, right),
            right_calibration=self._calibrations.get(("right_camera_info", camera)),
            odom_T_base=odom_T_base,
            base_T_camera=base_T_camera,
            fix=fix,
        )

    def _add_calibration(self, role: str, msg: Any, camera: int) -> None:
        self._calibrations.setdefault((role, camera), None)  # even a bad one ends the wait
        calibration = Calibration.from_camera_info(msg, self._rectified.get(camera, False))
        self._calibrations[role, camera] = calibration
        if calibration is None:
            self._fail(role, f"uncalibrated_{role}", "the camera is not calibrated (K[0] is 0)")
        else:
            self.problems.pop(role, None)

    def _add_odometry(self, msg: Any) -> None:
        values = pose_values(msg.pose.pose.position, msg.pose.pose.orientation)
        frames = frame_name(msg.header.frame_id), frame_name(msg.child_frame_id) or self.base_frame
        if frames != (self.odom_frame, self.base_frame):
            self._odometry.clear()
            self.odom_frame, self.base_frame = frames
        self._odometry.add(stamp_ns(msg.header), values)

    def _add_fix(self, msg: Any) -> None:
        if msg.status.status < 0:
            self._fail("fix", "no_fix", "the receiver has no fix")
            return
        if not (abs(msg.latitude) <= 90 and abs(msg.longitude) <= 360):
            raise BadMessage(
                f"latitude {msg.latitude} and longitude {msg.longitude} are not on Earth"
            )
        variance = max(msg.position_covariance[0], msg.position_covariance[4])
        known = msg.position_covariance_type and 0 < variance < math.inf
        sigma_m = math.sqrt(variance) if known else UNKNOWN_FIX_SIGMA_M
        self._fixes.add(
            stamp_ns(msg.header), Fix(float(msg.latitude), float(msg.longitude), sigma_m)
        )

    def _mounting(self, frame_id: str, stamp: int, camera: int) -> np.ndarray | None:
        if camera == 0 and self._base_T_camera is not None:
            return self._base_T_camera
        return self._tf.lookup(self.base_frame, frame_id, stamp, self._tolerance_ns)

    def _paired(self, role: str, stamp: int) -> Any:
        msg = self._images[role].nearest(stamp, self._tolerance_ns)
        self._check_pairing(role, self._images[role], msg, stamp)
        return msg

    def _registered_depth(self, frame_id: str, stamp: int) -> Any:
        msg = self._paired("depth", stamp)
        if (
            msg is None
            or not frame_id
            or (own := frame_name(msg.header.frame_id)) in ("", frame_id)
        ):
            return msg
        offset = self._tf.lookup(frame_id, own, stamp, self._tolerance_ns)
        if (
            offset is not None
            and transforms.distance_m(offset) < 0.003
            and transforms.angle_rad(offset) < 0.003
        ):
            return msg
        cause = f"depth is in frame {own!r}, which tf does not put at {frame_id!r}: use depth registered to the image"
        self._fail("depth", "unregistered_depth", cause)
        return None

    def _check_pairing(self, role: str, timeline: Timeline[Any], found: object, stamp: int) -> None:
        if found is not None:
            self.problems.pop(role, None)
        elif timeline.stamps:
            offset_s = min((other - stamp for other in timeline.stamps), key=abs) / 1e9
            self._fail(
                role,
                f"unpaired_{role}",
                f"the nearest {role} is {offset_s:+.3f} s from the image's stamp",
            )

    def _fail(self, role: str, counter: str, cause: str) -> None:
        self.counts[counter] += 1
        self.problems[role] = cause
