"""Which topics of a bag are used, where drivers publish more than is needed or name it oddly."""

import cv2
import numpy as np
import pytest
from bag_writing import grey, head, info, raw_image, write_bag
from mcap.writer import Writer as McapWriter
from transport_writing import as_ffmpeg, as_foxglove, compressed, encoded, rvl, scene, zstd

from vpr_ros.core.errors import InputError
from vpr_ros.io.images.transports import THEORA_PACKET
from vpr_ros.io.options import InputOptions
from vpr_ros.io.recording import open_recording

NUMBERS = range(4)
TEXTURE = scene(0)[..., 0].astype(np.uint16)
SOLID_MM = 800 + 9 * TEXTURE
MILLIMETRES = np.where(scene(0)[..., 1] > 200, 0, SOLID_MM)


def found(tmp_path, topics, **options):
    records = [(name, i, msg) for name, each in topics.items() for i, msg in enumerate(each)]
    bag = write_bag(tmp_path / "bag", sorted(records, key=lambda record: record[1]))
    recording = open_recording(bag, InputOptions(**options))
    return {role: topic.name for (role, _), topic in recording.topics.items()}


def raw(pixels, encoding):
    return [raw_image(head(number), pixels, encoding) for number in NUMBERS]


def packed(form, data):
    return [compressed(head(number), form, data) for number in NUMBERS]


def camera(base):
    """Every transport, from the best to the worst."""
    return {
        base: raw(scene(0), "bgr8"),
        f"{base}/zstd": [zstd(each) for each in raw(scene(0), "bgr8")],
        f"{base}/compressed": packed("jpeg", cv2.imencode(".jpg", scene(0))[1]),
        f"{base}/ffmpeg": [as_ffmpeg(encoded("h264")[number]) for number in NUMBERS],
        f"{base}/foxglove": [as_foxglove(encoded("h264")[number]) for number in NUMBERS],
        f"{base}/compressedDepth": packed("bgr8; compressedDepth png", b""),
    }


def depth_camera(base):
    """Likewise. JPEG and video have only 8 bits."""
    grey_jpeg = cv2.imencode(".jpg", (MILLIMETRES >> 8).astype(np.uint8))[1]
    return {
        base: raw(MILLIMETRES, "16UC1"),
        f"{base}/zstd": [zstd(each) for each in raw(MILLIMETRES, "16UC1")],
        f"{base}/compressedDepth": packed(
            "16UC1; compressedDepth rvl", bytes(12) + rvl(MILLIMETRES)
        ),
        f"{base}/compressed": packed("16UC1; jpeg compressed mono8", grey_jpeg),
        f"{base}/ffmpeg": [as_ffmpeg(encoded("h264")[number]) for number in NUMBERS],
    }


@pytest.mark.parametrize("left_out", range(5))
@pytest.mark.parametrize("depth_name", ["/left/depth/image_raw", "/oak/stereo/image_raw"])
def test_the_best_transport_of_each_stream(tmp_path, left_out, depth_name):
    streams = {
        "image": list(camera("/left/image_raw").items())[left_out:],
        "right_image": list(camera("/right/image_raw").items())[left_out:],
        "depth": list(depth_camera(depth_name).items())[min(left_out, 2) :],
    }
    topics = {name: each for stream in streams.values() for name, each in stream}
    expected = {role: stream[0][0] for role, stream in streams.items()}
    topics["/left/camera_info"] = [info(0)]
    assert found(tmp_path, topics) == expected | {"camera_info": "/left/camera_info"}


@pytest.mark.parametrize("kept", [[1], [0, 1, 2, 3]], ids=["few", "empty"])
def test_a_transport_that_lacks_images_is_passed_over(tmp_path, kept):
    topics = camera("/image")
    topics["/image"] = [topics["/image"][number] for number in kept]
    for msg in topics["/image"][1:]:
        msg.data = msg.data[:0]
    topics["/image/zstd"] = packed("zstd", b"damaged")
    assert found(tmp_path, topics) == {"image": "/image/compressed"}


@pytest.mark.parametrize(
    ("wish", "name"), [("/a/image", "/a/image/zstd"), ("a/image/ffmpeg", "/a/image/ffmpeg")]
)
def test_a_camera_is_named_with_or_without_its_transport(tmp_path, wish, name):
    topics = camera("/a/image") | camera("/b/image")
    del topics["/a/image"]
    assert found(tmp_path, topics, image_topics=(wish,)) == {"image": name}


def test_video_beside_its_camera(tmp_path):
    topics = camera("/camera/image_raw")
    topics["/camera/video"] = topics.pop("/camera/image_raw/foxglove")
    assert found(tmp_path, topics) == {"image": "/camera/image_raw"}


def test_theora_alone_is_refused_by_name(tmp_path):
    with (tmp_path / "bag.mcap").open("wb") as file:
        writer = McapWriter(file)
        writer.start()
        schema = writer.register_schema(THEORA_PACKET, "", b"")
        writer.add_message(writer.register_channel("/image/theora", "cdr", schema), 1, bytes(40), 1)
        writer.finish()
    with pytest.raises(InputError, match=r"only as Theora \(/image/theora\)"):
        open_recording(tmp_path / "bag.mcap")


@pytest.mark.parametrize(
    ("name", "pixels", "encoding"),
    [
        ("/oak/stereo/image_raw", MILLIMETRES, "16UC1"),
        ("/oak/stereo/image_raw", SOLID_MM, "16UC1"),
        ("/oak/stereo/image_raw", 0 * SOLID_MM, "16UC1"),
        ("/oak/aligned/image", MILLIMETRES, "16UC1"),
        ("/oak/z", (MILLIMETRES / 1000).astype(np.float32), "32FC1"),
    ],
)
def test_depth_under_another_name(tmp_path, name, pixels, encoding):
    topics = {"/oak/rgb/image_raw": raw(scene(0), "bgr8"), name: raw(pixels, encoding)}
    assert found(tmp_path, topics) == {"image": "/oak/rgb/image_raw", "depth": name}


@pytest.mark.parametrize(
    ("name", "pixels", "encoding"),
    [
        ("/oak/second/image", 7000 + TEXTURE, "16UC1"),  # thermal, in 14 bits
        ("/oak/second/image", np.where(MILLIMETRES, 29_000 + TEXTURE, 0), "16UC1"),  # rectified
        ("/oak/second/image", 16 * (TEXTURE.clip(20) - 20), "16UC1"),  # with black shadows
        ("/oak/second/image", 256 * (TEXTURE.clip(20) // 4 - 5), "16UC1"),
        ("/oak/second/image", MILLIMETRES, "mono16"),
        ("/oak/thermal/image_raw", MILLIMETRES, "16UC1"),
        ("/depth_camera/ir/image_raw", SOLID_MM, "mono16"),
        ("/oak/stereo/image_raw", TEXTURE, "16UC1"),  # disparity
        ("/oak/stereo/disparity", MILLIMETRES, "16UC1"),
        ("/oak/stereo/right/image_raw", SOLID_MM, "16UC1"),
    ],
)
def test_other_images_of_16_bits_are_no_depth(tmp_path, name, pixels, encoding):
    topics = {"/oak/rgb/image_raw": raw(scene(0), "bgr8"), name: raw(pixels, encoding)}
    assert "depth" not in found(tmp_path, topics, image_topics=("/oak/rgb/image_raw",))


def test_the_only_stream_is_a_camera_with_all_its_transports(tmp_path):
    assert found(tmp_path, depth_camera("/camera/image_raw")) == {"image": "/camera/image_raw"}


def test_a_right_camera_needs_no_camera_info(tmp_path):
    records = [(f"/cam{number}/image_raw", 0, grey(0, level=number)) for number in (0, 1)]
    (frame,) = open_recording(write_bag(tmp_path / "bag", records)).frames()
    assert (frame.image()[0, 0], frame.right_image()[0, 0]) == (0, 1)
    assert frame.right_calibration is None
