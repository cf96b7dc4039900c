"""Closes loops between the sessions of a fleet store, by the rules of a merge."""

import itertools
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

from vpr_ros.config import Config
from vpr_ros.core.closure import Closure
from vpr_ros.core.keyframe import Keyframe, Session
from vpr_ros.decision.decider import Decider
from vpr_ros.filter.policy import LAG
from vpr_ros.fleet.store import joining, pull, schema
from vpr_ros.fleet.store.connection import Connection, connected
from vpr_ros.fleet.store.rows import StoredKeyframe
from vpr_ros.fleet.store.store_map import StoreMap
from vpr_ros.maps import poses
from vpr_ros.maps.external_poses import as_odometry
from vpr_ros.maps.topology import StoredPose
from vpr_ros.matching.candidates import Query


def join(address: str) -> int:
    """Match what is new in a store with its other sessions, and bring its poses up to date.

    Returns the number of new closures. It waits for any other join, and may be killed at any time.
    """
    with connected(address) as connection:
        signature = schema.read_signature(connection, {})
        schema.allow_for_size(connection)
        joining.wait_for_turn(connection)
        found = 0
        for session in joining.waiting_sessions(connection):
            found += _join_session(address, signature, connection, session)

        graph = joining.changed_graph(connection)
        if graph and poses.can_optimize():
            pull.optimize(connection)
            joining.set_optimized(connection, graph)
    return found


def _join_session(
    address: str, signature: dict[str, str], connection: Connection, session: Session
) -> int:
    """Its new keyframes meet only joined ones. The others will meet them when their turn comes."""
    stored, waiting = joining.read_session(connection, session)
    partners = joining.partners(connection, session)
    if not partners:
        return joining.finish_session(connection, waiting, [], [])

    config = Config(local_features=signature["local_features"])
    closures: list[Closure] = []
    retractions: list[Closure] = []
    with closing(StoreMap(address, signature, joined_of=partners)) as places:
        places.read_faults_of(session)
        for chain in _replayed_chains(stored, waiting):
            decider = Decider(config, places)
            for keyframe in chain:
                view, descriptor = joining.read_view(connection, keyframe)
                decision = decider.decide(Query(keyframe, view, descriptor, places.end_id))
                if keyframe.id in waiting:
                    closures += decision.closures
                    retractions += decision.retractions
    return joining.finish_session(connection, waiting, closures, retractions)


def _replayed_chains(stored: list[StoredKeyframe], waiting: set[int]) -> Iterator[list[Keyframe]]:
    """Each camera's keyframes with a view, from the first that waits, in order.

    Some joined ones go ahead of it, so that the decider takes up where an earlier join ended.
    """
    external = {
        each.keyframe: StoredPose(each.external_pose, is_external=True)
        for each in stored
        if each.external_pose is not None
    }
    odometry = as_odometry(external)
    viewed = [each.keyframe for each in stored if each.has_view]
    if external:
        viewed = [replace(keyframe, odometry=odometry.get(keyframe)) for keyframe in viewed]

    for _, group in itertools.groupby(viewed, key=lambda keyframe: keyframe.camera):
        chain = list(group)
        new = [position for position, keyframe in enumerate(chain) if keyframe.id in waiting]
        if new:
            yield chain[max(new[0] - LAG, 0) : new[-1] + 1]
