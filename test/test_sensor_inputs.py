"""The unit of depth, odometry between sparse images, and poses that are given for two sessions."""

from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from bag_writing import grey, odom, write_bag
from sequences import CALIBRATION, simulated

from vpr_ros import LoopDetector
from vpr_ros.cli.main import main
from vpr_ros.core.closure import Closure, PoseKind, RelativePose
from vpr_ros.core.errors import BadMessage
from vpr_ros.core.keyframe import Keyframe
from vpr_ros.core.transforms import rigid
from vpr_ros.io.images.decoding import decode_depth
from vpr_ros.io.options import InputOptions
from vpr_ros.io.recording import open_recording
from vpr_ros.io.trajectories import write_tum
from vpr_ros.maps.map_file import MapFile

SECOND = 10**9


def depth_message(pixels):
    _, png = cv2.imencode(".png", pixels)
    return SimpleNamespace(format="16UC1; compressedDepth png", data=bytes(12) + png.tobytes())


def test_depth_scale_gives_the_unit_of_a_message():
    message = depth_message(np.array([[0, 4000, 65535]], np.uint16))
    np.testing.assert_allclose(decode_depth(message), [[np.nan, 4, np.nan]])
    np.testing.assert_allclose(decode_depth(message, 0.00025), [[np.nan, 1, np.nan]])


def test_depth_that_overflows_everywhere_is_named():
    with pytest.raises(BadMessage, match="every depth is 65535"):
        decode_depth(depth_message(np.array([[0, 65535, 65535]], np.uint16)))


@pytest.mark.parametrize(("depth_scale", "metres"), [(0.0, 1), (0.001, 5)])
def test_depth_scale_replaces_the_unit_of_a_tum_folder(tmp_path, depth_scale, metres):
    cv2.imwrite(str(tmp_path / "rgb.png"), simulated()[0].image())
    cv2.imwrite(str(tmp_path / "depth.png"), np.full((240, 320), 5000, np.uint16))
    for name in ("rgb", "depth"):
        (tmp_path / f"{name}.txt").write_text(f"1.0 {name}.png\n")
    (frame,) = open_recording(tmp_path, InputOptions(depth_scale=depth_scale)).frames()
    assert frame.depth() == pytest.approx(metres)


@pytest.mark.parametrize("kind", [np.uint16, np.float32])
def test_depth_scale_gives_the_unit_of_an_array(kind):
    with LoopDetector(global_descriptor="none", depth_scale=0.01) as detector:
        depth = np.full((240, 320), 200, kind)
        result = detector.add(simulated()[0].image(), 0, calibration=CALIBRATION, depth=depth)
    assert result.view.features.points["inverse_depth"] == pytest.approx(0.5)


def test_sparse_images_bring_some_of_the_odometry_between_them(tmp_path):
    records = [("/odom", t, odom(t, t)) for t in np.arange(1, 5, 0.01)]
    records += [("/image", t, grey(t)) for t in (2, 4)]
    path = write_bag(tmp_path / "bag", sorted(records, key=lambda record: record[1]))
    first, second = open_recording(path).frames()
    assert 15 <= len(second.odom_before) <= 20
    for each in second.odom_before:
        assert each.pose[0, 3] == pytest.approx(2 + (each.stamp_ns - first.stamp_ns) / SECOND)


def along_a_line(y=0.0):
    return [rigid(np.eye(3), (0.3 * number, y, 0)) for number in range(10)]


@pytest.mark.parametrize("kind", [PoseKind.METRIC, PoseKind.NONE])
def test_poses_in_two_frames_are_refused_and_nothing_is_lost(tmp_path, capsys, kind):
    path = tmp_path / "map"
    with closing(MapFile(path, writable=True, signature={"local_features": "sift"})) as file:
        for uid in (1, 2):
            session = file.add_session(uid, "")
            for step in range(10):
                number = len(file.keyframes)
                file.add_keyframe(Keyframe(number, session, 0, "", number * SECOND, step), None)
        pose = RelativePose(kind, np.eye(4), 1e-4 * np.eye(6))
        for match, query in zip(file.keyframes[:10], file.keyframes[10:], strict=True):
            file.add_closure(Closure(query, match, 1.0, 50, pose))
        false_one = replace(pose, match_T_query=rigid(np.eye(3), (9, 0, 0)))
        file.add_closure(Closure(file.keyframes[19], file.keyframes[0], 1.0, 50, false_one))

    def give(session, poses):
        stamps = [(10 * session + step) * SECOND for step in range(10)]
        write_tum(tmp_path / "poses.txt", stamps, poses)
        arguments = [str(path), str(tmp_path / "poses.txt"), "--session", str(session)]
        return main(["map", "poses", *arguments])

    def given_y():
        with closing(MapFile(path, writable=False)) as file:
            assert file.closure_count == 11
            return [each.map_T_camera[1, 3] for each in file.poses.values() if each.is_external]

    assert give(0, along_a_line()) == 0
    assert give(1, along_a_line(y=5)) == 2
    assert "sessions 0 and 1 are not in one frame" in capsys.readouterr().err
    assert given_y() == [0] * 10
    assert give(1, along_a_line(y=0.1)) == 0
    assert sorted(given_y()) == pytest.approx([0] * 10 + [0.1] * 10)
