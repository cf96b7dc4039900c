"""Each step in torch against the one that it replaces: on a GPU, or else on CPU tensors."""

import functools

import cv2
import numpy as np
import pytest
import torch
from scipy.spatial import KDTree
from sequences import real_frames, run, simulated

from vpr_ros.core.offload import offloaded
from vpr_ros.features import depth, sift
from vpr_ros.features.local import Extractor, LocalFeatures, to_grey, working_image
from vpr_ros.gpu import stand_ins
from vpr_ros.matching import patches, templates
from vpr_ros.matching.verification import match_features

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
EXTRACT = Extractor("sift", 600)


@pytest.fixture(scope="module")
def in_torch():
    """Calls a function with the stand-ins in force."""
    steps = stand_ins.stand_ins(DEVICE)

    def call(function, *args):
        with offloaded(steps):
            return function(*args)

    return call


@functools.cache
def picture(frame=3):
    return working_image(to_grey(simulated()[frame].image()))


def share_found(points, among):
    """Of the points, those with a twin in position, size, angle and descriptor."""

    def keys(each):
        angle = np.radians(each["angle_deg"].astype(float))
        return np.column_stack([each["xy"], each["size"], np.cos(angle), np.sin(angle)])

    apart, twins = KDTree(keys(among)).query(keys(points))
    a = LocalFeatures(points).descriptors.astype(float)
    b = LocalFeatures(among[twins]).descriptors.astype(float)
    difference = np.linalg.norm(a - b, axis=1) / np.linalg.norm(a, axis=1)
    return np.mean((apart < 0.05) & (difference < 0.1))


@pytest.mark.data
@pytest.mark.parametrize("sequence", ["gardens_night", "kitti00", "corridor", "nordland_tiny"])
def test_sift_gives_the_same_points(in_torch, sequence):
    for frame in real_frames(sequence)[5::70][:4]:
        grey = working_image(to_grey(frame.image()))
        expected = EXTRACT(grey)
        found = in_torch(EXTRACT, grey)
        assert len(found) == pytest.approx(len(expected), rel=0.02, abs=1)
        assert share_found(expected, found) > 0.95
        assert share_found(expected[:50], found[:55]) > 0.9


def test_sift_keeps_to_a_mask_and_a_count(in_torch):
    extract = Extractor("sift", 100)
    mask = np.full_like(picture(), 255)
    mask[:, :200] = 0
    found = in_torch(extract, picture(), mask)
    assert len(found) == 100
    assert share_found(extract(picture(), mask), found) > 0.95
    assert len(in_torch(extract, picture(), mask * 0)) == 0


@pytest.mark.parametrize("shape", [(300, 400), (49, 2450), (1500, 37), (20, 20), (7, 9)])
def test_sift_takes_noise_and_blanks_of_any_shape(in_torch, shape):
    noise = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    expected = EXTRACT(noise)
    found = in_torch(EXTRACT, noise)
    assert len(found) == pytest.approx(len(expected), rel=0.02)
    assert not len(expected) or share_found(expected, found) > 0.95
    assert len(in_torch(EXTRACT, noise * 0)) == 0


@pytest.mark.parametrize(("kind", "count"), [("sift", 600), ("orb", 1023), ("sift", 100)])
def test_descriptors_give_the_same_matches(in_torch, kind, count):
    extract = Extractor(kind, count)
    shifted = np.roll(picture(), 9, axis=1)[20:]
    query, match = (LocalFeatures(extract(each)) for each in (picture(), shifted))
    expected = set(map(tuple, match_features(query, match)))
    found = set(map(tuple, in_torch(match_features, query, match)))
    assert len(expected) > 30
    assert len(found ^ expected) <= 0.02 * len(expected)


def test_patches_have_the_same_similarities(in_torch):
    views = np.stack([result.view.patches for result in run(simulated()[:6])])
    views[:2, :30] = 0  # under a mask
    expected = patches.similarities(views[1:], views[0])[:, :140, :140]
    assert expected.max() > 0.5
    assert in_torch(patches.similarities, views[1:], views[0]) == pytest.approx(expected, abs=1e-3)


def test_templates_are_found_in_the_same_places(in_torch):
    shifted = np.roll(255 - picture(), (3, -5), axis=(0, 1))
    xy = EXTRACT(picture())["xy"][:200]
    expected = templates.find(picture(), shifted, xy)
    assert np.isfinite(expected).mean() > 0.8
    found = in_torch(templates.find, picture(), shifted, xy)
    assert found == pytest.approx(expected, abs=0.01, nan_ok=True)


@pytest.mark.data
def test_a_real_stereo_pair_gives_the_same_depths(in_torch):
    for frame in real_frames("euroc_v101")[::20]:
        images = (to_grey(frame.image()), to_grey(frame.right_image()))
        working = working_image(images[0])
        arguments = (
            EXTRACT(working)["xy"],
            working.shape[::-1],
            images,
            (frame.calibration, frame.right_calibration),
        )
        expected, sigma = depth.from_stereo(*arguments)
        found, _ = in_torch(depth.from_stereo, *arguments)
        agrees = np.abs(found - expected) < sigma / 2
        assert agrees.sum() > 0.95 * np.isfinite(expected).sum() > 100
        assert agrees.sum() > 0.95 * np.isfinite(found).sum()


@pytest.mark.parametrize("disparity_px", [0.4, 7.3, 31.6])
def test_a_known_disparity_is_found_and_a_bare_wall_gives_none(in_torch, disparity_px):
    left = picture().copy()
    left[:60] = 90
    warp = np.float32([[1, 0, -disparity_px], [0, 1, 0]])
    right = cv2.warpAffine(left, warp, left.shape[::-1], borderMode=cv2.BORDER_REFLECT)
    xy = EXTRACT(left)["xy"]
    xy = np.vstack([[200, 20], xy[xy[:, 0] > 50]]).astype(np.float32)

    right_xy, round_trip_px = in_torch(depth.there_and_back, left, right, xy)
    assert round_trip_px[0] == np.inf
    is_right = np.linalg.norm(xy - right_xy - (disparity_px, 0), axis=1) < 0.2
    assert np.mean(is_right & (round_trip_px < 0.5)) > 0.9


def test_sound_stand_ins_pass_the_check_at_start_up():
    assert sift.keypoints in stand_ins.checked_stand_ins(DEVICE)


def test_a_stand_in_that_errs_or_fails_is_not_used(caplog):
    standing_still = {depth.there_and_back: lambda left, right, xy: (xy, np.zeros(len(xy)))}
    assert "stereo windows find 0 of" in stand_ins.fault_of(standing_still)

    assert sift.keypoints not in stand_ins.checked_stand_ins("cuda:99")
    assert "stay on the CPU" in caplog.text
