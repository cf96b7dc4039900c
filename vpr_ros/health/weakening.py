"""The pose of a closure whose keyframes have faulty sensors. Each widens it by its size.

It is given as odometry would have it, in its unit and along its axes, since a pose graph joins the
two. Its covariance also covers what the camera measured, since either may be the one that is wrong.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from vpr_ros.core.closure import PoseKind, RelativePose
from vpr_ros.core.fault import Effect, Fault, FaultKind, Lens
from vpr_ros.core.transforms import angle_rad, diagonal_covariance, difference, distance_m, rigid
from vpr_ros.features.depth import has_depth, median_depth_m
from vpr_ros.features.local import LocalFeatures
from vpr_ros.matching.candidates import Candidate, Query
from vpr_ros.matching.verification import match_features
from vpr_ros.poses.relative import relative_pose

_LEFT_BY_FITTED_LENS = 0.5  # of the errors that the stated one causes
# How far apart two cameras may stand of which only the rotation is known.
_MIN_APART_M = 2.0
_APART_SPACINGS = 2
_MAX_DEPTH_SIGMA_SHARE = 0.03  # of an inverse depth, as an ordinary sensor has it
_WEAKEST_FIRST = (PoseKind.NONE, PoseKind.UP_TO_SCALE, PoseKind.COARSE, PoseKind.METRIC)
_NO_EFFECT = Effect()
# A pose stays metric if no fault changes it by more than this share,
_GROSS_SHARE = 0.2
# and if all together add less than these standard deviations.
_MAX_METRIC_DOUBT_M = 0.15
_MAX_METRIC_DOUBT_RAD = 0.05
_OF_ODOMETRY_ALONE = (FaultKind.TIME, FaultKind.ODOMETRY)


def joint_effect(faults: Sequence[Fault]) -> Effect:
    """Of the faults of one keyframe."""
    joint = _NO_EFFECT
    for effect in (fault.effect for fault in faults):
        joint = Effect(
            lens=joint.lens if effect.lens == Lens() else effect.lens,
            depth_ratio=joint.depth_ratio if effect.depth_ratio == 1 else effect.depth_ratio,
            is_depth_absurd=joint.is_depth_absurd or effect.is_depth_absurd,
            stated_R_true=joint.stated_R_true @ effect.stated_R_true,
            sigma_m=math.hypot(joint.sigma_m, effect.sigma_m),
            sigma_rad=math.hypot(joint.sigma_rad, effect.sigma_rad),
            shift_share=math.hypot(joint.shift_share, effect.shift_share),
            turn_share=math.hypot(joint.turn_share, effect.turn_share),
        )
    return joint


def as_stated(a_T_b: np.ndarray, of_a: Effect, of_b: Effect) -> np.ndarray:
    """A pose between two true optical frames, as one between those that the mountings state."""
    rotation = of_a.stated_R_true @ a_T_b[:3, :3] @ of_b.stated_R_true.T
    return rigid(rotation, of_a.stated_R_true @ a_T_b[:3, 3])


def weakened(
    pose: RelativePose,
    query: Query,
    candidate: Candidate,
    query_faults: Sequence[Fault],
    match_faults: Sequence[Fault],
) -> RelativePose:
    """`pose` was measured as if the sensors were sound."""
    faults = [*query_faults, *match_faults]
    had_depth = has_depth(query.view.features) or has_depth(candidate.view.features)
    needs_no_odometry = pose.kind is PoseKind.METRIC and had_depth
    if needs_no_odometry and all(fault.kind in _OF_ODOMETRY_ALONE for fault in faults):
        # A pose graph joins it to odometry's poses, which may be those of another moment.
        late = [fault.effect for fault in faults if fault.kind is FaultKind.TIME]
        lags = (diagonal_covariance(each.sigma_m**2, each.sigma_rad**2) for each in late)
        return replace(pose, covariance=sum(lags, pose.covariance))

    widened = _widened(pose, query, candidate, query_faults, match_faults)
    if widened.kind is not PoseKind.METRIC:
        return widened
    added = np.diag(widened.covariance - pose.covariance)
    is_exact = (
        added[:3].max() < _MAX_METRIC_DOUBT_M**2 and added[3:].max() < _MAX_METRIC_DOUBT_RAD**2
    )
    is_metric = pose.kind is PoseKind.METRIC and is_exact and not any(map(_is_gross, faults))
    return widened if is_metric else replace(widened, kind=PoseKind.COARSE)


def _is_gross(fault: Fault) -> bool:
    """A wrong mounting always is, since it turns the robot's base in every localization."""
    effect = fault.effect
    shares = (effect.shift_share, effect.turn_share, abs(math.log(effect.depth_ratio)))
    is_slight = all(share <= _GROSS_SHARE for share in shares)  # false for NaN
    return fault.kind is FaultKind.MOUNTING or effect.is_depth_absurd or not is_slight


def _widened(
    pose: RelativePose,
    query: Query,
    candidate: Candidate,
    query_faults: Sequence[Fault],
    match_faults: Sequence[Fault],
) -> RelativePose:
    of_query = joint_effect(query_faults)
    of_match = joint_effect(match_faults)
    has_wrong_lens = any(
        each.kind is FaultKind.CALIBRATION for each in (*query_faults, *match_faults)
    )
    own = _mended(query.view.features, query_faults)
    other = _mended(candidate.view.features, match_faults)

    error_left = 1.0
    if own is not query.view.features or other is not candidate.view.features:
        again = relative_pose(own, other, match_features(own, other))
        had_depth = has_depth(query.view.features) or has_depth(candidate.view.features)
        has_lost_depth = had_depth and not (has_depth(own) or has_depth(other))
        is_spoilt = has_lost_depth and pose.kind is PoseKind.METRIC
        if is_spoilt or _WEAKEST_FIRST.index(again.kind) >= _WEAKEST_FIRST.index(pose.kind):
            pose = _covering(again, pose)
            error_left = _LEFT_BY_FITTED_LENS if has_wrong_lens else 1.0

    if pose.kind is PoseKind.METRIC:
        with_depth = [of for of, each in ((of_match, other), (of_query, own)) if has_depth(each)]
        pose = _in_stated_axes(_in_odometrys_unit(pose, with_depth), of_match, of_query)
    elif pose.kind is PoseKind.UP_TO_SCALE and (has_wrong_lens or query.keyframe.odometry):
        pose = _in_stated_axes(_rotation_alone(pose, query), of_match, of_query)
    elif pose.kind is PoseKind.COARSE:
        pose = _doubting_odometry(pose, of_match)
    else:
        return pose

    scene_m = median_depth_m(other.points) / of_match.depth_ratio if has_wrong_lens else math.nan
    widening = _widening(pose.match_T_query, of_match, of_query, scene_m, error_left)
    return replace(pose, covariance=pose.covariance + widening)


def _covering(mended: RelativePose, stated: RelativePose) -> RelativePose:
    """The fault's cause may have been named wrongly."""
    if not mended.kind is stated.kind is PoseKind.METRIC:
        return mended
    doubt = difference(mended.match_T_query, stated.match_T_query)
    return replace(mended, covariance=mended.covariance + np.outer(doubt, doubt))


def _mended(features: LocalFeatures, faults: Sequence[Fault]) -> LocalFeatures:
    """With the rays of the fitted lens, and without depths that are of no use."""
    effect = joint_effect(faults)
    has_misfit = any(fault.kind is FaultKind.DEPTH for fault in faults)
    is_depth_useless = has_misfit or math.isnan(effect.depth_ratio)
    if effect.lens == Lens() and not is_depth_useless and not effect.is_depth_absurd:
        return features

    points = features.points.copy()
    points["ray"] = effect.lens.true_rays(points["ray"])
    if is_depth_useless:
        points["inverse_depth"] = np.nan
    elif effect.is_depth_absurd:  # The fixed part of a sigma drowns depths in too small a unit.
        inverse_depths = np.fmax(points["inverse_depth"], 1 / median_depth_m(points))
        largest = _MAX_DEPTH_SIGMA_SHARE * inverse_depths
        points["inverse_depth_sigma"] = np.fmin(points["inverse_depth_sigma"], largest)
    return replace(features, points=points, focal_px=features.focal_px / effect.lens.focal_ratio)


def _rotation_alone(pose: RelativePose, query: Query) -> RelativePose:
    """The kind up_to_scale promises an exact rotation, and no pose graph would read it."""
    odometry = query.keyframe.odometry
    apart_m = max(_MIN_APART_M, _APART_SPACINGS * odometry.spacing_m if odometry else 0)
    covariance = diagonal_covariance(apart_m**2, 0)
    covariance[3:, 3:] = pose.covariance[3:, 3:]
    match_T_query = rigid(pose.match_T_query[:3, :3], np.zeros(3))
    return RelativePose(PoseKind.COARSE, match_T_query, covariance)


def _in_odometrys_unit(pose: RelativePose, with_depth: Sequence[Effect]) -> RelativePose:
    """`with_depth` holds the effects of the keyframes whose depth may have given the scale."""
    if not with_depth:
        return pose
    ratio = with_depth[0].depth_ratio
    measured = pose.match_T_query[:3, 3]
    shift = measured / ratio
    scaling = np.diag([1 / ratio] * 3 + [1] * 3)
    covariance = scaling @ pose.covariance @ scaling

    others = [measured / each.depth_ratio for each in with_depth]
    if not any(each.is_depth_absurd for each in with_depth):
        others.append(measured)
    doubt = max((other - shift for other in others), key=lambda each: float(each @ each))
    covariance[:3, :3] += np.outer(doubt, doubt)
    return RelativePose(pose.kind, rigid(pose.match_T_query[:3, :3], shift), covariance)


def _in_stated_axes(pose: RelativePose, of_match: Effect, of_query: Effect) -> RelativePose:
    stated = as_stated(pose.match_T_query, of_match, of_query)
    if np.linalg.det(stated) < 0:  # No pose leads from a frame to its mirror image.
        return pose
    axes = of_match.stated_R_true
    turn = np.kron(np.diag([1, np.linalg.det(axes)]), axes)
    doubt = difference(stated, pose.match_T_query)
    covariance = turn @ pose.covariance @ turn.T + np.outer(doubt, doubt)
    return RelativePose(pose.kind, stated, covariance)


def _doubting_odometry(pose: RelativePose, of_match: Effect) -> RelativePose:
    """A coarse pose has odometry's unit and axes already, and must only cover the camera's too."""
    axes = rigid(of_match.stated_R_true.T, np.zeros(3))
    by_camera = axes @ pose.match_T_query @ axes.T
    by_camera[:3, 3] *= of_match.odometry_unit_m
    doubt = difference(pose.match_T_query, by_camera)
    return replace(pose, covariance=pose.covariance + np.outer(doubt, doubt))


def _widening(
    pose: np.ndarray, of_match: Effect, of_query: Effect, scene_m: float, error_left: float
) -> np.ndarray:
    turn_rad = error_left * max(of_match.turn_share, of_query.turn_share) * angle_rad(pose)
    shift_m = error_left * max(of_match.shift_share, of_query.shift_share) * distance_m(pose)
    # A lens that errs in the turn makes up for it by a shift, so that the scene stays in place.
    swing_m = turn_rad * scene_m if math.isfinite(scene_m) else 0.0
    sigma_m = math.hypot(of_match.sigma_m, of_query.sigma_m, shift_m, swing_m)
    sigma_rad = math.hypot(of_match.sigma_rad, of_query.sigma_rad, turn_rad)
    return diagonal_covariance(sigma_m**2, sigma_rad**2)
