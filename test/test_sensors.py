"""Sensors that are set up wrongly: the note, the closures, and what the map keeps of it."""

import itertools
import json
import re
import shutil
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from sequences import CALIBRATION, camera_pose, closures_of, real_frames, run, simulated

from vpr_ros import FaultKind, LoopDetector, PoseKind, simulation
from vpr_ros.cli.main import main
from vpr_ros.config import Config
from vpr_ros.core.transforms import between, difference, inverse, rigid
from vpr_ros.io.options import Recording
from vpr_ros.maps import poses
from vpr_ros.maps.map_file import MapFile
from vpr_ros.tools.merge import merge
from vpr_ros.tools.sensor_check import check_sensors

WITHIN_95_PERCENT = 12.59  # a squared Mahalanobis distance, in six dimensions


def each(change):
    return lambda frames: [change(frame) for frame in frames]


def depth_times(factor):
    return each(lambda frame: replace(frame, depth=lambda: frame.depth() * np.float32(factor)))


def odometry(change):
    return each(lambda frame: replace(frame, odom_T_base=change(frame.odom_T_base)))


def odometry_times(factor):
    return odometry(lambda pose: rigid(pose[:3, :3], factor * pose[:3, 3]))


def turned(axis, degrees):
    turn = rigid(Rotation.from_euler(axis, degrees, degrees=True).as_matrix(), (0, 0, 0))
    return each(lambda frame: replace(frame, base_T_camera=frame.base_T_camera @ turn))


def lens(focal=1.0, **fields):
    def changed(calibration):
        stretch = np.diag([focal, focal, 1])
        return calibration and replace(calibration, matrix=calibration.matrix @ stretch, **fields)

    return each(
        lambda frame: replace(
            frame,
            calibration=changed(frame.calibration),
            right_calibration=changed(frame.right_calibration),
        )
    )


def from_frame_before(field):
    return lambda frames: [
        replace(frame, odom_before=(), **{field: getattr(before, field)})
        for before, frame in itertools.pairwise(frames)
    ]


MIRROR = np.diag([1, -1, 1, 1])
ONE_CAMERA = each(lambda frame: replace(frame, depth=None, right_image=None))
NO_ODOMETRY = each(lambda frame: replace(frame, odom_T_base=None))
NOT_OPTICAL = each(lambda f: replace(f, base_T_camera=rigid(np.eye(3), f.base_T_camera[:3, 3])))


class Frames(Recording):
    def __init__(self, frames):
        self._frames = frames

    def frames(self):
        return iter(self._frames)

    @property
    def notes(self):
        return []


def report_on(frames, *changes):
    for change in changes:
        frames = change(frames)
    return check_sensors(Frames(frames), Config(), None)


@pytest.mark.data
@pytest.mark.parametrize(
    ("sequence", "changes", "words", "number"),
    [
        ("hololens", [depth_times(4)], r"depth is (\S+) times odometry", 4),
        ("hololens", [odometry_times(1.3)], r"depth is (\S+) times odometry", 1 / 1.3),
        ("hololens", [depth_times(0.001), NO_ODOMETRY], r"the scene (\S+) m away", 0.003),
        ("hololens", [lens(0.7)], r"focal length is (\S+) times", 0.7),
        ("hololens", [lens(1.3), NO_ODOMETRY], r"focal length is (\S+) times", 1.3),
        ("hololens", [turned("y", 20)], r"turned by (\d+) degrees", 20),
        ("hololens", [turned("z", 180), ONE_CAMERA], r"(\d+) degrees.*upside down", 180),
        ("hololens", [from_frame_before("odom_T_base")], r"about (\S+) s early", 1),
        (
            "euroc_v101",
            [lens(distortion=()), ONE_CAMERA, NO_ODOMETRY],
            r"images: it .* barrel",
            None,
        ),
        ("euroc_v101", [NOT_OPTICAL], r"(\d+) degrees.*not an optical frame", 120),
        ("euroc_v101", [odometry(lambda pose: MIRROR @ pose @ MIRROR)], "mirror image", None),
        ("euroc_v101", [odometry(inverse), ONE_CAMERA], "odometry contradicts", None),
        ("kitti00", [odometry_times(1000)], "unit must be metres", None),
    ],
)
def test_the_one_cause_is_named_with_its_number(sequence, changes, words, number):
    (fault,) = report_on(real_frames(sequence)[:26], *changes).faults
    found = re.search(words, fault.text)
    assert found, fault.text
    if number:
        assert float(found[1]) == pytest.approx(number, rel=0.15)


@pytest.mark.data
def test_depth_that_lags_its_image_is_named():
    (fault,) = report_on(real_frames("hololens")[50:75], from_frame_before("depth")).faults
    assert fault.kind is FaultKind.DEPTH


@pytest.mark.data
@pytest.mark.parametrize("sequence", ["hololens", "euroc_v101", "kitti00", "night_gallery"])
def test_small_misfits_get_no_note(sequence):
    changes = (lens(1.03), turned("x", 3), odometry_times(0.96))
    assert report_on(real_frames(sequence)[:45], *changes).faults == []


@pytest.mark.data
@pytest.mark.slow
def test_a_fault_that_begins_later_spares_the_keyframes_before_it():
    frames = real_frames("hololens")[:100]
    (fault,) = report_on(frames[:75] + depth_times(2)(frames[75:])).faults
    assert fault.kind is FaultKind.SCALE
    assert frames[50].stamp_ns < fault.since_ns <= frames[75].stamp_ns


@pytest.mark.data
@pytest.mark.slow
def test_wheels_that_slip_for_a_while_are_no_fault():
    frames = real_frames("hololens")[:100]
    stuck = odometry(lambda _: frames[40].odom_T_base)(frames[40:65])
    shift = frames[40].odom_T_base @ inverse(frames[65].odom_T_base)
    going_on = odometry(lambda pose: shift @ pose)(frames[65:])
    assert report_on(frames[:40] + stuck + going_on).faults == []


def squared_misses(closures):
    truth = {frame.stamp_ns: camera_pose(frame) for frame in simulated()}
    misses = []
    for closure in closures:
        true_pose = between(truth[closure.match_stamp_ns], truth[closure.query_stamp_ns])
        error = difference(closure.pose.match_T_query, true_pose)
        misses.append(error @ np.linalg.solve(closure.pose.covariance, error))
    return np.array(misses)


def loop_gap_m(pose_of, keyframes):
    """By how much the last keyframe is misplaced against the first."""
    frames = simulated()
    true_m = np.linalg.norm(camera_pose(frames[-1])[:3, 3] - camera_pose(frames[11])[:3, 3])
    placed_m = np.linalg.norm(pose_of(keyframes[-1])[:3, 3] - pose_of(keyframes[11])[:3, 3])
    return abs(placed_m - true_m)


@pytest.mark.parametrize(
    "change",
    [
        depth_times(4),
        pytest.param(depth_times(1000), marks=pytest.mark.slow),
        pytest.param(lens(0.7), marks=pytest.mark.slow),
        pytest.param(NOT_OPTICAL, marks=pytest.mark.slow),
    ],
)
def test_closures_become_coarse_and_honest_and_still_mend_the_drift(change):
    drifted = simulation.drifting_odometry(np.array([each.odom_T_base for each in simulated()]))
    frames = [replace(a, odom_T_base=b) for a, b in zip(simulated(), drifted, strict=True)]
    with LoopDetector(threads=1) as detector:
        results = [detector.process(frame) for frame in change(frames)]
        assert results[-1].faults == detector.faults != []
        poses.optimize(detector.places.file)
        keyframes = detector.places.keyframes
        optimized_m = loop_gap_m(detector.places.topology.pose, keyframes)

    closures = closures_of(results)
    coarse = [each for each in closures if each.pose.kind is PoseKind.COARSE]
    assert len(coarse) >= 10
    assert all(each.pose.kind is not PoseKind.METRIC for each in closures)
    assert np.mean(squared_misses(coarse) < WITHIN_95_PERCENT) >= 0.9
    assert optimized_m < loop_gap_m(lambda each: each.odometry.odom_T_camera, keyframes) / 2


@pytest.fixture(scope="module")
def faulty_map(tmp_path_factory):
    path = tmp_path_factory.mktemp("faulty") / "map"
    run(depth_times(2)(simulated()[:14]), map_path=str(path), threads=1)
    return path


def assert_coarse_and_honest(closures):
    assert len(closures) >= 5
    assert {each.pose.kind for each in closures} == {PoseKind.COARSE}
    assert squared_misses(closures).max() < WITHIN_95_PERCENT


@pytest.mark.parametrize("localize_only", [False, True])
def test_a_sound_session_does_not_trust_a_faulty_one(faulty_map, localize_only, tmp_path):
    path = shutil.copy(faulty_map, tmp_path / "map")
    with LoopDetector(map_path=path, localize_only=localize_only, threads=1) as detector:
        results = [detector.process(frame) for frame in ONE_CAMERA(simulated()[40:])]
        assert detector.faults == []
    assert_coarse_and_honest(closures_of(results))
    assert not any(each.is_metric for result in results for each in result.localization.hypotheses)


def test_a_merge_keeps_the_faults_and_heeds_them(faulty_map, tmp_path, capsys):
    run(ONE_CAMERA(simulated()[40:]), map_path=str(tmp_path / "sound"), threads=1)
    merge([tmp_path / "sound", faulty_map], tmp_path / "both")
    with closing(MapFile(tmp_path / "both", writable=False)) as file:
        assert_coarse_and_honest(file.closures())

    assert main(["map", "info", str(tmp_path / "both"), "--json"]) == 0
    (fault,) = json.loads(capsys.readouterr().out)["faults"]
    assert fault.startswith("session 1: depth is 2.0 times odometry's scale")


def test_absurd_depth_shows_in_one_image():
    frame = simulated()[3]
    with LoopDetector(global_descriptor="none") as detector:
        result = detector.add(frame.image(), 0, calibration=CALIBRATION, depth=frame.depth() / 1000)
    assert [fault.kind for fault in result.faults] == [FaultKind.SCALE]


def test_doctor_and_detect_say_the_same_and_depth_scale_is_the_cause(tmp_path, capsys):
    simulation.write_demo(tmp_path / "demo", laps=0.3, frames_per_lap=40, size=(320, 240))
    arguments = [str(tmp_path / "demo"), "-p", "weights:=/nowhere"]
    assert main(["doctor", *arguments]) == 0
    sound = capsys.readouterr().out
    assert "ok   depth and odometry have the same scale" in sound
    assert "Note:" not in sound

    wrong = [*arguments, "-p", "depth_scale:=0.004"]
    note = "Note: depth is 4.0 times odometry's scale"
    assert main(["doctor", *wrong]) == 1
    assert note in capsys.readouterr().out
    out = ["--out", str(tmp_path / "run"), "-p", "global_descriptor:=none"]
    assert main(["detect", *wrong, *out]) == 0
    assert note in capsys.readouterr().err


@pytest.mark.ros
@pytest.mark.slow
def test_the_node_names_a_fault_on_diagnostics(peer):
    from graph import MOUNTING

    from vpr_ros.nodes.common.processes import running

    parameters = {"camera_mounting": MOUNTING, "depth_scale": 0.5, "global_descriptor": "none"}
    with running("loop_closure", parameters, peer.remap):
        peer.connect_sensors()
        peer.play(simulated()[:12])
        peer.until_it_says("depth is 0.50 times odometry's scale")
        assert peer.status()["sensor_faults"] == "scale"


@pytest.mark.data
def test_a_flat_wall_seen_by_one_camera_is_no_fault_of_its_lens():
    frames = [replace(f, depth=None, odom_T_base=None) for f in real_frames("night_gallery")[:40]]
    results = run(frames)
    assert not any(result.faults for result in results)
