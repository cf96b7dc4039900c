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


@pytest.mark.parametrize(
    ("yaw_deg", "distortion"), [(0, ()), (90, ()), (180, ()), (0, (-0.25, 0.06, 0, 0, 0))]
)
def test_features_land_where_depth_and_poses_put_them(world, yaw_deg, distortion):
    calibration = replace(pinhole(), distortion=distortion)
    poses = route()[1][[5, 65]] @ camera_mounting(yaw_deg)
    (first, depth), (second, _) = (world.render(pose, calibration) for pose in poses)
    (points, a), (seen, b) = (
        cv2.SIFT_create(400).detectAndCompute(image, None) for image in (first, second)
    )
    matches = [
        m for m, rival in cv2.BFMatcher().knnMatch(a, b, k=2) if m.distance < 0.7 * rival.distance
    ]
    pixels = np.array([points[m.queryIdx].pt for m in matches])
    metres = depth[tuple(pixels.round().astype(int).T[::-1])]
    in_first = (
        np.column_stack([calibration.normalize(pixels), np.ones(len(pixels))]) * metres[:, None]
    )
    in_second = transforms.apply(transforms.between(poses[1], poses[0]), in_first)
    errors = calibration.project(in_second[:, :2] / in_second[:, 2:]) - [
        seen[m.trainIdx].pt for m in matches
    ]
    assert len(matches) > 50 and np.median(np.linalg.norm(errors, axis=1)) < 0.4
    assert np.isfinite(depth).mean() > 0.999


def test_odometry_starts_at_the_origin_and_drifts():
    _, poses = route()
    drift = transforms.between(
        transforms.between(poses[0], poses[-1]), drifting_odometry(poses)[-1]
    )
    assert (
        np.array_equal(drifting_odometry(poses)[0], np.eye(4))
        and 0.3 < transforms.distance_m(drift) < 3
    )


def test_the_demo_reads_back_and_repeats(tmp_path):
    images = []
    for _ in range(2):
        write_demo(tmp_path, frames_per_lap=4, size=(96, 72), stereo=True)
        frames = list(open_recording(tmp_path / "bag").frames())
        images.append(frames[-1].image())
    stamps, poses = read_trajectory(tmp_path / "groundtruth.txt")
    assert [frame.stamp_ns for frame in frames] == stamps.tolist() and stamps[4] - stamps[0] > 45e9
    np.testing.assert_allclose(poses, route(1.5, 4)[1] @ frames[0].base_T_camera, atol=1e-6)
    assert frames[0].depth().shape == frames[0].right_image().shape[:2] == (72, 96)
    assert frames[0].right_calibration.baseline_m == pytest.approx((0.12, 0))
    assert np.array_equal(*images) and "SIMULATED" in (tmp_path / "bag/metadata.yaml").read_text()


def test_a_users_bag_is_not_replaced(tmp_path):
    (tmp_path / "bag").mkdir()
    with pytest.raises(InputError, match="not a demo"):
        write_demo(tmp_path)
