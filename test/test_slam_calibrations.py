"""Other systems' settings for one known pair of cameras. OpenCV says what each must project to."""

import cv2
import numpy as np
import pytest
import yaml
from scipy.spatial.transform import Rotation

from vpr_ros.core.errors import ConfigError
from vpr_ros.core.frame import Frame
from vpr_ros.io.calibration.files import read_calibration

PINHOLE = {"fx": 458.0, "fy": 457.0, "cx": 367.0, "cy": 248.0}
K = np.array([[458.0, 0, 367], [0, 457, 248], [0, 0, 1]])
LENS = {"k1": -0.28, "k2": 0.07, "p1": 2e-4, "p2": -1e-4}
FISHEYE = {"k1": 0.03, "k2": -0.02, "k3": 0.01, "k4": -0.004}
SIZE = {"image_width": 752, "image_height": 480}
BASELINE_M = 0.11
RIGHT_TURN = Rotation.from_rotvec((0.01, -0.02, 0.003)).as_matrix()
LEFT_T_RIGHT = np.block(
    [[RIGHT_TURN, np.array([[BASELINE_M], [0], [0]])], [np.array([0, 0, 0, 1])]]
)
RAYS = np.random.default_rng(0).uniform(-0.5, 0.5, (20, 2))


def matrix(values):
    values = np.atleast_2d(values)
    return {"rows": len(values), "cols": values.shape[1], "data": values.ravel().tolist()}


def prefixed(prefix, values):
    return {prefix + key: value for key, value in values.items()}


def orb_slam(kind, camera="Camera1.", **lens):
    general = {"Camera.type": kind, "Camera.width": 752, "Camera.height": 480}
    return general | prefixed(camera, PINHOLE | lens)


def stella(model, **more):
    return {"Camera": PINHOLE | more | {"model": model, "cols": 752, "rows": 480}}


def rtabmap(*coefficients, **more):
    lens = {"distortion_coefficients": matrix(coefficients)} if coefficients else {}
    return SIZE | {"camera_matrix": matrix(K)} | lens | more


VINS = SIZE | {
    "model_type": "PINHOLE",
    "projection_parameters": PINHOLE,
    "distortion_parameters": LENS,
}
VINS_FISHEYE = dict(
    zip(
        ("mu", "mv", "u0", "v0", "k2", "k3", "k4", "k5"),
        [*PINHOLE.values(), *FISHEYE.values()],
        strict=True,
    )
)


def calibrated(tmp_path, values, name="camera.yaml"):
    """The file has OpenCV's first line, and its matrices lack a space as ORB-SLAM3's do."""
    text = yaml.safe_dump(values, default_flow_style=None).replace(" data: [", " data:[")
    (tmp_path / name).write_text("%YAML:1.0\n---\n" + text)
    return read_calibration(str(tmp_path / name)).apply(Frame(0, lambda: None))


def assert_projects(calibration, lens):
    rays = np.column_stack([RAYS, np.ones(len(RAYS))])[:, None]
    project = cv2.fisheye.projectPoints if lens is FISHEYE else cv2.projectPoints
    pixels, _ = project(rays, np.zeros(3), np.zeros(3), K, np.array([*lens.values()] or [0.0] * 4))
    assert calibration.size == (752, 480)
    np.testing.assert_allclose(calibration.normalize(pixels[:, 0]), RAYS, atol=1e-6)


@pytest.mark.parametrize(
    ("values", "lens"),
    [
        (rtabmap(), {}),
        (rtabmap(*LENS.values()), LENS),
        (rtabmap(0.03, -0.02, 0, 0, 0.01, -0.004), FISHEYE),
        (orb_slam("PinHole", **LENS), LENS),
        (orb_slam("PinHole", **LENS) | {"Stereo.b": 0.07, "RGBD.DepthMapFactor": 5000}, LENS),
        (orb_slam("PinHole", "Camera.", **LENS), LENS),
        (orb_slam("KannalaBrandt8", **FISHEYE), FISHEYE),
        (stella("perspective", setup="RGBD", focal_x_baseline=40, **LENS), LENS),
        (stella("fisheye", **FISHEYE), FISHEYE),
        (VINS, LENS),
        (SIZE | {"model_type": "KANNALA_BRANDT", "projection_parameters": VINS_FISHEYE}, FISHEYE),
    ],
)
def test_one_camera(tmp_path, values, lens):
    frame = calibrated(tmp_path, values)
    assert_projects(frame.calibration, lens)
    assert frame.right_calibration is None


def assert_pair(frame, lens, turn):
    left, right = frame.calibration, frame.right_calibration
    assert_projects(left, lens)
    assert_projects(right, lens)
    assert right.baseline_m == pytest.approx((BASELINE_M, 0))
    np.testing.assert_allclose(
        left.rectified_R_camera.T @ right.rectified_R_camera, turn, atol=1e-9
    )


RAW = {"K": K.ravel().tolist(), "D": [*LENS.values()]}
SIDES = {
    "left": RAW | {"R": np.eye(3).ravel().tolist()},
    "right": RAW | {"R": RIGHT_TURN.ravel().tolist()},
}
STEREO = {"setup": "stereo", "focal_x_baseline": 458 * BASELINE_M}


@pytest.mark.parametrize(
    ("values", "lens"),
    [
        (orb_slam("Rectified") | {"Stereo.b": BASELINE_M}, {}),
        (orb_slam("PinHole", "Camera.", bf=458 * BASELINE_M), {}),
        (stella("perspective", **STEREO), {}),
        (
            orb_slam("KannalaBrandt8", **FISHEYE)
            | prefixed("Camera2.", PINHOLE | FISHEYE)
            | {"Stereo.T_c1_c2": matrix(LEFT_T_RIGHT)},
            FISHEYE,
        ),
        (
            orb_slam("PinHole", "Camera.", bf=458 * BASELINE_M)
            | {f"{s.upper()}.{key}": matrix(SIDES[s][key]) for s in SIDES for key in "KDR"},
            LENS,
        ),
        (
            stella("perspective", **STEREO)
            | {"StereoRectifier": {f"{key}_{s}": SIDES[s][key] for s in SIDES for key in "KDR"}},
            LENS,
        ),
    ],
)
def test_a_pair(tmp_path, values, lens):
    assert_pair(calibrated(tmp_path, values), lens, RIGHT_TURN if lens else np.eye(3))


def test_pairs_in_several_files(tmp_path):
    calibrated(tmp_path, VINS, "cam.yaml")
    settings = {"num_of_cam": 2, "cam0_calib": "cam.yaml", "cam1_calib": "cam.yaml"}
    settings |= {"body_T_cam0": matrix(np.eye(4)), "body_T_cam1": matrix(LEFT_T_RIGHT)}
    assert_pair(calibrated(tmp_path, settings), LENS, RIGHT_TURN)

    for side, turn, x_m in (("right", RIGHT_TURN, BASELINE_M), ("left", np.eye(3), 0)):
        projection = matrix(np.column_stack([K, (-458 * x_m, 0, 0)]))
        values = rtabmap(
            *LENS.values(), rectification_matrix=matrix(turn), projection_matrix=projection
        )
        frame = calibrated(tmp_path, values, f"robot_{side}.yaml")
    assert_pair(frame, LENS, RIGHT_TURN)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (VINS | {"model_type": "MEI"}, "'MEI' is not one of"),
        ({"Camera": {"model": "equirectangular", "cols": 8, "rows": 4}}, "'equirectangular'"),
        ({"Camera.fx": 400}, "ORB-SLAM3, it lacks 'Camera.width'"),
        (orb_slam("PinHole", fx=0), "focal length"),
        (orb_slam("PinHole", k1="much"), "much"),
        ({"cam0_calib": "absent.yaml"}, "absent.yaml"),
        ({"lasers": []}, "no known kind"),
    ],
)
def test_files_that_cannot_be_used(tmp_path, values, cause):
    with pytest.raises(ConfigError, match=cause):
        calibrated(tmp_path, values)
