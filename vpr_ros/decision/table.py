"""Writes down what has been measured of a query and its candidates, as one table of numbers."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from vpr_ros.core.keyframe import Keyframe
from vpr_ros.features.appearance import MIN_STEP
from vpr_ros.features.local import WORKING_PIXELS
from vpr_ros.features.view import View
from vpr_ros.filter.measurements import PAIR, Measurements
from vpr_ros.maps.places import Places
from vpr_ros.maps.topology import SAME_PLACE
from vpr_ros.matching.candidates import Candidate, Pair, Query
from vpr_ros.matching.verification import verify
from vpr_ros.priors.prior import Prior

_SPACING_AROUND = range(-1, 2)  # keyframes
_ANYWHERE = 1 + SAME_PLACE  # the step after which the camera may be anywhere, as after a gap
_SMALL_PIXELS = 0.8 * WORKING_PIXELS  # Only an image of about 180x135 or less stays under this.
_UNMEASURED = np.array(tuple(np.nan if each[1] == "<f4" else 0 for each in PAIR.descr), PAIR)


class Tabulator:
    """Follows the queries of one camera, or of one rig."""

    def __init__(self, places: Places, is_localizing: bool) -> None:
        self._places = places
        self._is_localizing = is_localizing
        self._camera = 0  # the first that it has seen
        self._query: Query | None = None  # the one before
        self._keyframes: list[Keyframe] = []  # of its candidates
        self._is_adrift = True
        self._has_ended_tracks = False

    def forget_position(self) -> None:
        self._is_adrift = True

    def end_tracks(self) -> None:
        """The next query's matches get no support from those before."""
        self._has_ended_tracks = True

    def table(
        self, queries: Sequence[Query], compared: Sequence[Pair], prior: Prior, is_placed: bool
    ) -> Measurements:
        """`queries` are those of one moment. `is_placed` says that the one before has a match."""
        query = queries[0]
        previous = self._query
        if previous is None:
            self._camera = query.keyframe.camera
        keyframes = [each.candidate.keyframe for each in compared]
        offsets = self._places.topology.offsets([*keyframes, *self._keyframes], keyframes)
        offsets, moves = np.vsplit(offsets.astype(np.float32), [len(keyframes)])

        # A lost robot that stands still has no sequence to offer, so each look starts afresh.
        is_lost = self._is_localizing and not is_placed
        if previous is None or self._is_adrift or (is_lost and _stands_still(previous, query)):
            step = _ANYWHERE
            moves[:] = np.inf
        else:
            step = query.keyframe.travel - previous.keyframe.travel
        if self._has_ended_tracks:
            moves[:] = np.inf
        self._query = query
        self._keyframes = keyframes
        self._is_adrift = False
        self._has_ended_tracks = False

        pairs = np.full(len(compared), _UNMEASURED)
        pairs["spacing"] = [self._spacing(each) for each in keyframes]
        pairs["prior_sigmas"] = prior.sigmas
        pairs["nearness"] = prior.nearness
        for pair, each in zip(pairs, compared, strict=True):
            _fill_in(pair, each.query, each.candidate)
        seen_by = np.array([each.query.keyframe.camera for each in compared], int)
        return Measurements(
            stamp_ns=query.keyframe.stamp_ns,
            camera=self._camera,
            is_first=previous is None,
            step=step,
            is_lost_start=self._is_localizing and step >= SAME_PLACE,
            pairs=pairs,
            offsets=offsets,
            moves=moves,
            seen_by=seen_by if len(queries) > 1 else None,
        )

    def _spacing(self, keyframe: Keyframe) -> float:
        """A step is at most 1, so more than that is a hole or a row of waypoints."""
        around = self._places.along(keyframe, _SPACING_AROUND)
        steps = [min(b.travel - a.travel, 1) for a, b in itertools.pairwise(around)]
        return sum(steps) / len(steps) if steps else 1.0


def _stands_still(previous: Query, query: Query) -> bool:
    step = query.keyframe.travel - previous.keyframe.travel
    is_least = step < MIN_STEP or math.isclose(step, MIN_STEP)
    return is_least and verify(query.view.features, previous.view.features).is_copy


def _is_small(view: View) -> bool:
    return view.grey is not None and math.prod(view.grey.size) < _SMALL_PIXELS


def _fill_in(pair: np.void, query: Query, candidate: Candidate) -> None:
    pair["stamp_ns"] = candidate.keyframe.stamp_ns
    pair["is_recent"] = candidate.keyframe.id >= query.before
    pair["is_small"] = _is_small(query.view) or _is_small(candidate.view)
    pair["stayed_in_sight"] = candidate.stayed_in_sight
    if query.view.patches is not None:
        for name, value in vars(candidate.patches).items():
            pair[name] = value
    if candidate.guided:
        pair["guided_points"] = candidate.guided.searched
        pair["guided_inliers"] = candidate.guided.inliers
        pair["relighting"] = candidate.guided.relighting
    verification = candidate.verification
    if verification:
        pair["inliers"] = verification.inliers
        pair["roll_rad"] = verification.roll_rad
        pair["confirmed"] = verification.proof.confirmed
        pair["coverage"] = verification.proof.coverage
        pair["is_copy"] = verification.is_copy and candidate.keyframe.chain == query.keyframe.chain
