"""Altitude in the truth. It tells floors apart, but a GPS receiver's may be metres off."""

from dataclasses import replace

import numpy as np
from scipy.spatial import cKDTree

from vpr_ros.evaluation.truth.labels import MAX_GAP_NS, Track, is_known

_MAX_JITTER_M = 1.0  # as a standard deviation; with more, floors 3 m apart overlap
_MIN_JITTER_SAMPLES = 8  # The median of fewer may be a real climb.
# The median size of a second difference of white noise, in its standard deviations.
_MEDIAN_SECOND_DIFFERENCE = 0.6745 * 6**0.5
_NEIGHBOURS = 32  # on the ground, of each image; enough to reach past its own pass to another


def with_altitude(track: Track, altitudes_m: np.ndarray, is_ignored: bool) -> Track:
    """Raise a track on the ground to its (N,) altitudes, or say why not. NaN is unknown."""
    placed = is_known(track.poses)
    measured = placed & np.isfinite(altitudes_m)
    if is_ignored or not measured.any():
        return track

    if track.is_by_image:
        missing = int((placed & ~measured).sum())
        if missing:
            return track.with_note(f"altitude is left out, as {missing} positions have none")
    else:
        stamps, first = np.unique(track.stamps[measured], return_index=True)
        series_m = altitudes_m[measured][first]
        jitter_m = _jitter_m(stamps, series_m)
        if jitter_m > _MAX_JITTER_M:
            return track.with_note(
                f"altitude is left out, as it has a noise of {jitter_m:.1f} m: "
                "floors are not told apart"
            )
        between_m = np.interp(track.stamps - stamps[0], stamps - stamps[0], series_m)
        altitudes_m = np.where(measured, altitudes_m, between_m)

    poses = track.poses.copy()
    poses[:, 2, 3] += altitudes_m
    return replace(track, poses=poses, has_altitude=True)


def altitude_note(positions: np.ndarray, radius_m: float) -> str:
    """Says what altitude does to the images at these (N, 3) positions, all of which are known."""
    ground = positions[:, :2]
    heights_m = positions[:, 2]
    distances_m, neighbours = cKDTree(ground).query(
        ground, _NEIGHBOURS, distance_upper_bound=radius_m
    )
    itself = np.arange(len(positions))[:, None]
    neighbours = np.where(np.isfinite(distances_m), neighbours, itself)
    apart_m = abs(heights_m[neighbours] - heights_m[itself]).max(axis=1)

    note = f"altitude counts in the truth's distances, and spans {np.ptp(heights_m):.1f} m"
    stacked = int((apart_m > radius_m).sum())
    if stacked:
        note += f"; {stacked} images lie above or below others, by up to {apart_m.max():.1f} m"
    return f"{note}. If that is GPS error, it makes right closures false: give --ignore-altitude"


def _jitter_m(stamps: np.ndarray, altitudes_m: np.ndarray) -> float:
    """The noise from one sample to the next. Slow drift cannot be told from a slope."""
    is_close = np.diff(stamps) <= MAX_GAP_NS
    bends_m = np.diff(altitudes_m, 2)[is_close[:-1] & is_close[1:]]
    if len(bends_m) < _MIN_JITTER_SAMPLES:
        return 0.0
    return float(np.median(abs(bends_m))) / _MEDIAN_SECOND_DIFFERENCE
