"""Follows hypotheses about where in the map the camera is, from keyframe to keyframe.

A track is the best sequence of matches that ends at one candidate. Its evidence is a log-odds
against "this is a new place", which always stands at zero. Only the candidates of each query are
tracked, so the cost is the same in any map.
"""

from dataclasses import dataclass, replace

from vpr_ros.core.keyframe import Keyframe
from vpr_ros.decision.candidates import Candidate, Comparisons
from vpr_ros.maps.topology import Topology

# These numbers were chosen on the test sequences.
MAX_GEOMETRY = 3.5  # evidence from one step's local features: two steps confirm a track
MAX_WAITING = 40  # keyframes that may wait for confirmation
_CHANCE_CONTRAST = 0.2  # what the best of many wrong candidates tends to have
_MAX_APPEARANCE = 1.0  # evidence that one step's appearance can add, or take away
_FIRST_PROGRESS = 0.5  # of the step: a new track has not yet shown that its match advances
_FREE_PACE = 2  # A match may advance this many times as fast as the camera at no cost.
_STALL_COST = 0.2  # for each step that the camera moves and the match does not
_JUMP_COST = 0.3  # for each step that the match moves backwards, or beyond that pace
_RESERVE = 3.0  # evidence kept beyond the threshold: how long a track outlives its support
_MAX_LAG = 6.0  # travel that a match which fell back must make up before it counts as advancing
# From one query to the next, a track's match may move from this far back...
_MAX_FALL_BACK = 2.5
# ...to this many times the camera's step, plus this much travel, forwards.
_MAX_PACE = 3
_MAX_LEAP = 2
_MAX_TRACKS = 12
_LEADERS = 2  # tracks whose next keyframes become candidates: the best and a rival
_LEADER_EVIDENCE = 0.5
# A track's level rises quickly to a better match, and sinks slowly, so that a sudden drop shows.
_LEVEL_RISE = 0.5
_LEVEL_FALL = 0.15


@dataclass(frozen=True, eq=False)
class Link:
    """One query of a track, and its match."""

    comparisons: Comparisons
    match: Keyframe
    direction: int  # along the map's chain: 1 or -1
    evidence: float  # of the track, up to here
    lag: float  # how far the match is behind the furthest that the track has reached
    progress: float  # how far this match went beyond that
    level: float  # the quality that the track's better matches have lately had

    @property
    def candidate(self) -> Candidate:
        return self.comparisons[self.match]

    @property
    def keyframe(self) -> Keyframe:
        return self.comparisons.query.keyframe


@dataclass(frozen=True, eq=False)
class Track:
    links: tuple[Link, ...]  # the latest MAX_WAITING, oldest first

    @property
    def now(self) -> Link:
        return self.links[-1]

    @property
    def candidate(self) -> Candidate:
        return self.now.candidate

    @property
    def evidence(self) -> float:
        return self.now.evidence

    def as_of(self, link: Link) -> "Track":
        """The track as it was when it ended at one of its links."""
        return Track(self.links[: self.links.index(link) + 1])


@dataclass(frozen=True)
class _Extension:
    """A link, and the links that it would follow."""

    link: Link
    earlier: tuple[Link, ...] = ()


class SequenceFilter:
    def __init__(self, min_evidence: float, topology: Topology) -> None:
        self._ceiling = min_evidence + _RESERVE
        self._topology = topology
        self.tracks: list[Track] = []  # strongest first

    def leaders(self) -> list[Track]:
        """The tracks that are worth following into the next query's candidates."""
        return [track for track in self.tracks[:_LEADERS] if track.evidence > _LEADER_EVIDENCE]

    def update(self, comparisons: Comparisons, geometry: list[float]) -> None:
        """`geometry` is the evidence from each candidate's local features."""
        extensions = []
        for candidate, bonus in zip(comparisons, geometry, strict=True):
            for direction in (1, -1):
                best = self._best_extension(comparisons, candidate, direction, bonus)
                if best.link.evidence > 0:
                    extensions.append(best)
        extensions.sort(key=lambda extension: -extension.link.evidence)

        # What the best has above the ceiling is taken from all, so that they keep their distance.
        excess = max(extensions[0].link.evidence - self._ceiling, 0) if extensions else 0
        self.tracks = []
        for extension in extensions[:_MAX_TRACKS]:
            if extension.link.evidence > excess:
                link = replace(extension.link, evidence=extension.link.evidence - excess)
                self.tracks.append(Track((*extension.earlier, link)[-MAX_WAITING:]))

    def _best_extension(
        self, comparisons: Comparisons, candidate: Candidate, direction: int, geometry: float
    ) -> _Extension:
        """The strongest way to reach a candidate: as a new track, or by continuing one."""
        options = [_Extension(_link(comparisons, candidate, None, direction, 0, geometry))]
        for track in self.tracks:
            if track.now.direction != direction:
                continue
            moved = self._movement(track.now, candidate.keyframe, comparisons.step, geometry)
            if moved is not None:
                link = _link(comparisons, candidate, track.now, direction, moved, geometry)
                options.append(_Extension(link, track.links))
        return max(options, key=lambda option: option.link.evidence)

    def _movement(self, last: Link, match: Keyframe, step: float, geometry: float) -> float | None:
        """How far a match lies ahead of a track's last one, or None if it cannot follow that."""
        offset = self._topology.offset(last.match, match)
        if offset is not None:
            moved = last.direction * offset
            if -_MAX_FALL_BACK <= moved <= _MAX_PACE * step + _MAX_LEAP:
                return moved
        # With local features on its side, a track may change to another pass of the same place.
        if geometry > 0 and self._topology.same_place(last.match, match):
            return 0
        return None


def _link(
    comparisons: Comparisons,
    candidate: Candidate,
    previous: Link | None,
    direction: int,
    moved: float,
    geometry: float,
) -> Link:
    step = comparisons.step
    lag = previous.lag if previous else 0.0
    progress = max(moved - lag, 0)

    gain = _appearance_gain(candidate, step, progress if previous else _FIRST_PROGRESS * step)
    if geometry > 0:
        total = max(gain, 0) + geometry
        cap = max(MAX_GEOMETRY * step, geometry)  # so that two identical places tie
        gain = min(total, cap)
    if previous:
        stalled = max(step - progress, 0)
        jumped = max(moved - _FREE_PACE * step, -moved, 0)
        gain -= _STALL_COST * stalled + _JUMP_COST * jumped

    level = previous.level if previous else candidate.quality
    rate = _LEVEL_RISE if candidate.quality > level else _LEVEL_FALL
    return Link(
        comparisons=comparisons,
        match=candidate.keyframe,
        direction=direction,
        evidence=gain + (previous.evidence if previous else 0),
        lag=min(max(lag - moved, 0), _MAX_LAG),
        progress=progress,
        level=level + rate * (candidate.quality - level),
    )


def _appearance_gain(candidate: Candidate, step: float, progress: float) -> float:
    """Appearance counts for a match only while both ends advance.

    A look-alike matches well, but does not move on with the camera.
    """
    above_chance = candidate.contrast - _CHANCE_CONTRAST
    ceiling = _MAX_APPEARANCE - candidate.shortfall  # Only the best view of a place earns it all.
    standing = max(min(above_chance, ceiling), -_MAX_APPEARANCE)
    return standing * (min(step, progress) if standing > 0 else step)
