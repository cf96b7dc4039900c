"""Checks that the poses given for two sessions lie in one frame, by the closures between them."""

import itertools
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from vpr_ros.core.closure import Closure, PoseKind
from vpr_ros.core.errors import InputError
from vpr_ros.core.keyframe import Keyframe, Session
from vpr_ros.core.odometry import Odometry
from vpr_ros.core.transforms import between, difference, distance_m
from vpr_ros.maps.topology import SAME_PLACE, StoredPose

# A SLAM system's own error is allowed for, beside that of the closure. The limits are chosen.
_MARGIN_M = 0.5
_MARGIN_RAD = math.radians(10)
_SIGMAS = 3
# Two cameras that show one place stand and face at least this much alike.
_MIN_PLACE_M = 2.0
_PLACE_COSINE = math.cos(math.radians(75))
_MIN_CONTRADICTING = 2  # A single closure may be a false one.


class ContradictedPoses(InputError):
    """External poses that their session's sensors, or its closures with another, contradict."""


def check_one_frame(
    external: Mapping[Keyframe, np.ndarray], changed: set[Session], closures: Sequence[Closure]
) -> None:
    """`external` holds each map_T_camera as it would be. Raises ContradictedPoses."""
    joining: dict[tuple[int, ...], list[Closure]] = defaultdict(list)  # by the sessions' numbers
    for closure in closures:
        sessions = {closure.match.session, closure.query.session}
        is_posed = closure.match in external and closure.query in external
        if is_posed and len(sessions) == 2 and sessions & changed:
            joining[tuple(sorted(each.number for each in sessions))].append(closure)

    place_m = max(_MIN_PLACE_M, SAME_PLACE * _step_m(external))
    for (first, second), between_them in joining.items():
        misses = [_miss(closure, external, place_m) for closure in between_them]
        far = [miss for miss in misses if miss is not None]
        if len(far) < _MIN_CONTRADICTING or 2 * len(far) <= len(misses):
            continue
        miss_m, miss_rad = np.median(far, axis=0)
        raise ContradictedPoses(
            f"the poses of sessions {first} and {second} are not in one frame: {len(far)} of the "
            f"{len(misses)} closures between them contradict the poses, by about {miss_m:.1f} m "
            f"and {math.degrees(miss_rad):.0f} degrees, so these are not stored"
        )


def _miss(
    closure: Closure, external: Mapping[Keyframe, np.ndarray], place_m: float
) -> tuple[float, float] | None:
    """In metres and radians. None if the closure agrees with the poses."""
    pose = closure.pose
    claimed = between(external[closure.match], external[closure.query])
    measured = np.eye(4) if pose.kind is PoseKind.NONE else pose.match_T_query
    error = difference(measured, claimed)
    variances = pose.covariance.diagonal()

    miss_rad = float(np.linalg.norm(error[3:]))
    is_turned = miss_rad > _MARGIN_RAD + _SIGMAS * math.sqrt(variances[3:].sum())
    if pose.kind is PoseKind.NONE:
        is_turned = claimed[2, 2] < _PLACE_COSINE  # A camera may come back at any roll.

    miss_m = distance_m(claimed)
    allowed_m = place_m
    if pose.kind.is_in_metres:
        miss_m = float(np.linalg.norm(error[:3]))
        allowed_m = _MARGIN_M + _SIGMAS * math.sqrt(variances[:3].sum())
    return (miss_m, miss_rad) if is_turned or miss_m > allowed_m else None


def _step_m(external: Mapping[Keyframe, np.ndarray]) -> float:
    """How far the camera usually moves while its view changes by one step."""
    in_order = sorted(external, key=lambda keyframe: (keyframe.chain, keyframe.id))
    lengths_m = [
        distance_m(between(external[a], external[b])) / (b.travel - a.travel)
        for a, b in itertools.pairwise(in_order)
        if a.chain == b.chain and b.travel > a.travel
    ]
    return float(np.median(lengths_m)) if lengths_m else 0.0


def as_odometry(external: dict[Keyframe, StoredPose]) -> dict[Keyframe, Odometry]:
    """Poses from a SLAM system are in its own frame. In another, they are the best odometry."""
    odometry = {}
    path_m = 0.0
    previous = None
    for keyframe, pose in external.items():
        position = pose.map_T_camera[:3, 3]
        moved_m = 0.0 if previous is None else math.dist(previous, position)
        path_m += moved_m
        odometry[keyframe] = Odometry(pose.map_T_camera, 0, path_m, spacing_m=moved_m)
        previous = position
    return odometry
