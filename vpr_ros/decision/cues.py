"""Turns a query's measurements into cues: a few bounded numbers for each candidate.

The numbers here only scale and bound the cues. What each is worth is up to the fitted weights.
"""

from dataclasses import dataclass, fields

import numpy as np

from vpr_ros.decision.measurements import Measurements
from vpr_ros.decision.strengths import (
    AGREEMENT_FLOOR,
    BEST_QUALITY,
    DISTANT,
    Strengths,
    promised,
    ramp,
    strengths,
    twins_among,
)
from vpr_ros.maps.topology import SAME_PLACE

# Agreement and inliers are compared as logarithms. A floor keeps noise out of them, and a ceiling
# makes all very good matches alike.
_AGREEMENT_CEILING = 0.3
_INLIERS_FLOOR = 15
_INLIERS_CEILING = 200
_MAX_LOG_RATIO = 1.5
_MAX_LOG_DEFICIT = 2.5

# Where a cue is 0: at about what a weak true match has.
_WEAK_AGREEMENT = 0.05
_WEAK_LIKENESS = 0.35
_USUAL_UNEVENNESS = 0.2
_USUAL_BACKGROUND = 0.03
_LIKENESS_CEILING = 0.65
_LIKENESS_UNIT = 0.1
_WEAK_GUIDED_SHARE = 0.08  # of the points that were looked for
_UNMIRRORED = 0.6  # Up to this share of a view agrees with its mirror image by symmetry alone.
_NARROW_EXTENT = 0.5
_ROLLS_RAD = (0.15, 0.65)  # The patches begin to suffer at the first, and fail at the second.
_SHAPE_INLIERS = 30  # With fewer, their roll and their extent are partly chance.
# From the best that a look-alike usually has to what a good revisit has.
_EXCELLENT_INLIERS = (40, 120)
_EXCELLENT_LIKENESS = (0.35, 0.5)
_EXCELLENT_LEAD = (0.3, 1.0)
_EXCELLENCE_UNIT = 3
_NEAR_QUALITIES = (0.03, 0.07)  # Odometry vouches for no image below the first: that is noise.
NEAR_UNIT = 8  # makes odometry's word about as large as the odds against a new loop

# The travel over which the surroundings are remembered.
_BACKGROUND_TRAVEL = 20
_REPETITION_TRAVEL = 60
_LEVEL_RISE_TRAVEL = 2  # The level rises quickly and sinks slowly, so that a sudden drop shows.
_LEVEL_FALL_TRAVEL = 7
_REPETITION_CEILING = 40  # inliers
_REPETITION_UNIT = 2


@dataclass(frozen=True)
class Cues:
    """Each is an (N,) array. Those up to `near` speak for a revisit, and the rest against."""

    agreement: np.ndarray
    likeness: np.ndarray
    inliers: np.ndarray
    guided: np.ndarray  # guided inliers over what a weak true match has; 0 if none were sought
    contrast: np.ndarray  # its agreement over that of the best rival place
    standing: np.ndarray  # and over that of the average rival
    inlier_lead: np.ndarray  # its inliers over those of the best rival place
    excellence: np.ndarray  # Its inliers, its likeness and their lead are all high at once.
    roll: np.ndarray  # The image is turned, which excuses its patches.
    near: np.ndarray  # Odometry puts the camera there.

    shortfall: np.ndarray  # Another view of its place is better.
    unevenness: np.ndarray  # A part of the view is far more alike than the rest.
    narrowness: np.ndarray  # Its inliers cover little of what both views show.
    mirror: np.ndarray  # Its mirror image fits too.
    inlier_deficit: np.ndarray  # The previous keyframe has far more inliers with the query,
    agreement_deficit: np.ndarray  # or far more agreement.
    drop: np.ndarray  # The last queries had far better matches.
    background: np.ndarray  # Rival places have lately agreed well.
    repetition: np.ndarray  # Distant parts of the map have lately matched one image.


NAMES = tuple(field.name for field in fields(Cues))
AGAINST = NAMES[NAMES.index("shortfall") :]


@dataclass(frozen=True)
class Surroundings:
    """Running means over the last queries."""

    background: float = _USUAL_BACKGROUND  # the best rival's agreement
    repetition: float = 0.0  # the inliers of a distant rival
    level: float = 0.0  # the best candidate's quality


def cues(
    measurements: Measurements, surroundings: Surroundings, min_inliers: int
) -> tuple[np.ndarray, Surroundings]:
    """The (cues, candidates) values, and the surroundings as the next query finds them."""
    pairs = measurements.pairs
    if not len(pairs):
        return np.zeros((len(NAMES), 0)), surroundings
    is_here = measurements.is_same_place
    measured = strengths(pairs, min_inliers)
    twins = twins_among(measured, is_here)
    own = twins.raised(measured)
    step = min(measurements.step, 1)

    agreement = _log_agreement(own.agreement)
    rival = np.maximum(_best(own.agreement, ~is_here), measurements.passed_agreement)
    rival = np.where(is_here.all(1), np.maximum(rival, 2 * surroundings.background), rival)
    all_rivals = ~is_here @ agreement + _log_agreement(surroundings.background)
    average_rival = all_rivals / ((~is_here).sum(1) + 1)

    inliers = _log_inliers(own.inliers)
    shape = pairs[np.where(pairs["is_verified"], np.arange(len(pairs)), pairs["inliers"].argmax())]
    has_shape = ramp(own.inliers, (0, _SHAPE_INLIERS))
    mirrored_share = pairs["mirrored"] / np.maximum(pairs["agreement"], 2 * AGREEMENT_FLOOR)
    lead = _ratio(inliers - _log_inliers(_best(own.inliers, ~is_here)))
    excellence = ramp(own.inliers, _EXCELLENT_INLIERS) * ramp(lead, _EXCELLENT_LEAD)
    if measurements.has_patches:
        excellence *= ramp(own.likeness, _EXCELLENT_LIKENESS)
    roll = has_shape * ramp(shape["roll_rad"], _ROLLS_RAD)
    agreement_deficit = _deficit(
        _log_agreement(step * measurements.neighbour_agreement) - agreement
    )
    everywhere = np.ones(len(pairs))

    values = Cues(
        agreement=agreement - _log_agreement(_WEAK_AGREEMENT),
        likeness=(np.minimum(own.likeness, _LIKENESS_CEILING) - _WEAK_LIKENESS) / _LIKENESS_UNIT,
        inliers=_log_inliers(np.minimum(own.inliers, _INLIERS_CEILING)) - _log_inliers(0),
        guided=_guided(pairs),
        contrast=_ratio(agreement - _log_agreement(rival)),
        standing=_ratio(agreement - average_rival),
        inlier_lead=lead,
        excellence=_EXCELLENCE_UNIT * excellence,
        roll=roll,
        near=NEAR_UNIT * pairs["nearness"] * ramp(own.quality, _NEAR_QUALITIES),
        shortfall=_ratio(_log_quality(_best(own.quality, is_here)) - _log_quality(own.quality)),
        unevenness=(pairs["top_likeness"] - pairs["likeness"] - _USUAL_UNEVENNESS) / _LIKENESS_UNIT,
        narrowness=2 * has_shape * (1 - ramp(shape["extent"], (0, _NARROW_EXTENT))),
        mirror=2 * np.clip(mirrored_share - _UNMIRRORED, 0, _MAX_LOG_RATIO),
        # A neighbour that is less than a step away matches better than a revisit need.
        inlier_deficit=_deficit(_log_inliers(step * measurements.neighbour_inliers) - inliers),
        # Turned patches fail at a look-alike too, so their failure must not rule one out.
        agreement_deficit=(1 - roll) * agreement_deficit,
        drop=_deficit(_log_quality(surroundings.level) - _log_quality(own.quality)),
        background=everywhere * np.log(surroundings.background / _USUAL_BACKGROUND),
        repetition=everywhere * np.log1p(surroundings.repetition / _REPETITION_UNIT),
    )
    stacked = np.array([twins.levelled(getattr(values, name)) for name in NAMES])
    stacked[NAMES.index("near")] = values.near  # Odometry owes nothing to the viewpoint.
    return stacked, _moved_on(surroundings, measurements, own, rival)


def _guided(pairs: np.ndarray) -> np.ndarray:
    """One candidate gets guided points. The others are taken to have what their patches promise."""
    tried = pairs[pairs["guided_points"].argmax()]
    inliers = promised(tried["guided_inliers"], tried["agreement"], pairs["agreement"])
    inliers = np.where(pairs["guided_points"], pairs["guided_inliers"], inliers)
    weak = _WEAK_GUIDED_SHARE * float(tried["guided_points"])
    return _ratio(_log_inliers(inliers.astype(float)) - _log_inliers(weak))


def _moved_on(
    before: Surroundings, measurements: Measurements, own: Strengths, rival: np.ndarray
) -> Surroundings:
    def towards(mean: float, value: float, travel: float) -> float:
        return float(mean + min(measurements.step, 1) / travel * (value - mean))

    best = own.quality.argmax()
    apart = np.abs(measurements.offsets[best])
    background = max(rival[best], AGREEMENT_FLOOR) if apart.max() > SAME_PLACE else None
    repetition = min(float(_best(own.inliers, apart > DISTANT)), _REPETITION_CEILING)
    level = min(own.quality[best], BEST_QUALITY)
    level_travel = _LEVEL_RISE_TRAVEL if level > before.level else _LEVEL_FALL_TRAVEL
    return Surroundings(
        towards(before.background, background or before.background, _BACKGROUND_TRAVEL),
        towards(before.repetition, repetition, _REPETITION_TRAVEL),
        towards(before.level, level, level_travel),
    )


def _best(values: np.ndarray, among: np.ndarray) -> np.ndarray:
    """The largest of the values that each row of `among` marks, or 0."""
    return np.where(among, values, 0).max(-1)


def _log_agreement(agreement: np.ndarray | float) -> np.ndarray:
    return np.log(np.minimum(agreement, _AGREEMENT_CEILING) + AGREEMENT_FLOOR)


def _log_inliers(inliers: np.ndarray | float) -> np.ndarray:
    return np.log(inliers + _INLIERS_FLOOR)


def _log_quality(quality: np.ndarray | float) -> np.ndarray:
    return np.log(quality + AGREEMENT_FLOOR)


def _ratio(logarithm: np.ndarray) -> np.ndarray:
    return np.clip(logarithm, -_MAX_LOG_RATIO, _MAX_LOG_RATIO)


def _deficit(logarithm: np.ndarray) -> np.ndarray:
    return np.clip(logarithm, 0, _MAX_LOG_DEFICIT)
