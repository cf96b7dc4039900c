"""Robots push at once, while the store's server is killed and restarted."""

import itertools
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks import distractors, postgres
from vpr_ros.bench.harness import Setup, print_table
from vpr_ros.core.closure import Closure, RelativePose
from vpr_ros.core.durations import NS_PER_S
from vpr_ros.core.errors import StoreError
from vpr_ros.core.keyframe import Keyframe
from vpr_ros.features.view import View
from vpr_ros.fleet.store.connection import connected
from vpr_ros.fleet.store.uplink import Uplink
from vpr_ros.maps.map_file import MapFile

_ROBOTS = 8
_DEFAULT_KEYFRAMES = 4000  # of all robots together
_KILLS = 4
_CLOSURE_EVERY = 3  # keyframes
_RETRACTION_EVERY = 15
_CATCH_UP_S = 120.0
_POLL_S = 0.01
_SIGNATURE = {"local_features": "sift", "global_descriptor": "dinov2"}

_STORED_KEYFRAMES = """
SELECT 'keyframe', session, stamp_ns, length(data) FROM vpr.keyframes
JOIN vpr.views ON views.keyframe = id JOIN vpr.descriptors ON descriptors.keyframe = id"""
_STORED_CLOSURES = """
SELECT 'closure', a.session, a.stamp_ns, b.stamp_ns FROM vpr.closures
JOIN vpr.keyframes AS a ON a.id = query JOIN vpr.keyframes AS b ON b.id = match
WHERE NOT retracted"""


@dataclass(frozen=True)
class Sample:
    view: View
    descriptor: np.ndarray


@dataclass(frozen=True)
class Tally:
    """Of keyframes and standing closures."""

    made: int
    lost: int
    extra: int  # doubled, or not retracted
    waiting_at_kills: list[int]  # keyframes that the store did not have yet


def run(setup: Setup) -> None:
    samples = [
        Sample(result.view, result.descriptor)
        for result in distractors.real_keyframes(setup)
        if result.view and result.descriptor is not None
    ]
    each = (setup.keyframes or _DEFAULT_KEYFRAMES) // _ROBOTS
    with postgres.running() as server:
        tally = push_through_kills(server, setup.scratch, samples, each, _KILLS)
    print_table(
        ["Robots", "Keyframes waiting at each kill", "Keyframes and closures", "Lost", "Extra"],
        [[_ROBOTS, tally.waiting_at_kills, tally.made, tally.lost, tally.extra]],
    )


def push_through_kills(
    server: postgres.Server, folder: Path, samples: Sequence[Sample], each: int, kills: int
) -> Tally:
    """Every robot maps `each` keyframes. The kills come in the middle of their pushes."""
    address = server.new_database()
    waiting_at_kills = []
    with ExitStack() as stack:
        paths = [folder / f"robot_{robot}.vpr" for robot in range(_ROBOTS)]
        files = [stack.enter_context(closing(MapFile(path, True, _SIGNATURE))) for path in paths]
        for uid, file in enumerate(files, start=1):
            file.add_session(uid, f"robot {uid}")
        uplinks = [stack.enter_context(closing(Uplink(address, file))) for file in files]

        for _ in range(kills):
            _map_on(files, samples, each // (2 * kills))
            waiting = _waiting(uplinks)
            _wait_for_fewer(uplinks, waiting)
            server.kill()
            waiting_at_kills.append(_waiting(uplinks))
            _map_on(files, samples, each // (2 * kills))
            server.start()
        _wait_for_fewer(uplinks, 1)
        made = Counter(row for file in files for row in _rows(file))

    with connected(address) as connection:
        stored = Counter(connection.execute(f"{_STORED_KEYFRAMES} UNION ALL {_STORED_CLOSURES}"))
    return Tally(made.total(), (made - stored).total(), (stored - made).total(), waiting_at_kills)


def _waiting(uplinks: list[Uplink]) -> int:
    return sum(uplink.waiting_keyframes for uplink in uplinks)


def _wait_for_fewer(uplinks: list[Uplink], count: int) -> None:
    deadline_s = time.monotonic() + _CATCH_UP_S
    while _waiting(uplinks) >= count:
        if time.monotonic() > deadline_s:
            raise StoreError(f"the robots do not catch up: {[each.problem for each in uplinks]}")
        time.sleep(_POLL_S)


def _map_on(files: list[MapFile], samples: Sequence[Sample], count: int) -> None:
    for _, file in itertools.product(range(count), files):
        number = len(file.keyframes)
        keyframe = Keyframe(number, file.sessions[0], 0, "", number * NS_PER_S, float(number))
        sample = samples[number % len(samples)]
        file.add_keyframe(keyframe, sample.view, sample.descriptor)
        if number and number % _CLOSURE_EVERY == 0:
            file.add_closure(Closure(keyframe, file.keyframes[number // 2], 1.0, 0, RelativePose()))
        if number and number % _RETRACTION_EVERY == 0:
            file.retract(file.closures()[0])


def _rows(file: MapFile) -> list[tuple]:
    uid = file.sessions[0].uid
    keyframes = [("keyframe", uid, k.stamp_ns, len(file.view_bytes(k))) for k in file.keyframes]
    closures = [("closure", uid, c.query_stamp_ns, c.match_stamp_ns) for c in file.closures()]
    return keyframes + closures
