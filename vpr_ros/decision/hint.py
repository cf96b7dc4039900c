"""Where a user says that the robot is. It only chooses among the places that the images allow."""

import math
from collections.abc import Sequence

import numpy as np

from vpr_ros.decision.candidates import Candidate, Query
from vpr_ros.maps.topology import Topology

HOLDS_FOR_TRAVEL = 3.0  # enough for a fix, and too little to drive far
_REACH_M = 0.5  # how far from a keyframe a camera stands that sees its place
_NEAR_SIGMAS = 2.5
_PLAUSIBLE_SHARE = 0.25  # of the best quality; the viewpoint explains such a gap between twins
_VOUCHED_INLIERS = 60  # A hint may be wrong, so it vouches only for a match that is good by itself.


def apply_hint(
    pairs: np.ndarray, query: Query, candidates: Sequence[Candidate], topology: Topology
) -> None:
    """The query's hint takes odometry's place in `pairs`, unless it is far from all good ones."""
    hint = query.hint
    if hint is None:
        return
    poses = [topology.pose(candidate.keyframe) for candidate in candidates]
    spots = np.array([np.full(2, np.nan) if pose is None else pose[:2, 3] for pose in poses])
    distances_m = np.linalg.norm(spots.reshape(-1, 2) - (hint.x_m, hint.y_m), axis=1)

    mounting = query.keyframe.base_T_camera
    arm_m = 0.0 if mounting is None else math.hypot(*mounting[:2, 3])
    sigmas = distances_m / math.hypot(hint.sigma_m, _REACH_M, arm_m)

    qualities = np.array([candidate.quality for candidate in candidates])
    is_good = qualities >= _PLAUSIBLE_SHARE * qualities.max(initial=0)
    is_near = sigmas <= _NEAR_SIGMAS
    if (is_good & is_near).any():
        pairs["odometry_sigmas"] = sigmas
    if (is_good & is_near & (pairs["inliers"] >= _VOUCHED_INLIERS)).any():
        pairs["nearness"] = is_near
