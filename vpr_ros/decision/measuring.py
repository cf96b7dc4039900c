"""Collects what is known about each query and its candidates into Measurements."""

import itertools
from collections.abc import Sequence

import numpy as np

from vpr_ros.core.closure import PoseKind
from vpr_ros.core.keyframe import Keyframe
from vpr_ros.decision.candidates import Candidate, Query
from vpr_ros.decision.drift import Drift
from vpr_ros.decision.hindsight import look_back
from vpr_ros.decision.hint import apply_hint
from vpr_ros.decision.measurements import PAIR, Measurements
from vpr_ros.decision.triangulation import has_depth
from vpr_ros.features.local import LocalFeatures
from vpr_ros.maps.places import Places
from vpr_ros.maps.topology import SAME_PLACE
from vpr_ros.matching.pose import relative_pose
from vpr_ros.matching.verification import Verification, verify

_SPACING_AROUND = range(-1, 2)  # keyframes
_ANYWHERE = 1 + SAME_PLACE  # the step after which the camera may be anywhere, as after a gap
# Odometry is audited when it matters: a match has these inliers, and odometry has its doubts.
_AUDIT_INLIERS = 20
_AUDIT_SIGMAS = 1.0
_CONFIRMING_SIGMAS = 1.5  # A look-alike seldom stands just where odometry expects the match.


class Measurer:
    """Follows the queries of one camera."""

    def __init__(self, places: Places, drift: Drift, is_localizing: bool) -> None:
        self._places = places
        self._drift = drift
        self._is_localizing = is_localizing
        self._previous: list[Keyframe] = []  # the candidates of the query before
        self._is_adrift = True
        self._neighbour: Verification | None = None  # of the next query with the last

    def prepare(self, features: LocalFeatures, previous: Query) -> None:
        """Do a part of the next `measure` ahead."""
        self._neighbour = verify(features, previous.view.features)

    def forget_position(self) -> None:
        self._is_adrift = True

    def measure(
        self, query: Query, candidates: list[Candidate], earlier: Sequence[Query], is_placed: bool
    ) -> Measurements:
        """`earlier` holds the latest queries, and `is_placed` says that the last has a closure."""
        keyframe = query.keyframe
        keyframes = [candidate.keyframe for candidate in candidates]
        self._consult_odometry(query, candidates, earlier)

        neighbour = self._neighbour or Verification(np.zeros((0, 2), int))
        if earlier and candidates and self._neighbour is None:
            neighbour = verify(query.view.features, earlier[-1].view.features)
        self._neighbour = None

        step = keyframe.travel - earlier[-1].keyframe.travel if earlier else _ANYWHERE
        # A lost robot that stands still has no sequence to offer, so each look starts afresh.
        is_waiting = self._is_localizing and not is_placed and neighbour.is_copy
        offsets = self._places.topology.offsets([*keyframes, *self._previous], keyframes)
        offsets, moves = np.vsplit(offsets.astype(np.float32), [len(keyframes)])
        if self._is_adrift or is_waiting:
            step = _ANYWHERE
            moves[:] = np.inf
        self._previous = keyframes
        self._is_adrift = False

        hindsight = look_back(query, earlier if candidates else [], neighbour)
        pairs = np.zeros(len(candidates), PAIR)
        pairs["stayed_in_sight"] = hindsight.stayed_in_sight(query, candidates)
        pairs["odometry_sigmas"] = [self._drift.sigmas(keyframe, each) for each in keyframes]
        pairs["nearness"] = [self._drift.nearness(keyframe, each) for each in keyframes]
        pairs["spacing"] = [self._spacing(each) for each in keyframes]
        for pair, candidate in zip(pairs, candidates, strict=True):
            _fill_in(pair, query, candidate)
            self._confirm_by_pose(pair, query, candidate)
        apply_hint(pairs, query, candidates, self._places.topology)

        return Measurements(
            stamp_ns=keyframe.stamp_ns,
            camera=keyframe.camera,
            is_first=not earlier,
            step=step,
            has_patches=self._places.has_patches,
            is_lost_start=self._is_localizing and step >= SAME_PLACE,
            neighbour_inliers=hindsight.neighbour_inliers,
            neighbour_agreement=hindsight.neighbour_agreement,
            passed_agreement=hindsight.passed_agreement,
            pairs=pairs,
            offsets=offsets,
            moves=moves,
        )

    def _consult_odometry(
        self, query: Query, candidates: list[Candidate], earlier: Sequence[Query]
    ) -> None:
        self._drift.move_on(earlier[-1].keyframe if earlier else None, query.keyframe)
        best = max(candidates, key=lambda candidate: candidate.inliers, default=None)
        if best is None or best.inliers < _AUDIT_INLIERS:
            return
        if self._drift.sigmas(query.keyframe, best.keyframe) > _AUDIT_SIGMAS:
            self._drift.audit.measure_drift()

    def _confirm_by_pose(self, pair: np.void, query: Query, candidate: Candidate) -> None:
        """A localized robot may stand well beside the mapped route, where the images differ.

        If their measured pose is the one that odometry expects, the match is as good as a near one.
        """
        verification = candidate.verification
        if verification is None or verification.inliers < _AUDIT_INLIERS:
            return
        if not self._drift.is_exact_by_last_closure(query.keyframe, candidate.keyframe):
            return
        if pair["odometry_sigmas"] <= _AUDIT_SIGMAS or not has_depth(query.view.features):
            return
        pose = relative_pose(query.view.features, candidate.view.features, verification.pairs)
        sigmas = self._drift.sigmas(query.keyframe, candidate.keyframe, pose)
        if pose.kind is PoseKind.METRIC and sigmas <= _CONFIRMING_SIGMAS:
            pair["odometry_sigmas"] = sigmas
            pair["nearness"] = 1

    def _spacing(self, keyframe: Keyframe) -> float:
        """A step is at most 1, so more than that is a hole or a row of waypoints."""
        around = self._places.along(keyframe, _SPACING_AROUND)
        steps = [min(b.travel - a.travel, 1) for a, b in itertools.pairwise(around)]
        return sum(steps) / len(steps) if steps else 1.0


def _fill_in(pair: np.void, query: Query, candidate: Candidate) -> None:
    pair["stamp_ns"] = candidate.keyframe.stamp_ns
    pair["agreement"] = candidate.patches.agreement
    pair["likeness"] = candidate.patches.likeness
    pair["top_likeness"] = candidate.patches.top_likeness
    pair["mirrored"] = candidate.patches.mirrored
    if candidate.guided:
        pair["guided_points"] = candidate.guided.searched
        pair["guided_inliers"] = candidate.guided.inliers
    verification = candidate.verification
    if verification is None:
        return
    pair["is_verified"] = True
    pair["inliers"] = verification.inliers
    pair["roll_rad"] = verification.roll_rad
    pair["extent"] = verification.extent
    pair["is_copy"] = verification.is_copy and candidate.keyframe.chain == query.keyframe.chain
