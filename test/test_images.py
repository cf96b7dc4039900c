import array
import struct
import subprocess
import zlib

import cv2
import numpy as np
import pytest
from bag_writing import head, raw_image
from hypothesis import given
from hypothesis import strategies as st
from paths import DATA

from vpr_ros.core.errors import BadMessage
from vpr_ros.io.bags.bag import Bag
from vpr_ros.io.images.decoding import decode_depth, decode_image
from vpr_ros.simulation.messages import message

CHANNELS = {"mono": 1, "bgr": 3, "rgb": 3, "bgra": 4, "rgba": 4}
CHANNELS |= {f"bayer_{pattern}": 1 for pattern in ("rggb", "bggr", "gbrg", "grbg")}
ENCODINGS = {}  # the number of channels and of bits, by name
for name, count in CHANNELS.items():
    ENCODINGS[f"{name}8"] = (count, 8)
    ENCODINGS[f"{name}16"] = (count, 16)
ENCODINGS["yuv422"] = (2, 8)

CV_BRIDGE = """
import sys, numpy as np
from cv_bridge import CvBridge
from sensor_msgs.msg import Image
results = {}
for name, data in np.load(sys.argv[1]).items():
    encoding, padding, big_endian = name.split()
    msg = Image(height=20, width=32, encoding=encoding, is_bigendian=int(big_endian))
    msg.step, msg.data = len(data) // 20, data.tobytes()
    wanted = ("mono" if "mono" in encoding else "bgr") + ("16" if "16" in encoding else "8")
    results[name] = CvBridge().imgmsg_to_cv2(msg, wanted)
np.savez(sys.argv[2], **results)
"""


def noise(channels=1, bits=8):
    shape = (20, 32, channels) if channels > 1 else (20, 32)
    return np.random.default_rng(0).integers(0, 2**bits, shape, dtype=f"u{bits // 8}")


def compressed(form, data):
    return message(
        "sensor_msgs/CompressedImage", head(0), form, np.frombuffer(bytes(data), np.uint8)
    )


def png(pixels):
    return cv2.imencode(".png", pixels)[1].tobytes()


@pytest.mark.tool
def test_every_encoding_decodes_as_cv_bridge_does(tmp_path):
    python = ["env", "-i", "/usr/bin/python3"]
    probe = subprocess.run(
        [*python, "-c", "import cv_bridge, sensor_msgs.msg"], capture_output=True
    )
    if probe.returncode:
        pytest.skip(
            "/usr/bin/python3 has no cv_bridge (apt install python3-cv-bridge python3-sensor-msgs)"
        )

    cases = {}
    for encoding, layout in ENCODINGS.items():
        for padding, big_endian in ((0, 0), (24, 0), (0, 1)):
            msg = raw_image(head(0), noise(*layout), encoding, padding, big_endian)
            cases[f"{encoding} {padding} {big_endian}"] = msg
    np.savez(tmp_path / "in.npz", **{name: msg.data for name, msg in cases.items()})
    subprocess.run(
        [*python, "-c", CV_BRIDGE, tmp_path / "in.npz", tmp_path / "out.npz"], check=True
    )
    with np.load(tmp_path / "out.npz") as expected:
        for name, msg in cases.items():
            ours = decode_image(msg)
            theirs = expected[name.replace(" 24 ", " 0 ")]  # Debian's ignores `step`
            assert (ours.dtype, ours.shape) == (np.uint8, theirs.shape), name
            if theirs.dtype == np.uint8:
                assert abs(ours.astype(int) - theirs).max() <= 1, name
            else:  # we stretch the contrast of 16 bits
                assert np.corrcoef(ours.ravel(), theirs.ravel())[0, 1] > 0.999, name


def test_both_namings_of_yuv_agree():
    uyvy = noise(2)
    expected = decode_image(raw_image(head(0), uyvy, "yuv422"))
    for encoding, pixels in (
        ("uyvy", uyvy),
        ("yuyv", uyvy[..., ::-1]),
        ("yuv422_yuy2", uyvy[..., ::-1]),
    ):
        assert np.array_equal(decode_image(raw_image(head(0), pixels.copy(), encoding)), expected)


def test_nv12_and_nv21():
    planes = np.full((30, 32), 128, np.uint8)
    planes[20:, ::2] = 240  # the first chroma sample: blue in nv12, red in nv21
    for encoding, strongest in (("nv12", 0), ("nv21", 2)):
        msg = raw_image(head(0), planes, encoding)
        msg.height = 20
        assert decode_image(msg).shape == (20, 32, 3)
        assert decode_image(msg)[5, 5].argmax() == strongest


@pytest.mark.parametrize(("low", "high"), [(0, 4096), (29_000, 29_400), (0, 65_535)])
def test_a_narrow_16_bit_range_keeps_its_contrast(low, high):
    pixels = np.random.default_rng(0).integers(low, high, (20, 32), dtype=np.uint16)
    assert decode_image(raw_image(head(0), pixels, "mono16")).std() > 60
    assert decode_image(compressed("16UC1; png compressed ", png(pixels))).std() > 60


def test_dark_noise_in_16_bits_stays_dark():
    pixels = noise(bits=16) % 5 + 900
    assert decode_image(raw_image(head(0), pixels, "mono16")).max() < 6


def test_compressed_colour_order_alpha_and_bayer():
    def decoded(form, pixels):
        return decode_image(compressed(form, png(pixels)))

    bgr = noise(3)
    assert np.array_equal(decoded("rgb8; png compressed bgr8", bgr), bgr)
    assert np.array_equal(decoded("rgb8; png compressed rgb8", bgr), bgr[..., ::-1])

    bgra = noise(4)
    assert np.array_equal(decoded("png", bgra), bgra[..., :3])

    mosaic = noise()
    expected = decode_image(raw_image(head(0), mosaic, "bayer_grbg8"))
    assert np.array_equal(decoded("bayer_grbg8; png compressed ", mosaic), expected)


def test_rclpy_style_data():
    msg = raw_image(head(0), noise(3), "bgr8")
    msg.data = array.array("B", msg.data.tobytes())
    assert np.array_equal(decode_image(msg), noise(3))


def test_depth_in_every_form():
    metres = np.array([[0.5, 2.0], [np.nan, 8.0]], np.float32)
    millimetres = np.nan_to_num(metres * 1000).astype(np.uint16)
    inverse = np.nan_to_num(np.round(10_100 / metres - 1009)).astype(np.uint16)
    for msg in (
        raw_image(head(0), millimetres, "16UC1", padding=3, big_endian=True),
        raw_image(head(0), millimetres, "mono16"),
        raw_image(head(0), np.nan_to_num(metres, nan=np.inf), "32FC1"),
        compressed("16UC1; png compressed ", png(millimetres)),
        compressed("16UC1; compressedDepth", bytes(12) + png(millimetres)),
        compressed(
            "32FC1; compressedDepth png", struct.pack("<iff", 0, 10_100, -1009) + png(inverse)
        ),
    ):
        assert decode_depth(msg).dtype == np.float32
        np.testing.assert_allclose(decode_depth(msg), metres, rtol=1e-3)


def test_refusals_name_the_cause():
    short = raw_image(head(0), noise(3), "bgr8")
    short.data = short.data[:-1]

    huge = raw_image(head(0), noise(), "mono8")
    huge.width = 9000
    huge.height = 9000

    # A small PNG whose header claims a huge size, with the checksum to match.
    bomb = bytearray(png(noise()))
    bomb[16:24] = struct.pack(">II", 9000, 9000)
    bomb[29:33] = struct.pack(">I", zlib.crc32(bomb[12:29]))

    for decode, msg, cause in (
        (decode_image, short, "needs 1920 bytes, but has 1919"),
        (decode_image, huge, "above the limit"),
        (decode_image, compressed("png", bomb), "9000x9000 image is above the limit"),
        (decode_image, raw_image(head(0), noise(), "h264"), "'h264' is not supported"),
        (decode_image, compressed("jpeg", b""), "not JPEG"),
        (decode_image, compressed("png", png(noise())[:200]), "damaged"),
        (decode_depth, raw_image(head(0), noise(), "mono8"), "16UC1"),
        (decode_depth, compressed("16UC1; compressedDepth rvl", bytes(40)), "empty"),
    ):
        with pytest.raises(BadMessage, match=cause):
            decode(msg)


@given(
    st.sampled_from([*ENCODINGS, "nv12", "32FC1"]),
    *[st.integers(0, 9)] * 2,
    st.integers(0, 80),
    st.binary(),
)
def test_any_fields_give_an_image_or_a_refusal(encoding, height, width, step, data):
    msg = message(
        "sensor_msgs/Image",
        head(0),
        height,
        width,
        encoding,
        0,
        step,
        np.frombuffer(data * 200, np.uint8),
    )
    try:
        image = decode_image(msg)
    except BadMessage as error:
        assert "\n" not in str(error)
    else:
        assert (image.dtype, image.shape[:2]) == (np.uint8, (height, width))


@pytest.mark.data
def test_real_compressed_frames_match_their_raw_originals():
    raw = Bag(DATA / "bags/ctu/raw.bag")
    originals = {m.topic.name: m.decode() for m in raw.messages(raw.topics)}
    for name in ("compressed", "compressedDepth"):
        bag = Bag(DATA / f"bags/ctu/{name}.bag")
        for record in bag.messages(bag.topics):
            original = originals[record.topic.name.removesuffix(f"/{name}")]
            if original.encoding == "16UC1":
                np.testing.assert_array_equal(decode_depth(record.decode()), decode_depth(original))
            else:
                difference = decode_image(record.decode()).astype(int) - decode_image(original)
                assert abs(difference).mean() < 6
