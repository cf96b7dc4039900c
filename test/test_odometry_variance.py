"""From a driver's covariance to the variance of each keyframe."""

from dataclasses import replace

import numpy as np
import pytest
from bag_writing import at, grey, odom, write_bag
from sequences import SECOND, simulated

from vpr_ros import InputError, LoopDetector
from vpr_ros.core.odometry import Odometer
from vpr_ros.io.recording import open_recording


def covariance(x, y=0.0, z=0.0):
    return np.diag([x, y, z, 1, 1, 1])


def total_after(covariances):
    odometer = Odometer()
    for number, reported in enumerate(covariances):
        reading = odometer.follow(number * SECOND, at(1 + 0.1 * number), covariance=reported)
    return reading.variance_m2


@pytest.mark.parametrize(
    "variances",
    [
        [0, 0, 0, 0],
        [0.1, 0.1, 0.1, 0.1],
        [0, 0.1, 0.1, 0.1],
        [1e-9, 1e-3, 1e-9, 1e-3],
        [-3, -2, -1, 0],
        [np.nan, np.inf, np.nan, -np.inf],
        [1e6, 1e6 + 1, 1e6 + 2, 1e9],
        [0.1, 999, 9999, 0.1],
    ],
)
@pytest.mark.filterwarnings("error")
def test_what_does_not_grow_says_nothing(variances):
    assert total_after(map(covariance, variances)) is None


def test_only_increases_add_up_and_each_axis_alone():
    along_x = [1, 2, 4, 0.5, np.nan, 1.5, 9999, 1.5, 2]
    reported = [covariance(x, 0.1 * n, 1e6) for n, x in enumerate(along_x)]
    assert total_after([*reported, None]) == pytest.approx([4.5, 0.8, 0])


def test_a_camera_that_lags_counts_nothing_twice_and_a_carry_loses_nothing():
    odometer = Odometer()
    for second in (1, 3, 2, 5, 4, 7):
        odometer.follow(second * SECOND, at(1), covariance=covariance(second))
    assert odometer.lose_track().variance_m2 == pytest.approx([6, 0, 0])


def test_a_bags_covariance_reaches_its_frames(tmp_path):
    records = []
    for second in range(3):
        message = odom(second, 1 + second)
        message.pose = replace(message.pose, covariance=covariance(second).ravel())
        records += [("/odom", second, message), ("/image", second + 0.2, grey(second + 0.2))]
    first, second, unpaired = open_recording(write_bag(tmp_path / "bag", records)).frames()
    assert np.array_equal(first.odom_covariance, covariance(0))
    assert np.array_equal(second.odom_covariance, covariance(1))
    assert unpaired.odom_covariance is None


def test_keyframes_get_it_from_add():
    image = simulated()[0].image()
    odometry = {"odom_T_base": at(1), "base_T_camera": np.eye(4)}
    with LoopDetector(global_descriptor="none") as detector:
        for n in range(4):
            reported = covariance(0.5 * n).ravel().tolist()
            result = detector.add(image, n * SECOND, n, odom_covariance=reported, **odometry)
        assert result.keyframe.odometry.variance_m2 == pytest.approx([1.5, 0, 0])

        for wrong in (np.eye(3), "small"):
            with pytest.raises(InputError, match="6x6"):
                detector.add(image, 9 * SECOND, odom_covariance=wrong, **odometry)
        with pytest.raises(InputError, match="needs odom_T_base"):
            detector.add(image, 9 * SECOND, odom_covariance=np.eye(6))
