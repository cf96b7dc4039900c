"""Points across a change of light, the grey image that they need, and coarse poses."""

from contextlib import closing
from dataclasses import replace

import cv2
import numpy as np
import pytest
from paths import DATA
from scipy.spatial.transform import Rotation
from sequences import camera_pose, closures_of, real_frames, run, shot, simulated

from vpr_ros import Calibration, PoseKind, simulation
from vpr_ros.core import transforms as tf
from vpr_ros.core.errors import BadMessage
from vpr_ros.features.grey_image import GreyImage
from vpr_ros.features.view import View
from vpr_ros.maps.map_file import MapFile
from vpr_ros.matching import templates
from vpr_ros.matching.guided import guided_matches, searched_again
from vpr_ros.matching.verification import verify
from vpr_ros.poses.relative import guided_pose


def views_of(frames, **parameters):
    return [result.view for result in run(frames, **parameters)]


def squared_sigmas(closure, frames):
    truth = {frame.stamp_ns: camera_pose(frame) for frame in frames}
    true = tf.between(truth[closure.match_stamp_ns], truth[closure.query_stamp_ns])
    error = tf.difference(closure.pose.match_T_query, true)
    return error @ np.linalg.solve(closure.pose.covariance, error)


@pytest.mark.parametrize("shift", [(0, 0), (5.5, -3), (-11, 8.5)])
def test_templates_are_found_in_a_negative(shift):
    grey = cv2.cvtColor(simulated()[5].image(), cv2.COLOR_BGR2GRAY)
    moved = cv2.warpAffine(255 - grey, np.c_[np.eye(2), shift], grey.shape[::-1])
    xy = np.random.default_rng(0).uniform((40, 40), (280, 200), (100, 2))
    errors_px = np.linalg.norm(templates.find(grey, moved, xy) - xy - shift, axis=1)
    assert np.isfinite(errors_px).mean() > 0.5
    assert np.nanmedian(errors_px) < 0.5


def test_templates_peak_where_opencv_finds_them():
    grey = cv2.cvtColor(simulated()[5].image(), cv2.COLOR_BGR2GRAY)
    shifted = np.roll(grey, (5, -7), axis=(0, 1))
    source = templates._edges(grey, templates.TEMPLATE)
    target = templates._edges(shifted, templates.WINDOW)
    cells = np.random.default_rng(0).integers(16, 100, (70, 2), np.int32)
    products = templates.shifted_products(source, target, cells)
    peaks = templates._peaks(products, source, templates._moments(target), cells)
    assert np.isfinite(peaks).mean() > 0.5

    for (x, y), found, peak in zip(cells, products, peaks, strict=True):
        template, window = source[y : y + 16, x : x + 16], target[y : y + 32, x : x + 32]
        assert found == pytest.approx(cv2.matchTemplate(window, template, cv2.TM_CCORR), rel=1e-4)
        *_, best = cv2.minMaxLoc(cv2.matchTemplate(window, template, cv2.TM_CCOEFF_NORMED))
        assert np.isnan(peak).all() or peak + 8 == pytest.approx(best, abs=0.5)


def test_nothing_is_found_in_a_blank_image():
    grey = cv2.cvtColor(simulated()[5].image(), cv2.COLOR_BGR2GRAY)
    xy = np.array([[0.0, 0.0], [100, 100], [319, 239]])
    assert np.isnan(templates.find(0 * grey, grey, xy)).all()
    assert np.isnan(templates.find(grey, 0 * grey, xy)).all()


@pytest.mark.data
def test_a_real_night_gets_a_pose_where_descriptors_fail():
    frames = real_frames("night_gallery")
    day = views_of(frames[12:17])[-1]
    night = views_of(frames[75:80])[-1]
    assert verify(night.features, day.features).inliers < 22

    matches = searched_again(night, day, guided_matches(night, day))
    pose = guided_pose(night, day, matches)
    truth = np.loadtxt(DATA / "night_gallery/groundtruth.txt")
    true = tf.between(tf.from_xyz_quat(truth[16, 1:]), tf.from_xyz_quat(truth[79, 1:]))
    assert pose.kind is PoseKind.METRIC
    assert tf.distance_m(tf.between(true, pose.match_T_query)) < 0.1


@pytest.mark.data
def test_other_places_get_few_guided_inliers():
    frames = real_frames("gardens_night")
    days = views_of(frames[20:30])
    nights = views_of(frames[320:330])
    inliers = [guided_matches(night, day).inliers for night, day in zip(nights, days, strict=True)]
    assert max(inliers) < 15


@pytest.mark.parametrize(
    ("model", "distortion"),
    [("plumb_bob", ()), ("plumb_bob", (-0.3, 0.1, 0.001, 0, 0)), ("equidistant", (0.0,) * 4)],
)
def test_a_stored_grey_image_keeps_the_rays_of_its_pixels(model, distortion):
    matrix = np.array([[450.0, 0, 370], [0, 460, 250], [0, 0, 1]])
    camera = Calibration((752, 480), matrix, model, distortion)
    grey = GreyImage.from_bytes(GreyImage.of(np.zeros((240, 376), np.uint8), camera).to_bytes())
    pixels = np.array([[30.0, 20], [200, 100], [350, 220]])
    assert grey.calibration.normalize(pixels) == pytest.approx(camera.normalize(2 * pixels + 0.5))


def test_a_view_with_a_cut_grey_image_is_refused():
    (view,) = views_of(simulated()[:1])
    data = view.to_bytes()
    assert View.from_bytes(data).grey.jpeg == view.grey.jpeg
    with pytest.raises(BadMessage, match="grey image"):
        View.from_bytes(data[: -len(view.grey.jpeg) - 5])


def test_the_map_holds_no_picture_if_that_is_turned_off(tmp_path):
    jpeg_start = b"\xff\xd8\xff\xe0"
    for name, stores in (("on", True), ("off", False)):
        run(simulated()[:3], map_path=tmp_path / name, store_grey_images=stores)
        assert (jpeg_start in (tmp_path / name).read_bytes()) == stores


def test_what_the_mask_hides_is_not_stored(tmp_path):
    mask = np.full((240, 320), 255, np.uint8)
    mask[:, :160] = 0
    cv2.imwrite(str(tmp_path / "mask.png"), mask)
    run(simulated()[:1], map_path=tmp_path / "map", mask=tmp_path / "mask.png")
    with closing(MapFile(tmp_path / "map", writable=False)) as file:
        pixels = View.from_bytes(file.view_bytes(file.keyframes[0])).grey.pixels()
    assert pixels[:, :190].max() == 0
    assert pixels[:, 210:].mean() > 30


@pytest.mark.slow
def test_without_calibration_a_closure_knows_its_turn_and_its_way_between_two_keyframes():
    """The second lap looks 12° to the left, and its frames lie between those of the first."""
    stamps, bases = simulation.route(1.3, 80)
    turn = tf.rigid(Rotation.from_euler("z", 12, degrees=True).as_matrix(), [0, 0, 0])
    mounting = simulation.camera_mounting()
    chosen = [(n, bases[n]) for n in range(0, 80, 2)]
    chosen += [(n, bases[n] @ turn) for n in range(81, 104, 2)]
    frames = [shot(stamps[n], base, mounting, depth=False, calibration=None) for n, base in chosen]
    truth = {frame.stamp_ns: camera_pose(frame) for frame in frames}

    closures = closures_of(run(frames, exclude_recent_s=5.0))
    assert len(closures) >= 8
    assert {closure.pose.kind for closure in closures} == {PoseKind.COARSE}
    assert max(squared_sigmas(closure, frames) for closure in closures) < 12.6
    true = [tf.between(truth[c.match_stamp_ns], truth[c.query_stamp_ns]) for c in closures]
    errors = [tf.between(c.pose.match_T_query, t) for c, t in zip(closures, true, strict=True)]
    for size in (tf.angle_rad, tf.distance_m):
        assert np.mean([size(each) for each in errors]) < 0.8 * np.mean([size(t) for t in true])


@pytest.mark.slow
def test_without_any_scale_a_closure_claims_no_metres():
    frames = [replace(f, depth=None, odom_T_base=None, calibration=None) for f in simulated()]
    closures = closures_of(run(frames))
    assert closures
    assert {closure.pose.kind for closure in closures} == {PoseKind.NONE}
