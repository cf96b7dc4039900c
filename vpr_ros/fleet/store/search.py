"""Finds the nearest global descriptors within the server. It needs only the right to read."""

from collections.abc import Sequence

import numpy as np
from packaging.version import Version

from vpr_ros.core.errors import MapError
from vpr_ros.core.frame import Fix
from vpr_ros.fleet.store import rows
from vpr_ros.fleet.store.connection import Connection
from vpr_ros.fleet.store.schema import SIGNS
from vpr_ros.index.descriptor_index import EXACT_UP_TO

# These trade time for recall, which `python -m benchmarks store` measures.
SHORTLIST = 2000  # rows that the graph of sign bits proposes
_FINALISTS_PER_RESULT = 10
# Keyframes come in sequence, so the neighbours of a good match catch most of what the bits miss.
_NEIGHBOURS = 2  # on each side
_NEAREST_ON_EARTH = 1000  # keyframes that are compared too, if the query has a fix

_FIRST_WITH_ITERATIVE_SCAN = Version("0.8")
# One walk of the graph gives 1000 rows at most, so it goes on until enough have passed the filter.
# A plan that is made without the values cannot know how many will. Compiling takes too long.
_SETTINGS = """
SET hnsw.ef_search = 1000;
SET hnsw.max_scan_tuples = 100000;
SET hnsw.scan_mem_multiplier = 8;
SET enable_seqscan = off;
SET hnsw.iterative_scan = relaxed_order;
SET plan_cache_mode = force_custom_plan;
SET jit = off"""

_DISTANCE = "vector <=> %(vector)s::halfvec"
_IN_ZONE = "zone IN ('', %(zone)s)"
_IS_JOINED = "is_joined AND session = ANY(%(sessions)s)"
_ON_CHAIN = """SELECT id FROM vpr.keyframes
    WHERE has_view AND (session, camera) = (finalist.session, finalist.camera)"""
_NEARBY = f"""SELECT id FROM vpr.keyframes WHERE has_view AND latitude_deg IS NOT NULL
    ORDER BY point(longitude_deg, latitude_deg) <-> point(%(longitude)s, %(latitude)s)
    LIMIT {_NEAREST_ON_EARTH}"""


def prepare(connection: Connection) -> None:
    """Once for each connection that will search."""
    query = "SELECT extversion FROM pg_extension WHERE extname = 'vector'"
    (version,) = connection.execute(query).fetchone()
    if Version(version) < _FIRST_WITH_ITERATIVE_SCAN:
        raise MapError(
            f"the store has pgvector {version}, which would shorten its searches: install "
            f"{_FIRST_WITH_ITERATIVE_SCAN} or later, and run ALTER EXTENSION vector UPDATE"
        )
    connection.execute(_SETTINGS)


def nearest(
    connection: Connection,
    descriptor: np.ndarray,
    count: int,
    zone: str = "",
    fix: Fix | None = None,
    joined_of: Sequence[int] | None = None,
) -> dict[int, float]:
    """The cosine similarities of the best keyframes in this zone, by id, best first.

    With `joined_of`, only the joined keyframes of the sessions with these uids count.
    """
    values = {
        "vector": rows.to_vector(descriptor),
        "count": count,
        "zone": rows.storable([zone])[0],
        "sessions": joined_of,
        "longitude": fix and fix.longitude_deg,
        "latitude": fix and fix.latitude_deg,
    }
    is_allowed = _IN_ZONE if zone else "true"
    allowed = f"SELECT keyframe FROM vpr.descriptors WHERE {is_allowed}"
    if joined_of is not None:
        allowed = f"SELECT id FROM vpr.keyframes WHERE has_view AND {is_allowed} AND {_IS_JOINED}"
        is_allowed += f" AND (SELECT {_IS_JOINED} FROM vpr.keyframes WHERE id = keyframe)"

    # The graph would lose a few allowed rows among many others. They are quick to compare in full.
    beyond_few = connection.execute(f"{allowed} OFFSET {EXACT_UP_TO} LIMIT 1", values).fetchall()
    compared = _proposed(is_allowed) if beyond_few else allowed
    if beyond_few and fix:
        compared += f" UNION ALL ({_NEARBY})"

    found = connection.execute(
        f"""SELECT keyframe, {_DISTANCE} AS distance FROM vpr.descriptors
        WHERE keyframe = ANY(ARRAY({compared})) AND {is_allowed}
        ORDER BY distance, keyframe LIMIT %(count)s""",
        values,
    )
    # A descriptor of zeros has no direction, and its distance is NaN.
    return {number: 1 - distance for number, distance in found if np.isfinite(distance)}


def _proposed(is_allowed: str) -> str:
    """A query for the best of the graph's shortlist, and their neighbours along their chains."""
    return f"""
    WITH shortlist AS (
        SELECT keyframe, {_DISTANCE} AS distance FROM vpr.descriptors WHERE {is_allowed}
        ORDER BY {SIGNS} <~> binary_quantize(%(vector)s::halfvec) LIMIT {SHORTLIST}),
    best AS (
        SELECT keyframe FROM shortlist ORDER BY distance
        LIMIT {_FINALISTS_PER_RESULT} * %(count)s)
    SELECT around.id FROM best JOIN vpr.keyframes AS finalist ON finalist.id = best.keyframe,
    LATERAL (
        ({_ON_CHAIN} AND travel >= finalist.travel ORDER BY travel LIMIT {_NEIGHBOURS + 1})
        UNION ALL
        ({_ON_CHAIN} AND travel < finalist.travel ORDER BY travel DESC LIMIT {_NEIGHBOURS})
    ) AS around"""
