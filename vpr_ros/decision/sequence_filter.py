"""Follows hypotheses about where in the map the camera is, from keyframe to keyframe.

A track is the best path of matches that ends at one candidate. Its evidence is a log-odds against "this is a new
place", which always stands at zero. Only the candidates of each query are tracked, so the cost is the same in any map.
"""

from dataclasses import dataclass, field

import numpy as np

from vpr_ros.core.keyframe import Keyframe
from vpr_ros.decision.candidates import Candidate, same_place
from vpr_ros.features.view import View
from vpr_ros.matching.verification import Verification

_CHANCE_CONTRAST = 0.2  # what the best of many wrong candidates tends to have
_MAX_CONTRAST = 1.0
_STALL_COST = 0.2  # for each step that the camera moves and the match does not
_JUMP_COST = 0.3  # for each step that the match moves backwards, or beyond twice the camera's pace
_RESERVE = (
    3.0  # evidence kept beyond the threshold: how long a confirmed track outlives its support
)
_MAX_LAG = (
    6.0  # travel that a match which fell back must make up before it counts as advancing again
)
_MAX_TRACKS = 12
MAX_GEOMETRY = 3.5  # evidence from one step's local features
MAX_WAITING = 40  # keyframes that may wait for confirmation


@dataclass(eq=False)
class Query:
    keyframe: Keyframe
    view: View
    descriptor: np.ndarray | None
    step: float
    before: int  # keyframes from this id on are too recent to be its match
    foreseen: dict[Keyframe, Verification] = field(
        default_factory=dict
    )  # made while the network ran
    candidates: list[Candidate] = field(default_factory=list)
    settled: bool = False  # its closure has been published or refused
    is_too_far: bool = False  # refused because its pose shows the match to be far away
    match: Keyframe | None = None  # of its closure


@dataclass(eq=False)
class Track:
    query: Query
    candidate: Candidate
    previous: "Track | None"
    direction: int  # along the map's chain: 1 or -1
    evidence: float
    lag: float  # how far the match is behind the furthest that it has reached
    progress: float  # how far this match went beyond that
    level: float  # the quality that this track's better matches have lately had

    def history(self) -> list["Track"]:
        """This track and its earlier states, oldest first."""
        states = [self]
        while states[-1].previous and len(states) < MAX_WAITING:
            states.append(states[-1].previous)
        states[-1].previous = None  # A track may run for hours; its past must not.
        return states[::-1]


class SequenceFilter:
    def __init__(self, min_evidence: float) -> None:
        self._ceiling = min_evidence + _RESERVE
        self.tracks: list[Track] = []  # strongest first

    def leaders(self) -> list[Track]:
        """The tracks that are worth following into the next query's candidates."""
        return [track for track in self.tracks[:2] if track.evidence > 0.5]

    def update(self, query: Query, geometry: list[float]) -> None:
        """`geometry` is the evidence from each candidate's local features."""
        tracks = []
        for candidate, bonus in zip(query.candidates, geometry, strict=True):
            for direction in (1, -1):
                options = [_advance(query, candidate, None, direction, 0, bonus)]
                for previous in self.tracks:
                    if previous.direction != direction:
                        continue
                    offset = previous.candidate.keyframe.offset_to(candidate.keyframe)
                    if offset is not None and -2.5 <= direction * offset <= 3 * query.step + 2:
                        options.append(
                            _advance(
                                query, candidate, previous, direction, direction * offset, bonus
                            )
                        )
                    elif bonus > 0 and same_place(previous.candidate.keyframe, candidate.keyframe):
                        options.append(_advance(query, candidate, previous, direction, 0, bonus))
                best = max(options, key=lambda track: track.evidence)
                if best.evidence > 0:
                    tracks.append(best)
        tracks.sort(key=lambda track: -track.evidence)
        excess = max(tracks[0].evidence - self._ceiling, 0) if tracks else 0
        self.tracks = [track for track in tracks[:_MAX_TRACKS] if track.evidence > excess]
        for track in self.tracks:
            track.evidence -= (
                excess  # from all alike, so that they keep their distance from the best
            )
            track.history()


def _advance(
    query: Query,
    candidate: Candidate,
    previous: Track | None,
    direction: int,
    moved: float,
    geometry: float,
) -> Track:
    lag, step = previous.lag if previous else 0.0, query.step
    progress = max(moved - lag, 0)
    # Appearance counts only while both ends advance: a look-alike matches well, but does not move on with the camera.
    standing = min(candidate.contrast - _CHANCE_CONTRAST, _MAX_CONTRAST - candidate.shortfall)
    standing = max(standing, -_MAX_CONTRAST)
    gain = standing * (min(step, progress if previous else step / 2) if standing > 0 else step)
    if geometry > 0:
        gain = min(
            max(gain, 0) + geometry, max(MAX_GEOMETRY * step, geometry)
        )  # so that identical places tie
    if previous:
        gain -= _STALL_COST * max(step - progress, 0) + _JUMP_COST * max(
            moved - 2 * step, -moved, 0
        )
    evidence = gain + (previous.evidence if previous else 0)
    level = previous.level if previous else candidate.quality
    level += (0.5 if candidate.quality > level else 0.15) * (candidate.quality - level)
    lag = min(max(lag - moved, 0), _MAX_LAG)
    return Track(query, candidate, previous, direction, evidence, lag, progress, level)
