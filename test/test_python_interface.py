"""vpr_ros.LoopDetector, as a program without ROS uses it."""

import dataclasses
import re
import subprocess
import sys

import cv2
import numpy as np
import pytest
from paths import ROOT
from sequences import CALIBRATION, SECOND, closures_of, run, simulated

import vpr_ros
from vpr_ros import Calibration, Fix, InputError, LoopDetector, Outcome
from vpr_ros.cli.main import main

TREE_ALONE = {"global_descriptor": "none"}


def python_blocks(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL))


def facts(closures):
    return [(c.query_stamp_ns, c.match_stamp_ns, c.score, c.pose.kind) for c in closures]


def test_the_reference_pages_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(python_blocks("docs/python.md"), names)
    true_position = (names["base_poses"][10] @ names["base_T_camera"])[:3, 3]
    assert names["position"] == pytest.approx(true_position, abs=0.05)


def test_arrays_give_what_frames_do_and_locate_changes_nothing():
    closures = []
    with LoopDetector() as detector:
        for number, frame in enumerate(simulated()):
            odom_T_base = frame.odom_T_base.copy()
            result = detector.add(
                cv2.cvtColor(frame.image(), cv2.COLOR_BGR2BGRA),
                np.int64(frame.stamp_ns),
                calibration=CALIBRATION.matrix.tolist(),
                depth=frame.depth().astype(float),
                odom_T_base=odom_T_base,
                base_T_camera=frame.base_T_camera,
            )
            odom_T_base[:] = 0  # A host may use its buffers again.
            closures += result.closures
            if number % 6 == 5:
                best = detector.locate(simulated()[2].image())[0]
                assert best.stamp_ns == simulated()[2].stamp_ns
        assert len(detector.places.keyframes) == len(simulated())
        elsewhere = detector.locate(simulated(1.0, world=1)[3].image())

    assert facts(closures) == facts(closures_of(run(simulated())))
    assert all(0.5 < closure.probability <= 1 for closure in closures)
    assert sum(hypothesis.probability for hypothesis in elsewhere) < 0.5


def test_an_image_with_a_key_is_always_a_keyframe():
    image = simulated()[0].image()
    blank = np.zeros_like(image)
    with LoopDetector(exclude_recent_s=0, **TREE_ALONE) as detector:
        detector.add(image, SECOND)
        assert detector.add(image, 2 * SECOND).outcome is Outcome.STATIONARY
        keyed = [
            detector.add(image, 2 * SECOND, key="same stamp"),
            detector.add(image, 2 * SECOND + 1, key=0),
            detector.add(blank, 3 * SECOND, key=np.int32(7)),
        ]
        with pytest.raises(InputError, match="before that of the previous"):
            detector.add(image, SECOND, key="late")
        with pytest.raises(InputError, match="too small"):
            detector.add(image[:8], 99 * SECOND, key="small")
        assert detector.add(image, 4 * SECOND, key="after the refused ones").keyframe
        assert detector.locate(blank) == []
    assert [result.keyframe.key for result in keyed] == ["same stamp", 0, 7]
    assert keyed[-1].outcome is Outcome.BLANK


def test_keyed_images_of_a_parked_robot_close_no_loop_and_drive_no_distance():
    frames = simulated()
    shown = [*range(4), *[3] * 140, 4]
    with LoopDetector(**TREE_ALONE) as detector:
        results = []
        for number, place in enumerate(shown):
            pause_s = 600 if number >= 4 else 0
            frame = frames[place]
            poses = {"odom_T_base": frame.odom_T_base, "base_T_camera": frame.base_T_camera}
            stamp_ns = (number + pause_s) * SECOND
            results.append(detector.add(frame.image(), stamp_ns, number, **poses))
    assert not any(result.candidates for result in results)
    positions = np.array([frame.odom_T_base[:3, 3] for frame in frames[:5]])
    driven_m = np.linalg.norm(np.diff(positions, axis=0), axis=1).sum()
    assert results[-1].keyframe.odometry.path_m == pytest.approx(driven_m)


def test_keyed_blank_images_leave_a_hole_in_the_route():
    images = [frame.image() for frame in simulated()[:15]]
    images[4:14] = [np.zeros_like(images[0])] * 10
    with LoopDetector(**TREE_ALONE) as detector:
        results = [detector.add(image, n * SECOND, key=n) for n, image in enumerate(images)]
    assert results[14].keyframe.travel - results[13].keyframe.travel > 5


def test_a_calibration_as_opencv_gives_it_and_a_receiver_without_reception():
    calibration = Calibration([320, 240], CALIBRATION.matrix.tolist(), distortion=np.eye(1, 4) / 9)
    with LoopDetector(**TREE_ALONE) as detector:
        fix = Fix(np.nan, np.nan, 1)
        result = detector.add(simulated()[0].image(), 1, calibration=calibration, fix=fix)
        with pytest.raises(InputError, match="320x240"):
            detector.locate(simulated()[0].image()[:100], calibration=calibration)
    assert result.view.features.focal_px > 0
    assert result.keyframe.fix is None


def test_a_detector_that_is_dropped_writes_its_map_and_lets_go(tmp_path):
    LoopDetector(map_path=tmp_path / "map", **TREE_ALONE).add(simulated()[0].image(), 1, "first")
    with LoopDetector(map_path=tmp_path / "map", **TREE_ALONE) as detector:
        assert detector.places.keyframes[0].key == "first"


def test_keys_outlive_the_detector_and_a_merge(tmp_path):
    frames = simulated()
    for name, keys in (("a", {0: 7, 1: "7"}), ("b", {20: "kitchen"})):
        with LoopDetector(map_path=tmp_path / name) as detector:
            for number, key in keys.items():
                detector.add(frames[number].image(), frames[number].stamp_ns, key)
    maps = [str(tmp_path / name) for name in ("a", "b", "both")]
    assert main(["map", "merge", *maps[:2], "--out", maps[2]]) == 0

    with LoopDetector(map_path=maps[2], localize_only=True) as detector:
        assert [keyframe.key for keyframe in detector.places.keyframes] == [7, "7", "kitchen"]
        assert detector.locate(frames[20].image())[0].key == "kitchen"


IMAGE = np.random.default_rng(0).integers(0, 256, (60, 80, 3), np.uint8)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"image": None}, "NumPy array, not NoneType"),
        ({"image": IMAGE / 255}, "not float64"),
        ({"image": IMAGE.transpose(2, 0, 1)}, r"shape \(3, 60, 80\)"),
        ({"stamp_ns": 1.5}, "whole number of nanoseconds"),
        ({"key": (1, 2)}, "text or a whole number"),
        ({"camera": -1}, "camera must be"),
        ({"calibration": np.zeros((3, 3))}, "fx and fy"),
        ({"calibration": CALIBRATION.matrix.T}, "fx and fy"),
        ({"calibration": Calibration((80, 60), np.eye(3), "fov", (0.1,))}, "not one of"),
        ({"fix": (48.0, 2.0, 3.0)}, "must be a Fix"),
        ({"fix": Fix(500, 2, 3)}, "not a position on Earth"),
        ({"key": "caf\udce9"}, "not valid Unicode"),
        ({"depth": np.ones((60, 80))}, "needs a calibration"),
        ({"depth": np.ones((60, 80), np.uint8), "calibration": np.eye(3)}, "uint16 mm"),
        ({"odom_T_base": np.eye(4)}, "needs base_T_camera"),
        ({"odom_T_base": 2 * np.eye(4), "base_T_camera": np.eye(4)}, "odom_T_base must be"),
        ({"base_T_camera": np.diag([1, 1, -1, 1])}, "base_T_camera must be"),
    ],
)
def test_a_wrong_argument_is_named_and_the_next_image_can_follow(arguments, message):
    with LoopDetector(**TREE_ALONE) as detector:
        with pytest.raises(InputError, match=message):
            detector.add(**{"image": IMAGE, "stamp_ns": 1, **arguments})
        assert detector.add(IMAGE[::-1, ::-1, ::-1], 2).keyframe.id == 0


def test_results_are_frozen_and_a_closed_detector_says_so():
    with LoopDetector(**TREE_ALONE) as detector:
        result = detector.add(IMAGE, 1)
    for record, field in ((result, "outcome"), (result.keyframe, "travel")):
        with pytest.raises(dataclasses.FrozenInstanceError):
            setattr(record, field, None)
    detector.close()
    with pytest.raises(vpr_ros.VprError, match="closed"):
        detector.add(IMAGE, 2)


HOST = """
import ctypes, os, threading, cv2, faiss, numpy as np, threadpoolctl, torch
import vpr_ros

class MallocInfo(ctypes.Structure):
    _fields_ = [(name, ctypes.c_size_t) for name in "a b c mapped_blocks e f g h i j".split()]

def maps_large_blocks():
    # glibc gives a large block a mapping of its own until one is freed, unless mallopt was called.
    libc = ctypes.CDLL(None)
    libc.mallinfo2.restype = MallocInfo
    np.ones(30 << 20, np.uint8)
    before = libc.mallinfo2().mapped_blocks
    blocks = [np.empty(20 << 20, np.uint8) for _ in range(12)]
    return libc.mallinfo2().mapped_blocks > before

def settings():
    pools = {pool["filepath"]: pool["num_threads"] for pool in threadpoolctl.threadpool_info()}
    counts = torch.get_num_threads(), cv2.getNumThreads(), faiss.omp_get_max_threads()
    return pools, counts, torch.is_grad_enabled(), dict(os.environ), maps_large_blocks()

vpr_ros.LoopDetector
torch.set_num_threads(3)
cv2.setNumThreads(3)
threadpoolctl.threadpool_limits(3)
before = settings()
rng = np.random.default_rng(0)
with vpr_ros.LoopDetector(exclude_recent_s=0) as detector:
    assert settings() == before
    for second in range(9):
        image = cv2.resize(rng.integers(0, 256, (30, 40), np.uint8), (160, 120))
        result = detector.add(image, second * 10**9)
    detector.locate(image)
    assert result.candidates and settings() == before
assert settings() == before

# Two detectors at work at once, of which the first to start is the first to finish.
from vpr_ros.core.libraries import LibraryThreads
entered, may_leave = threading.Event(), threading.Event()
def work():
    with LibraryThreads().held_to_one():
        entered.set()
        may_leave.wait()
thread = threading.Thread(target=work)
with LibraryThreads().held_to_one():
    thread.start()
    entered.wait()
may_leave.set()
thread.join()
assert settings() == before
"""


def test_the_hosts_settings_stay_as_they_were():
    assert subprocess.run([sys.executable, "-c", HOST]).returncode == 0


def test_every_public_name_exists_and_importing_the_package_loads_no_library():
    assert all(getattr(vpr_ros, name).__name__ == name for name in vpr_ros.__all__)
    code = "import sys, vpr_ros; assert 'numpy' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
