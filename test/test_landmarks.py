"""Points followed over several keyframes: triangulated, adjusted, and exported."""

import platform
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sequences import camera_pose, simulated

from vpr_ros import LoopDetector, simulation
from vpr_ros.cli.main import main
from vpr_ros.core.transforms import apply, between, distance_m, inverse, perturb
from vpr_ros.features.local import LocalFeatures, point_type
from vpr_ros.geometry.tracks import follow, triangulate
from vpr_ros.io.trajectories import read_trajectory

COUNT = 30


def seen_from(world_T_view, positions):
    in_view = apply(inverse(world_T_view), positions)
    points = np.zeros(len(positions), point_type(128))
    points["ray"] = in_view[:, :2] / in_view[:, 2:]
    points["size"] = 3
    points["inverse_depth"] = points["inverse_depth_sigma"] = np.nan
    return points


@given(st.integers(0, 1000))
def test_a_point_is_one_landmark_in_all_views_and_a_wrong_match_is_none(seed):
    rng = np.random.default_rng(seed)
    positions = rng.uniform((-2, -2, 3), (2, 2, 6), (COUNT, 3))
    steps = rng.normal(0, 0.03, (3, 6)) + np.outer([0, 0.4, 0.8], np.eye(6)[0])
    poses = np.array([perturb(np.eye(4), step) for step in steps])
    views = [seen_from(pose, positions) for pose in poses]
    views[2]["ray"][0, 1] += 0.1

    same = np.column_stack([np.arange(COUNT)] * 2)
    sightings = follow([LocalFeatures(each, 300) for each in views], {(0, 1): same, (1, 2): same})
    landmarks = triangulate(sightings, poses)
    assert sightings.counts.tolist() == [3] * COUNT
    assert landmarks.is_sound.tolist() == [False] + [True] * (COUNT - 1)
    assert landmarks.positions(poses)[1:] == pytest.approx(positions[1:], abs=1e-3)


def path_error_m(detector):
    """The largest, with the first keyframe held in place."""
    placed = [detector.places.topology.pose(each) for each in detector.places.keyframes]
    truth = [camera_pose(frame) for frame in simulated()]
    return max(
        distance_m(between(between(truth[0], true), between(placed[0], pose)))
        for true, pose in zip(truth, placed, strict=True)
    )


@pytest.fixture(scope="module")
def refined(tmp_path_factory):
    """A map, and its errors before and after it was refined."""
    path = tmp_path_factory.mktemp("refined") / "map.vpr"
    drifted = simulation.drifting_odometry(np.array([each.odom_T_base for each in simulated()]))
    with LoopDetector(map_path=path, threads=1) as detector:
        for frame, odom_T_base in zip(simulated(), drifted, strict=True):
            detector.process(replace(frame, odom_T_base=odom_T_base))
        detector.optimize(refine=False)
        before_m = path_error_m(detector)
        detector.optimize()
        return path, before_m, path_error_m(detector)


def test_landmarks_improve_on_the_pose_graph(refined):
    _, before_m, after_m = refined
    assert after_m < 0.7 * before_m


def ply_positions(path):
    _, body = path.read_bytes().split(b"end_header\n")
    return np.frombuffer(body, [("xyz", "<f8", 3), ("rgb", "u1", 3)])["xyz"]


def test_the_cloud_lies_on_the_surfaces_that_the_camera_saw(refined, tmp_path):
    assert main(["map", "export", str(refined[0]), "--out", str(tmp_path)]) == 0
    cloud = ply_positions(tmp_path / "landmarks.ply")
    frame = simulated()[0]
    _, poses = read_trajectory(tmp_path / "trajectory.txt")
    points = apply(inverse(poses[0]), cloud)
    points = points[points[:, 2] > 0.5]
    pixels = np.rint(frame.calibration.project(points[:, :2] / points[:, 2:])).astype(int)
    is_inside = ((pixels >= 0) & (pixels < frame.calibration.size)).all(1)

    x, y = pixels[is_inside].T
    in_front = 1 - points[is_inside, 2] / frame.depth()[y, x]
    assert np.sum(abs(in_front) < 0.03) > 300
    assert np.mean(in_front > 0.1) < 0.02


@pytest.mark.tool
@pytest.mark.skipif(platform.machine() != "x86_64", reason="pycolmap has no wheel here")
def test_colmap_reads_the_model_and_finds_it_consistent(refined, tmp_path):
    import pycolmap

    assert main(["map", "export", str(refined[0]), "--out", str(tmp_path)]) == 0
    model = pycolmap.Reconstruction(tmp_path)
    assert model.num_points3D() == len(ply_positions(tmp_path / "landmarks.ply")) > 1000
    assert model.num_reg_images() >= 40
    model.update_point_3d_errors()
    assert model.compute_mean_reprojection_error() < 1


@pytest.mark.parametrize("name", ["format_1.vpr", "format_2.vpr"])
def test_a_released_map_has_landmarks_as_it_is(name, tmp_path):
    path = Path(shutil.copy(Path(__file__).with_name("maps") / name, tmp_path))
    before = path.read_bytes()
    assert main(["map", "export", str(path), "--out", str(tmp_path / "out")]) == 0
    assert len(ply_positions(tmp_path / "out/landmarks.ply")) > 100
    assert path.read_bytes() == before
