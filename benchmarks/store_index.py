"""A store's search against an exact one, in a small store and in a large one."""

import itertools
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field

import numpy as np

from benchmarks import distractors
from benchmarks.index import ExactSearch
from benchmarks.store_filling import add_session
from vpr_ros.bench.harness import MS_PER_S, print_table, spread, time_call
from vpr_ros.fleet.store import schema, search
from vpr_ros.fleet.store.connection import Connection, connected

BULK_PATIENCE_S = 86_400  # Building the graph of a large store takes hours.
REAL_SESSION = 0  # the uid of the one that holds the real descriptors
_TOP = 10  # The exact best match should be among so many of the store's.
_INSERTIONS = 200


@dataclass
class _Filled:
    connection: Connection
    size: int
    best_ids: np.ndarray  # of each query's exact best match
    build_s: float
    blocks: Iterator[np.ndarray]  # further distractors
    query_ms: list[float] = field(default_factory=list)
    found: list[bool] = field(default_factory=list)


def measure(
    addresses: Mapping[int, str], signature: dict[str, str], stored: np.ndarray, queries: np.ndarray
) -> None:
    """Fills the empty store at each address to its size."""
    with ExitStack() as stack:
        stores = []
        for size, address in addresses.items():
            connection = stack.enter_context(connected(address, BULK_PATIENCE_S))
            schema.create_if_empty(connection, signature)
            stores.append(_fill(connection, size, stored, queries))
        _search(stores, queries)
        header = ["Keyframes", "Query, ms", f"Exact best in top {_TOP}", "Insertion, ms"]
        header += ["Table bytes each", "Index bytes each", "Building the graph, s"]
        print_table(header, map(_row, stores))


def _fill(connection: Connection, size: int, stored: np.ndarray, queries: np.ndarray) -> _Filled:
    blocks = distractors.descriptors(np.concatenate([stored, queries]))
    exact = ExactSearch(queries)
    ids: list[int] = []
    connection.execute("DROP INDEX vpr.descriptors_signs")
    for uid, block in enumerate(itertools.chain([stored], blocks), start=REAL_SESSION):
        room = size - len(ids)
        if not room:
            break
        ids += add_session(connection, uid, block[:room])
        exact.add(block[:room])
    _, build_ms = time_call(connection.execute, schema.SEARCH_INDEX)
    connection.execute("VACUUM ANALYZE")
    search.prepare(connection)
    return _Filled(connection, size, np.array(ids)[exact.best_rows], build_ms / MS_PER_S, blocks)


def _search(stores: list[_Filled], queries: np.ndarray) -> None:
    """In turns, so that other work slows all stores alike. A first round fills the caches."""
    for store, query in itertools.product(stores, queries):
        search.nearest(store.connection, query, _TOP)
    for number, query in enumerate(queries):
        for store in stores:
            ranking, elapsed_ms = time_call(search.nearest, store.connection, query, _TOP)
            store.query_ms.append(elapsed_ms)
            store.found.append(store.best_ids[number] in ranking)


def _row(store: _Filled) -> list[object]:
    table_bytes, index_bytes = store.connection.execute(
        """SELECT sum(pg_table_size(name)), sum(pg_indexes_size(name))
        FROM unnest(ARRAY['vpr.keyframes', 'vpr.descriptors']::regclass[]) AS name"""
    ).fetchone()
    return [
        store.size,
        spread(store.query_ms),
        float(np.mean(store.found)),
        spread(_insertions_ms(store)),
        round(table_bytes / store.size),
        round(index_bytes / store.size),
        round(store.build_s),
    ]


def _insertions_ms(store: _Filled) -> list[float]:
    """Of one keyframe and its descriptor, with the commit."""

    def insert(uid: int, descriptor: np.ndarray) -> None:
        with store.connection.transaction():
            add_session(store.connection, uid, descriptor[None])

    numbered = enumerate(next(store.blocks)[:_INSERTIONS], start=store.size)
    return [time_call(insert, uid, descriptor)[1] for uid, descriptor in numbered]
