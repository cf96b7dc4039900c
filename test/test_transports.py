"""The transports whose messages stand alone: zstd, RVL, and Bayer images in JPEG and PNG."""

import gzip
import struct
import tracemalloc
import zlib

import cv2
import numpy as np
import pytest
import zstandard
from bag_writing import head, raw_image
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from transport_writing import compressed, rvl, scene, zstd

from vpr_ros.core.errors import BadMessage
from vpr_ros.io.images.decoding import decode_depth, decode_image
from vpr_ros.io.images.rvl import decode_rvl

PACKERS = [gzip.compress, zlib.compress, zstandard.compress]


def rvl_message(data, encoding="16UC1", parameters=bytes(12)):
    return compressed(head(0), f"{encoding}; compressedDepth rvl", parameters + data)


@pytest.mark.parametrize("pack", PACKERS, ids=["gzip", "zlib", "zstandard"])
def test_zstd_gives_the_raw_image(pack):
    rgb = raw_image(head(0), scene(0), "rgb8", padding=5)
    assert np.array_equal(decode_image(zstd(rgb, pack)), scene(0)[..., ::-1])

    millimetres = np.array([[500, 0], [2000, 8000]], np.uint16)
    depth = raw_image(head(0), millimetres, "16UC1", big_endian=True)
    np.testing.assert_allclose(decode_depth(zstd(depth, pack)), [[0.5, np.nan], [2, 8]])


@pytest.mark.parametrize("pack", PACKERS, ids=["gzip", "zlib", "zstandard"])
def test_a_zstd_bomb_is_not_unpacked(pack):
    image = raw_image(head(0), np.zeros((8, 8), np.uint8), "mono8")
    image.data = np.zeros(20_000_000, np.uint8)
    bomb = zstd(image, pack)
    tracemalloc.start()
    shape = decode_image(bomb).shape
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert shape == (8, 8)
    assert peak < 1e6


def test_zstd_refusals():
    data = zstd(raw_image(head(0), scene(0), "bgr8")).data.tobytes()
    for damaged, cause in (
        (struct.pack("<II", 9000, 9000) + data[8:], "above the limit"),
        (data[:9] + struct.pack("<I", 2**31) + data[13:], "does not suit"),
        (data[:2000], "bytes, but has"),
        (data[:21] + bytes(100), "damaged"),
        (data[:10], "damaged"),
    ):
        with pytest.raises(BadMessage, match=cause):
            decode_image(compressed(head(0), "zstd", damaged))


def test_rvl_worked_out_by_hand():
    # 1 unknown, 2 known: +5 is 10, in two half bytes, and -1 is 1. Then 1 unknown and 0 known.
    data = struct.pack("<III", 4, 1, 0x12A11100)
    assert decode_rvl(memoryview(data)).tolist() == [[0, 5, 4, 0]]


@given(arrays(np.uint16, array_shapes(min_dims=2, max_dims=2, max_side=30)), st.integers(1, 4))
def test_rvl_is_lossless(pixels, hole_every):
    pixels[pixels % hole_every == 1] = 0
    assert np.array_equal(decode_rvl(memoryview(rvl(pixels))), pixels)


def test_rvl_in_millimetres_and_in_metres():
    metres = np.array([[0.5, 2.0], [np.nan, 8.0]])
    millimetres = np.nan_to_num(metres * 1000).astype(np.uint16)
    inverse = np.nan_to_num(np.round(10_100 / metres - 1009)).astype(np.uint16)
    for msg in (
        rvl_message(rvl(millimetres)),
        rvl_message(rvl(inverse), "32FC1", struct.pack("<iff", 0, 10_100, -1009)),
    ):
        np.testing.assert_allclose(decode_depth(msg), metres, rtol=1e-3)


def test_rvl_refusals():
    data = rvl(scene(0)[..., 0].astype(np.uint16))
    for damaged, cause in (
        (struct.pack("<II", 9000, 9000) + data[8:], "above the limit"),
        (struct.pack("<II", 5, 5) + data[8:], "damaged"),
        (data[:-8], "cut short"),
        (data[:8], "cut short"),
    ):
        with pytest.raises(BadMessage, match=cause):
            decode_depth(rvl_message(damaged))


@given(st.binary(max_size=60))
def test_any_rvl_data_gives_depth_or_a_refusal(data):
    try:
        depth = decode_depth(rvl_message(struct.pack("<II", 3, 2) + data))
    except BadMessage as error:
        assert "RVL" in str(error)
    else:
        assert depth.shape == (2, 3)


def test_a_bayer_image_is_demosaiced_once():
    mosaic = np.random.default_rng(0).integers(0, 256, (20, 32), dtype=np.uint8)
    for kind, pixels, form in (
        (".jpg", cv2.cvtColor(mosaic, cv2.COLOR_BayerBG2GRAY), "jpeg compressed mono8"),  # ROS 2
        (".jpg", mosaic, "jpeg compressed "),  # ROS 1
        (".png", mosaic, "png compressed "),
    ):
        _, data = cv2.imencode(kind, pixels)
        expected = cv2.imdecode(data, cv2.IMREAD_UNCHANGED)
        if pixels is mosaic:
            expected = cv2.cvtColor(expected, cv2.COLOR_BayerBG2BGR)
        msg = compressed(head(0), f"bayer_rggb8; {form}", data)
        assert np.array_equal(decode_image(msg), expected)
