"""Our SIFT against OpenCV's, and against pictures whose answer is known."""

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sequences import real_frames, simulated

from vpr_ros.features import sift
from vpr_ros.features.appearance import unit
from vpr_ros.features.local import Extractor, LocalFeatures, to_grey, working_image
from vpr_ros.features.scale_space import find_blobs
from vpr_ros.features.view import View
from vpr_ros.matching.verification import match_features

EXTRACT = Extractor("sift", 600)


def picture():
    return working_image(to_grey(simulated()[3].image()))


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("sigma", [2.5, 5, 9])
def test_a_gaussian_spot_is_found_where_and_as_large_as_it_is(sigma, sign):
    y, x = np.indices((200, 240))
    squared_distance = (x - 101.3) ** 2 + (y - 87.6) ** 2
    image = 128 + sign * 100 * np.exp(-squared_distance / (2 * sigma**2))
    xy, diameter = find_blobs(np.rint(image).astype(np.uint8)).in_image()
    assert xy[0] == pytest.approx([101.3, 87.6], abs=0.03 * sigma)
    assert diameter[0] / 2 == pytest.approx(sigma, rel=0.2)


@pytest.mark.data
def test_keypoints_angles_and_descriptors_are_those_of_opencv():
    """Maps of format 1 may hold OpenCV's."""
    grey = working_image(to_grey(real_frames("gardens_night")[20].image()))
    keypoints, theirs = cv2.SIFT_create(contrastThreshold=0.02).detectAndCompute(grey, None)
    blobs, angle = sift.orient(find_blobs(grey)[:300])
    similarity = unit(sift.describe(blobs, angle)) @ unit(theirs).T
    nearest = [keypoints[row] for row in similarity.argmax(1)]
    their_xy = np.array([keypoint.pt for keypoint in nearest])
    their_diameter = np.array([keypoint.size for keypoint in nearest])
    their_angle_deg = np.array([keypoint.angle for keypoint in nearest])

    xy, diameter = blobs.in_image()
    same = np.linalg.norm(xy - their_xy, axis=1) < 1.5
    # The two sample scales differently, so they share only part of their keypoints.
    assert same.mean() > 0.45
    assert np.median(similarity.max(1)[same]) > 0.96
    assert np.median(diameter[same] / their_diameter[same]) == pytest.approx(1, abs=0.12)
    assert np.median(np.abs(np.degrees(angle) - their_angle_deg)[same]) < 4


@pytest.mark.parametrize(("degrees", "scale"), [(0, 0.7), (37, 1), (120, 1.3), (270, 1)])
def test_matches_follow_a_turned_and_scaled_picture(degrees, scale):
    grey = picture()
    warp = cv2.getRotationMatrix2D((200, 150), degrees, scale)
    a = EXTRACT(grey)
    b = EXTRACT(cv2.warpAffine(grey, warp, grey.shape[::-1], flags=cv2.INTER_CUBIC))
    first, second = match_features(LocalFeatures(a), LocalFeatures(b)).T
    expected = a["xy"][first] @ warp[:, :2].T + warp[:, 2]
    errors = np.linalg.norm(expected - b["xy"][second], axis=1)
    assert (errors < 1).sum() > 80
    assert np.median(errors) < 0.3


def test_a_mask_leaves_its_share_of_features_to_the_rest():
    grey = picture()
    extract = Extractor("sift", 100)
    mask = np.full_like(grey, 255)
    mask[:, :200] = 0
    points = extract(grey, mask)
    assert len(points) == 100
    assert points["xy"][:, 0].min() >= 199.5
    assert len(extract(grey, mask * 0)) == 0


@settings(max_examples=25, deadline=None)
@given(
    st.integers(32, 300), st.integers(32, 1600), st.sampled_from([1, 2, 256]), st.integers(1, 40)
)
def test_any_picture_gives_features_that_a_map_can_hold(height, width, levels, cell):
    shape = (height // cell + 1, width // cell + 1)
    cells = np.random.default_rng(cell).integers(0, levels, shape)
    shades = (cells * 255 // max(levels - 1, 1)).astype(np.uint8)
    grey = working_image(shades.repeat(cell, 0).repeat(cell, 1))
    points = EXTRACT(grey, np.full_like(grey, 255))
    assert View(LocalFeatures(points), None).is_sane()
    last_pixel = np.array(grey.shape[::-1]) - 1
    assert (points["xy"] >= 0).all()
    assert (points["xy"] <= last_pixel).all()
    assert levels > 1 or len(points) == 0
