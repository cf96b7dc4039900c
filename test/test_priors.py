"""What tells two identical places apart, and what undoes a loop long after it has closed."""

from dataclasses import replace

import numpy as np
import pytest
from sequences import camera_pose, closures_of, run, simulated

from vpr_ros import LoopDetector
from vpr_ros.core.frame import Fix, Frame
from vpr_ros.core.transforms import rigid
from vpr_ros.io.trajectories import write_tum
from vpr_ros.tools.external_poses import external_pose_of, load_trajectory
from vpr_ros.tools.offline import OfflineRun

LAP = 40
METRES_A_DEGREE = 111_195


def poses(aside_m):
    """The true ones, but that the second lap lies in a twin of the room, this far to the side."""
    true = [camera_pose(frame) for frame in simulated()]
    way = np.clip((np.arange(len(true)) - 10) / 16, 0, 1)
    return [
        rigid(np.eye(3), (share * aside_m, 0, 0)) @ pose
        for share, pose in zip(way, true, strict=True)
    ]


@pytest.mark.parametrize(("aside_m", "sigma_m", "closes"), [(0, 0.02, 1), (8, 0.02, 0), (8, 3, 1)])
def test_a_receiver_counts_by_its_own_covariance(aside_m, sigma_m, closes):
    fixes = [Fix(*(0.1 + pose[:2, 3] / METRES_A_DEGREE), sigma_m) for pose in poses(aside_m)]
    frames = [
        Frame(frame.stamp_ns, frame.image, fix=fix)
        for frame, fix in zip(simulated(), fixes, strict=True)
    ]
    assert bool(closures_of(run(frames[:50]))) == closes


@pytest.mark.parametrize(("aside_m", "closes"), [(0, True), (8, False)])
def test_given_poses_rule_a_twin_out(aside_m, closes, tmp_path):
    write_tum(tmp_path / "poses.txt", [frame.stamp_ns for frame in simulated()], poses(aside_m))
    with LoopDetector() as detector:
        detector.pipeline.external_pose = external_pose_of(
            load_trajectory(str(tmp_path / "poses.txt"), None)
        )
        results = [detector.process(Frame(each.stamp_ns, each.image)) for each in simulated()[:50]]
    assert bool(closures_of(results)) == closes


def with_other_walls(start, stop):
    """Two laps, in which these frames show another room. Odometry goes on as before."""
    frames = list(simulated(2.0))
    frames[start:stop] = simulated(2.0, world=1)[start:stop]
    return frames


def test_a_loop_is_retracted_if_the_mapped_route_then_stays_unknown_for_longer():
    results = run(with_other_walls(LAP + 5, 2 * LAP))
    retractions = [closure for result in results for closure in result.retractions]
    assert len(closures_of(results)) >= 5
    assert set(map(id, retractions)) == set(map(id, closures_of(results)))


def test_a_refurnished_stretch_undoes_no_longer_loop():
    results = run(with_other_walls(LAP + 18, LAP + 30))
    assert len(closures_of(results)) >= 25
    assert not any(result.retractions for result in results)


def test_a_batch_retracts_what_the_pose_graph_cannot_hold():
    with LoopDetector() as detector:
        offline = OfflineRun(detector, batch=True)
        for frame in simulated():
            offline.record(detector.process(frame))
        keyframes = offline.keyframes
        right = next(each for each in offline.closures[::-1] if each.pose.kind.value == "metric")
        fold = replace(right, query=keyframes[30], match=keyframes[12])
        detector.places.file.add_closure(fold)
        offline.closures.append(fold)

        offline.finish()
        assert [id(each) for each in offline.retractions] == [id(fold)]
        assert detector.places.file.retracted_count == 1
