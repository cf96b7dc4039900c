"""Cameras, depths and poses against OpenCV and known geometry."""

import itertools
from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from paths import DATA
from scipy.spatial.transform import Rotation
from scipy.stats import chi2
from sequences import WORLD, real_frames

from vpr_ros import simulation
from vpr_ros.config import Config
from vpr_ros.core import transforms as tf
from vpr_ros.core.camera import Calibration
from vpr_ros.core.closure import PoseKind
from vpr_ros.core.errors import BadMessage
from vpr_ros.core.frame import Frame
from vpr_ros.features.describer import Describer
from vpr_ros.features.local import LocalFeatures, point_type
from vpr_ros.features.pictures import load_pictures
from vpr_ros.geometry import solvers
from vpr_ros.geometry.bundle import adjust
from vpr_ros.io.trajectories import read_trajectory
from vpr_ros.matching.verification import verify
from vpr_ros.poses.relative import relative_pose
from vpr_ros.simulation import messages

K = np.array([[400.0, 0, 330], [0, 410, 235], [0, 0, 1]])
MODELS = {
    "plumb_bob": (-0.28, 0.07, 2e-4, -3e-4, 0.001),
    "rational_polynomial": (0.5, -0.1, 1e-3, -1e-3, 0.01, 0.8, 0.05, 0.02),
    "equidistant": (0.02, -0.01, 0.003, -0.001),
}


def info(model="plumb_bob"):
    calibration = Calibration((640, 480), K, model, MODELS[model])
    return messages.camera_info(messages.header(1, "camera"), calibration)


@pytest.mark.parametrize("model", MODELS)
def test_undistortion_inverts_opencvs_projection(model):
    rays = np.random.default_rng(0).uniform(-0.9, 0.9, (200, 2))
    points = np.column_stack([rays, np.ones(200)])
    project = cv2.fisheye.projectPoints if model == "equidistant" else cv2.projectPoints
    zero = np.zeros(3)
    pixels, _ = project(points[:, None], zero, zero, K, np.array(MODELS[model]))

    calibration = Calibration.from_camera_info(info(model), rectified=False)
    assert calibration.normalize(pixels[:, 0]) == pytest.approx(rays, abs=1e-5)


def test_rectified_images_use_p_with_binning_and_roi():
    message = info()
    message.p = np.array([300.0, 0, 320, -30, 0, 300, 240, 0, 0, 0, 1, 0])
    message.binning_x = 2
    message.binning_y = 2
    message.roi = replace(message.roi, x_offset=100, y_offset=40, width=400, height=300)
    calibration = Calibration.from_camera_info(message, rectified=True)
    assert calibration.size == (200, 150)
    pixel = np.array([[350 - 100, 180 - 40]]) / 2
    assert calibration.normalize(pixel) == pytest.approx(np.array([[0.1, -0.2]]))
    assert calibration.baseline_m == pytest.approx((0.1, 0))


def test_uncalibrated_and_unknown_models():
    assert Calibration.from_camera_info(replace(info(), k=np.zeros(9)), False) is None
    with pytest.raises(BadMessage, match="double_sphere"):
        Calibration.from_camera_info(replace(info(), distortion_model="double_sphere"), False)


@pytest.mark.parametrize("sensor", ["depth at half size", "rectified stereo", "raw stereo"])
def test_keypoints_get_their_true_depths(sensor):
    _, bases = simulation.route()
    pose = bases[3] @ simulation.camera_mounting()
    left = simulation.pinhole()
    right, left_T_right = simulation.stereo_pair(left)
    left_turn = np.eye(4)
    right_turn = np.eye(4)
    if sensor == "raw stereo":
        left_turn[:3, :3] = Rotation.from_rotvec([0.01, 0.03, 0]).as_matrix()
        right_turn[:3, :3] = Rotation.from_rotvec([-0.01, 0.01, 0.02]).as_matrix()
        distortion = (-0.2, 0.05, 0, 0, 0)
        left = replace(left, distortion=distortion, rectified_R_camera=left_turn[:3, :3])
        right = replace(right, distortion=distortion, rectified_R_camera=right_turn[:3, :3])

    image, depth = WORLD(0).render(pose @ left_turn, left)
    other, _ = WORLD(0).render(pose @ left_T_right @ right_turn, right)
    frame = Frame(1, lambda: image, calibration=left)
    if "depth" in sensor:
        half = cv2.resize(depth, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        frame = replace(frame, depth=lambda: half)
    else:
        frame = replace(frame, right_image=lambda: other, right_calibration=right)

    describer = Describer(Config(global_descriptor="none"))
    features = describer.points(load_pictures(frame)).features
    points = features.points
    points = points[np.isfinite(points["inverse_depth"])]
    x, y = np.rint(left.project(points["ray"])).astype(int).T
    assert len(points) > 200
    assert np.nanmedian(np.abs(points["inverse_depth"] * depth[y, x] - 1)) < 0.02


def views(rng, match_T_query, in_match, depth=True):
    """Both views of some points, with the noise that the estimator assumes."""
    count = len(in_match)
    codes = rng.integers(0, 256, (count, 64))

    def view(seen):
        points = np.zeros(count, point_type(64))
        ray_noise = rng.normal(0, 0.5 / 300, (count, 2))
        points["ray"] = seen[:, :2] / seen[:, 2:] + ray_noise
        points["inverse_depth"] = np.nan
        if depth:
            points["inverse_depth"] = 1 / seen[:, 2] + rng.normal(0, 0.005, count)
        points["inverse_depth_sigma"] = 0.005
        points["xy"] = 300 * points["ray"] + 200
        points["size"] = 3
        points["code"] = codes
        return LocalFeatures(points, 300.0)

    in_query = tf.apply(tf.inverse(match_T_query), in_match)
    pairs = np.column_stack([np.arange(count)] * 2)
    return view(in_query), view(in_match), pairs


MOTION = tf.rigid(Rotation.from_rotvec([0.1, -0.35, 0.4]).as_matrix(), [1.0, -0.2, 0.4])


def cloud(rng, count=100):
    return rng.uniform([-2, -1.5, 3], [2, 1.5, 8], (count, 3))


def test_the_bundles_covariance_matches_its_scatter():
    rng = np.random.default_rng(0)
    distances = []
    for _ in range(200):
        query, match, _ = views(rng, MOTION, cloud(rng, 60))
        start = tf.perturb(MOTION, rng.normal(0, 0.003, 6))
        found = adjust(match.points, query.points, (300, 300), start, metric=True)
        error = tf.difference(found.a_T_b, MOTION)
        distances.append(error @ np.linalg.solve(found.covariance, error))
    assert 0.88 <= np.mean(np.array(distances) < chi2.ppf(0.95, 6)) <= 0.99
    assert np.mean(distances) == pytest.approx(6, rel=0.2)


@pytest.mark.parametrize("depth", [True, False])
def test_the_pose_maps_query_points_into_the_match_despite_outliers(depth):
    rng = np.random.default_rng(1)
    query, match, pairs = views(rng, MOTION, cloud(rng, 150), depth)
    pairs[:30, 1] = np.roll(pairs[:30, 1], 1)
    pose = relative_pose(query, match, pairs)
    assert pose.kind is (PoseKind.METRIC if depth else PoseKind.UP_TO_SCALE)
    assert pose.match_T_query[:3, :3] == pytest.approx(MOTION[:3, :3], abs=0.01)
    unit_m = 1 if depth else tf.distance_m(MOTION)
    assert pose.match_T_query[:3, 3] == pytest.approx(MOTION[:3, 3] / unit_m, abs=0.03)


@pytest.mark.parametrize(
    "scene", ["line", "speck", "too far for depth", "plane without depth", "turn without depth"]
)
def test_degenerate_geometry_gives_no_pose(scene):
    rng = np.random.default_rng(2)
    points = {
        "line": np.linspace([-2, -1, 4], [2, 1, 6], 100),
        "speck": rng.normal([0, 0, 5], 0.03, (100, 3)),
        "too far for depth": 100 * cloud(rng),
        "plane without depth": cloud(rng) * [1, 1, 0] + [0, 0, 5],
    }.get(scene, cloud(rng))
    motion = tf.rigid(MOTION[:3, :3], [0, 0, 0]) if "turn" in scene else MOTION
    assert relative_pose(*views(rng, motion, points, "without" not in scene)).kind is PoseKind.NONE


def test_a_narrow_bundle_of_rays_gives_no_pose_without_depth():
    rng = np.random.default_rng(4)
    narrow = cloud(rng, 300) * [0.3, 0.3, 1]
    assert relative_pose(*views(rng, MOTION, narrow, depth=False)).kind is PoseKind.NONE
    assert relative_pose(*views(rng, MOTION, narrow, depth=True)).kind is PoseKind.METRIC


@pytest.mark.data
@pytest.mark.parametrize(
    ("sequence", "queries", "matches"),
    [
        ("hololens", range(181, 187), range(124, 129)),
        ("euroc_v101", range(88, 94), (13, 14, 31)),
    ],
)
def test_views_from_far_apart_give_a_right_metric_pose_or_none(sequence, queries, matches):
    frames = real_frames(sequence)
    truth = dict(zip(*read_trajectory(DATA / sequence / "groundtruth.txt"), strict=True))
    describer = Describer(Config(global_descriptor="none"))
    features = {
        number: describer.points(load_pictures(frames[number])).features
        for number in (*queries, *matches)
    }

    errors_m = []
    for query, match in itertools.product(queries, matches):
        both = features[query], features[match]
        pose = relative_pose(*both, verify(*both).pairs)
        if pose.kind is PoseKind.METRIC:
            true = tf.between(truth[frames[match].stamp_ns], truth[frames[query].stamp_ns])
            errors_m.append(tf.distance_m(tf.between(true, pose.match_T_query)))
    assert len(errors_m) >= 5
    assert max(errors_m) < 0.3


@pytest.mark.parametrize("is_flat", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_robust_fits_keep_the_right_matches_also_on_a_plane(seed, is_flat):
    rng = np.random.default_rng(seed)
    points = cloud(rng) * [1, 1, 0] + [0, 0, 5] if is_flat else cloud(rng)
    query, match, _ = views(rng, MOTION, points)
    a, b = (300 * view.points["ray"].astype(float) for view in (query, match))
    b[:20] = rng.uniform(-150, 150, (20, 2))
    inliers = solvers.epipolar_inliers(a, b, 1.5)
    assert inliers[20:].sum() >= 76
    assert inliers[:20].sum() <= 5
    assert (solvers.plane_inliers(a, b, 2.0).sum() >= 72) == is_flat


@pytest.mark.parametrize(
    "points", [np.zeros((40, 2)), np.linspace([0, 0], [1, 1], 40), np.eye(2).repeat(20, 0)]
)
def test_the_solvers_take_degenerate_points_without_an_error(points):
    assert len(solvers.epipolar_inliers(points, points + 0.1, 0.01)) == 40
    assert len(solvers.plane_inliers(points, points + 0.1, 0.01)) == 40
    poses = [
        solvers.motion(points, points + 0.1, 0.01),
        solvers.camera_pose(np.column_stack([points, np.ones(40)]), points, 0.01, 8),
    ]
    assert all(pose is None or np.isfinite(pose).all() for pose in poses)


def test_a_camera_is_located_against_a_flat_wall_from_any_side():
    rng = np.random.default_rng(5)
    for _ in range(60):
        tilt, turn = (Rotation.from_rotvec(rng.normal(0, 0.4, 3)).as_matrix() for _ in range(2))
        wall = (rng.uniform(-1, 1, (50, 3)) * [1, 1, 0]) @ tilt.T + [0, 0, 4]
        camera_T_points = tf.rigid(turn, [rng.normal(), 0, 4] - turn @ wall.mean(0))
        seen = tf.apply(camera_T_points, wall)
        rays = seen[:, :2] / seen[:, 2:] + rng.normal(0, 0.001, (50, 2))
        rays[:12] = rng.uniform(-0.6, 0.6, (12, 2))
        found = solvers.camera_pose(wall, rays, tolerance=0.01, min_inliers=8)
        assert tf.angle_rad(tf.between(found, camera_T_points)) < np.radians(5)


def test_covariance_moves_to_other_frames_as_samples_do():
    rng = np.random.default_rng(3)
    before = simulation.camera_mounting(30)
    after = tf.inverse(simulation.camera_mounting(-80))
    covariance = np.diag([1, 4, 9, 16, 1, 4]) * 1e-6
    samples = [
        tf.difference(before @ MOTION @ after, before @ tf.perturb(MOTION, delta) @ after)
        for delta in rng.multivariate_normal(np.zeros(6), covariance, 4000)
    ]
    composed = tf.compose_covariance(before, MOTION, covariance, after)
    assert composed == pytest.approx(np.cov(samples, rowvar=False), abs=1.5e-6)


@given(st.integers(0, 10_000), st.sampled_from([0, 1e-9, 1e-4, 0.5, 2, 3.1415]))
def test_quaternions_and_differences_are_scipys(seed, angle_rad):
    axis = np.random.default_rng(seed).normal(size=3)
    turn = Rotation.from_rotvec(angle_rad * axis / np.linalg.norm(axis))
    pose = tf.rigid(turn.as_matrix(), (1, 2, 3))
    quaternion = Rotation.from_matrix(pose[:3, :3]).as_quat()
    assert tf.to_xyz_quat(pose) == pytest.approx([1, 2, 3, *quaternion], abs=1e-12)
    assert tf.difference(np.eye(4), pose) == pytest.approx([1, 2, 3, *turn.as_rotvec()], abs=1e-12)
