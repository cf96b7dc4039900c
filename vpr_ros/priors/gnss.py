"""Watches the GNSS positions of one session, since a wrong one rules out every true match."""

from dataclasses import dataclass

from vpr_ros.core.durations import NS_PER_S, to_seconds
from vpr_ros.core.frame import Fix
from vpr_ros.index.positions import distance_m, may_coincide
from vpr_ros.maps.places import Places
from vpr_ros.matching.candidates import Query
from vpr_ros.matching.patches import agreements

_MAX_SPEED_M_PER_S = 50  # 180 km/h
_LASTING_NS = 5 * NS_PER_S  # An outlier, or the guess of a receiver that starts, is shorter.
# What the position rules out is looked at now and then, since that costs a second search.
_LOOK_EVERY = 3  # keyframes
_ALIKE_AGREEMENT = 0.1  # five times what unrelated views reach
_ALIKE_LOOKS = 3  # in a row, before that is reported

_UNSET = "the GNSS position is latitude and longitude 0, and is not used"
_STRAY = "the GNSS position has leapt further than a robot can, and is not used"
_BROKEN = "the GNSS position has leapt and stayed there, so none of this session's is used"
_RULES_OUT = (
    "the images look like places that the GNSS position rules out: either those are "
    "look-alikes, or this session's positions or the map's are wrong"
)


@dataclass(frozen=True)
class _Stretch:
    """Positions of which each is within reach of the one before."""

    first_ns: int
    latest_ns: int
    latest: Fix

    def reaches(self, stamp_ns: int, fix: Fix) -> bool:
        reach_m = _MAX_SPEED_M_PER_S * to_seconds(abs(stamp_ns - self.latest_ns))
        return may_coincide(self.latest, fix) or distance_m(self.latest, fix) <= reach_m

    @property
    def has_lasted(self) -> bool:
        return self.latest_ns - self.first_ns >= _LASTING_NS


class Receiver:
    def __init__(self) -> None:
        # Two lasting stretches contradict each other, and nothing says which is right.
        self.is_broken = False
        self._trusted: _Stretch | None = None
        self._rival: _Stretch | None = None
        self._queries = 0
        self._alike_looks = 0

    def refusal(self, stamp_ns: int, fix: Fix) -> str:
        """Takes the position of every frame. Says why it must not be used, or else nothing."""
        if fix.is_unset:
            return _UNSET
        if self.is_broken:
            return _BROKEN

        trusted = self._trusted or _Stretch(stamp_ns, stamp_ns, fix)
        if trusted.reaches(stamp_ns, fix):
            self._trusted = _Stretch(trusted.first_ns, stamp_ns, fix)
            self._rival = None
            return ""

        rival = self._rival
        first_ns = rival.first_ns if rival and rival.reaches(stamp_ns, fix) else stamp_ns
        self._rival = _Stretch(first_ns, stamp_ns, fix)
        if not self._rival.has_lasted:
            return _STRAY
        self.is_broken = trusted.has_lasted
        self._trusted = self._rival
        self._rival = None
        return _BROKEN if self.is_broken else ""

    def doubt(self, query: Query, places: Places, has_closure: bool) -> str:
        """Takes every keyframe. Says so while its position keeps ruling out the best match."""
        self._queries += 1
        if has_closure or query.keyframe.fix is None:
            self._alike_looks = 0
        elif self._queries % _LOOK_EVERY == 0:
            self._alike_looks = self._alike_looks + 1 if _rules_out_a_match(query, places) else 0
        return _RULES_OUT if self._alike_looks >= _ALIKE_LOOKS else ""


def _rules_out_a_match(query: Query, places: Places) -> bool:
    if query.descriptor is None or query.view.patches is None:
        return False
    keyframe = query.keyframe
    for best in places.by_descriptor(query.descriptor, 1, query.before, None, keyframe.zone):
        if not may_coincide(keyframe.fix, best.fix):
            patches = places.view(best).patches
            assert patches is not None
            return bool(agreements(query.view.patches, [patches])[0] >= _ALIKE_AGREEMENT)
    return False
