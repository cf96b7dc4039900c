"""Checks that need no odometry: whether the calibration and the depth fit the images.

The limits in this file lie between what the sound test sequences show, and what harms a pose.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vpr_ros.core.fault import Effect, FaultKind, Lens
from vpr_ros.geometry.joint_fit import fit_lens
from vpr_ros.health.findings import UNKNOWN, Estimate, Finding, factor, median_of
from vpr_ros.health.samples import Sample

_MIN_SAMPLES = 4
_SIGMAS = 3
MAX_FOCAL_ERROR = 0.08  # of its logarithm
_MAX_BEND = 0.04  # how far a point near the image's edge is displaced, as a share of its radius
_EDGE_PERCENTILE = 95  # of the points' radii
# A camera that moves straight ahead shows little of its lens, and the fit then follows the noise.
# So a lens must lower the cost by this share, or by the smaller if its error is beyond all doubt.
_MIN_COST_SAVED = 0.1
_MIN_COST_SAVED_IF_SURE = 0.02
# Two views of a plane fit any focal length, so without depth a lens that fits better is chance.
_MAX_FLAT_SHARE = 0.8  # of the samples
_SOUND_DEPTH_MISFIT = 0.1  # Edges and wrong stereo matches spoil about 5% of the points.
_MAX_DEPTH_MISFIT = 0.15
_MIN_MISFIT_DEVIATION = 0.03
# Even a pose of no size has these errors under such a fault.
_SIGMA_M = 0.1
_SIGMA_RAD = 0.02


@dataclass(frozen=True)
class LensCheck:
    lens: Lens
    focal: Estimate  # the logarithm of the focal ratio
    bend: Estimate  # the distortion times `squared_edge`
    squared_edge: float  # the squared radius of the points near the edge, on the plane z = 1
    cost_saved: float  # as a share of the cost with the stated calibration

    @property
    def is_wrong(self) -> bool:
        is_sure = self.focal.least > MAX_FOCAL_ERROR or self.bend.least > _MAX_BEND
        is_likely = self.focal.exceeds(MAX_FOCAL_ERROR) or self.bend.exceeds(_MAX_BEND)
        needed = _MIN_COST_SAVED_IF_SURE if is_sure else _MIN_COST_SAVED
        return is_likely and self.cost_saved > needed

    @property
    def is_right(self) -> bool:
        return self.focal.most < MAX_FOCAL_ERROR and self.bend.most < _MAX_BEND

    def rules_out(self, lens: Lens) -> bool:
        focal_miss = abs(math.log(lens.focal_ratio) - self.focal.value)
        bend_miss = abs(lens.distortion * self.squared_edge - self.bend.value)
        return focal_miss > self.focal.margin or bend_miss > max(self.bend.margin, _MAX_BEND)


def check_lens(samples: Sequence[Sample], uses_depth: bool) -> LensCheck:
    """Depth shows the lens far more sharply than the images alone, if it is that of the images."""
    with_depth = [(each.tracks, each.by_depth) for each in samples if each.by_depth and uses_depth]
    problems = with_depth
    if len(with_depth) < max(_MIN_SAMPLES, len(samples) / 2):
        problems = [(each.tracks.without_depth(), each.by_images) for each in samples]
    if len(problems) < _MIN_SAMPLES:
        return LensCheck(Lens(), UNKNOWN, UNKNOWN, 0.0, 0.0)

    tracks = [each for each, _ in problems]
    fitted = fit_lens(tracks, [motion.a_T_b for _, motion in problems], Lens())
    stated_cost = sum(motion.cost for _, motion in problems)
    rays = np.concatenate([each.rays[0, each.ray_weights > 0] for each in tracks])
    squared_edge = float(np.percentile((rays**2).sum(1), _EDGE_PERCENTILE))
    lens = fitted.lens
    cost_saved = 1 - fitted.cost / stated_cost if stated_cost else 0.0
    if problems is not with_depth and np.mean([each.is_flat for each in samples]) > _MAX_FLAT_SHARE:
        cost_saved = 0.0
    return LensCheck(
        lens=lens,
        focal=Estimate(math.log(lens.focal_ratio), _SIGMAS * fitted.focal_sigma),
        bend=Estimate(
            lens.distortion * squared_edge, _SIGMAS * fitted.distortion_sigma * squared_edge
        ),
        squared_edge=squared_edge,
        cost_saved=cost_saved,
    )


def lens_fault(check: LensCheck) -> Finding:
    causes = []
    if check.focal.exceeds(MAX_FOCAL_ERROR):
        ratio = factor(check.lens.focal_ratio)
        causes.append(f"its focal length is {ratio} times the one that they show")
    if check.bend.exceeds(_MAX_BEND):
        shape = "barrel" if check.bend.value < 0 else "pincushion"
        causes.append(f"it leaves {abs(check.bend.value):.0%} of {shape} distortion at their edge")
    text = (
        f"the calibration does not fit the images: {', and '.join(causes)}; "
        "check camera_info and the parameter rectified"
    )
    share = abs(check.focal.value) + abs(check.bend.value)
    return Finding(FaultKind.CALIBRATION, text, lens_effect(check.lens, share))


def lens_effect(lens: Lens, share: float) -> Effect:
    """`share` is by how much the lens misplaces a point, as a share of its radius."""
    return Effect(lens, sigma_m=_SIGMA_M, sigma_rad=_SIGMA_RAD, shift_share=share, turn_share=share)


def depth_misfit(samples: Sequence[Sample]) -> Estimate:
    misfits = [each.depth_misfit for each in samples if each.is_reliable]
    known = [each for each in misfits if math.isfinite(each)]
    return median_of(known, _MIN_SAMPLES, sigmas=1, min_deviation=_MIN_MISFIT_DEVIATION)


def check_depth(samples: Sequence[Sample]) -> list[Finding]:
    misfit = depth_misfit(samples)
    if misfit.most < _SOUND_DEPTH_MISFIT:
        return [Finding(FaultKind.DEPTH)]
    if misfit.least <= _MAX_DEPTH_MISFIT:
        return []
    text = (
        f"depth contradicts the images' motion at {misfit.value:.0%} of their points: "
        "it lags the image in time, or is not registered to it"
    )
    share = misfit.value
    effect = Effect(sigma_m=_SIGMA_M, sigma_rad=_SIGMA_RAD, shift_share=share, turn_share=share)
    return [Finding(FaultKind.DEPTH, text, effect)]
