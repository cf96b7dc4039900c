"""Lets the sensors of one camera check each other, on a sample of the motions between keyframes.

This file says when to measure and to judge, and keeps the verdict. diagnosis.py runs the checks.
"""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from vpr_ros.core.fault import Fault, FaultKind
from vpr_ros.core.frame import Frame, StampedPose
from vpr_ros.core.keyframe import Keyframe
from vpr_ros.core.transforms import angle_rad, between
from vpr_ros.features.depth import median_depth_m
from vpr_ros.health.diagnosis import diagnose, is_suspicious
from vpr_ros.health.drifting import SteadyErrors, steady_errors
from vpr_ros.health.findings import Finding
from vpr_ros.health.samples import Sample, measure
from vpr_ros.health.scale import is_absurd_depth
from vpr_ros.health.weakening import joint_effect
from vpr_ros.matching.candidates import Query

_MIN_TRAVEL = 0.25  # In a video, consecutive keyframes lie too close to show much.
_MAX_SAMPLES = 40
_FIRST_MOTIONS = 24  # are all measured, so that the verdict is there before the first loop
_MEASURE_EVERY = 6  # motions after those. Each takes some 7 ms, a tenth of a keyframe's time.
# The samples are judged again once they have grown by this share, or at most by this many.
_JUDGE_GROWTH = 0.3
_JUDGE_EVERY = 8
# A suspicious motion has so many around it measured and judged by themselves, since a fault that
# has just begun would be outvoted by the older samples. Then there is a pause, to bound the cost.
_CLOSER_LOOK = 10
_PAUSE_MOTIONS = 24
_AT_ONCE = 12  # motions that one keyframe measures, when odometry's drift has to be known
_NEW_FOCAL_SHARE = 0.03  # A smaller change is that of autofocus, and no other calibration.
_DEPTH_KEYFRAMES = 9  # whose median gives the usual depth
_WAIT_FOR_DEPTH_MOTIONS = 60  # After so many without any, the sensor has probably stopped.
_ROUTE_POSES = 3000  # of odometry: some five minutes
# Wheels slip, and a passing lorry misleads the images. So odometry that began well is given up only
# if it is contradicted for this many motions.
_LASTING_MOTIONS = 60


@dataclass
class _Motion:
    start: Query
    end: Query
    is_done: bool = False


class Audit:
    def __init__(self) -> None:
        self.ruled_out: set[FaultKind] = set()  # the faults that the sensors have shown not to have
        self._steady_errors: SteadyErrors | None = None  # None once a sample or a fault is new
        self._faults: dict[FaultKind, Fault] = {}
        self._latest: Keyframe | None = None
        self._start: Query | None = None  # of the next motion
        self._motions: deque[_Motion] = deque(maxlen=_MAX_SAMPLES)
        self._samples: list[Sample] = []  # oldest first
        self._route: deque[StampedPose] = deque(maxlen=_ROUTE_POSES)  # odom_T_camera
        self._depths_m: deque[float] = deque(maxlen=_DEPTH_KEYFRAMES)
        self._motion_count = 0
        self._unjudged = 0  # samples
        self._looks_left = 0  # motions until the closer look is complete
        self._pause_until = 0
        self._uncontradicted_at = 0  # the count of motions
        self._depth_due_until = 0
        self._since_ns: int | None = None  # the earliest stamp that a new fault may have

    @property
    def faults(self) -> list[Fault]:
        """Also those that have ended."""
        return list(self._faults.values())

    def faults_at(self, keyframe: Keyframe, stored: Sequence[Fault]) -> list[Fault]:
        """Of any keyframe: those that the map has `stored`, and those that are found here."""
        covering = [fault for fault in (*stored, *self.faults) if fault.covers(keyframe)]
        return list({fault.kind: fault for fault in covering}.values())

    def follow_odometry(self, frame: Frame) -> None:
        """Takes a keyframe's frame before `observe`. This is optional, and shows a delay better."""
        if frame.base_T_camera is not None:
            for each in frame.odom_before:
                self._extend_route(each.stamp_ns, each.pose @ frame.base_T_camera)

    def observe(self, query: Query) -> None:
        """Takes each keyframe of the camera in turn."""
        self._follow(query)
        if not self._completes_motion(query):
            return

        if self._looks_left:
            self._look_closer()
        elif self._motion_count <= _FIRST_MOTIONS:
            self._measure(self._motions[-1])
        elif self._motion_count % _MEASURE_EVERY == 0:
            sample = self._measure(max(self._latest_motions(_MEASURE_EVERY), key=_change))
            if sample and self._may_look_closer() and is_suspicious(sample):
                self._looks_left = _CLOSER_LOOK // 2
        judged = len(self._samples) - self._unjudged
        if self._unjudged >= min(max(_JUDGE_GROWTH * judged, 1), _JUDGE_EVERY):
            self.judge()

    def judge(self) -> None:
        """Bring the verdict up to date with all samples."""
        self._unjudged = 0
        self._take(self._diagnose(self._samples))

    def before_closure(self) -> None:
        """While the samples are few, each new one may change the verdict."""
        if self._unjudged and self._motion_count <= _FIRST_MOTIONS:
            self.judge()

    def measure_more(self) -> None:
        """For when odometry has its doubts about a good match."""
        if len(self._samples) < _MAX_SAMPLES:
            waiting = [motion for motion in self._motions if not motion.is_done]
            for motion in waiting[-_AT_ONCE:]:
                self._measure(motion)

    def steady_errors(self) -> SteadyErrors:
        if self._steady_errors is None:
            self._steady_errors = steady_errors(self._samples, joint_effect(self._lasting()))
        return self._steady_errors

    def _lasting(self) -> list[Fault]:
        return [fault for fault in self.faults if fault.until_ns is None]

    def _follow(self, query: Query) -> None:
        keyframe = query.keyframe
        self._latest = keyframe
        if keyframe.odometry:
            self._extend_route(keyframe.stamp_ns, keyframe.odometry.odom_T_camera)

        was_absurd = is_absurd_depth(self._scene_m())
        depth_m = median_depth_m(query.view.features.points)
        if math.isfinite(depth_m):
            self._depths_m.append(depth_m)
        if is_absurd_depth(self._scene_m()) and not was_absurd:
            self.judge()  # This needs no motion, so it protects even a single image.

    def _extend_route(self, stamp_ns: int, odom_T_camera: np.ndarray) -> None:
        if not self._route or stamp_ns > self._route[-1].stamp_ns:
            self._route.append(StampedPose(stamp_ns, odom_T_camera))

    def _completes_motion(self, query: Query) -> bool:
        start = self._start
        focal_px = query.view.features.focal_px
        if not focal_px:
            return False
        if start and abs(start.view.features.focal_px / focal_px - 1) > _NEW_FOCAL_SHARE:
            self._start_afresh(query.keyframe)
            start = None
        if start and query.keyframe.travel - start.keyframe.travel < _MIN_TRAVEL:
            return False

        self._start = query
        if start:
            # Depth gives the better motions, so a camera that has some waits a while for more.
            has_depth = math.isfinite(median_depth_m(start.view.features.points))
            if has_depth:
                self._depth_due_until = self._motion_count + _WAIT_FOR_DEPTH_MOTIONS
            is_skipped = not has_depth and self._motion_count < self._depth_due_until
            self._motions.append(_Motion(start, query, is_done=is_skipped))
            self._motion_count += 1
        return start is not None

    def _start_afresh(self, keyframe: Keyframe) -> None:
        """The calibration has changed, so the samples no longer say anything."""
        self._motions.clear()
        self._samples = []
        self._motion_count = 0
        self._unjudged = 0
        self._looks_left = 0
        self._pause_until = 0
        self._uncontradicted_at = 0
        self._depth_due_until = 0
        self._since_ns = keyframe.stamp_ns

    def _latest_motions(self, count: int) -> list[_Motion]:
        return list(self._motions)[-count:]

    def _measure(self, motion: _Motion) -> Sample | None:
        if motion.is_done:
            return None
        motion.is_done = True
        sample = measure(motion.start, motion.end)
        if sample:
            in_order = sorted([*self._samples, sample], key=lambda each: each.end.stamp_ns)
            self._samples = in_order[-_MAX_SAMPLES:]
            self._unjudged += 1
            self._steady_errors = None
        return sample

    def _may_look_closer(self) -> bool:
        """Under a known fault, every motion is suspicious."""
        return not self._lasting() and self._motion_count >= self._pause_until

    def _look_closer(self) -> None:
        """Measures two motions a keyframe: the new one, and one from before the suspicious one."""
        self._looks_left -= 1
        recent = self._latest_motions(_CLOSER_LOOK - 2 * self._looks_left)
        for motion in recent:
            self._measure(motion)
        if self._looks_left:
            return

        since_ns = recent[0].start.keyframe.stamp_ns
        samples = [each for each in self._samples if each.start.stamp_ns >= since_ns]
        self._pause_until = self._motion_count + _PAUSE_MOTIONS
        findings = self._diagnose(samples)
        if any(finding.text for finding in findings):
            older = self._samples[: -len(samples)]
            if older and not any(map(is_suspicious, older[-2:])):
                self._since_ns = older[-1].end.stamp_ns
            self._samples = samples
            self._unjudged = 0
            self._take(findings)

    def _scene_m(self) -> float:
        return float(np.median(self._depths_m)) if self._depths_m else math.nan

    def _diagnose(self, samples: Sequence[Sample]) -> list[Finding]:
        lasting = {fault.kind: fault for fault in self._lasting()}
        known = lasting.get(FaultKind.CALIBRATION)
        lens_fault = Finding(known.kind, known.text, known.effect) if known else None
        if len(self._route) == _ROUTE_POSES:
            samples = [each for each in samples if each.start.stamp_ns >= self._route[0].stamp_ns]
        findings = diagnose(samples, list(self._route), self._scene_m(), lens_fault)

        if not any(each.text and each.kind is FaultKind.ODOMETRY for each in findings):
            self._uncontradicted_at = self._motion_count
            return findings
        began_well = self._motion_count > _FIRST_MOTIONS and FaultKind.ODOMETRY not in lasting
        has_lasted = self._motion_count - self._uncontradicted_at >= _LASTING_MOTIONS
        return [] if began_well and not has_lasted else findings

    def _take(self, findings: Sequence[Finding]) -> None:
        """A fault that gives way to another was a wrong guess, and is forgotten."""
        latest = self._latest
        assert latest
        by_kind = {finding.kind: finding for finding in findings}
        lasting = {fault.kind for fault in self._lasting()}
        has_other = any(finding.text for finding in by_kind.values())
        self._steady_errors = None
        self.ruled_out = set() if has_other else self.ruled_out | set(by_kind)
        # A new fault may take the place of an older one, and must then cover its keyframes too.
        starts_ns = [self._since_ns, *(fault.since_ns for fault in self._lasting())]
        earliest_ns = min(starts_ns, key=lambda each: -math.inf if each is None else each)
        for kind, finding in by_kind.items():
            known = self._faults.get(kind)
            if finding.text:
                since_ns = known.since_ns if known else earliest_ns
                fault = Fault(kind, finding.text, finding.effect, latest.chain, since_ns)
                self._faults[kind] = fault
            elif known and kind in lasting and has_other:
                del self._faults[kind]
            elif known and kind in lasting:
                self._faults[kind] = replace(known, until_ns=latest.stamp_ns)


def _change(motion: _Motion) -> float:
    """Turns show most faults best. Without odometry, they are where the view changes most."""
    start = motion.start.keyframe
    end = motion.end.keyframe
    if start.odometry and end.odometry:
        return angle_rad(between(start.odometry.odom_T_camera, end.odometry.odom_T_camera))
    return end.travel - start.travel
