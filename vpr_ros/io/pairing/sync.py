"""Pairs each image with what the other sensors measured at its stamp. Not thread-safe.

A role is what a stream is used as, such as "depth". A mounting is the camera's pose on the robot,
base_T_camera. Camera 0 is the main one.
"""

import math
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

import numpy as np

from vpr_ros.core import transforms
from vpr_ros.core.camera import Calibration
from vpr_ros.core.durations import NS_PER_S, to_ns, to_seconds
from vpr_ros.core.errors import BadMessage
from vpr_ros.core.frame import DepthSensor, Fix, Frame, StampedPose
from vpr_ros.io.images.decoding import decode_depth, decode_image
from vpr_ros.io.pairing.odometry_source import OdometryLost, OdometrySource
from vpr_ros.io.pairing.tf_tree import TfTree, frame_name
from vpr_ros.io.pairing.timeline import MAX_GAP_NS, Timeline, stamp_ns

CALIBRATION_ROLES = ("camera_info", "right_camera_info", "depth_camera_info")
PAIRED_IMAGE_ROLES = ("depth", "right_image")
CAMERA_ROLES = (*CALIBRATION_ROLES, *PAIRED_IMAGE_ROLES)  # Each camera has its own.
ROLES = (*CAMERA_ROLES, "odom", "tf", "tf_static", "fix", "zone")
# Receivers report about once a second, and the position is only a coarse one.
FIX_TOLERANCE_NS = NS_PER_S
UNKNOWN_FIX_SIGMA_M = 10.0  # assumed for a fix that comes without a covariance

# How many messages are kept for images that come late. Images are large, so few of them are.
_IMAGE_CAPACITY = 30  # one second at 30 Hz
_FIX_CAPACITY = 200  # 20 seconds at 10 Hz

# Between sparse images, odometry is handed on at this interval, so that a delay can be measured.
ODOMETRY_STEP_NS = NS_PER_S // 10

# Depth in a frame of its own counts as registered if tf puts that frame this near to the image's.
# A separate depth sensor sits further away than this.
_REGISTERED_WITHIN_M = 0.003
_REGISTERED_WITHIN_RAD = 0.003


class Synchronizer:
    """Give it the other streams' messages with `add`, and then each image with `frame`."""

    def __init__(
        self,
        tolerance_s: float,
        rectified: dict[int, bool],
        base_frame: str = "",
        mountings: Mapping[int, np.ndarray] | None = None,
        depth_scale: float = 0.0,
        odom_frame: str = "",
    ) -> None:
        """`odom_frame` is where to look for odometry on tf, while none comes by itself."""
        self.odometry = OdometrySource(base_frame, odom_frame)
        self.tf = TfTree()
        self.zone: str | None = None  # the latest, or None before the first
        self.counts: Counter[str] = Counter()  # how often each fault occurred
        self.causes: dict[str, str] = {}  # the latest of each fault
        self.problems: dict[str, str] = {}  # by role; an entry goes when its stream works again

        self._tolerance_ns = to_ns(tolerance_s)
        self._rectified = rectified
        self._mountings = mountings or {}
        self._depth_scale = depth_scale

        self._calibrations: dict[tuple[str, int], Calibration | None] = {}
        self._depth_frames: dict[int, str] = {}  # of each camera's depth_camera_info
        self._images: dict[tuple[str, int], Timeline[Any]] = defaultdict(
            partial(Timeline, _IMAGE_CAPACITY)
        )
        self._fixes: Timeline[Fix] = Timeline(_FIX_CAPACITY)
        self._image_stamps: dict[int, int] = {}  # each camera's latest

    def add(self, role: str, msg: Any, camera: int = 0, arrival_ns: int = 0) -> None:
        """`arrival_ns` stands in for the zero stamp of a depth image or a right image."""
        if role not in ROLES:
            raise ValueError(f"unknown role {role!r}")
        try:
            if role in PAIRED_IMAGE_ROLES:
                self._images[role, camera].add(stamp_ns(msg.header) or arrival_ns, msg)
            elif role == "odom":
                self.odometry.add_message(msg)
            elif role == "fix":
                self._add_fix(msg)
            elif role == "zone":
                self.zone = str(msg.data)
                self.problems.pop(role, None)
            elif role == "tf":
                self._add_tf(msg)
            elif role == "tf_static":
                self.tf.add(msg, static=True)
            else:
                self._add_calibration(role, msg, camera)
        except OdometryLost:
            pass  # The message is as it was meant. The images without a pose are counted.
        except (BadMessage, AttributeError, TypeError, ValueError, IndexError) as error:
            self.reject(role, str(error))

    def reject(self, role: str, cause: str) -> None:
        """Count a malformed message."""
        self._fail(role, f"bad_{role}", cause)

    def missing(
        self, image_msg: Any, expected: Collection[str], camera: int = 0, arrival_ns: int = 0
    ) -> set[str]:
        """The expected roles that could still arrive for this image, but have not."""
        stamp = stamp_ns(image_msg.header) or arrival_ns
        return {role for role in expected if not self._is_settled(role, image_msg, stamp, camera)}

    def frame(self, image_msg: Any, camera: int = 0, arrival_ns: int = 0) -> Frame:
        """Pair an image with what has been added. `arrival_ns` stands in for a zero stamp."""
        stamp = stamp_ns(image_msg.header)
        frame_id = frame_name(image_msg.header.frame_id)
        if not stamp and arrival_ns:
            stamp = arrival_ns
            cause = "the image's stamp is zero, so its time of arrival is used"
            self._fail("image", "zero_stamp", cause)

        depth, depth_sensor = self._depth(frame_id, stamp, camera)
        right = self._paired("right_image", stamp, camera)

        odom_T_base = self._odometry_at(stamp)
        odom_covariance = None
        if odom_T_base is not None:
            within_ns = max(MAX_GAP_NS, self._tolerance_ns)
            odom_covariance = self.odometry.covariances.nearest(stamp, within_ns)

        fix = self._fixes.nearest(stamp, FIX_TOLERANCE_NS)
        self._check_pairing("fix", self._fixes, fix, stamp)

        base_T_camera = self._mounting(frame_id, stamp, camera)
        if base_T_camera is not None:
            self.problems.pop("tf_static", None)
        elif self.odometry.base_frame:
            cause = f"tf has no transform from {self.odometry.base_frame!r} to {frame_id!r}"
            self._fail("tf_static", "no_mounting", cause)

        return Frame(
            stamp_ns=stamp,
            image=partial(decode_image, image_msg),
            camera=camera,
            frame_id=frame_id,
            calibration=self._calibrations.get(("camera_info", camera)),
            is_rectified=self._rectified.get(camera, False),
            depth=None if depth is None else partial(decode_depth, depth, self._depth_scale),
            depth_sensor=depth_sensor,
            right_image=None if right is None else partial(decode_image, right),
            right_calibration=self._calibrations.get(("right_camera_info", camera)),
            odom_T_base=odom_T_base,
            odom_covariance=odom_covariance,
            base_T_camera=base_T_camera,
            fix=fix,
            zone=self.zone or "",
            odom_before=self._odometry_before(stamp, camera),
            odom_start_ns=self.odometry.start_ns(stamp + self._tolerance_ns),
        )

    def _odometry_at(self, stamp: int) -> np.ndarray | None:
        odom_T_base = self.odometry.pose_at(stamp, self._tolerance_ns)
        cause = self.odometry.why_lost(stamp) if odom_T_base is None else ""
        if cause:
            self._fail("odom", "lost_odom", cause)
        else:
            self._check_pairing("odom", self.odometry.poses, odom_T_base, stamp)
        return odom_T_base

    def _odometry_before(self, stamp: int, camera: int) -> tuple[StampedPose, ...]:
        previous = max(self._image_stamps.get(camera, stamp), self.odometry.last_gap_ns(stamp))
        self._image_stamps[camera] = stamp
        stamps = self.odometry.poses.stamps
        poses = []
        for index in range(bisect_right(stamps, previous), bisect_left(stamps, stamp)):
            if min(stamps[index] - previous, stamp - stamps[index]) >= ODOMETRY_STEP_NS:
                previous = stamps[index]
                pose = transforms.from_xyz_quat(self.odometry.poses.values[index])
                poses.append(StampedPose(previous, pose))
        return tuple(poses)

    def _is_settled(self, role: str, image_msg: Any, stamp: int, camera: int) -> bool:
        """Whether this image gains nothing by waiting for more messages of this role."""
        if role in CALIBRATION_ROLES:
            return (role, camera) in self._calibrations
        if role == "zone":
            return self.zone is not None
        if role == "tf" and self.odometry.is_from_tf and not self.odometry.poses.reached(stamp):
            return False
        if role in ("tf", "tf_static"):
            if not self.odometry.base_frame:
                return True
            return self._mounting(image_msg.header.frame_id, stamp, camera) is not None

        # The other roles are paired by stamp.
        if not stamp:
            return True
        if role == "fix":
            has_fix = self._fixes.nearest(stamp, FIX_TOLERANCE_NS) is not None
            return has_fix or self._fixes.reached(stamp)
        if role == "odom":
            return self.odometry.reached(stamp)
        return self._images[role, camera].reached(stamp, self._tolerance_ns)

    def _add_calibration(self, role: str, msg: Any, camera: int) -> None:
        self._calibrations.setdefault((role, camera), None)  # even a bad one ends the wait
        is_rectified = self._rectified.get(camera, False)
        if role == "depth_camera_info":
            self._depth_frames[camera] = frame_name(msg.header.frame_id)
            is_rectified = False  # Drivers state the distortion that their depth images have.
        calibration = Calibration.from_camera_info(msg, is_rectified)
        self._calibrations[role, camera] = calibration
        if calibration is None:
            self._fail(role, f"uncalibrated_{role}", "the camera is not calibrated (K[0] is 0)")
        else:
            self.problems.pop(role, None)

    def _add_tf(self, msg: Any) -> None:
        try:
            self.tf.add(msg, static=False)
        finally:
            self.odometry.add_tf(self.tf, msg, self._tolerance_ns)

    def _add_fix(self, msg: Any) -> None:
        if msg.status.status < 0:
            self._fail("fix", "no_fix", "the receiver has no fix")
            return
        if not (abs(msg.latitude) <= 90 and abs(msg.longitude) <= 360):
            raise BadMessage(
                f"latitude {msg.latitude} and longitude {msg.longitude} are not on Earth"
            )

        east_variance = msg.position_covariance[0]
        north_variance = msg.position_covariance[4]
        variance = max(east_variance, north_variance)
        is_known = msg.position_covariance_type and 0 < variance < math.inf
        sigma_m = math.sqrt(variance) if is_known else UNKNOWN_FIX_SIGMA_M

        fix = Fix(float(msg.latitude), float(msg.longitude), sigma_m)
        self._fixes.add(stamp_ns(msg.header), fix)

    def _mounting(self, frame_id: str, stamp: int, camera: int) -> np.ndarray | None:
        if camera in self._mountings:
            return self._mountings[camera]
        return self.tf.lookup(self.odometry.base_frame, frame_id, stamp, self._tolerance_ns)

    def _paired(self, role: str, stamp: int, camera: int) -> Any:
        timeline = self._images[role, camera]
        msg = timeline.nearest(stamp, self._tolerance_ns)
        self._check_pairing(role, timeline, msg, stamp)
        return msg

    def _depth(self, frame_id: str, stamp: int, camera: int) -> tuple[Any, DepthSensor | None]:
        """The message or None, and its sensor unless it is registered to the image."""
        msg = self._paired("depth", stamp, camera)
        if msg is None or not frame_id:
            return msg, None
        depth_frame = frame_name(msg.header.frame_id)
        if depth_frame in ("", frame_id):
            return msg, None

        image_T_depth = self.tf.lookup(frame_id, depth_frame, stamp, self._tolerance_ns)
        lacks = f"tf has no transform from there to {frame_id!r}"
        if image_T_depth is not None:
            is_near = transforms.distance_m(image_T_depth) < _REGISTERED_WITHIN_M
            if is_near and transforms.angle_rad(image_T_depth) < _REGISTERED_WITHIN_RAD:
                return msg, None
            calibration = self._calibrations.get(("depth_camera_info", camera))
            if calibration and self._depth_frames[camera] == depth_frame:
                return msg, DepthSensor(calibration, image_T_depth)
            lacks = "has no camera_info in that frame"

        cause = (
            f"depth is in frame {depth_frame!r}, and {lacks}: "
            "give that, or use depth registered to the image"
        )
        self._fail("depth", "unregistered_depth", cause)
        return None, None

    def _check_pairing(self, role: str, timeline: Timeline[Any], found: object, stamp: int) -> None:
        if found is not None:
            self.problems.pop(role, None)
        elif timeline.stamps:
            offsets_ns = (other - stamp for other in timeline.stamps)
            offset_s = to_seconds(min(offsets_ns, key=abs))
            cause = f"the nearest {role} is {offset_s:+.3f} s from the image's stamp"
            self._fail(role, f"unpaired_{role}", cause)

    def _fail(self, role: str, counter: str, cause: str) -> None:
        self.counts[counter] += 1
        self.causes[counter] = cause
        self.problems[role] = cause
