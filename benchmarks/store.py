"""A fleet store: its search as it grows, and localizing against it beside a file."""

import itertools
import statistics
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path

from benchmarks import distractors, store_index
from benchmarks.postgres import Server, running
from benchmarks.sizes import in_new_process, sizes_up_to
from training.truth import read_pairs
from vpr_ros.bench.harness import Setup, memory_mb, print_table
from vpr_ros.config import Config
from vpr_ros.core.frame import Frame
from vpr_ros.core.libraries import tune_process
from vpr_ros.features.describer import Describer
from vpr_ros.features.view import View
from vpr_ros.fleet.join import join
from vpr_ros.fleet.store.connection import connected
from vpr_ros.fleet.store.push import Push
from vpr_ros.io.recording import open_recording
from vpr_ros.loop_detector import LoopDetector
from vpr_ros.maps.map_file import MapFile
from vpr_ros.tools.offline import OfflineRun

_SMALL = 10_000  # keyframes
_DEFAULT_KEYFRAMES = 1_000_000
_DISTRACTOR_VIEWS = 100  # A million views of their own would take 60 GB.
# The server holds a million descriptors and their graph in memory, and builds that on one core.
_SETTINGS = {
    "shared_buffers": "4GB",
    "maintenance_work_mem": "3GB",
    "max_parallel_maintenance_workers": "0",
    "max_wal_size": "8GB",
}


def run(setup: Setup) -> None:
    read_pairs(setup.first_input)  # Missing truth should fail now, not after a long run.
    with running(None, **_SETTINGS) as server:
        stored, queries = distractors.split(distractors.real_keyframes(setup))
        print(f"\n{len(queries)} real queries; {len(stored)} real keyframes, then distractors.")
        sizes = sizes_up_to(setup.keyframes or _DEFAULT_KEYFRAMES, [_SMALL, 10**9])
        addresses = {size: server.new_database() for size in sizes}
        store_index.measure(
            addresses,
            signature=Describer(setup.config).signature,
            stored=distractors.descriptors_of(stored),
            queries=distractors.descriptors_of(queries),
        )
        compare_with_file(setup, server, crowded=addresses[sizes[-1]])


def compare_with_file(setup: Setup, server: Server, crowded: str) -> None:
    """The first half of the first input is mapped, and its second half is localized."""
    path = setup.scratch / "first_half.vpr"
    mapped, _ = _halves(setup.first_input)
    with LoopDetector(**asdict(replace(setup.config, map_path=str(path)))) as detector:
        views = distractors.views_of([detector.process(frame) for frame in mapped])

    plain = server.new_database()
    with closing(MapFile(path, writable=False)) as file:
        for address in (plain, crowded):
            with connected(address) as connection:
                Push(connection, file).catch_up()
    join(plain)
    _give_distractors_views(crowded, views)

    with connected(plain) as connection:
        query = "SELECT pg_total_relation_size('vpr.views') / count(*) FROM vpr.views"
        (view_bytes,) = connection.execute(query).fetchone()
    print(f"\n{setup.first_input.name}: a view takes {view_bytes} bytes in the store.")
    maps = {"File": str(path), "Store": plain, "Store with the distractors": crowded}
    rows = (
        [name, *in_new_process(_localize, setup.config, map_path, setup.first_input)]
        for name, map_path in maps.items()
    )
    print_table(["Map", "Recall", "False closures", "Keyframe, ms", "Client's peak, MB"], rows)


def _halves(folder: Path) -> tuple[list[Frame], list[Frame]]:
    frames = list(open_recording(folder / "bag").frames())
    middle = (len(frames) + 1) // 2
    return frames[:middle], frames[middle:]


def _give_distractors_views(address: str, real: list[View]) -> None:
    """They share a few, which the client cannot know. The real descriptors without views go."""
    with connected(address, store_index.BULK_PATIENCE_S) as connection:
        connection.execute("DELETE FROM vpr.sessions WHERE uid = %s", [store_index.REAL_SESSION])
        connection.execute("CREATE TABLE vpr.shared_views (number bigint PRIMARY KEY, data bytea)")
        views = itertools.islice(distractors.views(real), _DISTRACTOR_VIEWS)
        connection.cursor().executemany(
            "INSERT INTO vpr.shared_views VALUES (%s, %b)",
            [(number, view.to_bytes()) for number, view in enumerate(views)],
        )
        connection.execute(
            f"""ALTER TABLE vpr.views RENAME TO own_views;
            CREATE VIEW vpr.views AS SELECT keyframe, jpeg, coalesce(data, (
                SELECT data FROM vpr.shared_views WHERE number = keyframe % {_DISTRACTOR_VIEWS}
            )) AS data FROM vpr.descriptors LEFT JOIN vpr.own_views USING (keyframe)"""
        )


def _localize(config: Config, map_path: str, folder: Path) -> list[object]:
    tune_process()
    mapped, frames = _halves(folder)
    with LoopDetector(**asdict(config) | {"map_path": map_path, "localize_only": True}) as detector:
        offline = OfflineRun(detector)
        offline.feed(frames)

    pairs = read_pairs(folder)
    mapped_ns = {frame.stamp_ns for frame in mapped}
    due = {query for (query, match), is_hard in pairs.items() if is_hard and match in mapped_ns}
    due -= mapped_ns
    ends = [(closure.query.stamp_ns, closure.match.stamp_ns) for closure in offline.closures]
    closed = {query for query, match in ends if (query, match) in pairs}
    return [
        len(closed & due) / max(len(due), 1),
        sum(each not in pairs for each in ends),
        round(statistics.median(row.ms for row in offline.files.frames if row.end and row.ms)),
        round(memory_mb(kind="VmHWM")),
    ]
