from dataclasses import replace

import cv2
import numpy as np
import pytest

from vpr_ros.core import transforms
from vpr_ros.core.errors import InputError
from vpr_ros.io.recording import open_recording
from vpr_ros.io.trajectories import read_trajectory
from vpr_ros.simulation import World, camera_mounting, drifting_odometry, pinhole, route, write_demo


@pytest.fixture(scope="module")
def world():
    return World(0)


def matched_pixels(first, second):
    sift = cv2.SIFT_create(400)
    first_points, first_codes = sift.detectAndCompute(first, None)
    second_points, second_codes = sift.detectAndCompute(second, None)
    nearest = cv2.BFMatcher().knnMatch(first_codes, second_codes, k=2)
    matches = [best for best, rival in nearest if best.distance < 0.7 * rival.distance]

    in_first = [first_points[match.queryIdx].pt for match in matches]
    in_second = [second_points[match.trainIdx].pt for match in matches]
    return np.array(in_first), np.array(in_second)


@pytest.mark.parametrize(
    ("yaw_deg", "distortion"), [(0, ()), (90, ()), (180, ()), (0, (-0.25, 0.06, 0, 0, 0))]
)
def test_features_land_where_depth_and_poses_put_them(world, yaw_deg, distortion):
    calibration = replace(pinhole(), distortion=distortion)
    poses = route()[1][[5, 65]] @ camera_mounting(yaw_deg)
    first, depth = world.render(poses[0], calibration)
    second, _ = world.render(poses[1], calibration)
    pixels, pixels_in_second = matched_pixels(first, second)

    x, y = pixels.round().astype(int).T
    rays = np.column_stack([calibration.normalize(pixels), np.ones(len(pixels))])
    in_first = rays * depth[y, x, None]
    in_second = transforms.apply(transforms.between(poses[1], poses[0]), in_first)
    errors = calibration.project(in_second[:, :2] / in_second[:, 2:]) - pixels_in_second
    assert len(pixels) > 50
    assert np.median(np.linalg.norm(errors, axis=1)) < 0.4
    assert np.isfinite(depth).mean() > 0.999


def test_odometry_starts_at_the_origin_and_drifts():
    _, poses = route()
    odometry = drifting_odometry(poses)
    true_motion = transforms.between(poses[0], poses[-1])
    drift = transforms.between(true_motion, odometry[-1])
    assert np.array_equal(odometry[0], np.eye(4))
    assert 0.3 < transforms.distance_m(drift) < 3


def test_the_demo_reads_back_and_repeats(tmp_path):
    images = []
    for _ in range(2):
        write_demo(tmp_path, frames_per_lap=4, size=(96, 72), stereo=True)
        frames = list(open_recording(tmp_path / "bag").frames())
        images.append(frames[-1].image())
    stamps, poses = read_trajectory(tmp_path / "groundtruth.txt")
    assert [frame.stamp_ns for frame in frames] == stamps.tolist()
    assert stamps[4] - stamps[0] > 45e9
    np.testing.assert_allclose(poses, route(1.5, 4)[1] @ frames[0].base_T_camera, atol=1e-6)
    assert frames[0].depth().shape == frames[0].right_image().shape[:2] == (72, 96)
    assert frames[0].right_calibration.baseline_m == pytest.approx((0.12, 0))
    assert np.array_equal(*images)
    assert "SIMULATED" in (tmp_path / "bag/metadata.yaml").read_text()


def test_a_users_bag_is_not_replaced(tmp_path):
    (tmp_path / "bag").mkdir()
    with pytest.raises(InputError, match="not a demo"):
        write_demo(tmp_path)
