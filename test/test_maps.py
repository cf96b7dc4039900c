"""The map file: what it keeps, and what it refuses."""

import json
import os
import random
import resource
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from paths import DATA, ROOT
from sequences import SECOND, camera_pose, closures_of, noisy, rows, run, score, simulated

from vpr_ros import LoopDetector
from vpr_ros.cli.main import main
from vpr_ros.core import transforms as tf
from vpr_ros.core.errors import MapError
from vpr_ros.io.trajectories import write_tum
from vpr_ros.maps import place_map
from vpr_ros.maps.database import FORMAT_VERSION
from vpr_ros.maps.map_file import MapFile


def info(path, capsys):
    capsys.readouterr()
    assert main(["map", "info", str(path), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    path = tmp_path_factory.mktemp("maps") / "small map?.vpr"
    run(simulated()[:14], map_path=str(path))
    return path


def test_a_new_session_extends_the_map_and_closes_loops_at_once(small, tmp_path, capsys):
    path = shutil.copy(small, tmp_path / "map")
    closures = closures_of(run(simulated()[40:46], map_path=str(path)))
    assert sorted(closure.query.id for closure in closures) == list(range(14, 20))
    facts = info(path, capsys)
    assert (facts["sessions"], facts["keyframes"] + facts["waypoints"], facts["closures"]) == (
        2,
        20,
        6,
    )
    assert os.listdir(tmp_path) == ["map"]
    with closing(MapFile(path, writable=False)) as file:
        assert not any(map(file.jpeg, file.keyframes))


def sql(path, statement):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(statement)


def overwrite_middle(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2 + 100 : len(data) // 2 + 108] = b"damaged!"
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: sql(path, "PRAGMA user_version = 99"), "format 99, newer"),
        (lambda path: sql(path, "PRAGMA application_id = 0"), "not a vpr_ros map"),
        (
            lambda path: sql(path, "UPDATE settings SET value = 'other' WHERE name = 'weights'"),
            "made with weights other",
        ),
        (lambda path: sql(path, "DELETE FROM keyframes WHERE id = 3"), "damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:300_000]), "damaged"),
        (overwrite_middle, "damaged"),
        (lambda path: path.write_text("my notes\n" * 99), "not a map"),
        (lambda path: path.write_text("x"), "not a"),
    ],
)
def test_a_file_that_does_not_fit_is_refused_and_left_as_it_was(small, tmp_path, spoil, message):
    path = shutil.copy(small, tmp_path / "map")
    spoil(path)
    before = path.read_bytes()
    with pytest.raises(MapError, match=message):
        run([], map_path=str(path))
    assert path.read_bytes() == before


def test_one_writer_at_a_time_and_no_overwriting(small, tmp_path, capsys):
    path = shutil.copy(small, tmp_path / "map")
    with closing(MapFile(path, writable=True)) as file:
        with pytest.raises(MapError, match="another process"):
            MapFile(path, writable=True)
        with pytest.raises(MapError, match="File exists"):
            file.database.save_as(small)
        assert info(path, capsys)["keyframes"] == 14
    assert path.read_bytes() == small.read_bytes()


def test_a_full_disk_loses_nothing_and_detection_goes_on(small, tmp_path, capsys):
    path, limits = shutil.copy(small, tmp_path / "map"), resource.getrlimit(resource.RLIMIT_FSIZE)
    with LoopDetector(map_path=str(path)) as detector:
        database = detector.places.file.database
        resource.setrlimit(resource.RLIMIT_FSIZE, (path.stat().st_size + 10_000, limits[1]))
        try:
            results = [detector.process(frame) for frame in simulated()[14:]]
            assert not database.commit()
        finally:
            problem, facts = database.problem, info(path, capsys)
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "cannot write" in problem
    assert 14 <= facts["keyframes"] < 40  # The log beside the map may grow to the limit too.
    assert len(closures_of(results)) >= 12
    facts = info(path, capsys)  # There is room again, so the rest has been written.
    assert facts["keyframes"] + facts["waypoints"] == 52


WRITER = """
import sys, time, cv2, numpy as np
from vpr_ros import LoopDetector
detector = LoopDetector(global_descriptor="none", map_path=sys.argv[1])
rng = np.random.default_rng(int(sys.argv[2]))
for second in range(1, 10**6):
    image = cv2.resize(rng.integers(0, 256, (30, 40), np.uint8), (160, 120))
    print(detector.add(image, second * 10**9).keyframe.id, time.time(), flush=True)
"""


@pytest.mark.parametrize("seed", range(int(os.environ.get("VPR_KILLS", 4))))
@pytest.mark.slow
def test_a_killed_writer_leaves_a_whole_map(seed, tmp_path):
    path, rng, earlier = tmp_path / "map", random.Random(seed), 0
    log = path.with_name("map-wal")
    for _ in range(1 + seed % 2):  # also while it extends a map that was itself cut short
        with subprocess.Popen(
            [sys.executable, "-c", WRITER, path, str(rng.randrange(999))], stdout=subprocess.PIPE
        ) as writer:
            first = writer.stdout.readline()
            time.sleep(rng.uniform(0, 2.5))
            while seed % 4 < 2 and not (
                log.exists() and log.stat().st_size
            ):  # in the middle of a commit
                time.sleep(0.0002)
            killed_s = time.time()
            writer.send_signal(signal.SIGKILL)
            reported = [line.split() for line in [first, *writer.stdout]]
        with closing(MapFile(path, writable=False)) as file:
            due = [int(number) + 1 for number, then in reported if float(then) < killed_s - 1]
            assert len(file.keyframes) >= max([earlier, *due])
            assert all(file.view_bytes(keyframe) for keyframe in file.keyframes)
            earlier = len(file.keyframes)


@pytest.mark.slow
def test_ten_laps_cost_under_twice_one(tmp_path, capsys):
    lap, sizes = simulated()[:40:2], []
    for laps in (1, 10):
        frames = [
            replace(
                f,
                stamp_ns=3 * n * SECOND,
                image=lambda f=f, n=n: noisy(np.roll(f.image(), n // 20, 1), n),
            )
            for n, f in enumerate(lap * laps)
        ]
        results = run(frames, map_path=str(tmp_path / str(laps)))
        sizes.append(info(tmp_path / str(laps), capsys)["bytes"])
    assert sizes[1] < 2 * sizes[0]
    with closing(MapFile(tmp_path / "10", writable=False)) as file:
        stored = list(file.closures())
    assert len(stored) == len(closures_of(results)) >= 175
    assert all(file.has_view(closure.match) for closure in stored)


def test_the_cached_tree_gives_what_a_rebuilt_one_does(small, tmp_path, monkeypatch):
    path = shutil.copy(small, tmp_path / "map")
    monkeypatch.setattr(place_map, "_CACHE_TREE_FROM", 1)
    run([], map_path=str(path))
    assert path.stat().st_size > small.stat().st_size
    scores = [
        [
            c.word_score
            for c in run(simulated()[41:42], map_path=str(p), localize_only=True)[0].candidates
        ]
        for p in (path, small)
    ]
    assert scores[0] == scores[1]
    assert max(scores[0]) > 0


def test_merged_maps_share_one_frame(tmp_path, capsys):
    frames, origin = simulated(), simulated()[22].odom_T_base
    run(frames[:28], map_path=str(tmp_path / "a"))
    run(
        [replace(f, odom_T_base=tf.between(origin, f.odom_T_base)) for f in frames[22:40]],
        map_path=str(tmp_path / "b"),
    )
    command = [
        "map",
        "merge",
        str(tmp_path / "a"),
        str(tmp_path / "b"),
        "--out",
        str(tmp_path / "both"),
    ]
    assert main(command) == 0
    truth = {frame.stamp_ns: camera_pose(frame) for frame in frames}
    with closing(MapFile(tmp_path / "both", writable=False)) as file:
        assert (len(file.sessions), len(file.keyframes)) == (2, 46)
        assert (
            max(
                tf.distance_m(tf.between(file.topology.pose(k), truth[k.stamp_ns]))
                for k in file.keyframes
            )
            < 0.1
        )
    assert main(command) == 2
    assert "File exists" in capsys.readouterr().err
    assert info(tmp_path / "both", capsys)["poses"] == 46


def test_poses_from_a_trajectory_file(small, tmp_path, capsys):
    path, map_T_world = (
        shutil.copy(small, tmp_path / "map"),
        tf.from_xyz_quat([5, 6, 0, 0, 0, 0.6, 0.8]),
    )
    stamps, bases = (
        [f.stamp_ns for f in simulated()],
        [map_T_world @ f.odom_T_base for f in simulated()],
    )
    write_tum(tmp_path / "elsewhen.txt", range(len(bases)), bases)
    assert main(["map", "poses", str(path), str(tmp_path / "elsewhen.txt")]) == 2
    assert "another clock" in capsys.readouterr().err
    write_tum(tmp_path / "base.txt", stamps, bases)
    assert main(["map", "poses", str(path), str(tmp_path / "base.txt"), "--of-base"]) == 0
    frame = simulated()[45]
    best = run([frame], map_path=str(path), localize_only=True)[0].localization.hypotheses[0]
    assert best.base_pose(frame.base_T_camera)[0] == pytest.approx(bases[45], abs=0.03)


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_every_released_format_opens_whole_and_still_localizes(version, tmp_path, capsys):
    """A fixture is made once, as CONTRIBUTING.md says, and never again."""
    path = shutil.copy(ROOT / "test/maps" / f"format_{version}.vpr", tmp_path / "map")
    facts = info(path, capsys)
    keyframes = {1: 5, 2: 7}[version]
    assert (facts["format"], facts["keyframes"], facts["sessions"]) == (version, keyframes, 2)
    assert facts["poses"] == keyframes + facts["waypoints"]
    result = run(simulated()[40:42], map_path=str(path), localize_only=True)[-1]
    assert result.localization.state.value == "localized"
    assert max(candidate.descriptor_score for candidate in result.candidates) > 0.5
    assert result.candidates[0].agreement > 0.15
    assert (
        result.closures[-1].pose.kind.value == "metric"
    )  # from today's local features and the stored ones


@pytest.mark.data
@pytest.mark.parametrize(
    ("name", "sequence", "span", "closures"),
    [
        ("euroc", "euroc_v101", ["--start", "75"], 32),
        ("gardens_day", "gardens_night", ["--start", "259", "--end", "339"], 76),
    ],
)
@pytest.mark.slow
def test_released_maps_of_real_places_still_localize(name, sequence, span, closures, tmp_path):
    released = DATA / f"maps/format_1_{name}.vpr"
    path = shutil.copy(released, tmp_path / "map")
    assert (
        main(
            [
                "localize",
                str(DATA / sequence / "bag"),
                "--map",
                str(path),
                "--out",
                str(tmp_path),
                *span,
            ]
        )
        == 0
    )
    assert score(sequence, tmp_path / "closures.csv")["false"] == 0
    assert len(rows(tmp_path / "closures.csv")) >= closures
    assert path.read_bytes() == released.read_bytes()
