"""The pose graph as its node keeps it: incremental, in any order, and with other robots."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.backend import link, vertex
from benchmarks.laps import laps
from vpr_ros.backend.edges import Edge
from vpr_ros.backend.frames import Link, Vertex
from vpr_ros.backend.live_graph import LiveGraph
from vpr_ros.core import transforms as tf
from vpr_ros.core.odometry import Odometry

pytest.importorskip("gtsam")
COVARIANCE = tf.diagonal_covariance(1e-4, 1e-5)
DRIVE = laps(700)


def along(x, y=0):
    return tf.rigid(np.eye(3), [x, y, 0])


def straight(session, y=0, **fields):
    return [
        Vertex(
            (session, n), 100 * session + n, Odometry(along(n, y), 0, n, 1.0), np.eye(4), **fields
        )
        for n in range(10)
    ]


def closure(match, query, x, map_T_match=None, owner=""):
    return Link(match, query, Edge(match, query, along(x), COVARIANCE), map_T_match, owner)


def graph_of(*batches):
    graph = LiveGraph()
    for batch in batches:
        for item in batch:
            (graph.add_closure if isinstance(item, Link) else graph.add_keyframe)(item)
        graph.update()
    return graph


def test_planar_keeps_the_base_on_the_floor_where_a_closure_lifts_it():
    lifted = Link(
        (0, 0),
        (0, 9),
        Edge((0, 0), (0, 9), tf.rigid(np.eye(3), [9, 0, 0.05]), COVARIANCE),
        None,
        "",
    )
    graph = graph_of([*straight(0), lifted])
    free, planar = (graph.map_T_odom(0, planar) @ along(9) for planar in (False, True))
    assert free[2, 3] > 0.01
    assert planar[2] == pytest.approx([0, 0, 1, 0], abs=1e-9)
    assert planar[:2, 3] == pytest.approx(free[:2, 3])


def as_driven(edges):
    items = [vertex(DRIVE, n) for n in range(len(DRIVE.truth))] + [link(edge) for edge in edges]
    items.sort(key=lambda item: item.query if isinstance(item, Link) else item.key)
    return [items[start : start + 12] for start in range(0, len(items), 12)]


def largest_gap_m(a, b):
    assert a.keys() == b.keys()
    return max(np.linalg.norm((a[key] - b[key])[:3, 3]) for key in a)


@pytest.fixture(scope="module")
def whole():
    return graph_of(itertools.chain(*as_driven(DRIVE.closures))).poses


@pytest.mark.parametrize("wrong", [[], DRIVE.wrong], ids=["right", "a fifth wrong"])
def test_updates_follow_the_whole_solve_and_end_in_it(whole, wrong):
    graph = graph_of(*as_driven(DRIVE.closures + wrong))
    last = DRIVE.closures[-1]
    by_odometry = tf.between(*(DRIVE.odometry[n].odom_T_camera for n in (last.a, last.b)))
    corrected = tf.between(graph.poses[0, last.a], graph.poses[0, last.b])
    assert not graph.is_exact
    assert tf.distance_m(by_odometry) > 1
    assert tf.distance_m(corrected) < 0.05

    graph.solve()
    assert largest_gap_m(graph.poses, whole) < 1e-3


def test_the_order_of_arrival_and_repeats_change_nothing(whole):
    items = [item for batch in as_driven(DRIVE.closures) for item in batch] * 2
    np.random.default_rng(0).shuffle(items)
    graph = graph_of(items[:400], items[400:900], items[900:])
    graph.solve()
    assert largest_gap_m(graph.poses, whole) < 1e-9


@pytest.mark.parametrize("is_overtaken", [False, True])
def test_a_retraction_counts_in_either_order(is_overtaken):
    graph = graph_of(straight(0))
    wrong = closure((0, 0), (0, 9), 8.9)
    if not is_overtaken:
        graph.add_closure(wrong)
        graph.update()
        assert graph.poses[0, 9][0, 3] == pytest.approx(8.9, abs=0.01)
    assert graph.retract(wrong.ends) != is_overtaken
    assert not graph.add_closure(wrong)
    graph.update()
    assert graph.poses[0, 9][0, 3] == pytest.approx(9)


def test_a_session_on_a_stored_map_has_a_pose_only_while_a_closure_leads_to_that():
    graph = graph_of(straight(1, map_has_frame=True))
    assert graph.map_T_odom(1) is None

    fixes = [closure((0, 7), (1, n), n - 4, map_T_match=along(100)) for n in (4, 5)]
    for fix in fixes:
        graph.add_closure(fix)
        graph.update()
    for fix in fixes:
        assert graph.map_T_odom(1) == pytest.approx(along(96), abs=1e-6)
        graph.retract(fix.ends)
        graph.update()
    assert graph.map_T_odom(1) is None


@pytest.mark.parametrize("has_stored_map", [False, True])
def test_two_robots_choose_one_frame(has_stored_map):
    """Both drive the same line, but the second's odometry starts 3 m aside."""
    robots = [straight(1, robot="a"), straight(2, y=3, robot="b", map_has_frame=has_stored_map)]
    pins = [closure((0, 0), (2, 0), 0, along(50), "b")] if has_stored_map else []
    meetings = [closure((1, n), (2, n), 0) for n in (5, 6)]
    ends = []
    for own, other in (robots, robots[::-1]):
        graph = graph_of(own, [replace(each, is_own=False) for each in other], pins, meetings)
        ends.append(graph.poses[own[-1].key])
    assert ends[0] == pytest.approx(ends[1], abs=1e-6)
    assert ends[0] == pytest.approx(along(59 if has_stored_map else 9), abs=1e-6)


def test_a_robot_without_a_map_takes_the_frame_of_anothers_stored_one():
    fixes = [closure((0, n), (1, n), 0, along(100 + n), owner="a") for n in (4, 5)]
    graph = graph_of(straight(1, robot="b"), fixes[:1], fixes[1:])
    assert graph.map_T_odom(1) == pytest.approx(along(100), abs=1e-6)
    assert graph_of(straight(1, robot="b", map_has_frame=True), fixes).map_T_odom(1) is None


def test_a_clock_that_was_set_back_does_not_change_the_frame():
    first = [replace(each, stamp_ns=1000 + each.stamp_ns) for each in straight(7)]
    second = [replace(each, key=(2, 10 + each.key[1])) for each in straight(2, y=3)]
    graph = graph_of(first, second, [closure((7, 5), (2, 15), 0)])
    assert graph.poses[2, 19] == pytest.approx(along(9), abs=1e-6)
