"""How far odometry misses a match, in standard deviations of its own drift."""

import functools
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from vpr_ros.core.closure import Closure, PoseKind, RelativePose
from vpr_ros.core.fault import Effect, Fault, FaultKind
from vpr_ros.core.keyframe import Keyframe
from vpr_ros.core.odometry import Odometry, flat_up, is_still, off_the_floor
from vpr_ros.core.transforms import between, difference, distance_m, perturb
from vpr_ros.filter.transitions import DIRECTIONS
from vpr_ros.health.audit import Audit
from vpr_ros.health.audit_log import AuditLog
from vpr_ros.health.drifting import SteadyErrors
from vpr_ros.health.findings import Estimate
from vpr_ros.health.weakening import joint_effect
from vpr_ros.maps.places import Places
from vpr_ros.matching.candidates import Pair, Query
from vpr_ros.priors.odometry_path import OdometryPath

# Standard deviations of drift, for the default of max_odometry_drift. They are chosen to let
# through wheels without a gyroscope, which may be a degree off after each metre.
_DEFAULT_MAX_DRIFT = 0.15
_HEADING_RAD_PER_M = 0.007
_BEST_HEADING_RAD_PER_M = 0.002  # A slip between the audited keyframes goes unseen.
_UNSTEADY_SHARE = 0.5  # of a steady turn that is undone: it may have been another on the way here
_MAX_UNDONE_RAD = 0.7  # The swing of a larger one is no longer in proportion to it.
_SLIP_SHARE = 0.01  # of the distance driven
_HEIGHT_SHARE = 0.006  # Gravity, or the floor, holds the height.
_MAX_SHARE = 0.075  # Odometry that drifts more over a long way would be of no use to anyone.
_TRUST_IN_COVARIANCE = 4  # A driver's variance is multiplied by this: it leaves out steady errors.

# How far two cameras that show one place stand apart, if no pose has been measured.
_MIN_REACH_M = 0.5
_REACH_SPACINGS = 1.0
_REACH_RAD = 0.35
# The same if one has. This is wide, since a wrong mounting or a late stamp adds to it.
_POSE_M = 0.25
_POSE_RAD = 0.15
# Flat odometry knows no height or tilt, so they count only by this share. That rules out a floor.
_FLAT_SHARE = 0.3
_UP = np.array([0.0, 0.0, 1.0])
_FAR_TURN_RAD = math.radians(24)  # The true coarse poses of the test sequences miss by less.
_MEASURED_RAD = 0.03  # the error of a measured heading that is carried on along the way

# Odometry vouches for a match within so many standard deviations, if those are under so many
# reaches. The next aisle or room is further away than that.
_NEAR_SIGMAS = 1.9
_NEAR_REACHES = 2.0
_ON_ROUTE_REACHES = 3.5  # With more, it cannot say that the camera is on the mapped route.
_EXACT_M = 1.0  # With this standard deviation, it can vouch for a measured pose.
# Odometry that is frozen, or in too large a unit, puts everything at one spot. It is taken to work
# if it moves this far while the view changes by a step.
_WORKING_SPACING_M = 0.08

# A robot may have been carried. So the last closure no longer tells where it is once the images
# have failed for this much travel where it should be in the map, or for longer where it should not.
_LAPSE_ON_MAP = 8.0
_LAPSE_OFF_MAP = 60.0
_CARRIED_STEP = 0.8  # The view has changed wholly, which needs motion that odometry would show.
_ON_MAP_SIGMAS = 2.0
_EXPECTED_AROUND = range(-12, 13, 2)  # keyframes around the last match, where it should be
_ROUTE_AROUND = range(-4, 5)  # keyframes around the one that has as much travel
_ON_ROUTE_SIGMAS = 1.0  # A camera that is further off may well see nothing that it knows.

_CACHED_PREDICTIONS = 128  # those of one moment, which asks for each several times

_AUDIT_INLIERS = 20  # more than unrelated views have
_AUDIT_SIGMAS = 1.0  # A smaller miss costs nothing, whatever an audit would find.


@dataclass(frozen=True)
class Spread:
    """Standard deviations."""

    level_m: float = 0.0
    height_m: float = 0.0
    angle_rad: float = 0.0

    def __add__(self, other: "Spread") -> "Spread":
        return Spread(
            math.hypot(self.level_m, other.level_m),
            math.hypot(self.height_m, other.height_m),
            math.hypot(self.angle_rad, other.angle_rad),
        )


@dataclass(frozen=True)
class _Prediction:
    """Where odometry puts a query and a match, in one frame whose z axis is the height."""

    world_T_match: np.ndarray
    world_T_query: np.ndarray
    spread: Spread


class Drift:
    """Follows one camera or rig. It relates two keyframes directly, or by the last closure."""

    def __init__(
        self, max_drift: float, places: Places, audits: Mapping[int, AuditLog] | None = None
    ) -> None:
        """`audits` must have one for any camera."""
        self._audits = defaultdict(AuditLog) if audits is None else audits
        self._steady_errors = SteadyErrors()
        self.was_carried = False  # to the latest query
        self._path = OdometryPath()
        self._scale = max_drift / _DEFAULT_MAX_DRIFT
        self._places = places
        self._topology = places.topology
        self._driven = functools.lru_cache(_CACHED_PREDICTIONS)(self._predict)
        self._previous: Keyframe | None = None
        self._last: Closure | None = None
        self._lapsed = 0.0  # from 0 at the last closure to 1 when it no longer counts

    def audit_of(self, keyframe: Keyframe) -> Audit:
        return self._audits[keyframe.camera].audit

    def faults_at(self, keyframe: Keyframe) -> list[Fault]:
        return self.audit_of(keyframe).faults_at(keyframe, self._places.faults_near(keyframe))

    def watched(self, queries: Sequence[Query]) -> Query:
        """Of one moment's queries, the one that is held against the last closure."""
        camera = self._last.query.camera if self._last else None
        return next((each for each in queries if each.keyframe.camera == camera), queries[0])

    def _effect_at(self, keyframe: Keyframe) -> Effect:
        return joint_effect(self.faults_at(keyframe))

    def take_closure(self, closure: Closure) -> None:
        if self._last is None or closure.query.id > self._last.query.id:
            self._last = closure
            self._lapsed = 0.0

    def forget_closure(self) -> None:
        self._last = None

    def follow(self, queries: Sequence[Query], compared: Sequence[Pair]) -> None:
        """Takes each moment. Odometry is audited when it matters: if it doubts a good match."""
        for query in queries:
            self.audit_of(query.keyframe).observe(query)
        watched = self.watched(queries).keyframe
        self.move_on(self._previous, watched)
        self._previous = watched

        best = max(compared, key=lambda each: each.candidate.inliers, default=None)
        if best is None or best.candidate.inliers < _AUDIT_INLIERS:
            return
        audit = self.audit_of(best.query.keyframe)
        if self.sigmas(best.query.keyframe, best.candidate.keyframe) > _AUDIT_SIGMAS:
            audit.measure_more()
        self._steady_errors = audit.steady_errors()

    def move_on(self, previous: Keyframe | None, query: Keyframe) -> None:
        """Takes each query, before any of its matches is judged."""
        self._path.extend(query)
        self.was_carried = False
        if not previous or not previous.odometry or not query.odometry:
            return
        step = min(query.travel - previous.travel, 1)
        motion = between(previous.odometry.odom_T_camera, query.odometry.odom_T_camera)
        self.was_carried = step >= _CARRIED_STEP and is_still(motion)
        if not self._last:
            return

        expected = self._places.along(self._last.match, _EXPECTED_AROUND)
        is_on_map = any(self.sigmas(query, each) <= _ON_MAP_SIGMAS for each in expected)
        self._lapsed += step / (_LAPSE_ON_MAP if is_on_map else _LAPSE_OFF_MAP)
        if self._lapsed >= 1 or self.was_carried:
            self.forget_closure()

    def sigmas(self, query: Keyframe, match: Keyframe, pose: RelativePose | None = None) -> float:
        """NaN if odometry cannot say."""
        prediction = self._prediction(query, match)
        return self._miss(query, match, prediction, pose) if prediction else math.nan

    def denies_turn(self, query: Keyframe, match: Keyframe, pose: RelativePose) -> bool:
        """Whether the view has shifted far without a turn by odometry, as after a step aside."""
        prediction = self._prediction(query, match)
        seen_axis = pose.match_T_query[:3, 2]
        if prediction is None or seen_axis[2] > math.cos(_FAR_TURN_RAD):
            return False
        driven_axis = between(prediction.world_T_match, prediction.world_T_query)[:3, 2]
        allowed_rad = math.hypot(_FAR_TURN_RAD, 2 * prediction.spread.angle_rad)
        return bool(seen_axis @ driven_axis < math.cos(min(allowed_rad, math.pi)))

    def is_exact(self, query: Keyframe, match: Keyframe) -> bool:
        """Whether odometry relates the two closely enough to rule out a look-alike."""
        prediction = self._prediction(query, match)
        return prediction is not None and prediction.spread.level_m <= _EXACT_M

    def _prediction(self, query: Keyframe, match: Keyframe) -> _Prediction | None:
        if not self._scale or query.odometry is None:
            return None
        options = [self._directly(match, query)]
        # A closure without a metric pose may have been made from afar, so it is only a last resort.
        if self._last and (not options[0] or self._last.pose.kind is PoseKind.METRIC):
            options.append(self._by_closure(self._last, match, query))
        return min(filter(None, options), key=lambda each: each.spread.level_m, default=None)

    def _miss(
        self, query: Keyframe, match: Keyframe, prediction: _Prediction, pose: RelativePose | None
    ) -> float:
        """In standard deviations."""
        of_query = self._effect_at(query)
        of_match = self._effect_at(match)
        reach = _reach(query, pose, of_query.odometry_unit_m)
        spread = prediction.spread + reach + _spread_of(of_query) + _spread_of(of_match)
        seen = prediction.world_T_match
        if pose and pose.kind is PoseKind.METRIC:
            change = difference(seen @ pose.match_T_query, prediction.world_T_query)
            if flat_up(self._last.query if self._last else match, query) is not None:
                change -= (1 - _FLAT_SHARE) * off_the_floor(change, _UP)
            x, y, z = change[:3]
            angle = float(np.linalg.norm(change[3:]))
        else:
            # A camera that looks down may come back at any roll, so only its axis counts.
            match_axis = seen[:3, :3] @ of_match.stated_R_true[:, 2]
            query_axis = prediction.world_T_query[:3, :3] @ of_query.stated_R_true[:, 2]
            angle = math.acos(min(max(match_axis @ query_axis, -1), 1))
            x, y, z = prediction.world_T_query[:3, 3] - seen[:3, 3]

        height_m = spread.height_m if query.has_up_axis else spread.level_m
        return math.hypot(math.hypot(x, y) / spread.level_m, z / height_m, angle / spread.angle_rad)

    def nearness(self, query: Keyframe, match: Keyframe) -> float:
        """From 0 to 1. No closure has a part in it, or a wrong one would confirm itself."""
        prediction = self._directly(match, query) if self._scale else None
        if not prediction or not query.odometry or query.odometry.spacing_m < _WORKING_SPACING_M:
            return 0.0
        vagueness = prediction.spread.level_m / _reach(query, None).level_m
        sigmas = self._miss(query, match, prediction, None)
        return math.exp(-((vagueness / _NEAR_REACHES) ** 2) - (sigmas / _NEAR_SIGMAS) ** 4)

    def on_mapped_route(self, query: Keyframe, closure: Closure) -> Keyframe | None:
        """The keyframe further along a closure's pass, if odometry leads from there right to it."""
        if not self._scale:
            return None
        travel = query.travel - closure.query.travel
        middles = (self._places.beyond(closure.match, way * travel) for way in DIRECTIONS)
        for middle in filter(None, middles):
            for match in self._places.along(middle, _ROUTE_AROUND):
                if match.id < closure.query.id and self._leads_to(closure, match, query):
                    return match
        return None

    def _leads_to(self, closure: Closure, match: Keyframe, query: Keyframe) -> bool:
        prediction = self._by_closure(closure, match, query)
        if prediction is None:
            return False
        is_exact = prediction.spread.level_m <= _ON_ROUTE_REACHES * _reach(query, None).level_m
        return is_exact and self._miss(query, match, prediction, None) <= _ON_ROUTE_SIGMAS

    def _directly(self, start: Keyframe, end: Keyframe) -> _Prediction | None:
        a = start.odometry
        b = end.odometry
        if a is None or b is None or start.session is not end.session or a.segment != b.segment:
            return None
        if any(fault.kind is FaultKind.ODOMETRY for fault in self.faults_at(end)):
            return None
        return self._driven(start, end, self._steady_errors, self._effect_at(end).odometry_unit_m)

    def _predict(
        self, start: Keyframe, end: Keyframe, errors: SteadyErrors, unit_m: float
    ) -> _Prediction:
        a = start.odometry
        b = end.odometry
        assert a and b
        way = self._path.way(start, end)
        steady = errors.heading_rad_per_m
        odom_T_end = b.odom_T_camera
        turn_rad = steady.value * (b.path_m - a.path_m)
        is_known = steady.least and end.has_up_axis and abs(turn_rad) < _MAX_UNDONE_RAD
        if is_known and way.arm_m is not None:
            odom_T_end = _straightened(odom_T_end, way.arm_m, turn_rad)
            steady = Estimate(0.0, max(steady.margin, _UNSTEADY_SHARE * abs(steady.value)))
        heading_rad_per_m = self._heading_rad_per_m(steady, unit_m)
        spread = self._drift(a, b, way.lever_m, heading_rad_per_m, errors)
        return _Prediction(a.odom_T_camera, odom_T_end, spread)

    def _by_closure(self, last: Closure, match: Keyframe, query: Keyframe) -> _Prediction | None:
        driven = self._directly(last.query, query)
        mapped = self._in_map(match, last.match)
        if driven is None or mapped is None:
            return None

        is_metric = last.pose.kind is PoseKind.METRIC
        closed = last.pose.match_T_query if is_metric else np.eye(4)
        motion = between(driven.world_T_match, driven.world_T_query)
        reach = _reach(last.query, last.pose)
        swing_m = (_MEASURED_RAD if is_metric else reach.angle_rad) * distance_m(motion)
        spread = driven.spread + mapped.spread + reach + Spread(swing_m, swing_m)
        return _Prediction(mapped.world_T_match, mapped.world_T_query @ closed @ motion, spread)

    def _in_map(self, start: Keyframe, end: Keyframe) -> _Prediction | None:
        """Poses are better than the odometry that they were optimized from."""
        a = self._topology.pose(start)
        b = self._topology.pose(end)
        by_odometry = self._directly(start, end)
        if a is None or b is None:
            return by_odometry
        if self._topology.has_external_pose(start) and self._topology.has_external_pose(end):
            return _Prediction(a, b, Spread())
        if by_odometry:
            return _Prediction(a, b, by_odometry.spread)
        apart_m = _apart_m(a, b)
        return _Prediction(a, b, Spread(_MAX_SHARE * apart_m, _SLIP_SHARE * apart_m))

    def _drift(
        self,
        a: Odometry,
        b: Odometry,
        lever_m: float,
        heading_rad_per_m: float,
        steady: SteadyErrors,
    ) -> Spread:
        path_m = abs(b.path_m - a.path_m)
        # An error of heading swings the rest of the way about the spot where it was made.
        turn_rad = heading_rad_per_m * path_m
        level_m = math.hypot(turn_rad * lever_m, self._scale * _SLIP_SHARE * path_m)
        worse_than_usual = max(heading_rad_per_m / _HEADING_RAD_PER_M, self._scale)
        level_m = min(level_m, worse_than_usual * _MAX_SHARE * path_m)
        height_m = self._scale * _HEIGHT_SHARE * path_m

        x, y, z = (
            math.sqrt(_TRUST_IN_COVARIANCE * abs(after - before))
            for before, after in zip(_variance_m2(a), _variance_m2(b), strict=True)
        )
        if x or y:
            seen_swing_m = steady.heading_rad_per_m.least * path_m * lever_m
            level_m = max(x, y, seen_swing_m)
        height_m = z or height_m

        stretch_m = steady.scale.least * _apart_m(a.odom_T_camera, b.odom_T_camera)
        return Spread(level_m, height_m, turn_rad) + Spread(stretch_m, stretch_m)

    def _heading_rad_per_m(self, bounds: Estimate, unit_m: float) -> float:
        """The usual figure, unless the images have shown odometry to be better or worse."""
        most = max(bounds.most, self._scale * _BEST_HEADING_RAD_PER_M)
        usual = self._scale * _HEADING_RAD_PER_M * max(unit_m, 1)
        return max(min(usual, most), bounds.least)


def _straightened(odom_T_end: np.ndarray, arm_m: np.ndarray, turn_rad: float) -> np.ndarray:
    """The end of a way, without a turn that odometry has added evenly along it."""
    x, y, _ = arm_m
    return perturb(odom_T_end, -turn_rad * np.array([-y, x, 0, *_UP]))


def _spread_of(effect: Effect) -> Spread:
    return Spread(effect.sigma_m, effect.sigma_m, effect.sigma_rad)


def _apart_m(world_T_a: np.ndarray, world_T_b: np.ndarray) -> float:
    return math.dist(world_T_a[:3, 3].tolist(), world_T_b[:3, 3].tolist())


def _variance_m2(odometry: Odometry) -> list[float]:
    """As its driver reports it, along each axis. 0 says nothing."""
    return [0.0] * 3 if odometry.variance_m2 is None else odometry.variance_m2.tolist()


def _reach(query: Keyframe, pose: RelativePose | None, unit_m: float = 1.0) -> Spread:
    """`unit_m` is what odometry's unit may really be."""
    spacing_m = query.odometry.spacing_m if query.odometry else 0.0
    if pose and pose.kind is PoseKind.METRIC:
        return Spread(_POSE_M, _POSE_M, _POSE_RAD)
    reach_m = max(_MIN_REACH_M / min(unit_m, 1), _REACH_SPACINGS * spacing_m)
    return Spread(reach_m, reach_m, _REACH_RAD)
