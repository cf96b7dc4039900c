"""Checks that need no odometry: whether the calibration and the depth fit the images.

The limits in this file lie between what the sound test sequences show, and what harms a pose.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from vpr_ros.core.fault import Effect, FaultKind, Lens
from vpr_ros.geometry.joint_fit import FittedLens, Tracks, fit_lens, fit_motions
from vpr_ros.health.findings import UNKNOWN, Estimate, Finding, factor, median_of
from vpr_ros.health.samples import MAX_DEPTH_MISFIT, Sample, searched_motion

_MIN_SAMPLES = 4
_SIGMAS = 3
MAX_FOCAL_ERROR = 0.08  # of its logarithm
_MAX_BEND = 0.04  # how far a point near the image's edge is displaced, as a share of its radius
_MAX_OFF_CENTRE = 0.08  # of the focal length
_EDGE_PERCENTILE = 95  # of the points' radii
# A camera that moves straight ahead shows little of its lens, and a fit then follows the noise. So
# a cause must lower the cost by this share. Short stretches of the sound sequences reach 0.12.
_MIN_COST_SAVED = 0.15
_NEW_SEARCHES = 3  # Each gets nearer.
_NEW_COST_SHARE = 0.75  # New motions fit a sound lens somewhat better too, by chance.
_RIVAL_SHARE = 0.8  # A cause that saves this share of what the best one does is named too.
# Two views of a plane fit any focal length, so without depth a lens that fits better is chance.
_MAX_FLAT_SHARE = 0.8  # of the samples
_SOUND_DEPTH_MISFIT = 0.15
_MIN_MISFIT_DEVIATION = 0.03
# Even a pose of no size errs by so much, for each share by which the points are misplaced.
_SIGMA_M_PER_SHARE = 0.3
_SIGMA_RAD_PER_SHARE = 0.06
_CHECK_CALIBRATION = "check camera_info and the parameter rectified"


@dataclass(frozen=True)
class _Cause:
    finding: Finding
    cost_saved: float  # as a share of the cost with the stated calibration and depth


@dataclass(frozen=True)
class CameraCheck:
    focal: Estimate = UNKNOWN  # the logarithm of the focal ratio
    bend: Estimate = UNKNOWN  # the distortion times `squared_edge`
    squared_edge: float = 0.0  # the squared radius of the points near the edge, on the plane z = 1
    off_centre: Estimate = UNKNOWN  # the principal point's error, as a share of the focal length
    fault: Finding | None = None

    @property
    def is_right(self) -> bool:
        is_centred = self.off_centre.least < _MAX_OFF_CENTRE
        return self.focal.most < MAX_FOCAL_ERROR and self.bend.most < _MAX_BEND and is_centred

    def rules_out(self, lens: Lens) -> bool:
        focal_miss = abs(math.log(lens.focal_ratio) - self.focal.value)
        bend_miss = abs(lens.distortion * self.squared_edge - self.bend.value)
        if any(lens.lean):
            return self.fault is None  # A rolling shutter's comes and goes.
        if any(lens.centre):
            return math.hypot(*lens.centre) > self.off_centre.most
        return focal_miss > self.focal.margin or bend_miss > max(self.bend.margin, _MAX_BEND)


def check_camera(samples: Sequence[Sample], uses_depth: bool) -> CameraCheck:
    """Fits each cause by itself, and names the one that explains most.

    Depth shows the lens far more sharply than the images alone, if it is that of the images.
    """
    problems = [(each.tracks, each.by_depth) for each in samples if each.by_depth and uses_depth]
    uses_depth = len(problems) >= max(_MIN_SAMPLES, len(samples) / 2)
    if not uses_depth:
        problems = [(each.tracks.without_depth(), each.by_images) for each in samples]
    if len(problems) < _MIN_SAMPLES:
        return CameraCheck()

    tracks = [each for each, _ in problems]
    guesses = [motion.a_T_b for _, motion in problems]
    rays = np.concatenate([each.rays[0, each.ray_weights > 0] for each in tracks])
    squared_edge = float(np.percentile((rays**2).sum(1), _EDGE_PERCENTILE))

    scaled = fit_lens(tracks, guesses, _scaled_lens)
    if not uses_depth and abs(scaled.lens.distortion) * squared_edge > _MAX_BEND:
        scaled = _with_new_motions(scaled, tracks)
    shifted = fit_lens(tracks, guesses, lambda x: Lens(centre=tuple(x)))

    focal_margin, distortion_margin = (_SIGMAS * scaled.sigmas).tolist()
    check = CameraCheck(
        focal=Estimate(math.log(scaled.lens.focal_ratio), focal_margin),
        bend=Estimate(scaled.lens.distortion * squared_edge, distortion_margin * squared_edge),
        squared_edge=squared_edge,
        off_centre=Estimate(math.hypot(*shifted.lens.centre), _SIGMAS * max(shifted.sigmas)),
    )
    stated_cost = sum(motion.cost for _, motion in problems)
    is_flat = not uses_depth and np.mean([each.is_flat for each in samples]) > _MAX_FLAT_SHARE
    if is_flat or not stated_cost:
        return check

    causes = [_Cause(_wrong_scale(check, scaled.lens), 1 - scaled.cost / stated_cost)]
    if uses_depth:  # Without, a rolling shutter passes for a wrong principal point.
        causes.append(_Cause(_wrong_centre(check, shifted.lens), 1 - shifted.cost / stated_cost))
        leaning = fit_lens(tracks, guesses, lambda x: Lens(lean=tuple(x)))
        causes.append(_Cause(_leaning_rows(leaning), 1 - leaning.cost / stated_cost))
        motions = fit_motions([_as_ranges(each) for each in tracks], guesses, Lens())
        cost = sum(motion.cost for motion in motions)
        causes.append(_Cause(_radial_depth(check), 1 - cost / stated_cost))
    return replace(check, fault=_best(causes))


def _scaled_lens(unknowns: np.ndarray) -> Lens:
    return Lens(math.exp(unknowns[0]), float(unknowns[1]))


def _with_new_motions(first: FittedLens, tracks: Sequence[Tracks]) -> FittedLens:
    """Without depth, a bent lens suggests wrong motions, and a fit from those stops half way."""
    latest = first
    for _ in range(_NEW_SEARCHES):
        guesses = [searched_motion(each, latest.lens) for each in tracks]
        start = (math.log(latest.lens.focal_ratio), latest.lens.distortion)
        latest = fit_lens(tracks, guesses, _scaled_lens, start)
    return latest if latest.cost < _NEW_COST_SHARE * first.cost else first


def _best(causes: list[_Cause]) -> Finding | None:
    best, *others = sorted(causes, key=lambda each: -each.cost_saved)
    if best.cost_saved <= _MIN_COST_SAVED or not best.finding.text:
        return None
    rivals = [each.finding for each in others if each.cost_saved > _RIVAL_SHARE * best.cost_saved]
    texts = [each.text for each in (best.finding, *rivals) if each.text]
    return replace(best.finding, text="; or else ".join(texts))


def _wrong_scale(check: CameraCheck, lens: Lens) -> Finding:
    errors = []
    if check.focal.exceeds(MAX_FOCAL_ERROR):
        ratio = factor(lens.focal_ratio)
        errors.append(f"its focal length is {ratio} times the one that they show")
    if check.bend.exceeds(_MAX_BEND):
        shape = "barrel" if check.bend.value < 0 else "pincushion"
        errors.append(f"it leaves {abs(check.bend.value):.0%} of {shape} distortion at their edge")
    return _of_calibration(errors, lens, abs(check.focal.value) + abs(check.bend.value))


def _wrong_centre(check: CameraCheck, lens: Lens) -> Finding:
    share = check.off_centre.value
    error = f"its principal point is {share:.0%} of the focal length from the one that they show"
    errors = [error] if check.off_centre.exceeds(_MAX_OFF_CENTRE) else []
    return _of_calibration(errors, lens, share)


def _leaning_rows(fitted: FittedLens) -> Finding:
    lean = Estimate(math.hypot(*fitted.lens.lean), _SIGMAS * max(fitted.sigmas))
    text = (
        f"the images are sheared or stretched by {lean.value:.0%} against their calibration: "
        "check for a rolling shutter, and the ratio of the two focal lengths"
    )
    effect = misplacing(lean.value, fitted.lens)
    return Finding(FaultKind.CALIBRATION, text if lean.exceeds(MAX_FOCAL_ERROR) else "", effect)


def _of_calibration(errors: list[str], lens: Lens, share: float) -> Finding:
    text = f"the calibration does not fit the images: {', and '.join(errors)}; {_CHECK_CALIBRATION}"
    return Finding(FaultKind.CALIBRATION, text if errors else "", misplacing(share, lens))


def _as_ranges(tracks: Tracks) -> Tracks:
    """With each depth read as the distance along its ray."""
    ray_lengths = np.sqrt(1 + (tracks.rays**2).sum(-1))
    return replace(tracks, inverse_depths=tracks.inverse_depths * ray_lengths)


def _radial_depth(check: CameraCheck) -> Finding:
    share = math.sqrt(1 + check.squared_edge) - 1
    text = (
        f"depth is the distance along each ray, and so {share:.0%} too large at the image's edge: "
        "it must be measured along the optical axis"
    )
    return Finding(FaultKind.DEPTH, text, misplacing(share, Lens()))


def misplacing(share: float, lens: Lens) -> Effect:
    """The effect of a fault that misplaces a point by this share of its radius or its depth."""
    return Effect(
        lens,
        sigma_m=_SIGMA_M_PER_SHARE * share,
        sigma_rad=_SIGMA_RAD_PER_SHARE * share,
        shift_share=share,
        turn_share=share,
    )


def depth_misfit(samples: Sequence[Sample]) -> Estimate:
    misfits = [each.depth_misfit for each in samples if each.is_reliable]
    known = [each for each in misfits if math.isfinite(each)]
    return median_of(known, _MIN_SAMPLES, sigmas=1, min_deviation=_MIN_MISFIT_DEVIATION)


def check_depth(samples: Sequence[Sample]) -> list[Finding]:
    """Many causes look alike here, so the note says only what disagrees."""
    misfit = depth_misfit(samples)
    if misfit.most < _SOUND_DEPTH_MISFIT:
        return [Finding(FaultKind.DEPTH)]
    if misfit.least <= MAX_DEPTH_MISFIT:
        return []
    text = (
        f"depth contradicts the images' motion at {misfit.value:.0%} of their points, "
        "as when it lags the image in time, or is not registered to it"
    )
    return [Finding(FaultKind.DEPTH, text, misplacing(misfit.value, Lens()))]
