"""External poses and GNSS positions are tested before they are believed."""

import shutil
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from paths import DATA
from sequences import SECOND, camera_pose, closures_of, make_case, run, simulated

from vpr_ros import simulation
from vpr_ros.cli.main import main
from vpr_ros.core import transforms as tf
from vpr_ros.core.frame import Fix
from vpr_ros.io.trajectories import read_trajectory, write_tum
from vpr_ros.maps.map_file import MapFile
from vpr_ros.nodes.common.processes import running

TREE_ALONE = {"global_descriptor": "none"}
ELSEWHERE = tf.from_xyz_quat([30, -20, 1, 0, 0, 0.6, 0.8])
FRAMES = slice(16)
SENSORS = {
    "all": {},
    "depth": {"odom_T_base": None},
    "odometry": {"calibration": None, "depth": None},
    "one camera": {"odom_T_base": None, "depth": None},
    "none": {"calibration": None, "depth": None, "odom_T_base": None},
}


def w_first(pose):
    *position, x, y, z, w = tf.to_xyz_quat(pose)
    return tf.from_xyz_quat([*position, w, x, y, z])


def scaled(factor):
    return lambda pose: tf.rigid(pose[:3, :3], factor * pose[:3, 3])


WRONG_SHAPES = {
    "inverted": tf.inverse,
    "w first": w_first,
    "of the base": lambda pose: pose @ tf.inverse(simulation.camera_mounting()),
}


@pytest.fixture(scope="module")
def maps(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sensors")
    for name, lacking in SENSORS.items():
        frames = [replace(frame, **lacking) for frame in simulated()[FRAMES]]
        run(frames, map_path=folder / name, **TREE_ALONE)
    return folder


def give(path, alter, frames=None):
    frames = frames or simulated()[FRAMES]
    poses = [alter(ELSEWHERE @ camera_pose(frame)) for frame in frames]
    write_tum(path.with_name("poses.txt"), [frame.stamp_ns for frame in frames], poses)
    return main(["map", "poses", str(path), str(path.with_name("poses.txt"))])


@pytest.mark.parametrize("sensors", list(SENSORS)[:-1])
def test_wrong_poses_leave_the_good_ones_as_they_are(sensors, maps, tmp_path, capsys):
    path = shutil.copyfile(maps / sensors, tmp_path / "map")
    assert give(path, scaled(1.1)) == 0
    assert ("Note" in capsys.readouterr().err) == (sensors == "one camera")
    good = path.read_bytes()

    for alter in WRONG_SHAPES.values():
        assert give(path, alter) == 2
        assert "turn or head otherwise" in capsys.readouterr().err
    for factor in () if sensors == "one camera" else (0.5, 1000):
        assert give(path, scaled(factor)) == 2
        assert "in metres" in capsys.readouterr().err
    assert give(path, tf.inverse, simulated()[3:9]) == 2
    assert path.read_bytes() == good


def test_a_trajectory_whose_last_part_is_wrong_is_refused(tmp_path, capsys):
    frames = simulated()[:30]
    run(frames, map_path=tmp_path / "map", **TREE_ALONE)
    alterations = iter([scaled(1)] * 21 + [tf.inverse] * 9)
    assert give(tmp_path / "map", lambda pose: next(alterations)(pose), frames) == 2
    assert "the images" in capsys.readouterr().err


def test_poses_that_nothing_can_check_are_stored_with_a_note(maps, tmp_path, capsys):
    assert give(shutil.copyfile(maps / "none", tmp_path / "map"), tf.inverse) == 0
    assert "Note: the poses given for session 0 could not be checked" in capsys.readouterr().err


@pytest.mark.parametrize("sensor", ["odometry", "depth"])
def test_one_wrong_sensor_does_not_refuse_right_poses(sensor, tmp_path):
    def altered(frame):
        if sensor == "depth":
            return replace(frame, depth=lambda: 2 * frame.depth())
        return replace(frame, odom_T_base=tf.inverse(frame.odom_T_base))

    run(map(altered, simulated()[FRAMES]), map_path=tmp_path / "map", **TREE_ALONE)
    assert give(tmp_path / "map", scaled(1)) == 0


@pytest.mark.data
def test_real_poses_that_are_inverted_are_refused_and_leave_an_old_format_as_it_is(tmp_path):
    path = shutil.copyfile(DATA / "maps/format_1_euroc.vpr", tmp_path / "map")
    before = path.read_bytes()
    stamps_ns, poses = read_trajectory(DATA / "euroc_v101/groundtruth.txt")
    write_tum(tmp_path / "inverted.txt", stamps_ns.tolist(), np.linalg.inv(poses))
    assert main(["map", "poses", str(path), str(tmp_path / "inverted.txt")]) == 2
    assert path.read_bytes() == before
    assert main(["map", "poses", str(path), str(DATA / "euroc_v101/groundtruth.txt")]) == 0


@pytest.mark.data
def test_detect_keeps_its_session_and_not_its_inverted_poses(tmp_path):
    case = make_case(tmp_path, "inverse_poses")
    options = ["--map", case / "map", "--poses", case / "poses.txt", "--out", case / "run"]
    assert main(["detect", *map(str, [case / "bag_map", *options])]) == 2
    with closing(MapFile(case / "map", False)) as file:
        assert len(file.keyframes) == 30
        assert not any(pose.is_external for pose in file.poses.values())


@pytest.mark.ros
@pytest.mark.slow
def test_the_node_takes_back_its_first_poses_once_they_are_contradicted(peer, tmp_path):
    from geometry_msgs.msg import PoseStamped
    from graph import DETECTOR, MOUNTING
    from nav_msgs.msg import Path
    from vpr_ros.srv import SaveMap

    from vpr_ros.nodes.common.conversions import header, to_pose

    def given_after(frames):
        peer.play(frames[len(peer.outcomes) :])
        poses = [
            PoseStamped(header=header(f.stamp_ns, "map"), pose=to_pose(scaled(3)(f.odom_T_base)))
            for f in frames
        ]
        peer.hand_over(DETECTOR, "map_poses", Path(poses=poses))
        path = tmp_path / f"{len(frames)}.vpr"
        assert peer.call(SaveMap, "save_map", path=str(path)).success
        with closing(MapFile(path, False)) as file:
            return sum(pose.is_external for pose in file.poses.values())

    settings = {"sync_wait_s": 3.0, "camera_mounting": MOUNTING, **TREE_ALONE}
    with running("loop_closure", settings, peer.remap):
        peer.advertise(map_poses=Path)
        peer.connect_sensors()
        assert given_after(simulated()[:2]) == 2
        assert given_after(simulated()[:10]) == 0
        peer.until_it_says("give them in metres")


def with_fixes(north_m):
    """The simulated laps from the images alone. `north_m` takes a frame's number."""
    return [
        replace(frame, odom_T_base=None, depth=None, fix=Fix(48 + north_m(n) / 111e3, 11, 3))
        for n, frame in enumerate(simulated())
    ]


def test_a_receiver_that_leaps_for_good_vetoes_nothing_now_or_later(tmp_path):
    results = run(with_fixes(lambda n: 5000 * (n < 20)), map_path=tmp_path / "map")
    assert len(closures_of(results)) >= 8
    assert "leapt and stayed" in results[-1].detail
    with closing(MapFile(tmp_path / "map", False)) as file:
        assert not any(keyframe.fix for keyframe in file.keyframes)


@pytest.mark.parametrize("wrong", [{0, 1}, {9}, {20, 21, 45}], ids=str)
def test_a_few_stray_positions_do_not_cost_the_others(wrong):
    results = run(with_fixes(lambda n: 5000 * (n in wrong)))
    assert len(closures_of(results)) >= 8
    assert results[-1].keyframe.fix and not results[-1].detail


def test_a_glitch_that_eases_back_costs_the_map_no_other_position(tmp_path):
    frames = with_fixes(lambda n: n + {8: 150, 9: 75}.get(n, 0))[:20]
    run(frames, map_path=tmp_path / "map", **TREE_ALONE)
    with closing(MapFile(tmp_path / "map", False)) as file:
        assert sum(bool(keyframe.fix) for keyframe in file.keyframes) >= 18


def test_a_position_that_keeps_ruling_out_the_best_match_is_reported(tmp_path):
    run(with_fixes(lambda n: 0)[:16], map_path=tmp_path / "map")
    later = [replace(f, stamp_ns=f.stamp_ns + SECOND) for f in with_fixes(lambda n: 5000)[40:]]
    results = run(later, map_path=tmp_path / "map", localize_only=True)
    assert not closures_of(results)
    assert "GNSS position rules out" in results[-1].detail
