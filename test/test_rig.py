"""Several cameras as one sensor, side-by-side stereo, and depth from beside the camera."""

import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
from bag_writing import T0, head, raw_image, tf, write_bag
from hypothesis import given
from hypothesis import strategies as st
from sequences import CALIBRATION, SECOND, WORLD, closures_of, rows, run, shot, simulated

from benchmarks import rig
from vpr_ros import Closure, InputError, LoopDetector, PoseKind, RelativePose, simulation
from vpr_ros.cli.main import main
from vpr_ros.config import Config
from vpr_ros.core.keyframe import Keyframe, Session
from vpr_ros.core.odometry import Odometry
from vpr_ros.core.transforms import between, distance_m, from_xyz_quat, rigid, to_xyz_quat
from vpr_ros.io.pairing.moments import Gatherer
from vpr_ros.io.recording import open_recording
from vpr_ros.io.results import CLOSURE_COLUMNS, POSE_COLUMNS, closure_cells, closure_row
from vpr_ros.io.trajectories import write_tum
from vpr_ros.maps.topology import Topology
from vpr_ros.poses.rig import joint_pose
from vpr_ros.simulation import messages

MS = 10**6
SESSION = Session(0, 1, "")
MOUNTINGS = [simulation.camera_mounting(yaw_deg) for yaw_deg in rig.FRONT_AND_REAR]
HALF_TURN = from_xyz_quat([0, 0, 0, 0, 0, 1, 0])
IMAGE_T_DEPTH = from_xyz_quat([0.06, -0.02, 0, 0, 0.02, 0, 1])
DEPTH_LENS = simulation.pinhole(200, 160, field_of_view_deg=85)


def gathered(arrivals, camera_count):
    gatherer = Gatherer(camera_count)
    moments = [moment for each in arrivals for moment in gatherer.add(each, *each)]
    return moments + gatherer.flush()


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2 * SECOND)), max_size=60))
def test_whatever_the_stamps_each_image_is_in_one_moment_and_keeps_its_cameras_order(arrivals):
    moments = gathered(arrivals, 3)
    for camera in range(3):
        handed_on = [each for moment in moments for each in moment if each[0] == camera]
        assert handed_on == [each for each in arrivals if each[0] == camera]
    assert all(len({camera for camera, _ in moment}) == len(moment) for moment in moments)


def test_cameras_that_fire_a_little_apart_make_one_moment():
    lags_ns = {0: 0, 1: 12 * MS, 2: 5 * MS}
    arrivals = [(camera, n * 33 * MS + lags_ns[camera]) for n in range(20) for camera in (2, 0, 1)]
    expected = [[(camera, n * 33 * MS + lags_ns[camera]) for camera in range(3)] for n in range(20)]
    assert gathered(arrivals, 3) == expected


def test_a_pause_does_not_split_the_moments_after_it():
    expected = [[(0, second * SECOND), (1, second * SECOND)] for second in (0, 1, 2, 60, 61, 62)]
    assert gathered([each for moment in expected for each in moment], 2) == expected


def test_a_silent_camera_holds_the_others_up_only_once():
    gatherer = Gatherer(2)
    counts = [len(gatherer.add(n, 0, n * 100 * MS)) for n in range(10)]
    assert sum(counts[:4]) == 4
    assert counts[4:] == [1] * 6


def there_and_back():
    """A part of the loop, and a minute later the same part from its far end, a little beside."""
    _, lap = simulation.route(0.4, 40)
    back = lap[::-1] @ HALF_TURN @ rigid(np.eye(3), (0.1, 0.1, 0))
    seconds = [*range(len(lap)), *range(60, 60 + len(back))]
    return {T0 + second * SECOND: pose for second, pose in zip(seconds, [*lap, *back], strict=True)}


def rig_frames(stamp_ns, pose):
    return [shot(stamp_ns, pose, mounting, camera=n) for n, mounting in enumerate(MOUNTINGS)]


def assert_closes_the_way_back(rows_of_closures):
    truth = there_and_back()
    for row in rows_of_closures:
        match, query = (
            truth[int(row[f"{end}_stamp_ns"])] @ MOUNTINGS[int(row[f"{end}_camera"])]
            for end in ("match", "query")
        )
        found = from_xyz_quat([float(row[column]) for column in POSE_COLUMNS])
        assert row["pose_kind"] == "metric"
        assert row["match_camera"] != row["query_camera"]
        assert distance_m(between(between(match, query), found)) < 0.03
    stamps = [row["query_stamp_ns"] for row in rows_of_closures]
    assert len(set(stamps)) == len(stamps) >= 10


def test_python_takes_a_moments_images_in_one_call():
    with LoopDetector(threads=1) as detector:
        results = []
        for stamp_ns, pose in there_and_back().items():
            frames = rig_frames(stamp_ns, pose)
            result = detector.add_rig(
                [frame.image() for frame in frames],
                stamp_ns,
                calibrations=[CALIBRATION] * 2,
                depths=[frame.depth() for frame in frames],
                odom_T_base=pose,
                mountings=MOUNTINGS,
            )
            results.append(result)
    cells = [closure_cells(closure_row(each, False)) for each in closures_of(results)]
    assert_closes_the_way_back([dict(zip(CLOSURE_COLUMNS, each, strict=True)) for each in cells])


def test_cameras_that_never_fire_together_still_close_their_loop():
    frames = []
    for n, each in enumerate(simulated()):
        frames.append(replace(each, stamp_ns=n * SECOND))
        if n >= 6:
            frames.append(shot(n * SECOND + 500 * MS, each.odom_T_base, MOUNTINGS[1], camera=1))
    with LoopDetector(threads=1) as detector:
        results = [each for frame in frames for each in detector.process_rig([frame])]
    assert len(closures_of(results)) >= 10


def keyframe(number, camera, second, travel, x_m=0.0):
    odometry = Odometry(rigid(np.eye(3), (x_m, 0, 0)), path_m=travel, segment=0, spacing_m=0.3)
    return Keyframe(number, SESSION, camera, "", second * SECOND, travel, odometry, np.eye(4))


@pytest.mark.parametrize(("between_them", "offset"), [(10.2, 0.5), (90.0, np.inf)])
def test_travel_joins_two_cameras_only_if_they_have_counted_it_together(between_them, offset):
    first = keyframe(0, camera=0, second=0, travel=10.0)
    last = keyframe(2, camera=1, second=300, travel=10.5, x_m=80)
    topology = Topology({})
    for each in (first, keyframe(1, camera=0, second=200, travel=between_them), last):
        topology.follow(each)
    assert topology.offsets([first], [last]).item() == offset


def test_another_cameras_pose_is_not_carried_over_a_lap_of_odometry():
    first_lap = keyframe(0, camera=0, second=0, travel=10.0)
    second_lap = keyframe(1, camera=1, second=200, travel=150.0, x_m=1.5)
    front, rear = (keyframe(2 + n, camera=n, second=900, travel=300.0) for n in range(2))
    coarse = RelativePose(PoseKind.COARSE, np.eye(4), np.eye(6))
    metric = RelativePose(PoseKind.METRIC, np.eye(4), 1e-4 * np.eye(6))
    closure = Closure(front, first_lap, 1, 30, coarse, 1)
    assert (
        joint_pose(closure, [Closure(rear, second_lap, 1, 80, metric, 1)], Topology({})) is coarse
    )


def test_a_rigs_lists_must_have_an_entry_for_each_camera():
    image = simulated()[0].image()
    with LoopDetector(global_descriptor="none") as detector:
        with pytest.raises(InputError, match="depths must have an entry for each of the 2 cameras"):
            detector.add_rig([image, image], 0, depths=[None])
        with pytest.raises(InputError, match="at least one image"):
            detector.add_rig([None, None], 0)
        assert detector.add_rig([None, image], 0).keyframe.camera == 1


def test_each_camera_has_its_own_mask_and_mounting(tmp_path):
    for name, hidden in (("front", np.s_[:, :160]), ("rear", np.s_[:, 160:])):
        mask = np.full((240, 320), 255, np.uint8)
        mask[hidden] = 0
        cv2.imwrite(str(tmp_path / f"{name}.png"), mask)
    parameters = {
        "mask": f"{tmp_path / 'front.png'}; {tmp_path / 'rear.png'}",
        "camera_mounting": "; ".join(" ".join(map(str, to_xyz_quat(each))) for each in MOUNTINGS),
    }
    images = [frame.image() for frame in rig_frames(0, simulated()[0].odom_T_base)]
    with LoopDetector(global_descriptor="none", **parameters) as detector:
        detector.add_rig(images, 0, odom_T_base=np.eye(4))
        front, rear = detector.places.keyframes
        right, left = (detector.places.view(k).features.points["xy"][:, 0] for k in (front, rear))
    assert left.max() < right.min()
    assert rear.base_T_camera == pytest.approx(MOUNTINGS[1])


def timed(stamp_ns, frame_id):
    seconds = (stamp_ns - T0) / SECOND
    return seconds, head(seconds, frame_id)


@pytest.fixture(scope="module")
def rig_bag(tmp_path_factory):
    """Each camera has its own depth and mounting."""
    records = []
    for name, mounting in zip(("front", "rear"), MOUNTINGS, strict=True):
        records.append(("/tf_static", 0, tf(0, "base", name, mounting)))
    for stamp_ns, pose in there_and_back().items():
        seconds, header = timed(stamp_ns, "odom")
        records.append(("/odom", seconds, messages.odometry(header, "base", pose)))
        for name, frame in zip(("front", "rear"), rig_frames(stamp_ns, pose), strict=True):
            seconds, header = timed(stamp_ns, name)
            records += [
                (f"/{name}/camera_info", seconds, messages.camera_info(header, CALIBRATION)),
                (f"/{name}/depth/image_raw", seconds, raw_image(header, frame.depth(), "32FC1")),
                (f"/{name}/image_raw", seconds, raw_image(header, frame.image(), "bgr8")),
            ]
    folder = tmp_path_factory.mktemp("rig")
    truth = there_and_back()
    write_tum(folder / "truth.txt", list(truth), [pose @ MOUNTINGS[0] for pose in truth.values()])
    return write_bag(folder / "bag", records)


BOTH = ["--image-topic", "/front/image_raw", "--image-topic", "/rear/image_raw"]


def test_the_command_line_closes_the_way_back_once_for_each_moment(rig_bag, tmp_path):
    truth = ["--truth", str(rig_bag.with_name("truth.txt"))]
    assert main(["evaluate", str(rig_bag), *BOTH, *truth, "--out", str(tmp_path)]) == 0
    assert json.loads((tmp_path / "metrics.json").read_text())["false_closures"] == 0
    assert_closes_the_way_back(rows(tmp_path / "closures.csv"))


@pytest.mark.ros
@pytest.mark.slow
def test_the_node_does_so_too(rig_bag, peer, tmp_path):
    from vpr_ros.nodes.common.processes import running

    truth = rig_bag.with_name("truth.txt")
    scoring = {"bag": rig_bag, "truth": truth, "out": tmp_path, "options": " ".join(BOTH)}
    with (
        running("loop_closure", {}, peer.remap),
        running("evaluator", scoring, peer.remap) as evaluator,
    ):
        assert evaluator.wait(300) == 0
    assert len(rows(tmp_path / "frames.csv")) == 2 * len(there_and_back())
    assert_closes_the_way_back(rows(tmp_path / "closures.csv"))


def camera_bag(path, frame_records):
    """Of the loop's first frames. `frame_records` gives each one's topics and messages."""
    records = [("/tf_static", 0, tf(0, "camera", "tof", IMAGE_T_DEPTH))]
    for second, frame in enumerate(simulated()[:3]):
        pose = frame.odom_T_base @ frame.base_T_camera
        records += [(topic, second, each) for topic, each in frame_records(second, pose).items()]
    return list(open_recording(write_bag(path, records)).frames())


def depth_errors(frames):
    """Of the keypoints' depths, as shares of those that a registered sensor gives."""
    errors = []
    exact = run(simulated()[:3], global_descriptor="none")
    for found, true in zip(run(frames, global_descriptor="none"), exact, strict=True):
        points, true_points = found.view.features.points, true.view.features.points
        assert points["xy"].tolist() == true_points["xy"].tolist()
        errors.append(points["inverse_depth"] / true_points["inverse_depth"] - 1)
    return np.abs(np.concatenate(errors))


def test_one_image_may_hold_both_halves_of_a_stereo_pair(tmp_path):
    right_lens, left_T_right = simulation.stereo_pair(CALIBRATION)

    def side_by_side(second, pose):
        halves = [WORLD(0).render(each, CALIBRATION)[0] for each in (pose, pose @ left_T_right)]
        return {
            "/stereo/left/camera_info": messages.camera_info(head(second), CALIBRATION),
            "/stereo/right/camera_info": messages.camera_info(head(second), right_lens),
            "/stereo/image_raw": raw_image(head(second), np.hstack(halves), "bgr8"),
        }

    errors = depth_errors(camera_bag(tmp_path / "bag", side_by_side))
    assert np.mean(errors < 0.05) > 0.6


def test_depth_from_beside_the_camera_is_moved_into_its_image(tmp_path):
    def unregistered(second, pose):
        image, _ = WORLD(0).render(pose, CALIBRATION)
        _, metres = WORLD(0).render(pose @ IMAGE_T_DEPTH, DEPTH_LENS)
        return {
            "/camera/color/camera_info": messages.camera_info(head(second), CALIBRATION),
            "/camera/depth/camera_info": messages.camera_info(head(second, "tof"), DEPTH_LENS),
            "/camera/depth/image_rect_raw": raw_image(head(second, "tof"), metres, "32FC1"),
            "/camera/color/image_raw": raw_image(head(second), image, "bgr8"),
        }

    errors = depth_errors(camera_bag(tmp_path / "bag", unregistered))
    assert np.mean(errors < 0.02) > 0.8
    assert np.mean(errors > 0.1) < 0.01


@pytest.fixture(scope="module")
def warehouse():
    return simulation.Warehouse(aisles=3, different_share=1.0)


@pytest.mark.slow
def test_a_rear_camera_closes_an_aisle_driven_the_other_way_and_not_the_next_one(warehouse):
    closed = rig.driven_back(Config(), warehouse, rig.FRONT_AND_REAR, depth=True)
    assert closed.false == 0
    assert closed.share >= 0.9


@pytest.mark.slow
def test_a_robot_stays_localized_with_any_one_of_four_cameras_covered(warehouse, tmp_path):
    mapped, visit = rig.map_and_visit(warehouse, rig.ALL_AROUND)
    rig.write_map(Config(), mapped, tmp_path / "map")
    for covered in range(4):
        assert rig.errors_m(Config(), tmp_path / "map", visit, covered).max() <= 0.05
