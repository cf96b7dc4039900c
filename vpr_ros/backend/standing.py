"""Whether a localized robot may still drive on its pose. Times are those of one clock, in ns."""

import math
from dataclasses import dataclass
from enum import Enum

import numpy as np

from vpr_ros.backend.fusion import Estimate
from vpr_ros.core.durations import to_seconds
from vpr_ros.core.transforms import between, distance_m

_SILENCE_S = 3.0  # Even a slow camera or odometry has sent something by then.
_FRESH_FOR_S = 10.0  # On the mapped route, a localization comes about every second.
_PARKED_WITHIN_M = 0.5  # A robot that stands gets no new localization, and needs none.
_HOSTS_SPACING_M = 3.0  # A SLAM system sends no keyframes while it stands, but one within this.


class State(str, Enum):
    WAITING = "waiting"  # for the first localization or hint
    LOCALIZED = "localized"
    COASTING = "coasting"  # on odometry, since localizations have stopped
    LOST = "lost"


@dataclass(frozen=True)
class Standing:
    state: State
    causes: list[str]  # of any state but LOCALIZED
    sigma_m: float  # of the position, along its least certain direction; NaN without one
    sigma_rad: float  # of the heading
    fix_age_s: float  # infinite before the first

    @property
    def may_drive(self) -> bool:
        return self.state in (State.LOCALIZED, State.COASTING)


class Watch:
    def __init__(self, max_sigma_m: float) -> None:
        self.odometry_ns: int | None = None  # when it was last heard of
        self.has_missed = False  # A keyframe since the last localization has given none.
        self._max_sigma_m = max_sigma_m
        self._camera_ns: int | None = None
        self._has_host = False
        self._pose_at_image: np.ndarray | None = None
        self._localized_ns: int | None = None
        self._localized_pose = np.eye(4)

    def hear_camera(self, now_ns: int, estimate: Estimate | None, is_from_host: bool) -> None:
        self._camera_ns = now_ns
        self._has_host = is_from_host
        self._pose_at_image = estimate.map_T_base if estimate else None

    def take_localization(self, now_ns: int, map_T_base: np.ndarray) -> None:
        """Takes each that was believed."""
        self._localized_ns = now_ns
        self._localized_pose = map_T_base
        self._pose_at_image = map_T_base
        self.has_missed = False

    def standing(self, now_ns: int, estimate: Estimate | None) -> Standing:
        fix_age_s = _age_s(now_ns, self._localized_ns)
        causes = self._silences(now_ns, estimate)
        if estimate is None:
            return Standing(State.WAITING, ["no fix yet", *causes], math.nan, math.nan, fix_age_s)

        sigma_m = math.sqrt(np.linalg.eigvalsh(estimate.covariance[:2, :2])[-1])
        sigma_rad = math.sqrt(estimate.covariance[5, 5])
        if sigma_m > self._max_sigma_m:
            causes.append(f"the position is uncertain by {sigma_m:.1f} m, beyond max_sigma_m")
        state = State.LOST if causes else State.LOCALIZED

        if self._localized_ns is None:
            causes.append("no fix has confirmed the hint")
        elif fix_age_s > _FRESH_FOR_S and not self._is_parked(estimate):
            causes.append(f"no fix for {fix_age_s:.0f} s")
        if causes and state is State.LOCALIZED:
            state = State.COASTING
        return Standing(state, causes, sigma_m, sigma_rad, fix_age_s)

    def _silences(self, now_ns: int, estimate: Estimate | None) -> list[str]:
        causes = []
        if _age_s(now_ns, self._camera_ns) > _SILENCE_S and not self._may_host_rest(estimate):
            causes.append("the camera or the detector is silent")
        if _age_s(now_ns, self.odometry_ns) > _SILENCE_S:
            causes.append("odometry is silent")
        return causes

    def _may_host_rest(self, estimate: Estimate | None) -> bool:
        if not self._has_host or estimate is None or self._pose_at_image is None:
            return self._has_host
        return distance_m(between(self._pose_at_image, estimate.map_T_base)) < _HOSTS_SPACING_M

    def _is_parked(self, estimate: Estimate) -> bool:
        moved_m = distance_m(between(self._localized_pose, estimate.map_T_base))
        return moved_m < _PARKED_WITHIN_M and not self.has_missed


def _age_s(now_ns: int, then_ns: int | None) -> float:
    """What seems to lie ahead is from before the clock was set back, and as old."""
    return math.inf if then_ns is None else to_seconds(abs(now_ns - then_ns))
