"""The bytes of a view, in a map and between robots."""

import struct
import tracemalloc
from contextlib import closing
from dataclasses import replace

import cv2
import numpy as np
import pytest
import zstandard
from paths import ROOT

from vpr_ros.core.errors import BadMessage
from vpr_ros.features.appearance import GRID, TOKEN_SIZE, Standardizer
from vpr_ros.features.grey_image import GreyImage
from vpr_ros.features.local import Extractor, LocalFeatures
from vpr_ros.features.view import View
from vpr_ros.maps.map_file import MapFile

HEADER_BYTES = 10


def view_of(kind="sift"):
    rng = np.random.default_rng(0)
    grey = cv2.resize(rng.integers(0, 256, (60, 80), np.uint8), (400, 300))
    tokens = rng.standard_normal((GRID[0] * GRID[1], TOKEN_SIZE), np.float32)
    patches = Standardizer()(tokens, np.ones(len(tokens), bool)).patches
    return View(LocalFeatures(Extractor(kind, 600)(grey)), patches, GreyImage.of(grey, None))


def contents(view):
    patches = None if view.patches is None else view.patches.tolist()
    return view.features.focal_px, view.features.points.tobytes(), patches, view.grey


@pytest.mark.parametrize("kind", ["sift", "orb"])
@pytest.mark.parametrize("count", [0, 1, 600])
def test_a_view_is_the_same_after_it_is_stored(kind, count):
    whole = view_of(kind)
    points = whole.features.points[:count]
    points["inverse_depth"][::2] = 0.3
    features = LocalFeatures(points, focal_px=321.5)
    for view in (replace(whole, features=features), View(features, None)):
        assert contents(View.from_bytes(view.to_bytes())) == contents(view)


def test_patches_and_points_take_less_than_in_memory():
    view = replace(view_of(), grey=None)
    assert len(view.features.points) == 600
    assert len(view.to_bytes()) < 0.8 * (view.patches.nbytes + view.features.points.nbytes)


def test_a_view_of_format_1_is_read_and_packed_without_loss():
    with closing(MapFile(ROOT / "test/maps/format_1.vpr", writable=False)) as file:
        data = file.view_bytes(file.keyframes[0])
    view = View.from_bytes(View.from_bytes(data).to_bytes())
    assert view.patches.tobytes() + view.features.points.tobytes() == data[HEADER_BYTES:]
    with pytest.raises(BadMessage):
        View.from_bytes(data[:-1])


def test_a_cut_or_damaged_view_is_refused():
    data = replace(view_of(), grey=None).to_bytes()
    for size in [*range(30), *range(30, len(data), 997), len(data) - 1]:
        with pytest.raises(BadMessage):
            View.from_bytes(data[:size])
    for position in [*range(4, 18), *range(30, len(data), 997)]:
        damaged = bytearray(data)
        damaged[position] ^= 0x55
        with pytest.raises(BadMessage):
            View.from_bytes(bytes(damaged))


@pytest.mark.parametrize("tells_its_size", [True, False])
def test_more_than_the_header_promises_is_never_unpacked(tells_its_size):
    frame = zstandard.ZstdCompressor(write_content_size=tells_its_size).compress(bytes(20_000_000))
    data = view_of().to_bytes()[:HEADER_BYTES] + struct.pack("<I", len(frame)) + frame
    tracemalloc.start()
    with pytest.raises(BadMessage):
        View.from_bytes(data)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 10_000_000


def test_an_oversized_grey_image_is_refused():
    with pytest.raises(BadMessage, match="grey image"):
        View.from_bytes(view_of().to_bytes() + bytes(1_000_000))
