import shutil

import cv2
import numpy as np
import pytest
import yaml
from bag_writing import at

from vpr_ros.core import transforms
from vpr_ros.core.errors import BadMessage, InputError
from vpr_ros.io.options import InputOptions
from vpr_ros.io.recording import open_recording


def save(path, level, dtype=np.uint8):
    path.parent.mkdir(parents=True, exist_ok=True)
    _, encoded = cv2.imencode(".png", np.full((24, 32), level, dtype))
    path.write_bytes(encoded.tobytes())


def test_a_plain_folder_is_read_in_natural_order(tmp_path):
    for number in (10, 2, 1):
        save(tmp_path / f"bild_ä{number}.PNG", number)
    for name in ("._1.png", "notes.txt", "bild_ä30.png"):
        (tmp_path / name).write_text("not an image")
    frames = list(open_recording(tmp_path, InputOptions(fps=4)).frames())
    assert [frame.stamp_ns for frame in frames[:3]] == [0, 250_000_000, 500_000_000]
    assert [frame.image()[0, 0] for frame in frames[:3]] == [1, 2, 10]
    with pytest.raises(BadMessage, match="bild_ä30"):
        frames[3].image()
    assert open_recording(tmp_path, InputOptions(start_s=1, end_s=3)).frame_count == 2


def test_folders_without_images(tmp_path):
    (tmp_path / "day").mkdir()
    with pytest.raises(InputError, match="no images; try one of its folders: day"):
        open_recording(tmp_path)
    with pytest.raises(InputError, match="does not exist"):
        open_recording(tmp_path / "night")


def test_tum(tmp_path):
    folder = tmp_path / "rgbd_dataset_freiburg1_desk"
    save(folder / "rgb/a.png", 9)
    save(folder / "depth/a.png", 10_000, np.uint16)
    (folder / "rgb.txt").write_text(
        "# timestamp filename\n1305031102.175304 rgb/a.png\n1305031103.0 rgb/a.png\n"
    )
    (folder / "depth.txt").write_text("1305031102.160407 depth/a.png\n")
    recording = open_recording(folder)
    first, second = recording.frames()
    assert first.stamp_ns == 1305031102175304000
    assert first.depth()[0, 0] == 2
    assert first.calibration.focal_px == 525
    assert second.depth is None
    assert "1 images had no depth" in recording.notes[-1]

    (folder / "calibration.txt").write_text("700 700 16 12\n")
    assert next(open_recording(folder).frames()).calibration.focal_px == 700


@pytest.mark.parametrize(
    ("nearest", "furthest", "step", "depth_scale", "is_used", "note"),
    [
        (600, 4000, 1, 0, False, "seems to be in millimetres"),
        (600, 4000, 10, 0, False, "seems to be in millimetres"),
        (900, 9000, 1, 0, False, "seems to be in millimetres"),  # a hall
        (2500, 15000, 1, 0, True, "1/5000 m; if it is in millimetres, set -p depth_scale"),
        (600, 4000, 5, 0, True, "1/5000 m"),  # a close scene, from whole millimetres
        (600, 4000, 1, 0.001, True, ""),
    ],
)
def test_the_unit_of_tum_depth(tmp_path, nearest, furthest, step, depth_scale, is_used, note):
    values = np.random.default_rng(0).integers(nearest, furthest, (24, 32)) // step * step
    save(tmp_path / "rgb.png", 9)
    save(tmp_path / "depth.png", values, np.uint16)
    for name in ("rgb", "depth"):
        (tmp_path / f"{name}.txt").write_text(f"1.0 {name}.png\n")

    recording = open_recording(tmp_path, InputOptions(depth_scale=depth_scale))
    (frame,) = recording.frames()
    assert [note in each and "depth_scale" in each for each in recording.notes] == [True] * bool(
        note
    )
    assert (frame.depth is not None) == is_used
    if is_used:
        np.testing.assert_allclose(frame.depth(), values * (depth_scale or 0.0002), rtol=1e-6)


@pytest.mark.parametrize(("left", "baseline"), [(0, 0.5), (2, 0.6)])
def test_kitti(tmp_path, left, baseline):
    for camera in (left, left + 1):
        save(tmp_path / f"image_{camera}/000001.png", camera)
    (tmp_path / "times.txt").write_text("0.000000e+00\n1.037359e-01\n")
    lines = [
        f"P{i}: 700 0 16 {tx} 0 700 12 0 0 0 1 0\n" for i, tx in enumerate((0, -350, 70, -350))
    ]
    (tmp_path / "calib.txt").write_text("".join(lines))
    (frame,) = open_recording(tmp_path).frames()
    assert frame.stamp_ns == 103_735_900
    assert frame.right_image()[0, 0] == left + 1
    assert frame.calibration.size == (32, 24)
    assert frame.right_calibration.baseline_m == pytest.approx((baseline, 0))
    (tmp_path / "calib.txt").write_text("")
    with pytest.raises(InputError, match=f"'P{left}' is missing"):
        open_recording(tmp_path)


def test_euroc_stereo_is_rectifiable(tmp_path):
    left_T_right = transforms.perturb(
        np.eye(4), np.array([0.11, 0.004, -0.003, 0.01, -0.02, 0.015])
    )
    body_T_left = at(1, yaw=1)
    for name, pose in (("cam0", body_T_left), ("cam1", body_T_left @ left_T_right)):
        folder = tmp_path / "mav0" / name
        save(folder / "data/a.png", 1)
        (folder / "data.csv").write_text(
            "#timestamp [ns],filename\r\n1403715273262142976,a.png\r\n"
        )
        sensor = {
            "T_BS": {"data": pose.ravel().tolist()},
            "resolution": [32, 24],
            "intrinsics": [40, 40, 16, 12],
            "distortion_model": "radial-tangential",
            "distortion_coefficients": [-0.2, 0.07, 0, 0],
        }
        (folder / "sensor.yaml").write_text("%YAML:1.0\n" + yaml.safe_dump(sensor))
    without_right = shutil.copytree(tmp_path / "mav0", tmp_path / "copy")
    (without_right / "cam1/sensor.yaml").unlink()
    recording = open_recording(without_right)
    assert next(recording.frames()).calibration.size == (32, 24)
    assert "cam1/sensor.yaml" in recording.notes[0]

    (frame,) = open_recording(tmp_path).frames()
    assert frame.stamp_ns == 1403715273262142976
    assert frame.calibration.distortion == (-0.2, 0.07, 0, 0, 0)

    in_right = np.array([0.3, -0.2, 2.0])
    left = frame.calibration.rectified_R_camera @ transforms.apply(left_T_right, in_right)
    right = frame.right_calibration.rectified_R_camera @ in_right
    np.testing.assert_allclose(left - right, (*frame.right_calibration.baseline_m, 0), atol=1e-9)


def test_video(tmp_path):
    writer = cv2.VideoWriter(
        str(tmp_path / "walk.avi"), cv2.VideoWriter_fourcc(*"MJPG"), 5, (32, 24)
    )
    for i in range(10):
        writer.write(np.full((24, 32, 3), 20 * i, np.uint8))
    writer.release()
    assert open_recording(tmp_path / "walk.avi").frame_count == 10
    frames = list(
        open_recording(tmp_path / "walk.avi", InputOptions(start_s=0.4, end_s=1)).frames()
    )
    assert [frame.stamp_ns for frame in frames] == [400_000_000, 600_000_000, 800_000_000]
    assert [frame.image().mean() for frame in frames] == pytest.approx([40, 60, 80], abs=3)
