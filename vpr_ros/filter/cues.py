"""Turns a query's measurements into cues: a few bounded numbers for each candidate.

The numbers here only scale and bound the cues. What each is worth is up to the fitted weights.
"""

from dataclasses import dataclass, fields

import numpy as np

from vpr_ros.config import Config
from vpr_ros.filter.measurements import Measurements
from vpr_ros.matching.candidates import FULL_INLIERS
from vpr_ros.matching.guided import RELIGHTINGS, WEAK_SHARE
from vpr_ros.matching.proof import ampleness

FREE_SIGMAS = 2.25  # A prior misses a true match by this much, over its three axes, at no cost.
RULED_OUT_SIGMAS = 3.5  # A place that the prior misses by more is no rival.

# Counts and agreements are compared as logarithms. A floor keeps noise out of them, and a ceiling
# makes all very good matches alike.
_AGREEMENT_FLOOR = 0.01
_AGREEMENT_CEILING = 0.3
_CONFIRMED_RANGE = (30, 300)
_GUIDED_FLOOR = 10
_MAX_LOG_RATIO = 1.5

# The cues are scaled so that a weight of 1 is a large one for each.
_COVERAGE_UNIT = 0.25
_SHARE_UNIT = 0.1
NEAR_UNIT = 8  # makes a prior's word about as large as the odds against a new loop

# Where a cue is 0.
_WEAK_AGREEMENT = 0.05
_USUAL_RIVAL_AGREEMENT = 0.03
_LIKENESS_RANGE = (0.45, 0.65)  # from a revisit from aside, to one on the very spot
_WEAK_SHARE_IF_SMALL = 0.02  # A template then covers too much of the view to follow parallax.
_USUAL_CONTRADICTED = 0.22  # Parallax and passers-by spoil this much of a true revisit.
_UNMIRRORED = 0.6  # Up to this share of a view agrees with its mirror image by symmetry alone.
_CHANCE_CONFIRMED = 35  # A layout that is alike confirms so many points in any light.

# Each pair is where a cue begins to count, and where it does fully.
_ROLLS_RAD = (0.3, 0.7)  # Turned patches cannot be aligned,
_ROLLED_CONTRADICTED = 0.3  # and are then taken to be doubtful.
_WITHOUT_PATCHES = 0.25  # So, a little less, is a view that has none.
# Of two twins, one is always seen from a better spot. That must not add up to certainty.
_CLEAR_LEAD = (0.2, 0.5)
_RIVAL_CONFIRMED = (45, 90)
_TIE_TRAVEL = 6  # So a tie fades only over this much travel, as long as there is a rival.
_NEAR_QUALITIES = (0.015, 0.04)  # A prior vouches for no image that is mere noise.
_UNVERIFIED_SHARE = 0.7  # A rival with more of the agreement may be a twin until it is verified.
_VOUCHED_CONFIRMED = (45, 90)  # So few are ample proof if the prior is sure.
_VOUCHED_NEARNESS = (0.95, 1.0)
_AMPLE_MIRROR = (0, 0.4)  # This one counts against.


@dataclass(frozen=True)
class Cues:
    """Each is an (N,) array. Those before `shortfall` speak for a revisit, and the rest against."""

    agreement: np.ndarray
    likeness: np.ndarray  # from 0 to 1, of its place's best proof
    standing: np.ndarray  # its agreement over that of the average other place
    guided: np.ndarray  # its place's guided inliers, over a weak match's, in other light
    confirmed: np.ndarray  # keypoints, in the best proof of its place
    coverage: np.ndarray  # of that proof
    lead: np.ndarray  # those keypoints over the best rival place's
    near: np.ndarray  # The prior puts the camera there.

    shortfall: np.ndarray  # Another view of its place is better.
    contradiction: np.ndarray  # beyond the usual, unless the prior vouches for the match
    rivalry: np.ndarray  # from 0 to 1: another place is proven about as well
    unconfirmed: np.ndarray  # Its guided inliers fall short of a weak match's.
    mirror: np.ndarray  # Its mirror image fits too.
    same_light: np.ndarray  # so that the descriptors work, or should, and must prove a revisit

    ample: np.ndarray  # from 0 to 1: this one image is proof enough. It is not weighed,
    is_tied: np.ndarray  # and nor is this: it is one of several places that none leads.


NAMES = tuple(field.name for field in fields(Cues))[:-2]
AGAINST = NAMES[NAMES.index("shortfall") :]


@dataclass(frozen=True)
class _Proofs:
    """Each candidate's own, with 0 where it has none."""

    agreement: np.ndarray
    confirmed: np.ndarray
    coverage: np.ndarray
    contradicted: np.ndarray
    mirror: np.ndarray
    nearness: np.ndarray
    quality: np.ndarray

    @staticmethod
    def of(pairs: np.ndarray, min_inliers: int) -> "_Proofs":
        def column(name: str, unmeasured: float = 0.0) -> np.ndarray:
            return np.nan_to_num(pairs[name].astype(float), nan=unmeasured)

        unit = min_inliers / Config.min_inliers  # in which points are counted
        agreement = column("agreement")
        roll = _ramp(column("roll_rad"), _ROLLS_RAD)
        upright = column("contradicted", _WITHOUT_PATCHES)
        mirrored_share = column("mirrored") / (agreement + 2 * _AGREEMENT_FLOOR)
        return _Proofs(
            agreement=agreement,
            confirmed=column("confirmed") / unit,
            coverage=column("coverage"),
            contradicted=(1 - roll) * upright + roll * _ROLLED_CONTRADICTED,
            mirror=np.clip(mirrored_share - _UNMIRRORED, 0, _MAX_LOG_RATIO),
            nearness=column("nearness"),
            quality=agreement + column("inliers") / unit / FULL_INLIERS,
        )


def cues_of(measurements: Measurements, min_inliers: int, before: Cues | None) -> Cues:
    """`before` holds those of the query before.

    Each camera of a rig has its own rivals: one may tell two aisles apart that another cannot.
    """
    seen_by = measurements.seen_by
    if seen_by is None or not len(seen_by):
        return _of_one_camera(measurements, min_inliers, before)
    rows = [np.flatnonzero(seen_by == camera) for camera in np.unique(seen_by)]
    parts = [vars(_of_one_camera(measurements.only(each), min_inliers, before)) for each in rows]
    order = np.argsort(np.concatenate(rows))
    return Cues(
        **{name: np.concatenate([part[name] for part in parts])[order] for name in parts[0]}
    )


def _of_one_camera(measurements: Measurements, min_inliers: int, before: Cues | None) -> Cues:
    pairs = measurements.pairs
    if not len(pairs):
        return Cues(*np.zeros((len(fields(Cues)), 0), bool))

    # The views of a place share its best proof.
    own = _Proofs.of(pairs, min_inliers)
    is_here = measurements.is_same_place
    proven = np.where(is_here, own.confirmed + own.quality, -1).argmax(1)
    confirmed = own.confirmed[proven]
    contradiction = (own.contradicted[proven] - _USUAL_CONTRADICTED).clip(min=0)

    # It must stand out from that of every other place where the camera may be.
    is_possible = ~pairs["stayed_in_sight"] & ~(pairs["prior_sigmas"] > RULED_OUT_SIGMAS)
    is_rival = ~is_here & is_possible
    of_rivals = _best(own.confirmed, is_rival)
    lead = _ratio(_log_confirmed(confirmed) - _log_confirmed(of_rivals))
    closeness = np.maximum(1 - _ramp(lead, _CLEAR_LEAD), _tie_left(before, measurements.step))
    rivalry = closeness * _ramp(of_rivals, _RIVAL_CONFIRMED)

    guided, is_lit_alike = _by_guided_points(pairs, is_here)
    is_checkable = ~pairs["is_small"]
    is_lit_alike *= is_checkable
    best_here = _best(own.quality, is_here)
    return Cues(
        agreement=_log_agreement(own.agreement) - _log_agreement(_WEAK_AGREEMENT),
        likeness=_ramp(np.nan_to_num(pairs["likeness"][proven]), _LIKENESS_RANGE),
        standing=_standing(own.agreement, is_here),
        guided=(1 - is_lit_alike) * guided.clip(min=0),
        confirmed=_log_confirmed(confirmed),
        coverage=own.coverage[proven] / _COVERAGE_UNIT,
        lead=lead,
        near=NEAR_UNIT * own.nearness * _ramp(own.quality, _NEAR_QUALITIES),
        shortfall=_excess((best_here + _AGREEMENT_FLOOR) / (own.quality + _AGREEMENT_FLOOR)),
        contradiction=(1 - own.nearness**2) * contradiction / _SHARE_UNIT,
        rivalry=rivalry,
        unconfirmed=(-guided).clip(min=0),
        mirror=np.maximum(own.mirror, own.mirror[proven]),
        same_light=is_checkable * _excess(confirmed / _CHANCE_CONFIRMED) + is_lit_alike,
        ample=_ample(measurements, own, is_rival, rivalry),
        is_tied=_tied(own.confirmed * is_possible, rivalry),
    )


def _ample(
    measurements: Measurements, own: _Proofs, is_rival: np.ndarray, rivalry: np.ndarray
) -> np.ndarray:
    pairs = measurements.pairs
    is_doubted = pairs["stayed_in_sight"] | pairs["is_small"] | pairs["is_copy"].any()
    is_doubted |= pairs["prior_sigmas"] > FREE_SIGMAS

    is_verified = measurements.is_same_place @ np.isfinite(pairs["confirmed"])
    of_unverified = _best(own.agreement, is_rival & ~is_verified)
    has_no_twin = (1 - rivalry) * (of_unverified <= _UNVERIFIED_SHARE * own.agreement)
    by_the_view = has_no_twin * ampleness(own.confirmed, own.coverage, own.contradicted)
    if_vouched = _ramp(own.confirmed, _VOUCHED_CONFIRMED) * _ramp(own.nearness, _VOUCHED_NEARNESS)

    is_unmirrored = 1 - _ramp(own.mirror, _AMPLE_MIRROR)
    return ~is_doubted * is_unmirrored * np.maximum(by_the_view, if_vouched)


def _tied(confirmed: np.ndarray, rivalry: np.ndarray) -> np.ndarray:
    """The best proof and its rivals, unless it has none."""
    return (confirmed >= min(_RIVAL_CONFIRMED)) & (rivalry[confirmed.argmax()] > 0)


def _tie_left(before: Cues | None, step: float) -> float:
    if before is None or not before.is_tied.any():
        return 0.0
    return float(before.rivalry[before.is_tied].min()) - step / _TIE_TRAVEL


def _standing(agreement: np.ndarray, is_here: np.ndarray) -> np.ndarray:
    """Agreement alone is low at night, and high in any corridor."""
    own = _log_agreement(agreement)
    of_others = ~is_here @ own + _log_agreement(_USUAL_RIVAL_AGREEMENT)
    return _ratio(own - of_others / ((~is_here).sum(1) + 1))


def _by_guided_points(pairs: np.ndarray, is_here: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Their log ratio to a weak match, and whether the light is the same. One place gets them."""
    tried = np.nan_to_num(pairs["guided_points"]).argmax()
    pair = pairs[tried]
    share = _WEAK_SHARE_IF_SMALL if pair["is_small"] else WEAK_SHARE
    weak = share * pair["guided_points"]
    guided = _ratio(np.log((pair["guided_inliers"] + _GUIDED_FLOOR) / (weak + _GUIDED_FLOOR)))
    is_lit_alike = 1 - _ramp(pair["relighting"], RELIGHTINGS)
    return is_here[tried] * np.nan_to_num(guided), is_here[tried] * np.nan_to_num(is_lit_alike)


def _best(values: np.ndarray, among: np.ndarray) -> np.ndarray:
    """The largest of the values that each row of `among` marks, or 0."""
    return np.where(among, values, 0).max(-1)


def _log_agreement(agreement: np.ndarray | float) -> np.ndarray:
    return np.log(np.minimum(agreement, _AGREEMENT_CEILING) + _AGREEMENT_FLOOR)


def _log_confirmed(confirmed: np.ndarray) -> np.ndarray:
    least, most = _CONFIRMED_RANGE
    return np.log(confirmed.clip(least, most) / least)


def _ratio(logarithm: np.ndarray) -> np.ndarray:
    return np.clip(logarithm, -_MAX_LOG_RATIO, _MAX_LOG_RATIO)


def _excess(ratio: np.ndarray) -> np.ndarray:
    """Its logarithm, where it is over 1."""
    return _ratio(np.log(np.maximum(ratio, 1)))


def _ramp(values: np.ndarray, ends: tuple[float, float]) -> np.ndarray:
    """0 up to the first end, and 1 from the second."""
    return np.interp(values, ends, (0, 1))
