"""GNSS positions shape a map's poses, and tie it to the Earth."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from paths import DATA
from pyproj import Geod
from sequences import real_frames

from vpr_ros import LoopDetector
from vpr_ros.cli.main import main
from vpr_ros.core.frame import Fix
from vpr_ros.io.trajectories import read_trajectory
from vpr_ros.maps.map_file import MapFile

pytestmark = [pytest.mark.slow, pytest.mark.data]
ORIGIN = (49.0, 8.4)
SIGMA_M = 2.0


def fix_at(east_m, north_m):
    bearing_deg = np.degrees(np.arctan2(east_m, north_m))
    longitude, latitude, _ = Geod(ellps="WGS84").fwd(
        ORIGIN[1], ORIGIN[0], bearing_deg, np.hypot(east_m, north_m)
    )
    return Fix(latitude, longitude, SIGMA_M)


def test_noisy_positions_on_half_of_a_drive_put_it_on_the_earth(tmp_path):
    """A tenth of them are 30 m off."""
    frames = real_frames("kitti00")
    _, cameras = read_trajectory(DATA / "kitti00/groundtruth.txt")
    first = frames[0].odom_T_base @ frames[0].base_T_camera
    true_xy = (first @ np.linalg.inv(cameras[0]) @ cameras)[:, :2, 3]
    east_north = true_xy @ np.array([[0.6, 0.8], [-0.8, 0.6]]) + [40, -25]

    rng = np.random.default_rng(0)
    measured = east_north + rng.normal(0, SIGMA_M, east_north.shape)
    measured[::20] += [18, 24]
    with LoopDetector(map_path=tmp_path / "drive.vpr") as detector:
        for number, frame in enumerate(frames):
            detector.process(replace(frame, fix=None if number % 2 else fix_at(*measured[number])))
        detector.optimize()

    align = ["map", "align", tmp_path / "drive.vpr", "--gnss", "--out", tmp_path / "earth.vpr"]
    assert main([*map(str, [*align, "--origin", *ORIGIN[::-1]])]) != 0
    assert main([*map(str, [*align, "--origin", *ORIGIN])]) == 0

    truth = {frame.stamp_ns: xy for frame, xy in zip(frames, east_north, strict=True)}
    with closing(MapFile(tmp_path / "earth.vpr", writable=False)) as file:
        misses = [p.map_T_camera[:2, 3] - truth[each.stamp_ns] for each, p in file.poses.items()]
    assert len(misses) > 0.9 * len(frames)
    assert np.sqrt(np.mean(np.sum(np.square(misses), axis=1))) < 1.5
