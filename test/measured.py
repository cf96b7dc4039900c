"""Measurements of made-up runs, for deciding without images."""

from dataclasses import dataclass, replace

import numpy as np

from vpr_ros.config import Config
from vpr_ros.decision.measurements import PAIR, Measurements
from vpr_ros.decision.replay import replay


@dataclass(frozen=True)
class Pair:
    """A candidate at `travel` along the map's one chain. The defaults are of an unrelated view."""

    travel: float
    agreement: float = 0.015
    likeness: float = 0.2
    top_likeness: float = 0.4
    inliers: int = 0
    extent: float = 0.9
    is_copy: bool = False
    stayed_in_sight: bool = False
    odometry_sigmas: float = np.nan
    nearness: float = 0.0


def by_day(travel, **changes):
    return replace(Pair(travel, 0.22, 0.57, 0.74, inliers=130), **changes)


def by_night(travel, **changes):
    return replace(Pair(travel, 0.07, 0.39, 0.56), **changes)


def queries_of(frames, step=1.0, spacing=1.0):
    """Each frame lists its notable candidates. It gets some unrelated ones too."""
    rng = np.random.default_rng(0)
    queries = []
    previous = np.zeros(0)
    for number, notable in enumerate(frames):
        candidates = notable + [Pair(travel) for travel in rng.uniform(1000, 9000, 6)]
        travels = np.array([candidate.travel for candidate in candidates])
        pairs = np.zeros(len(candidates), PAIR)
        for name in vars(candidates[0]).keys() - {"travel"}:
            pairs[name] = [getattr(candidate, name) for candidate in candidates]
        pairs["stamp_ns"] = np.rint(travels * 1000)
        pairs["spacing"] = spacing
        pairs["is_verified"] = True
        query = Measurements(
            stamp_ns=number,
            camera=0,
            is_first=number == 0,
            step=step,
            has_patches=True,
            is_lost_start=False,
            neighbour_inliers=120,
            neighbour_agreement=0.2,
            passed_agreement=0.015,
            pairs=pairs,
            offsets=np.float32(travels - travels[:, None]),
            moves=np.float32(travels - previous[:, None]),
        )
        queries.append(query)
        previous = travels
    return queries


def closed(frames, config=None, **options):
    """The travel of each query's match, by the query's number."""
    accepted = replay(queries_of(frames, **options), config or Config()).accepted
    return {each.measurements.stamp_ns: each.match_stamp_ns / 1000 for each in accepted}
