"""Calibrations as drivers and tools write them, against OpenCV and rendered depth."""

import functools
from dataclasses import replace

import cv2
import numpy as np
import pytest
import yaml
from scipy.spatial.transform import Rotation
from sequences import CALIBRATION, SECOND, WORLD, real_frames

from vpr_ros import Calibration, ConfigError, LoopDetector, simulation
from vpr_ros.cli.main import main
from vpr_ros.config import Config
from vpr_ros.core.errors import BadMessage
from vpr_ros.core.frame import Frame
from vpr_ros.core.transforms import inverse, rigid
from vpr_ros.features.depth import rescale
from vpr_ros.features.grey_image import GreyImage
from vpr_ros.io.calibration.calibrator import Calibrator
from vpr_ros.nodes.common.processes import running
from vpr_ros.simulation import messages

TREE_ALONE = {"global_descriptor": "none"}
K = CALIBRATION.matrix
D = (-0.2, 0.05, 1e-3, -2e-3, 0.01, 0.1, 0.02, 0.01, 3e-3, -1e-3, 2e-3, 1e-3, 0.03, -0.05)
BARREL = replace(CALIBRATION, distortion=D[:5])
RAYS = np.random.default_rng(0).uniform(-0.5, 0.5, (50, 2))
BASELINE_M = 0.12


def pixels_of(rays, coefficients, project=cv2.projectPoints):
    points = np.column_stack([rays, np.ones(len(rays))])[:, None]
    return project(points, np.zeros(3), np.zeros(3), K, np.array(coefficients, float))[0][:, 0]


def info(model="plumb_bob", coefficients=D[:5], **fields):
    message = messages.camera_info(messages.header(1, "camera"), CALIBRATION)
    return replace(message, distortion_model=model, d=np.array(coefficients, float), **fields)


def described(frame, **parameters):
    """The result of one frame, and the notes."""
    with LoopDetector(**TREE_ALONE, **parameters) as detector:
        return detector.process(frame), detector.notes


@pytest.mark.parametrize("count", [4, 5, 8, 12, 14])
@pytest.mark.parametrize("model", ["plumb_bob", "rational_polynomial", "Brown Conrady", "radtan"])
def test_the_standard_model_is_opencvs_also_after_storing(model, count):
    camera = Calibration.from_camera_info(info(model, D[:count]), rectified=False)
    stored = GreyImage.of(np.zeros((240, 320), np.uint8), camera).to_bytes()
    for each in (camera, GreyImage.from_bytes(stored).calibration):
        assert each.normalize(pixels_of(RAYS, D[:count])) == pytest.approx(RAYS, abs=1e-6)


@pytest.mark.parametrize(
    ("model", "coefficients"),
    [
        ("equidistant", [0.1, -0.2, 0.3, -0.1, 0]),
        ("fisheye", [0.1, -0.2, 0.3, -0.1]),
        ("Kannala-Brandt4", [0.1, -0.2, 0.3, -0.1, 0, 0, 0, 0]),
        ("equidistant", [0.1, -0.2, 0, 0, 0.3, -0.1, 0, 0]),
    ],
)
def test_a_fisheye_under_its_names(model, coefficients):
    camera = Calibration.from_camera_info(info(model, coefficients), rectified=False)
    pixels = pixels_of(RAYS, [0.1, -0.2, 0.3, -0.1], cv2.fisheye.projectPoints)
    assert camera.normalize(pixels) == pytest.approx(RAYS, abs=1e-6)


@pytest.mark.parametrize(("model", "count"), [("equidistant", 5), ("plumb_bob", 15)])
def test_no_coefficient_is_dropped(model, count):
    with pytest.raises(BadMessage, match=f"coefficients, not {count}"):
        Calibration.from_camera_info(info(model, [0.01] * count), rectified=False)


@functools.cache
def shot(x_m=0.0, y_m=0.0, is_raw=False):
    """The image, the depth and the pose of a camera beside the first. A raw one is also turned."""
    turn = Rotation.from_rotvec([0.02, -0.03, 0.01]).as_matrix() if is_raw else np.eye(3)
    first_T_camera = rigid(turn, (x_m, y_m, 0))
    world_T_first = simulation.route()[1][3] @ simulation.camera_mounting()
    camera = BARREL if is_raw else CALIBRATION
    return *WORLD(0).render(world_T_first @ first_T_camera, camera), first_T_camera


def stereo(left, right, **fields):
    return Frame(1, lambda: left[0], right_image=lambda: right[0], **fields)


def stated(left_m, right_m):
    return {
        "calibration": replace(CALIBRATION, baseline_m=left_m),
        "right_calibration": replace(CALIBRATION, baseline_m=right_m),
    }


def assert_true_depths(result, depth, camera=CALIBRATION):
    points = result.view.features.points
    points = points[np.isfinite(points["inverse_depth"])]
    x, y = np.rint(camera.project(points["ray"])).astype(int).T
    assert len(points) > 150
    errors = points["inverse_depth"] * depth[y, x] - 1
    assert abs(np.nanmedian(errors)) < 0.01
    assert np.nanmedian(np.abs(errors)) < 0.04  # Disparities are a few pixels.


@pytest.mark.parametrize(("left", "right"), [(1, 0), (-1, 0), (0, -1), (1, 1)])
def test_the_baseline_may_be_in_either_camera_with_either_sign(left, right):
    cameras = stated((left * BASELINE_M, 0), (right * BASELINE_M, 0))
    result, _ = described(stereo(shot(), shot(BASELINE_M), **cameras))
    assert_true_depths(result, shot()[1])


@pytest.mark.parametrize(
    ("position_m", "left_m", "right_m"),
    [
        ((-BASELINE_M, 0), (BASELINE_M, 0), (0, 0)),
        ((0, BASELINE_M), (0, 0), (0, BASELINE_M)),
        ((BASELINE_M, 0), (-0.04, 0), (BASELINE_M - 0.04, 0)),
    ],
    ids=["on the left", "below", "both from a third camera"],
)
def test_the_second_camera_may_be_where_p_and_the_images_agree(position_m, left_m, right_m):
    result, _ = described(stereo(shot(), shot(*position_m), **stated(left_m, right_m)))
    assert_true_depths(result, shot()[1])


@pytest.mark.parametrize(
    ("position_m", "left_m", "right_m", "cause"),
    [
        ((-BASELINE_M, 0), (0, 0), (BASELINE_M, 0), "are swapped"),
        ((0, BASELINE_M), (0, 0), (BASELINE_M, 0), "does not line up"),
        ((BASELINE_M, 0), (-BASELINE_M, 0), (BASELINE_M, 0), "opposite baselines"),
        ((BASELINE_M, 0), (0, 0), (0, 0), "has a baseline"),
    ],
)
def test_a_pair_in_doubt_gives_no_depth_and_says_why(position_m, left_m, right_m, cause):
    result, _ = described(stereo(shot(), shot(*position_m), **stated(left_m, right_m)))
    assert cause in result.detail
    assert np.isnan(result.view.features.points["inverse_depth"]).all()


OWN_P = np.array([190.0, 0, 160, 0, 0, 190, 120, 0, 0, 0, 1, 0])


@pytest.mark.parametrize(
    ("name", "fields", "setting", "is_distorted", "note"),
    [
        ("image_rect_raw/compressed", {}, "auto", True, "rectified:=yes"),
        ("image_rect_raw", {"p": OWN_P}, "auto", True, "rectified:=yes"),
        ("image_rect_raw", {}, "yes", False, ""),
        ("image_rect_raw", {"coefficients": [0] * 5}, "auto", False, ""),
        ("image_rect_color", {}, "auto", False, "rectified:=no"),
        ("image_rect_color", {"p": OWN_P}, "auto", False, ""),
        ("image_rect_left", {}, "auto", True, "rectified:=yes"),
        ("image_rect_left", {"p": OWN_P}, "auto", False, ""),
    ],
)
def test_an_image_rect_topic_may_be_distorted(name, fields, setting, is_distorted, note):
    camera = Calibration.from_camera_info(info(**fields), rectified=True)
    frame = replace(stereo(shot(), shot()), calibration=camera, right_calibration=camera)
    calibrator = Calibrator(Config(rectified=setting))
    frame = calibrator.calibrated(replace(frame, topic=f"/color/{name}", is_rectified=True))
    calibrator.observe(frame, (240, 320))

    distortion = D[:5] if is_distorted else ()
    assert frame.calibration.distortion == frame.right_calibration.distortion == distortion
    assert [note in each for each in calibrator.notes] == ([True] if note else [])


@pytest.mark.parametrize("name", ["image_rect", "image_rect_raw"])
@pytest.mark.parametrize("is_raw", [False, True])
def test_a_stereo_pair_shows_at_once_whether_it_is_rectified(name, is_raw):
    left = shot(is_raw=is_raw)
    right = shot(BASELINE_M)
    turn = shot(is_raw=True)[2][:3, :3]
    left_info = info(r=turn.ravel())
    right_info = info(coefficients=[0] * 5, p=np.column_stack([K, K[:, 0] * -BASELINE_M]).ravel())
    frame = stereo(
        left,
        right,
        calibration=Calibration.from_camera_info(left_info, rectified=True),
        right_calibration=Calibration.from_camera_info(right_info, rectified=True),
        topic=f"/left/{name}",
        is_rectified=True,
    )
    result, notes = described(frame)
    assert_true_depths(result, left[1], BARREL if is_raw else CALIBRATION)
    is_against_its_name = is_raw == (name == "image_rect")
    assert any("the right camera has shown" in note for note in notes) == is_against_its_name


@pytest.mark.data
@pytest.mark.parametrize("start", [0, 18, 24])
def test_motion_shows_that_images_are_distorted_after_all(start):
    raw = real_frames("euroc_v101")[0].calibration
    camera = Calibration(raw.size, raw.matrix, alternative=raw)
    fields = {"calibration": camera, "right_image": None, "is_rectified": True}
    frames = [replace(each, topic="/image_rect", **fields) for each in real_frames("euroc_v101")]
    with LoopDetector(**TREE_ALONE) as detector:
        results = [detector.process(frame) for frame in frames[start : start + 14]]
        (fault,) = detector.faults
        (note,) = detector.notes
    assert "are distorted, as their motion has shown" in note
    assert fault.covers(results[0].keyframe)
    assert not fault.covers(results[-1].keyframe)

    points = results[-1].view.features.points
    pixels = rescale(points["xy"], results[-1].image.shape[::-1], raw.size)
    assert raw.project(points["ray"]) == pytest.approx(pixels, abs=0.01)


def kalibr_camera(camera=BARREL, **fields):
    return {
        "camera_model": "pinhole",
        "intrinsics": camera.matrix[[0, 1, 0, 1], [0, 1, 2, 2]].tolist(),
        "distortion_model": "radtan" if camera.distortion else "none",
        "distortion_coeffs": list(camera.distortion),
        "resolution": list(camera.size),
    } | fields


def written(folder, content):
    path = folder / "camera.yaml"
    path.write_text(content if isinstance(content, str) else yaml.safe_dump(content))
    return path


def calibrated(path, frame=None):
    return Calibrator(Config(calibration=str(path))).calibrated(frame or stereo(shot(), shot()))


def opencvs_file(folder):
    storage = cv2.FileStorage(str(folder / "opencv.yaml"), cv2.FILE_STORAGE_WRITE)
    storage.write("image_width", 320)
    storage.write("image_height", 240)
    storage.write("camera_matrix", K)
    storage.write("distortion_coefficients", np.array([D[:5]]))
    storage.release()
    return (folder / "opencv.yaml").read_text()


def echoed(spell):
    arrays = {spell(name): getattr(info(), name).tolist() for name in "dkrp"}
    message = {"width": 320, "height": 240, "distortion_model": "plumb_bob", **arrays}
    return 2 * (yaml.safe_dump(message) + "---\n")


@pytest.mark.parametrize(
    "content",
    [
        opencvs_file,
        lambda _: echoed(str.lower),
        lambda _: echoed(str.upper),
        lambda _: {"cam0": kalibr_camera()},
        lambda _: "%YAML:1.0\n" + yaml.safe_dump(kalibr_camera()),
    ],
)
def test_each_kind_of_file_gives_the_same_lens(tmp_path, content):
    camera = calibrated(written(tmp_path, content(tmp_path))).calibration
    assert camera.size == (320, 240)
    assert camera.normalize(pixels_of(RAYS, D[:5])) == pytest.approx(RAYS, abs=1e-6)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ({"cam0": kalibr_camera(camera_model="ds")}, "cam0: camera model 'ds'"),
        ({"cam0": kalibr_camera(distortion_model="fov")}, "'fov' is not one of"),
        ({"cam0": kalibr_camera(resolution=[320])}, "resolution"),
        ({"cam0": kalibr_camera(), "cam1": kalibr_camera(T_cn_cnm1=[1])}, "cam1: T_cn_cnm1"),
        ({"cam0": {"camera_model": "pinhole"}}, "lacks 'distortion_model'"),
        ("", "no names with values"),
    ],
)
def test_a_file_that_cannot_be_used_is_refused(tmp_path, content, cause):
    with pytest.raises(ConfigError, match=cause):
        LoopDetector(calibration=written(tmp_path, content))


@pytest.mark.parametrize("link", ["T_cn_cnm1", "T_cam_imu"])
@pytest.mark.parametrize("main_number", [0, 1])
def test_a_camchain_gives_raw_stereo_from_either_camera(tmp_path, link, main_number):
    shots = [shot(), shot(BASELINE_M, 0.01, is_raw=True)]
    cameras = [CALIBRATION, BARREL]
    chain = {f"cam{n}": kalibr_camera(cameras[n], rostopic=f"/cam{n}/image_raw") for n in (0, 1)}
    chain["cam1"][link] = inverse(shots[1][2]).tolist()
    if link == "T_cam_imu":
        imu_T_first = simulation.camera_mounting()
        for number in (0, 1):
            chain[f"cam{number}"][link] = inverse(imu_T_first @ shots[number][2]).tolist()

    topic = f"/robot/cam{main_number}/image_raw/compressed"
    frame = stereo(shots[main_number], shots[1 - main_number], topic=topic)
    result, notes = described(frame, calibration=written(tmp_path, chain))
    assert_true_depths(result, shots[main_number][1], cameras[main_number])
    assert not notes


def test_a_file_of_one_camera_leaves_the_baseline_in_its_camera_info(tmp_path):
    frame = stereo(shot(), shot(BASELINE_M), **stated((BASELINE_M, 0), (0, 0)))
    path = written(tmp_path, {"cam0": kalibr_camera(CALIBRATION)})
    assert_true_depths(described(frame, calibration=path)[0], shot()[1])


def test_right_images_without_a_calibration_are_named():
    _, (note,) = described(stereo(shot(), shot(BASELINE_M), calibration=CALIBRATION))
    assert "the right images have no calibration" in note


@pytest.mark.parametrize("command", ["detect", "doctor"])
@pytest.mark.parametrize(
    ("size", "note"),
    [
        (None, "there is no calibration, so closures get no measured pose"),
        ((320, 240), ""),
        ((640, 480), "the calibration is for 640x480, and is scaled to the images' 320x240"),
        ((640, 360), "2 frames: the calibration is for 640x360, and cannot be used"),
    ],
)
def test_a_folder_takes_a_file_and_says_what_it_lacks(tmp_path, capsys, command, size, note):
    (tmp_path / "images").mkdir()
    for number, image in enumerate([shot()[0], shot(1.0)[0]]):
        cv2.imwrite(str(tmp_path / f"images/{number}.png"), image)
    arguments = [command, str(tmp_path / "images"), "-p", "global_descriptor:=none"]
    if size:
        path = written(tmp_path, {"cam0": kalibr_camera(simulation.pinhole(*size))})
        arguments += ["-p", f"calibration:={path}"]
    if command == "detect":
        arguments += ["--out", str(tmp_path / "out")]

    assert main(arguments) == 0
    lines = "".join(capsys.readouterr()).splitlines()
    notes = [line for line in lines if line.startswith("Note:") and "calibration" in line]
    assert [line.startswith(f"Note: {note}") for line in notes] == ([True] if note else [])


@pytest.mark.ros
def test_the_node_says_once_that_it_has_no_calibration(peer, capfd):
    from sensor_msgs.msg import Image

    log = []

    def count():
        log.append(capfd.readouterr().err)
        return "".join(log).count("Note: there is no calibration")

    with running("loop_closure", TREE_ALONE, peer.remap):
        peer.connect(image=Image)
        peer.play([Frame(SECOND, lambda: shot()[0])])
        peer.until(count)
        peer.next_status()
    assert count() == 1
