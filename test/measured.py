"""Measurements of made-up runs, for deciding without images."""

from dataclasses import dataclass, replace

import numpy as np

from vpr_ros.config import Config
from vpr_ros.filter.measurements import PAIR, Measurements
from vpr_ros.filter.replay import replay


@dataclass(frozen=True)
class Pair:
    """A candidate at `travel` along the map's one chain. The defaults are of an unrelated view."""

    travel: float
    agreement: float = 0.015
    likeness: float = 0.2
    contradicted: float = 0.45
    mirrored: float = 0.0
    inliers: int = 0
    confirmed: int = 0
    coverage: float = 0.0
    guided_points: float = np.nan
    guided_inliers: float = np.nan
    relighting: float = np.nan
    is_copy: bool = False
    is_recent: bool = False
    is_small: bool = False
    stayed_in_sight: bool = False
    prior_sigmas: float = np.nan
    nearness: float = 0.0


def by_day(travel, **changes):
    usual = Pair(travel, 0.2, 0.54, 0.17, inliers=100, confirmed=160, coverage=0.85)
    return replace(usual, **changes)


def amply(travel, **changes):
    return by_day(travel, **({"inliers": 200, "confirmed": 290, "coverage": 0.94} | changes))


def by_night(travel, **changes):
    guided = {"guided_points": 250, "guided_inliers": 54, "relighting": 0.33}
    return replace(Pair(travel, 0.07, 0.39, 0.27), **(guided | changes))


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
        query = Measurements(
            stamp_ns=number,
            camera=0,
            is_first=number == 0,
            step=step,
            is_lost_start=False,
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
