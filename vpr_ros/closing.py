"""The last step for an accepted match: measure its pose, and hold it against odometry."""

from collections.abc import Iterable

from vpr_ros.features.local import LocalFeatures
from vpr_ros.geometry.odometry import explains
from vpr_ros.geometry.pose import PoseKind, RelativePose, relative_pose, triangulated
from vpr_ros.geometry.transforms import between
from vpr_ros.maps.keyframe import Closure, Keyframe, View
from vpr_ros.retrieval.candidates import Candidate

Seen = tuple[Keyframe, View]


def odometry_allows(query: Keyframe, match: Keyframe, max_drift: float, pose: RelativePose | None = None) -> bool:
    if query.session is not match.session or not (query.odometry and match.odometry):
        return True
    metric = pose.match_T_query if pose and pose.kind is PoseKind.METRIC else None
    return explains(query.odometry, match.odometry, max_drift, metric)


def measure(query: Seen, candidate: Candidate, near_query: Iterable[Seen], near_match: Iterable[Seen]) -> Closure:
    """The neighbours give depth to a single camera with odometry. They are read only if they are needed."""
    pose = RelativePose()
    if candidate.verification and query[1].features.focal_px:
        own, other = query[1].features, candidate.view.features
        by_odometry = not (_has_depth(own) or _has_depth(other))
        if by_odometry:
            own = _with_depth(query, near_query)
            other = _with_depth((candidate.keyframe, candidate.view), near_match)
        pose = relative_pose(own, other, candidate.verification.pairs, by_odometry)
    return Closure(query[0], candidate.keyframe, candidate.score, candidate.inliers, pose)


def _has_depth(features: LocalFeatures) -> bool:
    return int((features.points["inverse_depth"] > 0).sum()) >= 20


def _with_depth(seen: Seen, neighbours: Iterable[Seen]) -> LocalFeatures:
    own, features = seen[0].odometry, seen[1].features
    for keyframe, view in neighbours if own else ():
        if own and keyframe.odometry and keyframe.odometry.segment == own.segment:
            motion = between(own.odom_T_camera, keyframe.odometry.odom_T_camera)
            if result := triangulated(features, view.features, motion):
                return result
    return features
