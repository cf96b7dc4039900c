"""What pose_graph_node's updates and whole solves cost as its graph grows."""

import numpy as np

from benchmarks.laps import Laps, laps
from benchmarks.sizes import sizes_up_to
from vpr_ros.backend.edges import Edge
from vpr_ros.backend.frames import Link, Vertex
from vpr_ros.backend.live_graph import LiveGraph
from vpr_ros.backend.optimizer import import_gtsam
from vpr_ros.bench.harness import MS_PER_S, Setup, print_table, spread, time_call
from vpr_ros.core.durations import NS_PER_S

_SIZES = (1000, 2500, 10_000)
_TIMED = 500  # the last keyframes, which come as they would on a robot
_PER_UPDATE = 10  # keyframes: a second's worth
_WITH_WRONG_UP_TO = 2500  # Each wrong closure costs about a twentieth of a whole solve.


def vertex(drive: Laps, number: int) -> Vertex:
    return Vertex((0, number), number * NS_PER_S, drive.odometry[number], np.eye(4))


def link(edge: Edge) -> Link:
    assert isinstance(edge.a, int) and isinstance(edge.b, int)
    ends = ((0, edge.a), (0, edge.b))
    return Link(*ends, Edge(*ends, edge.a_T_b, edge.covariance))


def run(setup: Setup) -> None:
    import_gtsam()
    header = ["Keyframes", "Update with closures, ms", "Whole solve, s", "Moved by wrong ones, m"]
    print_table(header, map(_row, sizes_up_to(setup.keyframes or _SIZES[-1], _SIZES)))


def _row(size: int) -> list[object]:
    drive = laps(size)
    closing = {edge.b: link(edge) for edge in drive.closures}
    graph = LiveGraph()

    def add(numbers: range) -> bool:
        for number in numbers:
            graph.add_keyframe(vertex(drive, number))
            if number in closing:
                graph.add_closure(closing[number])
        return any(number in closing for number in numbers)

    first_timed = max(size - _TIMED, 0)
    add(range(first_timed))
    graph.update()
    updates_ms = []
    for start in range(first_timed, size, _PER_UPDATE):
        has_closures = add(range(start, min(start + _PER_UPDATE, size)))
        _, elapsed_ms = time_call(graph.update)
        updates_ms += [elapsed_ms] if has_closures else []
    _, whole_ms = time_call(graph.solve)

    moved_m = _moved_by_wrong_closures(graph, drive) if size <= _WITH_WRONG_UP_TO else "-"
    return [size, spread(updates_ms), whole_ms / MS_PER_S, moved_m]


def _moved_by_wrong_closures(graph: LiveGraph, drive: Laps) -> float:
    before = graph.poses
    for edge in drive.wrong:
        graph.add_closure(link(edge))
    graph.solve()
    return max(float(np.linalg.norm((graph.poses[key] - before[key])[:3, 3])) for key in before)
